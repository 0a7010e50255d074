from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest

import nnbounds
from tests import example_files
from tests.onnx_models import Fed, single_node
from tests.onnxruntime_runs import by_onnxruntime

FEEDS = {"tokens": example_files.some_tokens(4)}


@pytest.fixture(scope="module")
def model():
    return nnbounds.load(example_files.MODEL)


def test_the_run_and_the_enclosure_are_near_onnxruntime(model):
    (theirs,) = by_onnxruntime(example_files.MODEL, FEEDS)
    assert (model.input_names, model.output_names) == (("tokens",), ("logits",))
    np.testing.assert_allclose(model.run(FEEDS)["logits"], theirs, atol=1e-4, strict=True)
    np.testing.assert_allclose(model.enclose(FEEDS)["logits"].lower, theirs, atol=1e-4)


@pytest.mark.parametrize("width", [None, 1e-3, 1e-100])
def test_an_enclosure_holds_the_exact_value_within_its_width(width):
    proto, feeds = single_node("Div", Fed(np.float32([1, -1000])), [3.0])
    enclosure = nnbounds.load(proto).enclose(feeds, width=width)["it"]
    real = np.array([Fraction(1, 3), Fraction(-1000, 3)])
    lower, upper = enclosure.exact()
    assert all(lower <= real) and all(real <= upper) and all(upper - lower <= (width or 333 / 2**40))
    assert all(enclosure.lower.astype(object) <= lower) and all(upper <= enclosure.upper.astype(object))


def test_the_rational_backend_is_exact_where_it_can_be():
    proto, feeds = single_node("Div", Fed(np.float32([1])), [3.0])
    lower, upper = nnbounds.load(proto).enclose(feeds, backend="rational")["it"].exact()
    assert lower[0] == upper[0] == Fraction(1, 3)


def test_the_rational_backend_gives_the_same_bits(model):
    feeds = {"tokens": FEEDS["tokens"][:1]}
    assert model.run(feeds, backend="rational")["logits"].tobytes() == model.run(feeds)["logits"].tobytes()


def test_threads_can_share_a_model(model):
    def answer(row):
        return nnbounds.certify(model, row[None]).inputs

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answer, FEEDS["tokens"])) == list(map(answer, FEEDS["tokens"]))


def test_changing_a_result_or_a_feed_changes_nothing_else():
    proto, feeds = single_node("Add", Fed(np.float32([1])), [2.0])
    model = nnbounds.load(proto)
    enclosure = model.enclose(feeds, tensors="x0")["x0"]
    model.run(feeds, tensors="weight_0")["weight_0"][:] = 7
    feeds["x0"][:] = 3
    assert enclosure.lower == 1 and model.run(feeds)["it"] == 5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.run(FEEDS, "float8"), "float8"),
        (lambda model: model.run(FEEDS, tensors=["absent"]), "absent"),
        (lambda model: model.run(FEEDS, backend="gpu"), "gpu"),
        (lambda model: model.run(FEEDS, constants="drop"), "drop"),
        (lambda model: model.run(FEEDS, keep_float32=3), "regular expression"),
        (lambda model: model.run(FEEDS["tokens"]), "map input names"),
        (lambda model: model.run({"tokens": [[1, 2], [3]]}), "not an array"),
        (lambda model: model.enclose(FEEDS, width=0), "width"),
        (lambda model: model.roundoff(FEEDS, profile="any"), "profile"),
        (lambda model: nnbounds.certify(model, []), "no inputs"),
        (lambda model: nnbounds.certify(model, 3), "inputs must be"),
        (lambda model: nnbounds.certify(model, FEEDS, atol=""), "atol"),
        (lambda model: nnbounds.certify(model, FEEDS, rtol=10**400), "rtol"),
        (lambda model: nnbounds.load(b"bytes of a model"), "path or a ModelProto"),
    ],
)
def test_misuse_names_its_cause(model, call, message):
    with pytest.raises(nnbounds.NNBoundsError, match=message):
        call(model)
