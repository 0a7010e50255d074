import operator
from fractions import Fraction

import numpy as np
import pytest
from flint import arb, ctx

from nnbounds.arith import directed
from nnbounds.arith.intervals import ONE, Interval, exp_above, function
from tests.arith.test_rational_enclosures import ball

exact = np.vectorize(Fraction, otypes=[object])


def sizes(seed, *shape):
    """Near 1, where rounding matters, or so small that products underflow."""
    rng = np.random.default_rng(seed)
    return np.ldexp(rng.random(shape), rng.choice([0, 0, 0, -30, 30, -540, -1060], shape))


def test_upward_arithmetic_is_never_under_the_exact_result():
    a, b, c = (sizes(seed, 20, 20) for seed in range(3))
    assert (exact(directed.plus(a, b, c)) >= exact(a) + exact(b) + exact(c)).all()
    assert (exact(directed.times(a, b, c)) >= exact(a) * exact(b) * exact(c)).all()
    assert (exact(directed.over(a, b + 1)) >= exact(a) / exact(b + 1)).all()
    assert (exact(directed.dot(a, b, direction=-1)) <= exact(a) @ exact(b)).all()
    assert (exact(directed.dot(a, b)) >= exact(a) @ exact(b)).all()
    assert (exact(directed.row_sums(a)) >= exact(a).sum(-1, keepdims=True)).all()


@pytest.mark.parametrize("unit", [2.0**-53, 2.0**-24, 2.0**-8])
@pytest.mark.parametrize("count", [0, 1, 3, 1536])
def test_growth_is_just_above_the_power(unit, count):
    power = (1 + Fraction(unit)) ** count - 1
    assert power <= Fraction(float(directed.growth(unit, count))) <= power * Fraction(102, 100)


@pytest.mark.parametrize("operation", [operator.add, operator.sub, operator.mul])
@pytest.mark.parametrize("width", [0.0, 1.0])
def test_intervals_hold_the_exact_results_at_their_ends(operation, width):
    a, b = (Interval.around(sizes(seed, 200) - sizes(seed + 2, 200), width * sizes(seed + 4, 200)) for seed in (0, 1))
    result = operation(a, b)
    corners = [operation(x, y) for x in ends(a) for y in ends(b)]
    assert (exact(result.lower) <= np.minimum.reduce(corners)).all()
    assert (np.maximum.reduce(corners) <= exact(result.upper)).all()


def test_a_directed_sum_is_the_nearest_float_on_its_side():
    a, b = sizes(0, 400) - sizes(1, 400), sizes(2, 400) - sizes(3, 400)
    total, above, below = exact(a) + exact(b), directed.sum_above(a, b), directed.sum_below(a, b)
    assert ((exact(directed.down(above)) < total) & (total <= exact(above))).all()
    assert ((exact(below) <= total) & (total < exact(directed.up(below)))).all()


@np.errstate(all="ignore")
def test_an_end_that_overflows_bounds_nothing_and_the_other_stays_finite():
    most = np.finfo(float).max
    huge, unbounded = Interval.point([most]), Interval.between([1], [np.inf])
    for x in (huge + huge, huge * Interval.point([2]), huge * huge, huge / Interval.point([0.5]), -(-huge - huge)):
        assert (x.lower, x.upper) == (most, np.inf)
    assert (Interval.point([0]) * unbounded).mag == 0 and (Interval.between([0], [1]) * unbounded).upper == np.inf
    assert np.isnan((Interval.between([0], [1]) * Interval.point([np.nan])).mag)


@np.errstate(all="ignore")
def test_a_mask_stays_exact():
    for mask in (Interval.point([np.finfo(np.float32).min]), Interval.point([np.finfo(float).min])):
        for x in (mask * Interval.between([0], [1]), mask + Interval.between([0], [1]), mask.widened(np.zeros(1))):
            assert x.lower == mask.lower
    assert Interval.point([-np.inf]).widened(1.0).upper == -np.inf


def test_every_term_that_a_sum_absorbs_is_put_back():
    row = np.array([1.0] + [2.0**-53] * 40)
    rows = np.tile(row[:, None], 2).T  # NumPy adds these in a chain
    for total in (directed.plus(*row), directed.row_sums(rows)[0, 0], directed.running_sums(rows)[0, -1]):
        assert Fraction(float(total)) >= sum(exact(row))


def test_a_result_that_underflows_or_has_no_value_is_not_taken_for_zero():
    tiny = np.full((1, 1), 2.0**-600)
    assert directed.dot(tiny, tiny) > 0 and directed.over(tiny, 1 / tiny) > 0
    assert directed.over(1.0, -1.0) == directed.or_infinite(np.nan) == np.inf


def ends(x):
    return exact(x.lower), exact(x.upper)


def test_an_interval_around_a_point_is_rounded_outward():
    middle, radius, other = sizes(0, 200) - sizes(1, 200), sizes(2, 200), sizes(3, 200)
    x = Interval.around(middle, radius)
    lower, upper = ends(x)
    assert (lower <= exact(middle) - exact(radius)).all() and (exact(middle) + exact(radius) <= upper).all()
    assert (exact(x.mig) == np.maximum(np.maximum(lower, -upper), 0)).all()
    assert (exact(x.mag) == np.maximum(-lower, upper)).all()
    for y in (x, Interval.point(middle)):
        assert all((exact(y.distance_from(other)) >= abs(end - exact(other))).all() for end in ends(y))


@pytest.mark.parametrize("exponent", [-3, -2, 0, 1, 2, 5])
def test_a_whole_power_holds_that_of_each_end(exponent):
    x = Interval.around(np.linspace(-3.3, 3.3, 12), 0.1)
    lower, upper = ends(x.power(exponent))
    assert all(((lower <= end**exponent) & (end**exponent <= upper)).all() for end in ends(x))
    assert Interval.between(-1, 2).squared().lower == 0


@pytest.mark.parametrize("width", [0.0, 0.5])
def test_a_reciprocal_holds_that_of_each_end(width):
    x = Interval.around(1 + sizes(0, 50), width)
    lower, upper = ends(ONE / x)
    assert all(((lower <= 1 / end) & (1 / end <= upper)).all() for end in ends(x))


def test_the_exponential_of_a_point_is_enclosed():
    points = np.linspace(-3, 3, 40)
    bounds = zip(points, *ends(function("exp", Interval.point(points))), exp_above(points), strict=True)
    with ctx.workprec(200):
        for x, lower, upper, above in bounds:
            assert ball(lower) < arb(x).exp() < ball(min(upper, Fraction(above)))
