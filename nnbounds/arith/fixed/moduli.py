"""The moduli of products in fixed point, and the tables that kernels/fixed_products.hpp takes with them."""

import math
import operator
from bisect import bisect_left
from functools import cache, lru_cache
from itertools import accumulate

import numpy as np

from nnbounds import _kernels
from nnbounds.arith.balls.by_residues import centred, digits
from nnbounds.arith.balls.tensor import LIMB_BITS
from nnbounds.arith.fixed.tensor import OutOfReach


@cache
def _primes() -> list[int]:
    """The largest that the kernel takes."""
    odd = range(_kernels.MAX_MODULUS, 8192, -2)
    return [n for n in odd if all(n % d for d in range(3, math.isqrt(n) + 1, 2))][: _kernels.MAX_MODULI]


@cache
def _products() -> list[int]:
    return list(accumulate(_primes(), operator.mul, initial=1))


def count_for(largest: int) -> int:
    """How many moduli tell apart the integers up to this size."""
    count = bisect_left(_products(), 3 * largest, 1)
    if count > len(_primes()):
        raise OutOfReach
    return count


def capacity_bits(count: int) -> float:
    return math.log2(_products()[count] // 3)


@cache
def constants(count: int) -> np.ndarray:
    return np.array([(m, 1 / m, centred(2**16, m)) for m in _primes()[:count]], np.float64)


@cache
def _inverses(count: int) -> list[int]:
    return [pow(_products()[count] // m, -1, m) for m in _primes()[:count]]


@lru_cache(maxsize=1024)
def place_values(count: int, places: int, dropped: int, is_left: bool) -> np.ndarray:
    """[modulus, place], for an integer whose lowest digit has lost `dropped` bits.

    On the left, the values for an even modulus and for the next are made one, by the Chinese remainder theorem.
    """
    moduli = np.array(_primes()[:count])
    values = [np.array(_inverses(count)) if is_left else np.ones(count, np.int64)]
    for place in range(1, places):
        values.append((values[-1] << (LIMB_BITS - (dropped if place == 1 else 0))) % moduli)
    table = np.array(values)
    if is_left:
        first, second = moduli[:-1:2], moduli[1::2]
        inverses = np.array([pow(m, -1, n) for m, n in zip(first.tolist(), second.tolist(), strict=True)], np.int64)
        table[:, :-1:2] += first * ((table[:, 1::2] - table[:, :-1:2]) * inverses % second)
        moduli[:-1:2] *= second
    return np.ascontiguousarray(((table + moduli // 2) % moduli - moduli // 2).T[:, :places], np.float64)


@lru_cache(maxsize=1024)
def cofactors(count: int, shift: int, places: int) -> np.ndarray:
    """[place, modulus]: the digits, last first, of the integers nearest to 2^shift × each M / m, and to 2^shift × M."""
    values = (_products()[count] // m for m in (*_primes()[:count], 1))
    scaled = (x << shift if shift >= 0 else (x + (1 << -shift - 1)) >> -shift for x in values)
    return np.array([digits(x, places) for x in scaled], np.float64).T[::-1].copy()
