"""The steps whose relaxation has a choice, which a proof by linear bounds stores."""

from nnbounds.ir.program import Binding, Program
from nnbounds.semantics.formats import is_float


def kinks(program: Program) -> list[Binding]:
    """The maxima, minima and absolute values of floats that depend on the inputs, in order."""

    def bends(step: Binding) -> bool:
        primitive = step.primitive
        return primitive.elementwise and primitive.exact and not (primitive.linear or primitive.stepwise)

    return [
        step for step in program.bindings if step.var in program.varying and is_float(step.var.dtype) and bends(step)
    ]
