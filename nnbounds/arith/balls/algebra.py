"""The four operations, square roots, maxima and reductions on balls. `limbs` is the result's length."""

from fractions import Fraction
from functools import lru_cache, partial

import numpy as np

from nnbounds import _kernels
from nnbounds.arith.balls.tensor import (
    EITHER,
    LIMB_BITS,
    MAX_LIMBS,
    NEGATIVE,
    POSITIVE,
    RANGE,
    ZERO,
    Balls,
    Bounds,
    all_reals,
    jointly,
    limbs_for,
    number,
    replaced,
    where,
)
from nnbounds.arith.native import common_shape

_LANES = 32


def _binary(op: str, a: Balls, b: Balls, limbs: int) -> Balls:
    shape = common_shape(a.shape, b.shape)
    result = Balls.uninitialised(shape, min(limbs, MAX_LIMBS))
    _kernels.ball_binary(op, a.with_rank(len(shape)).planes, b.with_rank(len(shape)).planes, result.planes)
    return result


add = partial(_binary, "add")
sub = partial(_binary, "sub")
maximum = partial(_binary, "max")
minimum = partial(_binary, "min")


def mul(a: Balls, b: Balls, limbs: int) -> Balls:
    return _binary("mul", a, b, min(limbs, a.limbs + b.limbs))


def widen(x: Balls, by: Balls) -> Balls:
    """x + θ × by, for every θ in [−1, 1]."""
    return _binary("widen", x, by, x.limbs)


def hull(a: Balls, b: Balls, limbs: int) -> Balls:
    """Contains both: each of a and b is (a + b) / 2 ± (a − b) / 2."""
    return mul(widen(add(a, b, limbs), sub(a, b, limbs)), number(Fraction(1, 2)), limbs)


def _guess(x: Balls) -> tuple[np.ndarray, np.ndarray]:
    """m in [1/2, 1) in size and e, with the midpoint near m × 2^e; any such pair if that is 0."""
    bounds = x.bounds()
    significand, exponent = np.frexp(np.where(bounds.middle == 0, 1.0, bounds.middle))
    return significand, np.clip(exponent + bounds.exponent, -RANGE + 64, RANGE - 64)


def _newton_lengths(bits: int) -> list[int]:
    """The lengths for Newton steps that take a guess good to 48 bits to `bits`."""
    return [] if bits <= 48 else [*_newton_lengths(bits // 2 + 2), limbs_for(bits + 4)]


def _at_most_half(bounds: Bounds) -> np.ndarray:
    return bounds.size_exponent() < 0


def reciprocal(x: Balls, limbs: int) -> Balls:
    """A model divides by the same few numbers in every layer, so their reciprocals are remembered."""
    return _reciprocal_of_number(x.planes.tobytes(), x.shape, limbs) if x.size == 1 else _reciprocal(x, limbs)


@lru_cache(maxsize=256)
def _reciprocal_of_number(planes: bytes, shape: tuple[int, ...], limbs: int) -> Balls:
    return _reciprocal(Balls(np.frombuffer(planes, np.float32).reshape(-1, *shape)), limbs)


def _reciprocal(x: Balls, limbs: int) -> Balls:
    """For any y, with e = 1 − xy, 1/x = y (1 + e + e² / (1 − e)). If |e| ≤ 1/2 the last term is at most 2e²."""
    one = number(1)
    significand, exponent = _guess(x)
    y = mul(Balls.exactly(1 / significand), Balls.power_of_two(-exponent), 4).midpoint()
    for length in _newton_lengths(LIMB_BITS * (limbs - 1) // 2 + 4):
        y = add(y, mul(y, sub(one, mul(x, y, length + 1), length + 1), length), length).midpoint()
    e = sub(one, mul(x, y, limbs + 1), limbs + 1)
    correction = widen(e, mul(mul(e, e, 2), number(2), 2))
    result = add(y, mul(y, correction, limbs), limbs)
    return replaced(result, ~_at_most_half(e.bounds()), all_reals())


def divide(a: Balls, b: Balls, limbs: int) -> Balls:
    """a × (1/b). For exact operands, a/b = q + (a − qb) / b for any q, so a short quotient comes out exact."""
    if not (b.is_exact() and a.is_exact()):
        return mul(a, reciprocal(b, limbs), limbs)
    inverse = reciprocal(b, limbs + 2)
    quotient = mul(a, inverse, limbs + 2).midpoint(limbs)
    long = limbs + b.limbs
    return add(quotient, mul(sub(a, mul(quotient, b, long), long), inverse, 3), limbs)


def sqrt(x: Balls, limbs: int) -> Balls:
    """For any s > 0, with e = x/s² − 1 ≥ −1, √x = s √(1 + e), and √(1 + e) is within e²/2 of 1 + e/2."""
    half = number(Fraction(1, 2))
    significand, exponent = _guess(x)
    halved, odd = np.divmod(exponent, 2)
    y = mul(Balls.exactly((np.abs(significand) * (1 + odd)) ** -0.5), Balls.power_of_two(-halved), 4).midpoint()
    for length in _newton_lengths(LIMB_BITS * (limbs + 1)):
        residual = sub(number(1), mul(x, mul(y, y, length + 1), length + 1), length + 1)
        y = add(y, mul(mul(y, half, length + 1), residual, length), length).midpoint()
    s = mul(x, y, limbs + 2).midpoint(limbs)
    square = mul(s, s, 2 * limbs)
    e = mul(sub(x, square, 2 * limbs), reciprocal(square, 4), 4)
    result = add(s, mul(mul(s, half, 4), widen(e, mul(e, e, 2)), 4), limbs)
    return replaced(replaced(result, s.sign() != POSITIVE, all_reals()), x.sign() == ZERO, number(0))


def floor(x: Balls, limbs: int) -> Balls:
    """With n near x and |x − n| < 1, the floor is n or n − 1 by the sign of x − n. It is always within 1 of x."""
    nearest = x.nearest_integer()
    offset = sub(x, nearest, x.limbs + 1).bounds()
    sign = offset.sign()
    result = where(sign == NEGATIVE, sub(nearest, number(1), max(limbs, x.limbs + 1)), nearest)
    return replaced(result, (sign == EITHER) | (offset.size_exponent() > 0), widen(x, number(1)))


def reduce(op: str, x: Balls, limbs: int) -> Balls:
    """add or max along the last axis, which is left with size 1."""
    *rows, length = x.shape
    if length == 0:
        return Balls.exactly(np.zeros((*rows, 1), np.float32))
    if length >= 2 * _LANES:  # neighbours fill a vector, so first fold entries that are a vector apart
        whole = length - length % _LANES
        strips = x[..., :whole].reshape((*rows, whole // _LANES, _LANES))
        folded = _fold(op, Balls(strips.planes.swapaxes(-1, -2)), limbs)
        x = folded if whole == length else jointly(lambda *p: np.concatenate(p, -1), folded, x[..., whole:])
    return _fold(op, x, limbs)[..., None]


def _fold(op: str, x: Balls, limbs: int) -> Balls:
    result = Balls.uninitialised(x.shape[:-1], min(limbs, MAX_LIMBS))
    _kernels.ball_fold(op, x.planes, result.planes)
    return result


def cumsum(x: Balls, limbs: int) -> Balls:
    """After the step for d, each entry is the sum of the 2d entries that end at it."""
    distance = 1
    while distance < x.shape[-1]:
        later = add(x[..., distance:], x[..., :-distance], limbs)
        x = jointly(lambda *parts: np.concatenate(parts, -1), x[..., :distance], later)
        distance *= 2
    return x
