"""Small models on which a member's whole error comes from one term of the bound."""

import numpy as np
import pytest
from onnx import TensorProto

import nnbounds
from nnbounds.arith.reals import Reals
from nnbounds.engine.prepared import Prepared
from nnbounds.engine.profiles.linearise import _distance
from nnbounds.semantics.formats import FLOAT16, Arithmetic
from nnbounds.semantics.profiles import PORTABLE
from tests.arith.test_intervals import exact, sizes
from tests.engine.profiles.test_linearise import Case
from tests.onnx_models import Fed, ModelBuilder, single_node
from tests.profile_members import Member, gradients
from tests.worst_members import KEEPING, NORMAL, with_functions

TIES = np.stack([np.full(2000, 2.0**-22), -4 - np.arange(2000) * 2.0**-21], -1)
"""The difference of each row is a tie, and its exponential is just above a power of two."""
FAR = -8 * np.log(2) + 1e-3


@pytest.mark.parametrize(
    ("scores", "profile", "uncertainty"),
    [
        (TIES, with_functions(0.5), 0),
        ([[0, FAR]], with_functions(2**21), 0),
        ([[0, FAR]], with_functions(2**21), 0.2),
        ([[0, -200]], with_functions(0.5, 0, 1000), 0),
        ([[0, 0] + [-200] * 50], with_functions(0.5, 1000), 0),
        ([[0] + [-16.7] * 200], with_functions(0.5), 0),
    ],
    ids=["ties", "exp's ulps", "and uncertain scores", "exp's normals", "exp's units", "the sum"],
)
def test_a_softmax_with_every_error_pushing_one_weight(scores, profile, uncertainty):
    case = Case(*single_node("Softmax", Fed(np.float32(scores))))
    bound = case.bound(profile, {"x0": np.array(float(uncertainty))})
    assert np.isfinite(bound).all()
    seed = np.broadcast_to(np.arange(bound.shape[1]) == 1, bound.shape) * 1.0
    slopes = gradients(case.program, case.feeds, case.output, seed)
    for sign in (-1, 1):
        member = Member(profile, push={var: sign * slope for var, slope in slopes.items()})
        moved = case.feeds["x0"] + sign * uncertainty * (2 * seed - 1)
        assert (case.error(member, {"x0": moved}) <= bound).all()


def test_a_weight_that_may_be_anything_may_also_round_past_one():
    case = Case(*single_node("Softmax", Fed(np.float32([[0, -40]]))))
    total = np.float64(1 + 2.0**-20)
    past = total * np.float64(np.float32(1 / total))
    assert case.bound(with_functions(8), {"x0": np.array(50.0)})[0, 1] >= max(past, 2 - past) - case.real[0, 1] > 1


def test_a_masked_score_may_have_weight_in_the_reals():
    m = ModelBuilder()
    scores = m.node("Add", m.input("x", [1, 2]), np.float32([0, -66000]))
    case = Case(m.finish(m.node("Softmax", scores)), {"x": np.float32([[-6000, 64000]])}, Arithmetic(FLOAT16))
    assert case.has_no_bound()


def whole(m, x, to=TensorProto.INT64):
    return m.node("Cast", x, to=to)


DECISIONS = {
    "less": lambda m, x: m.node("Less", x, 0.9),
    "argmax": lambda m, x: m.node("ArgMax", m.node("Concat", x, [[0.9]], axis=1), axis=1),
    "integer": lambda m, x: whole(m, m.node("Add", x, 0.25)),
    "boolean": lambda m, x: whole(m, m.node("Sub", x, 0.5), TensorProto.BOOL),
    "float of a boolean": lambda m, x: whole(m, m.node("Less", x, 0.9), TensorProto.FLOAT),
    "gather": lambda m, x: m.node("Gather", [3.0, 7.0], whole(m, x)),
    "distant branches": lambda m, x: m.node("Where", m.node("Less", x, 0.9), 3.0, 7.0),
    "inexact branches": lambda m, x: m.node("Where", m.node("Less", x, 0.9), x, 1.0),
}


@pytest.mark.parametrize("name", DECISIONS)
def test_a_member_may_decide_otherwise(name):
    m = ModelBuilder()
    case = Case(m.finish(DECISIONS[name](m, m.input("x", [1, 1]))), {"x": np.float32([[1]])})
    error = case.error(Member(exact=True), {"x": np.float32([[0.5]])})
    uncertainty = {"x": np.array(0.5)}
    assert error > 0
    if name in ("argmax", "integer", "gather"):
        assert case.has_no_bound(uncertainty=uncertainty)
    else:
        assert error <= case.bound(uncertainty=uncertainty)


def test_a_mask_is_under_every_float_though_its_real_value_is_not():
    m = ModelBuilder()
    masked = m.node("Add", m.input("x", [1, 1]), -66000.0)
    model = m.finish(m.node("Less", -5000.0, masked), m.node("Softmax", m.node("Concat", masked, "x", axis=1)))
    assert Case(model, {"x": np.float32([[64000]])}, Arithmetic(FLOAT16)).bound().item() >= 1


def converted(value, *types):
    m = ModelBuilder()
    for to in types:
        value = m.node("Cast", value, to=to)
    return Case(m.finish(m.node("Max", m.input("x", [1]), whole(m, value, TensorProto.FLOAT))), {"x": np.float32([-1])})


@pytest.mark.parametrize(
    ("value", "types", "profile", "member"),
    [
        (np.float32([1 + 2.0**-11]), [TensorProto.FLOAT16], KEEPING, 1),
        (np.float32([NORMAL - 2.0**-30]), [TensorProto.FLOAT16], PORTABLE, 0),
        (np.float32([1 + 3 * 2.0**-8 - 2.0**-12]), [TensorProto.FLOAT16, TensorProto.BFLOAT16], KEEPING, 1 + 2.0**-6),
        (np.int64([2**24 + 1]), [], KEEPING, 2**24),
    ],
    ids=["rounded", "flushed", "rounded twice", "an integer"],
)
def test_a_converted_constant(value, types, profile, member):
    assert converted(value, *types).bound(profile).item() >= abs(member - value.item())


def test_a_fed_integer_is_rounded():
    assert Case(*single_node("Cast", Fed(np.int64([2**24 + 1])), to=TensorProto.FLOAT)).bound().item() >= 1


def test_a_literal_is_rounded():
    case = Case(*single_node("Gelu", Fed(np.float32([1])), opset=20))
    literal = next(binding.var for binding in case.program.bindings if binding.op == "literal")
    case.prepared = Prepared(case.program.returning({case.output: literal}), ())
    assert case.bound().item() >= abs(float(np.float32(2**0.5)) - 2**0.5)


def test_an_uncertain_input_may_be_flushed():
    case = Case(*single_node("Neg", Fed(np.float16([1.5 * NORMAL]))))
    assert case.bound(uncertainty={"x0": np.array(0.75 * NORMAL)}).item() >= 1.5 * NORMAL


def test_the_distance_to_a_range_reaches_both_ends():
    lower, real, upper = -sizes(0, 100), sizes(1, 100), sizes(2, 100)
    distance = exact(_distance(lower, upper, Reals.exactly(real)))
    assert (distance >= np.maximum(exact(upper) - exact(real), exact(real) - exact(lower))).all()


def test_a_tolerance_just_under_the_bound_is_not_proved():
    model, feeds = single_node("Mul", Fed(np.float32([1 + 2.0**-12])), np.float32([1 + 2.0**-13]))
    bound, real = nnbounds.load(model).roundoff(feeds, profile="portable")["it"].item(), (1 + 2.0**-12) * (1 + 2.0**-13)
    assert nnbounds.certify(model, feeds, profile="portable", rtol=1.001 * bound / real).status == "proved"
    assert nnbounds.certify(model, feeds, profile="portable", rtol=np.nextafter(bound / real, 0)).status == "unknown"


def test_a_relative_tolerance_allows_nothing_where_the_real_value_may_be_zero():
    m = ModelBuilder()
    model = m.finish(m.node("Sub", m.node("Sqrt", m.input("x", [1])), m.node("Sqrt", "x")))
    assert nnbounds.certify(model, {"x": np.float32([2])}, profile="portable", rtol=1e200).status == "unknown"
