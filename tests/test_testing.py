import numpy as np
import pytest

import nnbounds
from nnbounds.testing import assert_close, assert_finite
from tests.onnx_models import ModelBuilder
from tests.onnxruntime_runs import by_onnxruntime

FEEDS = {"x": np.float32([[0.5, 300, -2], [1, 2, 3]])}


@pytest.fixture(scope="module")
def model():
    m = ModelBuilder()
    x = m.input("x", ["batch", 3])
    return m.finish(m.node("Sqrt", m.node("Add", m.node("Mul", x, x, name="square"), 0.1), name="y"))


@pytest.fixture
def outputs(model):
    return by_onnxruntime(model, FEEDS)


def test_a_fault_is_explained(model):
    assert_finite(model, FEEDS)
    with pytest.raises(AssertionError, match=r"(?s)overflow at 'square'.*about 90000.*--keep-float32"):
        assert_finite(model, FEEDS, format="float16")


def test_round_off_passes_and_a_bug_does_not(model, outputs):
    for form in (outputs, outputs[0], {"y": outputs[0]}):
        assert_close(model, FEEDS, form)
    outputs[0][1, 2] += 1e-3
    with pytest.raises(AssertionError, match="NOT-ROUND-OFF"):
        assert_close(model, FEEDS, outputs)


def test_a_tolerance_is_measured_from_the_real_value(model, outputs):
    assert_close(model, FEEDS, outputs, rtol=2e-7)
    outputs[0][1, 2] += 1e-3
    assert_close(model, FEEDS, outputs, atol=2e-3)
    with pytest.raises(AssertionError, match=r"'y'\[1, 2\] is 3.017.*about 0.001 from.*1 of 6 elements"):
        assert_close(model, FEEDS, outputs, atol=1e-4)
    outputs[0][0, 0] = np.nan
    with pytest.raises(AssertionError, match=r"'y'\[0, 0\] is nan"):
        assert_close(model, FEEDS, outputs, atol=1)


def test_outputs_of_the_wrong_shape_are_never_broadcast(model, outputs):
    with pytest.raises(nnbounds.InputError, match=r"\[1, 3\]"):
        assert_close(model, FEEDS, outputs[0][:1], atol=1e3)


def test_a_tolerance_may_be_about_a_reference(model, outputs):
    m = ModelBuilder()
    reference = m.finish(m.node("Abs", m.input("x", ["batch", 3]), name="y"))
    assert_close(model, FEEDS, outputs, atol=0.1, reference=reference)
    with pytest.raises(AssertionError, match=r"'y'\[0, 0\] is 0.59"):
        assert_close(model, FEEDS, outputs, atol=0.09, reference=reference)
    with pytest.raises(nnbounds.UsageError, match="a reference needs a tolerance"):
        assert_close(model, FEEDS, outputs, reference=reference)


def test_a_gate_is_judged_alone_and_beside_a_tolerance(model, outputs):
    assert_close(model, FEEDS, outputs, min_cosine=0.999)
    assert_close(model, FEEDS, outputs, require="argmax", atol=1e-4)
    with pytest.raises(AssertionError, match="argmax is not the real one"):
        assert_close(model, FEEDS, -outputs[0], require="argmax")


@pytest.mark.parametrize("options", [{}, {"atol": 1e-4}, {"min_cosine": 0.9}])
def test_a_misnamed_output_never_passes(options):
    m = ModelBuilder()
    x = m.input("x", ["batch", 3])
    two = m.finish(m.node("Abs", x, name="y"), m.node("Neg", x, name="z"))
    with pytest.raises(nnbounds.UsageError, match="no tensor 'Z'"):
        assert_close(two, FEEDS, {"y": np.abs(FEEDS["x"]), "Z": FEEDS["x"]}, **options)


@pytest.mark.parametrize("judged", [{"atol": 0.1}, {"require": "argmax"}, {"min_cosine": 0.9}])
def test_a_profile_that_would_play_no_part_is_refused(judged):
    m = ModelBuilder()
    model = m.finish(m.node("Abs", m.input("x", ["batch", 3])))
    with pytest.raises(nnbounds.UsageError, match="profile has no effect"):
        assert_close(model, FEEDS, np.abs(FEEDS["x"]), profile="gpu", **judged)
