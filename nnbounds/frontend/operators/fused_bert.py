"""The attention and embedding nodes that onnxruntime's transformer optimiser writes for BERT."""

import numpy as np

from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.operators.activations import on_floats
from nnbounds.frontend.operators.attention import by_head, heads_joined
from nnbounds.frontend.operators.axes import part
from nnbounds.frontend.operators.fused import SKIP_EPSILON, fitted, skip_norm
from nnbounds.frontend.operators.movement import require_broadcasts_to
from nnbounds.frontend.operators.products import gemm
from nnbounds.frontend.operators.windows import Sizes
from nnbounds.ir import composites
from nnbounds.ir.attention import attention
from nnbounds.ir.builder import Builder
from nnbounds.ir.dims import may_equal
from nnbounds.ir.primitives import IllTyped, require
from nnbounds.ir.program import Var

_INT32 = np.dtype(np.int32)


def projected_attention(
    b: FoldingBuilder,
    x: Var,
    weights: Var,
    bias: Var | None = None,
    mask: Var | None = None,
    past: Var | None = None,
    attention_bias: Var | None = None,
    *,
    num_heads: int = 0,
    mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: Sizes = (),
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Var:
    """A Gemm gives the queries, keys and values, which round to the node's format. Attention follows.

    Unlike ONNX's, it has no guard: a row that is masked throughout by minus infinity gives NaN.
    """
    require(past is None and not unidirectional, "a past or unidirectional attention is not supported")
    require(mask is None or attention_bias is None, "a mask together with an attention_bias is not supported")
    require(x.rank == 3, f"expected [batch, position, feature], got {x}")
    projected = gemm(b, x, weights, bias)
    return attention_of_projection(
        b, projected, mask, attention_bias, num_heads, mask_filter_value, qkv_hidden_sizes, scale
    )


def attention_of_projection(
    b: FoldingBuilder,
    projected: Var,
    mask: Var | None,
    attention_bias: Var | None,
    num_heads: int,
    mask_filter_value: float,
    qkv_hidden_sizes: Sizes,
    scale: float,
) -> Var:
    """`projected` has the queries, keys and values side by side."""
    width = int(projected.shape[2])
    sizes = qkv_hidden_sizes or (width // 3,) * 3
    require(len(sizes) == 3 and sum(sizes) == width, f"cannot split {projected} into queries, keys and values")
    q, k, v = (part(b, projected, 2, sum(sizes[:at]), size) for at, size in enumerate(sizes))
    if mask is not None:
        hidden = b.number(mask_filter_value, q.dtype)
        attention_bias = b.apply("select", _visible_keys(b, q, mask), b.constant(0, q.dtype), hidden)
    require(scale >= 0, "the scale must not be negative")
    q, k, v = (by_head(b, operand, num_heads) for operand in (q, k, v))
    added = [] if attention_bias is None else [attention_bias]
    for bias in added:
        require_broadcasts_to(bias, (*q.shape[:3], k.shape[2]))
    options = {"scale": scale or None, "softcap": 0.0, "precision": None, "guarded": b.first_reading}
    return heads_joined(b, b.composite(attention, q, k, v, *added, **options))


def _visible_keys(b: Builder, x: Var, mask: Var) -> Var:
    """The mask holds the length of each row, or a flag for each key."""
    batch, length = x.shape[:2]
    known = mask.rank in (1, 2) and all(map(may_equal, mask.shape, x.shape))
    require(known, f"expected a mask of shape [batch] or [batch, position], got {mask}")
    if mask.rank == 1:
        return b.apply("less", b.cast(b.bind("iota", size=length), mask.dtype), b.reshape(mask, (batch, 1, 1, 1)))
    return b.apply("less", b.constant(0, mask.dtype), b.reshape(mask, (batch, 1, 1, length)))


def embed_layer_normalization(
    b: Builder,
    ids: Var,
    segment_ids: Var | None = None,
    words: Var | None = None,
    positions: Var | None = None,
    segments: Var | None = None,
    gamma: Var | None = None,
    beta: Var | None = None,
    mask: Var | None = None,
    position_ids: Var | None = None,
    *,
    epsilon: float = SKIP_EPSILON,
    mask_index_type: int = 1,
    output_count: int,
) -> list[Var]:
    """The norm of the word, position and segment embeddings; each row's count of tokens; the embeddings' sum."""
    if words is None or positions is None or gamma is None or beta is None:
        raise IllTyped("the word and position embeddings, gamma and beta are needed")
    require(ids.rank == 2, f"expected ids of shape [batch, position], got {ids}")
    require((segment_ids is None) == (segments is None), "segment ids and their embedding must be given together")
    lookups = ((words, ids), (positions, position_ids or b.bind("iota", size=ids.shape[1])), (segments, segment_ids))
    rows = [b.bind("gather", table, at, axis=0, batch=0) for table, at in lookups if table and at]
    terms, affine = fitted(rows[0], *rows), fitted(rows[0], gamma, beta)
    result = on_floats(b, skip_norm, *terms, *affine, terms=len(terms), centred=True, epsilon=epsilon)
    flags = b.broadcast(mask or b.constant(0, _INT32), ids.shape)
    counts = b.bind("sum", b.cast(b.apply("equal", flags, b.constant(1, flags.dtype)), _INT32))
    return [result, b.reshape(counts, ids.shape[:1]), b.composite(composites.total, *terms)][:output_count]
