"""Containment and width of the elementary functions on balls, against Arb."""

from fractions import Fraction

import flint
import numpy as np
import pytest
from flint import arb, fmpq

from nnbounds.arith.balls import constants, series, tables
from nnbounds.arith.balls.algebra import add, widen
from nnbounds.arith.balls.functions import FUNCTIONS, MIN_TABLE_SIZE
from nnbounds.arith.balls.tensor import LIMB_BITS, MAX_LIMBS, Balls, all_reals, jointly, number
from nnbounds.arith.native import computing, instruction_sets
from tests.ball_samples import WIDTHS, assert_narrow, bounded_intervals, draw, ends, points
from tests.instruction_sets import instruction_set

ARB = {
    **{op: getattr(arb, op) for op in ("sqrt", "exp", "log", "erf", "tanh", "sin", "cos")},
    "sigmoid": lambda x: 1 / (1 + (-x).exp()),
}
RELATIVE = ("sqrt", "exp", "sigmoid")
"""Those whose precision is relative to their value. For the others it is relative to at least 1."""
TABLES = {"exp": tables.exp_table, "erf": tables.erf_table}


@pytest.fixture
def rng():
    return np.random.default_rng(4)


def as_arb(value):
    return arb(fmpq(value.numerator, value.denominator))


def assert_encloses(result, function, *tensors):
    """Arb works with so many more bits that any miss is a certain one."""
    intervals = bounded_intervals(result)
    with flint.ctx.workprec(2 * LIMB_BITS * result.limbs + 1500):
        for tensor in tensors:
            for interval, x in zip(intervals, np.ravel(tensor), strict=True):
                value = function(as_arb(x))
                assert interval is None or not (value < as_arb(interval[0]) or value > as_arb(interval[1])), float(x)


def assert_precise(op, result, limbs, lost_bits):
    size = abs(ends(result)[1])
    assert_narrow(result, size if op in RELATIVE else np.maximum(size, 1), limbs, lost_bits)


def in_domain(op, x):
    return abs(x) if op in ("sqrt", "log") else x


def test_every_function_has_a_reference():
    assert FUNCTIONS.keys() == ARB.keys()


@pytest.mark.parametrize("op", ARB)
@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("limbs", [2, 5, 11])
def test_functions_by_series(rng, op, width, limbs):
    x = in_domain(op, draw(rng, (35,), limbs + 1, width, (-12, 5)))
    result = FUNCTIONS[op](x, limbs)
    assert_encloses(result, ARB[op], *points(rng, x)[: 1 if width == "exact" else 4])
    if width == "wide":
        assert sum(interval is not None for interval in result.intervals()) > 20
    else:
        assert_precise(op, result, limbs, 8)


@pytest.mark.parametrize("op", ARB)
def test_extreme_arguments(op):
    sizes = np.array([5e-324, 1e-200, 2.0**-70, 1, 1 + 2.0**-52, np.pi, 30, 8191, 8193, 8600, 17000, 1e22, 1.7e308])
    x = in_domain(op, Balls.exactly(np.concatenate([sizes, -sizes])))
    assert_encloses(FUNCTIONS[op](x, 4), ARB[op], ends(x)[0])
    if op in TABLES:
        assert_encloses(TABLES[op](4)(x), ARB[op], ends(x)[0])
    if op not in ("exp", "sqrt"):
        assert_narrow(FUNCTIONS[op](x, 4), 1000 if op == "log" else 1, 4, 6)


@pytest.mark.parametrize("op", ARB)
def test_the_ball_of_all_reals_gives_the_whole_range(op):
    x = add(all_reals(), Balls.exactly(np.array([0.0, 1.0, 1e30, -1e30])), 3)
    for result in [FUNCTIONS[op](x, 2), *([TABLES[op](3)(x)] if op in TABLES else [])]:
        for interval in result.intervals():
            assert interval is None or (op in ("erf", "sin", "cos") and interval[0] <= -1 and interval[1] >= 1)


@pytest.mark.parametrize("op", ["exp", "log", "sin", "cos"])
@pytest.mark.parametrize("terms", [2, 3, 5])
def test_no_bound_rests_on_the_number_of_terms(rng, op, terms, monkeypatch):
    monkeypatch.setattr(series, "_terms", lambda *_: terms)
    x = in_domain(op, draw(rng, (30,), 12))
    result = FUNCTIONS[op](x, 12)
    assert None not in result.intervals()
    assert_encloses(result, ARB[op], ends(x)[0])


@pytest.mark.parametrize("op", [pytest.param(op, marks=[pytest.mark.slow] if op == "erf" else []) for op in ARB])
def test_the_greatest_precision(rng, op):
    x = in_domain(op, draw(rng, (3,), MAX_LIMBS, binades=(-2, 2)))
    result = FUNCTIONS[op](x, MAX_LIMBS)
    assert_encloses(result, ARB[op], ends(x)[0])
    assert_precise(op, result, MAX_LIMBS - 2, 8)


def check_table(rng, op, limbs, width):
    parts = [draw(rng, (count,), limbs + 1, width, binades) for count, binades in [(70, (-3, 4)), (25, (-40, 9))]]
    x = jointly(lambda *planes: np.concatenate(planes, -1), *parts)
    results = []
    for name in instruction_sets():
        with instruction_set(name):
            results.append(TABLES[op](limbs)(x))
        np.testing.assert_array_equal(results[-1].planes, results[0].planes)
    assert_encloses(results[0], ARB[op], *ends(x)[: 1 if width == "exact" else 2])
    if width != "wide":
        assert_precise(op, results[0], limbs, 10)


@pytest.mark.parametrize("op", TABLES)
@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("limbs", [2, 3, 4, 7, 10])
def test_tables(rng, op, width, limbs):
    check_table(rng, op, limbs, width)


@pytest.mark.slow
@pytest.mark.parametrize("op", TABLES)
@pytest.mark.parametrize("limbs", [11, 16, 24, 34, tables.MAX_TABLE_LIMBS])
def test_long_tables(rng, op, limbs):
    check_table(rng, op, limbs, "exact")


@pytest.mark.parametrize("op", TABLES)
def test_the_edges_of_every_row_of_a_table(op):
    table = TABLES[op](3)
    step = np.log(2) / 128 if op == "exp" else 1 / 128
    x = Balls.exactly((np.arange(-3, len(table.slope) + 3) + 0.4999) * step)
    assert_encloses(table(x), ARB[op], ends(x)[0])
    x = widen(x[::5], Balls.exactly(0.24 * step))
    assert None not in table(x).intervals()
    assert_encloses(table(x), ARB[op], *ends(x))


@pytest.mark.parametrize("op", ["exp", "erf", "tanh", "sigmoid"])
def test_large_tensors_on_several_threads(rng, op):
    x = draw(rng, (3 * MIN_TABLE_SIZE + 5,), 4)
    with computing(3):
        result = FUNCTIONS[op](x, 4)[::7]
    assert_encloses(result, ARB[op], ends(x[::7])[0])
    assert_precise(op, result, 4, 10)


@pytest.mark.parametrize("size", [1, MIN_TABLE_SIZE])
def test_values_at_zero_are_exact(size):
    zeros = Balls.exactly(np.zeros(size))
    expected = {"sqrt": 0, "exp": 1, "erf": 0, "tanh": 0, "sigmoid": Fraction(1, 2), "sin": 0, "cos": 1}
    for op, value in expected.items():
        assert FUNCTIONS[op](zeros, 4)[0].intervals() == [(value, value)], op
    assert series.log(number(1), 4).intervals() == [(0, 0)]


@pytest.mark.parametrize("limbs", [2, 3, 9, MAX_LIMBS])
def test_constants(limbs):
    for ball, value in [
        (constants.pi(limbs), lambda _: arb.pi()),
        (constants.log_two(limbs), lambda _: arb(2).log()),
        (constants.two_over_root_pi(limbs), lambda _: 2 / arb.pi().sqrt()),
        (constants.literal("sqrt(2)", limbs), lambda _: arb(2).sqrt()),
        (constants.literal("sqrt(2/pi)", limbs), lambda _: (2 / arb.pi()).sqrt()),
        (constants.literal("0.044715", limbs), lambda _: arb(44715) / 10**6),
    ]:
        assert_encloses(ball, value, [Fraction(0)])
        assert_narrow(ball, 1, limbs, 10)
