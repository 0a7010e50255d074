"""Round-off bounds over boxes, by linear bounds on the difference Δ between a float run and the real one.

Each tensor has a range that holds both runs. By the mean value theorem, a step's Δ is Σ s × Δ of its operands, for some
slopes s over those ranges, plus its own error. So it is within Σ |s − mid s| |Δ| and that error of a linear function.
Substituting those backwards bounds the Δ of the outputs, and on the way those that meet a slope which is not known.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nnbounds.analysis.regions.slopes import SLOPES, squared
from nnbounds.arith.directed import dot, plus, sum_above, times
from nnbounds.arith.intervals import ONE, ZERO, Interval
from nnbounds.backends.linear_bounds import LinearBounds, Relaxed
from nnbounds.backends.linear_bounds.curves import exact_range
from nnbounds.backends.linear_bounds.elementwise import parallel
from nnbounds.backends.linear_bounds.rows import ROW_LINES, product_range
from nnbounds.backends.linear_bounds.substitution import Substitution
from nnbounds.backends.linear_bounds.terms import UNIT, Lines, Multiplied, Slopes, Step, in_full
from nnbounds.backends.local_error import ELEMENT_ERRORS, SharpError
from nnbounds.backends.ranges.elementwise import literal
from nnbounds.ir.patterns import is_self_product
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.memory import require_within_limit
from nnbounds.semantics.formats import is_float
from nnbounds.semantics.profiles import Profile

_MOST_READS = 1 << 19
_MOST_SLOPES = 1 << 22


class NoBound(Exception):
    """The program is too large, or has a step with no rule. The message says which."""


INJECTED: dict[str, Callable[[SharpError, Step, Interval], np.ndarray]] = {
    "input": lambda model, step, exact: model.flushing(exact),
    "constant": lambda model, step, exact: sum_above(model.flushing(exact), step.binding.params.get("spread", 0.0)),
    "literal": lambda model, step, exact: model.nearest(literal(step.binding)),
    **dict.fromkeys(ELEMENT_ERRORS, lambda model, step, exact: model.step(step.binding.op, exact, *step.operands)),
    "cast": lambda model, step, exact: model.conversion(step.binding, exact),
}
"""The error of each step that gives floats and reads no row. The others have theirs from the linear bounds."""


class BoxErrors:
    """For a program that is proved free of faults."""

    def __init__(self, program: Program, profile: Profile) -> None:
        self.outputs = {name: math.prod(var.sizes) for name, var in program.outputs.items()}
        """How many elements each has."""
        reads = program.scalar_steps
        if reads > _MOST_READS:
            raise NoBound(f"the model has {reads:,} scalar steps, and the limit is {_MOST_READS:,}")
        if (pairs := reads * sum(self.outputs.values())) > _MOST_SLOPES:
            raise NoBound(f"the model has {pairs:,} pairs of a step and an output, and the limit is {_MOST_SLOPES:,}")
        self.bounds = LinearBounds(program, profile, with_reals=True)
        self.program = program = self.bounds.program
        self.elements = program.varying_elements
        for binding in program.bindings:
            if binding.var in self.bounds.without_rule:
                raise NoBound(f"the profile may compute {binding.source} in another way")
            if binding.var in self.bounds.fixed.masks or binding.var in self.bounds.fixed.lost:
                raise NoBound(f"{binding.source} is not finite")
            if binding.op == "gather" and binding.args[1] in program.varying:
                raise NoBound(f"{binding.source} looks up entries that are not fixed")

    def __call__(self, boxes: Interval) -> tuple[np.ndarray, np.ndarray]:
        """For each box and output element: the bound, and a lower bound on the real value's magnitude.

        The boxes have a row each, with the elements of the program's inputs.
        """
        relaxed, outputs = self.bounds.over(boxes), self.program.outputs.values()
        with np.errstate(all="ignore"):
            differences = _Differences(relaxed)
            bounds = [differences.tightened(var, np.array(True)).mag for var in outputs]
        lost = np.logical_or.reduce([differences.decided_apart, *map(relaxed.lost, outputs)])
        sizes, least = (_joined(parts, relaxed.count) for parts in (bounds, [relaxed.range(x).mig for x in outputs]))
        return np.where(lost[:, None] | np.isnan(sizes), np.inf, sizes), least


def _joined(parts: Sequence[np.ndarray], count: int) -> np.ndarray:
    return np.hstack([np.broadcast_to(x, (count, *x.shape[1:])).reshape(count, -1) for x in parts])


class _Differences:
    def __init__(self, relaxed: Relaxed) -> None:
        self.relaxed, self.program = relaxed, relaxed.program
        self.substitution = Substitution(self.program, relaxed.count)
        self.ranges: dict[Var, Interval] = {}
        self.decided_apart = np.zeros(relaxed.count, bool)
        """The boxes where a rounding may change a decision. In the others, the Δ of every decision is 0."""
        for binding in self.program.bindings:
            require_within_limit()
            var = binding.var
            lines, error = self._lines(binding) if all(var.sizes) and binding.terms else (Lines.level(ZERO), None)
            self.ranges[var] = in_full(lines.ends if error is None else lines.ends.widened(error), var)
            if var in relaxed.substitution.relaxations:
                self.substitution.add(var, replace(lines, ends=self.ranges[var]), error)

    def tightened(self, var: Var, wanted: np.ndarray) -> Interval:
        x = self.ranges[var]
        if var in self.substitution.relaxations and wanted.any():
            wanted = np.broadcast_to(
                wanted.any() if _is_wider(wanted, var) else wanted, (self.relaxed.count, *var.sizes)
            )
            self.ranges[var] = self.substitution.tightened(var, x, wanted & (x.mag > 0))
        return self.ranges[var]

    def _step(self, values: Step) -> Step:
        return replace(values, operands=[self.ranges[arg] for arg in values.binding.args])

    def _lines(self, binding: Binding) -> tuple[Lines, np.ndarray | None]:
        relaxed, var, primitive = self.relaxed, binding.var, binding.primitive
        values, own = relaxed.step(binding), relaxed.values.ranges[var]
        if primitive.stepwise or not is_float(var.dtype):
            self._decide(values, own)
            return Lines.level(ZERO), None
        if binding.op == "gather":
            step = replace(values, operands=[self.ranges[binding.args[0]], values.operands[1]])
            return relaxed.moved(step), None
        if primitive.movement:
            return relaxed.moved(self._step(values)), None
        if primitive.row_wise:
            by_rule = self._product if primitive.multiplying else self._row_maximum if primitive.exact else self._total
            return by_rule(values), relaxed.values.errors.get(var)
        assert relaxed.profile
        exact = own if primitive.source else exact_range(values, values.operands)
        if var.dtype == np.float64:  # a checker's ends may just pass a power of two, where the error doubles
            exact = exact.widened(times(exact.mag, 2.0**-44))
        error = INJECTED[binding.op](SharpError.of(binding, relaxed.profile), values, exact)
        if (apart := relaxed.bounds.biases.apart(var, relaxed.values.errors)) is not None:
            error = plus(error, apart)
        return Lines.level(ZERO) if primitive.source else self._elementwise(values), error

    def _decide(self, values: Step, own: Interval) -> None:
        binding, drifts = values.binding, np.zeros((), bool)
        for arg in (arg for arg in binding.args if is_float(arg.dtype)):
            differs = ~(self.ranges[arg].mag == 0)
            drifts = drifts | (differs.any(-1, keepdims=True) if binding.primitive.row_wise else differs)
        apart = drifts & ~own.is_point
        self.decided_apart |= apart.reshape(len(apart), -1).any(1)

    def _elementwise(self, values: Step) -> Lines:
        binding = values.binding
        slopes = (squared if is_self_product(binding) else SLOPES[binding.op])(*values.operands)[1]
        ends, remainder, kept = ZERO, np.zeros(()), list[Slopes | None]()
        for arg, slope in zip(binding.args, slopes, strict=True):
            if slope is ZERO or not self.ranges[arg].mag.any():
                kept.append(None)
                continue
            radius = slope.distance_from(slope.mid)
            difference = self.tightened(arg, radius > 0)
            ends, remainder = ends + slope * difference, plus(remainder, times(radius, difference.mag))
            kept.append((UNIT, UNIT) if slope is ONE else parallel(np.nan_to_num(slope.mid, nan=0, posinf=0, neginf=0)))
        return self._step(values).sloped(ends, kept, Interval(-remainder, remainder))

    def _product(self, values: Step) -> Lines:
        """Δ(a @ b) = Δa @ b + a @ Δb, with b from one run and a from the other."""
        binding, terms = values.binding, []
        ends, remainder, size = ZERO, np.zeros(()), np.zeros(())
        for own, turn in ((0, 1), (1, -1)):
            arg, other = binding.args[own], values.operands[1 - own]
            if not self.ranges[arg].mag.any():
                continue
            radius = other.distance_from(other.mid)
            difference = self.tightened(arg, np.asarray(radius.any()))
            a, b = (difference, other)[::turn]
            reach = dot(a.mag, b.mag)
            ends, size = ends + product_range(a, b, binding.terms, reach), plus(size, reach)
            left, right = (difference.mag, radius)[::turn]
            remainder = plus(remainder, dot(left, right) if values.varying[own] else reach)
            terms += [Multiplied(arg, binding.var.sizes, other.mid, not own)] if values.varying[own] else []
        return Lines(ends, terms, Interval(-remainder, remainder), size)

    def _total(self, values: Step) -> Lines:
        return ROW_LINES[values.binding.op](self._step(values))

    def _row_maximum(self, values: Step) -> Lines:
        """It moves as one of the entries that may lead does, or by something between two of those."""
        (row,), (arg,) = values.operands, values.binding.args
        may_lead = ~(row.upper < row.lower.max(-1, keepdims=True))
        alone = may_lead.sum(-1, keepdims=True) == 1
        each = self.tightened(arg, may_lead & ~alone).where(may_lead, Interval.between(np.inf, -np.inf))
        ends = Interval(each.lower.min(-1, keepdims=True), each.upper.max(-1, keepdims=True))
        if not values.varying[0]:
            return Lines.level(ends)
        return self._step(values).sloped(ends, [parallel(may_lead & alone)], ZERO.where(alone, ends), summed=True)


def _is_wider(wanted: np.ndarray, var: Var) -> bool:
    """Whether the tensor is broadcast to the marks."""
    return any(size not in (1, own) for size, own in zip(wanted.shape[::-1], var.sizes[::-1], strict=False))
