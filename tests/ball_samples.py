"""Random balls, and rationals inside them."""

from fractions import Fraction

import numpy as np

from nnbounds.arith.balls.tensor import DIGITS, LIMB_BITS, NONE, Balls

HALF = 1 << (LIMB_BITS - 1)
WIDTHS = ("exact", "narrow", "wide")


def draw(rng, shape, limbs, width="exact", binades=(-6, 4)):
    """Balls of size about 2^e, for e in `binades`. Many digits are 0 or as large as they may be."""
    digits = rng.integers(-HALF, HALF + 1, (limbs, *shape))
    style = rng.integers(0, 6, shape)
    digits = np.select([style == 0, style == 1, style == 2], [HALF, -HALF, 0], digits)
    binade = rng.integers(*binades, shape)
    scale, bits = np.divmod(binade, LIMB_BITS)
    digits[0] = np.minimum(rng.integers(1 << bits, 2 << bits), HALF) * rng.choice([-1, 1], shape)
    planes = np.zeros((DIGITS + limbs, *shape), np.float32)
    planes[1], planes[2], planes[DIGITS:] = NONE, scale, digits
    if width != "exact":
        below = rng.integers(-1, 14, shape) if width == "wide" else LIMB_BITS * (limbs - 1) - rng.integers(0, 9, shape)
        planes[0], planes[1] = rng.uniform(1, 2, shape), binade - below
    return Balls(planes)


def with_digits(digits, scale=0, radius=0):
    """A row of one ball."""
    significand, exponent = np.frexp(radius)
    return Balls(np.float32([2 * significand, exponent - 1 if radius else NONE, scale, *digits])[:, None])


def ends(x):
    """The lower and upper ends, as arrays of fractions."""
    both = np.array(x.intervals(), object).reshape(*x.shape, 2)
    return both[..., 0], both[..., 1]


def points(rng, x):
    """Tensors of rationals in the balls: all lower ends, all upper ends, a mix of ends, and inner points."""
    lower, upper = ends(x)
    if x.is_exact():
        return [lower] * 4
    inner = lower + (upper - lower) * rng.integers(0, 65, x.shape).astype(object) * Fraction(1, 64)
    return [lower, upper, np.where(rng.random(x.shape) < 0.5, lower, upper), np.asarray(inner, object)]


def assert_well_formed(x):
    radius, exponent, scale, *digits = x.planes.reshape(len(x.planes), -1)
    digits = np.array(digits)
    assert ((radius >= 0) & (radius <= 2) & ((radius == 0) == (exponent == NONE))).all()
    assert ((np.abs(digits) <= HALF) & (digits == np.rint(digits))).all()
    assert ((digits[0] == 0) == (scale == NONE)).all()
    assert not digits[:, digits[0] == 0].any()


def bounded_intervals(x):
    """None stands for a ball of all reals. That contains anything, so a test needs some ball that is not."""
    assert_well_formed(x)
    intervals = x.intervals()
    assert any(intervals) or not intervals, "no ball is bounded"
    return intervals


def assert_contains(x, *tensors):
    intervals = bounded_intervals(x)
    for values in tensors:
        assert np.shape(values) == x.shape
        for at, (interval, value) in enumerate(zip(intervals, np.ravel(values), strict=True)):
            assert interval is None or interval[0] <= value <= interval[1], f"element {at} is outside"


def assert_narrow(x, sizes, limbs, lost_bits=4):
    """No ball is wider than its size, times the precision of `limbs`, times 2^lost_bits."""
    precision = Fraction(2) ** (lost_bits - LIMB_BITS * (limbs - 1))
    sizes = np.broadcast_to(np.asarray(sizes, object), x.shape).ravel()
    for at, (interval, size) in enumerate(zip(x.intervals(), sizes, strict=True)):
        assert interval is not None, f"element {at} is unbounded"
        assert interval[1] - interval[0] <= abs(size) * precision, f"element {at} is too wide"
