"""Regions on which a rule with one condition or term fewer would prove something false."""

from fractions import Fraction

import numpy as np
import pytest
from onnx import TensorProto

import nnbounds
from nnbounds.semantics.profiles import Profile
from tests.onnx_models import ModelBuilder


def test_a_constant_that_rounds_to_infinity_has_no_finite_error():
    m = ModelBuilder()
    x = m.input("x", [1, 2])
    model = m.finish(m.node("Where", m.node("Greater", x, 0.0), x, -65536.0))
    certificate = nnbounds.certify(model, ranges={"x": (-2, -1)}, format="float16", atol=1e-3, budget=0)
    assert (certificate.status, certificate.max_error) == ("refuted", None)


@pytest.mark.parametrize("last", [("Pow", -0.5), ("Sqrt",)])
def test_a_one_pass_variance_may_be_negative_outside_a_norm_too(last):
    m = ModelBuilder()
    x = m.input("x", [1, 3])
    centred = m.node("Sub", x, m.node("ReduceMean", x, [-1]))
    variance = m.node("ReduceMean", m.node("Mul", centred, centred), [-1])
    model = m.finish(m.node(last[0], m.node("Add", variance, 1e-5), *last[1:]))
    row = np.float32([[1000.00634765625, 1000.002685546875, 1000.0004272460938]])
    assert (row * row).mean() - row.mean() ** 2 < -1e-5
    one_pass, region = Profile("one-pass", variance="one-pass"), {"ranges": {"x": (1000, 1001)}, "budget": 0}
    assert nnbounds.certify(model, profile="portable", **region).status == "proved"
    assert nnbounds.certify(model, profile=one_pass, **region).status == "unknown"
    assert nnbounds.certify(model, row, profile=one_pass).status == "unknown"


@pytest.mark.parametrize("beta", [1.0, 2.0])
def test_a_sum_may_start_at_its_bias(beta):
    m = ModelBuilder()
    model = m.finish(m.node("Gemm", m.input("x", [1, 64]), np.ones((64, 1), np.float32), [2**24 / beta], beta=beta))
    total = np.float32(2**24)
    for _ in range(64):
        total += np.float32(0.75)
    bound = nnbounds.certify(model, ranges={"x": (0.5, 0.75)}, profile="portable", budget=0).max_error
    assert 48 == 2**24 + 64 * Fraction(3, 4) - Fraction(float(total)) <= bound < 100


@pytest.mark.parametrize("reader", ["the product", "another bias", "a broadcast bias", "a narrowed product"])
def test_a_sum_that_is_taken_again_with_its_bias_does_not_cancel_against_the_first(reader):
    """From 2^24 every term is absorbed, so the sum with that bias loses 48 while the other reader sees them all."""
    m = ModelBuilder()
    product = m.node("MatMul", m.input("x", [1, 64]), np.ones((64, 1), np.float32))
    if reader == "a narrowed product":
        product = m.node("Cast", m.node("Cast", product, to=TensorProto.FLOAT16), to=TensorProto.FLOAT)
    if reader == "a broadcast bias":
        left, right = m.node("Split", m.node("Add", product, [2.0**24, 0.0]), axis=1, num_outputs=2, outputs=2)
    else:
        left = m.node("Add", product, [2.0**24])
        right = m.node("Add", product, [1.0]) if reader == "another bias" else product
    model = m.finish(m.node("Sub", left, right))
    assert 48 <= nnbounds.certify(model, ranges={"x": (0.5, 0.75)}, profile="portable", budget=0).max_error < 500


def fewer_terms(m, x):
    return m.node("Sqrt", m.node("Sub", m.node("ReduceSum", x, [-1]), 1.5))


def more_terms(m, x):
    copies = m.node("Sub", 8, m.node("Shape", x, start=1))
    return m.node("ReduceSum", m.node("Expand", m.node("Mul", m.node("ReduceMax", x, [-1]), 5e37), copies), [-1])


def other_weights(m, x):
    """Every choice of weights lies between the least and the greatest of those for the greatest length."""
    weights = np.zeros((5, 4, 1), np.float32)
    weights[:, 0], weights[1] = 1e38, 1e38
    row = m.node("Expand", m.node("ReduceMax", x, [-1]), [1, 4])
    length = m.node("Shape", x, start=1)
    return m.node("MatMul", row, m.node("Slice", weights, length, m.node("Add", length, 1), [0]))


@pytest.mark.parametrize("build", [fewer_terms, more_terms, other_weights])
def test_the_proof_for_the_greatest_length_does_not_cover_a_shorter_one_that_faults(build):
    m = ModelBuilder()
    model = m.finish(build(m, m.input("x", [1, "n"])))
    options = {"ranges": {"x": (1, 1.5)}, "budget": 0}
    assert nnbounds.certify(model, dims={"n": 4}, **options).status == "proved"
    assert nnbounds.certify(model, dims={"n": (1, 4)}, **options).status == "refuted"


def test_indices_that_fit_the_longest_table_need_not_fit_a_shorter_one():
    m = ModelBuilder()
    model = m.finish(m.node("Gather", m.input("x", [1, "n"]), m.input("at", [1], np.int64), axis=1))
    options = {"ranges": {"x": (0, 1), "at": (0, 2)}, "budget": 0}
    assert nnbounds.certify(model, dims={"n": (3, 6)}, **options).status == "proved"
    with pytest.raises(nnbounds.NNBoundsError, match="out of range"):
        nnbounds.certify(model, dims={"n": (2, 6)}, **options)
