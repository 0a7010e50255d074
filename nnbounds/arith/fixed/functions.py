"""Elementary functions in fixed point: see kernels/fixed_functions.hpp.."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache, partial

import numpy as np

from nnbounds import _kernels
from nnbounds.arith.balls import series
from nnbounds.arith.balls.algebra import reciprocal, widen
from nnbounds.arith.balls.tables import MAX_TABLE_LIMBS, Table, erf_table
from nnbounds.arith.balls.tensor import LIMB_BITS, Balls, where
from nnbounds.arith.fixed.algebra import aligned, mul
from nnbounds.arith.fixed.tensor import Fixed, OutOfReach, computed, last_place

_MOST_WHOLE = 13
"""The exponential of half a unit more is under 2^21."""
_PLACES_AT_A_TIME = 6
"""Tables are computed with a multiple of so many places, and then cut."""


def _places(x: Fixed, bits: int) -> int:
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


def exp(x: Fixed, bits: int) -> Fixed:
    """Above about e^13 it is out of reach."""
    places = _places(x, bits)
    return computed(x.shape, -places, 0, partial(_kernels.fixed_exp, *_exp_tables(places), _MOST_WHOLE, x.parts))


@cache
def _scale(table: Table) -> Fixed:
    return Fixed.of(table.scale)


def erf(x: Fixed, bits: int) -> Fixed:
    table = erf_table(_places(x, bits) + 1)
    kernel = partial(_kernels.fixed_tabulated, table.parts, x.parts, _scale(table).parts)
    return computed(x.shape, 1 - table.limbs, 0, kernel)


@cache
def _exactly(value: float) -> Fixed:
    return Fixed.of(Balls.exactly(np.float32(value)))


def _odd_part(x: Fixed, slope: int, bits: int) -> Fixed:
    """sigmoid(slope × x) − 1/2, which is s (1 / (1 + e^(−s slope x)) − 1/2) for either sign s."""
    leading = x.planes[-1]
    for plane in x.planes[-2:0:-1][: max(x.top, 0)]:
        leading = np.where(leading == 0, plane, leading)
    sign = np.where(leading < 0, np.float32(-1), np.float32(1))
    small = exp(mul(x.times_sign(sign), _exactly(-slope), bits), bits)
    inverse = reciprocal(aligned("add", small, _exactly(1)).as_balls(), 2 - small.last)
    return aligned("sub", Fixed.of(inverse), _exactly(0.5)).times_sign(sign)


FUNCTIONS: dict[str, Callable[[Fixed, int], Fixed]] = {
    "exp": exp,
    "erf": erf,
    "sigmoid": lambda x, bits: aligned("add", _odd_part(x, 1, bits), _exactly(0.5)),
    "tanh": lambda x, bits: mul(_odd_part(x, 2, bits), _exactly(2), bits),
}
