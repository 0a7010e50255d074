"""Which results of the real meaning are infinite or undefined. Balls carry the finite ones.

An element is FINITE, an infinity, UNDEFINED (it certainly has no value) or UNKNOWN (it could be any of
these). Sums and products follow IEEE 754's rules for infinities, so their tables are made by trying each
operation on representative floats.
"""

import operator
from collections.abc import Callable
from functools import cache
from math import inf, isnan, nan

import numpy as np

from nnbounds.arith.balls.tensor import NEGATIVE

FINITE, PLUS_INFINITY, MINUS_INFINITY, UNDEFINED, UNKNOWN = range(5)

# A class is a kind that is not FINITE, or a finite element's sign: NEGATIVE, ZERO, POSITIVE or EITHER.
_FIRST_SIGN = UNKNOWN + 1
_MEMBERS = [
    (-1.0, 0.0, 1.0),
    (inf,),
    (-inf,),
    (nan,),
    (-1.0, 0.0, 1.0, inf, -inf, nan),
    (-1.0,),
    (0.0,),
    (1.0,),
    (-1.0, 0.0, 1.0),
]


def classes(kinds: np.ndarray, sign: np.ndarray) -> np.ndarray:
    return np.where(kinds == FINITE, sign + np.int8(_FIRST_SIGN - NEGATIVE), kinds)


def of_floats(values: np.ndarray) -> np.ndarray:
    kinds = np.zeros(values.shape, np.int8)
    kinds[values == inf], kinds[values == -inf] = PLUS_INFINITY, MINUS_INFINITY
    kinds[np.isnan(values)] = UNDEFINED
    return kinds


def _common_kind(results: list[float]) -> int:
    kinds = set(of_floats(np.array(results)).tolist())
    return kinds.pop() if len(kinds) == 1 else UNKNOWN


def _keeping_nan(choose: Callable[[float, float], float]) -> Callable[[float, float], float]:
    return lambda a, b: nan if isnan(a) or isnan(b) else choose(a, b)


_BINARY = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "max": _keeping_nan(max),
    "min": _keeping_nan(min),
}

# What each function gives for −∞, a negative number, 0, a positive number and +∞.
# A finite limit at an infinity is exact, and an integer. In the other three places 1 stands for any finite value.
UNARY: dict[str, tuple[float, ...]] = {
    "neg": (inf, 1, 1, 1, -inf),
    "abs": (inf, 1, 1, 1, inf),
    "floor": (-inf, 1, 1, 1, inf),
    "reciprocal": (0, 1, nan, 1, 0),
    "sqrt": (nan, nan, 1, 1, inf),
    "log": (nan, nan, -inf, 1, inf),
    "exp": (0, 1, 1, 1, inf),
    "sigmoid": (0, 1, 1, 1, 1),
    **dict.fromkeys(("erf", "tanh"), (-1, 1, 1, 1, 1)),
    **dict.fromkeys(("sin", "cos"), (nan, 1, 1, 1, nan)),
}


@cache
def binary_table(op: str) -> np.ndarray:
    """The result's kind, by the operands' classes."""
    function = _BINARY[op]
    return np.array(
        [[_common_kind([function(a, b) for a in left for b in right]) for right in _MEMBERS] for left in _MEMBERS],
        np.int8,
    )


@cache
def unary_table(op: str) -> np.ndarray:
    results = dict(zip((-inf, -1.0, 0.0, 1.0, inf), UNARY[op], strict=True))
    return np.array([_common_kind([results.get(x, nan) for x in members]) for members in _MEMBERS], np.int8)


def of_sums(occurs: Callable[[int], np.ndarray]) -> np.ndarray:
    """The kinds of sums, given for each kind whether it occurs among their terms."""
    plus, minus = occurs(PLUS_INFINITY), occurs(MINUS_INFINITY)
    cases = [occurs(UNDEFINED) | (plus & minus), occurs(UNKNOWN), plus, minus]
    return np.select(cases, [UNDEFINED, UNKNOWN, PLUS_INFINITY, MINUS_INFINITY], FINITE).astype(np.int8)


def of_products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The kinds in a matrix product, from the classes of its operands."""
    table = binary_table("mul")

    def occurs(kind: int) -> np.ndarray:
        found = np.zeros((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), bool)
        for left in np.unique(a):
            partners = (table[left] == kind)[b]
            if partners.any():
                found |= (a == left).astype(np.float32) @ partners.astype(np.float32) > 0
        return found

    return of_sums(occurs)


def of_maxima(kinds: np.ndarray) -> np.ndarray:
    """Along the last axis."""
    order = (UNDEFINED, UNKNOWN, PLUS_INFINITY, FINITE)
    cases = [np.asarray((kinds == kind).any(-1, keepdims=True)) for kind in order]
    return np.select(cases, order, MINUS_INFINITY).astype(np.int8)
