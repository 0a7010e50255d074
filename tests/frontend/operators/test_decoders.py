import numpy as np
import pytest

import nnbounds
from tests.frontend.numpy_meaning import assert_agrees, assert_refused, floats, run
from tests.onnx_models import Fed, single_node
from tests.onnxruntime_runs import by_onnxruntime

MS = {"domain": "com.microsoft"}
ANGLES = floats(12, 8).value
COS, SIN = np.cos(ANGLES), np.sin(ANGLES)


def grouped(new, past, lengths, total=None, packed=False, width=16):
    """The first seven operands, for 4 query heads in 2 groups."""
    batch = len(lengths)
    heads = [floats(batch, new, count * width, seed=at) for at, count in enumerate((4, 2, 2))]
    heads = [floats(batch, new, 8 * width), None, None] if packed else heads
    cache = [None if past is None else floats(batch, 2, past, width, seed=seed) for seed in (3, 4)]
    return [*heads, *cache, Fed(np.int32(lengths) - 1), np.int32(total or (past or 0) + new)]


GROUPED = {
    "a prompt": (grouped(3, 0, [3]), {}),
    "no cache": (grouped(3, None, [3, 3]), {"scale": 0.3}),
    "a padded prompt": ([*grouped(4, 0, [2, 4], packed=True), COS, SIN], {"do_rotary": 1}),
    "rows of different lengths": ([*grouped(1, 4, [5, 2]), COS, SIN], {"do_rotary": 1, "rotary_interleaved": 1}),
    "a second prompt": ([*grouped(3, 2, [5], width=32), COS, SIN], {"do_rotary": 1, "softcap": 0.7}),
    "a buffer with room": ([*grouped(2, 7, [5], total=5), COS, SIN], {"do_rotary": 1}),
    "a prompt into a buffer": (grouped(2, 7, [2, 1], total=2), {}),
    "a window": (grouped(3, 3, [6]), {"local_window_size": 2}),
    "padding beyond the window": (grouped(5, 0, [1, 5]), {"local_window_size": 2}),
    "both directions": (grouped(4, 0, [3, 4]), {"causal": 0}),
    "given positions": ([*grouped(2, 1, [3]), COS, SIN, Fed([[7, 4]])], {"do_rotary": 1}),
    "a prompt's first position": ([*grouped(2, 0, [2, 2]), COS, SIN, Fed([[7, 4], [1, 1]])], {"do_rotary": 1}),
    "a bias": ([*grouped(2, 2, [4]), None, None, None, floats(1, 4, 2, 4)], {"softcap": 0.5}),
    "a bias and a buffer": ([*grouped(2, 6, [4], total=4), None, None, None, floats(1, 1, 2, 4)], {}),
    "sinks": ([*grouped(2, 2, [4]), None, None, None, None, floats(4)], {}),
    "a smooth softmax": (grouped(2, 2, [4]), {"smooth_softmax": 1}),
    "the scores": (grouped(2, 2, [4]), {"qk_output": 1, "outputs": 4}),
    "the weights": (grouped(1, 3, [4, 2]), {"qk_output": 2, "outputs": 4}),
}
HEADS = MS | {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}


@pytest.mark.parametrize("name", GROUPED)
def test_group_query_attention_agrees_with_onnxruntime(name):
    operands, attributes = GROUPED[name]
    assert_agrees("GroupQueryAttention", *operands, **HEADS | attributes)


SLIDING = HEADS | {"sliding_window_cache": 1, "local_window_size": 3, "do_rotary": 1}


@pytest.mark.parametrize("capacity", [3, 5])
@pytest.mark.parametrize(("new", "lengths"), [(2, [2, 2]), (7, [7]), (1, [3, 4, 6, 7, 11]), (4, [6]), (6, [12])])
def test_a_sliding_cache_agrees_with_onnxruntime_where_it_holds_tokens(capacity, new, lengths):
    operands = [*grouped(new, capacity, lengths, total=max(lengths)), COS, SIN]
    model, feeds = single_node("GroupQueryAttention", *operands, **SLIDING)
    theirs = by_onnxruntime(model, feeds)
    ours = run(model, feeds)
    for row, length in enumerate(lengths):
        np.testing.assert_allclose(ours[0][row, :length], theirs[0][row, :length], atol=1e-5)
        for own, other in zip(ours[1:], theirs[1:], strict=True):
            held = own[row].any((0, 2))
            assert held.sum() >= min(length, 3)
            np.testing.assert_allclose(own[row][:, held], other[row][:, held], atol=1e-5)


def test_the_norms_of_queries_and_keys_come_before_the_rotation():
    """onnxruntime has no kernel for these on the CPU, so its own norms are given to it."""
    operands, weights = [*grouped(2, 1, [3]), COS, SIN], [floats(16, seed=seed).value for seed in (5, 6)]
    options = HEADS | {"do_rotary": 1}
    model, feeds = single_node("GroupQueryAttention", *operands, *[None] * 5, *weights, k_norm_epsilon=0.5, **options)
    for at, epsilon in enumerate((1e-6, 0.5)):
        x = operands[at].value.reshape(1, 2, -1, 16)
        operands[at] = Fed((x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * weights[at]).reshape(1, 2, -1))
    plain, normalized = single_node("GroupQueryAttention", *operands, **options)
    expected = nnbounds.load(plain).run(normalized)["it"]
    np.testing.assert_allclose(nnbounds.load(model).run(feeds)["it"], expected, atol=1e-5)


@pytest.mark.parametrize("operands", [grouped(2, 0, [0]), grouped(2, 0, [3]), grouped(3, 2, [2])])
def test_a_length_that_onnxruntime_refuses_is_refused(operands):
    model, feeds = single_node("GroupQueryAttention", *operands, **HEADS)
    with pytest.raises(nnbounds.NNBoundsError, match="GroupQueryAttention"):
        nnbounds.load(model).run(feeds)


@pytest.mark.parametrize("at", [3, 4])
def test_a_past_of_another_rank_is_refused(at):
    operands = grouped(2, 0, [1])
    operands[3:5] = [floats(1, 2, 0, 16)] * 2
    operands[at] = floats(2, 16)
    assert_refused("a past must be", "GroupQueryAttention", *operands, **HEADS)


def test_what_group_query_attention_lacks_is_named():
    assert_refused("total length of 9", "GroupQueryAttention", *grouped(1, 2, [3], total=9), **HEADS)
    assert_refused("quantised cache", "GroupQueryAttention", *grouped(1, 2, [3]), k_quant_type="PER_TENSOR", **HEADS)
    assert_refused("cannot hold a window", "GroupQueryAttention", *grouped(1, 2, [3]), COS, SIN, **SLIDING)


Q, K, V = (floats(2, 3, 8, seed=seed) for seed in range(3))
PAST = [floats(2, 2, 2, 4, seed=seed) for seed in range(2)]
MULTI_HEAD = {
    "plain": ([Q, K, V], {}),
    "cross attention": ([Q, floats(2, 5, 8), floats(2, 5, 6), floats(22)], {"scale": 0.2}),
    "keys by head": ([Q, *PAST, floats(24)], {}),
    "lengths": ([Q, K, V, None, Fed(np.int32([2, 3]))], {"mask_filter_value": -1.5}),
    "flags": ([Q, K, V, None, Fed(np.int32([[0, 1, 1], [0, 0, 0]]))], {"mask_filter_value": -9.0, "unidirectional": 1}),
    "pairs": ([Q, K, V, None, Fed(np.int32(floats(2, 3, 3).value > -0.5) | np.eye(3, dtype=np.int32))], {}),
    "a cache": ([Q, K, V, floats(24), None, floats(1, 2, 3, 5), *PAST], {"unidirectional": 1, "outputs": 3}),
}


@pytest.mark.parametrize("name", MULTI_HEAD)
def test_multi_head_attention_agrees_with_onnxruntime(name):
    operands, attributes = MULTI_HEAD[name]
    assert_agrees("MultiHeadAttention", *operands, num_heads=2, **MS, **attributes)


def test_packed_projections_mean_the_same_as_separate_ones():
    """onnxruntime takes them only on a GPU."""
    q, k, v = (x.value.reshape(2, 3, 2, 4) for x in (Q, K, V))
    results = []
    for operands in ([Q, K, V], [Fed(np.stack([q, k, v], 3))], [Q, Fed(np.stack([k, v], 3))]):
        model, feeds = single_node("MultiHeadAttention", *operands, num_heads=2, **MS)
        results.append(nnbounds.load(model).run(feeds)["it"].tolist())
    assert results[0] == results[1] == results[2]


def test_a_row_that_a_bias_hides_whole_is_a_fault():
    bias = np.float32([[[[0, 0, 0], [-np.inf] * 3, [0, 0, 0]]]])
    model, feeds = single_node("MultiHeadAttention", Q, K, V, None, None, bias, num_heads=2, **MS)
    assert nnbounds.certify(model, [feeds]).status == "refuted"


@pytest.mark.parametrize(
    ("x", "positions", "attributes"),
    [
        (floats(2, 3, 32), [[0, 5, 2], [1, 1, 11]], {}),
        (floats(2, 3, 32), [4], {"interleaved": 1}),
        (floats(2, 2, 3, 16), [4], {}),
        (floats(1, 3, 40), [[0, 5, 2]], {"num_heads": 2, "rotary_embedding_dim": 16}),
    ],
)
def test_rotary_embedding_agrees_with_onnxruntime(x, positions, attributes):
    assert_agrees("RotaryEmbedding", x, Fed(positions), COS, SIN, **MS, **attributes)


def test_a_negative_position_does_not_count_from_the_end():
    model, feeds = single_node("RotaryEmbedding", floats(1, 1, 16), Fed([[-1]]), COS, SIN, **MS)
    with pytest.raises(nnbounds.NNBoundsError, match="RotaryEmbedding"):
        nnbounds.load(model).run(feeds)


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["arb", "z3"])
def test_the_checkers_confirm_a_step_with_a_cache(tool, tmp_path):
    operands = [*grouped(1, 2, [3, 2], width=2), COS[:, :1], SIN[:, :1]]
    model, feeds = single_node("GroupQueryAttention", *operands, do_rotary=1, **HEADS)
    certificate = nnbounds.certify(model, [feeds], format="float16")
    assert certificate.status == "proved"
    assert certificate.tight
    assert nnbounds.check(certificate, tool, model=model, inputs=[feeds]).status == "proved"
