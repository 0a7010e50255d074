"""The product of sliced matrices by 16-bit residues: see kernels/ball_residues.hpp."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from nnbounds import _kernels
from nnbounds.arith.balls.slices import Sliced, spread
from nnbounds.arith.balls.tensor import LIMB_BITS, Balls
from nnbounds.arith.native import empty

MAX_DEPTH = 2**16
"""Keeps the leading digit of the moduli's product under 2^29."""
_BASE = 1 << LIMB_BITS


@dataclass(frozen=True, eq=False)
class _Basis:
    """The tables of `ResidueProduct` in kernels/interface.hpp."""

    modulus: np.ndarray
    a_factors: np.ndarray
    b_factors: np.ndarray
    cofactors: np.ndarray


@cache
def _moduli() -> list[int]:
    """The largest primes under 2^12."""
    return [n for n in range(4095, 2048, -2) if all(n % d for d in range(3, 64, 2))][: _kernels.MAX_MODULI]


def centred(value: int, modulus: int) -> int:
    return (value + modulus // 2) % modulus - modulus // 2


def digits(value: int, places: int) -> list[int]:
    """Leading digit first. That one takes whatever is left."""
    found = []
    for _ in range(places - 1):
        found.append(centred(value, _BASE))
        value = (value - found[-1]) // _BASE
    return [value, *reversed(found)]


@cache
def _basis(a_count: int, b_count: int, depth: int) -> _Basis | None:
    """None if the moduli are too few. `count` slices make an integer of at most (BASE/2) Σ BASE^i."""
    largest = depth * math.prod(_BASE // 2 * (_BASE**count - 1) // (_BASE - 1) for count in (a_count, b_count))
    moduli, product = [], 1
    for modulus in _moduli():
        moduli.append(modulus)
        product *= modulus
        if product >= 4 * largest:
            break
    else:
        return None

    def factors(count: int, modulus: int, scale: int) -> list[int]:
        return [centred(scale * pow(_BASE, place, modulus), modulus) for place in reversed(range(count))]

    cofactors = [digits(product // m, a_count + b_count + 1) for m in (*moduli, 1)]
    return _Basis(
        np.array([moduli, [1 / m for m in moduli]], np.float64),
        np.array([factors(a_count, m, pow(product // m, -1, m)) for m in moduli], np.float64),
        np.array([factors(b_count, m, 1) for m in moduli], np.float64),
        np.array(cofactors, np.float64).T.copy(),
    )


def try_multiply(a: Sliced, b: Sliced, out: Balls) -> bool:
    """False, with nothing done, if the processor or the sizes do not allow it."""
    count, batch, rows, depth = a.digits.shape
    padded = -(-depth // 32) * 32
    basis = _basis(count, len(b.digits), padded) if _kernels.has_residues() and depth <= MAX_DEPTH else None
    if basis is None:
        return False
    # Rows a multiple of 1 kB apart would fall in the same few cache sets.
    room = empty((basis.modulus.shape[1], batch, rows, padded + (0 if padded % 512 else 32)), np.int16)
    # Digits far below the radius are not worth computing.
    cofactors = basis.cofactors if b.radii is None else basis.cofactors[: count + 2]
    tables = basis.modulus, basis.a_factors, basis.b_factors, cofactors
    _kernels.multiply_by_residues(a.digits, b.digits, *tables, room, a.summary, b.summary, spread(a, b), out.planes)
    return True
