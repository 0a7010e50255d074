"""Where the roundings that a profile allows can take a range, and whether they may overflow."""

import numpy as np

from nnbounds.arith.directed import on_grid, sum_above
from nnbounds.arith.intervals import ZERO, Interval
from nnbounds.backends.discrete import outside
from nnbounds.backends.local_error import Error, LocalError
from nnbounds.backends.ranges.values import MINUS_INFINITY, PLUS_INFINITY, PossibleFault, Range
from nnbounds.ir.patterns import must_fit
from nnbounds.ir.program import Binding
from nnbounds.semantics.formats import FORMATS, Format, integer_limits
from nnbounds.semantics.profiles import Profile


def sum_error(binding: Binding, terms: int, profile: Profile) -> Error:
    model = LocalError.of(binding, profile)
    error = model.sum_error(terms)
    if error is None:
        raise PossibleFault(binding, f"a sum of {terms:,} terms has no error bound in {model.format.name}")
    return error


def outward(x: Interval, format: Format, profile: Profile) -> Interval:
    """Rounding in any direction, to this format or a wider one, never passes a value of this format."""
    ends = Interval(on_grid(x.lower, format, np.floor), on_grid(x.upper, format, np.ceil))
    return LocalError(profile, format).flushed(ends)


def inside(binding: Binding, x: Interval, format: Format, profile: Profile) -> Interval:
    """For results that may be rounded in any direction: they must not pass the largest value."""
    if not np.all(x.mag <= format.largest):
        raise PossibleFault(binding, f"it may overflow {format.name}", x)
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
    if not np.all(np.maximum(below, beyond) - largest < format.largest_spacing / 2):
        raise PossibleFault(binding, f"it may overflow {format.name}", x)
    ends = outward(x.within(-largest, largest), format, profile)
    return Interval(np.where(x.lower < -largest, -below, ends.lower), np.where(x.upper > largest, beyond, ends.upper))


def whole(binding: Binding, x: Interval) -> Interval:
    """For integers whose true values are in `x`. Where they may wrap round and it is no fault, they may be anything."""
    if must_fit(binding):
        ends = Interval(np.ceil(x.lower), np.floor(x.upper))
        if outside(binding.var.dtype, ends.lower).any() or outside(binding.var.dtype, ends.upper).any():
            raise PossibleFault(binding, f"it may overflow {binding.var.dtype.name}", ends)
        return ends
    least, most = map(float, integer_limits(binding.var.dtype))
    fits = (x.lower >= max(least, -(2.0**53))) & (x.upper <= min(most, 2.0**53))
    return Interval(np.where(fits, np.ceil(x.lower), least), np.where(fits, np.floor(x.upper), most))


def clamped(x: np.ndarray, format: Format) -> np.ndarray:
    return np.asarray(np.sign(x) * np.clip(np.abs(x), format.smallest_subnormal, format.largest))


def converted_constant(binding: Binding, x: Range, profile: Profile) -> Range:
    """Clamping and rounding are monotone. A constant that rounds to infinity is a mask, and its ends become 0."""
    format = FORMATS[binding.var.dtype]
    if format.holds(FORMATS[binding.args[0].dtype]):
        return x
    read = x.moved(lambda end: clamped(end, format)) if "clamp" in binding.params else x
    pinned = read.moved(lambda end: on_grid(end, format, np.rint))
    ends = pinned if profile.rounds_as_written else outward(read, format, profile)
    if np.all(pinned.mag <= format.largest):
        return Range.of(ends, x.kinds)
    kinds = (pinned.lower < -format.largest) * MINUS_INFINITY | (pinned.upper > format.largest) * PLUS_INFINITY
    limit = format.largest if profile.rounds_as_written else format.largest + format.largest_spacing
    finite, ends = pinned.mig <= format.largest, ends.within(-limit, limit)
    return Range.of(ends.where(finite, ZERO), x.kinds | kinds)
