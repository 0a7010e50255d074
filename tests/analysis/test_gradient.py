"""Gradients at kinks and ties. Difference quotients of the real value, from both sides, say what is true."""

import numpy as np
import pytest

import nnbounds
from tests.onnx_models import Fed, ModelBuilder, single_node

STEP = 2.0**-30
POINTS = np.array([[0.0, 1, -1, 0.5], [3, -3, 0, 3], [2.5, -2.5, 2, -0.5]])
OTHERS = np.array([[0.0, 1, 1, 0.5], [2, -3, 1, 1], [1, 2.5, 1, -0.5]])
X, Y, IMAGE = Fed(POINTS), Fed(OTHERS), Fed(POINTS[None, None])
SMOOTH = "Softplus Mish Softsign Elu Celu Gelu Swish Softmax LogSoftmax Sinh Cosh Tan Sigmoid Erf ReduceProd"
KINKED = "Abs Relu LeakyRelu Selu HardSigmoid HardSwish"
OTHER = """Sign Floor Ceil Round Shrink ThresholdedRelu ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare
Asinh Acosh Atanh Sqrt Log Reciprocal"""
SHARP = [
    *((op, [X], {}) for op in f"{SMOOTH} {KINKED}".split()),
    ("Elu", [X], {"alpha": 0.25}),
    ("PRelu", [X, np.array([0.25])], {}),
    ("Clip", [X, np.array(-1.0), np.array(1.0)], {}),
]
SOUND = [
    *((op, [X], {}) for op in OTHER.split()),
    *((op, [X, Y], {}) for op in ("Max", "Min", "PRelu", "Pow")),
    ("Mod", [X, Fed(np.abs(OTHERS) + 0.5)], {"fmod": 1}),
    ("Clip", [X, Fed([1.0]), Fed([1.0])], {}),
    ("TopK", [X, [2]], {"outputs": 2}),
    ("MaxPool", [IMAGE], {"kernel_shape": [2, 4]}),
    ("GlobalMaxPool", [IMAGE], {}),
    ("ScatterElements", [X, [[0, 0, 0, 0]], Fed(OTHERS[:1])], {"reduction": "max"}),
    ("LayerNormalization", [Fed(np.ones((1, 3))), np.ones(3)], {}),
]


def weights_for(model, feeds):
    shape = model.run(feeds)[model.output_names[0]].shape
    return np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape) % 5 + 1.0


def quotients(model, feeds, name, weights):
    """From below and from above. They are NaN where a value is not finite, and huge across a jump."""

    def value(at, step):
        x = np.array(feeds[name])
        x[at] += step
        lower, _ = model.enclose(feeds | {name: x}, width=2.0**-70, max_bits=256)[model.output_names[0]].exact()
        return lower

    centre, found = value((), 0), np.empty((2, *feeds[name].shape))
    for at in np.ndindex(feeds[name].shape):
        for side, step in enumerate((-STEP, STEP)):
            found[side][at] = np.sum(np.asarray(value(at, step) - centre, np.float64) * weights) / step
    return found


def assert_holds_both_sides(model, feeds, sharp=False):
    model = nnbounds.load(model)
    weights = weights_for(model, feeds)
    for name, found in model.gradient(feeds, weights=weights, max_bits=256).items():
        with np.errstate(invalid="ignore"):
            sides = quotients(model, feeds, name, weights)
        known, slack = np.isfinite(found.upper), 1e-3 * (1 + np.abs(sides))
        assert np.all(~known | ((found.lower <= sides + slack) & (sides - slack <= found.upper))), (name, found, sides)
        if sharp:
            np.testing.assert_allclose([found.lower, found.upper], np.sort(sides, 0), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("op", "operands", "attributes"), SHARP + SOUND)
def test_an_operators_gradient_holds_the_slopes_on_both_sides_or_is_unknown(op, operands, attributes):
    model, feeds = single_node(op, *operands, opset=24, **attributes)
    assert_holds_both_sides(model, feeds, sharp=any(case[1] is operands for case in SHARP))


def first_maximum(m, x):
    return m.node("Cast", m.node("ArgMax", x, axis=1), to=11)


def flag(m, condition):
    return m.node("Cast", condition, to=11)


ZERO, ONE = np.array(0.0), np.array(1.0)
DECISIONS = {
    "sign": lambda m, x: m.node("Sign", x),
    "floor": lambda m, x: m.node("Floor", x),
    "round": lambda m, x: m.node("Round", x),
    "flag": lambda m, x: flag(m, m.node("Greater", x, ZERO)),
    "nonzero": lambda m, x: flag(m, m.node("Cast", x, to=9)),
    "truncation": lambda m, x: flag(m, m.node("Cast", x, to=7)),
    "argmax": first_maximum,
    "count": lambda m, x: flag(m, m.node("ReduceSum", m.node("Cast", m.node("Less", x, ONE), to=7), [1])),
    "lookup": lambda m, x: m.node("Gather", np.arange(8.0), m.node("Cast", m.node("Abs", x), to=7)),
    "moved condition": lambda m, x: m.node(
        "Where", m.node("Gather", m.node("Less", x, ZERO), [3, 2, 1, 0], axis=1), m.node("Neg", x), x
    ),
    "logic": lambda m, x: m.node("Where", m.node("And", m.node("Less", ZERO, x), m.node("Less", x, ONE)), x, ZERO),
    "domain": lambda m, x: flag(m, m.node("IsNaN", m.node("Sqrt", x))),
}


@pytest.mark.parametrize("decision", DECISIONS)
def test_a_jump_that_a_zero_factor_hides_is_not_taken_for_a_constant(decision):
    """The product is continuous at the points, and its slope there comes from the other side of the jump."""
    m = ModelBuilder()
    x = m.input("x", POINTS.shape, np.float64)
    model = m.finish(m.node("Mul", DECISIONS[decision](m, x), m.node("Abs", m.node("Sub", x, POINTS))))
    assert_holds_both_sides(model, {"x": POINTS})


def test_only_what_can_flip_a_tie_is_unknown():
    m = ModelBuilder()
    x, mask = m.input("x", [3]), m.input("mask", [3])
    kept = m.node("Where", m.node("Equal", mask, 0.0), 0.0, m.node("Where", m.node("Equal", x, x), x, 0.0))
    found = nnbounds.load(m.finish(kept)).gradient({"x": np.float32([5, 5, 5]), "mask": np.float32([0, 1, 2])})
    assert np.isfinite(found["x"].upper[0]) and found["x"].lower[1:].tolist() == found["x"].upper[1:].tolist() == [1, 1]
    assert found["mask"].upper.tolist() == [np.inf, 0, 0]


def test_a_tie_among_weights_counts_when_they_are_what_moves():
    m = ModelBuilder()
    w = m.weight(np.float32([0, 2]), "w")
    model = m.finish(m.node("Mul", m.node("Mul", m.node("Sign", w), m.node("Abs", w)), m.input("x", [2])))
    found = nnbounds.load(model).gradient({"x": np.float32([3, 3])}, tensors=["w"])["w"]
    assert (found.lower.tolist(), found.upper.tolist()) == ([-np.inf, 3], [np.inf, 3])


COPIES = {
    "same type": lambda m, h: m.node("Cast", h, to=1, name="d"),
    "wider": lambda m, h: m.node("Cast", m.node("Cast", h, to=11, name="d"), to=1),
    "like": lambda m, h: m.node("CastLike", h, 1.0, name="d"),
    "sum of one": lambda m, h: m.node("Sum", h, name="d"),
    "identity": lambda m, h: m.node("Identity", h, name="d"),
}


@pytest.mark.parametrize("copy", COPIES)
def test_a_copy_has_a_gradient_of_its_own(copy):
    m = ModelBuilder()
    h = m.node("Tanh", m.input("x", [1]), name="h")
    twin = m.node("Cast", m.node("Cast", h, to=11), to=1)
    model = nnbounds.load(m.finish(m.node("Add", m.node("Mul", COPIES[copy](m, h), 3.0), twin)))
    found = model.gradient({"x": np.float32([0.5])}, tensors=["d", "h"])
    assert [(x.lower.item(), x.upper.item()) for x in found.values()] == [(3, 3), (4, 4)]
    assert model.gradient({"x": np.float32([0.5])}, of="h", tensors=["d"])["d"].upper == 0
