"""Composites: operators with several rounding steps, defined by bodies in primitives.

A body is generic in its float type. `lower` runs it in the accumulator format and rounds the result once
to the node's format. All of them work along the last axis.
"""

from __future__ import annotations

from nnbounds.ir.builder import Builder
from nnbounds.ir.program import Var


def mean(b: Builder, x: Var) -> Var:
    return b.apply("div", b.bind("sum", x), b.size(x.shape[-1], x.dtype))


def softmax(b: Builder, x: Var) -> Var:
    weights = b.bind("exp", b.bind("sub", x, b.bind("reduce_max", x)))
    return b.bind("div", weights, b.bind("sum", weights))


def rms_norm(b: Builder, x: Var, scale: Var, *, epsilon: float) -> Var:
    mean_square = mean(b, b.bind("mul", x, x))
    deviation = b.bind("sqrt", b.apply("add", mean_square, b.number(epsilon, x.dtype)))
    return b.apply("mul", b.bind("div", x, deviation), scale)


def layer_norm(b: Builder, x: Var, scale: Var, bias: Var | None = None, *, epsilon: float) -> Var:
    scaled = rms_norm(b, b.bind("sub", x, mean(b, x)), scale, epsilon=epsilon)
    return scaled if bias is None else b.apply("add", scaled, bias)
