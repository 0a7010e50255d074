"""The checkers' pinned arithmetic, against IEEE 754 by its definition in rationals."""

import numpy as np
import pytest

from nnbounds.arith.rational import ieee
from nnbounds.backends.discrete import DISCRETE
from nnbounds.backends.movement import MOVES
from nnbounds.backends.pinned import PINNED
from nnbounds.backends.rounded import ROUNDED
from nnbounds.frontend.graph import read_model
from nnbounds.frontend.importer import import_program
from nnbounds.ir.evaluate import evaluate
from nnbounds.ir.lower import lower
from nnbounds.ir.primitives import FUNCTIONS, LITERALS
from nnbounds.proof.common.replay import REPLAY, REPLAY_IN_PLACE, replay
from nnbounds.proof.common.rounding import fused, rounded
from nnbounds.semantics.formats import COMPUTING_FORMATS, FLOAT16, FLOAT32, FLOAT64, Arithmetic
from nnbounds.semantics.order import Order
from tests.onnx_models import ModelBuilder
from tests.primitive_calls import MOVEMENTS, binding_of

each_format = pytest.mark.parametrize("format", COMPUTING_FORMATS, ids=lambda format: format.name)


def edges(format):
    sizes = [0, format.smallest_subnormal, format.smallest_normal, 0.25, 0.5, 1, 2, 3, 16, format.largest, np.inf]
    return np.array([*sizes, *(-size for size in map(float, sizes)), np.nan], np.float64)


def samples(format, count, seed):
    """Edge cases, any bit patterns, and ordinary values."""
    rng = np.random.default_rng(seed)
    with np.errstate(all="ignore"):
        patterns = np.frombuffer(rng.bytes(count * format.dtype.itemsize), format.dtype).astype(np.float64)
    ordinary = rng.normal(0, 3, count).astype(format.dtype).astype(np.float64)
    return rng.choice(np.concatenate([rng.choice(edges(format), count // 2), patterns, ordinary]), count)


def assert_same_bits(found, expected):
    assert np.shape(found) == np.shape(expected)
    assert [float(x).hex() for x in np.ravel(found)] == [float(x).hex() for x in np.ravel(expected)]


def assert_as_defined(op, operand_type, *operands, **params):
    binding = binding_of(op, [(operand_type, x.shape) for x in operands], **params)
    assert_same_bits(REPLAY[op](binding, *operands), ROUNDED[op](binding, *operands))


@each_format
def test_rounding_is_to_nearest_even(format):
    x = samples(format, 500, 0)
    with np.errstate(all="ignore"):
        x = np.concatenate([x * (1 + format.unit_roundoff), x / 2, x * 1.5, samples(FLOAT64, 300, 1)])
    assert_same_bits(rounded(x, format), [ieee.convert(format, value) for value in x.tolist()])


@each_format
def test_a_fused_multiply_add_rounds_once(format):
    a, b, c = (samples(format, 1500, seed) for seed in range(3))
    with np.errstate(all="ignore"):
        c[:300] = rounded(-a[:300] * b[:300], format)
    expected = [ieee.fused_multiply_add(format, *terms) for terms in zip(*(x.tolist() for x in (a, b, c)), strict=True)]
    assert_same_bits(REPLAY["fma"](binding_of("fma", [(format.dtype, a.shape)] * 3), a, b, c), expected)


@pytest.mark.parametrize("format", [FLOAT32, FLOAT64], ids=lambda format: format.name)
def test_a_sum_just_short_of_a_tie_is_not_rounded_twice(format):
    u = format.unit_roundoff
    a, b, c = np.array([u * (1 + 2 * u)]), np.array([1 - 2 * u]), np.array([1 + 2 * u])
    assert rounded(a * b + c, format) != c
    assert fused(a, b, c, format) == c


@each_format
@pytest.mark.parametrize("op", [*sorted(FUNCTIONS), "neg", "abs", "floor", "is_nan"])
def test_unary_operations(op, format):
    assert_as_defined(op, format.dtype, np.concatenate([edges(format), samples(format, 30, 3)]))


@each_format
@pytest.mark.parametrize("op", ["add", "sub", "mul", "div", "pow", "max", "min", "less", "equal"])
def test_binary_operations(op, format):
    assert_as_defined(op, format.dtype, edges(format)[:, None], edges(format)[None, :])
    assert_as_defined(op, format.dtype, samples(format, 60, 4), samples(format, 60, 5))


def test_a_power_that_is_a_tie_goes_to_even():
    assert_as_defined("pow", FLOAT16.dtype, np.array([169.0, 2.0, 16.0, 81.0]), np.array([1.5, -25, -6.25, 1.75]))


@each_format
def test_products_and_reductions(format):
    x = np.concatenate([samples(format, 60, 6).reshape(20, 3), [[-0.0, 0.0, -1], [-0.0, -0.0, -0.0]]])
    for op in ("sum", "cumsum", "reduce_max", "argmax"):
        assert_as_defined(op, format.dtype, x)
    assert_as_defined("matmul", format.dtype, x, samples(format, 12, 7).reshape(3, 4))


ORDERS = [
    Order(fused=False),
    Order(block=8),
    Order(groups=(4, 2, 1), fused=False),
    Order(lanes=(8,)),
    Order(block=16, lanes=(8, 4, 1), fold="halves"),
]


def cancelling(shape, format):
    """Terms whose sum depends on their order."""
    rng = np.random.default_rng(0)
    return rounded(rng.normal(size=shape) * 2.0 ** rng.integers(-3, 3, shape), format)


@each_format
@pytest.mark.parametrize("order", ORDERS)
def test_sums_and_products_follow_their_order_as_the_engine_does(order, format):
    for terms in (0, 1, 7, 37):
        x = cancelling((5, terms), format)
        for op, operands in (("matmul", [x[:2], x[2:].T]), ("sum", [x])):
            assert_as_defined(op, format.dtype, *operands, order=order)
            binding = binding_of(op, [(format.dtype, x.shape) for x in operands], order=order)
            carried = operands if format == FLOAT64 else [x.astype(np.float32) for x in operands]
            assert_same_bits(REPLAY[op](binding, *operands), PINNED[op](binding, *carried))


@each_format
def test_casts_and_literals(format):
    for clamp in (False, True):
        assert_as_defined("cast", np.float64, samples(FLOAT64, 100, 8), clamp=clamp, dtype=format.dtype)
    for target in (np.int8, np.uint64, np.int64, np.bool_):
        assert_as_defined("cast", format.dtype, samples(format, 100, 9), dtype=np.dtype(target))
    assert_as_defined("cast", np.int64, np.array([2**60 + 2**36 + 1, -(2**63), 2049, 0]), dtype=format.dtype)
    for name in LITERALS:
        assert_as_defined("literal", None, name=name, dtype=format.dtype)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64])
@pytest.mark.parametrize("op", ["add", "sub", "mul", "div", "pow", "max", "less", "matmul"])
def test_integers_wrap_and_truncate(op, dtype):
    a, b = (np.random.default_rng(seed).choice([-128, -7, -1, 1, 2, 127], (6, 6)).astype(dtype) for seed in (0, 1))
    binding = binding_of(op, [(dtype, a.shape)] * 2)
    np.testing.assert_array_equal(REPLAY[op](binding, a, b), DISCRETE[op](binding, a, b), strict=True)


@pytest.mark.parametrize(("op", "shapes", "params"), MOVEMENTS)
def test_movement(op, shapes, params):
    operands = [np.random.default_rng(0).normal(size=shape) for shape in shapes]
    assert_as_defined(op, np.float64, *operands, **params)


@pytest.mark.parametrize(("shape", "axis", "batch"), [((), 0, 0), ((4, 2), 1, 0), ((2, 5), 2, 1), ((1, 3, 2), 2, 2)])
def test_gather(shape, axis, batch):
    x, indices = np.arange(24.0).reshape(2, 3, 4), np.asarray(np.random.default_rng(0).integers(-2, 2, shape))
    binding = binding_of("gather", [(np.float64, x.shape), (np.int64, shape)], axis=axis, batch=batch)
    assert_same_bits(REPLAY["gather"](binding, x, indices), MOVES["gather"](binding, x, indices))


def test_a_stored_matrix_is_read_in_place_and_gives_the_same_bits():
    rng, m = np.random.default_rng(0), ModelBuilder()
    weights = m.weight(rng.normal(size=(6, 6)).astype(np.float32))
    turned = m.node("Transpose", weights)
    logits = m.node("MatMul", m.node("Gather", weights, m.input("ids", [3], np.int64)), turned)
    outputs = logits, turned, m.node("MatMul", turned, weights), m.node("Mul", turned, weights)
    program = lower(import_program(read_model(m.finish(*outputs)), {"ids": (3,)}), Arithmetic())
    feeds, types = {"ids": np.array([5, 0, 2])}, set()

    def observe(binding, operands, result):
        if binding.op in ("gather", "matmul"):
            types.add(operands[binding.op == "matmul"].dtype)

    found = replay(program, feeds, observe, REPLAY_IN_PLACE)
    assert types == {np.dtype(np.float32)}
    for name, expected in evaluate(program, PINNED, feeds).items():
        assert found[name].dtype == np.float64
        assert_same_bits(found[name], expected)
