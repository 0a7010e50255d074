"""The steps whose relaxation has a choice, which a proof by linear bounds stores."""

from nnbounds.ir.program import Binding, Program
from nnbounds.semantics.formats import is_float


def is_kink(step: Binding) -> bool:
    """Whether it is an elementwise maximum, minimum or absolute value."""
    primitive = step.primitive
    return primitive.elementwise and primitive.exact and not (primitive.linear or primitive.stepwise)


def kinks(program: Program) -> list[Binding]:
    """Those of floats that depend on the inputs, in order."""
    return [
        step for step in program.bindings if step.var in program.varying and is_float(step.var.dtype) and is_kink(step)
    ]
