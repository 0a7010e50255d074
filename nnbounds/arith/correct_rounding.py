"""Correctly rounded functions, by Ziv's strategy: a quick try, then balls, then exact rationals."""

import numpy as np

from nnbounds.arith import floats, reals
from nnbounds.arith.balls.algebra import mul, sub
from nnbounds.arith.balls.tensor import Balls, limbs_for
from nnbounds.arith.kinds import FINITE
from nnbounds.arith.rational import correctly_rounded
from nnbounds.arith.reals import Reals
from nnbounds.semantics.formats import FLOAT64, Format

_FEW = 8
"""So many elements are settled sooner one at a time than as a tensor."""
MAX_SQUARING_EXPONENT = 64


def small_integer(exponent: np.ndarray) -> int | None:
    """The value of an exponent that is one small integer throughout."""
    first = float(exponent.flat[0]) if exponent.size else 0.0
    return (
        int(first) if first.is_integer() and abs(first) <= MAX_SQUARING_EXPONENT and (exponent == first).all() else None
    )


def function(op: str, format: Format, x: np.ndarray) -> np.ndarray:
    if op == "sqrt":
        return floats.unary(op, format, x)
    if op in floats.NATIVE_FUNCTIONS and format != FLOAT64:
        result, complete = floats.try_function(op, format, x)
        if not complete:
            open_ = np.isnan(result) & ~np.isnan(x)
            result[open_] = _settled(op, format, x[open_])
        return result
    if op in ("exp", "sigmoid"):  # both are monotone, and have rounded to their limits by then
        x = np.asarray(np.clip(x, -800, 800))
    return _settled(op, format, x.ravel()).reshape(x.shape)


def power(format: Format, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    shape = np.broadcast_shapes(x.shape, y.shape)
    x = np.broadcast_to(x, shape)
    if small_integer(y) == 2:
        return floats.binary("mul", format, x, x)
    return _settled("pow", format, x.ravel(), np.broadcast_to(y, shape).ravel()).reshape(shape)


def _settled(op: str, format: Format, *operands: np.ndarray) -> np.ndarray:
    """For flat operands. Zeros, infinities and NaN have rules of their own, and go to the rationals."""
    result = np.full(len(operands[0]), np.nan, floats.carrier(format))
    open_ = np.ones(len(result), bool)
    if op == "log":
        open_ &= ~(operands[0] < 0)
    ordinary = open_ & np.logical_and.reduce([np.isfinite(x) & (x != 0) for x in operands])
    if np.count_nonzero(ordinary) > _FEW:
        enclosure = _enclosed(op, [x[ordinary] for x in operands], limbs_for(format.precision + 32))
        result[ordinary], certain = nearest(enclosure.balls, format)
        open_[ordinary] = ~certain | (enclosure.kinds != FINITE)
    if open_.any():
        patterns = np.stack([x[open_].astype(np.float64).view(np.int64) for x in operands], axis=1)
        distinct, which = np.unique(patterns, axis=0, return_inverse=True)
        values = [correctly_rounded(op, format, *row) for row in distinct.view(np.float64).tolist()]
        result[open_] = np.array(values)[which.ravel()]
    return result


def _enclosed(op: str, operands: list[np.ndarray], limbs: int) -> Reals:
    x = Reals.exactly(operands[0])
    if op != "pow":
        return reals.unary(op, x, limbs)
    n = small_integer(operands[1])
    return reals.power(x, Reals.exactly(operands[1]), limbs) if n is None else reals.integer_power(x, n, limbs)


def nearest(x: Balls, format: Format) -> tuple[np.ndarray, np.ndarray]:
    """The value that each ball rounds to, and whether all of it certainly does, sign of zero included."""
    bounds = x.bounds()
    if format != FLOAT64:  # rounding is monotone, so the ends decide
        low, high = (floats.unary("round", format, end) for end in bounds.outward())
        return low, low.view(np.int32) == high.view(np.int32)
    with np.errstate(over="ignore", under="ignore"):
        guess = np.ldexp(bounds.middle, np.clip(bounds.exponent, -2200, 2200).astype(np.int32))
        centre = np.nan_to_num(guess, posinf=0.0, neginf=0.0)
        # The gap towards zero is never the wider one.
        gap = np.maximum(np.abs(centre) - np.nextafter(np.abs(centre), 0), FLOAT64.smallest_subnormal)
    offset = sub(x, Balls.exactly(centre), x.limbs + 1)
    in_gaps = mul(offset, Balls.power_of_two(1 - np.frexp(gap)[1]), x.limbs + 1).bounds()
    inside = (in_gaps.size_exponent() < 0) & np.isfinite(guess) & (np.abs(bounds.sign()) == 1)
    least = np.maximum(np.maximum(bounds.lower, -bounds.upper), 0)
    overflows = (least > 0) & (np.frexp(least)[1] + bounds.exponent > 1024)
    return guess, inside | overflows
