"""More families of random programs: fused, quantised and large ones. Each takes the plain patterns too."""

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from tests.random_programs import MOST_STEPS, PATTERNS, Patterns, patterns_of, program, values

MS = {"domain": "com.microsoft"}
F, U8, I8, I32 = np.float32, np.uint8, np.int8, np.int32
SMALL_FLOATS = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn")
FORMULAS = ("Round", "Tan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Celu", "Selu", "Mish", "HardSwish", "Hardmax")


class _Mixed(Patterns):
    opset = 23

    def _pattern(self):
        return self._one(patterns_of(type(self)) if self.rng.random() < 0.7 else PATTERNS)

    def _maybe(self, **attributes):
        return {name: value for name, value in attributes.items() if self.rng.random() < 0.4}

    def _or_none(self, operand):
        return self._one([operand, None])


class Fused(_Mixed):
    """What optimisers and model builders write, and the steps that choose or count."""

    def _heads(self):
        return self._one([count for count in (1, 2, 3) if self.width % count == 0])

    def _flags(self):
        return self.m.node("Cast", self._fed("kept", self.rng.integers(2, size=(1, self.rows))), to=TensorProto.INT32)

    def _projected(self, x, width):
        return self.m.node("MatMul", x, values(self.rng, (self.shape[-1], width)))

    def skip_norm(self, x, y):
        op, more = self._one([("SkipLayerNormalization", 2), ("SkipSimplifiedLayerNormalization", 1)])
        vectors = [self._vector() for _ in range(1 + self.rng.integers(more + 1))]
        return self.m.node(op, x, y, *vectors, epsilon=self._one([1e-5, 1e-12]), **MS)

    def rms_norm(self, x, y):
        op = self._one(["RMSNormalization", "SimplifiedLayerNormalization"])
        return self.m.node(op, x, self._vector(), epsilon=self._one([1e-6, 1e-12]))

    def channel_norm(self, x, y):
        scale, bias, mean, spread = (values(self.rng, (self.rows,)) for _ in range(4))
        match self.rng.integers(3):
            case 0:
                return self.m.node("InstanceNormalization", x, scale, bias)
            case 1:
                return self.m.node("GroupNormalization", x, scale, bias, num_groups=self._one([1, self.rows]))
        return self.m.node("BatchNormalization", x, scale, bias, mean, np.abs(spread))

    def fused_gelu(self, x, y):
        op, *bias = self._one([["Gelu"], ["QuickGelu"], ["FastGelu"], ["FastGelu", 1], ["BiasGelu", 1]])
        return self.m.node(op, x, *(self._vector() for _ in bias), **MS)

    def fused_product(self, x, y):
        weights = values(self.rng, (self.width,) * 2)
        return self.m.node("FusedMatMul", x, weights, **self._maybe(alpha=0.3, transB=1), **MS)

    def standard_attention(self, x, y):
        heads, square = self._heads(), (self.rows, self.rows)
        mask = self._one([None, self.rng.random(square) < 0.7, values(self.rng, square)])
        more = self._maybe(is_causal=1, scale=0.3, softcap=2.0)
        return self.m.node("Attention", x, y, y, mask, q_num_heads=heads, kv_num_heads=heads, **more)

    def bert_attention(self, x, y):
        weights, bias = values(self.rng, (self.width, 3 * self.width)), values(self.rng, (3 * self.width,))
        mask = [self._flags()] if self.rng.random() < 0.5 else []
        return self.m.node("Attention", x, weights, bias, *mask, num_heads=self._heads(), **MS)

    def multi_head_attention(self, x, y):
        mask = [None, self._flags()] if self.rng.random() < 0.4 else []
        more = self._maybe(unidirectional=1, scale=0.3)
        return self.m.node("MultiHeadAttention", x, y, y, *mask, num_heads=self._heads(), **more, **MS)

    def grouped_attention(self, x, y):
        """onnxruntime wants heads of 8 features, or of 16 to rotate them."""
        heads, past, rotates = self._one([1, 2]), self._one([0, 0, 2]), self.rng.random() < 0.2
        size, total = 16 if rotates else 8, past + self.rows
        operands = [self._projected(x, heads * size), self._projected(y, size), self._projected(y, size)]
        operands += [values(self.rng, (1, 1, past, size)) for _ in range(2)] + [I32([total - 1]), I32(total)]
        more = self._maybe(scale=0.3, softcap=2.0, local_window_size=2, smooth_softmax=1)
        if rotates:
            angles = values(self.rng, (total, size // 2))
            operands, more = [*operands, np.cos(angles), np.sin(angles)], more | {"do_rotary": 1}
        mixed, *_ = self.m.node(
            "GroupQueryAttention", *operands, outputs=3, num_heads=heads, kv_num_heads=1, **more, **MS
        )
        return self.m.node("MatMul", mixed, values(self.rng, (heads * size, self.width)))

    def rotary(self, x, y):
        m, angles = self.m, values(self.rng, (1, self.rows, self.width))
        both = m.node("Concat", x, y, axis=-1)
        turned = m.node(
            "RotaryEmbedding", both, np.cos(angles), np.sin(angles), num_heads=1, **self._maybe(interleaved=1)
        )
        return m.node("Slice", turned, [0], [self.width], [-1])

    def top_k(self, x, y):
        """As a router uses it."""
        m, k = self.m, int(self.rng.integers(1, self.width + 1))
        best, places = m.node("TopK", x, [k], outputs=2, **self._maybe(largest=0))
        if self.rng.random() < 0.5:
            return m.node("ScatterElements", y, places, m.node("Softmax", best), axis=-1)
        return m.node("Add", x, m.node("ReduceSum", m.node("GatherElements", y, places, axis=-1), [-1]))

    def formula(self, x, y):
        return self.m.node(self._one(("Round", "Round", *FORMULAS)), x)

    def remainder(self, x, y):
        return self.m.node("Mod", x, self._one([y, self._vector()]), fmod=1)

    def log_sum(self, x, y):
        return self.m.node("Sub", x, self.m.node("ReduceLogSumExp", y, [-1]))

    def resize(self, x, y):
        for width in (int(self.rng.integers(1, 10)), self.width):
            mode = self._one(["nearest", "linear", "linear"])
            placing = self._one(["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"])
            x = self.m.node(
                "Resize", x, None, None, [1, self.rows, width], mode=mode, coordinate_transformation_mode=placing
            )
        return x

    def through_integers(self, x, y):
        """Often too narrow for the values, or for what is made of them."""
        m, dtype = self.m, np.dtype(self._one([I8, U8, np.int16, I32, I32, np.int64]))
        code, factor = helper.np_dtype_to_tensor_dtype(dtype), self._one([1.0, 10.0, 100.0, 3e4])
        a, b = (m.node("Cast", m.node("Mul", m.node("Abs", z) if dtype == U8 else z, factor), to=code) for z in (x, y))
        return m.node("Cast", m.node(self._one(["Add", "Sub", "Mul"]), a, b), to=TensorProto.FLOAT)

    def through_small_floats(self, x, y):
        name = self._one(SMALL_FLOATS)
        saturate = self._maybe(saturate=0) if "float8" in name else {}
        narrow = self.m.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(name)), **saturate)
        return self.m.node("Cast", narrow, to=TensorProto.FLOAT)


class Quantised(_Mixed):
    def _whole(self, dtype, *shape):
        """Signed bytes mostly have 7 bits, so that onnxruntime's products do not saturate."""
        limits = ml_dtypes.iinfo(dtype)
        least, most = (-64, 63) if dtype == I8 and shape and self.rng.random() < 0.8 else (limits.min, limits.max)
        if self.rng.random() < 0.2:
            return np.asarray(self.rng.choice([least, (least + most + 1) // 2, most], shape)).astype(dtype)
        return np.asarray(self.rng.integers(least, most + 1, shape)).astype(dtype)

    def _scale(self, *shape):
        match self.rng.integers(8):
            case 0 | 1:  # quarters then tie
                return np.asarray(2.0 ** self.rng.integers(-7, 1, shape), F)
            case 2:
                return np.asarray(self.rng.uniform(1, 2, shape) * 2.0 ** self.rng.choice([-70, -16, -12, 4, 40]), F)
        return np.asarray(self.rng.uniform(0.004, 0.06, shape), F)

    def _grid(self, dtype):
        return self._scale(), self._whole(dtype)

    def _quantised(self, x, dtype):
        """The integers, their scale and their zero point."""
        grid = self._grid(dtype)
        return self.m.node("QuantizeLinear", x, *grid), *grid

    def _weights(self, dtype):
        each = self._one([(), (self.width,)])
        zero = self._whole(dtype, *each) if dtype == U8 else np.zeros(each, dtype)
        return self._whole(dtype, self.width, self.width), self._scale(*each), zero

    def _byte_types(self):
        """Of an activation and of weights."""
        return self._one([(U8, U8), (U8, I8), (I8, I8)])

    def there_and_back(self, x, y):
        dtype = self._one([U8, U8, I8, I8, np.uint16, np.int16, ml_dtypes.int4, ml_dtypes.uint4])
        blocks = [1, self.rows, -(-self.width // 2)], {"axis": 2, "block_size": 2}
        each, along = self._one([([], {}), ([], {}), ([self.rows], {"axis": 1}), blocks])
        grid = self._scale(*each), self._whole(dtype, *each)
        return self.m.node("DequantizeLinear", self.m.node("QuantizeLinear", x, *grid, **along), *grid, **along)

    def through_small_floats(self, x, y):
        name = self._one(SMALL_FLOATS)
        grid, saturate = (self._scale(), np.zeros((), name)), self._maybe(saturate=0) if "float8" in name else {}
        return self.m.node("DequantizeLinear", self.m.node("QuantizeLinear", x, *grid, **saturate), *grid)

    def moved_integers(self, x, y):
        """The grid may differ on the way back."""
        m, (steps, *grid) = self.m, self._quantised(x, dtype := self._one([U8, I8]))
        match self.rng.integers(3):
            case 0:
                steps = m.node("MaxPool", steps, kernel_shape=[2], pads=[0, 1])
            case 1:
                steps = m.node("Clip", steps, dtype(3), dtype(100))
            case 2:
                steps = m.node("Gather", steps, self.rng.permutation(self.width), axis=2)
        return m.node("DequantizeLinear", steps, *self._one([grid, self._grid(dtype)]))

    def dequantised_weights(self, x, y):
        if self.rng.random() < 0.3:
            stored = self._quantised(values(self.rng, (self.width,) * 2), I8)
        else:
            stored = self._weights(self._one([U8, I8, ml_dtypes.int4]))
        x = self.there_and_back(x, y) if self.rng.random() < 0.5 else x
        return self.m.node("MatMul", x, self.m.node("DequantizeLinear", *stored))

    def dynamic(self, x, y):
        m, (weights, weight_scale, weight_zero) = self.m, self._weights(self._one([U8, I8]))
        form = self.rng.integers(4)
        if form == 0:
            return m.node("DynamicQuantizeMatMul", x, weights, weight_scale, weight_zero, self._vector(), **MS)
        steps, scale, zero = m.node("DynamicQuantizeLinear", x, outputs=3)
        if form == 1:
            return m.node("DequantizeLinear", steps, scale, zero)
        if form == 2:
            return m.node("MatMulIntegerToFloat", steps, weights, scale, weight_scale, zero, weight_zero, **MS)
        total = m.node("Cast", m.node("MatMulInteger", steps, weights, zero, weight_zero), to=TensorProto.FLOAT)
        return m.node("Mul", total, m.node("Mul", scale, weight_scale))

    def qlinear_product(self, x, y):
        m, (own, of_weights) = self.m, self._byte_types()
        grid = self._grid(own)
        if self.rng.random() < 0.5:
            result = m.node("QLinearMatMul", *self._quantised(x, own), *self._weights(of_weights), *grid)
        else:
            flat, bias = (
                self._quantised(m.node("Reshape", x, self.shape[1:]), own),
                I32(self._whole(np.int16, self.width)),
            )
            result = m.node("QGemm", *flat, *self._weights(of_weights), bias, *grid, **self._maybe(alpha=0.3), **MS)
        return m.node("Reshape", m.node("DequantizeLinear", result, *grid), self.shape)

    def qlinear_convolution(self, x, y):
        own, of_weights = self._byte_types()
        weights = (
            self._whole(of_weights, self.rows, self.rows, 3),
            self._scale(),
            of_weights(0 if of_weights == I8 else 9),
        )
        grid, bias = self._grid(own), I32(self._whole(np.int16, self.rows))
        result = self.m.node("QLinearConv", *self._quantised(x, own), *weights, *grid, bias, pads=[1, 1])
        return self.m.node("DequantizeLinear", result, *grid)

    def qlinear_binary(self, x, y):
        dtype, op = self._one([U8, I8]), self._one(["QLinearAdd", "QLinearMul"])
        operands, grid = (*self._quantised(x, dtype), *self._quantised(y, dtype)), self._grid(dtype)
        return self.m.node("DequantizeLinear", self.m.node(op, *operands, *grid, **MS), *grid)

    def qlinear_unary(self, x, y):
        dtype = self._one([U8, I8])
        window = {"kernel_shape": [3], "pads": [1, 1]} | self._maybe(count_include_pad=1)
        forms = {
            "Sigmoid": {},
            "LeakyRelu": {"alpha": 0.3},
            "AveragePool": window,
            "GlobalAveragePool": {"channels_last": 0},
        }
        op, attributes = self._one(list(forms.items()))
        grid = self._grid(dtype)
        result = self.m.node(f"QLinear{op}", *self._quantised(x, dtype), *grid, **attributes, **MS)
        return self.m.node("Expand", self.m.node("DequantizeLinear", result, *grid), self.shape)

    def qlinear_softmax(self, x, y):
        dtype = self._one([U8, I8])
        grid = F(1 / 256), dtype(np.iinfo(dtype).min)
        result = self.m.node("QLinearSoftmax", *self._quantised(x, dtype), *grid, axis=-1, opset=13, **MS)
        return self.m.node("DequantizeLinear", result, *grid)

    def blocks_of_weights(self, x, y):
        bits, blocks = self._one([4, 4, 8, 2]), -(-self.width // 16)
        operands = [self._whole(U8, self.width, blocks, 2 * bits), self._scale(self.width, blocks)]
        operands += [self._or_none(self._whole(U8, self.width, -(-blocks * bits // 8))), None, self._vector()]
        return self.m.node("MatMulNBits", x, *operands, K=self.width, N=self.width, bits=bits, block_size=16, **MS)


class Wide(Patterns):
    """Weights of 256 entries or more are constants, which have their own products. Sums fill lanes and blocks."""

    def _sizes(self):
        return self.rng.integers(1, 4), self.rng.integers(16, 21)

    def _pattern(self):
        return self._one([Patterns.linear, Patterns.gemm, Patterns.attention] if self.rng.random() < 0.4 else PATTERNS)


class Large(Patterns):
    """Blocks of a transformer, with products that are large enough for fixed point as it is released."""

    def _sizes(self):
        return self.rng.integers(8, 13), self.rng.integers(128, 150)

    def _first(self):
        inner, x = -(-(2**21) // (self.rows * self.width)), super()._first()
        first, second = (np.asarray(self.rng.normal(0, 0.05, (self.width, inner)), F) for _ in range(2))
        return self.m.node("MatMul", self.m.node("MatMul", x, first), second.T.copy())

    def _pattern(self):
        return getattr(Patterns, self._one(["attention", "layer_norm", "spelled_norm", "gelu", "gate", "linear"]))


FAMILIES = {Patterns: 0.25, Fused: 0.37, Quantised: 0.33, Wide: 0.0495, Large: 0.0005}


def family_of(seed):
    return list(FAMILIES)[np.random.default_rng([seed, 0, 4]).choice(len(FAMILIES), p=list(FAMILIES.values()))]


def any_program(seed, steps=range(MOST_STEPS)):
    return program(seed, steps, family_of(seed))
