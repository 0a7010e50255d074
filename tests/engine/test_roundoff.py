"""Bounds against Arb and exact rationals, and tolerances decided on both sides of the true error."""

import math
from fractions import Fraction

import numpy as np
import onnx
import pytest

import nnbounds
from benchmarks import flint_reference
from nnbounds.arith.balls.tensor import Balls
from nnbounds.arith.directed import rounded_up
from nnbounds.arith.reals import Reals
from nnbounds.engine.roundoff import Roundoff
from nnbounds.semantics.formats import format_named
from tests import example_files
from tests.onnx_models import Fed, ModelBuilder, single_node

exact = np.vectorize(lambda x: Fraction(float(x)), otypes=[object])


def without_gemm(proto):
    """The same real meaning, in operators that the reference has. The example ends in x @ w.T + b."""
    gemm = proto.graph.node.pop()
    attributes = {entry.name: onnx.helper.get_attribute_value(entry) for entry in gemm.attribute}
    assert gemm.op_type == "Gemm" and {"transA": 0, **attributes} == {"alpha": 1, "beta": 1, "transA": 0, "transB": 1}
    x, w, b = gemm.input
    steps = [("Transpose", [w], ["w.T"]), ("MatMul", [x, "w.T"], ["x @ w.T"]), ("Add", ["x @ w.T", b], gemm.output)]
    proto.graph.node.extend(onnx.helper.make_node(*step) for step in steps)
    return proto


def confirmed(proto, feeds, format_name, tensors=None):
    model, format = nnbounds.load(proto), format_named(format_name)
    floats = model.run(feeds, format_name, tensors=tensors)
    bounds = model.roundoff(feeds, format_name, tensors=tensors)
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensors or ())
    real = flint_reference.evaluate(without_gemm(proto), feeds, 400)
    return [
        flint_reference.check_bounds(real[name], floats[name], bound, format.unit_roundoff, format.smallest_normal)
        for name, bound in bounds.items()
    ]


@pytest.mark.parametrize("format", ["float64", "float32", "float16", "bfloat16"])
def test_arb_confirms_the_examples_bounds(format):
    (check,) = confirmed(onnx.load(example_files.MODEL), {"tokens": example_files.some_tokens(6)}, format)
    assert check.confirmed and check.elements == 6 * 64 and check.largest_error > 0


def test_arb_confirms_bounds_on_inner_tensors():
    proto = onnx.load(example_files.MODEL)
    kinds = ("MatMul", "Softmax", "LayerNormalization", "Where", "Gather")
    names = [node.output[0] for node in proto.graph.node if node.op_type in kinds]
    checks = confirmed(proto, {"tokens": example_files.some_tokens(2)}, "float32", names)
    assert len(checks) == len(names) > 8 and all(check.confirmed for check in checks)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [1e-20, 1.0, 1e15])
def test_stored_bounds_are_sound_tight_and_keep_their_slack(dtype, scale):
    rng = np.random.default_rng(1)
    x = (rng.normal(size=(8, 24)) * scale).astype(dtype)
    w = (rng.normal(size=(24, 3)) * scale).astype(dtype)
    m = ModelBuilder()
    model = nnbounds.load(m.finish(m.node("MatMul", m.input("x", ["n", 24], dtype), w, name="y")))
    real, format = exact(x) @ exact(w), format_named(np.dtype(dtype).name)
    errors = abs(exact(model.run({"x": x})["y"]) - real).max(1)
    for result, error, row in zip(nnbounds.certify(model, {"x": x}).inputs, errors, real, strict=True):
        allowance = Fraction(format.unit_roundoff) * max(*abs(row), Fraction(format.smallest_normal)) / 2**12
        assert result.tight
        assert error * Fraction("1.0049") + allowance * Fraction("0.499") <= Fraction(repr(result.max_error))
        assert Fraction(result.max_error) <= error * Fraction("1.01") + allowance


def cancelling_model():
    """sqrt(x)² − x is 0, which no ball can tell; here it is scaled by 1e60, and added to x."""
    m = ModelBuilder()
    x = m.input("x", ["n", 1], np.float64)
    root = m.node("Sqrt", x)
    zero = m.node("Sub", m.node("Mul", root, root), x)
    return nnbounds.load(m.finish(m.node("Add", m.node("Mul", zero, np.float64(1e60)), x, name="y")))


def test_precision_rises_until_the_enclosure_is_narrow():
    enclosure = cancelling_model().enclose({"x": [[2.0]]})["y"]
    lower, upper = (end.item() for end in enclosure.exact())
    assert enclosure.tight and lower <= 2 <= upper and upper - lower <= Fraction(2, 2**40)


def test_at_the_precision_limit_the_answer_is_sound_and_marked_loose():
    model, feeds = cancelling_model(), {"x": [[2.0]]}
    enclosure = model.enclose(feeds, max_bits=64)["y"]
    assert not enclosure.tight and enclosure.lower.item() <= 2 <= enclosure.upper.item()
    certificate = nnbounds.certify(model, feeds, max_bits=64)
    assert certificate.status == "proved" and not certificate.tight
    assert certificate.max_error >= abs(Fraction(model.run(feeds)["y"].item()) - 2)


@pytest.mark.parametrize("backend", ["native", "rational"])
def test_a_tolerance_is_decided_one_float_from_the_true_error(backend):
    model, feeds = single_node("Add", Fed(np.float32([1])), np.float32([2**-30]))
    error = 2.0**-30

    def certified(**tolerance):
        return nnbounds.certify(model, feeds, backend=backend, **tolerance)

    met = certified(atol=error)
    assert (met.status, met.max_error, met.inputs[0].within_tolerance) == ("proved", error, True)
    missed = certified(atol=math.nextafter(error, 0))
    assert (missed.status, missed.inputs[0].within_tolerance) == ("refuted", False)
    # The real value is 1 + 2^-30 and the float is 1: rtol must scale the real one.
    assert certified(rtol=error * (1 - 2**-31)).status == "proved"
    assert certified(rtol=error * (1 - 2**-29)).status == "refuted"
    assert certified(atol=error / 2, rtol=error / 2).status == "proved"


def test_a_relative_tolerance_holds_for_each_element():
    model, feeds = single_node("Add", Fed(np.float32([[1, 2**20]])), np.float32([2**-30, 0]))
    assert nnbounds.certify(model, feeds, rtol=2**-40).status == "refuted"


def test_an_error_that_equals_the_tolerance_in_irrationals_is_unknown():
    m = ModelBuilder()
    root = m.node("Sqrt", m.input("x", [1]))
    model = m.finish(m.node("Sub", root, m.node("Sqrt", "x")))
    certificate = nnbounds.certify(model, {"x": np.float32([2])}, atol=0)
    assert certificate.status == "unknown" and "too near" in certificate.reason


def test_an_undefined_real_value_has_no_bound_though_the_float_is_finite():
    m = ModelBuilder()
    tiny = m.node("Sub", m.node("Sub", m.input("x", [1]), [2.0**-30]), "x")
    model, feeds = nnbounds.load(m.finish(m.node("Sqrt", tiny, name="root"))), {"x": np.float32([1])}
    assert model.run(feeds)["root"] == 0 and model.roundoff(feeds)["root"] == np.inf
    plain, strict = nnbounds.certify(model, feeds), nnbounds.certify(model, feeds, atol=1e30)
    assert (plain.status, plain.max_error) == ("proved", None)
    assert strict.status == "unknown" and "undefined" in strict.reason and "'root'" in strict.reason


def test_a_branch_is_taken_separately_in_each_meaning():
    m = ModelBuilder()
    grew = m.node("Greater", m.node("Add", m.input("x", [1]), [2.0**-30]), "x", name="grew")
    model = m.finish(m.node("Where", grew, [5.0], [2.0], name="y"), grew)
    errors = nnbounds.certify(model, {"x": np.float32([1])}).inputs[0].output_errors
    assert 3 <= errors["y"] <= 3.03 and errors["grew"] == 1


def test_a_huge_mask_does_not_loosen_its_neighbours():
    lowest = np.finfo(np.float32).min
    m = ModelBuilder()
    model = m.finish(m.node("Add", m.node("Div", m.input("x", [1, 2]), [3.0]), np.float32([0, lowest]), name="y"))
    bounds = nnbounds.load(model).roundoff({"x": np.float32([[1, 1]])})["y"][0]
    for bound, error in zip(bounds, (exact(np.float32(1 / 3)) - Fraction(1, 3), Fraction(1, 3)), strict=True):
        assert error <= Fraction(bound) <= error * Fraction("1.01")


@pytest.mark.parametrize("shape", [(), (0,), (1, 0), (2, 0, 3)])
@pytest.mark.parametrize("backend", ["native", "rational"])
def test_scalars_and_empty_tensors_are_certified(shape, backend):
    model, feeds = single_node("Neg", Fed(np.ones(shape, np.float32)))
    assert nnbounds.certify(model, [feeds], atol=0, backend=backend).status == "proved"
    assert nnbounds.load(model).enclose(feeds, backend=backend)["it"].lower.shape == shape


def test_rounding_up_never_goes_down():
    for bound in [0.0, 5e-324, 1e-5, *np.exp(np.random.default_rng(0).uniform(-700, 700, 300)).tolist()]:
        assert bound <= rounded_up(bound) <= bound * 1.0011
    assert rounded_up(1.7976931348623157e308) is rounded_up(math.inf) is None


def test_a_float_inside_the_enclosure_may_have_no_error():
    lower, upper = Roundoff(np.zeros((1, 1)), Reals(Balls.around_zero([[0]])), np.dtype(float)).interval
    assert lower == 0 and upper >= 1


@pytest.mark.parametrize(("computed", "real"), [(np.nan, 1), (np.inf, 1), (1, -np.inf), (np.nan, np.nan)])
def test_there_is_no_bound_beside_a_value_that_is_not_finite(computed, real):
    error = Roundoff(np.float64([[computed]]), Reals.exactly(np.float64([[real]])), np.dtype(float))
    assert error.stored_bounds()[0] == [None]


def test_a_subnormal_bound_holds_as_it_is_printed():
    errors = np.arange(1.0, 40)[:, None] * 5e-324
    bounds = Roundoff(errors, Reals.exactly(0 * errors), errors.dtype).stored_bounds()[0]
    assert all(Fraction(repr(bound)) >= error for bound, error in zip(bounds, exact(errors).flat, strict=True))
