"""One small node for each quantised operator and each of its forms."""

import ml_dtypes
import numpy as np
from onnx import TensorProto

from tests.frontend.numpy_meaning import floats
from tests.onnx_models import Fed, single_node

F, U8, I8 = np.float32, np.uint8, np.int8
MS = {"domain": "com.microsoft"}


def whole(dtype, *shape, seed=0, within=None):
    limits = ml_dtypes.iinfo(dtype)
    least, most = within or (limits.min, limits.max)
    return np.random.default_rng([seed, *shape]).integers(least, most + 1, shape).astype(dtype)


def quantised_node(op, operands, attributes):
    """A model and its feeds. `replaced_opset` is the node's attribute "opset", which is not the model's."""
    model, feeds = single_node(op, *operands, **attributes)
    for attribute in model.graph.node[0].attribute:
        attribute.name = attribute.name.removeprefix("replaced_")
    return model, feeds


def scales(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(0.004, 0.03, shape).astype(F)


def weights(*shape):
    """Of 7 bits, so that no processor's products saturate."""
    return whole(I8, *shape, within=(-64, 63))


X = floats(2, 5, 6)
A, B = Fed(whole(U8, 2, 3, 8)), Fed(whole(U8, 2, 3, 8, seed=1))
IMAGE, FILTERS = Fed(whole(U8, 1, 4, 5, 5)), weights(6, 2, 3, 3)
WINDOW = {"group": 2, "pads": [1, 0, 1, 2], "strides": [1, 2]}
IN, OTHER, OUT = (F(0.021), U8(120)), (F(0.013), U8(99)), (F(0.0173), U8(131))
WIDE = floats(2, 3, 40)
IDS = Fed(np.int64([[3, 0], [-1, 2]]))
TOKENS = Fed(np.int32([[3, 0, 1], [2, 2, 0]]))
FLAGS = Fed(np.int32([[1, 1, 0], [1, 1, 1]]))
TABLES = [whole(U8, rows, 8) for rows in (4, 5, 2)]
NEW = {"opset": 21}
BLOCKS = {"K": 40, "N": 5, "block_size": 16} | MS
INTEGER_GRIDS = (U8, I8, np.uint16, np.int16, ml_dtypes.uint4, ml_dtypes.int4)

EXACT = [
    ("QuantizeLinear", [X, F(0.01)], {"opset": 10}),
    ("QuantizeLinear", [X, F(-0.01), I8(-7)], {}),
    ("QuantizeLinear", [X, Fed(F(-0.01)), Fed(U8(7))], {}),
    ("QuantizeLinear", [Fed(F([0.5, 1.5, 2.5, -0.5, -1.5, 3e38, -3e38, 126.5, 127.5])), F(1), I8(1)], {}),
    ("QuantizeLinear", [Fed(F([3e38, -3e38, 1e-44])), F(1e-30), I8(0)], {}),
    ("QuantizeLinear", [Fed(F([3.4e38, -3.4e38, 1e37])), F(2.68e36), I8(0)], {}),
    ("QuantizeLinear", [X, scales(5), whole(U8, 5)], {}),
    ("QuantizeLinear", [X, scales(6) / 256, whole(np.int16, 6)], NEW | {"axis": -1}),
    ("QuantizeLinear", [X, scales(2, 3, 6), whole(I8, 2, 3, 6)], NEW | {"block_size": 2}),
    ("QuantizeLinear", [X, F(1e-4)], NEW | {"output_dtype": TensorProto.UINT16}),
    ("QuantizeLinear", [X, F(1e-4), np.uint16(30000)], MS),
    ("DequantizeLinear", [A, *IN], {}),
    ("DequantizeLinear", [A, *IN], MS),
    ("DequantizeLinear", [A, scales(3), whole(U8, 3)], {}),
    ("DequantizeLinear", [A.value, scales(2, 3, 3), whole(U8, 2, 3, 3)], NEW | {"axis": 2, "block_size": 3}),
    ("DequantizeLinear", [whole(ml_dtypes.int4, 3, 5), scales(2, 5)], NEW | {"axis": 0, "block_size": 2}),
    ("DequantizeLinear", [whole(np.uint16, 3, 5), F(0.3), np.uint16(9)], NEW),
    ("DequantizeLinear", [whole(np.int32, 7), F(0.3)], {}),
    ("DequantizeLinear", [A.value, np.float16(0.3), U8(3)], NEW),
    ("DequantizeLinear", [X.value.astype(ml_dtypes.float8_e4m3fn), F(0.3)], NEW),
    ("DynamicQuantizeLinear", [X], {"outputs": 3}),
    ("DynamicQuantizeLinear", [Fed(np.abs(X.value))], {"outputs": 3}),
    ("DynamicQuantizeLinear", [Fed(-np.abs(X.value))], {"outputs": 3}),
    ("DynamicQuantizeLinear", [Fed(0 * X.value)], {"outputs": 3}),
    ("MatMulInteger", [A, weights(8, 4)], {}),
    ("MatMulInteger", [A, weights(8, 4), U8(3), whole(I8, 4)], {}),
    ("MatMulInteger", [A, Fed(whole(U8, 2, 8, 4)), Fed(U8(3)), Fed(U8(200))], {}),
    ("ConvInteger", [IMAGE, whole(U8, 6, 2, 3, 3), U8(100), U8(7)], WINDOW),
    ("QLinearMatMul", [A, *IN, weights(8, 4), scales(4), np.zeros(4, I8), *OUT], {}),
    ("QLinearConv", [IMAGE, *IN, FILTERS, scales(6), np.zeros(6, I8), *OUT, np.int32(weights(6)) * 50], WINDOW),
    (
        "QLinearConv",
        [Fed(IMAGE.value.transpose(0, 2, 3, 1).copy()), *IN, FILTERS, F(0.01), I8(0), *OUT],
        MS | WINDOW | {"channels_last": 1},
    ),
    ("QGemm", [Fed(A.value[0]), *IN, weights(8, 4), scales(4), np.zeros(4, I8), np.int32(weights(4)), *OUT], MS),
    ("QGemm", [Fed(A.value[0]), *IN, weights(4, 3), F(0.01), I8(2)], MS | {"transA": 1, "transB": 1, "alpha": 0.3}),
    ("MatMulIntegerToFloat", [A, weights(8, 4), F(0.02), scales(4), U8(9), whole(I8, 4), scales(4)], MS),
    ("DynamicQuantizeMatMul", [X, weights(6, 4), scales(4), None, scales(4)], MS),
    ("DynamicQuantizeMatMul", [X, whole(U8, 6, 4), F(0.01), U8(128)], MS),
    ("GatherBlockQuantized", [whole(U8, 4, 24), IDS, scales(4, 3)], MS | {"block_size": 16}),
    ("GatherBlockQuantized", [whole(U8, 4, 24), IDS, scales(4, 3), whole(U8, 4, 2)], MS | {"block_size": 16}),
    ("GatherBlockQuantized", [whole(U8, 4, 32), IDS, scales(4, 2)], MS | {"block_size": 16, "bits": 8}),
    (
        "GatherBlockQuantized",
        [whole(ml_dtypes.int4, 4, 20), IDS, scales(4, 2), whole(ml_dtypes.int4, 4, 2)],
        MS | NEW | {"block_size": 16},
    ),
    (
        "GatherBlockQuantized",
        [whole(ml_dtypes.uint4, 20, 4), IDS, scales(2, 4)],
        MS | NEW | {"block_size": 16, "quantize_axis": 0},
    ),
]
"""On these, the pinned run has onnxruntime's values exactly."""

CLOSE = [
    ("MatMulNBits", [WIDE, whole(U8, 5, 3, 8), scales(5, 3)], BLOCKS),
    ("MatMulNBits", [WIDE, whole(U8, 5, 3, 8), scales(15), whole(U8, 10), None, scales(5)], BLOCKS),
    ("MatMulNBits", [WIDE, whole(U8, 5, 3, 8), scales(5, 3), scales(5, 3) * 300], BLOCKS),
    ("MatMulNBits", [WIDE, Fed(whole(U8, 5, 3, 8)), Fed(scales(5, 3)), Fed(whole(U8, 5, 2))], BLOCKS),
    ("MatMulNBits", [WIDE, whole(U8, 5, 3, 8), scales(5, 3), None, whole(np.int32, 48, within=(0, 2))], BLOCKS),
    ("MatMulNBits", [WIDE, whole(U8, 5, 3, 16), scales(5, 3) / 8, whole(U8, 5, 3)], BLOCKS | {"bits": 8}),
    ("MatMulNBits", [WIDE, whole(U8, 5, 3, 4), scales(5, 3)], BLOCKS | {"bits": 2}),
    ("QAttention", [A, weights(8, 24), scales(24), F(0.01), scales(24), FLAGS, U8(120), None], MS | {"num_heads": 2}),
    (
        "QEmbedLayerNormalization",
        [TOKENS, FLAGS, *TABLES, *whole(U8, 2, 8), FLAGS, *scales(5), *whole(U8, 5)],
        MS | {"outputs": 2},
    ),
    ("QLinearAdd", [A, *IN, B, *OTHER, *OUT], MS),
    ("QLinearAdd", [A, *IN, whole(U8, 8), *OTHER, F(0.05), U8(0)], MS),
    ("QLinearMul", [A, *IN, B, *OTHER, *OUT], MS),
    ("QLinearSigmoid", [A, *IN, F(1 / 256), U8(0)], MS),
    ("QLinearLeakyRelu", [A, *IN, *OUT], MS | {"alpha": 0.3}),
    ("QLinearSoftmax", [A, *IN, F(1 / 256), U8(0)], MS | {"replaced_opset": 13, "axis": 1}),
    ("QLinearSoftmax", [A, *IN, F(1 / 256), U8(0)], MS | {"replaced_opset": 11, "axis": 1}),
    ("QLinearWhere", [Fed(A.value > 99), A, *IN, B, *OTHER, *OUT], MS),
    ("QLinearConcat", [*OUT, A, *IN, B, *OTHER], MS | {"axis": 1}),
    ("QLinearGlobalAveragePool", [IMAGE, *IN, *OUT], MS | {"channels_last": 0}),
    ("QLinearGlobalAveragePool", [IMAGE, *IN, *OUT], MS | {"channels_last": 1}),
    ("QLinearAveragePool", [IMAGE, *IN, *OUT], MS | {"kernel_shape": [2, 3], "pads": [1, 0, 0, 1]}),
]
"""On these, onnxruntime adds floats in another order, or looks results up in a table."""
