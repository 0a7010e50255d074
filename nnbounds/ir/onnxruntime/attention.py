"""ONNX's Attention and onnxruntime's own, which scale the product and not its operands; and RotaryEmbedding."""

import math

import numpy as np

from nnbounds.ir.onnxruntime.functions import softmax
from nnbounds.ir.onnxruntime.products import Layout, product
from nnbounds.ir.onnxruntime.steps import Steps, no_rule
from nnbounds.ir.program import Var


def attention(
    s: Steps,
    queries: Var,
    keys: Var,
    values: Var,
    bias: Var | None = None,
    *,
    scale: float | None,
    softcap: float,
    precision: np.dtype | None,
    guarded: bool = True,
) -> Var:
    """If `guarded`, a row whose bias is all minus infinity has weights of 0."""
    if softcap or precision not in (None, queries.dtype):
        raise no_rule(s.source, "Attention with a softcap or a softmax_precision")
    if guarded and values.sizes[-1] == 1 and math.prod(queries.sizes[1:-2]) > 1:  # the kernel depends on their stride
        raise no_rule(s.source, "Attention with several heads of one feature")
    root = math.sqrt(queries.sizes[-1])  # onnxruntime's own operator, which has no guard, takes it in float32
    alpha = 1 / (root if guarded else float(np.float32(root))) if scale is None else scale
    layout = Layout(right_transposed=True)
    if bias is None:
        return product(s, softmax(s, product(s, queries, s.swapped(keys), layout, alpha)), values, Layout())
    if s.variant.late_bias and not guarded:
        scores = s.step("add", product(s, queries, s.swapped(keys), layout, alpha), bias)
        return product(s, softmax(s, scores), values, Layout())
    # The product starts from the bias. Its infinities are added apart, so that they are known as masks.
    hidden = s.step("equal", bias, -np.inf)
    scores = product(s, queries, s.swapped(keys), layout, alpha, s.choose(hidden, 0, bias))
    scores = s.step("add", scores, s.choose(hidden, bias, 0))
    if guarded:
        blind = s.step("equal", s.bind("reduce_max", bias), -np.inf)
        weights = s.choose(blind, 0, softmax(s, s.choose(blind, 0, scores)))
    else:
        weights = softmax(s, scores)
    return product(s, weights, values, Layout())


def rotate(s: Steps, x: Var, y: Var, cos: Var, sin: Var, *, axis: int) -> Var:
    """One product of each pair is fused: that of x, but on Arm's whole vectors that of y. Axis 3 counts the pairs."""
    pairs, interleaved = x.sizes[3], axis == 4
    if interleaved and pairs % 8 and not s.on_arm:
        raise no_rule(s.source, "interleaved RotaryEmbedding of other than whole vectors")
    coordinates = []
    for by_x, by_y in ((cos, s.bind("neg", sin)), (sin, cos)):
        coordinate = s.step("fma", x, by_x, s.step("mul", y, by_y))
        if s.on_arm:
            in_vector = s.constant((np.arange(pairs) < pairs - pairs % 4).reshape(pairs, *[1] * interleaved))
            coordinate = s.choose(in_vector, s.step("fma", y, by_y, s.step("mul", x, by_x)), coordinate)
        coordinates.append(coordinate)
    return s.joined(coordinates, axis)
