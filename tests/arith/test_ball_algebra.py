"""Containment and width of the algebraic operations on balls, against exact rationals."""

import operator
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

from nnbounds.arith.balls import algebra
from nnbounds.arith.balls.tensor import (
    EITHER,
    LIMB_BITS,
    MAX_LIMBS,
    RANGE,
    Balls,
    all_reals,
    number,
)
from nnbounds.arith.native import computing, instruction_sets
from tests.ball_samples import (
    HALF,
    WIDTHS,
    assert_contains,
    assert_narrow,
    assert_well_formed,
    bounded_intervals,
    draw,
    ends,
    points,
)
from tests.instruction_sets import instruction_set

BINARY = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "divide": operator.truediv,
    "maximum": np.maximum,
    "minimum": np.minimum,
}


@pytest.fixture
def rng():
    return np.random.default_rng(3)


@pytest.fixture(params=instruction_sets())
def each_instruction_set(request):
    with instruction_set(request.param):
        yield


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floats_are_held_exactly(rng, dtype, each_instruction_set):
    values = np.frombuffer(rng.bytes(2400), dtype)
    limits = np.finfo(dtype)
    values = np.append(values[np.isfinite(values)], np.array([0, limits.max, limits.smallest_subnormal], dtype))
    x = Balls.exactly(values)
    assert_well_formed(x)
    assert x.intervals() == [(Fraction(v), Fraction(v)) for v in values.tolist()]
    for end in x.bounds().outward():
        np.testing.assert_array_equal(end, values)


def test_balls_between_rationals(rng):
    lower = [Fraction(int(n), 3) ** int(k) for n, k in rng.integers((-99, 0), (99, 40), (60, 2))]
    upper = [end + abs(end) * Fraction(i % 2, 7**40) for i, end in enumerate(lower)]
    x = Balls.between(lower, upper, 4)
    assert_contains(x, lower, upper)
    assert_narrow(x, lower, 4)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("binades", [(-6, 4), (-1100, -1050), (1000, 1040), (-3000, 3000)])
def test_float_ends_are_outside_and_signs_are_right(rng, width, binades, each_instruction_set):
    x = draw(rng, (70,), 6, width, binades)
    bounds = x.bounds()
    rows = zip(x.intervals(), *bounds.outward(), bounds.size_exponent(), bounds.sign(), strict=True)
    for (lower, upper), below, above, size, sign in rows:
        assert float(below) <= lower and upper <= float(above)
        assert Fraction(2) ** int(size - 2) < max(-lower, upper) < Fraction(2) ** int(size)
        assert sign == (1 if lower > 0 else -1 if upper < 0 else EITHER)


@pytest.mark.parametrize("op", BINARY)
@pytest.mark.parametrize("width", WIDTHS)
def test_binary_operations(rng, op, width, each_instruction_set):
    for left, right, limbs, binades in [(4, 4, 4, (-3, 3)), (9, 7, 3, (-30, 30)), (2, 5, 7, (-200, 200))]:
        a, b = draw(rng, (37,), left, width, binades), draw(rng, (37,), right, width, binades)
        result = getattr(algebra, op)(a, b, limbs)
        assert_contains(result, *(BINARY[op](x, y) for x, y in product(ends(a), ends(b))))
        if width != "wide":
            x, y = abs(ends(a)[0]), abs(ends(b)[0])
            size = BINARY[op](x, y) if op in ("mul", "divide") else x + y
            assert_narrow(result, size, *((limbs, 6) if width == "exact" else (min(left, right, limbs), 13)))


@pytest.mark.parametrize("op", BINARY)
@pytest.mark.parametrize("width", WIDTHS)
def test_operands_that_nearly_cancel(rng, op, width):
    a, b = draw(rng, (50,), 6, width), draw(rng, (50,), 6, width)
    for shared in range(1, 7):
        b.planes[2 : 3 + shared] = a.planes[2 : 3 + shared]
        assert_contains(getattr(algebra, op)(a, b, 3), *(BINARY[op](x, y) for x, y in product(ends(a), ends(b))))


@pytest.mark.parametrize("op", BINARY)
def test_the_longest_balls(rng, op):
    a, b = (draw(rng, (17,), MAX_LIMBS) for _ in range(2))
    x, y = ends(a)[0], ends(b)[0]
    result = getattr(algebra, op)(a, b, MAX_LIMBS)
    assert_contains(result, BINARY[op](x, y))
    assert_narrow(result, abs(x) + abs(y) + abs(BINARY[op](x, y)), MAX_LIMBS, 12)


def test_short_results_are_exact(rng):
    a, b = (Balls.exactly(rng.normal(size=40)) for _ in range(2))
    both = algebra.mul(a, b, 8)
    assert both.is_exact() and algebra.add(a, b, 6).is_exact()
    assert algebra.divide(both, b, 8).intervals() == a.intervals()
    assert algebra.sqrt(algebra.mul(a, a, 8), 8).intervals() == abs(a).intervals()


def test_a_far_lower_ball_costs_a_maximum_nothing():
    mask = algebra.widen(Balls.exactly(-3.4e38), number(10**6))
    assert algebra.maximum(mask, Balls.exactly(0.1), 4).intervals() == [(Fraction(0.1), Fraction(0.1))]


def assert_root(result, x):
    for interval, (lower, upper) in zip(bounded_intervals(result), x.intervals(), strict=True):
        assert interval is None or (max(interval[0], 0) ** 2 <= max(lower, 0) and upper <= interval[1] ** 2)
        assert interval is None or interval[1] >= 0


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("limbs", [2, 3, 7, 30])
def test_roots_and_reciprocals(rng, width, limbs):
    x = abs(draw(rng, (45,), limbs + 1, width, (-2000, 2000)))
    root, inverse = algebra.sqrt(x, limbs), algebra.reciprocal(x, limbs)
    assert_root(root, x)
    assert_contains(inverse, *(1 / end for end in ends(x)))
    if width != "wide":
        assert_narrow(root, ends(root)[0], limbs)
        assert_narrow(inverse, 1 / ends(x)[0], limbs, 6)


def test_no_bound_rests_on_newtons_method(rng, monkeypatch):
    monkeypatch.setattr(algebra, "_newton_lengths", lambda bits: [])
    x = abs(draw(rng, (60,), 9))
    root, inverse = algebra.sqrt(x, 9), algebra.reciprocal(x, 9)
    assert_root(root, x)
    assert_contains(inverse, 1 / ends(x)[0])
    assert_narrow(root, ends(root)[0], 4)
    assert_narrow(inverse, ends(inverse)[0], 4)


@pytest.mark.parametrize("width", WIDTHS)
def test_floor_abs_and_hull(rng, width):
    x, y = (draw(rng, (150,), 3, width, (-30, 70)) for _ in range(2))
    floor = algebra.floor(x, 5)
    assert_contains(floor, *(p // 1 for p in points(rng, x)))
    assert_contains(abs(x), *map(abs, points(rng, x)))
    assert_contains(algebra.hull(x, y, 3), *ends(x), *ends(y))
    assert floor.is_exact() == (width == "exact")


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("shape", [(1,), (19, 2), (2, 31), (3, 32), (2, 1, 77), (0, 40)])
def test_reductions(rng, shape, width, each_instruction_set):
    x = draw(rng, shape, 5, width)
    total, greatest, partial = algebra.reduce("add", x, 4), algebra.reduce("max", x, 4), algebra.cumsum(x, 4)
    assert_contains(total, *(p.sum(-1, keepdims=True) for p in ends(x)))
    assert_contains(greatest, *(p.max(-1, keepdims=True) for p in ends(x)))
    assert_contains(partial, *(p.cumsum(-1) for p in ends(x)))
    if width != "wide":
        for result in (total, greatest, partial):
            assert_narrow(result, abs(ends(x)[0]).sum(-1, keepdims=True), 4, 8)


def test_strides_broadcasting_and_threads_change_nothing(rng, each_instruction_set):
    a, b = draw(rng, (67, 9, 41), 4, "narrow"), draw(rng, (41, 1, 67), 4, "narrow")
    a, b = a[::-1, ::2], Balls(b.planes.swapaxes(1, 3))
    plain = [Balls(np.ascontiguousarray(x)) for x in np.broadcast_arrays(a.planes, b.planes)]
    for op in (algebra.add, algebra.mul, algebra.maximum, lambda x, _, limbs: algebra.reduce("add", x, limbs)):
        with computing(3):
            found = op(a, b, 4)
        np.testing.assert_array_equal(found.planes, op(*plain, 4).planes)


def test_what_leaves_the_exponent_range_stays_enclosed():
    huge, tiny = Balls.power_of_two(RANGE - 100), Balls.power_of_two(100 - RANGE)
    overflowed, underflowed = algebra.mul(huge, huge, 3), algebra.mul(tiny, tiny, 3)
    assert overflowed.intervals() == [None]
    assert underflowed.sign() == EITHER and underflowed.bounds().size_exponent() < 10 - RANGE
    assert algebra.mul(huge, tiny, 3).intervals() == [(1, 1)]
    assert algebra.mul(algebra.reciprocal(tiny, 3), tiny, 3).intervals() == [(1, 1)]
    assert_contains(algebra.mul(algebra.mul(underflowed, huge, 3), huge, 3), 1)


def test_nothing_but_zero_brings_back_the_ball_of_all_reals():
    anything = algebra.add(all_reals(), number(HALF << LIMB_BITS), 3)
    for op in BINARY:
        for other in (Balls.power_of_two(100 - RANGE), Balls.around_zero(-RANGE), anything):
            assert getattr(algebra, op)(anything, other, 3).intervals() == [None]
    for op in (algebra.sqrt, algebra.reciprocal, algebra.floor):
        assert op(anything, 3).intervals() == [None]
    assert algebra.mul(anything, number(0), 3).intervals() == [(0, 0)]
