"""The real backend against the rational one, primitive by primitive.

The rational backend runs on points drawn from the operands. The real result must allow each answer.
"""

from fractions import Fraction

import numpy as np
import pytest

from nnbounds.arith.balls.tensor import NONE, Balls, all_reals
from nnbounds.arith.kinds import FINITE, MINUS_INFINITY, PLUS_INFINITY, UNDEFINED, UNKNOWN
from nnbounds.arith.rational import RationalInterval, Special
from nnbounds.arith.rational.interval import from_float
from nnbounds.arith.reals import SPECIALS, Reals
from nnbounds.backends.decided import Decided
from nnbounds.backends.rational import rational_rules
from nnbounds.backends.real import enclosed, real_rules
from nnbounds.backends.scalarwise import each_element
from nnbounds.ir.primitives import FUNCTIONS, LITERALS
from nnbounds.semantics.formats import COMPUTING_FORMATS, FORMATS
from tests.ball_samples import HALF, WIDTHS, assert_narrow, assert_well_formed, draw, points
from tests.primitive_calls import MOVEMENTS, binding_of

LIMBS = 5
REAL, RATIONAL = real_rules(lambda binding: LIMBS), rational_rules(300)
UNARY = ["neg", "abs", "floor", "is_nan", *sorted(FUNCTIONS)]
BINARY = ["add", "sub", "mul", "div", "max", "min", "less", "equal", "pow"]
REDUCTIONS = ["sum", "cumsum", "reduce_max", "argmax"]
LANDMARKS = np.array([0, 0.5, -0.5, 1, -1, 2, -2, 3, -3, np.inf, -np.inf, np.nan])
ANYTHING = [from_float(value) for value in LANDMARKS.tolist()]


@pytest.fixture
def rng():
    return np.random.default_rng(6)


def choices(rng, x):
    """Four tensors of the rational backend that the operand allows."""
    if isinstance(x, Decided):
        return [Decided(np.where(x.mask, np.array(k % 2, x.values.dtype), x.values)) for k in range(4)]
    if isinstance(x, np.ndarray):
        return [each_element(from_float, x.astype(np.float64))] * 4

    def value(kind, point):
        if kind == UNKNOWN:
            return ANYTHING[rng.integers(len(ANYTHING))]
        return RationalInterval.point(point) if kind == FINITE else SPECIALS[kind]

    return [each_element(value, x.kinds, tensor) for tensor in points(rng, x.balls)]


def assert_allows(result, expected, sharp):
    """If `sharp`, kinds and decisions must be as certain as the expected ones, and balls narrow."""
    if isinstance(expected, Decided):
        assert (result.values.dtype, result.values.shape) == (expected.values.dtype, expected.values.shape)
        assert ((result.values == expected.values) | result.mask | expected.mask).all()
        assert not (sharp and (result.mask & ~expected.mask).any())
        return
    result = enclosed(result)
    assert result.shape == expected.shape
    assert_well_formed(result.balls)
    for at, (kind, interval, value) in enumerate(
        zip(result.kinds.flat, result.balls.intervals(), expected.flat, strict=True)
    ):
        if value is Special.UNKNOWN or (kind == UNKNOWN and not sharp):
            continue
        if isinstance(value, Special) or kind != FINITE:
            assert SPECIALS.get(kind) is value, f"element {at}"
            continue
        assert interval is None or (interval[0] <= value.upper and value.lower <= interval[1]), f"element {at}"
        if sharp:
            assert_narrow(result.balls.reshape((-1,))[at], max(abs(value.upper), 1), LIMBS, 24)


def check(rng, op, *operands, sharp, **params):
    types = [(x.values.dtype, x.values.shape) if isinstance(x, Decided) else (np.float64, x.shape) for x in operands]
    binding = binding_of(op, types, **params)
    result = REAL[op](binding, *operands)
    tensors = [choices(rng, x) for x in operands]
    for picks in [(0, 0, 0)] if sharp else [(0, 0, 0), (1, 1, 1), (0, 1, 0), (1, 0, 1), (2, 2, 2), (3, 3, 3)]:
        chosen = (tensor[pick] for tensor, pick in zip(tensors, picks, strict=False))
        assert_allows(result, RATIONAL[op](binding, *chosen), sharp)
    return result


def some(rng, shape, width, special=0.1):
    kinds = [PLUS_INFINITY, MINUS_INFINITY, UNDEFINED] + [UNKNOWN] * (width == "wide")
    marked = np.where(rng.random(shape) < special, rng.choice(kinds, shape), FINITE).astype(np.int8)
    return Reals(draw(rng, shape, LIMBS + 1, width, (-3, 3)), marked)


def blurred_landmarks():
    """Each landmark exactly, and the finite ones with a radius, and an unknown value."""
    finite = [Fraction(x) for x in LANDMARKS[np.isfinite(LANDMARKS)]]
    around = [RationalInterval(x - Fraction(1, 64), x + Fraction(1, 64)) for x in finite]
    return Reals.of_rationals(np.array([*ANYTHING, *around, Special.UNKNOWN], object), LIMBS)


def reshaped(x, shape):
    return Reals(x.balls.reshape(shape), x.kinds.reshape(shape))


@pytest.mark.parametrize("op", UNARY + BINARY)
@pytest.mark.parametrize("width", WIDTHS)
def test_elementwise_primitives(rng, op, width):
    shapes = [(21,)] if op in UNARY else [(3, 7), (1, 7)]
    for special in (0, 0.25):
        check(rng, op, *(some(rng, shape, width, special) for shape in shapes), sharp=width == "exact")


@pytest.mark.parametrize("width", WIDTHS)
def test_fma(rng, width):
    for special in (0, 0.25):
        operands = (some(rng, shape, width, special) for shape in [(3, 1), (1, 7), (3, 7)])
        check(rng, "fma", *operands, sharp=width == "exact")


@pytest.mark.parametrize("op", UNARY + BINARY)
def test_landmarks(rng, op):
    shapes = [(-1,)] if op in UNARY else [(-1, 1), (1, -1)]
    check(rng, op, *(LANDMARKS.reshape(shape) for shape in shapes), sharp=True)
    check(rng, op, *(reshaped(blurred_landmarks(), shape) for shape in shapes), sharp=False)


@pytest.mark.parametrize("op", UNARY + BINARY)
def test_scalars_and_empty_tensors(rng, op):
    arity = 1 if op in UNARY else 2
    for x in (np.array(1.5), np.array(0.0), np.array(-np.inf), np.zeros((2, 0)), some(rng, (), "exact", 0)):
        check(rng, op, *[x] * arity, sharp=True)


@pytest.mark.parametrize("exponent", [-3, -1, 0, 1, 2, 3, 6, 0.5])
def test_powers_with_one_exponent(rng, exponent):
    y = np.full((2, 1), exponent, np.float32)
    check(rng, "pow", LANDMARKS[None], y, sharp=True)
    check(rng, "pow", reshaped(blurred_landmarks(), (1, -1)), y, sharp=False)


@pytest.mark.parametrize("op", REDUCTIONS)
@pytest.mark.parametrize("width", WIDTHS)
def test_reductions(rng, op, width):
    for shape, special in [((1,), 0), ((0, 3), 0), ((2, 35), 0), ((30, 3), 0.3)]:
        check(rng, op, some(rng, shape, width, special), sharp=width == "exact")


@pytest.mark.parametrize("op", REDUCTIONS)
def test_reductions_with_ties_and_masks(rng, op):
    check(rng, op, rng.choice(LANDMARKS[[0, 3, 4, 9, 10, 11]], (80, 3)), sharp=True)
    x, at = blurred_landmarks(), rng.integers(0, 22, (80, 3))
    check(rng, op, Reals(x.balls[at], x.kinds[at]), sharp=False)
    if op in ("sum", "cumsum"):
        check(rng, op, np.zeros((2, 0)), sharp=True)
    else:
        check(rng, op, np.array([-3.4e38, 1e-30, 1.0000001e-30, -np.inf]), sharp=True)


def test_exact_values_are_always_ordered(rng):
    """Two neighbours just under 1/2, whose digits start in different places."""
    planes = np.float32([[0, 0], [NONE, NONE], [-1, 0], [HALF, 1], [-HALF, -HALF], [-HALF, -HALF]])
    x = Reals(Balls(planes))
    check(rng, "argmax", x, sharp=True)
    for op in ("less", "equal"):
        check(rng, op, reshaped(x, (2, 1)), reshaped(x, (1, 2)), sharp=True)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize(
    ("left", "right"), [((5, 3), (3, 4)), ((2, 3, 2), (1, 2, 3)), ((2, 1, 2, 2), (1, 2, 2, 3)), ((2, 0), (0, 2))]
)
def test_matrix_products(rng, left, right, width):
    a = some(rng, left, width, 0.15)
    for b in (some(rng, right, width), rng.choice(LANDMARKS, right), rng.choice(LANDMARKS[:9], right)):
        check(rng, "matmul", a, b, sharp=width == "exact")


@pytest.mark.parametrize("width", ["exact", "wide"])
def test_movement(rng, width):
    for op, shapes, params in MOVEMENTS:
        operands = [some(rng, shape, width) for shape in shapes]
        check(rng, op, *operands, sharp=width == "exact", **params)
        check(rng, op, rng.normal(size=shapes[0]), *operands[1:], sharp=width == "exact", **params)
    indices = np.array([[0, -1], [2, 2], [1, 0]])
    for x in (some(rng, (3, 4), width), rng.normal(size=(3, 4))):
        for batch in (0, 1):
            check(rng, "gather", x, Decided(indices), sharp=width == "exact", axis=1, batch=batch)
            check(rng, "gather", x, Decided(indices, indices == 2), sharp=False, axis=1, batch=batch)


def test_stored_tensors_of_different_formats_join_exactly(rng):
    parts = [rng.normal(size=3).astype(format.dtype) for format in COMPUTING_FORMATS[1:]]
    check(rng, "concat", *parts, sharp=True, axis=0)


def test_selection(rng):
    condition = rng.random((6, 5)) < 0.5
    for otherwise in (some(rng, (1, 5), "exact", 0.3), rng.choice(LANDMARKS, (6, 1))):
        for chosen in (some(rng, (6, 5), "exact", 0.3), rng.normal(size=(1, 1))):
            check(rng, "select", Decided(condition), chosen, otherwise, sharp=True)
            check(rng, "select", Decided(condition, rng.random((6, 5)) < 0.5), chosen, otherwise, sharp=False)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "int64", "uint64"])
def test_casts(rng, dtype):
    dtype = np.dtype(dtype)
    check(rng, "cast", np.append(LANDMARKS, [2.0**63, -(2.0**63), 2.0**64, 1e300]), sharp=True, dtype=dtype)
    check(rng, "cast", blurred_landmarks(), sharp=False, dtype=dtype)
    check(rng, "cast", Reals(Balls.around_zero(np.array([-2, 1023, 5000]))), sharp=False, dtype=dtype)
    for width in WIDTHS:
        for shape in [(), (40,)]:
            check(rng, "cast", Reals(draw(rng, shape, 5, width, (-2, 66))), sharp=width == "exact", dtype=dtype)
    integers = rng.integers(0, 2**64, 30, np.uint64).astype(dtype)
    for values in (integers, integers[0, ...]):
        assert enclosed(check(rng, "cast", Decided(values), sharp=True, dtype=np.dtype("f4"))).balls.is_exact()
    check(rng, "cast", Decided(integers, np.arange(30) < 9), sharp=False, dtype=np.dtype("f4"))


def test_a_cast_between_floats_changes_nothing(rng):
    check(rng, "cast", some(rng, (9,), "exact"), sharp=True, dtype=np.dtype("f2"))


@pytest.mark.parametrize("dtype", FORMATS, ids=str)
def test_sources(rng, dtype):
    infinity = np.array([np.inf], dtype)
    signalling = (infinity.view(f"u{dtype.itemsize}") + 1).view(dtype)
    stored = np.concatenate([np.frombuffer(rng.bytes(160), dtype), infinity, signalling])
    cases = [(binding_of("constant", [], value=stored), [])]
    cases += [(binding_of("input", [], name="x", dtype=dtype, shape=stored.shape), [stored])]
    cases += [(binding_of("literal", [], name=name, dtype=dtype), []) for name in sorted(LITERALS)]
    for binding, fed in cases:
        assert_allows(REAL[binding.op](binding, *fed), RATIONAL[binding.op](binding, *fed), sharp=True)


def test_integers_and_booleans(rng):
    a, b = rng.integers(1, 9, (2, 3, 3))
    for op in (*BINARY, "matmul"):
        check(rng, op, Decided(a), Decided(b), sharp=True)
    for op in ("and", "or"):
        check(rng, op, Decided(a < 5, a == 2), Decided(b < 5), sharp=False)
    check(rng, "not", Decided(a < 5), sharp=True)
    check(rng, "iota", sharp=True, size=3)


@pytest.mark.parametrize("op", UNARY + BINARY)
def test_the_ball_of_all_reals_allows_every_result(op):
    operands = [Reals(all_reals().reshape((1, 1))), LANDMARKS[None]][: 1 if op in UNARY else 2]
    for order in (1, -1):
        binding = binding_of(op, [(np.float64, x.shape) for x in operands[::order]])
        result = REAL[op](binding, *operands[::order])
        for value in (-1e3, -1.0, 0.0, 1.0, 2.5):
            chosen = [np.array([[from_float(value)]]), np.array([ANYTHING])][: len(operands)]
            assert_allows(result, RATIONAL[op](binding, *chosen[::order]), sharp=False)


@pytest.mark.parametrize("term", [0.0, np.inf, np.nan, 2.0**-140], ids=str)
def test_a_row_that_is_added_to_every_row_is_passed_over_only_if_it_is_zero(term):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    row = np.array([[0, term, 0]], np.float32)
    binding = binding_of("add", [(v.dtype, v.shape) for v in (x, row)])
    expected = RATIONAL["add"](binding, *(each_element(from_float, v.astype(np.float64)) for v in (x, row)))
    assert_allows(REAL["add"](binding, x, row), expected, sharp=True)


def test_a_row_that_is_only_near_zero_is_not_passed_over():
    x, row = np.zeros((2, 3), np.float32), Reals(Balls.around_zero(np.full((1, 3), -10)))
    binding = binding_of("add", [(x.dtype, x.shape), (x.dtype, row.shape)])
    lower, upper = REAL["add"](binding, x, row).balls.bounds().outward()
    assert (lower <= -(2.0**-10)).all() and (upper >= 2.0**-10).all()
