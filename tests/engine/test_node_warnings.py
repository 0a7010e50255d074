"""A warning of the importer reaches every kind of result, if it applies."""

import numpy as np
import pytest

import nnbounds
from nnbounds.frontend import nodes
from nnbounds.frontend.operators.table import OPERATORS
from tests.onnx_models import ModelBuilder

ALWAYS, NEGATIVE = "node 'n' (Neg): always", "node 'a' (Abs): where an entry is negative"


@pytest.fixture(autouse=True)
def warning_operators(monkeypatch):
    def neg(b, x):
        b.warn("always")
        return b.bind("neg", x)

    def absolute(b, x):
        b.warn("where an entry is negative", where=b.apply("less", x, b.constant(0, x.dtype)))
        return b.bind("abs", x)

    for name, operator in (("Neg", neg), ("Abs", absolute)):
        monkeypatch.setitem(OPERATORS, name, {min(OPERATORS[name]): operator})
    nodes._definition.cache_clear()
    yield
    nodes._definition.cache_clear()


def model(stored=None):
    m = ModelBuilder()
    x = m.input("x", ["batch", 1])
    return m.finish(m.node("Add", m.node("Neg", x, name="n"), m.node("Abs", stored or x, name="a")))


@pytest.mark.parametrize("profile", ["pinned", "portable"])
def test_a_condition_is_tested_on_every_input(profile):
    x = np.float32([[1], [2], [-3]])
    assert nnbounds.certify(model(), x[:2], profile=profile).warnings == (ALWAYS,)
    assert nnbounds.certify(model(), x, profile=profile).warnings == (ALWAYS, NEGATIVE)


def test_a_condition_is_tested_in_the_format_of_the_run():
    assert nnbounds.certify(model(), np.float32([[-1e-10]]), format="float16").warnings == (ALWAYS,)


def test_a_region_has_every_warning_that_may_apply():
    def warnings(proto):
        return nnbounds.certify(proto, ranges={"x": (-1, 1)}, budget=0).warnings[1:]

    assert warnings(model()) == warnings(model([-1.0])) == (ALWAYS, NEGATIVE)
    assert warnings(model([1.0])) == (ALWAYS,)


def test_a_comparison_and_a_reference_have_them_too():
    x = np.float32([[-1]])
    assert nnbounds.compare(model(), x, runtime="onnxruntime").warnings[:2] == (ALWAYS, NEGATIVE)
    m = ModelBuilder()
    plain = m.finish(m.node("Mul", m.input("x", ["batch", 1]), -2.0, name="Add_2"))
    assert nnbounds.certify(plain, x, reference=model()).warnings == (ALWAYS, NEGATIVE)
