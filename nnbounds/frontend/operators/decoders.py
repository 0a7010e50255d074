"""The attention that onnxruntime's model builder writes: GroupQueryAttention, MultiHeadAttention and its rotations.

Each result is one composite; heads, caches and masks are arranged round it.
"""

import math

import numpy as np

from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.operators import attention as standard
from nnbounds.frontend.operators.activations import single
from nnbounds.frontend.operators.attention import by_head as by_head
from nnbounds.frontend.operators.attention import heads_joined as heads_joined
from nnbounds.frontend.operators.attention import shared_heads as shared_heads
from nnbounds.frontend.operators.axes import part, positions_along
from nnbounds.frontend.operators.indexing import within
from nnbounds.frontend.operators.movement import require_broadcasts_to
from nnbounds.frontend.operators.padding import padded
from nnbounds.ir import composites
from nnbounds.ir.builder import Builder
from nnbounds.ir.dims import Dim, Shape, Symbolic, may_equal
from nnbounds.ir.fused_attention import fused_attention, fused_scores, fused_weights
from nnbounds.ir.primitives import IllTyped, require
from nnbounds.ir.program import INT64, Var

_NORM_EPSILON = single(1e-6)
_PLAIN_CACHE = "export the model with a plain cache of floats"


def rotary_embedding(
    b: Builder,
    x: Var,
    positions: Var,
    cos: Var,
    sin: Var,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Var:
    """One position is that of the first token, and the others count on from it."""
    require(not is_packed_batching, "packed batches are not supported: export the model with padded ones")
    require(scale == 1, "onnxruntime's kernels do not read a scale: put it into the tables of cosines and sines")
    require(x.rank in (3, 4) and cos.rank == 2, f"cannot rotate {x} by the table {cos}")
    require(x.rank == 4 or num_heads > 0 or not rotary_embedding_dim, "rotary_embedding_dim needs num_heads")
    fits = x.rank == 3 or not num_heads or may_equal(num_heads, x.shape[1])
    require(fits, f"{x} does not have {num_heads} heads")
    if positions.rank < 2:
        positions = b.apply("add", b.reshape(positions, (1, 1)), b.bind("iota", size=x.shape[-2]))
    fits = positions.rank == 2 and may_equal(positions.shape[1], x.shape[-2])
    require(fits, f"expected a position for each token of {x}, got {positions}")
    heads = num_heads or int(x.shape[-1]) // max(2 * int(cos.shape[1]), 1)
    rows = within(b, positions, 0, cos.shape[0])
    return standard.rotary_embedding(
        b, x, cos, sin, rows, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=rotary_embedding_dim
    )


def group_query_attention(
    b: FoldingBuilder,
    query: Var,
    key: Var | None = None,
    value: Var | None = None,
    past_key: Var | None = None,
    past_value: Var | None = None,
    seqlens_k: Var | None = None,
    total_sequence_length: Var | None = None,
    cos: Var | None = None,
    sin: Var | None = None,
    position_ids: Var | None = None,
    attention_bias: Var | None = None,
    head_sink: Var | None = None,
    k_scale: Var | None = None,
    v_scale: Var | None = None,
    q_norm_weight: Var | None = None,
    k_norm_weight: Var | None = None,
    query_seqlens: Var | None = None,
    *,
    num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
    qk_output: int = 0,
    qk_norm_epsilon: float = _NORM_EPSILON,
    q_norm_epsilon: float = math.nan,
    k_norm_epsilon: float = math.nan,
    sliding_window_cache: int = 0,
    k_quant_type: bytes = b"NONE",
    v_quant_type: bytes = b"NONE",
    kv_cache_bit_width: int = 0,
    output_count: int,
) -> list[Var | None]:
    """Row r of the batch has seqlens_k[r] + 1 tokens, old and new. A first prompt is padded on the right."""
    quantised = k_scale or v_scale or kv_cache_bit_width or {k_quant_type, v_quant_type} != {b"NONE"}
    require(not quantised, f"a quantised cache is not supported: {_PLAIN_CACHE}")
    require(
        not sliding_window_cache or (past_key is not None and local_window_size > 0),
        "a sliding cache needs a past and a window",
    )
    require(
        not (sliding_window_cache and (attention_bias or qk_output)),
        f"a sliding cache takes no bias, and gives no scores: {_PLAIN_CACHE}",
    )
    require(query_seqlens is None, "query_seqlens is not supported: export the model without chunked prompts")
    require(causal == 1 or (causal == 0 and local_window_size < 0), "causal must be 1, or 0 without a window")
    require(qk_output in range(3), "qk_output must be 0, 1 or 2")
    require((past_key is None) == (past_value is None), "past_key and past_value must be given together")
    require(all(x.rank == 4 for x in (past_key, past_value) if x), "a past must be [batch, head, position, feature]")
    require((q_norm_weight is None) == (k_norm_weight is None), "the two norms' weights must be given together")
    if seqlens_k is None or total_sequence_length is None:
        raise IllTyped("seqlens_k and total_sequence_length are needed")
    q, k, v = _split_heads(b, query, key, value, num_heads, kv_num_heads)
    if q_norm_weight and k_norm_weight:
        q = _normalized(b, q, q_norm_weight, qk_norm_epsilon if math.isnan(q_norm_epsilon) else q_norm_epsilon)
        k = _normalized(b, k, k_norm_weight, qk_norm_epsilon if math.isnan(k_norm_epsilon) else k_norm_epsilon)

    batch, _, new, _ = q.shape
    given = b.settled(total_sequence_length, "total_sequence_length", "take it from the shape of the mask")
    (total,) = b.sizes(b.reshape(given, ()), "total_sequence_length")
    capacity = past_key.shape[2] if past_key else 0
    room = total if sliding_window_cache else _cache_length(total, capacity, new)
    is_prompt = total == new
    last = within(b, b.reshape(b.cast(seqlens_k, INT64), (batch, 1)), 0 if is_prompt else new - 1, room)
    old = b.constant([[0]], INT64) if is_prompt else b.apply("sub", last, b.size(new - 1, INT64))
    places = b.apply("add", old, b.bind("iota", size=new))
    if do_rotary:
        if cos is None or sin is None:
            raise IllTyped("do_rotary needs the tables of cosines and sines")
        positions = position_ids or places
        if position_ids and is_prompt:  # only the very first is read
            positions = part(b, b.reshape(position_ids, (math.prod(position_ids.shape),)), 0, 0, 1)
        turning = {"interleaved": rotary_interleaved, "rotary_embedding_dim": 2 * int(cos.shape[-1])}
        q, k = (rotary_embedding(b, x, positions, cos, sin, **turning) for x in (q, k))
    if sliding_window_cache:  # from here on, positions count from the first token that the cache still holds
        gone, gone_after = (_evicted(b, count, capacity, local_window_size) for count in (old, _plus(b, last, 1)))
        old, places, last, first_kept = (b.apply("sub", x, gone) for x in (old, places, last, gone_after))
        room = capacity + new
    keys, values = (_appended(b, past, x, old, room) for past, x in ((past_key, k), (past_value, v)))

    shape = (*q.shape[:3], room)
    visible, sees = _visible(b, shape, places, last, bool(causal), local_window_size)
    biases = [] if attention_bias is None else [_bias_over(b, attention_bias, shape)]
    terms = [*biases, b.apply("select", visible, b.constant(0, q.dtype), b.constant(-np.inf, q.dtype))]
    has_sink = head_sink is not None or smooth_softmax == 1
    if has_sink:
        terms.append(b.reshape(head_sink, (num_heads, 1, 1)) if head_sink else b.constant(0, q.dtype))
    k, v = shared_heads(b, keys, num_heads), shared_heads(b, values, num_heads)
    scaling = {"scale": scale, "softcap": softcap}
    result = _zero_unless(b, sees, b.composite(fused_attention, q, k, v, *terms, sink=has_sink, **scaling))
    scores = None
    if qk_output == 1:
        scores = _zero_unless(b, sees, _zero_unless(b, visible, b.composite(fused_scores, q, k, *biases, **scaling)))
    elif qk_output == 2:
        scores = _zero_unless(b, sees, b.composite(fused_weights, q, k, *terms, sink=has_sink, **scaling))
    if sliding_window_cache:
        keys, values = (_slid(b, x, first_kept, last, capacity) for x in (keys, values))
    return [heads_joined(b, result), keys, values, scores and part(b, scores, 3, 0, total)][:output_count]


def _split_heads(b: Builder, query: Var, key: Var | None, value: Var | None, heads: int, groups: int) -> list[Var]:
    """The queries, keys and values, which may come side by side in one tensor."""
    require(heads > 0 and groups > 0, "num_heads and kv_num_heads must be positive")
    require((key is None) == (value is None), "the keys and values must be given together")
    require(all(x.rank == 3 for x in (query, key, value) if x), "expected [batch, position, feature]")
    if key and value:
        require(may_equal(key.shape[1], query.shape[1]), f"expected a key for each query of {query}, got {key}")
        return [by_head(b, query, heads), by_head(b, key, groups), by_head(b, value, groups)]
    packed = by_head(b, query, heads + 2 * groups)
    return [part(b, packed, 1, start, size) for start, size in ((0, heads), (heads, groups), (heads + groups, groups))]


def _normalized(b: Builder, x: Var, weight: Var, epsilon: float) -> Var:
    require_broadcasts_to(weight, x.shape[-1:])
    return b.composite(composites.rms_norm, x, weight, epsilon=epsilon)


def _cache_length(total: Dim, past: Dim, new: Dim) -> Dim:
    """A cache either grows by the new tokens, or is a buffer that already has room for them."""
    if any(isinstance(size, Symbolic) for size in (total, past, new)) or total == past + new:
        return total
    require(new <= total <= past, f"{new} new tokens and a cache of {past} do not make a total length of {total}")
    return past


def _appended(b: Builder, past: Var | None, new: Var, old: Var, room: Dim) -> Var:
    """For each row of the batch: the first `old` entries of `past`, then `new`, then zeros up to `room`."""
    if past is None:
        return new
    length, count = past.shape[2], new.shape[2]
    joined = b.reshape(b.bind("concat", past, new, axis=2), (*new.shape[:2], length + count, new.shape[3]))
    if length == 0:
        return joined
    place = b.bind("iota", size=room)
    among_new = b.apply("min", b.apply("sub", place, old), b.size(count, INT64))
    sources = b.apply("select", b.apply("less", place, old), place, _plus(b, among_new, length))
    return b.bind("gather", padded(b, joined, 2, 0, 1, b.constant(0, new.dtype)), sources, axis=2, batch=1)


def _evicted(b: Builder, count: Var, capacity: Dim, window: int) -> Var:
    """How many of `count` tokens a sliding cache has dropped. When it is full, it drops all but the window at once."""
    fits = isinstance(capacity, Symbolic) or capacity >= window
    require(fits, f"a sliding cache of {capacity} cannot hold a window of {window}")
    block = b.size(capacity - window + 1, INT64)
    return b.apply("mul", b.apply("div", b.apply("max", _plus(b, count, -window), b.size(0, INT64)), block), block)


def _slid(b: Builder, x: Var, first: Var, last: Var, capacity: Dim) -> Var:
    """For each row of the batch: its entries from `first` to `last`, then zeros up to `capacity`."""
    sources = b.apply("add", first, b.bind("iota", size=capacity))
    sources = b.apply("select", b.apply("less", last, sources), b.size(x.shape[2], INT64), sources)
    return b.bind("gather", padded(b, x, 2, 0, 1, b.constant(0, x.dtype)), sources, axis=2, batch=1)


def _visible(b: Builder, shape: Shape, places: Var, last: Var, causal: bool, window: int) -> tuple[Var, Var | None]:
    """Which keys each query sees, and with a window, whether it sees any. One that does not is shown them all."""
    key = positions_along(b, shape, 3)
    query, last = b.reshape(places, (places.shape[0], 1, shape[2], 1)), b.reshape(last, (shape[0], 1, 1, 1))
    newest = b.apply("min", query, last) if causal else last
    not_later = b.apply("less", key, _plus(b, newest, 1))
    if window < 0:
        return not_later, None
    too_old = _plus(b, query, -window)
    sees = b.apply("less", too_old, newest)
    too_old = b.apply("select", sees, too_old, b.size(-1, INT64))
    return b.apply("and", not_later, b.apply("less", too_old, key)), sees


def _bias_over(b: Builder, bias: Var, shape: Shape) -> Var:
    """A bias covers the total length, and a buffer may be longer."""
    require(bias.rank == 4, f"expected a bias with 4 axes, got {bias}")
    missing = shape[3] - bias.shape[3]
    if not isinstance(missing, Symbolic) and missing > 0:
        bias = padded(b, bias, 3, 0, missing, b.constant(0, bias.dtype))
    require_broadcasts_to(bias, shape)
    return bias


def _zero_unless(b: Builder, condition: Var | None, x: Var) -> Var:
    return x if condition is None else b.apply("select", condition, x, b.constant(0, x.dtype))


def _plus(b: Builder, x: Var, amount: Dim) -> Var:
    return b.apply("add", x, b.size(amount, INT64))


def multi_head_attention(
    b: Builder,
    query: Var,
    key: Var | None = None,
    value: Var | None = None,
    bias: Var | None = None,
    key_padding_mask: Var | None = None,
    attention_bias: Var | None = None,
    past_key: Var | None = None,
    past_value: Var | None = None,
    past_sequence_length: Var | None = None,
    cache_indirection: Var | None = None,
    *,
    num_heads: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
    output_count: int,
) -> list[Var | None]:
    require(not (past_sequence_length or cache_indirection), f"a shared buffer is not supported: {_PLAIN_CACHE}")
    require((past_key is None) == (past_value is None), "past_key and past_value must be given together")
    q, k, v = _projections(b, query, key, value, bias, num_heads)
    if past_key and past_value:
        k, v = b.bind("concat", past_key, k, axis=2), b.bind("concat", past_value, v, axis=2)
    shape = (*q.shape[:3], k.shape[2])
    zero, biases = b.constant(0, q.dtype), []
    if attention_bias:
        require_broadcasts_to(attention_bias, shape)
        biases.append(attention_bias)
    if key_padding_mask:
        hidden = b.number(mask_filter_value, q.dtype)
        biases.append(b.apply("select", _unpadded(b, key_padding_mask, shape), zero, hidden))
    if unidirectional and shape[2] != 1:
        old = past_key.shape[2] if past_key else 0
        require(may_equal(old + shape[2], shape[3]), "unidirectional attention needs a new key for each query")
        later = b.apply("less", _plus(b, positions_along(b, shape, 2), old), positions_along(b, shape, 3))
        biases.append(b.apply("select", later, b.constant(-np.inf, q.dtype), zero))
    result = b.composite(fused_attention, q, k, v, *biases, scale=scale)
    return [heads_joined(b, result), k, v, None][:output_count]


def _projections(b: Builder, query: Var, key: Var | None, value: Var | None, bias: Var | None, heads: int) -> list[Var]:
    """The queries, keys and values by head, with their biases. Keys and values that come by head have theirs."""
    require(heads > 0, "num_heads must be positive")
    if key is None:
        parts = _unpacked(b, query, 3)
    elif value is None:
        parts = [query, *_unpacked(b, key, 2)]
    else:
        parts = [query, key, value]
    require(parts[0].rank == 3 and parts[1].rank == parts[2].rank, "the queries, keys and values do not fit together")
    fits = all(x.rank == 3 or (x.rank == 4 and may_equal(x.shape[1], heads)) for x in parts)
    require(fits, f"the keys do not have {heads} heads")
    if bias:
        widths = [x.shape[-1] * (1 if x.rank == 3 else heads) for x in parts]
        require(bias.rank == 1 and may_equal(bias.shape[0], sum(widths)), f"expected {sum(widths)} biases, got {bias}")
        own = [part(b, bias, 0, sum(widths[:at]), width) for at, width in enumerate(widths)]
        parts = [b.apply("add", x, addend) if x.rank == 3 else x for x, addend in zip(parts, own, strict=True)]
    return [by_head(b, x, heads) for x in parts]


def _unpacked(b: Builder, x: Var, count: int) -> list[Var]:
    require(x.rank == 5 and x.shape[3] == count, f"expected [batch, position, head, {count}, feature], got {x}")
    return [b.reshape(part(b, x, 3, at, 1), (*x.shape[:2], x.shape[2] * x.shape[4])) for at in range(count)]


def _unpadded(b: Builder, mask: Var, shape: Shape) -> Var:
    """The mask starts with the number of keys in each row, or has a flag for each key, or for each pair."""
    batch, _, queries, keys = shape
    mask = b.cast(mask, INT64)
    if mask.rank == 1:
        known = may_equal(mask.shape[0], batch) or may_equal(mask.shape[0], 3 * batch + 2)
        require(known, f"expected a length for each of {batch} rows, got {mask}")
        return b.apply("less", positions_along(b, shape, 3), b.reshape(part(b, mask, 0, 0, batch), (batch, 1, 1, 1)))
    wanted = (batch, keys) if mask.rank == 2 else (batch, queries, keys)
    fits = mask.rank == len(wanted) and all(map(may_equal, mask.shape, wanted))
    require(fits, f"expected a mask of shape {list(wanted)}, got {mask}")
    return b.apply("less", b.size(0, INT64), b.reshape(mask, (batch, 1, 1 if mask.rank == 2 else queries, keys)))
