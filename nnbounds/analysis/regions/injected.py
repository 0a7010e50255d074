"""The error that one step adds: a bound on |computed − exact|, where both are of the operands that the step read."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnbounds.arith.directed import down, on_grid, product_above, sum_above
from nnbounds.arith.intervals import ONE, Interval
from nnbounds.backends.ranges.rounding import step_error, sum_error
from nnbounds.ir.primitives import ACCUMULATING, FUNCTIONS
from nnbounds.ir.program import Binding
from nnbounds.semantics.formats import FORMATS, Format, is_float
from nnbounds.semantics.profiles import Profile

_EXACT = frozenset({"input", "constant", "neg", "abs", "floor", "max", "min", "select", "reduce_max"})


def injected(
    binding: Binding, profile: Profile, operands: Sequence[Interval], exact: Interval, bias: float | None
) -> np.ndarray:
    """`bias` is the largest constant that may join the sums of a matrix product."""
    op, format = binding.op, FORMATS[binding.var.dtype]
    if op in ("input", "constant"):
        return _flush(exact, format, profile)
    if op in _EXACT:
        return np.zeros_like(exact.lower)
    if op in ACCUMULATING:
        size = abs(operands[0] * operands[1] if op == "matmul" else operands[0]).sum(1).upper
        terms = binding.args[0].sizes[-1] + (bias is not None)
        return sum_error(binding, terms, profile).at(sum_above(size, bias or 0.0))
    if (op in FUNCTIONS or op == "pow") and not profile.rounds_as_written:
        return step_error(binding, profile).at(exact.mag)
    if op == "div" and profile.reciprocal:
        first = product_above(operands[0].mag, _nearest(ONE / operands[1], format, profile))
        return sum_above(first, _nearest(exact.widened(first), format, profile))
    if op == "cast":
        return _cast(binding, profile, exact)
    error = _nearest(exact, format, profile)
    if op in ("mul", "div") and profile.rounds_as_written:
        scales = _is_power_of_two(operands[1]) | (_is_power_of_two(operands[0]) & (op == "mul"))
        return np.where(scales, np.where(exact.mig < format.smallest_normal, format.smallest_subnormal, 0), error)
    return error


def _nearest(x: Interval, format: Format, profile: Profile) -> np.ndarray:
    """Half the last place of the largest magnitude. A power of two is exact, so it counts with what is under it."""
    exponent = np.maximum(np.frexp(np.maximum(down(x.mag), format.smallest_normal))[1] - 1, format.min_exponent)
    error = np.where(np.isfinite(x.mag), np.ldexp(1.0, np.maximum(exponent - format.precision, -1074)), np.inf)
    return np.maximum(error, _flush(x, format, profile))


def _flush(x: Interval, format: Format, profile: Profile) -> np.ndarray:
    return np.where(profile.flush & (x.mig < format.smallest_normal) & (x.mag > 0), format.smallest_normal, 0.0)


def _cast(binding: Binding, profile: Profile, x: Interval) -> np.ndarray:
    """In the pinned run an operand is a value of its own format, so widening it is exact."""
    source, format = binding.args[0].dtype, FORMATS[binding.var.dtype]
    if profile.rounds_as_written and is_float(source) and format.holds(FORMATS[source]):
        return np.zeros_like(x.lower)
    known = np.maximum(np.abs(on_grid(x.lower, format, np.rint) - x.lower), _flush(x, format, profile))
    error = np.where(x.lower == x.upper, known, _nearest(x, format, profile))
    if "clamp" not in binding.params:
        return np.where(on_grid(x.mag, format, np.rint) > format.largest, np.inf, error)
    excess = np.maximum(sum_above(x.mag, -format.largest), 0)
    return sum_above(
        error,
        np.maximum(excess, np.where(x.mig < format.smallest_subnormal, format.smallest_subnormal, 0) * (x.mag > 0)),
    )


def _is_power_of_two(x: Interval) -> np.ndarray:
    return np.asarray((x.lower == x.upper) & (np.abs(np.frexp(x.lower)[0]) == 0.5))
