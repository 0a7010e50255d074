"""Each rule for ranges holds the exact result, and what the worst member makes of it."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from flint import arb, ctx

from nnbounds.arith import directed, intervals
from nnbounds.arith.intervals import Interval
from nnbounds.backends.local_error import LocalError
from nnbounds.backends.ranges import sums
from nnbounds.backends.ranges.elementwise import ELEMENTWISE, literal
from nnbounds.backends.ranges.rounding import converted_constant, inside, nearest, sum_error
from nnbounds.backends.ranges.values import MINUS_INFINITY, PossibleFault, Range
from nnbounds.ir.program import Source
from nnbounds.proof.common.functions import LITERALS, ON_BALLS
from nnbounds.semantics.formats import FLOAT16
from nnbounds.semantics.kernels import PINNED
from nnbounds.semantics.profiles import PORTABLE
from tests.arith.test_intervals import exact
from tests.primitive_calls import binding_of
from tests.worst_members import (
    FUNCTION_PROFILES,
    KEEPING,
    LANDMARKS,
    NUDGE,
    SUMS,
    U,
    function_results,
    results,
    sum_and_error,
    worst,
)

POINTS = np.linspace(0.1, 3, 30)


@pytest.fixture(autouse=True)
def quiet_and_precise():
    with np.errstate(all="ignore"), ctx.workprec(200):
        yield


def point(x):
    return Interval.between(x, x)


def half(op, count=1):
    return binding_of(op, [(np.float16, (1,))] * count)


def assert_within(x, values):
    ends = zip(x.lower.ravel().tolist(), values, x.upper.ravel().tolist(), strict=True)
    assert all(lower <= value <= upper for lower, value, upper in ends)


def test_upper_bounds_on_a_rational_and_on_products_of_short_factors():
    a, b = np.random.default_rng(0).integers(2**26, 2**27, (2, 100)) * 1.0
    assert (exact(directed.product_above(a, b)) >= exact(a) * exact(b)).all()
    assert directed.product_above(5 * 2.0**-1074, 0.5) >= 3 * 2.0**-1074
    assert directed.above(Fraction(1, 3)) >= Fraction(1, 3)


def test_a_quotient_that_rounds_to_a_short_number_is_not_exact():
    a, b = 1 + 2.0**-25, 3 + 2.0**-51
    assert_within(point(a * b) / point(b), [Fraction(a * b) / Fraction(b)])
    assert_within(point(2.0**-1022 * 2.5) / point(2.0**53), [Fraction(5, 2**1076)])


def test_a_pole_inside_an_interval_leaves_no_bound():
    across = Interval.between([-1], [1])
    assert (point([1]) / across).upper == intervals.power(across, point([-2])).upper == np.inf


@pytest.mark.parametrize("op", ["exp", "sin", "pow"])
def test_a_function_of_a_point_is_enclosed(op):
    found = intervals.power(point(POINTS), point(0.3)) if op == "pow" else intervals.function(op, point(POINTS))
    assert_within(found, [arb(x) ** 0.3 if op == "pow" else ON_BALLS[op](arb(x)) for x in POINTS])


def test_literals_and_long_integers_are_enclosed():
    for name, value in LITERALS.items():
        assert_within(literal(binding_of("literal", [], name=name, dtype=np.dtype(float))), [value()])
    whole = np.int64([2**53 + 1, 2**53 + 3])
    assert_within(Range.holding(whole, whole), whole.tolist())


def test_integers_that_wrap_round_are_enclosed():
    x, add = Range.of(point([100])), binding_of("add", [(np.int8, (1,))] * 2)
    with pytest.raises(PossibleFault, match="overflow int8"):
        ELEMENTWISE["add"](add, PINNED.family, x, x)
    assert_within(ELEMENTWISE["add"](replace(add, source=Source("it", "Mod")), PINNED.family, x, x), [200 - 256])


@pytest.mark.parametrize(
    ("row", "column"), [([1] + [2.0**-54] * 2000, 1), ([2.0**-1074] * 40, 0.5), ([2.0**-1074] * 40, 1.5)]
)
def test_the_terms_of_a_product_that_float64_loses_still_count(row, column):
    found = sums.boxed_terms(point([row]), point([[column]]), len(row))
    total = sum(exact(row)) * Fraction(column)
    assert_within(found.exact, [total])
    assert found.size.item() >= total


@pytest.mark.parametrize("order", [1, 2])
def test_the_size_of_a_product_with_any_row_of_a_ball(order):
    scale, shift, w = np.float64([1.1]), np.float64([1e-9]), POINTS[None]
    size = sums.enveloped_size(sums.Envelope(order, scale, shift), point(w), 1)
    assert (exact(size) >= (exact(scale) + exact(shift)) * exact(w)).all()


@pytest.mark.parametrize("profile", [PORTABLE, KEEPING])
def test_a_rounding_of_either_sign(profile):
    for value in (sign * x for x in LANDMARKS[:-2] for sign in (1, -1)):
        found = results(value, profile)
        assert LocalError(profile, FLOAT16).step_error("add").at(np.abs(value * 1.0)) >= worst(value, found)
        for result in found:
            assert_within(nearest(half("add", 2), point(value), profile), [result])


def test_a_fused_multiply_add_is_rounded_once():
    """The product alone would overflow, and the sum cancels most of it."""
    a, b, c = Interval.between([255.875], [256]), point([-300.25]), point([60000])
    found = ELEMENTWISE["fma"](half("fma", 3), PORTABLE, a, b, c)
    ends = [Fraction(x) * Fraction(-300.25) + 60000 for x in (256, 255.875)]
    for result in (y for end in ends for y in results(end, PORTABLE)):
        assert_within(found, [result])
    assert found.upper - found.lower <= ends[1] - ends[0] + 2 * 16


def test_a_value_past_the_largest_float_may_round_further_out_or_overflow():
    assert nearest(half("add", 2), point(65504 + 5), PORTABLE).upper >= 65504 + 8  # in a format of 13 bits
    with pytest.raises(PossibleFault):
        nearest(half("add", 2), point(65520), PORTABLE)
    with pytest.raises(PossibleFault):
        inside(half("sum"), point(65505), FLOAT16, PORTABLE)


def test_a_member_may_skip_the_rounding_of_a_constant():
    cast = binding_of("cast", [(np.float32, (1,))], dtype=FLOAT16.dtype)
    assert_within(converted_constant(cast, Range.of(point([1 + U / 2])), PORTABLE), [1 + U / 2])


@pytest.mark.parametrize("profile", FUNCTION_PROFILES)
def test_a_function_and_the_flushing_of_its_result(profile):
    for value in LANDMARKS[:-3]:
        error = worst(value, function_results(value, "tanh", profile))
        assert LocalError(profile, FLOAT16).step_error("tanh").at(np.float64(value)) >= error


def test_the_exponential_of_a_mask_is_zero():
    assert ELEMENTWISE["exp"](half("exp"), PINNED.family, Range.of(point([0]), np.array([MINUS_INFINITY]))).lower == 0


@pytest.mark.parametrize("name", SUMS)
def test_a_sum(name):
    terms, profile, _, error = sum_and_error(name)
    if math.isfinite(error):
        assert sum_error(half("sum"), len(terms), profile).at(np.abs(terms).sum()) >= error
    else:
        with pytest.raises(PossibleFault):
            summed(terms, profile)


def summed(terms, profile, bias=None):
    binding = binding_of("matmul", [(np.float16, (1, len(terms))), (np.float16, (len(terms), 1))])
    return sums.accumulated(binding, profile, sums.boxed_terms(point([terms]), point([[1]]), len(terms)), bias)


def test_a_positive_term_may_lower_the_sum_that_starts_at_its_bias():
    """The bias need not be a float16. The range is that of the sum less the bias."""
    assert summed([NUDGE], PORTABLE, bias=1 + U / 2).lower <= -U / 2


def test_partial_sums_may_overflow_by_their_roundings_alone():
    with pytest.raises(PossibleFault):
        summed([17] * 11, PORTABLE, bias=65504 - 320)
