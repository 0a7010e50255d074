"""Relaxing a lowered program over boxes, step by step. A step that is not linear has its operands tightened first."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from nnbounds.arith.directed import dot, plus, roundings_cost, sum_above
from nnbounds.arith.intervals import ZERO, Interval
from nnbounds.backends.linear_bounds import unrelaxed
from nnbounds.backends.linear_bounds.curves import exact_range
from nnbounds.backends.linear_bounds.elementwise import LINES, lead, lower_slope
from nnbounds.backends.linear_bounds.errors import Biases, element_error, float_range, row_error
from nnbounds.backends.linear_bounds.rows import ROW_LINES
from nnbounds.backends.linear_bounds.softmax import Softmax
from nnbounds.backends.linear_bounds.substitution import Plane, Substitution
from nnbounds.backends.linear_bounds.terms import Lines, Moved, Same, Step, Term, in_full
from nnbounds.backends.local_error import LocalError
from nnbounds.backends.ranges import PossibleFault, with_fixed_integers
from nnbounds.ir.allowances import with_allowances
from nnbounds.ir.kinks import is_kink
from nnbounds.ir.patterns import biases_first, fault_rules, patterns, rearranged, softmax_at, without_rule
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.semantics.formats import is_float
from nnbounds.semantics.profiles import Profile


class LinearBounds:
    """For every member of a profile, or with None for the real meaning.

    A box has its ends for the elements of all the inputs, flat and joined in the order of `program.inputs`.
    If `with_reals`, each step's range holds its real value too: only constants need widening for that, since an error
    may be 0. A softmax is then taken step by step.
    """

    def __init__(self, program: Program, profile: Profile | None, with_reals: bool = False) -> None:
        program = with_fixed_integers(program)
        self.program = program = with_allowances(program, profile) if profile else program
        self.profile, self.with_reals = profile, with_reals
        self.biases = Biases(program, profile)
        self.without_rule = without_rule(program, profile) if profile else frozenset()
        if profile and with_reals:
            self.without_rule = frozenset(x for x in rearranged(program, profile) if program.definition[x].op == "exp")
        self.stored = fault_rules(program).stored
        self.softmax_of: dict[Var, Var] = {}
        """The steps of each whole softmax, with the first of them."""
        for binding in () if with_reals else program.bindings:
            if found := softmax_at(program, binding):
                first = next(var for var in found[1] if program.definition[var].primitive.selecting)
                self.softmax_of |= dict.fromkeys((*found[1], binding.var), first)
        self.entangled = _entangled(program)
        self.moves: dict[Var, list[Term]] = {}
        self.fixed = _Values({}, {}, {}, {})
        ordered = biases_first(program, patterns(program, self.stored), self.stored)
        constants = Relaxed(self, 1)
        constants.run([binding for binding in ordered if binding.var not in program.varying])
        self.fixed = constants.values
        self.steps = [binding for binding in program.bindings if binding.var in program.varying]

    def over(
        self,
        boxes: Interval,
        within: Interval | None = None,
        *,
        every: bool = False,
        limits: Mapping[Var, Interval] | None = None,
        deadline: float = math.inf,
        blame: bool = False,
    ) -> Relaxed:
        """`boxes` has a row for each box. `within` has, for each, the row of `kept()` of a box that holds it.

        The operand of a ReLU is tightened only where its sign is open, unless `every`. `limits` are ranges that are
        known to hold in all the boxes. Nothing is tightened after `deadline`, on the clock of `time.monotonic`.
        `blame` fills in that of the result's `substitution`.
        """
        standing_in = {var for var in self.softmax_of if self.program.definition[var].op != "div"}
        limits = {var: x for var, x in (limits or {}).items() if var not in standing_in}
        relaxed = Relaxed(self, len(boxes.lower), every, limits, deadline)
        if blame:
            relaxed.substitution.widths = boxes.upper / 2 - boxes.lower / 2
            relaxed.substitution.blame = np.zeros(boxes.lower.shape)
        inputs, kept = self.program.inputs.values(), self.kept
        relaxed.given = _parts(boxes, list(inputs)) | ({} if within is None else _parts(within, kept))
        relaxed.run(self.steps)
        return relaxed

    @property
    def kept(self) -> list[Var]:
        """The computed operands of maxima, minima and absolute values."""
        kinks = (binding for binding in self.steps if is_kink(binding))
        found = (arg for binding in kinks for arg in binding.args if arg in self.program.varying)
        return [var for var in dict.fromkeys(found) if self.program.definition[var].op != "input"]


def _entangled(program: Program) -> set[Var]:
    """The floats that are worth tightening. Intervals are as good until rows are mixed twice, or tensors meet."""
    mixings: dict[Var, int] = {}
    for binding in program.bindings:
        if binding.var in program.varying and is_float(binding.var.dtype):
            before = [mixings[arg] for arg in binding.args if arg in mixings]
            own = 0 if binding.primitive.movement else 2 if len(before) > 1 else binding.primitive.row_wise
            mixings[binding.var] = max(before, default=0) + own
    return {var for var, count in mixings.items() if count > 1}


def _parts(joined: Interval, variables: list[Var]) -> dict[Var, Interval]:
    parts, start = {}, 0
    for var in variables:
        stop, shape = start + math.prod(var.sizes), (len(joined.lower), *var.sizes)
        parts[var] = Interval(joined.lower[:, start:stop].reshape(shape), joined.upper[:, start:stop].reshape(shape))
        start = stop
    return parts


@dataclass(frozen=True, eq=False)
class _Values:
    """Axis 0 of each array counts the boxes, or has size 1."""

    ranges: dict[Var, Interval]
    masks: dict[Var, np.ndarray]
    """Where a tensor is minus infinity in every run. Its range and lines are then those of a finite stand-in."""
    lost: dict[Var, np.ndarray]
    """The boxes where a fault may come at or before the tensor. Nothing that is kept for it there means anything."""
    errors: dict[Var, np.ndarray]

    def copy(self) -> _Values:
        return _Values(dict(self.ranges), dict(self.masks), dict(self.lost), dict(self.errors))


class Relaxed:
    """A program's ranges and relaxations over some boxes."""

    def __init__(
        self,
        bounds: LinearBounds,
        count: int,
        every: bool = False,
        limits: Mapping[Var, Interval] | None = None,
        deadline: float = math.inf,
    ) -> None:
        self.bounds, self.program, self.profile = bounds, bounds.program, bounds.profile
        self.count, self.every, self.limits = count, every, limits or {}
        self.values = bounds.fixed.copy()
        self.given: dict[Var, Interval] = {}
        self.substitution = Substitution(self.program, count, deadline)
        self.lower_slopes: dict[Var, np.ndarray] = {}
        """For each maximum, minimum or absolute value: 1 where the line through its kink follows the first operand."""
        self._tightened: set[Var] = set()
        self._softmaxes: dict[Var, Softmax] = {}

    def lost(self, var: Var) -> np.ndarray:
        """The boxes where nothing is known of the tensor, since a fault may come at or before it."""
        return np.broadcast_to(self.values.lost.get(var, False), self.count)

    def range(self, var: Var, tightened: bool = False) -> Interval:
        """For each box and element. The ends are infinite if the box is lost, and minus infinity for a mask."""
        with np.errstate(all="ignore"):
            if tightened:
                self._tighten(var)
        ends = self.values.ranges[var].moved(lambda end: np.broadcast_to(end, (self.count, *var.sizes)))
        if var in self.values.masks:
            ends = Interval.point(-np.inf).where(self.values.masks[var], ends)
        return ends.unless(self.lost(var).reshape(-1, *(1,) * var.rank)) if var in self.values.lost else ends

    def kept(self) -> Interval:
        """The ranges that `over` can start from for a part of one of these boxes, with a row for each box."""
        ranges = [self.range(var).moved(lambda end: end.reshape(self.count, -1)) for var in self.bounds.kept]
        empty = np.zeros((self.count, 0))
        return Interval(np.hstack([empty, *(x.lower for x in ranges)]), np.hstack([empty, *(x.upper for x in ranges)]))

    def above(self, weights: np.ndarray) -> Plane:
        """Of weighted sums of the outputs, flat and joined. `weights` is sums × elements, or boxes × that.

        The bound is boxes × sums, and the slopes have one more axis, for the elements of the inputs.
        """
        weights = np.broadcast_to(weights, (self.count, *weights.shape[-2:])).astype(np.float64)
        sums, outputs = weights.shape[1], list(self.program.outputs.values())
        ends = np.cumsum([math.prod(var.sizes) for var in outputs])
        seeds: dict[Var, np.ndarray] = {}
        plain, fixed, lost = np.zeros((self.count, sums)), np.zeros((self.count, sums)), np.zeros(self.count, bool)
        with np.errstate(all="ignore"):
            for var, own in zip(outputs, np.split(weights, ends[:-1], -1), strict=True):
                greatest = _greatest(own, self.values.ranges[var])
                plain, lost = sum_above(plain, greatest), lost | self.lost(var) | (var in self.values.masks)
                if var in self.substitution.relaxations and var not in seeds:
                    seeds[var] = own.reshape(self.count * sums, -1)
                else:
                    fixed = sum_above(fixed, greatest)
            boxes = np.repeat(np.arange(self.count), sums)
            plane = self.substitution.above(seeds, boxes, list(self.program.inputs.values()))
            bound = np.fmin(sum_above(plane.bound.reshape(self.count, sums), fixed), plain)
        slopes = plane.slopes.reshape(self.count, sums, plane.slopes.shape[1])
        return Plane(np.where(lost[:, None] | ~np.isfinite(bound), np.inf, bound), np.nan_to_num(slopes, nan=0.0))

    def run(self, bindings: list[Binding]) -> None:
        with np.errstate(all="ignore"):
            for binding in bindings:
                self._relax(binding)

    def step(self, binding: Binding) -> Step:
        varying = [arg in self.substitution.relaxations for arg in binding.args]
        return Step(binding, [self.values.ranges[arg] for arg in binding.args], varying)

    def _relax(self, binding: Binding) -> None:
        var, values = binding.var, self.values
        for arg in binding.args:
            if arg in values.lost:
                self._lose(var, values.lost[arg])
        nothing = Lines.level(Interval.point(np.zeros((1, *var.sizes))))
        try:
            if var in self.bounds.without_rule:
                raise PossibleFault(binding, "an online softmax has a rule only as a whole")
            is_known = all(var.sizes) and binding.terms and not self.lost(var).all()
            lines, error = self._lines(binding) if is_known else (nothing, None)
        except PossibleFault:
            self._lose(var, np.ones(1, bool))
            lines, error = nothing, None
        ends = in_full(lines.ends, var)
        for known in (self.given.get(var), self.limits.get(var)):
            if known and binding.op != "input" and var not in values.masks:
                ends = Interval(np.maximum(ends.lower, known.lower), np.minimum(ends.upper, known.upper))
        for size in (lines.ends.mag, error):
            if size is not None and not np.isfinite(size).all():
                self._lose(
                    var, ~np.isfinite(in_full(Interval.point(size), var).lower).reshape(-1, math.prod(var.sizes)).all(1)
                )
        values.ranges[var] = ends
        if error is not None:
            values.errors[var] = error
        if var in self.program.varying and is_float(var.dtype) and all(var.sizes):
            self.substitution.add(var, replace(lines, ends=ends), error)

    def _lose(self, var: Var, boxes: np.ndarray) -> None:
        self.values.lost[var] = self.values.lost.get(var, False) | boxes

    def _lines(self, binding: Binding) -> tuple[Lines, np.ndarray | None]:
        """With the ends of a member's result, and how far that may be from what the lines hold."""
        var, values, primitive, profile = binding.var, self.values, binding.primitive, self.profile
        if var in self.bounds.softmax_of:
            return self._in_softmax(binding)
        if (var in self.bounds.stored and not primitive.movement) or primitive.source:
            ends, mask = unrelaxed.held(self.step(binding), profile, self.given.get(var), self._masks(binding))
            self._mask(var, mask)
            if self.bounds.with_reals and binding.args:
                ends = ends.join(values.ranges[binding.args[0]])
            return Lines.level(ends), None
        if any(arg in values.masks for arg in binding.args):
            self._mask(var, unrelaxed.carried_mask(self.step(binding), self._masks(binding)))
        if primitive.movement:
            return self.moved(self.step(binding)), None
        self._tighten_operands(binding)
        step = self.step(binding)
        if not is_float(var.dtype):
            return Lines.level(unrelaxed.discrete(step)), None
        if primitive.row_wise:
            lines = ROW_LINES[binding.op](step)
            bias = self.bounds.biases.joining(var, values.ranges)
            error = row_error(step, lines.ends, profile, bias) if profile else None
        else:
            exact = exact_range(step, step.operands)
            lines = LINES[binding.op](step, exact) if any(step.varying) else Lines.level(exact)
            error = element_error(step, exact, profile) if profile else None
            if is_kink(binding) and any(step.varying):
                self.lower_slopes[var] = lower_slope(lead(step))
        if error is None or profile is None:
            return lines, None
        ends = float_range(step, lines.ends, error, profile)
        if (apart := self.bounds.biases.apart(var, values.errors)) is not None:
            ends, error = ends.widened(apart), plus(error, apart)
        return replace(lines, ends=ends), error

    def _masks(self, binding: Binding) -> list[np.ndarray]:
        return [self.values.masks.get(arg, np.zeros((1,) * (arg.rank + 1), bool)) for arg in binding.args]

    def _mask(self, var: Var, mask: np.ndarray) -> None:
        if mask.any():
            self.values.masks[var] = np.broadcast_to(mask, (len(mask), *var.sizes))

    def moved(self, step: Step) -> Lines:
        binding, moves = step.binding, self.bounds.moves
        if binding.op == "gather" and binding.args[1] in self.program.varying:
            return Lines.level(unrelaxed.looked_up(step))
        ends = unrelaxed.moved(step, step.operands)
        if not any(step.varying):
            return Lines.level(ends)
        if binding.op == "reshape":
            return Lines(ends, [Same(binding.args[0])], ZERO, ends.mag)
        if binding.var not in moves:
            sources = zip(binding.args, unrelaxed.sources(step), step.varying, strict=True)
            moves[binding.var] = [Moved.of(arg, own) for arg, own, varying in sources if varying and own.max() >= 0]
        offset = ZERO
        if binding.op == "concat" and not all(step.varying):
            parts = zip(step.operands, step.varying, strict=True)
            offset = unrelaxed.moved(step, [Interval.point(np.zeros_like(x.lower[:1])) if v else x for x, v in parts])
        return Lines(ends, moves[binding.var], offset, ends.mag)

    def _in_softmax(self, binding: Binding) -> tuple[Lines, np.ndarray | None]:
        first, operand = self.bounds.softmax_of[binding.var], binding.args[0]
        if binding.var is first or binding.primitive.library:
            self._tighten(operand)
        step = self.step(binding)
        if binding.var is first:
            mask = np.broadcast_to(self._masks(binding)[0], (len(self._masks(binding)[0]), *operand.sizes))
            start = self.profile and self.profile.fails_at_masked_start(binding.source.op_type)
            if mask.all(-1).any() or (start and mask[..., 0].any()):
                raise PossibleFault(binding, "a mask may make a row NaN")
            self._softmaxes[first] = Softmax(step.operands[0], mask)
        softmax = self._softmaxes[first]
        parts = {
            "reduce_max": softmax.log_total,
            "sub": softmax.log_weights,
            "exp": softmax.weights,
            "sum": softmax.total,
            "div": softmax.result,
        }
        lines = parts[binding.op](step)
        if binding.op != "div" or not self.profile:
            return lines, None
        error = softmax.error(LocalError.of(binding, self.profile), lines.ends)
        return replace(lines, ends=lines.ends.widened(error).within(0, np.inf)), error

    def _tighten_operands(self, binding: Binding) -> None:
        step, primitive = self.step(binding), binding.primitive
        varying = [arg for arg, is_varying in zip(binding.args, step.varying, strict=True) if is_varying]
        scales = (primitive.multiplying and not all(step.varying[:2])) or (binding.op == "div" and not step.varying[1])
        if (primitive.linear and is_float(binding.var.dtype)) or scales:
            return
        for arg in varying:
            if is_kink(binding) and not self.every and arg.sizes == binding.var.sizes:
                d = lead(self.step(binding))
                self._tighten(arg, (d.lower < 0) & (d.upper > 0))
            else:
                self._tighten(arg)

    def _tighten(self, var: Var, wanted: np.ndarray | None = None) -> None:
        """A tensor that is only moved from another is tightened there, where it has no more elements."""
        binding, ranges = self.program.definition[var], self.values.ranges
        if var in self._tightened or var not in self.substitution.relaxations or var not in self.bounds.entangled:
            return
        if wanted is None:
            self._tightened.add(var)
            wanted = ranges[var].lower < ranges[var].upper
            size = math.prod(var.sizes)
            if _repeats(binding, self.program) and sum(math.prod(arg.sizes) for arg in binding.args[:1]) <= size:
                for arg in binding.args:
                    self._tighten(arg)
                ends = unrelaxed.moved(self.step(binding), self.step(binding).operands)
                ranges[var] = ends.within(ranges[var].lower, ranges[var].upper)
                return
        wanted = np.broadcast_to(wanted, (self.count, *var.sizes)) & ~self.lost(var).reshape(-1, *(1,) * var.rank)
        ranges[var] = self.substitution.tightened(var, ranges[var], wanted)


def _repeats(binding: Binding, program: Program) -> bool:
    """Whether the step only moves elements, and in the same way for every input."""
    indices = (arg for arg in binding.args if not is_float(arg.dtype))
    return binding.primitive.movement and program.varying.isdisjoint(indices)


def _greatest(weights: np.ndarray, x: Interval) -> np.ndarray:
    """At least each weighted sum of elements in these ranges."""
    lower, upper, size = (end.reshape(len(end), -1, 1) for end in (x.lower, x.upper, x.mag))
    value = np.maximum(weights, 0) @ upper + np.minimum(weights, 0) @ lower
    return sum_above(value, roundings_cost(dot(np.abs(weights), size), weights.shape[-1] + 2))[..., 0]
