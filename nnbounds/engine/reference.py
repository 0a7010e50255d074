"""Measuring a model's errors from the real meaning of another, such as the one that it was converted from."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from nnbounds.arith import floats
from nnbounds.engine.prepared import Prepared, Workspace
from nnbounds.errors import ModelError
from nnbounds.frontend.graph import Graph
from nnbounds.inputs.feeds import quoted
from nnbounds.inputs.input_set import Stacked
from nnbounds.semantics.formats import FORMATS, Arithmetic, is_float


def require_same_inputs(model: Graph, reference: Graph) -> None:
    """Float inputs may differ in their format."""
    if model.inputs.keys() != reference.inputs.keys():
        raise ModelError(f"the model takes {quoted(model.inputs)}, but its reference takes {quoted(reference.inputs)}")
    for name, own in model.inputs.items():
        other = reference.inputs[name].dtype
        if own.dtype != other and not (is_float(own.dtype) and is_float(other)):
            raise ModelError(f"input {name!r} is {own.dtype} in the model, but {other} in its reference")


def as_fed(model: Graph, inputs: Stacked) -> Stacked:
    """The reference's inputs, rounded to the types that the model takes."""

    def rounded(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
        if array.dtype == dtype:
            return array
        return floats.unary("round", FORMATS[dtype], array.astype(np.float64)).astype(dtype)

    return Stacked(inputs.count, {name: rounded(x, model.inputs[name].dtype) for name, x in inputs.arrays.items()})


def real_counterpart(prepared: Prepared, reference: Workspace, shapes: Mapping[str, tuple[int, ...]]) -> Prepared:
    """The reference's program for the tensors that have the names of the model's outputs."""
    outputs = prepared.program.outputs
    missing = [name for name in outputs if name not in reference.graph.outputs]
    if missing:
        raise ModelError(f"the reference has no output {quoted(missing)}: it gives {quoted(reference.graph.outputs)}")
    real = reference.prepare(shapes, Arithmetic(), list(outputs))
    for name, var in outputs.items():
        if var.shape != real.program.outputs[name].shape:
            raise ModelError(
                f"output {name!r} is {var} in the model, but {real.program.outputs[name]} in its reference"
            )
    return real
