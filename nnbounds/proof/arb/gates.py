"""Cosines, and errors beside the size of their rows. A row pairs what was computed with the real values."""

from collections.abc import Sequence
from functools import reduce

from flint import arb

from nnbounds.certificate.claims import HARMLESS_RATIO, MASK_LEVEL
from nnbounds.proof.arb import scalars
from nnbounds.proof.arb.scalars import Answer, Real, every, less, negation, some

Pairs = Sequence[tuple[Real, Real]]


def _finite_pairs(row: Pairs) -> tuple[Answer, list[tuple[arb, arb]]]:
    """Whether every other pair is of equal infinities, and the pairs of finite values."""
    finite = [(f, r) for f, r in row if isinstance(f, arb) and isinstance(r, arb)]
    others = ((f, r) for f, r in row if not (isinstance(f, arb) and isinstance(r, arb)))
    return every(False if scalars.is_undefined(f) else scalars.equal(f, r) for f, r in others), finite


def _is_zero(values: Sequence[arb]) -> Answer:
    return every(scalars.equal(x, arb(0)) for x in values)


def cosine_is_at_least(row: Pairs, least: float) -> Answer:
    """For 0 < least. Equal infinities are left out, and two rows of zeros have the cosine 1."""
    matched, pairs = _finite_pairs(row)
    if not matched:
        return matched
    dot, ff, rr = (sum((pair[i] * pair[j] for pair in pairs), arb(0)) for i, j in ((0, 1), (0, 0), (1, 1)))
    near = every((less(arb(0), dot), negation(less(dot * dot, arb(least) * arb(least) * ff * rr))))
    return some((near, _is_zero([x for pair in pairs for x in pair])))


def cosine_holds_between(lower: Pairs, upper: Pairs, least: float) -> bool:
    """Whether the cosine is at least `least` for every row between two others.

    A ball of radius e around r is seen from 0 under an angle whose sine is e / |r|. So e² ≤ (1 − least²) |r|² will do.
    """
    (low_matched, lows), (high_matched, highs) = _finite_pairs(lower), _finite_pairs(upper)
    if not (low_matched and high_matched):
        return False
    distances = (abs(low - r).max(abs(high - r)) for (low, r), (high, _) in zip(lows, highs, strict=True))
    ee, rr = sum((e * e for e in distances), arb(0)), sum((r * r for _, r in lows), arb(0))
    return bool(ee <= (1 - arb(least) * arb(least)) * rr)


def errors_are_small(group: Pairs, exactly: bool) -> Answer:
    """Whether each error is at most 1 / HARMLESS_RATIO of its real value, or of the largest that is no mask."""
    matched, pairs = _finite_pairs(group)
    if not matched:
        return matched
    if exactly:
        return every(scalars.equal(f, r) for f, r in pairs)
    sizes = (scalars.select(less(arb(MASK_LEVEL), r), abs(r), arb(0)) for _, r in pairs)
    zero: Real = arb(0)
    largest = reduce(scalars.maximum, sizes, zero)
    return every(negation(less(scalars.maximum(largest, abs(r)), abs(f - r) * HARMLESS_RATIO)) for f, r in pairs)
