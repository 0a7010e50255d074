"""Softmax and the norms, recognised from their primitives, so that spelled-out ones are found too.

This looks only at how a lowered program is wired. Whoever uses a pattern must check the values that it reads:
that an exponent is 2, that an epsilon is not negative, and so on.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from nnbounds.ir.patterns.fault_rules import only_carries
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.semantics.formats import is_float


@dataclass(frozen=True)
class Step:
    """One rounding on a path, and the operand that is not on the path."""

    binding: Binding
    other: Var | None = None


Path = tuple[Step, ...]


@dataclass(frozen=True)
class Shifted:
    """x − max(x), along a row."""


@dataclass(frozen=True)
class GuardedRowMax:
    """The row maxima of select(max(bias) = −∞, other, x + bias), as in ONNX's Attention.

    None is −∞ unless `x` or `other` has such an entry: a row that is kept has a bias that is not −∞.
    """

    x: Var
    other: Var


@dataclass(frozen=True)
class SoftmaxSum:
    """The sum of exp(x − max(x)) along a row."""

    exp: Binding
    casts: Path


@dataclass(frozen=True)
class Variance:
    """A sum of products or powers of a difference. Every variance is one, and a runtime may take that in one pass."""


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


@dataclass(frozen=True)
class Product:
    """A matrix product. If there is a `source`, the left rows are its rows × `scale` + `shift`, or zeros."""

    biases: tuple[Var, ...]
    """The tensors that no input affects, and that are added straight to the product."""
    source: Var | None = None
    path: Path = ()
    scale: Var | None = None
    shift: Var | None = None


Pattern = Shifted | GuardedRowMax | SoftmaxSum | Variance | Normalised | Product


def patterns(program: Program, stored: frozenset[Var]) -> dict[Var, Pattern]:
    finder = _Finder(program, stored)
    rules = {
        "sub": finder.shifted,
        "reduce_max": finder.sighted,
        "sum": finder.total,
        "div": finder.divided,
        "mul": finder.multiplied,
        "matmul": finder.product,
    }
    for binding in program.bindings:
        if binding.op in rules and is_float(binding.var.dtype) and (pattern := rules[binding.op](binding)):
            finder.found[binding.var] = pattern
    return finder.found


def biases_first(program: Program, found: Mapping[Var, Pattern], stored: frozenset[Var]) -> list[Binding]:
    """The bindings in order, except that a bias that is computed, as by Gemm's beta, comes before its product."""
    ordered: dict[Binding, None] = {}
    for binding in program.bindings:
        pattern = found.get(binding.var)
        if isinstance(pattern, Product) and not stored.issuperset(pattern.biases):
            needed = program.ancestors(pattern.biases)
            ordered |= dict.fromkeys(b for b in program.bindings if b.var in needed)
        ordered[binding] = None
    return list(ordered)


def _converts(binding: Binding) -> bool:
    return binding.op == "cast" and is_float(binding.args[0].dtype) and "clamp" not in binding.params


class _Finder:
    def __init__(self, program: Program, stored: frozenset[Var]) -> None:
        self.program = program
        self.definition = program.definition
        self.stored = stored
        self.found: dict[Var, Pattern] = {}

    def shifted(self, binding: Binding) -> Shifted | None:
        x, largest = binding.args
        origin = self.definition[largest]
        while origin.op == "reshape":
            origin = self.definition[origin.args[0]]
        is_maximum = origin.op == "reduce_max" and origin.args[0] is x and origin.var.shape == largest.shape
        return Shifted() if is_maximum else None

    def sighted(self, binding: Binding) -> GuardedRowMax | None:
        select = self._uncast(binding.args[0])[0]
        if select.op != "select":
            return None
        test, scores = self._unranked(select.args[0]), self._unranked(select.args[2])
        if (test.op, scores.op) != ("equal", "add"):
            return None
        largest, limit = self._unranked(test.args[0]), self._uncast(self._unranked(test.args[1]).var)[0]
        if (largest.op, limit.op) != ("reduce_max", "constant") or not np.all(limit.params["value"] == -np.inf):
            return None
        same = self._unranked(largest.args[0]) is self._unranked(scores.args[1])
        return GuardedRowMax(scores.args[0], select.args[1]) if same else None

    def total(self, binding: Binding) -> SoftmaxSum | Variance | None:
        term = self._carried(binding.args[0])
        if term.op in ("mul", "pow") and self._carried(term.args[0]).op == "sub":
            return Variance()
        exp, casts = self._uncast(binding.args[0])
        return SoftmaxSum(exp, casts) if exp.op == "exp" and self.found.get(exp.args[0]) == Shifted() else None

    def divided(self, binding: Binding) -> Normalised | None:
        numerator, denominator = binding.args
        return self._normalised(binding, numerator, denominator, ())

    def multiplied(self, binding: Binding) -> Normalised | None:
        for numerator, factor in (binding.args, binding.args[::-1]):
            inverse, casts = self._uncast(factor)
            if inverse.op == "div" and inverse.args[0] in self.stored:
                steps = (Step(inverse, inverse.args[0]), *casts)
                if found := self._normalised(binding, numerator, inverse.args[1], steps):
                    return found
        return None

    def product(self, binding: Binding) -> Product:
        biases = tuple(self._biases(binding.var))
        if binding.var not in self.program.varying:
            biases = tuple(bias for bias in biases if binding.var not in self.program.ancestors([bias]))
        path: list[Step] = []
        scale = shift = None
        at = self.definition[binding.args[0]]
        while not isinstance(self.found.get(at.var), Normalised):
            inner, other = self._sides(at)
            if inner is None or inner.shape[-1:] != at.var.shape[-1:]:
                return Product(biases)
            if at.op == "add" and scale is None and shift is None:
                shift = other
            elif at.op == "mul" and scale is None:
                scale = other
            elif at.op not in ("reshape", "select") and not _converts(at):
                return Product(biases)
            if at.op != "reshape":
                path.append(Step(at, other))
            at = self.definition[inner]
        return Product(biases, at.var, tuple(path), scale, shift)

    def _unranked(self, var: Var) -> Binding:
        """Back through reshapes that only add leading axes."""
        at = self.definition[var]
        while at.op == "reshape" and at.var.shape == (1,) * (at.var.rank - at.args[0].rank) + at.args[0].shape:
            at = self.definition[at.args[0]]
        return at

    def _carried(self, var: Var) -> Binding:
        at = self.definition[var]
        while only_carries(at):
            at = self.definition[at.args[0]]
        return at

    def _biases(self, var: Var) -> Iterator[Var]:
        for use in self.program.uses[var]:
            if use.op == "add":
                yield from (arg for arg in use.args if arg not in self.program.varying)
            elif use.op == "reshape" or _converts(use):
                yield from self._biases(use.var)

    def _sides(self, binding: Binding) -> tuple[Var | None, Var | None]:
        """The operand that a path goes on through, and the stored one beside it."""
        operands = binding.args[1:] if binding.op == "select" else binding.args
        if len(operands) == 1:
            return operands[0], None
        if len(operands) == 2:
            for inner, other in (operands, operands[::-1]):
                if other in self.stored:
                    return inner, other
        return None, None

    def _uncast(self, var: Var) -> tuple[Binding, Path]:
        casts = []
        at = self.definition[var]
        while _converts(at) or (at.op == "reshape" and at.args[0].shape == at.var.shape):
            if at.op == "cast":
                casts.append(Step(at))
            at = self.definition[at.args[0]]
        return at, tuple(casts)

    def _per_row(self, var: Var, ops: tuple[str, ...]) -> tuple[Binding, Path]:
        """Back from a tensor with one value for each row, through steps that keep those values in order."""
        path = []
        at = self.definition[var]
        while True:
            if at.op in ops:
                inner, other = self._sides(at) if at.op != "div" else at.args
            elif at.op == "reshape" or _converts(at):
                inner, other = at.args[0], None
            else:
                break
            if inner is None or (at.op != "reshape" and inner.shape != at.var.shape):
                break
            if at.op != "reshape":
                path.append(Step(at, other))
            at = self.definition[inner]
        return at, tuple(path)

    def _normalised(self, last: Binding, numerator: Var, denominator: Var, inverse: Path) -> Normalised | None:
        if not numerator.rank or numerator.shape != last.var.shape:
            return None
        rows = (*numerator.shape[:-1], 1)
        spread = self.definition[denominator]
        per_row = spread.args[0] if spread.op == "broadcast" else denominator
        if per_row.shape != rows:
            return None
        x, casts = self._uncast(numerator)
        at, divisor = self._per_row(per_row, ("add", "max"))
        root = at if at.op == "sqrt" else None
        radicand: Path = ()
        if root:
            at, radicand = self._per_row(root.args[0], ("add", "max", "div"))
        if at.op != "sum" or sum(step.binding.op == "div" for step in radicand) > 1:
            return None
        term, terms = self._uncast(at.args[0])
        if root:
            if not (term.op == "pow" or (term.op == "mul" and term.args[0] is term.args[1])):
                return None
            if term.var.shape != numerator.shape:
                return None
            square = Step(term, term.args[1] if term.op == "pow" else None)
            term, inner = self._uncast(term.args[0])
            terms = (*terms, square, *inner, *inner)
        if term is not x:
            return None
        quotient = (*casts, *inverse, Step(last))
        return Normalised(2 if root else 1, terms, at, radicand, root, divisor, denominator, quotient)
