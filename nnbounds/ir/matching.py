"""Which tensors of a float program stand for which of a real one. They are matched by name and shape."""

from nnbounds.ir.program import Program, Var
from nnbounds.ir.unrounded import given_type
from nnbounds.semantics.formats import is_float

_DEQUANTISED = "_DequantizeLinear_Output"
"""What onnxruntime's static quantiser adds to a tensor's name, for its value after QuantizeLinear and back."""


def matched_tensors(floats: Program, real: Program) -> dict[Var, Var]:
    """For the real program's float tensors that depend on the input, the float program's, where it has one."""
    matched = {}
    for name, var in real.tensors.items():
        own = floats.tensors.get(name if name + _DEQUANTISED in real.tensors else _as_read(floats, name))
        if own is None or var not in real.varying or own.shape != var.shape:
            continue
        if is_float(given_type(real, var)) and is_float(given_type(floats, own)):
            matched[var] = own
    return matched


def _as_read(program: Program, name: str) -> str:
    """The name under which later nodes read a tensor: the dequantised one, if only its quantiser reads the first.

    The first may not be the tensor that its name says, since the quantiser drops a Relu and lets saturation do its job.
    """
    if name + _DEQUANTISED not in program.tensors:
        return name
    readers = {use.source for use in program.uses[program.tensors[name]]} if name in program.tensors else set()
    return name + _DEQUANTISED if len(readers) <= 1 else name
