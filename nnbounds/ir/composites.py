"""Composites: operators with several rounding steps, defined by bodies in primitives.

A body is generic in its float type. `lower` runs it in the accumulator format and rounds the result once
to the node's format. Those that reduce work along the last axis.
"""

from __future__ import annotations

from nnbounds.ir.builder import Builder
from nnbounds.ir.program import Var


def mean(b: Builder, x: Var) -> Var:
    return b.apply("div", b.bind("sum", x), b.size(x.shape[-1], x.dtype))


def softmax(b: Builder, x: Var) -> Var:
    weights = b.bind("exp", b.bind("sub", x, b.bind("reduce_max", x)))
    return b.bind("div", weights, b.bind("sum", weights))


def _root_mean_square(b: Builder, x: Var, epsilon: float) -> Var:
    mean_square = mean(b, b.bind("mul", x, x))
    return b.bind("sqrt", b.apply("add", mean_square, b.number(epsilon, x.dtype)))


def rms_norm(b: Builder, x: Var, scale: Var, *, epsilon: float) -> Var:
    return b.apply("mul", b.bind("div", x, _root_mean_square(b, x, epsilon)), scale)


def layer_norm(b: Builder, x: Var, scale: Var, bias: Var | None = None, *, epsilon: float) -> Var:
    scaled = rms_norm(b, b.bind("sub", x, mean(b, x)), scale, epsilon=epsilon)
    return scaled if bias is None else b.apply("add", scaled, bias)


def inverse_deviation(b: Builder, x: Var, *, epsilon: float) -> Var:
    """The reciprocal of what `layer_norm` divides by."""
    deviation = _root_mean_square(b, b.bind("sub", x, mean(b, x)), epsilon)
    return b.apply("div", b.number(1, x.dtype), deviation)


def gemm(b: Builder, x: Var, y: Var, bias: Var | None = None, *, alpha: float, beta: float) -> Var:
    """alpha × (x @ y) + beta × bias: the scale and the bias come after the chain of products."""
    product = _scaled(b, b.apply("matmul", x, y), alpha)
    return product if bias is None else b.apply("add", product, _scaled(b, bias, beta))


def _scaled(b: Builder, x: Var, factor: float) -> Var:
    return x if factor == 1 else b.apply("mul", x, b.number(factor, x.dtype))


def progression(b: Builder, indices: Var, start: Var, delta: Var) -> Var:
    return b.apply("add", start, b.apply("mul", b.cast(indices, delta.dtype), delta))
