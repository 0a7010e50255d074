"""Elementary functions in fixed point: see kernels/fixed_functions.hpp."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache, partial

import numpy as np

from nnbounds import _kernels
from nnbounds.arith.balls import series
from nnbounds.arith.balls.algebra import widen
from nnbounds.arith.balls.tables import MAX_TABLE_LIMBS, Table, erf_table
from nnbounds.arith.balls.tensor import LIMB_BITS, Balls, where
from nnbounds.arith.fixed.algebra import aligned, exactly, inverse, mul, mul_down_to, sign
from nnbounds.arith.fixed.chains import Operand, Pending, evaluated, joinable
from nnbounds.arith.fixed.tensor import Fixed, OutOfReach, computed, last_place, top_place

_MOST_WHOLE = 13
"""The exponential of half a unit more is under 2^21."""
_PLACES_AT_A_TIME = 6
"""Tables are computed with a multiple of so many places, and then cut."""


def _places(x: Operand, bits: int) -> int:
    """Below the units."""
    places = max(-last_place(x.doubt if x.doubt > -math.inf else -bits), 2)
    if max(places, x.top) >= MAX_TABLE_LIMBS:
        raise OutOfReach
    return places


@cache
def _exponentials(places: int) -> tuple[Balls, ...]:
    """The first whole number stands for all below it, so its ball reaches down to 0. It is under one unit."""
    steps = np.arange(-1024, 1025)
    whole = np.arange(-math.ceil(0.7 * LIMB_BITS * places) - 1, _MOST_WHOLE + 1)
    first, *rest = (series.exp(Balls.exactly(x), places + 3) for x in (whole * 1.0, steps / 2**11, steps / 2**22))
    return where(whole == whole[0], widen(first, first), first), *rest


@cache
def _exp_tables(places: int) -> list[np.ndarray]:
    inverses = [Fraction(1, math.factorial(k)) for k in range(places)]
    terms = Balls.between(inverses, inverses, places + 3)
    tables = (*_exponentials(-(-places // _PLACES_AT_A_TIME) * _PLACES_AT_A_TIME), terms)
    return [_as_rows(x, places) for x in tables]


def _as_rows(x: Balls, places: int) -> np.ndarray:
    planes = computed(x.shape, -places, 0, partial(_kernels.fixed_from_balls, x.planes)).planes
    rows = np.zeros((x.size, places + 5), np.float32)
    rows[:, : len(planes)] = planes.T
    return rows


def _exp(x: Operand, bits: int) -> Pending:
    """Its size and doubt are foreseen as if x were at most about 0."""
    (x,) = joinable(x)
    places = _places(x, bits)
    return Pending("exp", (x,), -places, 0, 0, _doubt(x, places), (*_exp_tables(places), _MOST_WHOLE))


def _doubt(x: Operand, places: int) -> float:
    return max(x.doubt, 2 - LIMB_BITS * places)


@cache
def _scale(table: Table) -> Fixed:
    return Fixed.of(table.scale)


def erf(x: Operand, bits: int) -> Pending:
    table = erf_table(_places(x, bits) + 1)
    unscaled, scale = x, _scale(table)
    if isinstance(x, Pending) and x.op == "mul" and math.prod(x.operands[1].shape) == 1:  # as in a GELU
        unscaled, scale = x.operands[0], evaluated(mul(x.operands[1], scale, bits + LIMB_BITS))
    size, doubt = x.size + _scale(table).size, x.doubt + _scale(table).size
    unscaled, factor = joinable(unscaled, scale)
    scaled = mul_down_to(unscaled, factor, -table.limbs, max(top_place(size + 0.01), 0), doubt)
    return Pending("tabulated", (scaled,), 1 - table.limbs, 0, 0, _doubt(x, table.limbs - 1), table.parts)


def _odd_part(x: Operand, slope: int, bits: int) -> Pending:
    """sigmoid(slope × x) − 1/2, which is s (1 / (1 + e^(−s slope x)) − 1/2) for either sign s."""
    side = sign(x)
    small = _exp(mul(x, mul(side, exactly(-slope), bits), bits), bits)
    return mul(aligned("sub", inverse(aligned("add", small, exactly(1)), bits, least=0), exactly(0.5)), side, bits)


FUNCTIONS: dict[str, Callable[[Operand, int], Operand]] = {
    "exp": lambda x, bits: evaluated(_exp(x, bits)),  # its size cannot be foreseen, and above e^13 it is out of reach
    "erf": erf,
    "sigmoid": lambda x, bits: aligned("add", _odd_part(x, 1, bits), exactly(0.5)),
    "tanh": lambda x, bits: mul(_odd_part(x, 2, bits), exactly(2), bits),
}
