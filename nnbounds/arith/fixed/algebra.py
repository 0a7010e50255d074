"""Elementwise steps and reductions in fixed point. kernels/fixed_arithmetic.hpp has the inequalities."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from nnbounds import _kernels
from nnbounds.arith.balls.tensor import LIMB_BITS, MAX_LIMBS, Balls
from nnbounds.arith.fixed.chains import Operand, Pending, evaluated, joinable
from nnbounds.arith.fixed.tensor import Fixed, OutOfReach, computed, last_place, top_place

LONGEST_ROW = 2**24
_WIDEST_SPREAD = 128
"""In bits, between the largest and the least divisor of a tensor."""


@lru_cache(maxsize=256)
def exactly(value: float) -> Fixed:
    return Fixed.of(Balls.exactly(np.array(value, np.float64)))


def aligned(op: str, a: Operand, b: Operand) -> Pending:
    """add, sub, max or min. Exact operands give an exact result."""
    a, b = joinable(a, b)
    doubt, last, size = max(a.doubt, b.doubt), min(a.last, b.last), max(a.size, b.size)
    last = max(last, last_place(doubt)) if doubt > -math.inf else last
    size += math.log2(1 + 2 ** (min(a.size, b.size) - size)) if op in ("add", "sub") else 0
    return Pending(op, (a, b), last, max(a.top, b.top, top_place(size), last), size, doubt)


def mul(a: Operand, b: Operand, bits: int) -> Pending:
    a, b = joinable(a, b)
    size, doubt = a.size + b.size, max(a.size + b.doubt, b.size + a.doubt, a.doubt + b.doubt)
    last = last_place(doubt if doubt > -math.inf else size - bits)
    return mul_down_to(a, b, max(last, a.last + b.last), top_place(size + 0.01), doubt)


def mul_down_to(a: Operand, b: Operand, last: int, least_top: int, doubt: float) -> Pending:
    """For operands that are `joinable`."""
    doubt = max(doubt, LIMB_BITS * last + 1) if last > a.last + b.last else doubt
    return Pending("mul", (a, b), last, max(a.top + b.top, least_top, last), a.size + b.size, doubt)


def sign(x: Operand) -> Pending:
    """1 or −1, and that of the midpoint unless that is very small."""
    return Pending("sign", (*joinable(x),), 0, 0, 0, -math.inf)


def inverse(x: Operand, bits: int, root: bool = False, least: float | None = None) -> Pending:
    """1 / x, or 1 / √x. `least` is about log₂ of the least size, if that is known.

    The places are such that even the least result has as many good bits as the largest operand.
    """
    if least is None:
        x = evaluated(x)
        least = _least_size(x)
    (x,), power = joinable(x), 2 if root else 1
    good = x.size - x.doubt if x.doubt > -math.inf else bits
    size, places = -least / power, max(-last_place(-good), 2)
    last, top = last_place(-x.size / power - good), top_place(size + 0.01)
    if x.size - least > _WIDEST_SPREAD or good < 2 or places + 3 * abs(top) + abs(x.top) + 2 >= MAX_LIMBS:
        raise OutOfReach
    doubt = max(x.doubt - least + size, LIMB_BITS * last + 1)
    return Pending("inverse_root" if root else "reciprocal", (x,), last, top, size, doubt, places)


def _least_size(x: Fixed) -> float:
    leading = x.planes[:0:-1][: _WIDEST_SPREAD // LIMB_BITS + 3]
    near = leading[-1].astype(np.float64)
    for plane in leading[-2::-1]:
        near = near * 2.0**-LIMB_BITS + plane
    least = float(np.abs(near).min())
    return math.log2(least) + LIMB_BITS * x.top if least else -2.0 * MAX_LIMBS * LIMB_BITS + x.size


def in_common_places(operands: Sequence[Fixed]) -> list[Fixed]:
    """The same balls. If some are not exact, digits far below the largest radius are dropped."""
    doubt, top = max(x.doubt for x in operands), max(x.top for x in operands)
    last = min(x.last for x in operands)
    last = min(max(last, last_place(doubt)), top) if doubt > -math.inf else last
    size = max(x.size for x in operands)

    def placed(x: Fixed) -> Fixed:
        if x.last != last:  # adding 0 carries nothing, so the top place is high enough
            zero = Fixed(np.zeros(2, np.float32), last, size, -math.inf)
            x = evaluated(Pending("add", (x, zero), last, top, size, doubt))
        zeros = np.zeros((top - x.top, *x.shape), np.float32)
        return Fixed(np.concatenate([x.planes, zeros]) if len(zeros) else x.planes, last, size, doubt)

    return [placed(x) for x in operands]


def reduce(op: str, x: Fixed) -> Fixed:
    """add or max along the last axis, which is left with size 1."""
    *rows, length = x.shape
    if not 0 < length <= LONGEST_ROW:
        raise OutOfReach
    top = max(x.top, top_place(x.size + (math.log2(length) if op == "add" else 0)))
    result = computed(rows, x.last, top, partial(_kernels.fixed_fold, op, x.parts))
    return result.moved(lambda planes: planes[..., None])


def near_maximum(x: Fixed) -> Fixed:
    """Exact numbers, each within about 1 of its row's largest midpoint."""
    dropped = min(max(-x.last, 0), len(x.planes) - 2)
    coarse = Fixed(x.planes[dropped:], x.last + dropped, x.size, 0)  # its first plane is taken for radii, and is none
    result = reduce("max", coarse)
    result.planes[0] = 0
    return Fixed(result.planes, result.last, result.size, -math.inf)
