"""What the roundings that a profile allows can do to a value."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from nnbounds.arith.directed import above, on_grid, product_above, sum_above
from nnbounds.arith.intervals import Interval
from nnbounds.backends.ranges.values import MINUS_INFINITY, PLUS_INFINITY, Doubt, Range
from nnbounds.ir.primitives import FUNCTIONS
from nnbounds.ir.program import BOOL, Binding
from nnbounds.semantics.formats import FLOAT32, FORMATS, OPERAND_FORMATS, Format
from nnbounds.semantics.profiles import Profile


@dataclass(frozen=True)
class Error:
    """|computed − exact| ≤ relative × size + absolute. The size is |exact|, or Σ|terms| for a sum."""

    relative: Fraction = Fraction(0)
    absolute: Fraction = Fraction(0)

    def at(self, size: np.ndarray) -> np.ndarray:
        return sum_above(product_above(size, above(self.relative)), above(self.absolute))


def total(errors: Iterable[Error]) -> Error:
    errors = list(errors)
    return Error(sum((e.relative for e in errors), Fraction(0)), sum((e.absolute for e in errors), Fraction(0)))


def step_error(binding: Binding, profile: Profile) -> Error:
    """Of one rounding to nearest, or of a function. A flush moves a value by less than the smallest normal."""
    format = FORMATS[binding.var.dtype]
    unit, tiny, normal = map(Fraction, (format.unit_roundoff, format.smallest_subnormal, format.smallest_normal))
    flush = normal if profile.flush else Fraction(0)
    if binding.op in FUNCTIONS or binding.op == "pow":
        error = profile.functions.of(binding.op)
        ulps = Fraction(error.ulps)
        return Error(
            2 * unit * ulps, ulps * tiny + Fraction(error.units) * unit + Fraction(error.normals) * normal + flush
        )
    return Error(unit, max(flush, tiny / 2))


def sum_error(binding: Binding, terms: int, profile: Profile) -> Error:
    """Each term is rounded at most k times, by its product and its additions, so the relative error is at most
    γ = k u ÷ (1 − k u), with 2u for u if they truncate. Each of under 2 × terms results may also underflow."""
    format = FORMATS[binding.var.dtype]
    first_order = (profile.additions(terms) + 1) * Fraction(format.unit_roundoff) * (2 if profile.truncate else 1)
    if first_order >= 1:
        raise Doubt(binding, f"a sum of {terms:,} terms has no error bound in {format.name}")
    gamma = first_order / (1 - first_order)
    underflow = Fraction(format.smallest_normal if profile.flush else format.smallest_subnormal)
    return Error(gamma, 2 * terms * underflow * (1 + gamma))


def operand_format(binding: Binding, profile: Profile) -> Format | None:
    """What a matrix product may first round or truncate its operands to."""
    if profile.operands is None or binding.op != "matmul" or binding.var.dtype != FLOAT32.dtype:
        return None
    return OPERAND_FORMATS[profile.operands]


def flushed(x: Interval, format: Format, profile: Profile) -> Interval:
    if not profile.flush:
        return x
    normal = format.smallest_normal
    lower = np.where((x.lower > 0) & (x.lower < normal), 0, x.lower)
    return Interval(lower, np.where((x.upper < 0) & (x.upper > -normal), 0, x.upper))


def outward(x: Interval, format: Format, profile: Profile) -> Interval:
    """Rounding in any direction, to this format or a wider one, never passes a value of this format."""
    return flushed(Interval(on_grid(x.lower, format, np.floor), on_grid(x.upper, format, np.ceil)), format, profile)


def inside(binding: Binding, x: Interval, format: Format, profile: Profile) -> Interval:
    """For results that may be rounded in any direction: they must not pass the largest value."""
    if not np.all(x.mag <= format.largest):
        raise Doubt(binding, f"it may overflow {format.name}", x)
    return outward(x, format, profile)


def nearest(binding: Binding, x: Interval, profile: Profile) -> Interval:
    """For results that are rounded to nearest, or not at all.

    A value that is d beyond the largest float L moves by at most d, since L is a candidate. It overflows only if
    d reaches half the last place of L. So −L plus an attention score is finite.
    """
    format = FORMATS[binding.var.dtype]
    largest = format.largest
    if np.all(x.mag <= largest):
        return outward(x, format, profile)
    below, beyond = (sum_above(end, sum_above(end, -largest)) for end in (-x.lower, x.upper))
    if not np.all(np.maximum(below, beyond) - largest < 2.0 ** (format.max_exponent - format.precision)):
        raise Doubt(binding, f"it may overflow {format.name}", x)
    ends = outward(x.within(-largest, largest), format, profile)
    return Interval(np.where(x.lower < -largest, -below, ends.lower), np.where(x.upper > largest, beyond, ends.upper))


def whole(binding: Binding, x: Interval) -> Interval:
    """Integers that may wrap round may be anything in their type."""
    least, most = type_limits(binding.var.dtype)
    fits = (x.lower >= max(least, -(2.0**53))) & (x.upper <= min(most, 2.0**53))
    return Interval(np.where(fits, np.ceil(x.lower), least), np.where(fits, np.floor(x.upper), most))


def type_limits(dtype: np.dtype) -> tuple[float, float]:
    return (0.0, 1.0) if dtype == BOOL else (float(np.iinfo(dtype).min), float(np.iinfo(dtype).max))


def clamped(x: np.ndarray, format: Format) -> np.ndarray:
    return np.asarray(np.sign(x) * np.clip(np.abs(x), format.smallest_subnormal, format.largest))


def converted_constant(binding: Binding, x: Range, profile: Profile) -> Range:
    """Clamping and rounding are monotone. A constant that rounds to infinity is a mask, and its ends become 0."""
    format = FORMATS[binding.var.dtype]
    if format.holds(FORMATS[binding.args[0].dtype]):
        return x
    lower, upper = (clamped(end, format) if "clamp" in binding.params else end for end in (x.lower, x.upper))
    pinned = Interval(on_grid(lower, format, np.rint), on_grid(upper, format, np.rint))
    ends = pinned if profile.rounds_as_written else outward(Interval(lower, upper), format, profile)
    if np.all(pinned.mag <= format.largest):
        return Range.of(ends, x.kinds)
    kinds = (pinned.lower < -format.largest) * MINUS_INFINITY | (pinned.upper > format.largest) * PLUS_INFINITY
    limit = format.largest if profile.rounds_as_written else 2.0 ** (format.max_exponent + 1)
    finite, ends = pinned.mig <= format.largest, ends.within(-limit, limit)
    return Range.of(Interval(np.where(finite, ends.lower, 0), np.where(finite, ends.upper, 0)), x.kinds | kinds)
