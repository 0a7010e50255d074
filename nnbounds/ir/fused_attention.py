"""The composites of onnxruntime's own attention operators. Tensors are laid out as [batch, head, position, feature].

Unlike ONNX's Attention they scale after the product, and a row whose bias is all minus infinity is NaN.
"""

from nnbounds.ir.attention import default_scale
from nnbounds.ir.builder import Builder
from nnbounds.ir.composites import scaled, softmax
from nnbounds.ir.program import Var


def fused_scores(b: Builder, queries: Var, keys: Var, *biases: Var, scale: float, softcap: float) -> Var:
    """A scale of 0 stands for 1/√features, and a softcap of 0 for none."""
    dtype = queries.dtype
    products = b.bind("matmul", queries, b.transpose(keys, (0, 1, 3, 2)))
    scores = b.apply("mul", products, default_scale(b, queries)) if scale == 0 else scaled(b, products, scale)
    if softcap > 0:
        scores = scaled(b, b.bind("tanh", b.apply("div", scores, b.number(softcap, dtype))), softcap)
    for bias in biases:
        scores = b.apply("add", scores, bias)
    return scores


def fused_weights(b: Builder, queries: Var, keys: Var, *terms: Var, sink: bool, scale: float, softcap: float) -> Var:
    """`terms` are biases. With `sink`, the last is instead a score that takes its share and has no value."""
    if not sink:
        return softmax(b, fused_scores(b, queries, keys, *terms, scale=scale, softcap=softcap))
    scores = fused_scores(b, queries, keys, *terms[:-1], scale=scale, softcap=softcap)
    weights = softmax(b, b.bind("concat", scores, b.broadcast(terms[-1], (*scores.shape[:3], 1)), axis=3))
    return b.bind("slice", weights, axis=3, start=0, step=1, size=scores.shape[3])


def fused_attention(
    b: Builder, queries: Var, keys: Var, values: Var, *terms: Var, scale: float, softcap: float = 0, sink: bool = False
) -> Var:
    return b.bind("matmul", fused_weights(b, queries, keys, *terms, sink=sink, scale=scale, softcap=softcap), values)
