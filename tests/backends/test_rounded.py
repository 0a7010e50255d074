"""The rounded-rational backend against NumPy's IEEE 754 operations, bit for bit."""

import math

import numpy as np
import pytest

from nnbounds.backends.rounded import ROUNDED
from nnbounds.ir.builder import Builder
from nnbounds.ir.evaluate import evaluate
from nnbounds.semantics.formats import BFLOAT16, COMPUTING_FORMATS, FLOAT16, FLOAT32, FLOAT64, FORMATS

each_format = pytest.mark.parametrize("format", COMPUTING_FORMATS, ids=lambda format: format.name)
inf, nan = math.inf, math.nan


def run(op, *arrays, **params):
    b = Builder()
    feeds = {str(index): array for index, array in enumerate(arrays)}
    result = b.bind(op, *(b.input(name, x.dtype, x.shape) for name, x in feeds.items()), **params)
    value = evaluate(b.finish({"y": result}), ROUNDED, feeds)["y"]
    assert value.shape == result.shape
    return value


def assert_same_bits(result, expected):
    if expected.dtype in FORMATS:
        with np.errstate(invalid="ignore"):
            expected = expected.astype(np.float64 if expected.dtype == np.float64 else np.float32)
        expected[np.isnan(expected)] = np.nan
    assert result.dtype == expected.dtype
    assert result.tobytes() == expected.tobytes(), (result, expected)


def awkward(format):
    """Special values, near neighbours, ties and random bit patterns, with both signs."""
    rng, u = np.random.default_rng(0), format.unit_roundoff
    edges = [0, format.smallest_subnormal, 3 * format.smallest_subnormal, format.smallest_normal]
    chosen = np.array([*edges, format.largest, inf, nan, 0.5, 1, 1 + 2 * u, u, 3, *rng.normal(size=6)])
    patterns = np.frombuffer(rng.bytes(8 * format.dtype.itemsize), format.dtype)
    return np.concatenate([chosen.astype(format.dtype), (-chosen).astype(format.dtype), patterns])


# NumPy computes the half formats in float32. That is wide enough for the second rounding to be harmless.
@each_format
@pytest.mark.parametrize(
    ("op", "function"),
    {
        "add": np.add,
        "sub": np.subtract,
        "mul": np.multiply,
        "div": np.divide,
        "less": np.less,
        "equal": np.equal,
        "neg": np.negative,
        "abs": np.abs,
        "floor": np.floor,
        "sqrt": np.sqrt,
        "is_nan": np.isnan,
    }.items(),
)
def test_elementwise_operations_are_ieee(op, function, format):
    x = awkward(format)
    operands = (x[:, None], x[None, :])[: function.nin]
    with np.errstate(all="ignore"):
        expected = function(*operands)
    assert_same_bits(run(op, *operands), expected)


@each_format
def test_sums_run_from_positive_zero_in_order(format):
    x = (np.random.default_rng(1).normal(size=(4, 30)) * 10.0 ** (np.arange(30) % 4)).astype(format.dtype)
    x[0] = -0.0
    totals = [np.zeros(4, format.dtype)]
    for column in x.T:
        totals.append(totals[-1] + column)
    assert_same_bits(run("cumsum", x), np.stack(totals[1:], -1))
    assert_same_bits(run("cumsum", x[1]), np.stack(totals[1:], -1)[1])
    assert_same_bits(run("sum", x), totals[-1][:, None])
    assert_same_bits(run("sum", x[:, :0]), totals[0][:, None])


def test_matmul_is_a_chain_of_fused_multiply_adds():
    rng = np.random.default_rng(2)
    a, b = (rng.uniform(-4, 4, shape).astype(np.float16) for shape in ((2, 1, 3, 20), (1, 3, 20, 2)))
    total = np.zeros((2, 3, 3, 2), np.float16)
    for k in range(20):  # Each step is exact in float64.
        total = (a[..., :, k, None].astype(float) * b[..., None, k, :] + total).astype(np.float16)
    assert_same_bits(run("matmul", a, b), total)


def test_extrema_propagate_nan_and_order_the_zeros():
    x = np.array([[0.0, -0.0], [-0.0, 0.0], [1, nan], [nan, inf], [-inf, 2]], np.float32)
    greatest = np.array([0.0, 0.0, nan, nan, 2], np.float32)
    assert_same_bits(run("max", *x.T), greatest)
    assert_same_bits(run("reduce_max", x), greatest[:, None])
    assert_same_bits(run("min", *x.T), np.array([-0.0, -0.0, nan, nan, -inf], np.float32))
    assert_same_bits(run("argmax", x), np.array([[0], [0], [1], [0], [1]]))


@pytest.mark.parametrize(
    ("source", "target"), [(FLOAT64, FLOAT32), (FLOAT64, FLOAT16), (FLOAT32, BFLOAT16), (FLOAT16, FLOAT64)]
)
def test_casts_between_floats_round_to_nearest(source, target):
    x = awkward(source)
    with np.errstate(all="ignore"):
        expected = x.astype(target.dtype)
    assert_same_bits(run("cast", x, dtype=target.dtype), expected)


def test_a_clamping_cast_keeps_finite_values_finite_and_nonzero():
    x = np.array([-3e38, 1e-12, -1e-12, -0.0, inf, nan, 0.1], np.float32)
    expected = np.array([-65504, 2**-24, -(2**-24), -0.0, inf, nan, 0.1], np.float16)
    assert_same_bits(run("cast", x, dtype=FLOAT16.dtype, clamp=True), expected)


def test_an_integer_is_rounded_once():
    just_above_a_tie = np.array([2**60 + 2**36 + 1, 0])
    assert run("cast", just_above_a_tie, dtype=FLOAT32.dtype).tolist() == [2**60 + 2**37, 0]
    assert run("cast", np.array([True, False]), dtype=BFLOAT16.dtype).tolist() == [1, 0]


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64])
def test_a_cast_to_integer_truncates_and_saturates(dtype):
    x, limits = np.array([2.9, -2.9, nan, inf, -inf, 2.0**64], np.float32), np.iinfo(dtype)
    expected = np.array([2, max(-2, limits.min), 0, limits.max, limits.min, limits.max], dtype)
    assert_same_bits(run("cast", x, dtype=np.dtype(dtype)), expected)


def test_a_cast_to_bool_tests_for_zero():
    assert run("cast", np.array([-0.0, 5e-324, nan]), dtype=np.dtype(bool)).tolist() == [False, True, True]


def test_sources_are_held_in_their_carrier_with_one_nan():
    signalling = np.array([0xFC01, 0x3C00], np.uint16).view(np.float16)
    assert_same_bits(run("constant", value=signalling), np.array([nan, 1], np.float32))
    assert_same_bits(run("reshape", signalling, shape=(2, 1)), np.array([[nan], [1]], np.float32))
    assert_same_bits(run("literal", name="sqrt(2)", dtype=FLOAT16.dtype), np.array(2**0.5, np.float16))
    assert_same_bits(run("literal", name="0.044715", dtype=FLOAT64.dtype), np.array(0.044715))


def test_scalars_selects_and_integers():
    assert_same_bits(run("pow", np.array(-2.0), np.array(3.0)), np.array(-8.0))
    assert_same_bits(run("div", np.array([-7]), np.array([2])), np.array([-3]))
    x = np.array([1, -0.0], np.float16)
    assert_same_bits(run("select", np.array([False, True]), x, -x), np.array([-1, -0.0], np.float16))
