"""The maximum or minimum of many balls and one limit that few of them come near, as saturation has."""

import numpy as np

from nnbounds.arith.balls import algebra
from nnbounds.arith.balls.tensor import LIMB_BITS, RADIUS_EXPONENT, SCALE, Balls

_LEAST_SIZE = 4096
_LARGEST_SHARE = 1 / 16
"""Of elements near the limit. With more, picking them out costs more than it saves."""
_SCALES = 100 // LIMB_BITS
"""Within ± this, a digit times its place is a normal float32."""


def maximum(x: Balls, limit: Balls, limbs: int) -> Balls:
    return _limited(x, limit, 1) or algebra.maximum(x, limit, limbs)


def minimum(x: Balls, limit: Balls, limbs: int) -> Balls:
    return _limited(x, limit, -1) or algebra.minimum(x, limit, limbs)


def _limited(x: Balls, limit: Balls, sign: int) -> Balls | None:
    """An element that is clear of the limit is its own result. None if that would not pay."""
    if limit.size != 1 or x.size < _LEAST_SIZE or len(limit.shape) > len(x.shape):
        return None
    near = np.flatnonzero(~clear_of(x, limit, sign))
    if not 0 < len(near) <= _LARGEST_SHARE * x.size:
        return None if len(near) else x
    result = Balls.uninitialised(x.shape, x.limbs)
    result.planes[...] = x.planes
    flat, operation = result.reshape((-1,)), algebra.maximum if sign > 0 else algebra.minimum
    flat.planes[:, near] = operation(flat[near], limit.reshape((1,)), x.limbs).planes
    return result


def clear_of(x: Balls, limit: Balls, sign: int) -> np.ndarray:
    """Where sign × x ≥ sign × limit for all reals in both, as far as x's leading digit d tells.

    With p the place of d, the other digits come to under 0.51 p. A radius m × 2^e has m < 2.01, so it is under 0.26 p
    if 2^(e + 3) ≤ p. Then sign × x > (sign × d − 1) p, and float32 computes that exactly.
    """
    lower, upper = limit.bounds().outward()
    scale = x.planes[SCALE]
    held = np.clip(scale, -_SCALES, _SCALES)
    bits = held * np.float32(LIMB_BITS)
    place = ((bits.astype(np.int32) + 127) << 23).view(np.float32)
    edge = (x.leading_digit() - np.float32(sign)) * place
    clear = edge >= np.float64(upper.item()) if sign > 0 else edge <= np.float64(lower.item())
    return np.asarray(clear & (held == scale) & (x.planes[RADIUS_EXPONENT] <= bits - 3))
