"""The mean value theorem, in Arb: between any two points of a box, a primitive changes as its slopes allow."""

import operator
from itertools import combinations, product

import pytest
from flint import arb, ctx

from nnbounds.analysis.regions.slopes import SLOPES
from nnbounds.arith.intervals import Interval
from nnbounds.proof.common.functions import ON_BALLS

NARROW = [(0.75, 0.751), (1.5, 1.501), (-3, -2.999)]
CASES = [
    *((op, function, NARROW[:1]) for op, function in ON_BALLS.items()),
    ("neg", operator.neg, NARROW[:1]),
    ("abs", abs, NARROW[2:]),
    ("abs", abs, [(-1, 2)]),
    ("sigmoid", ON_BALLS["sigmoid"], [(-(2.0**-10), 2.0**-10)]),
    *((op, getattr(operator, op), NARROW[:2]) for op in ("add", "sub", "mul", "pow")),
    ("fma", lambda a, b, c: a * b + c, NARROW),
    ("div", operator.truediv, NARROW[:2]),
    ("pow", operator.pow, [NARROW[2], (3, 3)]),
    *((op, getattr(arb, op), box) for op in ("max", "min") for box in (NARROW[:2], NARROW[1:], [(0, 2), (1, 3)])),
]


def ball(x):
    return arb(x.lower.item()).union(arb(x.upper.item()))


@pytest.mark.parametrize(("op", "function", "box"), CASES, ids=[case[0] for case in CASES])
def test_a_change_across_a_box_is_within_its_slopes(op, function, box):
    value, slopes = SLOPES[op](*(Interval.between([lower], [upper]) for lower, upper in box))
    with ctx.workprec(200):
        for start, end in combinations(product(*(map(arb, ends) for ends in box)), 2):
            allowed = sum(ball(slope) * (b - a) for slope, a, b in zip(slopes, start, end, strict=True))
            assert allowed.is_finite() and allowed.overlaps(function(*end) - function(*start))
            assert ball(value).overlaps(function(*start))
