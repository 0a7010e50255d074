"""One large value hides no error beside it, makes no useless bound look useful, and sets no tolerance."""

import numpy as np
import pytest

import nnbounds
from nnbounds import compare
from nnbounds.engine.runtimes.onnxruntime import Session
from nnbounds.testing import assert_close
from tests.onnx_models import ModelBuilder

WIDTH = 32
X = np.random.default_rng(0).normal(size=(2, WIDTH)).astype(np.float32)
FEW, MOST = np.arange(WIDTH) == 5, np.arange(WIDTH) > 1


def blurred(m, x):
    """x in the reals, and in floats to within a few eighths. No bound on it is of use."""
    offset = np.float32(2**20)
    return m.node("Sub", m.node("Add", x, offset), offset)


def sharp(m, x):
    return m.node("Tanh", m.node("MatMul", x, np.random.default_rng(1).normal(0, 0.2, (WIDTH, WIDTH)).astype(X.dtype)))


def added_mask(m, y, where):
    keep = m.node("Cast", m.node("Less", m.node("Mul", "x", 0.0), np.float32(~where)), to=1)
    return [m.node("Add", y, m.node("Mul", m.node("Sub", 1.0, keep), -1e9), name="y")]


BESIDE = {
    "a chosen mask": lambda m, y, where: [m.node("Where", where, -1e9, y, name="y")],
    "an added mask": added_mask,
    "offsets": lambda m, y, where: [m.node("Add", y, np.float32(where * np.linspace(1e7, 1e9, WIDTH)), name="y")],
    "outliers": lambda m, y, where: [m.node("Where", where, m.node("Mul", "x", 1e8), y, name="y")],
    "a function of outliers": lambda m, y, where: [
        m.node("Pow", m.node("Where", where, m.node("Mul", "x", 1e8), y), 2.0, name="y")
    ],
    "another output": lambda m, y, where: [m.node("Neg", y, name="y"), m.node("Mul", "x", 1e8, name="z")],
}
each_neighbour = pytest.mark.parametrize("beside", BESIDE)
few_and_most = pytest.mark.parametrize("where", [FEW, MOST], ids=["few", "most"])


def built(inner, beside, where):
    m = ModelBuilder()
    model = m.finish(*BESIDE[beside](m, inner(m, m.input("x", [2, WIDTH])), where))
    return model, nnbounds.load(model).run({"x": X})


@each_neighbour
@few_and_most
def test_a_useless_bound_stays_useless(beside, where):
    model, outputs = built(blurred, beside, where)
    result = compare(model, [{"x": X}], [outputs], budget=600)
    assert (result.finding, result.atol) == ("undecided", None)
    with pytest.raises(AssertionError, match="UNDECIDED"):
        assert_close(model, {"x": X}, outputs)


@each_neighbour
@few_and_most
def test_a_useful_bound_stays_useful_and_a_gross_error_is_refuted(beside, where):
    model, outputs = built(sharp, beside, where)
    result = compare(model, [{"x": X}], [outputs])
    assert result.finding == "round-off"
    if beside == "a chosen mask":  # it has no error of its own
        assert result.atol.value < 1e-4
    else:
        assert result.atol is None and "no atol is suggested" in result.warnings[0]
    wrong = outputs | {"y": np.where(where, outputs["y"], 0)}
    assert compare(model, [{"x": X}], [wrong]).finding == "not-round-off"
    with pytest.raises(AssertionError, match=r"'y'\[\d, [0-9]+\] is 0"):
        assert_close(model, {"x": X}, wrong, atol=1e-3, rtol=1e-3)


@each_neighbour
@few_and_most
def test_a_wrong_fusion_is_not_excused(beside, where, monkeypatch):
    model, run = built(sharp, beside, where)[0], Session.run

    def spoiled_unless_collecting(self, names, feeds):
        found = run(self, names, feeds)
        found["y"][0, 0] *= np.float32(1.01 if len(names) < 3 else 1)
        return found

    monkeypatch.setattr(Session, "run", spoiled_unless_collecting)
    assert compare(model, [{"x": X}], runtime="onnxruntime").finding == "not-round-off"


def test_a_row_that_cancels_is_not_excused_by_a_row_that_does_not():
    m = ModelBuilder()
    model = m.finish(m.node("ReduceSum", m.input("x", [2, 3]), [1], name="y"))
    x = np.float32([[1e8, 1, -1e8], [1e8, 1e8, 1e8]])
    assert compare(model, [{"x": x}], [{"y": np.float32([[0], [3e8]])}]).finding == "undecided"


def test_being_nearer_on_a_large_output_does_not_make_up_for_ruining_another():
    model, outputs = built(sharp, "another output", FEW)
    ruined, rough = outputs | {"y": 0 * outputs["y"]}, outputs | {"z": outputs["z"] * np.float32(1 + 1e-6)}
    assert compare(model, [{"x": X}], [ruined], [rough], atol=1).nearer is None
    assert compare(model, [{"x": X}], [outputs], [rough], atol=1).nearer == "outputs 1"


def test_elements_that_are_small_by_chance_need_no_bound_of_their_own_size():
    m, random = ModelBuilder(), np.random.default_rng(2)
    x, weights = random.normal(size=(64, 256)).astype(np.float32), random.normal(size=(256, 64)).astype(np.float32)
    x[0] *= 1000
    model = m.finish(m.node("MatMul", m.input("x", x.shape), weights, name="y"))
    assert np.abs(x @ weights).min() < 1e-2
    assert compare(model, [{"x": x}], runtime="onnxruntime").finding == "round-off"


@pytest.mark.parametrize(("factor", "offset", "suggested"), [(1e-20, 0, True), (1, -1e9, False)])
def test_a_tolerance_may_pass_over_a_dead_channel_but_not_over_one_that_masks_surround(factor, offset, suggested):
    m, first = ModelBuilder(), np.arange(128) == 0
    scaled = m.node("Mul", m.input("x", [1, 128]), np.float32(np.where(first, factor, 0.3)))
    model = m.finish(m.node("Add", scaled, np.float32(np.where(first, 0, offset)), name="y"))
    result = compare(model, {"x": np.linspace(1, 2, 128, dtype=np.float32)[None]}, runtime="onnxruntime")
    assert (result.finding, result.atol is not None) == ("round-off", suggested)
