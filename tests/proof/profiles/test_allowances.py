"""The checker allows each step at least the error of the worst member, in exact rationals."""

import math

import numpy as np
import pytest

from nnbounds.proof.profiles import rules
from nnbounds.proof.profiles.allowances import Allowances
from nnbounds.proof.profiles.forms import Form, NoAffineForm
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
    U,
    function_results,
    nearest,
    results,
    sum_and_error,
    worst,
)

point = Form.around


def allowance(rule, *operands):
    try:
        return rule(*operands).item()
    except NoAffineForm:
        return math.inf


@pytest.mark.parametrize("profile", [PORTABLE, KEEPING])
def test_a_rounding(profile):
    allowed = Allowances(profile, FLOAT16)
    for value in LANDMARKS:
        error = worst(value, results(value, profile))
        assert allowance(allowed.rounding, point(value)) >= error
        assert allowance(allowed.rounding_of, np.float64(value), np.float64(nearest(value))) >= error


def test_a_sum_with_a_known_float_may_be_flushed():
    assert Allowances(PORTABLE, FLOAT16).addition(point(NORMAL - LEAST), point(NORMAL), point(-LEAST)) >= NORMAL - LEAST


@pytest.mark.parametrize("profile", FUNCTION_PROFILES)
def test_a_function_and_the_flushing_of_its_result(profile):
    for value in LANDMARKS:
        error = worst(value, function_results(value, "tanh", profile))
        assert allowance(Allowances(profile, FLOAT16).function, "tanh", point(value)) >= error


@pytest.mark.parametrize(("value", "read"), [(1 + 2 * U - NUDGE, 1), (NORMAL - LEAST, 0)])
def test_an_operand_that_is_read_in_float16(value, read):
    assert Allowances(Profile(operands="float16"), FLOAT32).narrowing(point(value)) >= value - read


@pytest.mark.parametrize("name", SUMS)
def test_a_sum(name):
    terms, profile, products, error = sum_and_error(name)
    sizes = np.array(math.fsum(map(abs, terms))), np.array(abs(math.fsum(terms)))
    assert allowance(Allowances(profile, FLOAT16).summation, len(terms), *sizes, products) >= error


def test_an_integer_that_float64_cannot_hold_is_not_taken_for_its_neighbour():
    assert rules._from_integers(Allowances(PORTABLE, FLOAT32), np.int64([2**60 + 1])).upper.item() >= 2**60 + 1
