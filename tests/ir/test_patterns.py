"""A recogniser of a freedom must find every spelling that the profile's words cover, and one of a fact no other."""

from dataclasses import replace

import numpy as np
import pytest

import nnbounds
from nnbounds.ir import composites
from nnbounds.ir.builder import Builder
from nnbounds.ir.patterns import biases_of, bypassed, fault_rules, patterns, rearranged, softmax_at, uniform_value
from nnbounds.semantics.profiles import GPU, PORTABLE
from tests.onnx_models import ModelBuilder

ONE_PASS = replace(PORTABLE, name="one-pass", variance="one-pass")
SQUARE = np.ones((2, 2), np.float32)


def test_a_bias_may_be_computed_from_its_own_constant_product_or_be_it():
    b = Builder()
    product = b.bind("matmul", b.constant(SQUARE), b.constant(SQUARE))
    negated = b.bind("neg", product)
    program = b.finish({"y": b.bind("add", product, negated), "z": b.bind("add", product, product)})
    assert patterns(program, fault_rules(program).stored)[product].biases == (negated, product)


@pytest.mark.parametrize(("rows", "exclusive"), [(1, True), (3, False)])
def test_a_bias_that_stretches_the_product_is_not_its_only_one(rows, exclusive):
    b = Builder()
    product = b.bind("matmul", b.input("x", np.float32, (1, 2)), b.constant(SQUARE))
    program = b.finish({"y": b.bind("add", product, b.constant(np.ones((rows, 2), np.float32)))})
    assert [bias.exclusive for bias in biases_of(program, program.definition[product])] == [exclusive]


@pytest.mark.parametrize("place", [0, 1])
def test_a_variance_is_found_through_any_part_of_a_concatenation(place):
    b = Builder()
    x = b.input("x", np.float32, (2, 2))
    centred = b.bind("sub", x, composites.mean(b, x))
    parts = [b.constant(0 * SQUARE)]
    parts.insert(place, b.bind("mul", centred, centred))
    total = b.bind("sum", b.bind("concat", *parts, axis=1))
    program = b.finish({"y": total})
    assert list(rearranged(program, ONE_PASS)) == [total] and not rearranged(program, GPU)
    assert centred in bypassed(program, ONE_PASS) and x not in bypassed(program, ONE_PASS)


@pytest.mark.parametrize(("shapes", "online", "plain"), [((), 1, 1), (((2,), (2, 1)), 1, 0), (((1, 2),), 0, 0)])
def test_a_softmax_subtracts_the_maximum_of_its_own_row(shapes, online, plain):
    b = Builder()
    x = b.input("x", np.float32, (2, 2))
    largest = b.bind("reduce_max", x)
    for shape in shapes:
        largest = b.reshape(largest, shape)
    weights = b.bind("exp", b.bind("sub", x, largest))
    program = b.finish({"y": b.bind("div", weights, b.bind("sum", weights))})
    assert len(rearranged(program, GPU)) == online
    assert (softmax_at(program, program.bindings[-1]) is not None) == plain


def test_a_uniform_value_is_not_read_through_a_cast_that_truncates():
    b = Builder()
    single, mixed = b.constant([2.5, 2.5]), b.constant([2.0, 3.0])
    narrowed = b.cast(single, SQUARE.dtype)
    truncated = b.cast(b.cast(single, np.dtype(np.int64)), SQUARE.dtype)
    assert [uniform_value(b.finish({}), var) for var in (narrowed, truncated, mixed)] == [2.5, None, None]


def test_no_region_is_proved_without_a_bias_that_is_computed_from_its_product():
    """A sum that starts at this bias, which is 2^24, absorbs all 64 terms of 0.75."""
    m = ModelBuilder()
    product = m.node("MatMul", np.full((1, 64), 0.75, np.float32), np.ones((64, 1), np.float32))
    bias = m.node("Add", m.node("Mul", product, 0.0), 2.0**24)
    model = m.finish(m.node("Add", m.node("Add", product, bias), m.input("x", [1, 1])))
    bound = nnbounds.certify(model, ranges={"x": (0, 1)}, profile="portable", budget=0).max_error
    assert bound is None or bound >= 48
    assert nnbounds.load(model).roundoff({"x": np.zeros((1, 1), np.float32)}, profile="portable").popitem()[1] >= 48


def test_no_region_is_proved_with_a_one_pass_variance_behind_padding():
    m = ModelBuilder()
    x = m.input("x", [1, 3])
    centred = m.node("Sub", x, m.node("ReduceMean", x, [-1]))
    squares = m.node("Concat", np.zeros((1, 1), np.float32), m.node("Mul", centred, centred), axis=1)
    model = m.finish(m.node("Sqrt", m.node("Add", m.node("Div", m.node("ReduceSum", squares, [-1]), 3.0), 1e-5)))
    found = [nnbounds.certify(model, ranges={"x": (1000, 1001)}, profile=p, budget=0) for p in (PORTABLE, ONE_PASS)]
    assert [certificate.status for certificate in found] == ["proved", "unknown"]
