"""Balls with extreme digits, on which one small term of a radius is all that keeps the exact result inside."""

import operator
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from flint import arb, ctx

from nnbounds.arith.balls import algebra, series, tables
from nnbounds.arith.balls.tensor import LIMB_BITS, Balls, number
from tests.arith.test_ball_functions import as_arb, assert_encloses
from tests.ball_samples import HALF, assert_contains, ends, with_digits

H, BASE = HALF, 2 * HALF
EXACTLY = {"add": operator.add, "mul": operator.mul, "maximum": np.maximum, "minimum": np.minimum}
ZERO = number(0)[None]


def around_zero(radius):
    return algebra.widen(ZERO, Balls.exactly(radius))


CASES = {
    "all the digits after the last": ("add", with_digits([1, H, H, H]), ZERO, 1),
    "the third digit of a factor": ("mul", with_digits([1, 0, H, H]), Balls.around_zero([0]), 3),
    "one low product": ("mul", with_digits([H]), with_digits([H, 0, 0, H]), 2),
    "low products in three places": ("mul", with_digits([H]), with_digits([H, 0, 0, H, H, H]), 2),
    "an order that low digits decide": ("maximum", with_digits([1]), with_digits([1, 0, 0, H]), 2),
    "an order that they reverse": ("minimum", with_digits([H, H], -1), with_digits([1, -H, -H], radius=0.2), 1),
    "a gap under its first digit": ("maximum", with_digits([1, -H]), around_zero(0.99), 2),
    "a gap just under the radius": ("maximum", with_digits([2, -H]), around_zero(1.9), 2),
}


@pytest.mark.parametrize("name", CASES)
def test_a_binary_operation(name):
    op, a, b, limbs = CASES[name]
    for x, y in ((a, b), (b, a)):
        assert_contains(getattr(algebra, op)(x, y, limbs), *(EXACTLY[op](*pair) for pair in product(ends(x), ends(y))))


@pytest.mark.parametrize("digits", [[1], [1, 0, 0, 2**14], [1, 0, 0, 0, 1]], ids=str)
@pytest.mark.parametrize("radius", [0, 1, 2.0**-150, 2.0**-300])
def test_the_float_ends_of_a_ball_that_is_nearly_a_float(digits, radius):
    x = with_digits(digits, radius=radius)
    for ball in (x, -x):
        (lower, upper), (below, above) = ball.intervals()[0], ball.bounds().outward()
        assert below.item() <= lower and upper <= above.item()


@pytest.mark.parametrize("radius", [0.3, 0.45])
def test_the_reciprocal_of_a_wide_ball(radius):
    x = with_digits([1], radius=radius)
    assert_contains(algebra.reciprocal(x, 3), *(1 / end for end in ends(x)))


def test_the_reciprocal_of_a_ball_that_nearly_holds_zero_is_unbounded():
    assert algebra.reciprocal(with_digits([1], radius=0.9), 3).intervals() == [None]


def test_the_floor_of_a_ball_that_just_reaches_the_next_integer():
    x = with_digits([5, H, H], radius=0.5)
    assert_contains(algebra.floor(x, 3), *(end // 1 for end in ends(x)))


def test_the_exponential_of_a_ball_that_is_only_partly_far_under_zero():
    x = with_digits([-4500], radius=4500)
    assert_encloses(series.exp(x, 3), arb.exp, *ends(x))


@pytest.mark.parametrize("limbs", [4, 9])
def test_erf_where_it_is_taken_for_one(limbs):
    reach = series.erf_reach(limbs)
    for x in (Balls.exactly(reach + np.arange(-1.0, 2)), with_digits([reach, H - 2**14], radius=0.5)):
        assert_encloses(series.erf(x, limbs), arb.erf, *ends(x))


def test_a_table_allows_for_its_polynomials_and_for_horners_rule_at_once():
    """Any function within 3 last places of these random polynomials must be enclosed."""
    rng, rows, terms = np.random.default_rng(0), 1500, 8
    digits = np.zeros((rows + 2, 2 * terms + 3), np.float32)
    digits[:, 1 : 2 * terms : 2] = rng.integers(-H, H, (rows + 2, terms))
    table = tables.Table(digits, np.ones(rows + 2, np.float32), np.zeros(terms, np.int32), 2, False, 0, 0, number(1))
    t = Fraction(H - 12345, BASE) + Fraction(H, BASE**2)
    values = np.zeros(rows - 1, object)
    for coefficient in digits[1:rows, 1 : 2 * terms : 2].astype(int).astype(object).T:
        values = values * t + coefficient * Fraction(1, BASE)
    result = table(Balls.exactly(np.arange(1, rows) + float(t)))
    assert_contains(result, values - Fraction(3, BASE), values + Fraction(3, BASE))


def test_the_slopes_of_a_table_hold_within_a_step_of_each_row():
    exp, erf = tables.exp_table(3), tables.erf_table(3)
    with ctx.workprec(100):
        for row in range(0, len(exp.slope), 50):
            assert exp.slope[row].item() > arb(2).log() / 128 * arb(2) ** (arb(exp.first + row + 1) / 128)
        for row in range(0, len(erf.slope), 10):
            nearest = as_arb(Fraction(max(row - 1, 0), 128))
            assert erf.slope[row].item() > 2 / arb.pi().sqrt() * (-nearest * nearest).exp() / 128


@pytest.mark.parametrize("limbs", [2, 4, 7])
def test_the_largest_values_of_exps_table(limbs):
    x = Balls.exactly((np.arange(-9, 0) + (LIMB_BITS - 2) * 128 + 0.4999) * np.log(2) / 128)
    assert_encloses(tables.exp_table(limbs)(x), arb.exp, ends(x)[0])
