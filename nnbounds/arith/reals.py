"""Enclosures of tensors in the real meaning: reals, both infinities, and undefined values."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from nnbounds.arith import floats, kinds
from nnbounds.arith.balls import algebra, clipping, products, tensor, weights
from nnbounds.arith.balls.functions import FUNCTIONS
from nnbounds.arith.balls.tensor import EITHER, NEGATIVE, POSITIVE, ZERO, Balls, number, replaced
from nnbounds.arith.kinds import FINITE, MINUS_INFINITY, PLUS_INFINITY, UNDEFINED, UNKNOWN
from nnbounds.arith.native import common_shape
from nnbounds.arith.rational import RationalInterval, Special
from nnbounds.constant_cache import cached

SPECIALS = {
    PLUS_INFINITY: Special.POSITIVE_INFINITY,
    MINUS_INFINITY: Special.NEGATIVE_INFINITY,
    UNDEFINED: Special.UNDEFINED,
    UNKNOWN: Special.UNKNOWN,
}


@dataclass(frozen=True, eq=False)
class Reals:
    """Where the kind is FINITE, the value lies in the ball. Elsewhere the ball means nothing."""

    balls: Balls
    special: np.ndarray | None = None
    """The kinds, or None if all are FINITE."""

    def __post_init__(self) -> None:
        if self.special is not None:
            marked = np.broadcast_to(self.special, self.shape) if self.special.any() else None
            object.__setattr__(self, "special", marked)

    @staticmethod
    def exactly(values: np.ndarray) -> Reals:
        """Floats of any format. A NaN is UNDEFINED."""
        values = floats.widened(values)
        if floats.all_finite(values):
            return Reals(Balls.exactly(values))
        return Reals(Balls.exactly(np.nan_to_num(values, posinf=0, neginf=0)), kinds.of_floats(values))

    @staticmethod
    def of_integers(values: np.ndarray) -> Reals:
        if values.dtype == object:
            exact = [Fraction(n) for n in values.flat]
            bits = max((n.bit_length() for n in values.flat), default=0)
            return Reals(Balls.between(exact, exact, tensor.limbs_for(bits) + 1).reshape(values.shape))
        wide = values.astype(np.uint64 if values.dtype.kind == "u" else np.int64)
        high, low = (wide >> 32).astype(np.float64) * 2.0**32, (wide & 0xFFFFFFFF).astype(np.float64)
        return Reals(algebra.add(Balls.exactly(high), Balls.exactly(low), 4))

    @staticmethod
    def of_rationals(values: np.ndarray, limbs: int) -> Reals:
        """An array of the rational backend's values."""
        codes = {special: kind for kind, special in SPECIALS.items()}
        finite = [x if isinstance(x, RationalInterval) else RationalInterval.point(0) for x in values.flat]
        balls = Balls.between([x.lower for x in finite], [x.upper for x in finite], limbs)
        special = np.array([codes[x] if isinstance(x, Special) else FINITE for x in values.flat], np.int8)
        return Reals(balls.reshape(values.shape), special.reshape(values.shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.balls.shape

    @property
    def kinds(self) -> np.ndarray:
        return np.broadcast_to(np.int8(FINITE), self.shape) if self.special is None else self.special

    def classes(self) -> np.ndarray:
        return kinds.classes(self.kinds, self.balls.sign())

    def marked(self, condition: np.ndarray, kind: int) -> Reals:
        return Reals(self.balls, np.where(condition, np.int8(kind), self.kinds)) if condition.any() else self


def moved(move: Callable[..., np.ndarray], *operands: Reals) -> Reals:
    """Apply a function that only moves elements, and carries any extra leading axis along."""
    balls = tensor.jointly(move, *(x.balls for x in operands))
    plain = all(x.special is None for x in operands)
    return Reals(balls, None if plain else move(*(x.kinds for x in operands)))


def where(condition: np.ndarray, a: Reals, b: Reals) -> Reals:
    plain = a.special is None and b.special is None
    return Reals(tensor.where(condition, a.balls, b.balls), None if plain else np.where(condition, a.kinds, b.kinds))


def hull(a: Reals, b: Reals, limbs: int) -> Reals:
    return Reals(algebra.hull(a.balls, b.balls, limbs), np.where(a.kinds == b.kinds, a.kinds, np.int8(UNKNOWN)))


_UNARY: dict[str, Callable[[Balls, int], Balls]] = {
    **FUNCTIONS,
    "neg": lambda x, limbs: -x,
    "abs": lambda x, limbs: abs(x),
    "floor": algebra.floor,
    "reciprocal": algebra.reciprocal,
}


def unary(op: str, x: Reals, limbs: int) -> Reals:
    balls = _UNARY[op](x.balls, limbs)
    at_minus_infinity, *at_finite, at_plus_infinity = kinds.UNARY[op]
    always_finite = all(map(math.isfinite, at_finite))
    if x.special is None and always_finite:
        return Reals(balls)
    for kind, limit in ((MINUS_INFINITY, at_minus_infinity), (PLUS_INFINITY, at_plus_infinity)):
        if x.special is not None and math.isfinite(limit):
            balls = replaced(balls, x.special == kind, number(int(limit)))
    return Reals(balls, kinds.unary_table(op)[x.kinds if always_finite else x.classes()])


_BINARY: dict[str, Callable[[Balls, Balls, int], Balls]] = {
    "add": algebra.add,
    "sub": algebra.sub,
    "mul": algebra.mul,
    "max": clipping.maximum,
    "min": clipping.minimum,
}


def _adds_nothing(term: Reals, to: Reals) -> bool:
    small = term.balls.size < to.balls.size and common_shape(term.shape, to.shape) == to.shape
    return small and term.special is None and term.balls.is_zero()


def binary(op: str, a: Reals, b: Reals, limbs: int) -> Reals:
    if op == "add" and _adds_nothing(b, a):  # as the mask of an input with no padding does
        return a
    balls = _BINARY[op](a.balls, b.balls, limbs)
    if a.special is None and b.special is None:
        return Reals(balls)
    if op in ("max", "min"):  # a finite result beside an infinite operand is the other operand
        balls = replaced(replaced(balls, a.kinds != FINITE, b.balls), b.kinds != FINITE, a.balls)
    left, right = (a.classes(), b.classes()) if op == "mul" else (a.kinds, b.kinds)
    return Reals(balls, kinds.binary_table(op)[left, right])


def divide(a: Reals, b: Reals, limbs: int) -> Reals:
    """Division by zero is UNDEFINED, as the real zero has no sign."""
    if a.special is None and b.special is None:
        return Reals(algebra.divide(a.balls, b.balls, limbs), kinds.unary_table("reciprocal")[b.classes()])
    return binary("mul", a, unary("reciprocal", b, limbs), limbs)


def integer_power(x: Reals, n: int, limbs: int) -> Reals:
    if n < 0:
        return unary("reciprocal", integer_power(x, -n, limbs), limbs)
    if n < 2:
        return x if n else Reals(Balls.exactly(np.ones(x.shape, np.float32)))
    root = integer_power(x, n // 2, limbs)
    square = binary("mul", root, root, limbs)
    return binary("mul", square, x, limbs) if n % 2 else square


def _whole(x: Balls) -> np.ndarray:
    """The sign of the distance to the nearest integer: ZERO only for an integer, EITHER if there may be one."""
    offset = algebra.sub(x, x.nearest_integer(), x.limbs + 1).bounds()
    return np.where(offset.size_exponent() > 0, EITHER, offset.sign())


def power(x: Reals, y: Reals, limbs: int) -> Reals:
    """±exp(y log |x|), with C99's cases for infinite operands, and x^0 = 1^y = 1 for every x and y."""
    length = min(limbs + 1, tensor.MAX_LIMBS)
    size = unary("abs", x, limbs)
    result = unary("exp", binary("mul", y, unary("log", size, length), length), limbs)
    one = Reals(number(1))
    x_sign, y_sign, unit = compare(x, Reals(number(0))), compare(y, Reals(number(0))), compare(size, one)
    x_finite, y_finite = x.kinds == FINITE, y.kinds == FINITE
    y_infinite = (y.kinds == PLUS_INFINITY) | (y.kinds == MINUS_INFINITY)
    whole, even = _whole(y.balls), _whole(algebra.mul(y.balls, number(Fraction(1, 2)), y.balls.limbs + 1))
    signed = (x_sign == NEGATIVE) & y_finite
    result = where(signed & (whole == ZERO) & (even != ZERO), unary("neg", result, limbs), result)
    result = result.marked(signed & ((whole == EITHER) | ((whole == ZERO) & (even == EITHER))), UNKNOWN)
    result = result.marked(signed & x_finite & (np.abs(whole) == 1), UNDEFINED)
    result = result.marked((x_sign == ZERO) & y_finite & (y_sign == NEGATIVE), UNDEFINED)
    may_be_one = (y_sign == EITHER) | ((unit == EITHER) & (x_sign != NEGATIVE))
    result = result.marked(may_be_one & (result.kinds != FINITE), UNKNOWN)
    return where((y_sign == ZERO) | ((unit == ZERO) & ((x_sign == POSITIVE) | y_infinite)), one, result)


UNORDERED = 3


def compare(a: Reals, b: Reals) -> np.ndarray:
    """The sign of a − b, with equal infinities equal; UNORDERED beside an undefined value."""
    # Close values may start one place apart, so it takes one more digit to decide all exact operands.
    sign = algebra.sub(a.balls, b.balls, max(a.balls.limbs, b.balls.limbs) + 1).sign()
    if a.special is None and b.special is None:
        return sign
    height = np.array([0, 1, -1, 0, 0], np.int8)
    sign = np.where((a.kinds == FINITE) & (b.kinds == FINITE), sign, np.sign(height[a.kinds] - height[b.kinds]))
    sign = np.where((a.kinds == UNKNOWN) | (b.kinds == UNKNOWN), EITHER, sign)
    return np.where((a.kinds == UNDEFINED) | (b.kinds == UNDEFINED), UNORDERED, sign)


def total(x: Reals, limbs: int) -> Reals:
    balls = algebra.reduce("add", x.balls, limbs)
    if x.special is None:
        return Reals(balls)
    return Reals(balls, kinds.of_sums(lambda kind: np.asarray((x.kinds == kind).any(-1, keepdims=True))))


def cumsum(x: Reals, limbs: int) -> Reals:
    special = kinds.of_sums(lambda kind: np.logical_or.accumulate(x.kinds == kind, axis=-1))
    return Reals(algebra.cumsum(x.balls, limbs), special)


def _picked(x: Reals, index: np.ndarray) -> Reals:
    """One entry of each row."""
    return moved(lambda a: np.take_along_axis(a, index.reshape((1,) * (a.ndim - index.ndim) + index.shape), -1), x)


def row_maximum(x: Reals, limbs: int) -> Reals:
    if x.special is None:
        return Reals(algebra.reduce("max", x.balls, limbs))
    finite = x.special == FINITE
    stand_in = _picked(x, finite.argmax(-1, keepdims=True)).balls
    return Reals(algebra.reduce("max", tensor.where(finite, x.balls, stand_in), limbs), kinds.of_maxima(x.special))


def standing(x: Reals, index: np.ndarray, rivals: np.ndarray | bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Whether each row's first maximum is certainly at `index`, and whether it may be. Only `rivals` can beat it.

    An undefined value counts as the greatest.
    """
    place = np.arange(x.shape[-1])
    champion = _picked(x, index)
    sign = compare(champion, x)
    beaten = (sign == POSITIVE) | (place == index) | ((sign == ZERO) & (place > index))
    beaten |= (champion.kinds == UNDEFINED) & ((place > index) | (x.kinds < UNDEFINED))
    ahead = (sign == NEGATIVE) | ((sign == ZERO) & (place < index))
    return np.asarray(beaten.all(-1, keepdims=True, where=rivals)), ~ahead.any(-1, keepdims=True, where=rivals)


def argmax(x: Reals) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest index in each row, and whether it is undecided."""
    limbs = min(x.balls.limbs + 1, tensor.MAX_LIMBS)  # as in `compare`
    behind = algebra.sub(x.balls, row_maximum(x, limbs).balls, limbs).leading_digit() < 0
    rank = np.array([1, 2, -1, 3, -2], np.int8)[x.kinds] - (behind & (x.kinds == FINITE))
    index = rank.argmax(-1, keepdims=True)
    return index, ~standing(x, index)[0]


def truncated(x: Reals) -> tuple[np.ndarray, np.ndarray]:
    """The whole parts, as int64 or as Python integers, and where there is none or it is undecided.

    Truncation is monotone, so the ends decide.
    """
    lower, upper = (np.trunc(end) for end in x.balls.bounds().outward())
    known = np.array((x.kinds == FINITE) & (lower == upper) & (np.abs(lower) < 2.0**63))
    values = np.where(known, lower, 0).astype(np.int64)
    near = ~known & (x.kinds == FINITE) & np.isfinite(lower) & np.isfinite(upper)
    if near.any():  # float64 is too coarse to tell: read the digits
        ends = [[math.trunc(end) for end in interval or (0, 1)] for interval in x.balls[near].intervals()]
        values = values.astype(object)
        values[near] = np.array([low for low, _ in ends], object)
        known[near] = [low == high for low, high in ends]
    return values, ~known


def matmul(a: Reals, b: Reals, limbs: int) -> Reals:
    plain = a.special is None and b.special is None
    special = None if plain else kinds.of_products(a.classes(), b.classes())
    return Reals(products.matmul(a.balls, b.balls, limbs), special)


def times_floats(a: Reals, b: np.ndarray, limbs: int) -> Reals:
    """`matmul` with an exact right operand. One matrix of finite weights takes the quick route, a tile at a time."""
    if any(size != 1 for size in b.shape[:-2]) or not b.size:
        return matmul(a, Reals.exactly(b), limbs)
    parts = [_times_tile(a, b[..., tile], limbs) for tile in weights.column_tiles(*b.shape[-2:])]
    return parts[0] if len(parts) == 1 else moved(lambda *arrays: np.concatenate(arrays, -1), *parts)


def _times_tile(a: Reals, b: np.ndarray, limbs: int) -> Reals:
    if not cached(b, "finite", lambda: bool(np.isfinite(b).all())):
        return matmul(a, Reals.exactly(b), limbs)
    balls = weights.times_weights(a.balls, b.reshape(b.shape[-2:]), limbs)
    if a.special is None:
        return Reals(balls)
    signs = np.sign(b.astype(np.float64)).astype(np.int8)
    return Reals(balls, kinds.of_products(a.classes(), kinds.classes(np.zeros_like(signs), signs)))
