"""Running a lowered program on ranges."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from nnbounds.arith.directed import above
from nnbounds.arith.intervals import ZERO, Interval
from nnbounds.backends.pinned import PINNED
from nnbounds.backends.ranges import normalised, sums
from nnbounds.backends.ranges.elementwise import ELEMENTWISE, product, quotient
from nnbounds.backends.ranges.kinds import result_kinds, selected
from nnbounds.backends.ranges.rounding import (
    converted_constant,
    flushed,
    inside,
    nearest,
    operand_format,
    step_error,
)
from nnbounds.backends.ranges.values import MINUS_INFINITY, NAN, Doubt, Range, rearranged
from nnbounds.ir import compact
from nnbounds.ir.covering import fixed_integers
from nnbounds.ir.evaluate import evaluate
from nnbounds.ir.patterns import (
    GuardedRowMax,
    Normalised,
    Product,
    Shifted,
    SoftmaxSum,
    Variance,
    biases_first,
    fault_rules,
    patterns,
)
from nnbounds.ir.primitives import MOVEMENT
from nnbounds.ir.program import Binding, Program, Var
from nnbounds.ir.structure import with_constants
from nnbounds.semantics.formats import FORMATS, is_float
from nnbounds.semantics.profiles import Profile

Box = Mapping[str, tuple[np.ndarray, np.ndarray]]
"""For each input, its least and greatest values: arrays that broadcast to its shape."""

ROW_RULES = frozenset({"matmul", "sum", "cumsum", "reduce_max", "argmax"})


@dataclass(frozen=True, eq=False)
class RangeRun:
    program: Program
    """As given, with its fixed integers made constants."""
    ranges: Mapping[Var, Range]
    """Up to the doubt. A stored constant has one interval here."""
    computed: tuple[Binding, ...]
    """The steps that do more than hold, move or select values."""
    radii: Mapping[Var, float]
    """For each softmax and norm, a bound on the norm of a row."""
    doubt: Doubt | None
    """None if no member of the profile meets a fault on any input of the box."""


def analyse(program: Program, box: Box, profile: Profile, detail: int = 4096) -> RangeRun:
    """A computed tensor keeps at most `detail` intervals. With 0 the proof is coarse: see ir/covering.py."""
    run = _Run(with_fixed_integers(program), box, profile, detail)
    doubt = None
    try:
        with np.errstate(all="ignore"):
            run.finish()
    except Doubt as raised:
        doubt = raised.with_traceback(None)
    return RangeRun(run.program, run.ranges, tuple(run.computed), run.radii, doubt)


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
        for var in self.program.outputs.values():
            if np.any(self.ranges[var].kinds & NAN):
                raise Doubt(self.program.definition[var], "a stored NaN may be an output")

    def _read(self, var: Var) -> Range:
        """Stored tensors entry by entry. They are large, so they are not kept."""
        if var not in self.rules.stored:
            return self.ranges[var]
        binding = self.program.definition[var]
        return self._step(binding, [self._read(arg) for arg in binding.args], False)

    def _step(self, binding: Binding, operands: list[Range], coarse: bool) -> Range:
        if not all(binding.var.shape):
            return Range.zero(binding.var.rank)
        if binding.op in ("input", "constant"):
            return self._given(binding, coarse)
        if binding.op in MOVEMENT:
            return _moved(binding, operands, coarse)
        if binding.op == "select":
            return selected(binding, operands, self.rules)
        if binding.var in self.rules.stored:
            return converted_constant(binding, operands[0], self.profile)
        kinds = result_kinds(binding, operands, self.rules, self.patterns.get(binding.var) == Shifted())
        pattern = self.patterns.get(binding.var)
        if isinstance(pattern, GuardedRowMax) and kinds is not None:
            masked = self.ranges[pattern.x].kinds.any() or self.ranges[pattern.other].kinds.any()
            kinds = kinds if masked else kinds & ~MINUS_INFINITY
        if binding.op in ROW_RULES:
            ends = self._along_rows(binding, operands)
        else:
            read = operands if binding.op in ("add", "sub", "mul", "div") else [x.extended for x in operands]
            shape = self._kept(np.broadcast_shapes(*(x.lower.shape for x in read)))
            ends = self._elementwise(binding, [x.onto(shape) for x in operands])
        self.computed.append(binding)
        result = Range.of(ends, kinds)
        return result.onto(self._kept(result.lower.shape))

    def _kept(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Channels differ more than positions do, so the leading axes are merged first."""
        merged = next((axis for axis in range(len(shape)) if math.prod(shape[axis:]) <= self.detail), len(shape))
        return (1,) * merged + shape[merged:]

    def _given(self, binding: Binding, coarse: bool) -> Range:
        var = binding.var
        if binding.op == "constant":
            least = most = compact.compacted(binding.params["value"])
            if coarse and np.isfinite(least).all():
                least, most = np.asarray(least.min()), np.asarray(least.max())
        else:
            ends = np.broadcast_arrays(*self.box[binding.params["name"]])
            least, most = (end.reshape((1,) * (var.rank - end.ndim) + end.shape) for end in ends)
        result = Range.holding(least, most)
        if binding.op == "input" and result.kinds.any():
            raise Doubt(binding, "it may not be finite")
        if is_float(var.dtype):
            result = Range.of(flushed(result, FORMATS[var.dtype], self.profile), result.kinds)
        return result.hull(var.rank) if coarse else result

    def _elementwise(self, binding: Binding, operands: list[Range]) -> Interval:
        pattern, profile = self.patterns.get(binding.var), self.profile
        if isinstance(pattern, Shifted):
            if profile.online_softmax and operands[0].kinds.any():
                raise Doubt(binding, "a running maximum may be infinite")
            difference = (operands[0] - operands[1]).within(-np.inf, normalised.shift_limit(binding, profile))
            return nearest(binding, difference, profile)
        if isinstance(pattern, Normalised):
            radius = None if profile.online_softmax and not pattern.root else self._radius(binding, pattern)
            if radius is not None:
                exact = (quotient if binding.op == "div" else product)(binding, profile, *operands)
                return nearest(binding, exact.within(-radius, radius), profile)
        ends = ELEMENTWISE[binding.op](binding, profile, *operands)
        if binding.op == "exp" and profile.online_softmax and self.patterns.get(binding.args[0]) == Shifted():
            return self._rescaled(binding, ends)
        return ends

    def _radius(self, binding: Binding, pattern: Normalised) -> float | None:
        radius = normalised.radius(pattern, self.ranges, self.profile)
        if radius is not None:
            self.radii[binding.var] = radius
        return radius

    def _rescaled(self, binding: Binding, ends: Interval) -> Interval:
        """An online softmax holds each weight at 1 or less until it rescales it, and Π(1 + ε) ≤ 1 ÷ (1 − Σε)."""
        drift = normalised.online_drift(binding, binding.var.sizes[-1] + 1, self.profile)
        if drift >= Fraction(1, 2):
            raise Doubt(binding, "an online softmax of this length has no error bound")
        weights = Interval(np.zeros_like(ends.lower), np.full_like(ends.upper, above(1 / (1 - drift))))
        return inside(binding, weights, FORMATS[binding.var.dtype], self.profile)

    def _along_rows(self, binding: Binding, operands: list[Range]) -> Interval:
        x, count = operands[0], binding.args[0].sizes[-1]
        if self.profile.variance == "one-pass" and self.patterns.get(binding.var) == Variance():
            raise Doubt(binding, "a one-pass variance may be negative")
        if binding.op == "reduce_max":
            floor = np.maximum(x.extended.lower.max(-1, keepdims=True), x.lower.min(-1, keepdims=True))
            return Interval(floor, x.upper.max(-1, keepdims=True))
        if binding.op == "argmax" or not count:
            zero = Range.zero(binding.var.rank)
            return Interval(zero.lower, zero.upper + max(count - 1, 0))
        x = x.onto((*self._kept((*x.lower.shape[:-1], count))[:-1], count))
        if binding.op == "matmul":
            w = operands[1].lower.shape
            x = x.onto((*self._kept(np.broadcast_shapes((*x.lower.shape[:-1], 1), (*w[:-2], 1, w[-1])))[:-1], count))
        # A term that is left out is 0. That covers the partial sums, and the shorter rows of a coarse proof.
        rows = x.join(ZERO) if binding.op == "cumsum" or not self.detail else x
        if binding.op == "matmul":
            return self._product(binding, rows, operands[1] if self.detail else self._read(binding.args[1]))
        flat = rows.moved(lambda end: end.reshape(-1, end.shape[-1]))
        ends = sums.accumulated(binding, self.profile, sums.boxed_terms(flat, Interval.point([[1]]), count))
        if isinstance(pattern := self.patterns.get(binding.var), SoftmaxSum):
            least = normalised.least_total(binding, pattern, self.profile)
            ends = inside(binding, ends.within(least, np.inf), FORMATS[binding.var.dtype], self.profile)
        return ends.moved(lambda end: end.reshape(*rows.shape[:-1], 1))

    def _product(self, binding: Binding, x: Interval, w: Interval) -> Interval:
        pattern, count = self.patterns.get(binding.var), binding.args[0].sizes[-1]
        if not isinstance(pattern, Product):
            return sums.accumulated(binding, self.profile, sums.boxed_terms(x, w, count))
        if format := operand_format(binding, self.profile):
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
            raise Doubt(binding, "its bias is not known before it")
        bias = max((float(self._read(var).mag.max()) for var in pattern.biases), default=None)
        return sums.accumulated(binding, self.profile, terms, bias)

    def _envelope(self, binding: Binding, pattern: Product) -> sums.Envelope | None:
        if pattern.source not in self.radii:
            return None
        source = self.patterns[pattern.source]
        assert isinstance(source, Normalised)
        others = [(step.binding.op, self.ranges[step.other]) for step in pattern.path if step.other is not None]
        if any(x.kinds.any() or (op == "select" and x.mag.any()) for op, x in others):
            return None
        errors = [step_error(step.binding, self.profile) for step in pattern.path]
        if format := operand_format(binding, self.profile):
            errors.append(normalised.truncation(format))
        scale, shift = (None if var is None else self._by_channel(var) for var in (pattern.scale, pattern.shift))
        return normalised.envelope(source.order, self.radii[pattern.source], errors, scale, shift)

    def _by_channel(self, var: Var) -> np.ndarray:
        sizes = self._read(var).mag
        return np.asarray(sizes.reshape(-1, sizes.shape[-1]).max(0))


def _moved(binding: Binding, operands: list[Range], coarse: bool) -> Range:
    rank = binding.var.rank
    if binding.op == "gather":
        table, indices = operands
        length = binding.args[0].sizes[binding.params["axis"]]
        if not -length <= indices.lower.min() <= indices.upper.max() < length:
            raise Doubt(binding, f"an index may be out of range for a table of {length:,} entries", indices)
        if coarse:
            return table.hull(rank)
        return rearranged(
            [table], lambda x, merge: compact.gathered(binding, x[0], indices.lower, indices.upper, merge)
        )
    if coarse:
        return rearranged(operands, lambda x, merge: np.reshape(merge([p.ravel() for p in x], axis=None), (1,) * rank))
    return rearranged(operands, lambda x, merge: compact.moved(binding, x))
