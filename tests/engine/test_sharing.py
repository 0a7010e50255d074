"""Inputs of different lengths that share a pass over the weights get the results that each gets alone."""

import math

import numpy as np
import pytest

import nnbounds
from nnbounds.engine import prepared, sharing
from nnbounds.engine.sharing import cohorts
from tests.onnx_models import ModelBuilder

LENGTHS = (1, 5, 17, 2, 5)


def layer():
    """Its rows meet in attention, so that one input's rows among another's would show."""
    m, rng = ModelBuilder(), np.random.default_rng(0)
    x = m.input("x", [1, "length", 64])
    x = m.node("MatMul", m.node("Softmax", m.node("MatMul", x, m.node("Transpose", x, perm=[0, 2, 1]))), x)
    up, down = (rng.standard_normal(shape, np.float32) for shape in ((64, 96), (96, 64)))
    return m.finish(m.node("Add", x, m.node("MatMul", m.node("Tanh", m.node("MatMul", x, up)), down)))


@pytest.fixture
def joined(monkeypatch):
    """How many shards each joint product had, and the kind of its values."""
    found, product = [], sharing._joint_product

    def noted(rules, each):
        results = product(rules, each)
        found.append((len(each), type(results[0]).__name__))
        return results

    monkeypatch.setattr(sharing, "_LEAST_MATRIX", 1024)
    monkeypatch.setattr(sharing, "_LEAST_WEIGHTS", 1024)
    monkeypatch.setattr(sharing, "_joint_product", noted)
    return found


def results(inputs, **options):
    certificate = nnbounds.certify(layer(), inputs, **options)
    return certificate.inputs, certificate.diagnosis


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("Fixed", {}),
        ("Fixed", {"format": "float16"}),
        ("ndarray", {"format": "bfloat16", "kernels": "h100", "faults_only": True}),
    ],
)
def test_sharing_changes_no_result(monkeypatch, joined, kind, options):
    monkeypatch.setattr(prepared, "_FIXED_POINT_WORK", 0 if kind == "Fixed" else math.inf)
    rng = np.random.default_rng(1)
    inputs = [{"x": rng.standard_normal((1, length, 64), np.float32) / 4} for length in LENGTHS]
    shared = results(inputs, jobs=1, **options)
    assert joined.count((4, kind)) >= 2
    assert results(inputs, jobs=2, **options) == shared
    monkeypatch.setattr(sharing, "_MOST_SHARDS", 1)
    joined.clear()
    assert results(inputs, jobs=1, **options) == shared and not joined


@pytest.mark.parametrize("odd", [np.inf, 1e30, 1e-30])
def test_an_odd_input_spoils_no_other(monkeypatch, joined, odd):
    monkeypatch.setattr(prepared, "_FIXED_POINT_WORK", 0)
    inputs = [
        {"x": np.random.default_rng(length).standard_normal((1, length, 64), np.float32)} for length in (2, 3, 17)
    ]
    inputs[1]["x"] *= odd
    shared = results(inputs, jobs=1, max_bits=512)
    assert joined and shared[0][0].tight and shared[0][2].tight
    monkeypatch.setattr(sharing, "_MOST_SHARDS", 1)
    assert results(inputs, jobs=1, max_bits=512) == shared


def test_one_inputs_error_is_the_one_that_it_gives_alone(joined):
    m, weights = ModelBuilder(), np.random.default_rng(0).standard_normal((64, 64), np.float32)
    rows = m.node("MatMul", m.input("x", [1, "length", 64]), weights)
    model = m.finish(m.node("MatMul", m.node("Gather", rows, m.input("at", [1], np.int64), axis=1), weights.T))
    inputs = [{"x": np.ones((1, length, 64), np.float32), "at": [2]} for length in (5, 2, 3)]
    with pytest.raises(nnbounds.InputError) as alone:
        nnbounds.certify(model, inputs[1:2], jobs=1)
    with pytest.raises(nnbounds.InputError) as shared:
        nnbounds.certify(model, inputs, jobs=1)
    assert joined and str(shared.value) == str(alone.value)


def test_an_interrupted_run_goes_on_in_other_cohorts(joined, tmp_path):
    inputs = [{"x": np.full((1, length, 64), 0.1, np.float32)} for length in (2, 3, 4)]

    def interrupt(done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        results(inputs, jobs=1, resume=tmp_path / "journal", progress=interrupt)
    joined.clear()
    resumed = results(inputs, jobs=1, resume=tmp_path / "journal")
    assert {count for count, _ in joined} == {2}
    assert resumed == results(inputs, jobs=1, fail_fast=True)


def test_cohorts_are_of_small_shards_and_leave_no_core_idle():
    rows = [500, 8, 3, math.inf, 7, 4]
    assert cohorts(rows, 1, 0) == [[0], [3], [1, 4, 5, 2]]
    assert cohorts(rows, 2, 0) == [[0], [3], [1, 2], [4, 5]]
    assert cohorts(rows, 1, 2**50) == [[at] for at in range(6)]
