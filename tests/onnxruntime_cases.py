"""Small models of many shapes, with feeds, for each of onnxruntime's kernels that has a rule."""

from itertools import product

import numpy as np

from tests.onnx_models import Fed, ModelBuilder, single_node

MICROSOFT = {"domain": "com.microsoft"}
LENGTHS = (1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 20, 23, 24, 31, 33, 48, 50, 131)
EDGES = np.float32(
    [0, 1e-45, 1e-38, 1e-20, 0.921875, 0.9218751, 3.925, 9, 17, 18, 87.4, 88.7, 103, 103.97, 104, 1e20, 3e38]
)


def normal(*shape, scale=1.0):
    return (np.random.default_rng(shape).standard_normal(shape) * scale).astype(np.float32)


def other(*shape):
    return np.random.default_rng((*shape, 1)).standard_normal(shape).astype(np.float32)


def spread(count):
    """Of every size that matters to a function, with the ends of its pieces."""
    return np.concatenate(
        [*(normal(count + at, scale=scale) for at, scale in enumerate((0.1, 1, 4, 40))), EDGES, -EDGES]
    )


def matmul():
    sizes = [(1, 1, 1), (1, 7, 5), (1, 1030, 3), (3, 300, 1), (7, 21, 1), (2, 129, 130), (5, 520, 70), (3, 600, 64)]
    for (m, k, n), fed in product([*sizes, (2, 1100, 17), (2, 1100, 16), (4, 260, 260), (9, 32, 9)], (False, True)):
        y = other(k, n)
        yield single_node("MatMul", Fed(normal(m, k)), Fed(y) if fed else y)
    for left, right in [((2, 1, 11), (11, 3)), ((2, 1, 11), (2, 11, 3)), ((2, 3, 19), (2, 19, 1)), ((2, 3, 19), (19,))]:
        yield single_node("MatMul", Fed(normal(*left)), Fed(other(*right)))
    for left, right in [((19,), (2, 19, 3)), ((19,), (19,)), ((2, 300), (2, 300, 200)), ((2, 1, 11), (1, 11, 3))]:
        yield single_node("MatMul", Fed(normal(*left)), Fed(other(*right)))
        yield single_node("MatMul", Fed(normal(*left)), other(*right))


def _operands(m, k, n, turn_a, turn_b, batch=()):
    return normal(*batch, *((k, m) if turn_a else (m, k))), other(*batch, *((n, k) if turn_b else (k, n)))


def gemm():
    sizes = [(1, 21, 7), (7, 21, 1), (3, 300, 5)]
    for size, turn_a, turn_b, fed, scaled in product(sizes, (0, 1), (0, 1), (False, True), (False, True)):
        x, y = _operands(*size, turn_a, turn_b)
        factors = {"alpha": 0.3, "beta": 1.7} if scaled else {}
        yield single_node("Gemm", Fed(x), Fed(y) if fed else y, other(size[2]), transA=turn_a, transB=turn_b, **factors)


def fused_matmul():
    for size, turn_a, turn_b, alpha in product([(1, 21, 7), (7, 21, 1), (3, 300, 70)], (0, 1), (0, 1), (1.0, 0.3)):
        x, y = _operands(*size, turn_a, turn_b, (2,))
        yield single_node("FusedMatMul", Fed(x), Fed(y), transA=turn_a, transB=turn_b, alpha=alpha, **MICROSOFT)


def softmax():
    for length in LENGTHS:
        x = normal(6, length) * np.float32([[1], [3], [10], [50], [1], [1]])
        x[4, 1::2], x[5, 1::3] = -np.inf, np.finfo(np.float32).min
        yield single_node("Softmax", Fed(x))
    yield single_node("Softmax", Fed(normal(3, 20, 2)), axis=1)
    yield single_node("Softmax", Fed(normal(3, 5, 4)), axis=1, opset=11)
    yield single_node("Softmax", Fed(np.float32([[3e38, -3e38, 0, 3e38], [0, -87.5, -88.5, -103.5], [-np.inf] * 4])))


def functions():
    for op_type in ("Exp", "Erf", "Tanh", "Sigmoid", "Sqrt", "Reciprocal"):
        yield single_node(op_type, Fed(spread(500)))
        yield from (single_node(op_type, Fed(normal(length, scale=2))) for length in (1, 3, 7))


def sigmoid_tails():
    x = Fed(np.concatenate([np.linspace(13, 19, 3001), np.linspace(-13, -19, 3003)], dtype=np.float32))
    yield single_node("Sigmoid", x)
    yield single_node("QuickGelu", x, alpha=1.0, **MICROSOFT)


def logarithm():
    yield single_node("Log", Fed(spread(500)))
    yield single_node("Log", Fed(np.exp(normal(8, 100, scale=20))))


def waves():
    for op_type, scale in product(("Sin", "Cos"), (1e-3, 1, 30, 3000)):
        yield single_node(op_type, Fed(normal(8, 100, scale=scale)))


def powers():
    yield from (single_node("Pow", Fed(spread(50)), np.float32(exponent)) for exponent in (2, 3))


def activations():
    for x in (spread(500), normal(3, 7, scale=2), normal(2, 33, scale=2)):
        yield from (single_node("Gelu", Fed(x), approximate=how, opset=20) for how in ("none", "tanh"))
        yield from (single_node(op_type, Fed(x), **MICROSOFT) for op_type in ("Gelu", "FastGelu", "QuickGelu"))
        yield from (
            single_node(op_type, Fed(x), other(x.shape[-1]), **MICROSOFT) for op_type in ("BiasGelu", "FastGelu")
        )
        yield single_node("QuickGelu", Fed(x), alpha=1.0, **MICROSOFT)


def norms():
    for length in LENGTHS:
        x, scale, bias = Fed(normal(40, length) + 0.5), other(length), normal(length)
        yield single_node("LayerNormalization", x, scale, bias)
        yield single_node("LayerNormalization", x, scale)
    yield single_node("LayerNormalization", Fed(normal(2, 3, 7)), other(3, 7), normal(3, 7), axis=1)


def rms_norms():
    for length in (*LENGTHS, 26, 27):
        yield single_node("SimplifiedLayerNormalization", Fed(normal(40, length)), other(length), opset=13)


def skip_norms():
    for length in (1, 6, 7, 16, 33):
        x, skip, scale = Fed(normal(2, 20, length) + 0.5), Fed(other(2, 20, length)), other(length)
        yield single_node("SkipLayerNormalization", x, skip, scale, normal(length), scale / 3, **MICROSOFT)
        yield single_node("SkipLayerNormalization", x, skip, scale, **MICROSOFT)
        yield single_node("SkipSimplifiedLayerNormalization", x, skip, scale, **MICROSOFT)


def reductions():
    for op_type, length in product(("ReduceSum", "ReduceMean"), LENGTHS):
        yield single_node(op_type, Fed(normal(6, length)), [-1])
    shapes = [(3, 9, 14), (1, 23, 5), (20, 1, 300), (2, 19, 1), (2, 3, 5, 11)]
    for op_type, shape, axes in product(("ReduceSum", "ReduceMean"), shapes, ([0], [1], [0, 2], [1, 2], [0, 1, 2])):
        yield single_node(op_type, Fed(normal(*shape)), axes)


def attention():
    for queries, keys, width in [(1, 1, 8), (1, 21, 12), (9, 9, 12), (5, 300, 24)]:
        operands = [Fed(normal(2, 4, queries, width)), Fed(other(2, 2, keys, width)), Fed(normal(2, 2, keys, 7))]
        yield single_node("Attention", *operands, opset=23)
        yield single_node("Attention", *operands, opset=23, is_causal=int(queries == keys), scale=0.3)
        yield single_node("Attention", *operands, Fed(other(queries, keys)), opset=23)
        yield single_node("Attention", *operands, Fed(other(queries, keys) > -1), opset=23)


def rotations():
    for pairs, interleaved in [(3, 0), (13, 0), (32, 0), (16, 1)]:
        operands = Fed(normal(1, 2, 9, 2 * pairs)), Fed(other(1, 9, pairs)), Fed(normal(1, 9, pairs))
        yield single_node("RotaryEmbedding", *operands, opset=23, interleaved=interleaved)


def plain_steps():
    x, y = Fed(normal(3, 13)), Fed(other(3, 13))
    yield from (single_node(op_type, x, y) for op_type in ("Add", "Sub", "Mul", "Div", "PRelu"))
    yield single_node("Sum", x, y, normal(13))
    yield single_node("CumSum", x, np.int64(1))
    yield single_node("LeakyRelu", x, alpha=0.3)


def attention_bias():
    operands = Fed(normal(2, 5, 12)), other(12, 36) / 4, other(36), None, None, Fed(other(2, 2, 5, 5))
    yield single_node("Attention", *operands, num_heads=2, **MICROSOFT)


def bert_operators():
    for length, width in [(1, 24), (9, 300)]:
        x, weights, bias = Fed(normal(2, length, width)), other(width, 72) / 8, other(72)
        yield single_node("Attention", x, weights, bias, num_heads=1, **MICROSOFT)
        yield single_node("Attention", x, weights, bias, Fed(np.int32([length, 1])), num_heads=2, **MICROSOFT)
    for width in (3, 24, 30):
        ids, tables = Fed(np.int32([range(20)])), [normal(20, width), other(20, width), other(2, width)]
        operands = ids, Fed(ids.value % 2), *tables, other(width), normal(width)
        yield single_node("EmbedLayerNormalization", *operands, outputs=2, **MICROSOFT)


def convolutions():
    for channels, filters, length, stride in [(5, 8, 20, 1), (80, 16, 300, 1), (100, 70, 41, 2), (90, 4, 50, 1)]:
        weights = other(filters, channels, 3), other(filters)
        yield single_node("Conv", Fed(normal(1, channels, length)), *weights, pads=[1, 1], strides=[stride])
    for size, patch, filters in [(16, 4, 24), (48, 16, 32)]:
        weights = other(filters, 3, patch, patch), other(filters)
        yield single_node("Conv", Fed(normal(2, 3, size, size)), *weights, strides=[patch] * 2)


def fusions():
    """A norm, a scaled product and a GELU written out in small nodes, which the optimiser joins."""
    m = ModelBuilder(opset=13)
    x = m.input("x", [2, 5, 24])
    centred = m.node("Sub", x, m.node("ReduceMean", x, axes=[-1]))
    variance = m.node("ReduceMean", m.node("Pow", centred, 2.0), axes=[-1])
    standard = m.node("Div", centred, m.node("Sqrt", m.node("Add", variance, 1e-5)))
    h = m.node("Add", m.node("Mul", standard, other(24)), normal(24))
    scores = m.node("Div", m.node("MatMul", h, m.node("Transpose", h, perm=[0, 2, 1])), 24**0.5)
    mixed = m.node("MatMul", m.node("Softmax", scores), h)
    z = m.node("Add", m.node("MatMul", mixed, m.node("Transpose", other(300, 24))), other(300))
    gate = m.node("Add", m.node("Erf", m.node("Div", z, 2**0.5)), 1.0)
    yield m.finish(m.node("Mul", m.node("Mul", z, gate), 0.5)), {"x": normal(2, 5, 24)}


FAMILIES = {
    family.__name__: family
    for family in (
        *(matmul, gemm, fused_matmul, softmax, functions, sigmoid_tails, logarithm, waves, powers),
        *(activations, norms, rms_norms, skip_norms, reductions, fusions),
        *(attention, rotations, plain_steps, attention_bias, bert_operators, convolutions),
    )
}


def same_bits(ours, theirs):
    """Every bit, but for those of a NaN."""
    if ours.dtype != theirs.dtype or ours.shape != theirs.shape:
        return False
    return bool(
        np.all(
            (ours.view(f"u{ours.itemsize}") == theirs.view(f"u{ours.itemsize}")) | (ours != ours) & (theirs != theirs)
        )
    )


def text_feeds(names, length, padding=0):
    """For a trained text model with inputs of these names."""
    ids = np.random.default_rng(length).integers(1000, 20000, (1, length))
    mask = (np.arange(length) < length - padding).astype(np.int64)[None]
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    return {name: feeds[name] for name in names}
