"""Models for the tests of regions, and points drawn from a region."""

import numpy as np
from onnx import TensorProto

from tests.onnx_models import ModelBuilder

TOKENS = {"ids": (0, 19), "mask": (0, 1)}
UNARY = ["Neg", "Abs", "Exp", "Tanh", "Erf", "Sigmoid", "Sin", "Cos", "Relu", "Floor", "Softmax", "Sqrt", "Log"]
BINARY = ["Add", "Sub", "Mul", "Mul", "Div", "Max", "Min"]


def spelled_norm(m, x, centre=True, power=2.0, epsilon=1e-3, inverse=False):
    if centre:
        x = m.node("Sub", x, m.node("ReduceMean", x, [-1]))
    root = m.node("Sqrt", m.node("Add", m.node("ReduceMean", m.node("Pow", x, power), [-1]), epsilon))
    return m.node("Mul", x, m.node("Div", 1.0, root)) if inverse else m.node("Div", x, root)


def spelled_softmax(m, x):
    weights = m.node("Exp", m.node("Sub", x, m.node("ReduceMax", x, [-1])))
    return m.node("Div", weights, m.node("ReduceSum", weights, [-1]))


def attention(norm="fused", mask="lowest", softmax="fused", pooled=False, gain=1.0):
    """Embeddings, a norm, and one head of masked attention."""
    m, random = ModelBuilder(), np.random.default_rng(1)

    def weight(*shape):
        return random.normal(size=shape).astype(np.float32)

    ids, kept = (m.input(name, ["batch", "length"], np.int64) for name in TOKENS)
    x = m.node("Gather", weight(20, 8), ids)
    if norm == "fused":
        x = m.node("LayerNormalization", x, weight(8), weight(8), epsilon=1e-3)
    else:
        x = spelled_norm(m, x, centre=norm == "spelled", inverse=norm == "rms")
        x = m.node("Add", m.node("Mul", x, weight(8)), weight(8))
    q, k, v = (m.node("Add", m.node("MatMul", x, weight(8, 4) * np.float32(gain)), weight(4)) for _ in range(3))
    scores = m.node("MatMul", q, m.node("Transpose", k, perm=[0, 2, 1]), name="scores")
    kept = m.node("Unsqueeze", kept, [1])
    if mask == "lowest":
        dropped = m.node("Sub", 1.0, m.node("Cast", kept, to=TensorProto.FLOAT))
        scores = m.node("Add", scores, m.node("Mul", dropped, np.finfo(np.float32).min))
    elif mask != "none":
        scores = m.node("Where", m.node("Cast", kept, to=TensorProto.BOOL), scores, -np.inf)
    p = m.node("Softmax", scores, name="softmax") if softmax == "fused" else spelled_softmax(m, scores)
    if mask == "guarded":
        p = m.node("Where", m.node("IsNaN", p), 0.0, p)
    y = m.node("MatMul", p, v, name="context")
    return m.finish(m.node("ReduceMean", y, [1]) if pooled else y)


def random_model(seed, dtype=np.float32):
    """A few random steps on an input of shape [2, 3], and a random box for it."""
    m, random = ModelBuilder(), np.random.default_rng(seed)

    def weight(*shape):
        return (random.normal(size=shape) * 10.0 ** random.choice([0, 0, 0, 1, -3, -6])).astype(dtype)

    tensors = [m.input("x", [2, 3], dtype)]
    for _ in range(random.integers(1, 6)):
        x, y = tensors[-1], tensors[random.integers(len(tensors))]
        steps = [
            *(lambda op=op, x=x: m.node(op, x) for op in UNARY),
            *(lambda op=op, x=x, y=y: m.node(op, x, y if random.random() < 0.5 else weight(3)) for op in BINARY * 2),
            lambda x=x: m.node("Pow", x, dtype(random.choice([2, 3, -1, 0.5]))),
            lambda x=x: m.node("Add", m.node("MatMul", x, weight(3, 3)), weight(3)),
            lambda x=x, y=y: m.node("MatMul", m.node("MatMul", x, m.node("Transpose", y)), x),
            lambda x=x: m.node("LayerNormalization", x, weight(3), weight(3), epsilon=1e-3),
            lambda x=x: m.node("CumSum", x, 1),
            lambda x=x, y=y: m.node("Add", x, m.node(random.choice(["ReduceSum", "ReduceMax"]), y, [0])),
            lambda x=x, y=y: m.node("Where", m.node("Less", x, weight(3)), x, y),
            lambda x=x, y=y: m.node("Slice", m.node("Concat", x, y, axis=1), [1], [4], [1]),
        ]
        tensors.append(steps[random.integers(len(steps))]())
    centre, radius = (random.normal(size=(2, 3)) * 10.0 ** random.choice([0, 0, 1, -2, -5]) for _ in range(2))
    ends = np.sort([(centre + radius).astype(dtype), (centre - radius).astype(dtype)], 0)
    return m.finish(tensors[-1]), {"x": (ends[0], ends[1])}


def points_of(box, count, seed=0):
    """Both extreme corners, then random corners and inner points in turn."""
    random = np.random.default_rng(seed)

    def one(lower, upper, index):
        if index < 2:
            return np.array((lower, upper)[index])
        if index % 2:
            return np.where(random.random(lower.shape) < 0.5, lower, upper)
        if lower.dtype.kind in "ib":
            return random.integers(lower, upper + 1).astype(lower.dtype)
        return np.clip(random.uniform(lower, upper, lower.shape).astype(lower.dtype), lower, upper)

    return [{name: one(*ends, index) for name, ends in box.items()} for index in range(count)]
