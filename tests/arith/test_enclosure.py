"""Conversions to and from pyinterval, and its arithmetic as one more opinion on the real meaning."""

import os
import platform
import sys
from fractions import Fraction
from math import inf, nan

import numpy as np
import pytest

import nnbounds
from nnbounds import Enclosure
from tests.onnx_models import Fed, ModelBuilder, single_node


@pytest.fixture
def interval():
    if platform.machine() != "x86_64":
        pytest.skip("pyinterval directs its rounding only on x86")
    try:
        from interval import interval
    except ImportError:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("pyinterval is not installed")
    return interval


@pytest.fixture
def imath(interval):
    from interval import imath

    return imath


def enclosed(op, *operands, width=None, **attributes):
    model, feeds = single_node(op, *map(Fed, operands), **attributes)
    return nnbounds.load(model).enclose(feeds, width=width)["it"]


def points(interval, values):
    return np.frompyfunc(interval, 1, 1)(values)


def assert_inside(ours, theirs):
    """Ours are far narrower than a step of float64, so only their outward rounding can pass one of theirs."""
    theirs = Enclosure.from_pyinterval(theirs)
    assert ours.shape == theirs.shape
    assert (theirs.upper - theirs.lower <= 1e-9 * np.maximum(1, np.abs(theirs.upper))).all()
    (lower, upper), (least, most) = ours.exact(), theirs.exact()
    assert ((lower <= most) & (least <= upper)).all()
    assert ((np.nextafter(theirs.lower, -inf) <= ours.lower) & (ours.upper <= np.nextafter(theirs.upper, inf))).all()


NARROW = 2.0**-200
RULES = {
    "Add": lambda imath, x, y: x + y,
    "Sub": lambda imath, x, y: x - y,
    "Mul": lambda imath, x, y: x * y,
    "Div": lambda imath, x, y: x / y,
    "Pow": lambda imath, x, y: imath.exp(y * imath.log(x)),
    "Neg": lambda imath, x: -x,
    "Abs": lambda imath, x: abs(x),
    "Sqrt": lambda imath, x: imath.sqrt(x),
    "Exp": lambda imath, x: imath.exp(x),
    "Log": lambda imath, x: imath.log(x),
    "Tanh": lambda imath, x: imath.tanh(x),
    "Sigmoid": lambda imath, x: 1 / (1 + imath.exp(-x)),
    "Sin": lambda imath, x: imath.sin(x),
    "Cos": lambda imath, x: imath.cos(x),
}


@pytest.mark.parametrize("op", RULES)
def test_a_primitive_lies_inside_pyintervals(op, interval, imath):
    rng, arity = np.random.default_rng(0), RULES[op].__code__.co_argcount - 1
    operands = rng.normal(size=(arity, 60)) * 2.0 ** rng.integers(-20, 3, (arity, 60))
    if op in ("Pow", "Sqrt", "Log"):
        operands[0] = np.abs(operands[0])
    theirs = [RULES[op](imath, *map(interval, column)) for column in operands.T]
    assert_inside(enclosed(op, *operands, width=NARROW), theirs)


def test_a_small_network_lies_inside_pyintervals(interval, imath):
    rng = np.random.default_rng(1)
    x, first, bias, gain, second = (rng.normal(size=s).astype(np.float32) for s in ((3, 4), (4, 6), 6, 6, (6, 5)))
    m = ModelBuilder()
    hidden = m.node("Tanh", m.node("Gemm", m.input("x", [3, 4]), first, bias))
    normed = m.node("LayerNormalization", hidden, gain, epsilon=2.0**-10)
    model = nnbounds.load(m.finish(m.node("Softmax", m.node("MatMul", normed, second), name="y")))
    ours = model.enclose({"x": x}, width=NARROW)["y"]

    tanh, sqrt, exp = (np.frompyfunc(function, 1, 1) for function in (imath.tanh, imath.sqrt, imath.exp))
    x, first, bias, gain, second = (points(interval, values) for values in (x, first, bias, gain, second))
    hidden = tanh(x @ first + bias)
    centred = hidden - hidden.sum(1, keepdims=True) / 6
    normed = centred / sqrt((centred * centred).sum(1, keepdims=True) / 6 + 2.0**-10) * gain
    weights = exp(normed @ second)
    assert_inside(ours, weights / weights.sum(1, keepdims=True))


def test_ends_infinities_and_undefined_values_go_there_and_back(interval):
    ours = enclosed("Log", np.float32([[2, 0], [-1, inf]]))
    theirs = ours.to_pyinterval()
    assert theirs.tolist() == [
        [interval[ours.lower[0, 0], ours.upper[0, 0]], interval[-inf]],
        [interval(), interval[inf]],
    ]
    back = Enclosure.from_pyinterval(theirs)
    np.testing.assert_array_equal([back.lower, back.upper], [ours.lower, ours.upper], strict=True)


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 0), (1, 2, 1)])
def test_the_shape_is_kept(interval, shape):
    theirs = enclosed("Exp", np.ones(shape)).to_pyinterval()
    assert theirs.shape == Enclosure.from_pyinterval(theirs).shape == shape


def test_an_interval_gives_its_hull(interval):
    hulls = Enclosure.from_pyinterval([interval([3, 4], [0.1, 1]), interval[5e-324, inf], interval()])
    np.testing.assert_array_equal([hulls.lower, hulls.upper], [[0.1, 5e-324, nan], [4, inf, nan]])
    assert [ends[:2].tolist() for ends in hulls.exact()] == [[Fraction(0.1), Fraction(1, 2**1074)], [4, inf]]
    assert type(Enclosure.from_pyinterval(interval[1, 2]).exact()[0].item()) is Fraction


def test_what_is_no_array_of_intervals_is_refused(interval):
    with pytest.raises(nnbounds.UsageError, match="not float"):
        Enclosure.from_pyinterval([interval(1), 0.1])
    with pytest.raises(nnbounds.UsageError, match="differ in length"):
        Enclosure.from_pyinterval([[interval(1)], []])


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "interval", None)
    for convert in (enclosed("Exp", np.ones(1)).to_pyinterval, lambda: Enclosure.from_pyinterval([])):
        with pytest.raises(nnbounds.UsageError, match=r"setuptools<70.*nnbounds\[pyinterval\]"):
            convert()
