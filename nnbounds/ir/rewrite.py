"""Changing some steps of a lowered program."""

from collections.abc import Callable

from nnbounds.ir.builder import Builder
from nnbounds.ir.program import Binding, Program, Var

Change = Callable[..., Var | None]
"""`change(rewriter, binding, *operands)` binds what takes the place of a step, or gives None to keep it."""


class Rewriter(Builder):
    def __init__(self) -> None:
        super().__init__()
        self.new: dict[Var, Var] = {}
        """What stands for each variable of the program, so far."""


def rewritten(program: Program, change: Change) -> Program:
    """It is the same object if no step is changed. A change may give another float type: readers get it as it is,
    and each output is cast back to its own."""
    b = Rewriter()
    new, changed = b.new, False
    for binding in program.bindings:
        b.source = binding.source
        operands = [new[arg] for arg in binding.args]
        result = change(b, binding, *operands)
        changed |= result is not None
        new[binding.var] = _kept(b, binding, operands) if result is None else result
    if not changed:
        return program
    outputs = {name: b.cast(new[var], var.dtype) for name, var in program.outputs.items()}
    return b.finish(outputs, {name: new[var] for name, var in program.tensors.items()} | outputs).returning(outputs)


def _kept(b: Builder, binding: Binding, operands: list[Var]) -> Var:
    return b.copy(binding, *(b.cast(x, arg.dtype) for x, arg in zip(operands, binding.args, strict=True)))
