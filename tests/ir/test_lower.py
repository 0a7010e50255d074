"""Where the roundings fall, against NumPy's float16."""

from dataclasses import replace

import numpy as np
import pytest

import nnbounds
from nnbounds.ir.builder import Builder
from nnbounds.ir.composites import softmax
from nnbounds.ir.lower import lower
from nnbounds.ir.stack import stack
from nnbounds.semantics.formats import Arithmetic
from nnbounds.semantics.kernels import PINNED
from nnbounds.semantics.order import CHAIN, Order
from tests.onnx_models import ModelBuilder

X, W, B = np.random.default_rng(0).normal(size=(3, 200)).astype(np.float32)
half = np.float16


def affine(**options):
    m = ModelBuilder()
    model = m.finish(m.node("Add", m.node("Mul", m.input("x", [200]), W, name="scale"), B, name="shift"))
    return nnbounds.load(model).run({"x": X}, "float16", **options)["shift"]


def test_a_format_rounds_inputs_weights_and_every_node():
    np.testing.assert_array_equal(affine(), half(X) * half(W) + half(B), strict=True)


@pytest.mark.parametrize("pattern", ["^shift$", "Add"])
def test_a_kept_node_reads_its_stored_constants(pattern):
    np.testing.assert_array_equal(affine(keep_float32=pattern), np.float32(half(X) * half(W)) + B, strict=True)


def test_a_kept_nodes_result_is_rounded_by_its_reader():
    np.testing.assert_array_equal(affine(keep_float32="scale"), half(X * W) + half(B), strict=True)


@pytest.mark.parametrize(("accumulate", "dtype"), [(None, np.float32), ("float16", half), ("float64", np.float64)])
def test_sums_run_in_order_in_the_accumulator(accumulate, dtype):
    m = ModelBuilder()
    model = nnbounds.load(m.finish(m.node("CumSum", m.input("x", [200]), 0, name="y")))
    total, expected = dtype(0), []
    for term in half(X):
        total += dtype(term)
        expected.append(half(total))
    np.testing.assert_array_equal(model.run({"x": X}, "float16", accumulate=accumulate)["y"], expected)


def test_clamping_changes_constants_only_in_the_float_run():
    stored = np.float32([1e9, -1e-12, 0, -np.inf])
    m = ModelBuilder()
    model = nnbounds.load(m.finish(m.node("Mul", m.input("x", [1]), stored, name="y")))
    feeds, options = {"x": [1]}, {"format": "float16", "constants": "clamp"}
    assert model.run(feeds, **options)["y"].tolist() == [65504, -(2**-24), 0, -np.inf]
    assert model.run(feeds, "float16")["y"].tolist() == [np.inf, 0, 0, -np.inf]
    assert model.roundoff(feeds, **options)["y"][0] == 1e9 - 65504


def test_a_cast_between_floats_rounds_in_floats_only_and_follows_the_format():
    m = ModelBuilder()
    model = nnbounds.load(m.finish(m.node("Cast", m.node("Cast", m.input("x", [200]), to=10), to=1, name="y")))
    np.testing.assert_array_equal(model.run({"x": X})["y"], half(X))
    np.testing.assert_array_equal(model.run({"x": X}, "float32")["y"], X)
    np.testing.assert_array_equal(model.enclose({"x": X})["y"].lower, X)


def test_float_sums_get_the_kernels_order_unless_they_have_their_own():
    b = Builder()
    x, n = b.input("x", np.float32, (3, 3)), b.input("n", np.int64, (3,))
    weights = b.composite(softmax, b.bind("matmul", x, x))
    own, running = b.bind("sum", weights, order=CHAIN), b.bind("cumsum", x)
    program = b.finish({"own": own, "running": running, "count": b.bind("sum", n)})
    blocks, lanes = Order(block=2), Order(lanes=(2,))

    def orders(kernels):
        stacked = stack(lower(program, Arithmetic(), kernels), 2)
        return [binding.order for binding in stacked.bindings if binding.primitive.accumulating]

    assert orders(replace(PINNED, matmul_order=blocks, sum_order=lanes)) == [blocks, lanes, CHAIN, CHAIN, CHAIN]
    assert orders(PINNED) == [CHAIN] * 5
