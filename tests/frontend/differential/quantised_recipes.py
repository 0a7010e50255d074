"""How to draw a valid node of each quantised operator."""

import math

import numpy as np
from onnx import TensorProto, helper

from tests.frontend.differential.recipes import _window, recipe

MS = "com.microsoft."
_SCALES = (0.011, 0.0237, 0.31, 0.0625)


def _scale(d, position, shape=()):
    d.data(position, shape, _SCALES)


def _quantised(d, position, shape, optional_zero=False):
    """A tensor, its scale and its zero point, at this position and the next two."""
    d.data(position, shape)
    _scale(d, position + 1)
    if not optional_zero or d.chance(0.8):
        d.data(position + 2, [])


def _result(d, position):
    _scale(d, position)
    d.data(position + 1, [])


def _parameter_shape(d, shape):
    """For the tensor, an axis or blocks."""
    if not (shape and d.has("axis") and d.chance(0.7)):
        return []
    axis = d.axis(len(shape))
    d.give(axis=axis)
    if not (d.has("block_size") and d.chance()):
        return [shape[axis]]
    d.give(block_size=(size := d.integer(2, 3)))
    return [-(-length // size) if at == axis % len(shape) else length for at, length in enumerate(shape)]


@recipe("QuantizeLinear", MS + "QuantizeLinear")
def quantize(d):
    shape = d.data(0, d.shape(empty=0)).shape
    d.types.setdefault(d.schema.inputs[1].parameter, d.dtype(0))
    _scale(d, 1, each := _parameter_shape(d, shape))
    if d.chance(0.7):
        d.data(2, each)
    else:
        d.maybe(output_dtype=helper.np_dtype_to_tensor_dtype(d.dtype(2)))
    d.maybe(precision=TensorProto.FLOAT)


@recipe("DequantizeLinear", MS + "DequantizeLinear")
def dequantize(d):
    _scale(d, 1, each := _parameter_shape(d, d.data(0, d.shape(empty=0)).shape))
    if d.chance(0.7) and d.dtype(0) != np.int32:
        d.data(2, each)
    d.maybe(output_dtype=helper.np_dtype_to_tensor_dtype(d.dtype(1)))


@recipe("DynamicQuantizeLinear")
def dynamic_quantize(d):
    d.data(0, d.shape(1, empty=0), (-2.3, -0.71, 0.0, 0.13, 1.9, 5.3))


def _factors(d, left, right):
    """Two operands of a product at these positions. Gives the number of columns."""
    rows, terms, columns = d.integers(3, 1, 4)
    d.data(left, [*d.shape(0, 1, empty=0), rows, terms])
    d.data(right, [terms, columns])
    return columns


def _optionally(d, shapes):
    for position, shape in shapes.items():
        if d.chance(0.7):
            d.data(position, shape)


@recipe("MatMulInteger")
def matmul_integer(d):
    _optionally(d, {3: d.pick([], [_factors(d, 0, 1)]), 2: []})


@recipe("QLinearMatMul")
def qlinear_matmul(d):
    each = d.pick([], [_factors(d, 0, 3)])
    for position, shape in ((1, []), (4, each), (6, [])):
        _scale(d, position, shape)
        d.data(position + 1, shape)


@recipe(MS + "MatMulIntegerToFloat")
def matmul_integer_to_float(d):
    columns = _factors(d, 0, 1)
    _scale(d, 2)
    _scale(d, 3, each := d.pick([], [columns]))
    _optionally(d, {4: [], 5: each, 6: [columns]})


@recipe(MS + "DynamicQuantizeMatMul")
def dynamic_quantize_matmul(d):
    columns = _factors(d, 0, 1)
    _scale(d, 2, each := d.pick([], [columns]))
    _optionally(d, {3: each, 4: [columns]})


@recipe(MS + "QGemm")
def qgemm(d):
    rows, terms, columns = d.integers(3, 1, 4)
    d.maybe(transA=d.pick(0, 1), transB=d.pick(0, 1), alpha=0.3)
    _quantised(d, 0, [rows, terms][:: -1 if d.attributes.get("transA") else 1])
    _quantised(d, 3, [terms, columns][:: -1 if d.attributes.get("transB") else 1])
    _optionally(d, {6: d.narrowed([rows, columns])})
    if d.chance():
        d.types[d.schema.inputs[8].parameter] = d.dtype(0)
        _result(d, 7)


@recipe("ConvInteger", "QLinearConv", MS + "QLinearConv")
def conv(d):
    (kernel, places), (group, channels, filters) = _window(d), d.integers(3, 1, 2)
    d.give(group=group)
    d.maybe(kernel_shape=kernel, channels_last=d.pick(0, 1))
    shapes = _image(d, group * channels, places), [group * filters, channels, *kernel]
    if d.schema.name == "ConvInteger":
        for position, shape in enumerate(shapes):
            d.data(position, shape)
        _optionally(d, {2: [], 3: []})
        return
    _quantised(d, 0, shapes[0])
    _quantised(d, 3, shapes[1])
    _result(d, 6)
    _optionally(d, {8: [group * filters]})


def _image(d, channels, places):
    return [1, *places, channels] if d.attributes.get("channels_last") else [1, channels, *places]


@recipe(MS + "QLinearAveragePool", MS + "QLinearGlobalAveragePool")
def pool(d):
    kernel, places = _window(d)
    d.give(kernel_shape=kernel, channels_last=d.pick(0, 1))
    d.any_of("ceil_mode", "count_include_pad")
    _quantised(d, 0, _image(d, 2, places))
    _result(d, 3)


@recipe(MS + "QLinearSigmoid", MS + "QLinearLeakyRelu", MS + "QLinearSoftmax")
def unary(d):
    _quantised(d, 0, shape := d.shape(1, empty=0), optional_zero=True)
    _result(d, 3)
    d.give(opset=d.pick(11, 13))
    d.maybe(axis=d.axis(len(shape)), alpha=0.25)


@recipe(MS + "QLinearAdd", MS + "QLinearMul")
def binary(d):
    _quantised(d, 0, shape := d.shape(1, empty=0), optional_zero=True)
    _quantised(d, 3, d.narrowed(shape), optional_zero=True)
    _result(d, 6)


@recipe(MS + "QLinearWhere")
def where(d):
    """A scale or zero point that is fed kills onnxruntime's process."""
    d.data(0, shape := d.shape(1, empty=0))
    _quantised(d, 1, shape)
    _quantised(d, 4, d.narrowed(shape))
    _result(d, 7)
    d.fed &= {0, 1, 4}


@recipe(MS + "QLinearConcat")
def concat(d):
    _result(d, 0)
    shape, dtype = d.shape(1, empty=0), d.dtype(1)
    for at in range(2, 2 + 3 * d.integer(1, 3), 3):
        values = np.array(d.integers(math.prod(shape), 0, 7), dtype).reshape(shape)
        d.operands |= {at: values, at + 1: np.float32(d.pick(*_SCALES)), at + 2: np.array(d.integer(0, 7), dtype)}
        d.fed.add(at)
    d.give(axis=d.axis(len(shape)))


@recipe(MS + "MatMulNBits")
def matmul_nbits(d):
    terms, columns, bits, size = d.integer(1, 70), d.integer(1, 3), d.pick(2, 4, 4, 8), d.pick(16, 32)
    blocks = -(-terms // size)
    d.give(K=terms, N=columns, bits=bits, block_size=size)
    d.maybe(accuracy_level=d.pick(0, 1, 4))
    d.data(0, [*d.shape(1, 2, empty=0), terms])
    d.data(1, [columns, blocks, size * bits // 8], range(256))
    _scale(d, 2, [columns, blocks])
    if d.chance():
        d.types[d.schema.inputs[3].parameter] = np.uint8
        d.data(3, [columns, -(-blocks * bits // 8)], range(256))
    if bits == 4 and d.chance(0.2):
        d.data(4, [blocks * size], range(blocks))
    _optionally(d, {5: [columns]})


@recipe(MS + "GatherBlockQuantized")
def gather_block_quantized(d):
    bits, size, blocks, leading = d.pick(2, 4, 8), d.pick(16, 32), d.integer(1, 3), d.shape(1, 2, empty=0)
    d.give(bits=bits, block_size=size, quantize_axis=len(leading))
    d.maybe(gather_axis=0)
    d.data(0, [*leading, blocks * size * bits // 8], range(256))
    d.data(1, d.shape(1, 2, empty=0), range(-leading[0], leading[0]))
    _scale(d, 2, [*leading, blocks])
    if d.chance():
        d.data(3, [*leading, -(-blocks * bits // 8)], range(256))


@recipe(MS + "QAttention")
def attention(d):
    batch, length, width, heads, features = d.integers(5, 1, 3)
    d.data(0, [batch, length, width])
    d.data(1, [width, 3 * heads * features])
    d.data(2, [3 * heads * features])
    _scale(d, 3)
    _scale(d, 4)
    if d.chance():
        d.data(5, [batch, length], (0, 1, 1))
    _optionally(d, {6: [], 7: []})
    d.give(num_heads=heads)
    d.maybe(scale=0.5, mask_filter_value=-1.0, unidirectional=0)
    d.outputs = 1


@recipe(MS + "QEmbedLayerNormalization")
def embedding_norm(d):
    batch, length, width = d.shape(3, 3, empty=0)
    tables = {2: [5, width], 3: [5, width], 5: [width], 6: [width]}
    d.data(0, [batch, length], range(5))
    if d.chance():
        d.data(1, [batch, length], range(2))
        tables[4] = [2, width]
    for at, shape in tables.items():
        d.data(at, shape)
        _scale(d, at + 6)
        d.data(at + 11, [])
    if d.chance():
        d.data(7, [batch, length], (0, 1, 1))
    d.maybe(epsilon=0.01)
