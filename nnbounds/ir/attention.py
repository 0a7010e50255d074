"""The composites of attention. Tensors are laid out as [batch, head, position, feature]."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnbounds.ir.builder import Builder
from nnbounds.ir.composites import softmax
from nnbounds.ir.program import Var
from nnbounds.semantics.formats import FLOAT32


def _holder(b: Builder, staged: bool) -> Callable[[Var], Var]:
    """ONNX's Attention is `staged`: it holds the result of each step in the node's format."""
    return b.stored if staged else lambda x: x


def default_scale(b: Builder, queries: Var) -> Var:
    """1/√features."""
    return b.bind("div", b.constant(1, queries.dtype), b.bind("sqrt", b.size(queries.shape[-1], queries.dtype)))


def attention_scores(
    b: Builder,
    queries: Var,
    keys: Var,
    bias: Var | None = None,
    *,
    scale: float | None,
    softcap: float,
    staged: bool = False,
) -> Var:
    """As ONNX defines them: each operand is scaled by √scale before the product. None is 1/√features."""
    dtype, held = queries.dtype, _holder(b, staged)
    factor = default_scale(b, queries) if scale is None else b.number(scale, dtype)
    root = held(b.bind("sqrt", factor))
    queries, keys = (held(b.apply("mul", x, root)) for x in (queries, keys))
    scores = held(b.bind("matmul", queries, b.transpose(keys, (0, 1, 3, 2))))
    if softcap:
        scores = held(b.bind("tanh", held(b.apply("div", scores, held(b.number(softcap, dtype))))))
        scores = scores if softcap == 1 else held(b.apply("mul", scores, held(b.number(softcap, dtype))))
    return scores if bias is None else b.apply("add", scores, bias)


def attention_weights(
    b: Builder,
    queries: Var,
    keys: Var,
    bias: Var | None = None,
    *,
    scale: float | None,
    softcap: float,
    precision: np.dtype | None,
    staged: bool = False,
    guarded: bool = True,
) -> Var:
    """If `guarded`, a row whose bias is all minus infinity has weights of 0. `precision` is a type for the softmax."""
    dtype, held = queries.dtype, _holder(b, staged)

    def normalized(scores: Var) -> Var:
        scores = b.cast(scores if bias is None else held(scores), precision or dtype)
        if staged and precision is not None and precision.itemsize < FLOAT32.dtype.itemsize:
            return held(b.cast(b.cast(softmax(b, b.cast(scores, FLOAT32.dtype)), precision), dtype))
        return held(b.cast(softmax(b, scores), dtype))

    scores = attention_scores(b, queries, keys, bias, scale=scale, softcap=softcap, staged=staged)
    if bias is None or not guarded:
        return normalized(scores)
    blind, zero = b.apply("equal", b.bind("reduce_max", bias), b.constant(-np.inf, dtype)), b.constant(0, dtype)
    return b.apply("select", blind, zero, normalized(b.apply("select", blind, zero, scores)))


def attention(b: Builder, queries: Var, keys: Var, values: Var, bias: Var | None = None, **options: Any) -> Var:
    weights = attention_weights(b, queries, keys, bias, **options)
    return b.bind("matmul", weights, b.cast(values, weights.dtype))


def rotate(b: Builder, x: Var, y: Var, cos: Var, sin: Var, *, axis: int) -> Var:
    """The points (x, y) turned by an angle, with the two coordinates joined along `axis`."""
    first = b.bind("sub", b.apply("mul", cos, x), b.apply("mul", sin, y))
    second = b.bind("add", b.apply("mul", sin, x), b.apply("mul", cos, y))
    return b.bind("concat", first, second, axis=axis)
