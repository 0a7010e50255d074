"""Assertions for users' test suites. They pass only on a proof, and their messages say what to do next."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from nnbounds import Model, certify, compare, load  # first, since it imports them in the standard environment
from nnbounds.api.model import Feeds, workspace_of
from nnbounds.arith.native import available_cores, computing
from nnbounds.certificate.claims import Tolerance
from nnbounds.engine.options import Effort
from nnbounds.errors import InputError, UsageError
from nnbounds.files import StrPath
from nnbounds.inputs.arrays import as_array
from nnbounds.inputs.feeds import completed
from nnbounds.inputs.input_set import Stacked
from nnbounds.semantics.float_side import RecordedOutputs

__all__ = ["assert_close", "assert_finite"]

_GATES = ("require", "min_cosine")


def assert_finite(model: Model | StrPath | onnx.ModelProto, feeds: Mapping[str, Any], **options: Any) -> None:
    """No step overflows or makes a NaN for these feeds. `options` are those of `certify`, such as `format`."""
    __tracebackhide__ = True
    with computing(1):
        certificate = certify(model, [feeds], **options)
        if certificate.status != "proved":
            raise AssertionError(f"the model is not proved free of faults\n{certificate}")


def assert_close(
    model: Model | StrPath | onnx.ModelProto,
    feeds: Mapping[str, Any],
    outputs: Mapping[str, Any] | Sequence[Any] | np.ndarray,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    **options: Any,
) -> None:
    """A runtime's `outputs` for these feeds are right: by name, in the model's order, or one array.

    With a tolerance, each element must be proved within atol + rtol × |real| of the real value. Without one, round-off
    must explain them, as `compare` judges it. `options` are those of `compare`, such as `profile`, a gate, or with a
    tolerance or a gate a `reference`.
    """
    __tracebackhide__ = True
    with computing(available_cores()):
        model = model if isinstance(model, Model) else load(model)
        named = _named(model, outputs)
        tolerance, gated = atol is not None or rtol is not None, any(options.get(name) for name in _GATES)
        if not (tolerance or gated) and options.get("reference") is not None:
            raise UsageError("a reference needs a tolerance or a gate: round-off is about the model itself")
        if (tolerance or gated) and (idle := options.keys() - {"reference", "ignore_padding", "top_k", *_GATES}):
            judged = "a tolerance" if tolerance else "a gate"
            raise UsageError(
                f"{', '.join(sorted(idle))} has no effect with {judged}, which is about the real value alone"
            )
        if tolerance and not options:
            failure = _too_far(model, feeds, named, Tolerance(atol or 0.0, rtol or 0.0))
        else:
            failure = _unproved(model, feeds, named, {"atol": atol, "rtol": rtol, **options})
    if failure:
        raise AssertionError(failure)


def _unproved(model: Model, feeds: Feeds, outputs: dict[str, np.ndarray], options: dict[str, Any]) -> str | None:
    comparison = compare(model, [feeds], [outputs], **options)
    if comparison.runtimes[0].missing_outputs and (unknown := outputs.keys() - workspace_of(model).graph.tensor_names):
        raise UsageError(f"the model has no tensor {min(unknown, key=str)!r}")
    if comparison.status == "proved":
        return None
    if comparison.finding is None:
        return str(comparison)
    hint = "\nPass intermediate tensors too, or a tolerance." if comparison.finding == "undecided" else ""
    return f"round-off is not shown to explain the outputs\n{comparison}{hint}"


def _too_far(model: Model, feeds: Feeds, outputs: dict[str, np.ndarray], tolerance: Tolerance) -> str | None:
    from nnbounds.analysis.closeness import shortfalls  # here, so that it too is imported in the standard environment

    workspace = workspace_of(model)
    recorded = RecordedOutputs("outputs", {name: x[None] for name, x in outputs.items()})
    problems = shortfalls(workspace, Stacked.of([completed(workspace.graph, feeds)[0]]), recorded, tolerance, Effort())
    heading = f"not proved within atol {tolerance.atol!r}, rtol {tolerance.rtol!r} of the real value"
    return "\n".join([heading, *problems]) if problems else None


def _named(model: Model, outputs: Any) -> dict[str, np.ndarray]:
    if not isinstance(outputs, Mapping):
        listed = outputs if isinstance(outputs, list | tuple) else [outputs]
        if len(listed) != len(model.output_names):
            raise InputError(f"the model has {len(model.output_names)} outputs, and {len(listed)} were given")
        outputs = dict(zip(model.output_names, listed, strict=True))
    if not outputs:
        raise InputError("there are no outputs to check")
    return {name: as_array(value) for name, value in outputs.items()}
