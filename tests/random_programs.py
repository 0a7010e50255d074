"""Seeded ONNX programs made of the patterns of real exports, with values chosen to hurt."""

from dataclasses import dataclass

import numpy as np
import onnx

from tests.onnx_models import ModelBuilder

MOST_STEPS = 4
FORMATS = ("float32", "float16", "bfloat16", "float64")
UNARY = ("Neg", "Abs", "Relu", "Erf", "Tanh", "Sigmoid", "Exp", "Sqrt", "Log", "Sin", "Cos", "Floor", "Reciprocal")
ACTIVATIONS = ("Softplus", "LeakyRelu", "HardSigmoid", "Elu", "Softsign", "Sign", "Ceil", "Softmax", "LogSoftmax")
BINARY = ("Add", "Add", "Sub", "Mul", "Mul", "Div", "Max", "Min")
REDUCTIONS = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2")
EDGES = (0.0, 1.0, 1 + 2.0**-11, 1 + 2.0**-8, 2.0**-24, 2.0**-14, 255.9, 65504.0, 65520.0, 2.0**-126, 2.0**-149, 3e38)
MASKS = (-np.inf, float(np.finfo(np.float32).min), -65504.0, -1e4)
VOCABULARY = 5


@dataclass(frozen=True)
class RandomProgram:
    proto: onnx.ModelProto
    feeds: dict
    """A batch of one."""
    formats: dict
    """Keyword arguments for `run` and `certify`."""


def values(rng, shape):
    ordinary = rng.normal(size=shape)
    match rng.integers(10):
        case 0:  # ties, and exact zeros
            chosen = rng.integers(-8, 9, shape) / 4
        case 1:  # cancellation
            chosen = 100 + ordinary * 1e-3
        case 2:
            chosen = ordinary * 2.0 ** rng.integers(-40, 12, shape)
        case 3:
            chosen = np.where(rng.random(shape) < 0.4, rng.choice(EDGES, shape) * np.sign(ordinary), ordinary)
        case 4:  # the values or their squares are near a format's limits
            chosen = ordinary * 2.0 ** rng.choice([-140, -125, -64, -20, -8, 7, 14, 63])
        case _:
            chosen = ordinary
    return np.asarray(chosen, np.float32)


class Patterns:
    """Each public method adds nodes that make one more [1, rows, width] tensor from two such."""

    opset = 20

    def __init__(self, rng):
        self.rng, self.m = rng, ModelBuilder(self.opset)
        self.rows, self.width = map(int, self._sizes())
        self.shape = [1, self.rows, self.width]
        self.feeds = {}

    def _sizes(self):
        rng = self.rng
        return rng.integers(1, 4), rng.integers(1, 7) if rng.random() < 0.99 else rng.choice([17, 33])

    def _pattern(self):
        return self._one(PATTERNS)

    def _one(self, choices):
        return choices[self.rng.integers(len(choices))]

    def _vector(self):
        return values(self.rng, (self.width,))

    def _fed(self, name, value):
        if name not in self.feeds:
            self.feeds[self.m.input(name, value.shape, value.dtype)] = value
        return name

    def _first(self):
        if self.rng.random() < 0.85:
            return self._fed("x", values(self.rng, self.shape))
        tokens = self._fed("tokens", self.rng.integers(VOCABULARY, size=(1, self.rows)))
        return self.m.node("Gather", values(self.rng, (VOCABULARY, self.width)), tokens)

    def _masked(self, scores):
        m, fill = self.m, self._one(MASKS)
        causal = np.triu(np.ones((self.rows, self.rows), bool), 1)
        match self.rng.integers(3):
            case 0:
                return m.node("Add", scores, np.where(causal, fill, 0).astype(np.float32))
            case 1:
                return m.node("Where", causal, fill, scores)
        kept = m.node("Cast", self._fed("kept", self.rng.integers(2, size=(1, self.rows))), to=onnx.TensorProto.FLOAT)
        return m.node("Add", scores, m.node("Mul", m.node("Sub", 1.0, kept), fill))

    def attention(self, x, y):
        m = self.m
        scores = m.node("Div", m.node("MatMul", x, m.node("Transpose", y, perm=[0, 2, 1])), self.width**0.5)
        weights = m.node("Softmax", self._masked(scores), axis=-1)
        if self.rng.random() < 0.3:
            weights = m.node("Where", m.node("IsNaN", weights), 0.0, weights)
        return m.node("MatMul", weights, y)

    def spelled_norm(self, x, y):
        m = self.m
        if self.rng.random() < 0.6:
            x = m.node("Sub", x, m.node("ReduceMean", x, [-1]))
        square = m.node("Pow", x, 2.0) if self.rng.random() < 0.7 else m.node("Mul", x, x)
        root = m.node("Sqrt", m.node("Add", m.node("ReduceMean", square, [-1]), self._one([1e-5, 1e-6, 1e-12, 0.0])))
        return m.node("Div", x, root) if self.rng.random() < 0.5 else m.node("Mul", x, m.node("Reciprocal", root))

    def layer_norm(self, x, y):
        return self.m.node("LayerNormalization", x, self._vector(), self._vector(), epsilon=self._one([1e-5, 1e-12]))

    def linear(self, x, y):
        return self.m.node("Add", self.m.node("MatMul", x, values(self.rng, (self.width,) * 2)), self._vector())

    def gemm(self, x, y):
        flat, weights = self.m.node("Reshape", x, self.shape[1:]), values(self.rng, (self.width,) * 2)
        product = self.m.node("Gemm", flat, weights, self._vector(), transB=1, alpha=self._one([1.0, 0.3]))
        return self.m.node("Reshape", product, self.shape)

    def convolution(self, x, y):
        weights, bias = values(self.rng, (self.rows, self.rows, 3)), values(self.rng, (self.rows,))
        return self.m.node("Conv", x, weights, bias, pads=[1, 1])

    def gelu(self, x, y):
        m = self.m
        if self.rng.random() < 0.6:
            return m.node("Gelu", x, approximate=self._one(["none", "tanh"]))
        return m.node("Mul", m.node("Mul", x, m.node("Add", m.node("Erf", m.node("Div", x, 2**0.5)), 1.0)), 0.5)

    def gate(self, x, y):
        return self.m.node("Mul", self.m.node("Mul", x, self.m.node("Sigmoid", x)), y)

    def rotation(self, x, y):
        m, half, angles = self.m, self.width // 2, self._vector()
        first, second = m.node("Slice", x, [0], [half], [-1]), m.node("Slice", x, [half], [self.width], [-1])
        turned = m.node("Concat", m.node("Neg", second), first, axis=-1)
        return m.node("Add", m.node("Mul", x, np.cos(angles)), m.node("Mul", turned, np.sin(angles)))

    def unary(self, x, y):
        return self.m.node(self._one(UNARY), x)

    def activation(self, x, y):
        return self.m.node(self._one(ACTIVATIONS), x)

    def binary(self, x, y):
        return self.m.node(self._one(BINARY), x, y)

    def with_constant(self, x, y):
        return self.m.node(self._one(BINARY), *self._one([(x, self._vector()), (self._vector(), x)]))

    def with_reduction(self, x, y):
        return self.m.node(self._one(BINARY), x, self.m.node(self._one(REDUCTIONS), y, [self._one([-1, -2])]))

    def power(self, x, y):
        return self.m.node("Pow", x, self._one([2.0, 3.0, -1.0, 0.5, -0.5, 1.7]))

    def running_sum(self, x, y):
        return self.m.node("CumSum", x, self._one([1, 2]))

    def decision(self, x, y):
        m = self.m
        match self.rng.integers(3):
            case 0:
                return m.node("Where", m.node(self._one(["Less", "GreaterOrEqual", "Equal"]), x, y), x, self._vector())
            case 1:
                return m.node("Clip", x, -1.0, self._one([1.0, 64504.0]))
        return m.node("Add", x, m.node("GatherElements", y, m.node("ArgMax", x, axis=-1), axis=-1))

    def through_half(self, x, y):
        return self.m.node("Cast", self.m.node("Cast", x, to=onnx.TensorProto.FLOAT16), to=onnx.TensorProto.FLOAT)


def patterns_of(family):
    return [step for name, step in vars(family).items() if callable(step) and not name.startswith("_")]


PATTERNS = patterns_of(Patterns) + [Patterns.unary] * 2


def program(seed, steps=range(MOST_STEPS), family=Patterns):
    """Each step has a generator of its own, so leaving some out shrinks a failure and changes no other step."""
    rng = np.random.default_rng(seed)
    formats = {"format": FORMATS[seed % len(FORMATS)], "constants": ("cast", "clamp")[rng.integers(2)]}
    formats |= {"accumulate": None, "keep_float32": None}
    if formats["format"] in ("float16", "bfloat16"):
        formats |= [{}, {}, {}, {"accumulate": formats["format"]}, {"keep_float32": "Norm|Mean|Pow"}][rng.integers(5)]
    patterns = family(rng)
    tensors = [patterns._first()]
    for step in range(rng.integers(1, MOST_STEPS + 1)):
        own = patterns.rng = np.random.default_rng([seed, step + 1])
        pattern, other = patterns._pattern(), tensors[own.integers(len(tensors))]
        tensors.append(pattern(patterns, tensors[-1], other) if step in steps else tensors[-1])
    return RandomProgram(patterns.m.finish(patterns.m.node("Identity", tensors[-1])), patterns.feeds, formats)
