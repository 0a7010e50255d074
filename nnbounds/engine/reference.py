"""Making the pair of programs that claims are about: the model's in floats, and its own or a reference's in reals."""

from collections.abc import Mapping

from nnbounds.certificate.claims import Claims
from nnbounds.engine.prepared import Prepared, Workspace
from nnbounds.errors import ModelError
from nnbounds.frontend.graph import Graph
from nnbounds.inputs.feeds import quoted
from nnbounds.semantics.formats import Arithmetic, is_float


def real_model(model: Workspace, reference: Workspace | None) -> Graph:
    """The model that gives the real meaning, and the inputs their types. Float inputs may differ in their format."""
    if reference is None:
        return model.graph
    own, other = model.graph.inputs, reference.graph.inputs
    if own.keys() != other.keys():
        raise ModelError(f"the model takes {quoted(own)}, but its reference takes {quoted(other)}")
    for name in own:
        types = own[name].dtype, other[name].dtype
        if types[0] != types[1] and not all(map(is_float, types)):
            raise ModelError(f"input {name!r} is {types[0]} in the model, but {types[1]} in its reference")
    return reference.graph


def prepare_pair(
    model: Workspace, reference: Workspace | None, shapes: Mapping[str, tuple[int, ...]], claims: Claims
) -> Prepared:
    """A reference gives the tensors that have the names of the model's outputs."""
    own = model.prepare(shapes, claims.arithmetic, kernels=claims.kernels)
    if reference is None:
        return own
    outputs = own.program.outputs
    missing = [name for name in outputs if name not in reference.graph.outputs]
    if missing:
        raise ModelError(f"the reference has no output {quoted(missing)}: it gives {quoted(reference.graph.outputs)}")
    real = reference.prepare(shapes, Arithmetic(), list(outputs))
    for name, var in outputs.items():
        if var.shape != real.program.outputs[name].shape:
            raise ModelError(
                f"output {name!r} is {var} in the model, but {real.program.outputs[name]} in its reference"
            )
    return own.against(real)
