import json

import ml_dtypes
import numpy as np
import onnx
import pytest

import nnbounds
from nnbounds.analysis.compare.judge import Judge
from nnbounds.api.comparing import compare
from nnbounds.backends.local_error import SharpError
from nnbounds.engine.runtimes.onnxruntime import Session
from nnbounds.errors import InputError, UsageError
from nnbounds.proof.common.deadline import OutOfTime
from nnbounds.semantics.formats import FLOAT16
from nnbounds.semantics.profiles import PORTABLE, Profile
from tests import planted_bugs
from tests.example_files import MODEL, some_tokens
from tests.frontend.test_exports import feeds_for, stored
from tests.onnx_models import Fed, ModelBuilder, single_node

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(3, 8)).astype(np.float32)
W = RANDOM.normal(size=(8, 8)).astype(np.float32)


def block(scale=0.25, dtype=np.float32):
    m = ModelBuilder()
    product = m.node("MatMul", m.input("x", ["batch", 8], dtype), W.astype(dtype), name="product")
    scaled = m.node("Mul", product, dtype(scale), name="scaled")
    return m.finish(m.node("Softmax", m.node("Tanh", scaled, name="bent"), name="y"))


def tensors_of(model, names, x=X):
    found = planted_bugs.all_tensors(model, {"x": x})
    return {name: found[name] for name in names}


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.int4])
def test_a_tensor_that_onnxruntime_cannot_hand_to_numpy_is_not_judged(dtype):
    m, grid = ModelBuilder(21), (np.float32(0.3), np.zeros((), dtype))
    steps = m.node("QuantizeLinear", m.input("x", ["batch", 8]), *grid)
    model = m.finish(m.node("Exp", m.node("DequantizeLinear", steps, *grid)))
    result = compare(model, {"x": X}, runtime="onnxruntime")
    assert result.finding != "not-round-off" and result.max_error < 10
    with pytest.raises(nnbounds.ModelError, match="to NumPy"):
        Session(model, 1, [steps]).run([steps], {"x": X})


def test_onnxruntime_on_the_trained_example_is_round_off_within_the_stated_distance():
    feeds = {"tokens": some_tokens(4)}
    result = compare(MODEL, feeds, runtime="onnxruntime")
    assert (result.finding, result.status, result.inputs[3].verdict) == ("round-off", "proved", "finite")
    assert result.runtimes[0].spans > 10 and result.inputs[0].argmax_stable
    session, model = Session(MODEL, 1), nnbounds.load(MODEL)
    for row, found in zip(feeds["tokens"], result.inputs, strict=True):
        one = {"tokens": row[None]}
        error = np.abs(session.run(["logits"], one)["logits"] - model.enclose(one)["logits"].lower).max()
        assert error <= found.max_error <= 1.1 * error


def test_outputs_alone_get_a_proved_tolerance_that_covers_another_runtime():
    theirs = tensors_of(block(), ["y"])
    result = compare(block(), {"x": X}, theirs)
    assert (result.finding, result.atol.basis) == ("round-off", "proved")
    assert np.abs(theirs["y"] - nnbounds.load(block()).run({"x": X})["y"]).max() <= result.atol.value < 1e-4


@pytest.mark.parametrize(
    ("names", "nodes"),
    [
        (["y"], ("product", "scaled", "bent", "y")),
        (["product", "bent", "y"], ("scaled", "bent")),
        (["product", "scaled", "bent", "y"], ("scaled",)),
    ],
)
def test_a_wrong_scale_is_placed_as_closely_as_the_tensors_allow(names, nodes):
    result = compare(block(), {"x": X}, tensors_of(block(0.251), names))
    assert (result.finding, result.status, result.atol) == ("not-round-off", "refuted", None)
    (problem,) = result.runtimes[0].problems
    assert problem.nodes == nodes and problem.distance > problem.bound
    assert repr(nodes[-1]) in str(result).splitlines()[0]


def test_a_batch_is_found_on_any_axis_and_never_guessed():
    m = ModelBuilder()
    turned = m.node("Transpose", m.input("x", ["batch", 3]), name="turned")
    flat = m.node("Reshape", turned, [-1], name="flat")
    model = m.finish(m.node("Transpose", m.node("Reshape", flat, [3, -1]), name="y"))
    result = compare(model, {"x": X[:, :3]}, tensors_of(model, ["turned", "flat", "y"], X[:, :3]))
    assert (result.finding, result.runtimes[0].spans) == ("round-off", 2) and "left out" in result.warnings[0]


def test_only_the_damaged_input_is_blamed_and_a_nan_is_no_round_off():
    theirs = tensors_of(block(), ["y"])
    theirs["y"][1, 2] = np.nan
    result = compare(block(), {"x": X}, theirs)
    assert [one.finding for one in result.inputs] == ["round-off", "not-round-off", "round-off"]
    assert (result.max_error, result.inputs[1].verdict, result.inputs[1].outputs_finite) == (None, "nan", False)
    json.dumps(result.to_json(), allow_nan=False)


def test_a_nan_that_a_member_can_make_is_undecided():
    m = ModelBuilder()
    huge = m.node("Exp", m.input("x", [1, 1]))
    model = m.finish(m.node("Div", huge, huge, name="y"))
    assert compare(model, {"x": np.float32([[100]])}, runtime="onnxruntime").finding == "undecided"


def test_lying_inside_a_useless_bound_is_undecided_and_leaving_it_is_not():
    model, feeds = single_node("ReduceSum", Fed(np.float32([[1e8, 1, -1e8]])), [1])
    assert compare(model, feeds, np.float32([[0]])).finding == "undecided"
    assert compare(model, feeds, np.float32([[100]])).finding == "not-round-off"


def test_a_tensor_without_a_useful_bound_is_covered_by_the_span_after_it():
    m = ModelBuilder()
    x = m.input("x", [1, 4])
    model = m.finish(m.node("Sub", x, m.node("ReduceMean", x, [1], name="mean"), name="y"))
    result = compare(model, {"x": np.float32([[0.1, 0.2, 0.4, -0.7]])}, runtime="onnxruntime")
    assert (result.finding, result.runtimes[0].spans) == ("round-off", 1)


def test_a_bug_just_after_a_useless_bound_is_still_found():
    m = ModelBuilder()
    model = m.finish(m.node("Neg", m.node("ReduceSum", m.input("x", [1, 3]), [1], name="sum"), name="y"))
    feeds, two = {"x": np.float32([[1e8, 1, -1e8]])}, np.float32([[2]])
    assert compare(model, feeds, {"sum": two, "y": -two}).finding == "undecided"
    assert compare(model, feeds, {"sum": two, "y": two}).runtimes[0].problems[0].nodes == ("y",)
    assert compare(model, feeds, {"sum": two, "y": two}).finding == "not-round-off"


def test_a_reader_may_have_seen_the_value_before_it_was_rounded():
    m = ModelBuilder()
    square = m.node("Mul", m.input("x", [1, 2], np.float16), "x", name="square")
    model = m.finish(m.node("Sub", square, np.float16([100, 0]), name="y"))
    x = np.float16([[10.01, 10]])
    exact = x.astype(np.float64) ** 2
    saved = {"square": exact.astype(np.float16), "y": (exact - [100, 0]).astype(np.float16)}
    assert abs(saved["y"][0, 0] - (saved["square"][0, 0] - 100)) > 20 * np.spacing(saved["y"][0, 0])
    assert compare(model, {"x": x}, saved).finding == "round-off"
    saved["y"][0, 0] += 0.25
    assert compare(model, {"x": x}, saved).finding == "not-round-off"


def test_the_widening_reaches_both_neighbours_of_every_float16():
    values = np.arange(0x7BFF, dtype=np.uint16).view(np.float16)
    widening = SharpError(PORTABLE, FLOAT16).saving(values)
    assert (widening[1:] == np.spacing(values[1:])).all() and widening[0] == FLOAT16.smallest_normal


@pytest.mark.parametrize("mask", [-np.inf, np.finfo(np.float32).min])
def test_masks_are_not_widened(mask):
    m = ModelBuilder()
    hidden = m.node("Sub", 1.0, m.node("Cast", m.input("keep", ["batch", 8], np.int64), to=1))
    added = m.node("Mul", hidden, mask) if mask > -np.inf else m.node("Where", m.node("Cast", hidden, to=9), mask, 0.0)
    model = m.finish(m.node("Softmax", m.node("Add", m.input("x", ["batch", 8]), added)))
    keep = np.arange(8) < np.array([[8], [5], [1]])
    assert compare(model, {"x": X, "keep": keep}, runtime="onnxruntime").finding == "round-off"


def test_float16_is_round_off_only_when_that_is_the_format():
    theirs = nnbounds.load(block()).run({"x": X}, "float16")
    result = compare(block(), {"x": X}, theirs)
    assert result.finding == "not-round-off" and "give that as the format" in result.warnings[0]
    assert compare(block(), {"x": X}, theirs, format="float16").finding == "round-off"
    assert compare(block(dtype=np.float16), {"x": X.astype(np.float16)}, runtime="onnxruntime").finding == "round-off"


def test_the_profile_decides_whether_short_operands_are_round_off():
    model, feeds = single_node("MatMul", Fed(X), W)
    theirs = (X.view(np.uint32) & 0xFFFFE000).view(np.float32) @ W
    assert compare(model, feeds, theirs).finding == "not-round-off"
    assert compare(model, feeds, theirs, profile="gpu").finding == "round-off"


def test_the_pinned_profile_takes_one_bit_pattern():
    y = nnbounds.load(block()).run({"x": X})["y"]
    assert compare(block(), {"x": X}, y, profile="pinned").finding == "round-off"
    assert compare(block(), {"x": X}, np.nextafter(y, 1), profile="pinned").finding == "not-round-off"


def test_integer_outputs_are_judged():
    model, feeds = single_node("ArgMax", Fed(X), axis=1)
    assert compare(model, feeds, X.argmax(1)).finding == "round-off"
    assert compare(model, feeds, X.argmin(1)).finding == "not-round-off"


def test_the_nearer_of_two_runtimes_is_named_and_a_tie_is_not():
    good, bad = tensors_of(block(), ["y"]), tensors_of(block(0.26), ["y"])
    result = compare(block(), {"x": X}, bad, good)
    assert result.nearer == "outputs 2" and result.max_error == result.runtimes[0].max_error
    assert [runtime.finding for runtime in result.runtimes] == ["not-round-off", "round-off"]
    assert compare(block(), {"x": X}, good, good).nearer is None


def test_other_structure_is_tried_before_blaming_the_runtime():
    table = np.arange(8, dtype=np.float32)
    m = ModelBuilder()
    logs = m.node("Div", m.node("Log", np.float32([3, 8, 32, 8])), np.log(np.float32(2)))
    buckets = m.node("Cast", logs, to=7, name="buckets")
    model = m.finish(m.node("Add", m.input("x", [1, 4]), m.node("Gather", table, buckets), name="y"))
    feeds = {"x": np.zeros((1, 4), np.float32)}
    found = {
        picked: compare(model, feeds, np.float32([picked]))
        for picked in ((1, 3, 5, 3), (1, 2, 4, 2), (1, 3, 4, 3), (2, 3, 5, 3), (1, 4, 5, 4))
    }
    assert [one.finding for one in found.values()] == ["round-off"] * 3 + ["not-round-off"] * 2
    assert {one.fragile_structure for one in found.values()} == {("buckets",)}
    assert sum(any("rounds otherwise" in note for note in one.warnings) for one in found.values()) == 2


def test_outputs_that_fusion_spoils_are_not_excused_by_the_collecting_run(monkeypatch):
    run = Session.run

    def spoiled_unless_collecting(self, names, feeds):
        return {name: x * np.float32(1.01 if len(names) == 1 else 1) for name, x in run(self, names, feeds).items()}

    monkeypatch.setattr(Session, "run", spoiled_unless_collecting)
    result = compare(block(), {"x": X}, runtime="onnxruntime")
    assert result.finding == "not-round-off" and result.runtimes[0].collecting_changed_outputs


def test_padded_positions_can_be_left_out():
    m = ModelBuilder()
    m.input("attention_mask", ["batch", "length"], np.int64)
    model = m.finish(m.node("Neg", m.input("x", ["batch", "length", 1]), name="y"))
    feeds, theirs = {"x": np.float32([[[1], [2]]]), "attention_mask": [[1, 0]]}, np.float32([[[-1], [0]]])
    assert compare(model, feeds, theirs).finding == "not-round-off"
    assert compare(model, feeds, theirs, ignore_padding=True).finding == "round-off"


def test_an_axis_holds_positions_only_if_it_does_for_every_input():
    """The first two tokens have the length of the first input by chance."""
    m = ModelBuilder()
    m.input("attention_mask", ["batch", "length"], np.int64)
    model = m.finish(m.node("Slice", m.input("x", ["batch", "length", 1]), [0], [2], [1], name="y"))
    feeds = [
        {"x": np.float32([[[1], [2]]]), "attention_mask": [[1, 1]]},
        {"x": np.float32([[[1], [2], [3]]]), "attention_mask": [[1, 1, 0]]},
    ]
    theirs = [{"y": np.float32([[[1], [2]]])}, {"y": np.float32([[[1], [0]]])}]
    assert compare(model, feeds, theirs, ignore_padding=True).finding == "not-round-off"


@pytest.mark.parametrize(
    ("theirs", "message"),
    [
        ({"z": X}, "none of the model's outputs"),
        ({"y": X.T}, r"has shape \[8, 3\]"),
        ({"y": X[:2]}, "for each of 3 inputs"),
        ({"y": X.astype(int)}, "has type int64"),
        ([{"y": X[0]}] * 2, "results for 2 inputs"),
        (7, "must be a path"),
    ],
)
def test_outputs_that_do_not_fit_are_refused(theirs, message):
    with pytest.raises(InputError, match=message):
        compare(block(), {"x": X}, theirs)


def test_onnxruntime_cannot_be_asked_for_another_format():
    with pytest.raises(UsageError, match="stored formats"):
        compare(block(), {"x": X}, runtime="onnxruntime", format="float16")


@pytest.mark.parametrize("name", ["gpt2.torchscript", "t5.dynamo", "llama.torchscript"])
def test_onnxruntime_on_an_export_with_padding_is_round_off(name):
    model = stored(name)
    assert compare(model, [feeds_for(model, right=2)], runtime="onnxruntime").finding == "round-off"


@pytest.fixture(scope="module")
def minilm():
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ids = np.array([[101, 1996, 4248, 2829, 4419, 14523, 2058, 1012, 102]])
    return path, {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


@pytest.mark.slow
def test_onnxruntime_on_minilm_is_round_off(minilm):
    result = compare(*minilm, runtime="onnxruntime", budget=600)
    assert result.finding == "round-off" and result.max_error < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("plant", [planted_bugs.tanh_gelu, planted_bugs.wrong_scale, planted_bugs.bfloat16_weights])
def test_a_bug_planted_in_minilm_is_named(minilm, plant):
    path, feeds = minilm
    copy = onnx.load(path)
    node = plant(copy)
    result = compare(path, feeds, planted_bugs.all_tensors(copy, feeds), budget=600)
    assert result.finding == "not-round-off"
    assert [problem.nodes for problem in result.runtimes[0].problems] == [(node,)]


@pytest.mark.parametrize("computed", [False, True])
def test_a_sum_may_start_at_its_bias_though_the_product_is_saved(computed):
    m, x = ModelBuilder(), np.full((1, 64), 0.75, np.float32)
    product = m.node("MatMul", m.input("x", [1, 64]), np.ones((64, 1), np.float32), name="product")
    bias = m.node("Neg", np.float32([-(2**24)]), name="bias") if computed else np.float32([2**24])
    model = m.finish(m.node("Add", product, bias, name="y"))
    chain = np.cumsum(np.float32([2**24, *x[0]]), dtype=np.float32)[None, -1:]
    saved = {"product": np.float32([[48]]), "y": chain} | ({"bias": np.float32([2**24])} if computed else {})
    assert compare(model, {"x": x}, saved).finding == "round-off"
    (problem,) = compare(model, {"x": x}, saved | {"y": chain - 64}).runtimes[0].problems
    assert (problem.finding, problem.node) == ("not-round-off", "y")


def test_a_variance_may_be_one_pass_though_the_centred_row_is_saved():
    m, x = ModelBuilder(), X + np.float32(100)
    centred = m.node("Sub", m.input("x", [3, 8]), m.node("ReduceMean", "x", [1]), name="centred")
    model = m.finish(m.node("ReduceMean", m.node("Mul", centred, centred), [1], name="y"))
    mean = x.mean(1, keepdims=True)
    saved = {"centred": x - mean, "y": (x * x).mean(1, keepdims=True) - mean * mean}
    assert compare(model, [{"x": x}], saved).finding == "not-round-off"
    assert (
        compare(model, [{"x": x}], saved, profile=Profile("one-pass", variance="one-pass")).finding != "not-round-off"
    )


def test_a_softmax_may_be_online_though_its_shifted_scores_are_saved():
    m, x = ModelBuilder(), np.arange(64, dtype=np.float32)[None] / 1024
    shifted = m.node("Sub", m.input("x", [1, 64]), m.node("ReduceMax", "x", [1]), name="shifted")
    model = m.finish(m.node("Exp", shifted, name="y"))
    rescaled = (np.exp(-1 / 1024) + 3 * 2.0**-24) ** np.arange(63, -1, -1)
    saved = {"shifted": x - x.max(), "y": np.float32(rescaled[None])}
    assert compare(model, {"x": x}, saved).finding == "not-round-off"
    assert compare(model, {"x": x}, saved, profile="gpu").finding != "not-round-off"


def test_a_reference_gives_the_distance_and_the_model_itself_the_finding():
    theirs = tensors_of(block(0.26), ["y"])
    result = compare(block(0.26), {"x": X}, theirs, reference=block())
    true = np.abs(theirs["y"] - tensors_of(block(), ["y"])["y"]).max()
    assert (result.finding, result.max_error, result.atol) == ("round-off", pytest.approx(true, rel=0.01), None)
    assert compare(block(0.26), {"x": X}, theirs, reference=block(), atol=true / 2).status == "refuted"


def test_a_refutation_outlives_the_budget_and_later_spans_are_never_called_round_off(monkeypatch):
    judged = Judge.__call__

    def until_bent(self, span):
        if span.tensor == "bent":
            raise OutOfTime
        return judged(self, span)

    monkeypatch.setattr(Judge, "__call__", until_bent)
    names = ["scaled", "bent", "y"]
    result = compare(block(), {"x": X}, tensors_of(block(), names))
    assert (result.finding, result.inputs[0].verdict, result.atol.basis) == ("undecided", "unknown", "measured")
    assert compare(block(), {"x": X}, tensors_of(block(0.26), names)).finding == "not-round-off"
