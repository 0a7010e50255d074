import operator
from fractions import Fraction

import numpy as np
import pytest
from flint import arb, ctx

from nnbounds.backends.linearised import upward
from nnbounds.backends.linearised.intervals import Interval, exp_above
from tests.arith.test_rational_enclosures import ball

exact = np.vectorize(Fraction, otypes=[object])


def sizes(seed, *shape):
    """Near 1, where rounding matters, or so small that products underflow."""
    rng = np.random.default_rng(seed)
    return np.ldexp(rng.random(shape), rng.choice([0, 0, 0, -30, 30, -540, -1060], shape))


def test_upward_arithmetic_is_never_under_the_exact_result():
    a, b, c = (sizes(seed, 20, 20) for seed in range(3))
    assert (exact(upward.plus(a, b, c)) >= exact(a) + exact(b) + exact(c)).all()
    assert (exact(upward.times(a, b, c)) >= exact(a) * exact(b) * exact(c)).all()
    assert (exact(upward.over(a, b + 1)) >= exact(a) / exact(b + 1)).all()
    assert (exact(upward.above(a - b)) >= exact(a) - exact(b)).all()
    assert (exact(upward.dot(a, b)) >= exact(a) @ exact(b)).all()
    assert (exact(upward.row_sums(a)) >= exact(a).sum(-1, keepdims=True)).all()


@pytest.mark.parametrize("unit", [2.0**-53, 2.0**-24, 2.0**-8])
@pytest.mark.parametrize("count", [0, 1, 3, 1536])
def test_growth_is_just_above_the_power(unit, count):
    power = (1 + Fraction(unit)) ** count - 1
    assert power <= Fraction(float(upward.growth(unit, count))) <= power * Fraction(102, 100)


@pytest.mark.parametrize("operation", [operator.add, operator.sub, operator.mul])
@pytest.mark.parametrize("width", [0.0, 1.0])
def test_intervals_hold_the_exact_results_at_their_ends(operation, width):
    a, b = (Interval.around(sizes(seed, 200) - sizes(seed + 2, 200), width * sizes(seed + 4, 200)) for seed in (0, 1))
    result = operation(a, b)
    for x in (exact(a.middle) - exact(a.radius), exact(a.middle) + exact(a.radius)):
        for y in (exact(b.middle) - exact(b.radius), exact(b.middle) + exact(b.radius)):
            assert (abs(operation(x, y) - exact(result.middle)) <= exact(result.radius)).all()


def test_every_term_that_a_sum_absorbs_is_put_back():
    row = np.array([1.0] + [2.0**-53] * 40)
    rows = np.tile(row[:, None], 2).T  # NumPy adds these in a chain
    for total in (upward.plus(*row), upward.row_sums(rows)[0, 0], upward.running_sums(rows)[0, -1]):
        assert Fraction(float(total)) >= sum(exact(row))


def test_a_result_that_underflows_or_has_no_value_is_not_taken_for_zero():
    tiny = np.full((1, 1), 2.0**-600)
    assert upward.dot(tiny, tiny) > 0 and upward.over(tiny, 1 / tiny) > 0
    assert upward.over(1.0, -1.0) == upward.or_infinite(np.nan) == np.inf


def ends(x):
    return exact(x.middle) - exact(x.radius), exact(x.middle) + exact(x.radius)


def test_the_ends_and_sizes_of_an_interval_are_rounded_outward():
    x, more = Interval.around(sizes(0, 200) - sizes(1, 200), sizes(2, 200)), sizes(3, 200)
    lower, upper = ends(x)
    assert (exact(x.lower) <= lower).all() and (upper <= exact(x.upper)).all()
    assert (exact(x.least_size) <= np.maximum(np.maximum(lower, -upper), 0)).all()
    assert (exact(x.size) >= np.maximum(-lower, upper)).all()
    assert (ends(x.widened(more))[1] >= upper + exact(more)).all()


def test_an_interval_between_two_floats_holds_both():
    near = sizes(0, 200)
    for first, last in ((-near, sizes(1, 200)), (near, np.nextafter(near, np.inf))):
        lower, upper = ends(Interval.between(first, last))
        assert (lower <= exact(first)).all() and (exact(last) <= upper).all()


@pytest.mark.parametrize("width", [0.0, 0.5])
def test_a_reciprocal_holds_that_of_each_end(width):
    x = Interval.around(1 + sizes(0, 50), width)
    lower, upper = ends(x.reciprocal())
    assert all(((lower <= 1 / end) & (1 / end <= upper)).all() for end in ends(x))


def test_the_exponential_of_a_point_is_enclosed():
    points = np.linspace(-3, 3, 40)
    bounds = zip(points, *ends(Interval.around(points).increasing("exp")), exp_above(points), strict=True)
    with ctx.workprec(200):
        for x, lower, upper, above in bounds:
            assert ball(lower) < arb(x).exp() < ball(min(upper, Fraction(above)))
