"""A trial for each operator that rounds, on ordinary and on hard data. They are the same on every run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnbounds.analysis.probe.trials import Trial, every_size
from nnbounds.semantics.formats import Format

Shape = tuple[int, ...]

_OPSETS = {"Gelu": 20, "GroupNormalization": 21, "Swish": 24, "SwiGLU": 28, "GeGLU": 29, "Expm1": 29, "Log1p": 29}
_OPSETS |= dict.fromkeys(("Attention", "RMSNormalization", "RotaryEmbedding"), 23)
_TRIED_ALONE = ("small data", "a constant", "data whose sums overflow", "the largest numbers")
_LAST = np.array([-1], np.int64)


def operator_trials(format: Format) -> list[Trial]:
    make = _Maker(format, np.random.default_rng(1))
    return [trial for group in (_activations, _arithmetic, _products, _norms, _attention) for trial in group(make)]


@dataclass(frozen=True)
class _Maker:
    format: Format
    random: np.random.Generator

    def __call__(self, name: str, *operands: Shape | np.ndarray | None, **attributes: Any) -> Trial:
        """The operator is the name's first word. A shape stands for an input, which gets each kind of data: together
        with the others, and for some kinds alone among ordinary ones."""
        op = name.split()[0]
        shapes = {f"x{at}": shape for at, shape in enumerate(operands) if isinstance(shape, tuple)}
        inputs = {}
        for kind, draw in self._kinds().items():
            inputs[kind] = {name: self.typed(draw(shape)) for name, shape in shapes.items()}
            for alone in shapes if len(shapes) > 1 and kind in _TRIED_ALONE else ():
                ordinary = {name: self.normal(*shape) for name, shape in shapes.items()}
                inputs[f"{kind} in {alone}"] = ordinary | {alone: inputs[kind][alone]}
        named = tuple(f"x{at}" if isinstance(x, tuple) else x for at, x in enumerate(operands))
        return Trial(name, op, named, inputs if shapes else {"": {}}, attributes, opset=_OPSETS.get(op, 18))

    def _kinds(self) -> dict[str, Callable[[Shape], np.ndarray]]:
        """Other formulas show where terms cancel, and where a step that the definition lacks leaves the range."""
        format, random = self.format, self.random
        root, offset = format.largest**0.5, format.unit_roundoff**-0.4

        def normal(shape: Shape) -> np.ndarray:
            return random.normal(size=shape)

        return {
            "ordinary data": normal,
            "wide data": lambda shape: 10 * normal(shape),
            "small data": lambda shape: normal(shape) / 1000,
            "data off centre": lambda shape: offset + normal(shape),
            "rising data": lambda shape: np.sort(3 * normal(shape)),
            "outliers": lambda shape: normal(shape) * np.where(random.random(shape) < 0.03, 100, 1),
            "a constant": lambda shape: np.full(shape, 300.1),
            "data whose products nearly overflow": lambda shape: root / 6 * random.uniform(0.9, 1, shape),
            "data whose sums overflow": lambda shape: format.largest / 8 * random.uniform(0.5, 1, shape),
            "the largest numbers": lambda shape: format.largest * random.uniform(-1, 1, shape),
            "data that underflows": lambda shape: format.smallest_normal * 4 * normal(shape),
            "every size": lambda shape: every_size(format, random, int(np.prod(shape))).reshape(shape),
        }

    def typed(self, x: Any) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.asarray(x).astype(self.format.dtype)

    def normal(self, *shape: int, scale: float = 1) -> np.ndarray:
        return self.typed(scale * self.random.normal(size=shape))

    def positive(self, *shape: int) -> np.ndarray:
        return self.typed(self.random.uniform(0.3, 3, shape))


def _activations(make: _Maker) -> Iterator[Trial]:
    x = (128,)
    for op in ("Gelu", "Swish", "LeakyRelu", "Elu", "Selu", "HardSigmoid", "HardSwish", "Softplus", "Softsign", "Mish"):
        yield make(op, x)
    yield make("Gelu by tanh", x, approximate="tanh")
    yield make("PRelu", x, make.normal(1))
    yield make("SwiGLU", x, x)
    yield make("GeGLU", x, x)
    yield make("Celu", x, alpha=0.7)
    yield make("Shrink", x, bias=0.3)
    for op in ("Tan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Expm1", "Log1p"):
        yield make(op, (64,))
    for op in ("Gelu", "FastGelu", "QuickGelu"):
        yield make(f"com.microsoft.{op}", x)
    for op in ("BiasGelu", "FastGelu with a bias"):
        yield make(f"com.microsoft.{op}", x, make.normal(*x))
    for op in ("Softmax", "LogSoftmax"):
        yield make(f"{op} of 3", (16, 3))
        yield make(f"{op} of 200", (2, 200))
        yield make(f"{op} down 20", (20, 4), axis=0)


def _arithmetic(make: _Maker) -> Iterator[Trial]:
    x = (64,)
    for op in ("Add", "Sub", "Mul", "Div", "Pow"):
        yield make(op, x, x)
    for exponent in (0.5, -0.5, -2):
        yield make(f"Pow {exponent}", x, make.typed(exponent))
    yield make("Reciprocal", x)
    yield make("Mod", x, x, fmod=1)
    for mode in ("linear", "cubic"):
        yield make(f"Resize {mode}", (1, 1, 4, 5), None, None, np.array([1, 1, 7, 8]), mode=mode)
    yield make("ScatterElements adding", (4,), np.array([0, 1, 1, 1, 3]), (5,), reduction="add")
    yield make("Col2Im", (1, 4, 9), np.array([4, 4]), np.array([2, 2]))
    for op in ("Sum", "Mean"):
        yield make(op, x, x, x, x)
    for op in ("ReduceSum", "ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceProd"):
        yield make(op, (8, 20), _LAST)
    for op in ("ReduceLogSum", "ReduceLogSumExp"):
        yield make(op, (4, 20), _LAST)
    yield make("LpPool", (1, 1, 4, 4), kernel_shape=[2, 2])
    yield make("CumSum", (4, 20), _LAST[0, ...])
    yield make("AveragePool", (1, 2, 6, 6), kernel_shape=[3, 3], pads=[1] * 4)
    yield make("GlobalAveragePool", (1, 4, 5, 5))
    yield make("Range", make.typed(0.1), make.typed(20.05), make.typed(0.1))


def _products(make: _Maker) -> Iterator[Trial]:
    x, weights = (2, 600), make.normal(600, 4, scale=0.05)
    yield make("MatMul", (2, 3, 20), (2, 20, 4))
    yield make("MatMul of one row", (1, 600), weights)
    yield make("Gemm", x, weights, make.normal(4, scale=1000))
    yield make("Gemm with scales", x, weights, make.normal(4, scale=3000), alpha=0.3, beta=0.7)
    yield make("Gemm with a fed addend", x, make.normal(600, 4, scale=2.0**-10), (2, 4))
    yield make("Gemm with a small scale", (3, 8), (8, 4), alpha=0.01)
    yield make("Einsum", (3, 8), (8, 5), equation="ij,jk->ik")
    yield make("Einsum of three", (3, 8), (8, 5), (5,), equation="ij,jk,k->i")
    yield make("com.microsoft.FusedMatMul", (3, 8), (8, 4), alpha=0.125)
    yield make("com.microsoft.FusedGemm", (3, 8), make.normal(8, 4), make.normal(4), activation="Tanh")
    image, kernels = (1, 16, 4, 4), make.normal(8, 16, 3, 3, scale=0.1)
    yield make("Conv", image, kernels, make.normal(8), pads=[1] * 4)
    yield make("Conv with a fed bias", image, kernels, (8,))
    yield make("ConvTranspose", (1, 8, 3, 3), make.normal(8, 2, 3, 3), make.normal(2))
    packed, scales = make.random.integers(0, 256, (4, 2, 16), np.uint8), make.positive(8)
    yield make("com.microsoft.MatMulNBits", (2, 64), packed, scales, K=64, N=4, bits=4, block_size=32)
    yield make("com.microsoft.FusedConv", image, kernels, make.normal(8), (1, 8, 2, 2), activation="Relu")


def _norms(make: _Maker) -> Iterator[Trial]:
    for width in (3, 96):
        x, scale, bias = (1, 4, width), make.positive(width), make.normal(width)
        yield make(f"LayerNormalization of {width}", x, scale, bias)
        yield make(f"RMSNormalization of {width}", x, scale)
        yield make(f"com.microsoft.SkipLayerNormalization of {width}", x, x, scale, bias, make.normal(width))
    yield make("SimplifiedLayerNormalization", x, scale)
    yield make("com.microsoft.SkipSimplifiedLayerNormalization", x, x, scale)
    ids = np.array([[0, 3, 1, 2]], np.int32)
    yield make("com.microsoft.EmbedLayerNormalization", ids, None, (4, width), (4, width), None, scale, bias)
    x, scale, bias = (1, 8, 12), make.positive(8), make.normal(8)
    yield make("BatchNormalization", x, scale, bias, make.normal(8), make.positive(8))
    yield make("BatchNormalization off centre", x, scale, bias, make.typed([300] * 8), make.positive(8))
    yield make("LRN", (1, 8, 2, 2), size=3)
    yield make("LpNormalization", (4, 12))
    yield make("MeanVarianceNormalization", (1, 2, 4, 4))
    yield make("InstanceNormalization", x, scale, bias)
    yield make("GroupNormalization", x, scale, bias, num_groups=2)


def _attention(make: _Maker) -> Iterator[Trial]:
    heads, row, keys = (1, 1, 4, 64), (1, 1, 2, 4), (1, 1, 600, 4)
    yield make("Attention", heads, heads, heads)
    yield make("Attention with a causal mask", heads, heads, heads, is_causal=1)
    yield make("Attention with a fed mask", (1, 1, 3, 300), (1, 1, 3, 300), (1, 1, 3, 300), (3, 3))
    yield make("Attention with a cap", heads, heads, heads, softcap=30.0)
    yield make("Attention of 600 keys", row, keys, keys)
    x, lengths = (1, 4, 32), np.array([3], np.int32)
    yield make("com.microsoft.Attention", x, make.normal(32, 96, scale=0.2), make.normal(96), num_heads=2)
    yield make("com.microsoft.MultiHeadAttention", x, x, x, num_heads=2)
    yield make("com.microsoft.MultiHeadAttention of 600 keys", (1, 2, 4), (1, 600, 4), (1, 600, 4), num_heads=1)
    total = np.array(4, np.int32)
    yield make("com.microsoft.GroupQueryAttention", x, x, x, None, None, lengths, total, num_heads=2, kv_num_heads=2)
    angles, places = make.random.uniform(0, 6, (4, 8)), np.arange(4)[None]
    cos, sin = make.typed(np.cos(angles)), make.typed(np.sin(angles))
    yield make("RotaryEmbedding", (1, 2, 4, 16), cos, sin, places)
    yield make("com.microsoft.RotaryEmbedding", (1, 2, 4, 16), places, cos, sin)
