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


def span_model():
    """One score for each position, as in question answering, so the argmax is along the padded axis."""
    m = ModelBuilder()
    m.input("attention_mask", ["batch", "length"], np.int64)
    return m.finish(m.node("Add", m.input("a", ["batch", "length"]), m.input("b", ["batch", "length"])))


def spans(count):
    """Ties, near ties and infinite gaps, with padding anywhere. Each real sum is exact in float64."""
    random = np.random.default_rng(0)
    a = random.choice(np.float32([1, 1, 2, 3]), (count, 4))
    b = random.permuted(np.tile(np.float32([0, 1, 2, 3]) * np.float32(2**-30), (count, 1)), axis=1)
    mask = random.integers(0, 2, (count, 4))
    a[(mask == 0) & (random.random(a.shape) < 0.5)] = 9
    return {"a": a, "b": b, "attention_mask": mask}, random.integers(0, 4, count)


def best(values, mask, k=1):
    return set(sorted(np.flatnonzero(mask), key=lambda at: -values[at])[:k])


@pytest.mark.parametrize(
    ("checker", "count", "k"), [("arb", 60, 2), pytest.param("z3", 12, None, marks=pytest.mark.slow)]
)
def test_padding_along_the_last_axis_is_left_out_of_the_argmax_the_top_k_and_the_accuracy(checker, count, k):
    inputs, labels = spans(count)
    certificate = nnbounds.certify(span_model(), inputs, ignore_padding=True, labels=labels, top_k=k)
    floats, reals = inputs["a"] + inputs["b"], inputs["a"].astype(np.float64) + inputs["b"]
    rows = list(zip(floats, reals, inputs["attention_mask"], labels, strict=True))
    for result, (computed, real, mask, _) in zip(certificate.inputs, rows, strict=True):
        assert result.argmax_stable == (best(computed, mask) == best(real, mask))
        assert not k or result.top_k_stable == (best(computed, mask, k) == best(real, mask, k))
    right = [sum(label in best(row[side], mask) for *row, mask, label in rows) for side in (0, 1)]
    assert (certificate.accuracy.correct, certificate.accuracy.correct_real) == (right[0], (right[1],) * 2)
    assert nnbounds.check(certificate, checker, model=span_model(), labels=labels, jobs=1).status == "proved"


@pytest.mark.parametrize(("a", "stable"), [([1, 1, 5], False), ([2, 1, 2], True)])
def test_a_profile_and_its_checker_leave_padding_out_of_the_argmax(a, stable):
    inputs = {"a": np.float32([a]), "b": np.float32([[0, 1e-9, 1e-9]]), "attention_mask": MASK}
    certificate = nnbounds.certify(span_model(), inputs, ignore_padding=True, profile="portable")
    assert certificate.inputs[0].argmax_stable is stable
    assert nnbounds.check(certificate, model=span_model(), jobs=1).status == "proved"


def test_a_padded_nan_or_a_row_of_masks_does_not_move_the_argmax():
    inputs = {"a": np.float32([[np.nan, -np.inf, -np.inf]]), "b": np.zeros((1, 3), "f4"), "attention_mask": [[0, 1, 1]]}
    certificate = nnbounds.certify(span_model(), inputs, ignore_padding=True, labels=[1], top_k=2)
    assert (certificate.inputs[0].argmax_stable, certificate.inputs[0].top_k_stable) == (True, True)
    assert (certificate.accuracy.correct, certificate.accuracy.correct_real) == (1, (1, 1))
