"""Taylor's formulas hold in Arb over wide intervals, on which the curvature changes much."""

import operator
from itertools import product

import numpy as np
import pytest
from flint import arb, ctx

from nnbounds.arith.intervals import Interval
from nnbounds.backends.linearised.bounded import Bounded
from nnbounds.backends.linearised.elementwise import TAYLOR
from nnbounds.proof.common.functions import ON_BALLS

IN_ARB = {**ON_BALLS, "abs": abs, "max": arb.max, "mul": operator.mul, "div": operator.truediv, "pow": operator.pow}
IN_ARB["fma"] = lambda a, b, c: a * b + c
CASES = [
    *((op, [(1, 0, 0.5)]) for op in ON_BALLS),
    *((op, [(0.75, 0.25, 2.0**-10)]) for op in ON_BALLS),
    ("erf", [(0, 0, 2.0**-60)]),
    ("fma", [(1, 0, 0.5), (0.75, 0, 0.125), (-2, 0, 0.25)]),
    ("abs", [(0.25, 0, 1)]),
    *((op, [(1, 0, 0.5), (0.75, 0, 0.125)]) for op in ("max", "mul", "div")),
    ("pow", [(1, 0, 0.5), (3, 0, 0)]),
    ("pow", [(1, 0, 0.125), (-2, 0, 0)]),
    ("pow", [(2, 0, 0.5), (0.5, 0, 0)]),
    ("pow", [(2, 0, 0), (0.5, 0, 0.5)]),
    ("pow", [(1, 0, 2.0**-6), (1, 0, 2.0**-6)]),
]
"""Each operand's real value, how far that is uncertain, and its error."""


def ball(x):
    return arb(x.lower.item()).union(arb(x.upper.item()))


@pytest.mark.parametrize(("op", "operands"), CASES, ids=str)
def test_the_change_of_a_function_is_within_its_expansion(op, operands):
    function = IN_ARB[op]
    with ctx.workprec(200):
        value = function(*(arb(middle, radius) if radius else arb(middle) for middle, radius, _ in operands))
        value = Interval.around(float(value.mid()), float(value.rad()) + 1e-15)
        taylor = TAYLOR[op](value, *(Bounded(Interval.around(x, r), np.array(float(e))) for x, r, e in operands))
        assert taylor.smooth
        for reals in product(*({x - radius, x + radius} for x, radius, _ in operands)):
            for errors in product(*({-error, error / 4, error} for _, _, error in operands)):
                change = function(*(arb(x) + d for x, d in zip(reals, errors, strict=True))) - function(
                    *map(arb, reals)
                )
                first = sum(ball(slope) * d for slope, d in zip(taylor.slopes, errors, strict=True))
                second = sum(ball(h) * errors[i] * errors[j] for (i, j), h in taylor.curvatures.items())
                assert (first + second).is_finite() and change.overlaps(first + second)
