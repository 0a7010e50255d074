"""Each part of a bound over a box holds at its own worst case, in exact rationals."""

import math
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import TensorProto

from nnbounds.analysis.regions import box_errors, subdivide
from nnbounds.analysis.regions.slopes import SLOPES
from nnbounds.arith.intervals import Interval
from nnbounds.backends.linear_bounds.errors import row_error
from nnbounds.backends.linear_bounds.terms import Step
from nnbounds.backends.local_error import SharpError
from nnbounds.certificate.claims import Tolerance
from nnbounds.semantics.formats import FLOAT16, FLOAT64, Arithmetic
from nnbounds.semantics.kernels import PINNED
from nnbounds.semantics.profiles import PORTABLE, Profile
from tests.arith.test_intervals import exact
from tests.backends.test_range_rules import assert_within, half, point
from tests.engine.profiles.test_linearise import Case
from tests.onnx_models import ModelBuilder
from tests.primitive_calls import binding_of
from tests.worst_members import (
    KEEPING,
    LANDMARKS,
    LEAST,
    NORMAL,
    NUDGE,
    U,
    chain,
    covers,
    function_results,
    results,
    worst,
)


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def injected(binding, profile, operands, exact):
    return box_errors.INJECTED[binding.op](SharpError.of(binding, profile), Step(binding, operands, []), exact)


def error_of(binding, profile, operands):
    intervals = [point(x) for x in operands]
    return injected(binding, profile, intervals, SLOPES[binding.op](*intervals)[0]).item()


def cast(**params):
    return binding_of("cast", [(np.float32, (1,))], dtype=FLOAT16.dtype, **params)


@pytest.mark.parametrize("profile", [PORTABLE, KEEPING])
def test_a_rounding_or_a_conversion(profile):
    for value in LANDMARKS[:-1]:
        error = worst(value, results(value, profile))
        assert covers(error_of(half("mul", 2), profile, [value, 1]), error)
        assert covers(error_of(half("fma", 3), profile, [value, 0.5, value / 2]), error)
        assert covers(error_of(cast(), profile, [value]), error)
        assert covers(injected(cast(), profile, [], Interval.between(round(value - 0.5), value)), error)


def test_what_is_given_may_be_flushed_or_clamped():
    fed = binding_of("input", [], name="x", dtype=FLOAT16.dtype, shape=(1,))
    assert covers(injected(fed, PORTABLE, [], point(NORMAL - LEAST)), NORMAL - LEAST)
    assert covers(error_of(cast(clamp=True), PINNED.family, [2.0**17]), 2**17 - 65504)
    assert covers(error_of(cast(clamp=True), PINNED.family, [LEAST / 4]), 0.75 * LEAST)


def test_the_pinned_run_scales_exactly_only_by_a_power_of_two_and_without_underflow():
    assert covers(error_of(half("mul", 2), PINNED.family, [3 * LEAST, 0.5]), LEAST / 2)
    assert covers(
        error_of(half("div", 2), PINNED.family, [1, 3]), worst(Fraction(1, 3), results(Fraction(1, 3), PINNED.family))
    )
    assert error_of(binding_of("mul", [(FLOAT64.dtype, (1,))] * 2), PINNED.family, [3 * 2.0**-1074, 0.3]) > 0


def test_a_members_function_is_not_correctly_rounded():
    assert covers(
        injected(half("tanh"), PORTABLE, [point(0.55)], point(0.5)), worst(0.5, function_results(0.5, "tanh", PORTABLE))
    )


def test_a_quotient_by_way_of_a_reciprocal():
    """A subnormal reciprocal can carry a quotient under 2 past the first tie above it."""
    for inverse in (1 + U + NUDGE, 256.501 * LEAST):
        for product in (1.5 + U + NUDGE, 2 - NUDGE, 2 + 2 * U + NUDGE):
            b = 1 / inverse
            for rounded in results(1 / Fraction(b), KEEPING):
                a = float(product / rounded)
                error = worst(Fraction(a) / Fraction(b), results(Fraction(a) * rounded, PORTABLE))
                assert covers(error_of(half("div", 2), KEEPING, [a, b]), error)


def test_a_bias_is_one_more_term():
    matmul = binding_of("matmul", [(np.float16, (1, 1))] * 2)
    error = worst(1 + 2 * U, [chain([U, 1 + U], PORTABLE, True)])
    step = Step(matmul, [point([[[1 + U]]]), point([[[1]]])], [])
    assert covers(row_error(step, point(1 + U), KEEPING, point(U)), error)


def test_the_terms_that_float64_absorbs_are_enclosed():
    terms = np.tile([[1.0]] + [[2.0**-53]] * 40, 2)  # NumPy adds these in a chain
    assert_within(point(terms).sum(0), sum(exact(terms)))


def test_the_slopes_at_a_kink_hold_those_on_both_sides():
    across = Interval.between([-1], [1])
    for slope, sides in [
        (SLOPES["abs"](across)[1][0], (-1, 1)),
        (SLOPES["max"](across, point([0]))[1][0], (0, 1)),
    ]:
        assert (slope.lower <= sides[0]).all() and (sides[1] <= slope.upper).all()


def bound_at_ones(model, shape, profile, format=None):
    x = np.ones(shape, np.float32)
    program = Case(model, {"x": x}, Arithmetic(format)).program
    return box_errors.BoxErrors(program, profile)(point(x.reshape(1, -1)))[0].item()


def lost(m, x):
    """It is 0, but −1 in float16 at x = 1."""
    return m.node("Sub", m.node("Sub", m.node("Add", x, 2048.0), 2048.0), x)


@pytest.mark.parametrize(
    ("build", "error"),
    [
        (lambda m, x: m.node("Mul", *[lost(m, x)] * 2), 1),
        (lambda m, x: m.node("Pow", 0.5, lost(m, x)), 1),
        (lambda m, x: m.node("Div", 1.0, m.node("Add", lost(m, x), 4.0)), 1 / 12),
        (lambda m, x: m.node("MatMul", *[lost(m, x)] * 2), 1),
        (
            lambda m, x: m.node("Add", m.node("Relu", m.node("Add", lost(m, x), 0.5)), m.node("Mul", lost(m, x), -1.0)),
            0.5,
        ),
        (lambda m, x: m.node("ReduceMax", m.node("Concat", m.node("Neg", lost(m, x)), [0.25], axis=0)), 0.75),
    ],
    ids=["a slope of zero in the reals", "an exponent", "a divisor", "a product", "a kink", "a row's maximum"],
)
def test_a_large_error_passes_through(build, error):
    m = ModelBuilder()
    model = m.finish(build(m, m.input("x", [1])))
    assert covers(bound_at_ones(model, [1], PINNED.family, FLOAT16), error)


@pytest.mark.parametrize(
    "build",
    [
        lambda m, x: m.node("Floor", m.node("Add", lost(m, x), 0.5)),
        lambda m, x: m.node("Where", m.node("Less", lost(m, x), -0.5), 3.0, 5.0),
    ],
    ids=["a floor", "a decision"],
)
def test_an_error_that_may_cross_a_step_leaves_no_bound(build):
    m = ModelBuilder()
    assert bound_at_ones(m.finish(build(m, m.input("x", [1]))), [1], PINNED.family, FLOAT16) == np.inf


def test_errors_whose_shares_each_underflow_add_up():
    """Each of the 40 products loses nearly half of float64's least step."""
    m, factors = ModelBuilder(), [(2**19 - 1) * 2.0**-1074, *[1 + 2.0**-20] * 40, 0.45]
    y = m.input("x", [1], np.float64)
    for factor in factors:
        y = m.node("Mul", y, np.float64(factor))
    assert covers(
        bound_at_ones(m.finish(y), [1], PINNED.family), abs(math.prod(exact(factors)) - Fraction(math.prod(factors)))
    )


@pytest.mark.parametrize("narrowed", [False, True])
def test_two_sums_of_the_same_products_may_part_by_both_their_errors(narrowed):
    """Each chains 15 terms that round its own way. Or the first loses 2^-11 to float16, and the second nothing."""
    m, ties = ModelBuilder(), np.float32([1 + 2.0**-20, 1 - 2.0**-20]).repeat(15) * np.float32(2.0**-24)
    weights = np.float32([1 + 2.0**-11] if narrowed else [1, *ties])[:, None]
    product = m.node("MatMul", m.input("x", [1, len(weights)]), weights)
    if narrowed:
        product = m.node("Cast", m.node("Cast", product, to=TensorProto.FLOAT16), to=TensorProto.FLOAT)
    model = m.finish(m.node("Sub", m.node("Add", product, 2.0**-60), product))
    assert covers(
        bound_at_ones(model, [1, len(weights)], Profile("deep", sum_depth=16)),
        (2.0**-11 if narrowed else 29 * 2.0**-24),
    )


@pytest.mark.parametrize("whole", [False, True])
def test_two_halves_hold_every_input(whole):
    parts = SimpleNamespace(lower=np.array([[1.0]]), upper=np.array([[8.0]]))
    _, (cut,), halves = subdivide._halves(parts, np.ones((1, 1)), np.array([whole]))
    (first, start), (end, last) = halves.lower.ravel(), halves.upper.ravel()
    assert (first, cut, last) == (1, end, 8) and start <= (end + 1 if whole else np.nextafter(end, 9))


def test_a_bound_just_over_the_tolerance_is_not_within_it(monkeypatch):
    def errors(boxes):
        return np.array([[0.1 + 0.2]]), np.ones((1, 1))

    errors.outputs = {"y": 1}
    monkeypatch.setattr(subdivide, "times", lambda bounds, room: bounds)
    assert Fraction(0.1 + 0.2) > Fraction(0.1) + Fraction(0.2)
    assert not subdivide._judged(errors, np.zeros(1), np.zeros((1, 1)), np.zeros((1, 1)), Tolerance(0.1, 0.2)).within
