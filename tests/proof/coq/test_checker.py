from dataclasses import replace
from fractions import Fraction

import numpy as np
import onnx
import pytest

import nnbounds
from benchmarks.coq_transformer import decoder
from tests.edited_certificates import with_first
from tests.example_files import FOLDER, MODEL, some_tokens
from tests.onnx_models import Fed, ModelBuilder, single_node

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("one_coq")]
EXPORTS = FOLDER.parent / "tests" / "exports"


def checked(certificate, model):
    return nnbounds.check(certificate, "coq", model=model, jobs=1)


@pytest.fixture(scope="module")
def example():
    tokens = some_tokens(3)
    labels = tokens.max(1)
    labels[0] = (labels[0] + 1) % 64
    return nnbounds.certify(MODEL, {"tokens": tokens}, labels=labels, atol=1e-3, jobs=1)


def test_the_example_is_proved_with_its_accuracy(example):
    assert example.accuracy.correct == 2
    result = checked(example, MODEL)
    assert (result.status, result.checkers) == ("proved", ("coq",))


@pytest.mark.parametrize("options", [{"format": "float64"}, {"format": "bfloat16", "constants": "clamp", "atol": 1e-9}])
def test_other_formats_are_proved_with_their_own_bounds(options):
    certificate = nnbounds.certify(MODEL, {"tokens": some_tokens(2)}, jobs=1, **options)
    assert certificate.status == ("refuted" if "atol" in options else "proved")
    assert checked(certificate, MODEL).status == "proved"


def test_a_two_layer_transformer_with_gelu_and_a_causal_mask_is_proved():
    model = decoder(8, 3)
    assert checked(nnbounds.certify(model, {"tokens": np.array([[5, 9, 2]])}, jobs=1), model).status == "proved"


def test_an_export_of_gpt2_is_proved_without_its_padding():
    path = EXPORTS / "gpt2.dynamo.onnx"
    feeds = {"input_ids": [[5, 9, 2]], "attention_mask": [[1, 1, 0]], "position_ids": [[0, 1, 2]]}
    feeds = {name: np.array(value) for name, value in feeds.items()}
    for value in onnx.load(path).graph.input:
        feeds.setdefault(value.name, np.zeros([1, *(d.dim_value for d in value.type.tensor_type.shape.dim[1:])], "f"))
    certificate = nnbounds.certify(path, [feeds], ignore_padding=True, labels=np.array([[1, 2, 3]]), jobs=1)
    assert certificate.accuracy.total == 2
    assert checked(certificate, path).status == "proved"


@pytest.mark.parametrize("key", ["output_errors", "argmax_stable", "outputs_finite", "verdict"])
def test_a_false_claim_is_rejected(example, key):
    halved = {name: bound / 2 for name, bound in example.inputs[0].output_errors.items()}
    false = with_first(example, **{key: {"output_errors": halved, "verdict": "nan"}.get(key, False)})
    false = replace(with_first(false, tight=False), tight=False, status="refuted" if key == "verdict" else "proved")
    result = checked(false, MODEL)
    assert (result.status, result.problems[0].index, result.problems[0].claim) == ("refuted", 0, key)


@pytest.mark.parametrize(
    ("dtype", "x"),
    [
        (np.float32, [0.1, 0.7]),
        (np.float16, [3, -6]),  # no error, so only the size allows a bound
        (np.float64, [0, 0]),
        (np.float32, [-3 * 2.0**110, 0.75]),  # the mask is no size
        (np.float32, [-3 * 2.0**110, -3 * 2.0**111]),  # unless there is nothing else
    ],
)
def test_coq_and_arb_draw_the_line_of_tightness_at_the_same_place(dtype, x):
    model, _ = single_node("Div", Fed(np.zeros(2, dtype)), dtype(3))
    x, format = np.array(x, dtype), np.finfo(dtype)
    real = [Fraction(float(value)) / 3 for value in x]
    error = max(abs(Fraction(float(y)) - z) for y, z in zip(x / dtype(3), real, strict=True))
    size = max(Fraction(float(format.tiny)), *map(abs, [z for z in real if z > -1e30] or real))
    line = float(error * Fraction(101, 100) + size * Fraction(float(format.eps)) / 2**13 + Fraction(1, 2**1073))
    true = nnbounds.certify(model, [{"x0": x}], jobs=1)
    for bound, status in ((line * (1 - 1e-6), "proved"), (line * (1 + 1e-6) + 5e-324, "refuted")):
        bounds = {"max_error": bound, "output_errors": dict.fromkeys(true.inputs[0].output_errors, bound)}
        certificate = replace(with_first(true, **bounds), max_error=bound)
        assert checked(certificate, model).status == nnbounds.check(certificate, "arb", model=model).status == status


def test_a_false_accuracy_is_rejected(example):
    result = checked(replace(example, accuracy=replace(example.accuracy, correct=3)), MODEL)
    assert (result.status, result.problems[0].claim) == ("refuted", "accuracy")


def test_a_fault_is_proved_if_it_is_claimed_and_rejected_if_it_is_denied():
    model, _ = single_node("Exp", Fed(np.float32([0])))
    certificate = nnbounds.certify(model, [{"x0": np.float32([x])} for x in (100, 1)], jobs=1)
    result = checked(certificate, model)
    assert (certificate.status, result.status) == ("refuted", "proved")
    assert any("has one" in phrase for phrase in result.proved)
    invented = replace(certificate, inputs=tuple(replace(certificate.inputs[0], index=i) for i in (0, 1)))
    assert checked(invented, model).status == "refuted"
    denied = replace(
        certificate, status="proved", inputs=tuple(replace(certificate.inputs[1], index=i) for i in (0, 1))
    )
    assert checked(denied, model).status == "refuted"


def test_a_tie_that_pairs_cannot_decide_is_settled_with_more_bits():
    m = ModelBuilder()
    x = m.input("x", ["length"])
    model = m.finish(m.node("Mul", x, x))
    certificate = nnbounds.certify(model, [{"x": np.float32([0.1, -0.1])}, {"x": np.float32([1, 2, 3])}], jobs=1)
    assert certificate.inputs[0].argmax_stable
    assert checked(certificate, model).status == "proved"


def test_an_integer_that_wraps_is_proved_to_be_a_fault():
    model, feeds = single_node("ReduceSum", Fed(np.int32([[2e9, 1.5e9]])))
    certificate = nnbounds.certify(model, feeds)
    assert (certificate.status, checked(certificate, model).status) == ("refuted", "proved")
    denial = replace(with_first(certificate, verdict="finite", first_fault=None), status="proved", reason=None)
    assert checked(denial, model).status == "refuted"
    region = nnbounds.certify(model, ranges={"x0": (0, 2**30 - 1)})
    region = replace(region, max_error=None, output_errors=dict.fromkeys(region.output_errors), subdivisions=None)
    assert checked(region, model).status == "proved"
    assert checked(replace(region, ranges={"x0": (0, 2**30)}), model).status != "proved"


@pytest.mark.parametrize(
    ("op_type", "operands"),
    [
        ("Add", [np.float16([1, 65504]), np.float16([1, 16])]),
        ("Mul", [np.float64([1e200]), np.float64([1e200])]),
        ("MatMul", [np.float32([[3e38, 3e38, -3e38]]), np.ones((3, 1), np.float32)]),
        ("Exp", [np.float64([1e6])]),
        ("Div", [np.float32([0]), np.float32([0])]),
        ("Sqrt", [np.float32([-1e-45])]),
        ("Log", [np.float32([0])]),
        ("Pow", [np.float32([-2]), np.float32([0.5])]),
        ("Pow", [np.float32([0]), np.float32([-1])]),
        ("Neg", [np.float32([np.nan])]),
        ("Neg", [np.float32([np.inf])]),
    ],
)
def test_each_kind_of_fault_is_proved(op_type, operands):
    model, feeds = single_node(op_type, *map(Fed, operands))
    certificate = nnbounds.certify(model, [feeds], jobs=1)
    result = checked(certificate, model)
    assert (certificate.status, result.status) == ("refuted", "proved"), result.reason


@pytest.mark.parametrize(
    ("x", "stable"),
    [([3, 1, 2, 0], True), ([1e-9, 2e-9, 5, -1], False), ([2e-9, 1e-9, 5, -1], True), ([1e-9, 1e-9, 5, -1], None)],
)
def test_a_top_k_is_proved_either_way_and_a_tie_is_neither(x, stable):
    """In floats the two small entries tie, and the first is taken."""
    model, feeds = single_node("Add", Fed(np.float32([x])), np.float32(1))
    certificate = nnbounds.certify(model, feeds, top_k=2, jobs=1)
    for claimed in (True, False):
        status = checked(with_first(certificate, top_k_stable=claimed), model).status
        assert status == ("proved" if claimed == stable else "refuted")


def test_a_required_argmax_that_differs_is_proved_to():
    model, feeds = single_node("Add", Fed(np.float32([[1e-9, 2e-9]])), np.float32(1))
    certificate = nnbounds.certify(model, feeds, require="argmax", jobs=1)
    assert (certificate.status, checked(certificate, model).status) == ("refuted", "proved")


def test_padding_along_the_last_axis_is_no_class():
    m = ModelBuilder()
    x, mask = m.input("x", ["batch", "length"]), m.input("attention_mask", ["batch", "length"], np.int64)
    model = m.finish(m.node("Add", m.node("Div", x, 3.0), m.node("Cast", mask, to=onnx.TensorProto.FLOAT)))
    feeds = {"x": np.float32([[-9, -7, -8, 50]]), "attention_mask": np.array([[1, 1, 1, 0]])}
    certificate = nnbounds.certify(model, feeds, ignore_padding=True, labels=np.array([1]), top_k=2, jobs=1)
    assert certificate.accuracy.correct == 1 and certificate.inputs[0].top_k_stable
    assert checked(certificate, model).status == "proved"
    assert checked(with_first(certificate, top_k_stable=False), model).status == "refuted"


def test_faults_only_needs_no_real_meaning():
    """In the reals this divides by 0."""
    m = ModelBuilder()
    x = m.input("x", [1, 1])
    model = m.finish(m.node("Div", x, m.node("Sub", m.node("Sub", m.node("Add", x, 1.0), 1.0), x)))
    assert checked(nnbounds.certify(model, np.float32([[1e-9]]), faults_only=True, jobs=1), model).status == "proved"
