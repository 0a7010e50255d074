"""Rows that are divided by their own sum or length."""

import math
from dataclasses import dataclass

from nnbounds.ir.patterns.tracing import Path, Step, before_casts, is_self_product, keeps_order, uniform_value
from nnbounds.ir.program import Binding, Program, Var


@dataclass(frozen=True)
class Normalised:
    """x ÷ Σx (order 1) or x ÷ √Σx² (order 2) along a row, with means, epsilons, floors and casts on the way."""

    order: int
    terms: Path
    """From x to the terms of the sum. A cast before a square is listed twice."""
    sum: Binding
    radicand: Path
    """From the sum to the operand of the root. Empty for order 1."""
    root: Binding | None
    divisor: Path
    """From the root, or else the sum, to `denominator`."""
    denominator: Var
    quotient: Path
    """Casts of the numerator, a reciprocal and its casts, and the last step."""


def normalised(program: Program, stored: frozenset[Var], last: Binding) -> Normalised | None:
    """For a quotient, or a product with a reciprocal."""
    if last.op == "div":
        return _divided(program, stored, last, last.args[0], last.args[1], ())
    for numerator, factor in (last.args, last.args[::-1]):
        inverse, casts = before_casts(program, factor)
        if inverse.op == "div" and inverse.args[0] in stored:
            steps = (Step(inverse, inverse.args[0]), *casts)
            if found := _divided(program, stored, last, numerator, inverse.args[1], steps):
                return found
    return None


@dataclass(frozen=True)
class RmsNorm:
    """In the reals, d ÷ √(mean(d²) + epsilon) along a row. d is x, less its mean if `centred`."""

    x: Var
    centred: bool
    epsilon: float
    """Finite, and not negative."""
    inner: frozenset[Var]
    """The steps between x and the last. Nothing else reads them."""


def rms_norm_at(program: Program, stored: frozenset[Var], last: Binding) -> RmsNorm | None:
    found = normalised(program, stored, last) if last.op in ("div", "mul") else None
    if not (found and found.root):
        return None

    def constants(path: Path) -> list[tuple[str, float | None]]:
        return [(step.binding.op, uniform_value(program, step.other)) for step in path if step.other]

    d = before_casts(program, before_casts(program, found.sum.args[0])[0].args[0])[0]
    radicand = constants(found.radicand)
    epsilon = radicand.pop(0)[1] if radicand and radicand[0][0] == "add" else 0.0
    if epsilon is None or not 0 <= epsilon < math.inf or radicand != [("div", d.var.sizes[-1])]:
        return None
    if constants(found.divisor) or {*constants(found.terms), *constants(found.quotient)} - {("pow", 2), ("div", 1)}:
        return None
    for x in filter(None, (_centred_from(program, d), d.var)):
        inner = _between(program, x, last)
        if all(use is last or use.var in inner for var in inner for use in program.uses[var]):
            return RmsNorm(x, x is not d.var, epsilon, inner)
    return None


def _centred_from(program: Program, d: Binding) -> Var | None:
    """x, if this is x − mean(x)."""
    if d.op != "sub":
        return None
    x, mean = (before_casts(program, arg)[0] for arg in d.args)
    if mean.op != "div" or not x.var.rank or uniform_value(program, mean.args[1]) != x.var.sizes[-1]:
        return None
    total = before_casts(program, mean.args[0])[0]
    is_mean = total.op == "sum" and before_casts(program, total.args[0])[0] is x
    return x.var if is_mean and x.var.shape == d.var.shape else None


def _between(program: Program, x: Var, last: Binding) -> frozenset[Var]:
    found, pending = set(), list(last.args)
    while pending:
        if (var := pending.pop()) is not x and var in program.varying and var not in found:
            found.add(var)
            pending += program.definition[var].args
    return frozenset(found)


def beside_stored(stored: frozenset[Var], binding: Binding) -> tuple[Var | None, Var | None]:
    """The operand that a path goes on through, and the stored one beside it."""
    operands = binding.args[1:] if binding.op == "select" else binding.args
    if len(operands) == 1:
        return operands[0], None
    if len(operands) == 2:
        for inner, other in (operands, operands[::-1]):
            if other in stored:
                return inner, other
    return None, None


def _per_row(program: Program, stored: frozenset[Var], var: Var, ops: tuple[str, ...]) -> tuple[Binding, Path]:
    """Back from a tensor with one value for each row, through steps that keep those values in order."""
    path = []
    at = program.definition[var]
    while at.op in ops or keeps_order(at):
        inner, other = at.args if at.op == "div" else beside_stored(stored, at)
        if inner is None or (at.op != "reshape" and inner.shape != at.var.shape):
            break
        if at.op != "reshape":
            path.append(Step(at, other))
        at = program.definition[inner]
    return at, tuple(path)


def _divided(
    program: Program, stored: frozenset[Var], last: Binding, numerator: Var, denominator: Var, inverse: Path
) -> Normalised | None:
    if not numerator.rank or numerator.shape != last.var.shape:
        return None
    spread = program.definition[denominator]
    per_row = spread.args[0] if spread.op == "broadcast" else denominator
    if per_row.shape != (*numerator.shape[:-1], 1):
        return None
    x, casts = before_casts(program, numerator)
    at, divisor = _per_row(program, stored, per_row, ("add", "max"))
    root = at if at.op == "sqrt" else None
    radicand: Path = ()
    if root:
        at, radicand = _per_row(program, stored, root.args[0], ("add", "max", "div"))
    if at.op != "sum" or sum(step.binding.op == "div" for step in radicand) > 1:
        return None
    term, terms = before_casts(program, at.args[0])
    if root:
        if not (term.op == "pow" or is_self_product(term)) or term.var.shape != numerator.shape:
            return None
        square = Step(term, term.args[1] if term.op == "pow" else None)
        term, inner = before_casts(program, term.args[0])
        terms = (*terms, square, *inner, *inner)
    if term is not x:
        return None
    quotient = (*casts, *inverse, Step(last))
    return Normalised(2 if root else 1, terms, at, radicand, root, divisor, denominator, quotient)
