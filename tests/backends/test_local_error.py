"""The error of one step is at least that of the worst member, in exact rationals."""

import math
from fractions import Fraction

import numpy as np
import pytest

from nnbounds.arith.intervals import Interval
from nnbounds.backends.local_error import LocalError, SharpError
from nnbounds.semantics.formats import FLOAT16, FLOAT32
from nnbounds.semantics.profiles import PORTABLE, Profile
from tests.worst_members import (
    FUNCTION_PROFILES,
    KEEPING,
    LANDMARKS,
    LEAST,
    NORMAL,
    NUDGE,
    SUMS,
    TRUNCATING,
    U,
    chain,
    covers,
    function_results,
    results,
    sum_and_error,
    worst,
)


def point(middle, radius=0.0):
    return Interval.around(middle, radius)


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("profile", [PORTABLE, KEEPING])
def test_a_rounding_of_any_value_in_an_interval(profile):
    rounding = LocalError(profile, FLOAT16)
    for value in LANDMARKS:
        error = worst(value, results(value, profile))
        for x in (point(value), point(value + NORMAL, NORMAL), point(round(value), abs(value - round(value)))):
            assert covers(rounding.nearest(x).item(), error)
            assert not (error and rounding.holds(x))
            assert not (profile.flush and value < NORMAL) or rounding.flushing(x) >= value


@pytest.mark.parametrize("profile", FUNCTION_PROFILES)
def test_a_function_and_the_flushing_of_its_result(profile):
    for value in LANDMARKS:
        error = worst(value, function_results(value, "tanh", profile))
        assert covers(LocalError(profile, FLOAT16).call("tanh", point(value), point(0)).item(), error)


@pytest.mark.parametrize(
    ("a", "b"),
    [(1 + U, 1 / (1 + U - NUDGE)), (2**14, 2**14 + 16), (65500 / (1 + U + NUDGE) + 15, 1 / (1 + U + NUDGE)), (0, 1e-6)],
    ids=["two ties", "a flushed reciprocal", "rounding up to an overflow", "zero times an overflow"],
)
def test_a_quotient_by_way_of_a_reciprocal(a, b):
    inverses = results(1 / Fraction(b), PORTABLE)
    found = [math.inf] if math.inf in inverses else [y for x in inverses for y in results(Fraction(a) * x, PORTABLE)]
    bound = LocalError(PORTABLE, FLOAT16).quotient(point(a) / point(b), point(a), point(b))
    assert covers(bound.item(), worst(Fraction(a) / Fraction(b), found))


@pytest.mark.parametrize(
    ("value", "read", "flush"), [(1 + 2 * U - NUDGE, 1, True), (NORMAL - NUDGE, 0, True), (0.99 * LEAST, 0, False)]
)
def test_an_operand_that_is_read_in_float16(value, read, flush):
    model = LocalError(Profile(operands="float16", flush=flush), FLOAT32)
    assert min(model.narrowing(point(value)), model.narrowing_error().at(np.array(value))) >= value - read


@pytest.mark.parametrize(
    ("op", "operands"),
    [
        ("sqrt", [(0, 1)]),
        ("log", [(1, 1)]),
        ("div", [(0, 0), (1, 1)]),
        ("pow", [(1, 1), (-2, 0)]),
        ("pow", [(0, 1), (0.5, 0)]),
    ],
)
def test_there_is_no_bound_where_a_member_may_leave_the_domain(op, operands):
    model = LocalError(Profile(reciprocal=False), FLOAT32)
    assert model.step(op, point(0), *(point(*x) for x in operands)) == np.inf


@pytest.mark.parametrize("profile", FUNCTION_PROFILES)
def test_the_sharp_error_of_a_function_is_that_of_the_worst_member(profile):
    for value in LANDMARKS[:-3]:
        error = worst(value, function_results(value, "tanh", profile))
        assert error <= SharpError(profile, FLOAT16).call("tanh", point(value), point(0)).item() <= error + 2 * NORMAL


@pytest.mark.parametrize("name", SUMS)
def test_a_sum(name):
    terms, profile, products, error = sum_and_error(name)
    sizes = np.array(math.fsum(map(abs, terms))), np.array(abs(math.fsum(terms)))
    assert covers(LocalError(profile, FLOAT16).sum(len(terms), *sizes, products).item(), error)


def with_bias(terms, bias, profile=PORTABLE):
    sizes = np.array(math.fsum(map(abs, terms))), np.array(abs(math.fsum(terms)))
    return LocalError(profile, FLOAT16).biased_sum(len(terms), *sizes, point(bias)).item()


@pytest.mark.parametrize(("terms", "bias"), [([1 + U], U), ([U] * 20, 1), ([7], -65504), ([-16], -65504)])
def test_a_sum_that_starts_at_its_bias(terms, bias):
    assert covers(
        with_bias(terms, bias),
        worst(sum(map(Fraction, terms), Fraction(bias)), [chain([bias, *terms], PORTABLE, True)]),
    )


def test_wider_formats_may_carry_the_lowest_float_further_than_its_terms_do():
    """Each addition rounds up from just past a tie, in a format that has one bit fewer than the last."""
    terms, moved = [1 + 2.0**-8, 2.0**-8, 2.0**-8], 0
    for term, spacing in zip(terms, (2, 4, 8), strict=True):
        moved = round((moved + term) / spacing) * spacing
    assert math.inf > with_bias(terms, -65504) >= moved - sum(terms) > 6
    assert with_bias([-1.0], -65504, TRUNCATING) == np.inf
