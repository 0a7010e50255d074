"""Variances, which a runtime may take in one pass."""

from nnbounds.ir.patterns.tracing import behind, is_self_product, keeps_order, origins, uniform_value
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.semantics.formats import FORMATS, Format


def summed_differences(program: Program, total: Binding) -> list[Binding]:
    """The subtractions that may make a sum a variance, over any axes: only casts and movement lie between them, a
    product or power, and the sum."""
    terms = [term for term in origins(program, total.args[0]) if term.op in ("mul", "pow")]
    return [factor for term in terms for factor in origins(program, term.args[0]) if factor.op == "sub"]


def variance_at(program: Program, binding: Binding) -> tuple[Var, Binding, list[Format]] | None:
    """The row x, the sum of squares and the formats on the way, if this is the last step of mean((x − mean(x))²)."""
    formats: list[Format] = []

    def source(var: Var) -> Binding:
        origin, passed = behind(program, var, _keeps_rows)
        formats.extend(FORMATS[step.var.dtype] for step in (*passed, origin) if step.var.dtype in FORMATS)
        return origin

    def averaged(step: Binding) -> Binding | None:
        if step.op != "div" or step.args[1] in program.varying or (total := source(step.args[0])).op != "sum":
            return None
        return source(total.args[0])

    square = averaged(binding)
    if square is None or not _is_square(program, square):
        return None
    centred = source(square.args[0])
    if centred.op != "sub" or averaged(source(centred.args[1])) is not source(centred.args[0]):
        return None
    return centred.args[0], source(binding.args[0]), formats


def _keeps_rows(step: Binding) -> bool:
    """A conversion, or a reshape that only adds or drops axes of size 1."""
    return keeps_order(step) and [n for n in step.var.shape if n != 1] == [n for n in step.args[0].shape if n != 1]


def _is_square(program: Program, step: Binding) -> bool:
    return is_self_product(step) or (step.op == "pow" and uniform_value(program, step.args[1]) == 2)
