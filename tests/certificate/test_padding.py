import numpy as np
import pytest

import nnbounds
from tests.onnx_models import ModelBuilder

MASK = np.array([[1, 1, 0]])


def model(length="length"):
    """`hidden` has positions on axis 1 and `heads` on axis 2. `pooled` has none, though its sizes look alike."""
    m = ModelBuilder()
    x = m.input("x", ["batch", length, 3])
    m.input("attention_mask", ["batch", length], np.int64)
    hidden = m.node("Mul", x, np.float32([0.1, 0.2, 0.3]), name="hidden")
    heads = m.node("Transpose", hidden, perm=[0, 2, 1], name="heads")
    return m.finish(hidden, heads, m.node("ReduceSum", hidden, [1], keepdims=0, name="pooled"))


def feeds(padded):
    return {"x": np.float32([[[1, 1, 1], [1, 1, 1], padded]]), "attention_mask": MASK}


def test_padded_positions_are_left_out_of_the_bounds_and_the_certificate_says_so(tmp_path):
    inputs = feeds([1e6 + 1, 7, 7])
    whole = nnbounds.certify(model(), inputs).inputs[0].output_errors
    certificate = nnbounds.certify(model(), inputs, ignore_padding=True)
    errors = certificate.inputs[0].output_errors
    assert min(whole.values()) > 1e-5
    assert errors["hidden"] == errors["heads"] < 1e-9
    assert errors["pooled"] == whole["pooled"]
    certificate.save(tmp_path / "c.json")
    assert nnbounds.Certificate.load(tmp_path / "c.json").padding.axes == {"hidden": 1, "heads": 2}


def test_a_fault_at_a_padded_position_still_counts():
    assert nnbounds.certify(model(), feeds([np.nan, 1, 1]), ignore_padding=True).status == "refuted"


def test_the_accuracy_counts_only_real_positions():
    accuracy = nnbounds.certify(model(), feeds([1, 1, 1]), ignore_padding=True, labels=[2, 0, 2]).accuracy
    assert (accuracy.correct, accuracy.correct_real, accuracy.total) == (1, (1, 1), 2)


def test_an_output_that_drops_positions_counts_in_full():
    m = ModelBuilder()
    x = m.input("x", ["batch", "length"])
    m.input("attention_mask", ["batch", "length"], np.int64)
    shifted = m.finish(m.node("Div", m.node("Slice", x, [0], [-1], [1]), 3.0))
    inputs = {"x": np.float32([[0, 1e6, 0]]), "attention_mask": MASK}
    assert nnbounds.certify(shifted, inputs, ignore_padding=True, atol=1e-6).status == "refuted"


def test_a_fixed_length_is_taken_to_be_axis_one():
    assert nnbounds.certify(model(3), feeds([1, 1, 1]), ignore_padding=True).padding.axes["hidden"] == 1


def test_a_model_without_a_mask_is_refused():
    m = ModelBuilder()
    plain = m.finish(m.node("Relu", m.input("x", ["batch", 2])))
    with pytest.raises(nnbounds.UsageError, match="attention_mask"):
        nnbounds.certify(plain, {"x": np.ones((1, 2), np.float32)}, ignore_padding=True)
