"""Claims that are false, though each step towards them looks right. None may be made, and none accepted."""

import hashlib
import json

import numpy as np
import onnx
import pytest

import nnbounds
from nnbounds.semantics.profiles import Profile
from tests.onnx_models import ModelBuilder


@pytest.mark.parametrize(("end", "step"), [(-1, 1), (4, 2)])
def test_ignoring_padding_keeps_the_tokens_of_an_output_that_is_shorter_than_the_mask(end, step):
    m = ModelBuilder()
    x = m.input("x", ["batch", "length", 1])
    m.input("attention_mask", ["batch", "length"], np.int64)
    model = m.finish(m.node("Div", m.node("Slice", x, [0], [end], [1], [step]), 3.0))
    feeds = {"x": np.float32([[[1e6], [0], [0]]]), "attention_mask": np.array([[1, 0, 0]])}
    assert nnbounds.certify(model, feeds, ignore_padding=True, atol=1e-6).status == "refuted"


def test_accuracy_on_unseen_inputs_does_not_rest_on_a_pinned_run_outside_the_profile():
    """A chain of additions loses every 0.99, and so alone picks class 1."""
    m = ModelBuilder()
    model = m.finish(m.node("ReduceSum", m.input("x", ["batch", 2, 257]), [2], keepdims=0))
    x = np.zeros((20, 2, 257), np.float32)
    x[:, 0], x[:, :, 0] = 0.99, [2**24, 2**24 + 120]
    certificate = nnbounds.certify(model, x, labels=[1] * 20, profile=Profile("shallow", sum_depth=9))
    assert certificate.accuracy.correct_real == (0, 0)
    assert all(result.argmax_stable for result in certificate.inputs)
    assert certificate.generalisation().held_out == 0


@pytest.fixture
def saved(tmp_path):
    """A true certificate that holds its own inputs and labels."""
    m = ModelBuilder()
    onnx.save(m.finish(m.node("Div", 1.0, m.input("x", ["batch", 2]), name="y")), tmp_path / "model.onnx")
    nnbounds.certify(tmp_path / "model.onnx", np.float32([[1, 3]]), labels=[0]).save(tmp_path / "cert.json")
    assert is_accepted(tmp_path / "cert.json")
    return tmp_path / "cert.json"


def is_accepted(path):
    try:
        return bool(nnbounds.check(path, "arb"))
    except nnbounds.NNBoundsError:
        return False


def edited(path, change):
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data))
    return path


@pytest.mark.parametrize(("key", "values"), [("input_set", np.float32([[0, 3]])), ("labels", np.array([1]))])
def test_values_in_a_certificate_cannot_stand_for_a_file_that_it_names(saved, key, values):
    np.save(other := saved.parent / "other.npy", values)
    named = {"path": other.name, "sha256": hashlib.sha256(other.read_bytes()).hexdigest()}
    assert not is_accepted(edited(saved, lambda data: data[key].update(named)))


@pytest.mark.parametrize(
    "loosen",
    [
        lambda data: data.update(max_error=1e9),
        lambda data: data["inputs"][0].update(max_error=1e9),
        lambda data: data["inputs"][0]["output_errors"].update(y=1e9),
    ],
)
def test_one_loose_bound_among_tight_ones_is_not_tight(saved, loosen):
    assert not is_accepted(edited(saved, loosen))


def test_a_false_claim_cannot_hide_behind_a_repeat_of_its_key(saved):
    saved.write_text(saved.read_text().replace("{", '{"max_error": 0,', 1))
    assert not is_accepted(saved)


def test_a_tight_bound_on_the_set_does_not_make_an_input_tight(saved):
    def loosen(data):
        data["tight"] = False
        data["inputs"][0].update(max_error=1e9, output_errors={"y": 1e9})

    assert not is_accepted(edited(saved, loosen))
