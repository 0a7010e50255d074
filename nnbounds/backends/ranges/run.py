"""Running a lowered program on ranges."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

import numpy as np

from nnbounds.arith.directed import above
from nnbounds.arith.intervals import ZERO, Interval
from nnbounds.backends.local_error import LocalError
from nnbounds.backends.pinned import PINNED
from nnbounds.backends.ranges import normalised, sums
from nnbounds.backends.ranges.elementwise import ELEMENTWISE, product, quotient
from nnbounds.backends.ranges.kinds import result_kinds, selected
from nnbounds.backends.ranges.rounding import converted_constant, inside, nearest
from nnbounds.backends.ranges.values import MINUS_INFINITY, NAN, PossibleFault, Range, rearranged
from nnbounds.ir import compact
from nnbounds.ir.allowances import with_allowances
from nnbounds.ir.covering import fixed_integers
from nnbounds.ir.evaluate import evaluate
from nnbounds.ir.patterns import (
    GuardedRowMax,
    Normalised,
    Product,
    Shifted,
    SoftmaxSum,
    biases_first,
    fault_rules,
    patterns,
)
from nnbounds.ir.primitives import primitives_with
from nnbounds.ir.program import BOOL, Binding, Program, Var
from nnbounds.ir.structure import with_constants
from nnbounds.memory import require_within_limit
from nnbounds.semantics.formats import FORMATS, is_float
from nnbounds.semantics.profiles import Profile

Box = Mapping[str, tuple[np.ndarray, np.ndarray]]
"""For each input, its least and greatest values: arrays that broadcast to its shape."""


@dataclass(frozen=True, eq=False)
class RangeRun:
    program: Program
    """As given, with its fixed integers made constants, and with the profile's allowances."""
    ranges: Mapping[Var, Range]
    """Up to the possible fault. A stored constant has one interval here."""
    computed: tuple[Binding, ...]
    """The steps that do more than hold, move or select values."""
    radii: Mapping[Var, float]
    """For each softmax and norm, a bound on the norm of a row."""
    possible_fault: PossibleFault | None
    """None if no member of the profile meets a fault on any input of the box."""


def analyse(program: Program, box: Box, profile: Profile, detail: int = 4096) -> RangeRun:
    """A computed tensor keeps at most `detail` intervals. With 0 the proof is coarse: see ir/covering.py."""
    run = _Run(with_allowances(with_fixed_integers(program), profile), box, profile, detail)
    possible_fault = None
    try:
        with np.errstate(all="ignore"):
            run.finish()
    except PossibleFault as raised:
        possible_fault = raised.with_traceback(None)
    return RangeRun(run.program, run.ranges, tuple(run.computed), run.radii, possible_fault)


def with_fixed_integers(program: Program) -> Program:
    fixed = fixed_integers(program)
    if not fixed:
        return program
    values = evaluate(program.returning(fixed), PINNED, {})
    return with_constants(program, {var: values[name] for name, var in fixed.items()})


class _Run:
    def __init__(self, program: Program, box: Box, profile: Profile, detail: int) -> None:
        self.program = program
        self.box = box
        self.profile = profile
        self.detail = detail
        self.rules = fault_rules(program)
        self.patterns = patterns(program, self.rules.stored)
        self.ranges: dict[Var, Range] = {}
        self.radii: dict[Var, float] = {}
        self.computed: list[Binding] = []

    def finish(self) -> None:
        for binding in biases_first(self.program, self.patterns, self.rules.stored):
            coarse = not self.detail or binding.var in self.rules.stored
            operands = [self.ranges[arg] if coarse else self._read(arg) for arg in binding.args]
            self.ranges[binding.var] = self._step(binding, operands, coarse)
            require_within_limit()
        for var in self.program.outputs.values():
            if np.any(self.ranges[var].kinds & NAN):
                raise PossibleFault(self.program.definition[var], "a stored NaN may be an output")

    def _read(self, var: Var) -> Range:
        """Stored tensors entry by entry. They are large, so they are not kept."""
        if var not in self.rules.stored:
            return self.ranges[var]
        binding = self.program.definition[var]
        return self._step(binding, [self._read(arg) for arg in binding.args], False)

    def _step(self, binding: Binding, operands: list[Range], coarse: bool) -> Range:
        if not all(binding.var.shape):
            return Range.zero(binding.var.rank)
        return RULES[binding.op](self, binding, operands, coarse)

    def _kept(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Channels differ more than positions do, so the leading axes are merged first."""
        merged = next((axis for axis in range(len(shape)) if math.prod(shape[axis:]) <= self.detail), len(shape))
        return (1,) * merged + shape[merged:]

    def input(self, binding: Binding, operands: list[Range], coarse: bool) -> Range:
        ends = np.broadcast_arrays(*self.box[binding.params["name"]])
        given = Range.holding(*(end.reshape((1,) * (binding.var.rank - end.ndim) + end.shape) for end in ends))
        if given.kinds.any():
            raise PossibleFault(binding, "it may not be finite")
        return self._given(binding, given, coarse)

    def constant(self, binding: Binding, operands: list[Range], coarse: bool) -> Range:
        if "reason" in binding.params:
            raise PossibleFault(binding, binding.params["reason"])
        if "spread" in binding.params:
            spread = np.full((1,) * binding.var.rank, binding.params["spread"])
            if np.isinf(spread).any():
                raise PossibleFault(binding, "another formula that the profile allows has no error bound here")
            return Range.of(Interval(-spread, spread))
        least = most = compact.compacted(binding.params["value"])
        if coarse and np.isfinite(least).all():
            least, most = np.asarray(least.min()), np.asarray(least.max())
        return self._given(binding, Range.holding(least, most), coarse)

    def _given(self, binding: Binding, x: Range, coarse: bool) -> Range:
        if is_float(binding.var.dtype):
            x = Range.of(LocalError.of(binding, self.profile).flushed(x), x.kinds)
        return x.hull(binding.var.rank) if coarse else x

    def cast(self, binding: Binding, operands: list[Range], coarse: bool) -> Range:
        if binding.var in self.rules.stored:
            return converted_constant(binding, operands[0], self.profile)
        return self.compute(_Run.elementwise, binding, operands)

    def compute(self, rule: Callable[..., Interval], binding: Binding, operands: list[Range]) -> Range:
        """`rule(run, binding, *operands)` bounds the finite results."""
        pattern = self.patterns.get(binding.var)
        kinds = result_kinds(binding, operands, self.rules, pattern == Shifted())
        if isinstance(pattern, GuardedRowMax) and kinds is not None:
            masked = self.ranges[pattern.x].kinds.any() or self.ranges[pattern.other].kinds.any()
            kinds = kinds if masked else kinds & ~MINUS_INFINITY
        result = Range.of(rule(self, binding, *operands) if binding.terms else Range.zero(binding.var.rank), kinds)
        self.computed.append(binding)
        return result.onto(self._kept(result.shape))

    def elementwise(self, binding: Binding, *given: Range) -> Interval:
        pattern, profile = self.patterns.get(binding.var), self.profile
        reads_infinities = binding.primitive.selecting or binding.var.dtype == BOOL
        shape = self._kept(np.broadcast_shapes(*((x.extended if reads_infinities else x).shape for x in given)))
        operands = [x.onto(shape) for x in given]
        if isinstance(pattern, Shifted):
            if profile.fails_at_masked_start(binding.source.op_type) and operands[0].kinds[..., 0].any():
                raise PossibleFault(binding, "a row may start with a mask, which makes a running maximum infinite")
            # x − max(x) is at most 0, but for flushing.
            difference = (operands[0] - operands[1]).within(-np.inf, LocalError.of(binding, profile).flush_limit)
            return nearest(binding, difference, profile)
        if isinstance(pattern, Normalised) and (pattern.root or not profile.online_softmax):
            radius = normalised.radius(pattern, self.ranges, profile)
            if radius is not None:
                self.radii[binding.var] = radius
                exact = (product if binding.primitive.multiplying else quotient)(binding, profile, *operands)
                return nearest(binding, exact.within(-radius, radius), profile)
        return ELEMENTWISE[binding.op](binding, profile, *operands)

    def exp(self, binding: Binding, x: Range) -> Interval:
        """An online softmax holds each weight at 1 or less until it rescales it, and Π(1 + ε) ≤ 1 ÷ (1 − Σε)."""
        ends, model = self.elementwise(binding, x), LocalError.of(binding, self.profile)
        if not self.profile.online_softmax or self.patterns.get(binding.args[0]) != Shifted():
            return ends
        drift = model.online_drift(binding.var.sizes[-1] + 1)
        if drift >= Fraction(1, 2):
            raise PossibleFault(binding, "an online softmax of this length has no error bound")
        weights = Interval(np.zeros_like(ends.lower), np.full_like(ends.upper, above(1 / (1 - drift))))
        return inside(binding, weights, model.format, self.profile)

    def row_maximum(self, binding: Binding, x: Range) -> Interval:
        floor = np.maximum(x.extended.lower.max(-1, keepdims=True), x.lower.min(-1, keepdims=True))
        return Interval(floor, x.upper.max(-1, keepdims=True))

    def argmax(self, binding: Binding, x: Range) -> Interval:
        zero = Range.zero(binding.var.rank)
        return Interval(zero.lower, zero.upper + (binding.terms - 1))

    def _rows(self, binding: Binding, x: Range, shape: tuple[int, ...]) -> Range:
        """With the leading axes merged as they would be in that shape."""
        return x.onto((*self._kept(shape)[:-1], binding.terms))

    def total(self, binding: Binding, x: Range, running: bool = False) -> Interval:
        """A term that is left out is 0. That covers running sums, and the shorter rows of a coarse proof."""
        x = self._rows(binding, x, (*x.shape[:-1], binding.terms))
        rows = (x.join(ZERO) if running or not self.detail else x).moved(lambda end: end.reshape(-1, end.shape[-1]))
        ends = sums.accumulated(binding, self.profile, sums.boxed_terms(rows, Interval.point([[1]]), binding.terms))
        if isinstance(pattern := self.patterns.get(binding.var), SoftmaxSum):
            least = normalised.least_total(binding, pattern, self.profile)
            ends = inside(binding, ends.within(least, np.inf), FORMATS[binding.var.dtype], self.profile)
        return ends.moved(lambda end: end.reshape(*x.shape[:-1], 1))

    def matmul(self, binding: Binding, a: Range, b: Range) -> Interval:
        pattern, count = self.patterns.get(binding.var), binding.terms
        a = self._rows(binding, a, (*a.shape[:-1], count))
        a = self._rows(binding, a, np.broadcast_shapes((*a.shape[:-1], 1), (*b.shape[:-2], 1, b.shape[-1])))
        x: Interval = a if self.detail else a.join(ZERO)
        w: Interval = b if self.detail else self._read(binding.args[1])
        if not isinstance(pattern, Product):
            return sums.accumulated(binding, self.profile, sums.boxed_terms(x, w, count))
        if format := LocalError.of(binding, self.profile).operand_format:
            x, w = (inside(binding, operand, format, self.profile) for operand in (x, w))
        envelope = self._envelope(binding, pattern)
        size = None if envelope is None else sums.enveloped_size(envelope, w, count)
        if size is None:
            terms = sums.boxed_terms(x, w, count)
        elif self.detail:
            terms = sums.boxed_terms(x, w, count).within(size)
        else:
            terms = sums.Terms(Interval(-size, size), size, np.array(False))
        if any(var not in self.ranges and var not in self.rules.stored for var in pattern.biases):
            raise PossibleFault(binding, "its bias is not known before it")
        bias = max((float(self._read(var).mag.max()) for var in pattern.biases), default=None)
        return sums.accumulated(binding, self.profile, terms, bias)

    def _envelope(self, binding: Binding, pattern: Product) -> sums.Envelope | None:
        if pattern.source not in self.radii:
            return None
        source = self.patterns[pattern.source]
        assert isinstance(source, Normalised)
        others = [(step.binding.primitive, self.ranges[step.other]) for step in pattern.path if step.other is not None]
        if any(x.kinds.any() or (primitive.selecting and x.mag.any()) for primitive, x in others):
            return None
        errors = [
            *normalised.step_errors(pattern.path, self.profile),
            LocalError.of(binding, self.profile).narrowing_error(),
        ]
        scale, shift = (None if var is None else self._by_channel(var) for var in (pattern.scale, pattern.shift))
        return normalised.envelope(source.order, self.radii[pattern.source], errors, scale, shift)

    def _by_channel(self, var: Var) -> np.ndarray:
        sizes = self._read(var).mag
        return np.asarray(sizes.reshape(-1, sizes.shape[-1]).max(0))


def _moved(run: _Run, binding: Binding, operands: list[Range], coarse: bool) -> Range:
    if coarse:
        scalar = (1,) * binding.var.rank
        return rearranged(operands, lambda x, merge: np.reshape(merge([p.ravel() for p in x], axis=None), scalar))
    return rearranged(operands, lambda x, merge: compact.moved(binding, x))


def _gathered(run: _Run, binding: Binding, operands: list[Range], coarse: bool) -> Range:
    table, indices = operands
    length = binding.args[0].sizes[binding.params["axis"]]
    if not -length <= indices.lower.min() <= indices.upper.max() < length:
        raise PossibleFault(binding, f"an index may be out of range for a table of {length:,} entries", indices)
    if coarse:
        return table.hull(binding.var.rank)
    return rearranged([table], lambda x, merge: compact.gathered(binding, x[0], indices.lower, indices.upper, merge))


def _folded(run: _Run, binding: Binding, operands: list[Range], coarse: bool) -> Range:
    raise AssertionError(f"with_fixed_integers makes every {binding.op} a constant")


Rule = Callable[[_Run, Binding, list[Range], bool], Range]
"""`rule(run, binding, operands, coarse)`. If `coarse`, a tensor that is only held or moved has one interval."""


def _computing(rule: Callable[..., Interval]) -> Rule:
    return lambda run, binding, operands, coarse: run.compute(rule, binding, operands)


RULES: dict[str, Rule] = {
    "input": _Run.input,
    "constant": _Run.constant,
    "iota": _folded,
    **dict.fromkeys(primitives_with("movement"), _moved),
    "gather": _gathered,
    "select": lambda run, binding, operands, coarse: selected(binding, operands, run.rules),
    **dict.fromkeys(ELEMENTWISE, _computing(_Run.elementwise)),
    "cast": _Run.cast,
    "exp": _computing(_Run.exp),
    "matmul": _computing(_Run.matmul),
    "sum": _computing(_Run.total),
    "cumsum": _computing(partial(_Run.total, running=True)),
    "reduce_max": _computing(_Run.row_maximum),
    "argmax": _computing(_Run.argmax),
}
