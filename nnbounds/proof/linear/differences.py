"""Bounding the difference Δ between a member's run and the real one, in boxes where each tensor's ends hold both.

By the mean value theorem a step's Δ is Σ s × Δ of its operands, for slopes s over those ends, plus its own error.
These relations are nodes of their own, and are substituted backwards as those of the values are.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nnbounds.ir.patterns import is_self_product
from nnbounds.ir.program import Binding, Var
from nnbounds.proof.linear.bounds import Relaxed, partial_sums
from nnbounds.proof.linear.ends import Ends, Numbers, product_above, sum_above
from nnbounds.proof.linear.forms import Forms
from nnbounds.proof.linear.functions import FUNCTIONS, ONE, function, power
from nnbounds.proof.linear.relaxations import NoRule, Relaxation, lead, row_totals
from nnbounds.semantics.formats import is_float

_ZERO, _MINUS_ONE = Ends.at(0.0), Ends.at(-1.0)


def _winning(d: Ends) -> Ends:
    """The slopes of max(d, 0). At the kink they are all of those between the two sides."""
    return Ends(1.0 * (d.lower > 0), 1.0 * ~(d.upper < 0))


def _of_kink(step: Binding, y: Ends, a: Ends, b: Ends | None = None) -> Sequence[Ends]:
    first = _winning(lead(step, a, b))
    return (first, ONE - first) if b else (first + first - ONE,)


def _of_function(step: Binding, y: Ends, x: Ends) -> Sequence[Ends]:
    return (FUNCTIONS[step.op].slope(x, y),)


SLOPES: dict[str, Callable[..., Sequence[Ends]]] = {
    "select": lambda step, y, condition, a, b: (_ZERO, condition, ONE - condition),
    "cast": lambda step, y, x: (ONE,),
    "neg": lambda step, y, x: (_MINUS_ONE,),
    "add": lambda step, y, a, b: (ONE, ONE),
    "sub": lambda step, y, a, b: (ONE, _MINUS_ONE),
    "mul": lambda step, y, a, b: (a + a, _ZERO) if is_self_product(step) else (b, a),
    "fma": lambda step, y, a, b, c: (b, a, ONE),
    "div": lambda step, y, a, b: (b.inverse(), -y * b.inverse()),
    "pow": lambda step, y, a, b: (b * power(a, b - ONE), y * function("log", a)),
    **dict.fromkeys(("abs", "max", "min"), _of_kink),
    **dict.fromkeys(FUNCTIONS, _of_function),
}
"""`rule(step, ends of the exact result, *ends of the operands)` holds the slope by each operand."""


class Differences:
    def __init__(self, relaxed: Relaxed) -> None:
        self.relaxed, self.deadline = relaxed, relaxed.bounds.deadline
        self.forms = Forms(relaxed.forms.integers, relaxed.forms.count, {})
        self.ends = self.forms.ends
        for binding in relaxed.program.bindings:
            self.deadline.require_time()
            try:
                with np.errstate(all="ignore"):
                    self._follow(binding)
            except OverflowError:
                raise NoRule(f"at {binding.source}, a bound is beyond float64") from None

    def largest(self, var: Var) -> np.ndarray:
        """At least |Δ| for each box and element. It is infinite in a box where a rounding may change a decision."""
        with np.errstate(all="ignore"):
            size = np.broadcast_to(self._tightened(var, np.array(True)).mag, (self.forms.count, *var.sizes))
        return np.where((self.forms.lost | self.relaxed.lost).reshape(-1, *(1,) * var.rank), np.inf, size)

    def _tightened(self, var: Var, wanted: np.ndarray) -> Ends:
        """`wanted` may have the shape that the tensor is broadcast to."""
        if var in self.forms.nodes and wanted.any():
            fits = wanted.shape[1:] == var.sizes
            self.forms.tighten(var, (wanted if fits else True) & (self.ends[var].mag > 0), self.deadline)
        return self.ends[var]

    def _follow(self, binding: Binding) -> None:
        var, primitive, forms = binding.var, binding.primitive, self.forms
        if not all(var.sizes) or not binding.terms:
            forms.level(var, _ZERO, followed=False)
        elif primitive.stepwise or not is_float(var.dtype):
            self._decide(binding)
        elif primitive.source:
            forms.level(var, _ZERO.widened(self.relaxed.priced_again(binding)[1]), followed=binding.op == "input")
        elif primitive.movement:
            if binding.op == "gather" and binding.args[1] in self.relaxed.program.varying:
                raise NoRule(f"{binding.source} looks up entries that are not fixed")
            tables = binding.args[:1] if binding.op == "gather" else binding.args
            forms.moved(var, tables, self.relaxed.bounds.places.get(var))
        elif primitive.multiplying and primitive.row_wise:
            self._product(binding, self.relaxed.errors[var])
        elif binding.op == "cumsum":
            self._add(*partial_sums(forms, binding), self.relaxed.errors[var])
        elif primitive.row_wise:
            self._add(binding, self._along_rows(binding), self.relaxed.errors[var])
        else:
            exact, error = self.relaxed.priced_again(binding)
            self._add(binding, self._by_slopes(binding, exact), error)

    def _add(self, binding: Binding, relaxation: Relaxation, error: np.ndarray) -> None:
        if binding.var in self.relaxed.program.varying:
            self.forms.sloped(binding, relaxation, relaxation.ends.widened(error), error)
        else:
            self.forms.level(binding.var, relaxation.ends.widened(error), followed=False)

    def _decide(self, binding: Binding) -> None:
        """A decision is the same in both runs if its operands are, or if it has one value in the whole box."""
        own = self.relaxed.ends[binding.var]
        for arg in binding.args if not binding.primitive.movement else ():
            if is_float(arg.dtype):
                differs = self.ends[arg].mag > 0
                differs = np.asarray(differs.any(-1, keepdims=True)) if binding.primitive.row_wise else differs
                apart = differs & (own.lower < own.upper)
                self.forms.lost |= apart.reshape(len(apart), -1).any(1)
        self.forms.level(binding.var, _ZERO, followed=False)

    def _by_slopes(self, binding: Binding, exact: Ends) -> Relaxation:
        """An operand whose Δ is 0 needs no slope, which may not exist."""
        slopes = SLOPES[binding.op](binding, exact, *(self.relaxed.ends[arg] for arg in binding.args))
        ends, remainder, middles = _ZERO, np.zeros(()), list[Numbers]()
        for arg, slope in zip(binding.args, slopes, strict=True):
            if slope is _ZERO or not self.ends[arg].mag.any():
                middles.append(0.0)
                continue
            if slope.lower.ndim:
                slope = slope.where(self.ends[arg].mag > 0, _ZERO)
            radius = slope.distance_from(slope.mid)
            difference = self._tightened(arg, radius > 0)
            ends += difference if slope is ONE else slope * difference
            remainder = sum_above(remainder, product_above(radius, difference.mag))
            middles.append(slope.mid)
        return Relaxation.parallel(ends, middles, _ZERO.widened(remainder))

    def _along_rows(self, binding: Binding) -> Relaxation:
        """A maximum moves as one of the entries that may lead does, or by something between two of those."""
        (arg,) = binding.args
        if binding.primitive.accumulating:
            return Relaxation.parallel(row_totals(self.forms.integers, self.ends[arg]), (1.0,))
        row = self.relaxed.ends[arg]
        may_lead = row.upper >= row.lower.max(-1, keepdims=True)
        alone = may_lead.sum(-1, keepdims=True) == 1
        each = self._tightened(arg, may_lead & ~alone).where(may_lead, Ends(np.array(np.inf), np.array(-np.inf)))
        ends = Ends(each.lower.min(-1, keepdims=True), each.upper.max(-1, keepdims=True))
        return Relaxation.parallel(ends, (1.0 * (may_lead & alone),), _ZERO.where(alone, ends))

    def _product(self, binding: Binding, error: np.ndarray) -> None:
        """Δ(a @ b) = Δa @ b + a @ Δb, with b from one run and a from the other. Each half is a step of its own."""
        forms, halves = self.forms, []
        for own, turn in ((0, 1), (1, -1)):
            arg, other = binding.args[own], binding.args[1 - own]
            value, half = replace(other), replace(binding.var)
            halves.append(half)
            if not self.ends[arg].mag.any():
                forms.level(half, _ZERO, followed=False)
                continue
            self.ends[value] = factor = self.relaxed.ends[other]
            difference = self._tightened(arg, np.asarray((factor.lower < factor.upper).any()))
            step = replace(binding, var=half, args=(arg, value)[::turn])
            forms.product(step, forms.product_ends(*(difference, factor)[::turn]), np.zeros(()))
        total = Relaxation.parallel(self.ends[halves[0]] + self.ends[halves[1]], (1.0, 1.0))
        self._add(replace(binding, op="add", args=tuple(halves)), total, error)
