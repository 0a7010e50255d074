"""The composites of attention. Tensors are laid out as [batch, head, position, feature]."""

from typing import Any

import numpy as np

from nnbounds.ir.builder import Builder
from nnbounds.ir.composites import scaled, softmax
from nnbounds.ir.program import Var


def attention_scores(
    b: Builder, queries: Var, keys: Var, bias: Var | None = None, *, scale: float | None, softcap: float
) -> Var:
    """As ONNX defines them: each operand is scaled by √scale before the product. None is 1/√features."""
    dtype = queries.dtype
    if scale is None:
        factor = b.bind("div", b.constant(1, dtype), b.bind("sqrt", b.size(queries.shape[-1], dtype)))
    else:
        factor = b.number(scale, dtype)
    root = b.bind("sqrt", factor)
    scores = b.bind("matmul", b.apply("mul", queries, root), b.transpose(b.apply("mul", keys, root), (0, 1, 3, 2)))
    if softcap > 0:
        scores = scaled(b, b.bind("tanh", b.apply("div", scores, b.number(softcap, dtype))), softcap)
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
) -> Var:
    """A row whose bias is all minus infinity has weights of 0. `precision` is a type for the softmax alone."""
    dtype = queries.dtype

    def normalized(scores: Var) -> Var:
        return b.cast(softmax(b, b.cast(scores, dtype if precision is None else precision)), dtype)

    scores = attention_scores(b, queries, keys, bias, scale=scale, softcap=softcap)
    if bias is None:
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
