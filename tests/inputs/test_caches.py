"""A decoder's cache, lengths and flag are filled in when they are left out."""

import numpy as np
import onnx
import pytest

import nnbounds
from nnbounds.frontend.graph import read_model
from nnbounds.inputs.feeds import completed
from tests.frontend.numpy_meaning import assert_model_agrees, floats
from tests.onnx_models import ModelBuilder

IDS = np.int64([[3, 1, 2], [4, 0, 0]])


def fed_lengths():
    """As the builder writes it for an NPU. The head's size is only a name, and the lengths are inputs."""
    m = ModelBuilder()
    packed = m.node("Gather", floats(5, 32).value, m.input("input_ids", ["batch", "new"], np.int64))
    cache = [m.input(f"past_key_values.0.{kind}", ["batch", 1, "past", "width"]) for kind in ("key", "value")]
    lengths = m.input("past_seq_len", ["batch", 1], np.int32), m.input("total_seq_len", [1], np.int32)
    heads = {"num_heads": 2, "kv_num_heads": 1, "domain": "com.microsoft"}
    rows = packed, None, None, *cache, *lengths
    return m.finish(*m.node("GroupQueryAttention", *rows, outputs=["y", "key", "value"], **heads))


def test_a_heads_size_and_the_lengths_follow_from_the_model():
    model = fed_lengths()
    feeds, notes = completed(read_model(model), {"input_ids": IDS})
    assert feeds["past_key_values.0.key"].shape == (2, 1, 0, 8)
    assert (feeds["past_seq_len"].tolist(), feeds["total_seq_len"].tolist()) == ([[2], [2]], [3])
    assert len(notes) == 3
    assert_model_agrees(model, feeds)


def test_a_step_with_a_cache_continues_the_prompt():
    model = nnbounds.load(fed_lengths())
    whole, prompt = (model.run({"input_ids": ids}) for ids in (IDS, IDS[:, :2]))
    cache = {f"past_key_values.0.{kind}": prompt[kind] for kind in ("key", "value")}
    step = model.run({"input_ids": IDS[:, 2:], **cache})
    np.testing.assert_array_equal(step["y"], whole["y"][:, 2:])
    np.testing.assert_array_equal(step["key"], whole["key"])


MERGED = """<ir_version: 10, opset_import: ["": 18]>
g (int64[batch, new] input_ids, int64[batch, total] attention_mask, float[batch, heads, old, width] past_0,
   bool[1] use_cache_branch) => (float[batch, 2, total, 1] y)
<float[5, 2] table = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, int64[1] last = {3}> {
    rows = Gather(table, input_ids) turned = Transpose<perm = [0, 2, 1]>(rows) keys = Unsqueeze(turned, last)
    y = If(use_cache_branch) <
        then_branch = t () => (float[batch, 2, total, 1] a) { a = Concat<axis = 2>(past_0, keys) },
        else_branch = e () => (float[batch, 2, total, 1] b) { b = Identity(keys) }
    >
}"""


@pytest.mark.parametrize(
    ("given", "old", "total", "flag"),
    [
        ({}, 0, 3, False),
        ({"past_0": floats(2, 2, 4, 1).value}, 4, 7, True),
        ({"past_0": floats(2, 2, 1, 1).value, "use_cache_branch": [False]}, 1, 3, False),
    ],
)
def test_a_merged_decoder_reads_its_cache_if_it_has_one(given, old, total, flag):
    model = onnx.parser.parse_model(MERGED)
    feeds, _ = completed(read_model(model), {"input_ids": IDS, **given})
    assert feeds["past_0"].shape == (2, 2, old, 1)
    assert (feeds["attention_mask"].shape, feeds["use_cache_branch"].tolist()) == ((2, total), [flag])
    assert_model_agrees(model, feeds)


def test_a_cache_that_the_flag_asks_for_is_not_made_up():
    with pytest.raises(nnbounds.InputError, match="is true, so the key-value cache must be given"):
        completed(read_model(onnx.parser.parse_model(MERGED)), {"input_ids": IDS, "use_cache_branch": [True]})


def test_the_encoders_cache_is_left_empty_only_where_a_flag_makes_the_model_compute_it():
    for flagged in (True, False):
        m = ModelBuilder()
        m.input("input_ids", ["batch", "new"], np.int64)
        m.input("encoder_attention_mask", ["batch", "source"], np.int64)
        for side in ("decoder", "encoder"):
            m.input(f"past_key_values.0.{side}.key", ["batch", 2, f"{side}_length", 4])
        if flagged:
            m.input("use_cache_branch", [1], bool)
        graph = read_model(m.finish(m.node("Neg", m.input("encoder_hidden_states", ["batch", "source", 8]))))
        given = {"input_ids": IDS, "encoder_hidden_states": floats(2, 5, 8).value}
        if flagged:
            assert completed(graph, given)[0]["encoder_attention_mask"].tolist() == [[1] * 5] * 2
        else:
            with pytest.raises(nnbounds.InputError, match="is missing"):
                completed(graph, given)
