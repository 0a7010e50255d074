"""Replaying a product on a tensor core, with integer exponents and significands. Floats are held in float64 arrays."""

import numpy as np

from nnbounds.proof.common.rounding import on_grid
from nnbounds.semantics.formats import FLOAT32, Format
from nnbounds.semantics.tensor_cores import TensorCore

_OF_ZERO = -1000
"""Below every exponent of a product that is not zero, even with another factor's added."""


def tensor_core_product(core: TensorCore, a: np.ndarray, b: np.ndarray, total: np.ndarray) -> np.ndarray:
    """total + a @ b. `total` has the result's shape."""
    with np.errstate(all="ignore"):
        a, b = _operand(core, a), _operand(core, b)
        for first in range(0, a.shape[-1], core.block):
            block = slice(first, first + core.block)
            total = _after_block(core, total, a[..., :, block], b[..., block, :])
    return total


def _half_away(x: np.ndarray) -> np.ndarray:
    """Adding the half to a scaled float32 is exact, unless that is so small that the floor is 0 either way."""
    return np.asarray(np.copysign(np.floor(np.abs(x) + 0.5), x))


def _operand(core: TensorCore, x: np.ndarray) -> np.ndarray:
    return _overflowed(on_grid(x, core.format, _half_away if core.ties == "away" else np.rint), core.format)


def _overflowed(x: np.ndarray, format: Format) -> np.ndarray:
    return np.where(np.abs(x) > format.largest, np.copysign(np.inf, x), x)


def _parts(x: np.ndarray, format: Format, fraction_bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Integers m and e with x = m × 2^(e − fraction_bits). An infinity or a NaN counts as 0."""
    finite = np.where(np.isfinite(x), x, 0.0)
    exponent = np.maximum(np.frexp(finite)[1] - 1, format.min_exponent)
    return np.ldexp(finite, fraction_bits - exponent).astype(np.int64), np.where(finite == 0, _OF_ZERO, exponent)


def _after_block(core: TensorCore, total: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Every term gets `wide` fraction bits, and its size is then shifted right. No integer reaches 2^49."""
    wide, own = max(core.fraction_bits, FLOAT32.precision - 1), core.format.precision - 1
    (a_digits, a_exponent), (b_digits, b_exponent) = _parts(a, core.format, wide - own), _parts(b, core.format, own)
    places = [(np.s_[..., :, k : k + 1], np.s_[..., k : k + 1, :]) for k in range(a.shape[-1])]
    total_digits, total_exponent = _parts(total, FLOAT32, wide)
    top = total_exponent
    for i, j in places:
        top = np.maximum(top, a_exponent[i] + b_exponent[j])
    last_kept = top + (wide - core.fraction_bits)

    def aligned(digits: np.ndarray, exponent: np.ndarray) -> np.ndarray:
        return np.asarray(np.sign(digits) * (np.abs(digits) >> np.minimum(last_kept - exponent, 63)))

    count = aligned(total_digits, total_exponent)
    for i, j in places:
        count += aligned(a_digits[i] * b_digits[j], a_exponent[i] + b_exponent[j])
    exact = np.ldexp(count.astype(np.float64), top - core.fraction_bits)
    result = _overflowed(on_grid(exact, FLOAT32, np.trunc), FLOAT32) + 0.0
    if all(np.isfinite(x).all() for x in (total, a, b)):
        return result
    plain = sum((a[i] * b[j] for i, j in places), total)  # whose finite terms cannot overflow float64
    return np.where(np.isfinite(plain), result, plain)
