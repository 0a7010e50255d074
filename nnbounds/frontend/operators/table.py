"""The supported operators.

An operator is a function `(builder, *inputs, **attributes)` that returns its output or a list of them.
Attributes have ONNX's names and defaults, and an optional input that is left out is None. A node with an
attribute that the function does not name is refused. A function that names `output_count` is told it,
and gives None for an optional output that it does not support.

ONNX's schema decides what a node may carry at each opset, so one function serves every opset in which the
meaning is the same, even where a list has moved from an attribute to an input.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType

from nnbounds.frontend.operators import (
    activations,
    attention,
    bits,
    casts,
    decoders,
    einsum,
    elementary,
    elementwise,
    experts,
    fused,
    fused_bert,
    fused_quantised,
    generators,
    grids,
    indexing,
    layouts,
    legacy,
    movement,
    normalization,
    overlaps,
    padding,
    products,
    quantisation,
    quantised_blocks,
    quantised_products,
    reductions,
    resize,
    signals,
    slicing,
    statistics,
    top_k,
    windows,
)
from nnbounds.ir.activations import gelu, hard_swish, mish, softplus, softsign
from nnbounds.ir.composites import log_softmax, softmax
from nnbounds.ir.program import Var

Operator = Callable[..., Var | Sequence[Var | None]]

OLDEST_OPSET = 7
NEWEST_OPSET = 29
"""An operator that ONNX redefines after this opset is unsupported there, until its changes are read."""

_FAMILIES = {
    activations: "Gelu Swish SwiGLU PRelu LeakyRelu Elu Selu HardSigmoid",
    attention: "Attention RotaryEmbedding",
    casts: "Cast CastLike",
    bits: "BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor",
    einsum: "Einsum",
    elementary: "Tan Sinh Cosh Asinh Acosh Atanh Expm1 Log1p Celu Round Mod ThresholdedRelu Shrink GeGLU",
    elementwise: "Identity Ceil Relu Pow Greater LessOrEqual GreaterOrEqual Xor IsNaN Reciprocal Clip Sign "
    "IsInf Dropout",
    experts: "GroupedMatMul",
    generators: "Constant ConstantOfShape Shape Range Size",
    grids: "AffineGrid",
    indexing: "GatherElements GatherND ScatterElements ScatterND OneHot",
    layouts: "DepthToSpace SpaceToDepth EyeLike CenterCropPad ReverseSequence TensorScatter NonZero Compress",
    movement: "Reshape Flatten Squeeze Unsqueeze Transpose Expand Concat Gather Tile Trilu",
    normalization: "LayerNormalization RMSNormalization BatchNormalization InstanceNormalization",
    overlaps: "ConvTranspose Col2Im MaxUnpool",
    padding: "Pad",
    products: "MatMul",
    quantisation: "QuantizeLinear DequantizeLinear DynamicQuantizeLinear",
    quantised_products: "MatMulInteger ConvInteger QLinearMatMul QLinearConv",
    reductions: "ReduceSum ReduceMean ReduceMax ArgMax CumSum ReduceMin ReduceProd ReduceL1 ReduceL2 "
    "CumProd ReduceSumSquare ArgMin ReduceLogSum ReduceLogSumExp",
    signals: "HannWindow BlackmanWindow",
    slicing: "Slice Split",
    statistics: "LpNormalization MeanVarianceNormalization LRN LogCumSumExp NegativeLogLikelihoodLoss "
    "SoftmaxCrossEntropyLoss",
    top_k: "TopK",
    windows: "Conv MaxPool AveragePool GlobalAveragePool GlobalMaxPool LpPool GlobalLpPool CausalConvWithState",
}
"""The operators that are the function of the same name in a module: GatherND is `indexing.gather_nd`."""


def _function(family: ModuleType, op_type: str) -> Operator:
    (name,) = (name for name in vars(family) if name[0] != "_" and name.replace("_", "") == op_type.lower())
    return getattr(family, name)


_PRIMITIVES = "Neg Abs Floor Sqrt Exp Log Erf Tanh Sigmoid Sin Cos Add Sub Mul Div Less Equal Not And Or"

_IN_EVERY_OPSET: dict[str, Operator] = {
    **{name: elementwise.primitive(name.lower()) for name in _PRIMITIVES.split()},
    **{name: _function(family, name) for family, names in _FAMILIES.items() for name in names.split()},
    "Where": elementwise.primitive("select"),
    "Max": elementwise.variadic("max"),
    "Min": elementwise.variadic("min"),
    "Sum": elementwise.sum_of,
    "Mean": elementwise.mean_of,
    "HardSwish": activations.plain(hard_swish),
    "Softplus": activations.plain(softplus),
    "Softsign": activations.plain(softsign),
    "Mish": activations.plain(mish),
}

OPERATORS: Mapping[str, Mapping[int, Operator]] = {
    **{name: {OLDEST_OPSET: operator} for name, operator in _IN_EVERY_OPSET.items()},
    "Gemm": {OLDEST_OPSET: products.matrix_gemm, 29: products.gemm},
    "Softmax": {OLDEST_OPSET: normalization.flattening(softmax), 13: normalization.along_axis(softmax)},
    "LogSoftmax": {OLDEST_OPSET: normalization.flattening(log_softmax), 13: normalization.along_axis(log_softmax)},
    **{
        name: {OLDEST_OPSET: _function(legacy, name), since: _IN_EVERY_OPSET[name]}
        for name, since in {
            "BatchNormalization": 9,
            "Clip": 11,
            "OneHot": 11,
            "Pad": 11,
            "Slice": 10,
        }.items()
    },
    "GridSample": {16: grids.old_grid_sample, 20: grids.grid_sample},
    "HammingWindow": {17: signals.old_hamming_window, 29: signals.hamming_window},
    "Hardmax": {OLDEST_OPSET: layouts.flat_hardmax, 13: layouts.hardmax},
    "Resize": {10: resize.upsample, 11: resize.resize},
    "Upsample": {OLDEST_OPSET: resize.upsample},
    "Dropout": {OLDEST_OPSET: legacy.dropout, 10: legacy.dropout_with_booleans, 12: elementwise.dropout},
    "Scatter": {9: legacy.scatter},
    "GroupNormalization": {21: normalization.group_normalization},
}
"""For each operator, its variants by the first opset in which they apply."""

FUSED: Mapping[str, tuple[Operator, int]] = {
    "com.microsoft.Attention": (fused_bert.projected_attention, 1),
    "com.microsoft.BiasGelu": (fused.bias_gelu, 1),
    "com.microsoft.EmbedLayerNormalization": (fused_bert.embed_layer_normalization, 3),
    "com.microsoft.FastGelu": (fused.fast_gelu, 1),
    "com.microsoft.FusedConv": (fused.fused_conv, 1),
    "com.microsoft.FusedGemm": (fused.fused_gemm, 1),
    "com.microsoft.FusedMatMul": (fused.fused_matmul, 1),
    "com.microsoft.Gelu": (activations.plain(gelu), 1),
    "com.microsoft.GroupQueryAttention": (decoders.group_query_attention, 4),
    "com.microsoft.MoE": (experts.mixture_of_experts, 1),
    "com.microsoft.MultiHeadAttention": (decoders.multi_head_attention, 4),
    "com.microsoft.QuantizeLinear": (quantisation.quantize_linear, 1),
    "com.microsoft.DequantizeLinear": (quantisation.dequantize_linear, 1),
    "com.microsoft.MatMulNBits": (quantised_blocks.matmul_nbits, 1),
    "com.microsoft.GatherBlockQuantized": (quantised_blocks.gather_block_quantized, 1),
    "com.microsoft.DynamicQuantizeMatMul": (fused_quantised.dynamic_quantize_matmul, 1),
    "com.microsoft.MatMulIntegerToFloat": (fused_quantised.matmul_integer_to_float, 1),
    "com.microsoft.QAttention": (fused_quantised.qattention, 1),
    "com.microsoft.QEmbedLayerNormalization": (fused_quantised.qembed_layer_normalization, 2),
    "com.microsoft.QGemm": (fused_quantised.qgemm, 1),
    "com.microsoft.QLinearAdd": (fused_quantised.qlinear_binary("add"), 1),
    "com.microsoft.QLinearAveragePool": (fused_quantised.qlinear_average_pool, 1),
    "com.microsoft.QLinearConcat": (fused_quantised.qlinear_concat, 1),
    "com.microsoft.QLinearConv": (fused_quantised.qlinear_conv_by_channels, 1),
    "com.microsoft.QLinearGlobalAveragePool": (fused_quantised.qlinear_global_average_pool, 1),
    "com.microsoft.QLinearLeakyRelu": (fused_quantised.qlinear_leaky_relu, 1),
    "com.microsoft.QLinearMul": (fused_quantised.qlinear_binary("mul"), 1),
    "com.microsoft.QLinearSigmoid": (fused_quantised.qlinear_sigmoid, 1),
    "com.microsoft.QLinearSoftmax": (fused_quantised.qlinear_softmax, 1),
    "com.microsoft.QLinearWhere": (fused_quantised.qlinear_where, 1),
    "com.microsoft.QuickGelu": (fused.quick_gelu, 1),
    "com.microsoft.RotaryEmbedding": (decoders.rotary_embedding, 1),
    "com.microsoft.SkipLayerNormalization": (fused.skip_layer_normalization, 4),
    "com.microsoft.SkipSimplifiedLayerNormalization": (fused.skip_simplified_layer_normalization, 4),
    "com.microsoft.SimplifiedLayerNormalization": (normalization.simplified_layer_normalization, 1),
    "SimplifiedLayerNormalization": (normalization.simplified_layer_normalization, 1),
    "LayerNormalization": (normalization.layer_normalization, 3),
}
"""onnxruntime's operators, with their numbers of outputs. It writes the last two in the standard domain."""

QUANTISED = frozenset(
    operator
    for operator in (*_IN_EVERY_OPSET.values(), *(fusion for fusion, _ in FUSED.values()))
    if inspect.getmodule(operator) in (quantisation, quantised_products, quantised_blocks, fused_quantised)
)
