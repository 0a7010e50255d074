from fractions import Fraction

import numpy as np
import pytest

import nnbounds
from nnbounds.analysis.gradient import gradients
from nnbounds.api.model import workspace_of
from nnbounds.arith.native import computing
from nnbounds.backends.pinned import PINNED
from nnbounds.backends.rational import rational_rules
from nnbounds.engine.options import Effort
from nnbounds.errors import UsageError
from nnbounds.inputs.input_set import Stacked
from nnbounds.ir.builder import Builder
from nnbounds.ir.differentiate import differentiate
from nnbounds.ir.evaluate import evaluate
from nnbounds.semantics.formats import Arithmetic
from tests.onnx_models import Fed, ModelBuilder, single_node

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return Fed(RANDOM.normal(size=shape))


def positive(*shape):
    return Fed(RANDOM.uniform(0.5, 2, shape))


def gradient(model, feeds, of=None, weights=None, tensors=None):
    with computing(1):
        return gradients(workspace_of(model), Stacked.of([feeds]), of, weights, tensors, Effort(max_bits=512))


CASES = [
    *((op, [normal(2, 3)], {}) for op in ("Abs", "Neg", "Relu", "Exp", "Erf", "Tanh", "Sigmoid", "Sin", "Cos")),
    *((op, [positive(2, 3)], {}) for op in ("Sqrt", "Log", "Floor")),
    *((op, [normal(2, 1, 3), normal(4, 1)], {}) for op in ("Add", "Sub", "Mul", "Div", "Max", "Min")),
    ("Pow", [positive(2, 3), normal(3)], {}),
    *(("Pow", [normal(2, 3), np.float64(n)], {}) for n in (0, 1, 3, -2)),
    ("MatMul", [normal(2, 1, 2, 3), normal(2, 3, 2)], {}),
    ("Transpose", [normal(2, 3, 2)], {"perm": [1, 2, 0]}),
    ("Expand", [normal(3, 1), [2, 3, 2]], {}),
    ("Slice", [normal(2, 6), [4], [0], [1], [-2]], {}),
    ("Concat", [normal(2, 1), normal(2, 3)], {"axis": 1}),
    ("Gather", [normal(2, 4, 2), [[1, -3], [3, 1]]], {"axis": 1}),
    ("Where", [np.array([True, False, True]), normal(2, 1), normal(3)], {}),
    ("CumSum", [normal(3, 2), np.int64(0)], {}),
    *(("ReduceMax", [normal(2, n), [1]], {}) for n in (1, 2, 3, 6)),
    ("Softmax", [normal(2, 4)], {}),
    ("LayerNormalization", [normal(2, 4), normal(4), normal(4)], {}),
]


@pytest.mark.parametrize(("op", "operands", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_adjoints_match_central_differences_of_the_real_value(op, operands, attributes):
    proto, feeds = single_node(op, *operands, **attributes)
    model = nnbounds.load(proto)
    random = np.random.default_rng(1)
    weights = random.integers(1, 9, model.run(feeds)["it"].shape)
    found = gradient(model, feeds, weights=weights)
    for name, x in feeds.items():
        ends = [x + sign * random.uniform(1, 2, x.shape) * 2.0**-40 for sign in (1, -1)]
        values = [model.enclose({**feeds, name: end}, width=1e-30)["it"].exact()[0] for end in ends]
        rise = Fraction(((values[0] - values[1]) * weights).sum())
        assert found[name].tight
        assert float(rise) == pytest.approx((found[name].lower * (ends[0] - ends[1])).sum(), rel=1e-8, abs=1e-21)


def test_a_batched_gather_adds_into_each_table_on_the_pinned_and_rational_backends():
    b = Builder()
    x = b.input("x", np.float32, (1, 2, 3))
    y = b.bind("gather", x, b.constant([[0, 0], [2, -3]], np.int32), axis=2, batch=1)
    backward = differentiate(b.finish({"y": y}), {"seed": y}, {"x": x})
    feeds = {"seed": np.arange(8, dtype=np.float32).reshape(2, 2, 2)}
    expected = [[[0 + 1 + 5, 0, 4], [2 + 3 + 7, 0, 6]]]
    assert evaluate(backward, PINNED, feeds)["x"].tolist() == expected
    assert [z.lower for z in evaluate(backward, rational_rules(64), feeds)["x"].flat] == np.ravel(expected).tolist()


def test_the_adjoints_of_a_fused_multiply_add():
    b = Builder()
    operands = {name: b.input(name, np.float32, shape) for name, shape in (("a", (2,)), ("b", (1,)), ("c", (2,)))}
    y = b.bind("fma", *operands.values())
    feeds = {"a": np.float32([2, 3]), "b": np.float32([5]), "c": np.float32([0, 0]), "seed": np.float32([1, 10])}
    found = evaluate(differentiate(b.finish({"y": y}), {"seed": y}, operands), PINNED, feeds)
    assert {name: x.tolist() for name, x in found.items()} == {"a": [5, 50], "b": [32], "c": [1, 10]}


def relu_by_where():
    m = ModelBuilder()
    x = m.input("x0", [3])
    return m.finish(m.node("Where", m.node("GreaterOrEqual", x, 0.0), x, 0.0))


STEP = np.array([-1, 0, 2], np.float32)
KINKS = {
    "abs": (single_node("Abs", Fed(STEP))[0], STEP, [-1, -1, 1], [-1, 1, 1]),
    "relu": (single_node("Relu", Fed(STEP))[0], STEP, [0, 0, 1], [0, 1, 1]),
    "min": (single_node("Min", Fed(STEP), 0.0)[0], STEP, [1, 0, 0], [1, 1, 0]),
    "where": (relu_by_where(), STEP, [0, 0, 1], [0, 1, 1]),
    "tie": (single_node("ReduceMax", Fed(STEP))[0], np.array([2, 1, 2], np.float32), [0, 0, 0], [1, 0, 1]),
}


@pytest.mark.parametrize("kink", KINKS)
def test_a_kink_is_enclosed_by_its_subgradients_and_no_more(kink):
    model, x, lower, upper = KINKS[kink]
    found = gradient(model, {"x0": x})["x0"]
    assert (found.lower <= lower).all() and (found.upper >= upper).all() and not found.tight
    np.testing.assert_allclose([found.lower, found.upper], [lower, upper], atol=1e-4)


def test_without_a_share_ties_split_the_adjoint_evenly():
    x = np.array([2, 1, 2, 2, 2], np.float32)
    forward = workspace_of(single_node("ReduceMax", Fed(x))[0]).prepare({"x0": (5,)}, Arithmetic()).program
    backward = differentiate(forward, {"seed": forward.outputs["it"]}, forward.inputs)
    found = evaluate(backward, PINNED, {"x0": x, "seed": np.ones(1, np.float32)})
    assert found["x0"].tolist() == [0.25, 0, 0.25, 0.25, 0.25]


def test_weights_and_inner_tensors_have_adjoints_behind_an_inexact_tie_and_a_mask():
    m = ModelBuilder()
    inner = m.node("Div", m.input("x", [3]), m.weight(np.float32([3, 3, 3]), "w"), name="inner")
    model = m.finish(m.node("Softmax", m.node("Add", inner, np.float32([0, 0, -np.inf]))))
    found = gradient(model, {"x": np.float32([1, 1, 5])}, weights=[1, 0, 0], tensors=["inner", "w"])
    np.testing.assert_allclose(found["inner"].upper, [1 / 4, -1 / 4, 0], atol=1e-14)
    np.testing.assert_allclose(found["w"].lower, [-1 / 36, 1 / 36, 0], atol=1e-14)


@pytest.mark.parametrize(("op", "x"), [("Sqrt", 0), ("Log", -1)])
def test_nothing_is_claimed_where_there_is_no_derivative(op, x):
    found = gradient(*single_node(op, Fed(np.float32([x]))))["x0"]
    assert (found.lower[0], found.upper[0], found.tight) == (-np.inf, np.inf, False)


def test_bad_requests_are_named():
    model, feeds = single_node("Gather", np.float32([1, 2]), Fed([0]))
    with pytest.raises(UsageError, match="no float input"):
        gradient(model, feeds)
    with pytest.raises(UsageError, match="only floats"):
        gradient(model, feeds, tensors=["x1"])
    with pytest.raises(UsageError, match="do not broadcast"):
        gradient(model, feeds, weights=[1, 2], tensors=["weight_0"])
