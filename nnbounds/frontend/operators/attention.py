"""Attention and RotaryEmbedding. Each result is one composite; heads, caches and masks are arranged round it."""

from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.operators.axes import merge_from, part
from nnbounds.frontend.operators.movement import require_broadcasts_to
from nnbounds.frontend.operators.padding import padded
from nnbounds.frontend.tensors import DTYPES, type_name
from nnbounds.ir import attention as composites
from nnbounds.ir.builder import Builder
from nnbounds.ir.dims import Dim, Shape, Symbolic, may_equal
from nnbounds.ir.primitives import require
from nnbounds.ir.program import BOOL, INT64, Var
from nnbounds.semantics.formats import FLOAT64, is_float

_SWAP_HEADS = (0, 2, 1, 3)


def attention(
    b: FoldingBuilder,
    queries: Var,
    keys: Var,
    values: Var,
    mask: Var | None = None,
    past_key: Var | None = None,
    past_value: Var | None = None,
    key_counts: Var | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    output_count: int,
) -> list[Var]:
    require(queries.rank == keys.rank == values.rank, "the queries, keys and values have different ranks")
    require((past_key is None) == (past_value is None), "past_key and past_value must be given together")
    require(past_key is None or key_counts is None, "nonpad_kv_seqlen cannot be given with a past")
    require(min(left_window_size, right_window_size) >= -1, "a window size is under -1")
    require(scale is None or scale >= 0, "the scale must not be negative")
    require(qk_matmul_output_mode in range(4), "qk_matmul_output_mode must be 0, 1, 2 or 3")
    q = by_head(b, queries, q_num_heads)
    keys, values = by_head(b, keys, kv_num_heads), by_head(b, values, kv_num_heads)
    offset = b.size(0, INT64)
    if past_key is not None and past_value is not None:
        keys, values = b.bind("concat", past_key, keys, axis=2), b.bind("concat", past_value, values, axis=2)
        offset = b.size(past_key.shape[2], INT64)
    if key_counts is not None:
        key_counts = b.reshape(key_counts, (q.shape[0], 1, 1, 1))
        offset = b.apply("sub", key_counts, b.size(q.shape[2], INT64))
    shape = (*q.shape[:3], keys.shape[2])
    allowed = _visible(b, shape, offset, key_counts, left_window_size, 0 if is_causal else right_window_size)
    bias = _bias(b, shape, q.dtype, mask, allowed)
    k, v = shared_heads(b, keys, q.shape[1]), shared_heads(b, values, q.shape[1])
    for count, x in ((q_num_heads, q), (kv_num_heads, keys)):
        if count is not None and not may_equal(count, x.shape[1]):
            b.warn(f"an attribute says {count} heads where the operand has {x.shape[1]}, which are used")
    if softcap < 0:
        b.warn("the softcap is negative: ONNX's definition applies it, but its reference and onnxruntime do not")
    if mask is not None and mask.dtype != BOOL:
        _warn_of_lowest_rows(b, *bias)
    softcap = max(softcap, 0.0) if b.first_reading else softcap
    scoring: dict[str, Any] = {"scale": scale, "softcap": softcap, "staged": not b.first_reading}
    options = scoring | {"precision": _precision(b, softmax_precision, q.dtype)}
    result = b.composite(composites.attention, q, k, v, *bias, **options)
    results = [result if queries.rank == 4 else heads_joined(b, result), keys, values]
    if output_count > 3 and qk_matmul_output_mode == 3:
        results.append(b.composite(composites.attention_weights, q, k, *bias, **options))
    elif output_count > 3:
        added, cap = bias if qk_matmul_output_mode == 2 else [], softcap if qk_matmul_output_mode else 0.0
        results.append(b.composite(composites.attention_scores, q, k, *added, **scoring | {"softcap": cap}))
    return results[:output_count]


def _warn_of_lowest_rows(b: FoldingBuilder, bias: Var) -> None:
    if bias.shape[-1] != 0:
        lowest = b.apply("equal", b.bind("reduce_max", bias), b.largest(bias.dtype, -1))
        b.warn(
            "where the mask hides a whole row with the type's lowest number, ONNX takes the softmax of that row, "
            "but onnxruntime gives zeros",
            where=lowest,
        )


def by_head(b: Builder, x: Var, heads: int | None) -> Var:
    require(is_float(x.dtype) and x.rank in (3, 4), f"expected floats with 3 or 4 axes, got {x}")
    if x.rank == 4:
        return x
    count = heads or 0
    require(count > 0, f"{x} needs a number of heads")
    return b.transpose(b.reshape(x, (*x.shape[:2], count, x.shape[2] // count)), _SWAP_HEADS)


def heads_joined(b: Builder, x: Var) -> Var:
    return merge_from(b, b.transpose(x, _SWAP_HEADS), 2)


def shared_heads(b: Builder, x: Var, heads: Dim) -> Var:
    """Each key or value head, repeated for the query heads of its group."""
    batch, groups, *rest = x.shape
    if groups == heads:
        return x
    require(groups != 0 and int(heads) % int(groups) == 0, f"{heads} query heads cannot share {groups} key heads")
    repeated = b.broadcast(b.reshape(x, (batch, groups, 1, *rest)), (batch, groups, heads // groups, *rest))
    return b.reshape(repeated, (batch, heads, *rest))


def _visible(b: Builder, shape: Shape, offset: Var, key_counts: Var | None, left: int, right: int) -> list[Var]:
    """The conditions for a query to see a key. A window of −1 is open on that side."""
    query = b.apply("add", b.reshape(b.bind("iota", size=shape[2]), (shape[2], 1)), offset)
    key = b.bind("iota", size=shape[3])
    conditions = [] if key_counts is None else [b.apply("less", key, key_counts)]
    for window, later, earlier in ((left, query, key), (right, key, query)):
        if window >= 0:
            conditions.append(b.bind("not", b.apply("less", b.size(window, INT64), b.apply("sub", later, earlier))))
    return conditions


def _bias(b: Builder, shape: Shape, dtype: np.dtype, mask: Var | None, allowed: list[Var]) -> list[Var]:
    """What is added to the scores, if anything: the float mask, and minus infinity where a key is hidden."""
    if mask is None and not allowed:
        return []
    bias, hidden = b.constant(0, dtype), b.constant(-np.inf, dtype)
    if mask is not None:
        require(mask.rank > 0, "the mask is a scalar")
        mask = mask if mask.dtype == BOOL else b.cast(mask, dtype)
        missing = shape[3] - mask.shape[-1]
        if not isinstance(missing, Symbolic) and missing > 0:
            mask = padded(b, mask, mask.rank - 1, 0, missing, b.constant(False) if mask.dtype == BOOL else hidden)
        require_broadcasts_to(mask, shape)
        allowed, bias = ([*allowed, mask], bias) if mask.dtype == BOOL else (allowed, mask)
    if allowed:
        bias = b.apply("select", reduce(lambda x, y: b.apply("and", x, y), allowed), bias, hidden)
    return [bias]


def _precision(b: FoldingBuilder, code: int | None, dtype: np.dtype) -> np.dtype | None:
    """None is the accumulator."""
    if code is None:
        return None
    if b.first_reading and (DTYPES.get(code) == dtype or (code == TensorProto.FLOAT and dtype != FLOAT64.dtype)):
        return None
    require(code in DTYPES and is_float(DTYPES[code]), f"softmax_precision {type_name(code)} is not supported")
    return DTYPES[code]


def rotary_embedding(
    b: Builder,
    x: Var,
    cos: Var,
    sin: Var,
    positions: Var | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Var:
    heads = by_head(b, x, num_heads)
    features = int(heads.shape[3])
    turned = rotary_embedding_dim or features
    require(0 < turned <= features and turned % 2 == 0, f"cannot rotate {turned} of {features} features in pairs")
    half, angles = turned // 2, []
    for table in (cos, sin):
        table = table if positions is None else b.bind("gather", table, positions, axis=0, batch=0)
        fits = table.rank == 3 and may_equal(table.shape[2], half)
        require(fits, f"expected {half} angles for each position, got {table}")
        require_broadcasts_to(table, (heads.shape[0], heads.shape[2], half))
        angles.append(b.reshape(table, (table.shape[0], 1, table.shape[1], half, *[1] * bool(interleaved))))
    if interleaved:
        pairs = b.reshape(part(b, heads, 3, 0, turned), (*heads.shape[:3], half, 2))
        rotated = b.composite(composites.rotate, part(b, pairs, 4, 0, 1), part(b, pairs, 4, 1, 1), *angles, axis=4)
    else:
        halves = part(b, heads, 3, 0, half), part(b, heads, 3, half, half)
        rotated = b.composite(composites.rotate, *halves, *angles, axis=3)
    result = merge_from(b, rotated, 3)
    if turned < features:
        result = b.bind("concat", result, part(b, heads, 3, turned, features - turned), axis=3)
    return result if x.rank == 4 else heads_joined(b, result)
