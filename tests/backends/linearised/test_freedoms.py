"""What a profile grants must be covered however a model spells it, and masks must not cost the bound."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto

import nnbounds
from nnbounds.semantics.formats import FLOAT16, Arithmetic
from nnbounds.semantics.profiles import GPU, PORTABLE
from tests.engine.profiles.test_linearise import LOWEST, Case, floats
from tests.onnx_models import Fed, ModelBuilder, single_node

ROW = np.full((1, 64), 0.75, np.float32)
COLUMN = np.ones((64, 1), np.float32)
BIG = np.float32([[2**24]])
ONE_PASS = replace(PORTABLE, name="one-pass", variance="one-pass")
ONLINE = replace(PORTABLE, name="online", online_softmax=True)


def lost_by_starting_at(bias):
    chain = np.cumsum(np.float32([bias, *ROW[0]]), dtype=np.float32)
    return abs(float(chain[-1]) - bias - float(ROW.sum()))


def biased(spelling):
    m, feeds = ModelBuilder(), {"x": ROW, "w": COLUMN}
    x, w = m.input("x", [1, 64]), m.input("w", [64, 1])
    product = m.node("MatMul", x, w)
    fixed = m.node("MatMul", ROW, COLUMN)
    outputs = {
        "fed factors": lambda: [m.node("Gemm", x, w, BIG)],
        "scaled bias": lambda: [m.node("Gemm", x, w, BIG / 2, beta=2.0)],
        "vector": lambda: [m.node("Add", m.node("MatMul", m.node("Reshape", x, [64]), COLUMN), BIG[0])],
        "reshape": lambda: [m.node("Add", BIG, m.node("Reshape", product, [1, 1, 1]))],
        "cast": lambda: [m.node("Add", m.node("Cast", product, to=TensorProto.DOUBLE), BIG.astype(np.float64))],
        "other reader": lambda: [m.node("Add", product, BIG), m.node("Neg", product)],
        "broadcast": lambda: [m.node("Add", product, np.tile(BIG, (2, 3)))],
        "later bias": lambda: [m.node("Add", fixed, m.node("Neg", -BIG))],
        "two products": lambda: [m.node("Add", fixed, m.node("MatMul", BIG, COLUMN[:1]))],
        "convolution": lambda: [m.node("Conv", m.node("Reshape", x, [1, 64, 1]), COLUMN[None], BIG[0])],
    }
    return Case(m.finish(*outputs[spelling]()), feeds)


@pytest.mark.parametrize(
    "spelling",
    [
        *("fed factors", "scaled bias", "vector", "reshape", "cast"),
        *("other reader", "broadcast", "later bias", "two products", "convolution"),
    ],
)
def test_a_bias_may_start_the_sums_of_any_product(spelling):
    bound = biased(spelling).bound()
    assert 48 == lost_by_starting_at(2.0**24) <= bound.min() <= bound.max() < 80


def test_a_reshaped_bias_is_charged_to_its_own_elements():
    m = ModelBuilder()
    product = m.node("MatMul", m.input("x", [1, 64]), np.tile(COLUMN, 4))
    total = m.node("Add", m.node("Reshape", product, [2, 2]), np.float32([0, 2**24]))
    bound = Case(m.finish(total), {"x": ROW}).bound()
    assert bound[:, 0].max() < 1e-3 and bound[:, 1].min() >= 48


def test_a_sum_taken_again_with_its_bias_does_not_cancel_against_the_first():
    m = ModelBuilder()
    product = m.node("MatMul", m.input("x", [1, 64]), COLUMN)
    assert Case(m.finish(m.node("Sub", m.node("Add", product, BIG), product)), {"x": ROW}).bound().item() >= 48


@pytest.mark.parametrize("mask", [-np.inf, LOWEST])
def test_a_bias_with_a_mask_in_it_counts_and_keeps_the_bound(mask):
    def case(level):
        m = ModelBuilder()
        scores = m.node("MatMul", m.input("x", [1, 64]), m.input("w", [64, 3]))
        weights = m.node("Softmax", m.node("Add", scores, np.float32([level, level, mask])))
        return Case(m.finish(weights), {"x": ROW * np.float32(2**-10), "w": np.tile(COLUMN, 3)})

    # From 2^14 every term is absorbed, so one score may lose 48 × 2^-10 while the other loses nothing.
    assert 0.5 - 1 / (1 + np.exp(48 * 2.0**-10)) <= case(2**14).bound()[0, 0] < 0.1
    assert case(0).bound().max() < 1e-5


def test_a_bias_may_overflow_a_partial_sum():
    operands = Fed(np.float32([[-1e38, 1e38]])), Fed(COLUMN[:2]), np.float32([-3e38])
    assert Case(*single_node("Gemm", *operands)).bounds().diverges_at[0].node == "it"


@pytest.mark.parametrize("decision", ["less", "equal", "masked integer"])
def test_a_decision_that_faults_is_never_finite(decision):
    m = ModelBuilder()
    s, nan, infinity = m.node("MatMul", m.input("x", [1, 64]), COLUMN), np.float32([np.nan]), np.float32([np.inf])
    result = {
        "less": lambda: m.node("Less", s, nan),
        "equal": lambda: m.node("Equal", nan, s),
        "masked integer": lambda: m.node("Cast", m.node("Where", m.node("Less", s, 1e9), -infinity, s), to=7),
    }[decision]()
    model = m.finish(s, result)
    assert nnbounds.certify(model, [{"x": ROW}]).inputs[0].verdict in ("nan", "overflow")
    assert nnbounds.certify(model, [{"x": ROW}], profile=replace(PORTABLE, sum_depth=8)).inputs[0].verdict != "finite"


@pytest.mark.parametrize("infinity", [np.inf, -np.inf])
def test_comparing_with_an_infinity_is_no_fault(infinity):
    assert Case(*single_node("Less", Fed(ROW), np.float32([infinity]))).bounds().diverges_at == [None]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_every_member_is_under_a_stored_infinity(dtype):
    """ReduceLogSumExp asks whether its row's maximum is infinite."""
    model, feeds = single_node("ReduceLogSumExp", Fed(dtype([1, 2])), [0])
    assert nnbounds.load(model).roundoff(feeds, profile=PORTABLE)["it"] < 64 * np.finfo(dtype).eps


def test_a_stored_infinity_that_a_cast_saturates_may_be_reached():
    m = ModelBuilder(21)
    largest = m.node("Cast", m.node("Cast", np.float32([np.inf]), to=17), to=1)  # 448, in float8_e4m3fn
    model = m.finish(m.node("Cast", m.node("Less", m.node("Exp", m.input("x", [1])), largest), to=1))
    (bound,) = nnbounds.load(model).roundoff({"x": np.log(np.float32([448]))}, profile=PORTABLE).values()
    assert bound >= 1


@pytest.mark.parametrize(("shape", "axes"), [((8, 2), [0]), ((2, 4), [0, 1]), ((2, 8), [1])])
@pytest.mark.parametrize("keepdims", [0, 1])
def test_a_variance_over_any_axes_may_be_one_pass(shape, axes, keepdims):
    m, x = ModelBuilder(), floats(0, *shape) + np.float32(1000)
    fed = m.input("x", list(shape))
    centred = m.node("Sub", fed, m.node("ReduceMean", fed, axes))
    case = Case(m.finish(m.node("ReduceMean", m.node("Mul", centred, centred), axes, keepdims=keepdims)), {"x": x})
    one_pass = (x * x).mean(tuple(axes)) - x.mean(tuple(axes)) ** 2
    error = np.abs(one_pass - case.real.ravel())
    assert (error > case.bound().ravel()).any()
    assert (error <= case.bound(ONE_PASS).ravel()).all() and case.bound(ONE_PASS).max() < 10


def test_a_one_pass_variance_is_charged_to_its_own_row():
    m, x = ModelBuilder(), floats(0, 2, 8) + np.float32([[0], [1000]])
    fed = m.input("x", [2, 8])
    squares = m.node("Pow", m.node("Sub", fed, m.node("ReduceMean", fed, [1])), 2.0)
    variance = m.node("Div", m.node("ReduceSum", squares, [1], keepdims=0), 8.0)
    small, large = Case(m.finish(variance), {"x": x}).bound(ONE_PASS)
    assert small < 1e-3 and 2.0**-24 * 1000**2 < large < np.inf


@pytest.mark.parametrize("spelling", ["LogSoftmax", "shared weights"])
def test_an_online_softmax_with_no_rule_is_left_to_the_ranges(spelling):
    m = ModelBuilder()
    x = m.input("x", [1, 64])
    if spelling == "LogSoftmax":
        model = m.finish(m.node("LogSoftmax", x))
    else:
        weights = m.node("Exp", m.node("Sub", x, m.node("ReduceMax", x, [1])))
        model = m.finish(m.node("Div", weights, m.node("ReduceSum", weights, [1])), weights)
    case = Case(model, {"x": floats(0, 1, 64)})
    assert case.bounds().diverges_at == [None]
    assert case.bounds(ONLINE).diverges_at != [None]
    assert nnbounds.certify(model, [case.feeds], profile=GPU).inputs[0].verdict == "finite"


@pytest.mark.parametrize("mask", [[[1, 1, 0]] * 3, [[0, 0, 0], [1, 0, 0], [1, 1, 1]]])
@pytest.mark.parametrize("causal", [0, 1])
def test_attention_with_a_mask_keeps_its_bound(mask, causal):
    operands = [*(Fed(floats(seed, 1, 2, 3, 4)) for seed in range(3)), Fed(np.array(mask, bool))]
    model, feeds = single_node("Attention", *operands, is_causal=causal, opset=23)
    case = Case(model, feeds)
    pinned = nnbounds.load(model).roundoff(feeds)[case.output]
    assert case.bounds().diverges_at == [None]
    assert (pinned <= case.bound()).all() and case.bound().max() < 1e-4


def test_the_padding_of_a_max_pool_keeps_the_bound():
    m = ModelBuilder()
    x = m.node("Tanh", m.input("x", [1, 1, 4, 4]))
    case = Case(m.finish(m.node("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4)), {"x": floats(0, 1, 1, 4, 4)})
    assert case.bounds().diverges_at == [None]
    assert (case.worst(PORTABLE) <= case.bound()).all() and case.bound().max() < 1e-5


def test_a_mask_that_is_finite_in_the_reals_does_not_pass_for_minus_infinity():
    """In float16 both constants are minus infinity, so every member finds them equal. The real meaning does not."""
    m = ModelBuilder()
    row = m.node("Where", m.node("Less", m.input("x", [1, 2]), 0.0), np.float32([-1e9]), np.float32([-2e9]))
    equal = m.node("Equal", m.node("ReduceMax", row, [1]), np.float32([-np.inf]))
    assert Case(m.finish(equal), {"x": np.float32([[-1, 1]])}, Arithmetic(FLOAT16)).bound().item() >= 1
