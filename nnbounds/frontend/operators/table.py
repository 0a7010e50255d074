"""The supported operators.

An operator is a function `(builder, *inputs, **attributes)` that returns its output or a list of them.
Attributes have ONNX's names and defaults, and an optional input that is left out is None. A node with an
attribute that the function does not name is refused. A function that names `output_count` is told it,
and gives None for an optional output that it does not support.

ONNX's schema decides what a node may carry at each opset, so one function serves every opset in which the
meaning is the same, even where a list has moved from an attribute to an input.
"""

from collections.abc import Callable, Mapping, Sequence

from nnbounds.frontend.operators import (
    activations,
    attention,
    einsum,
    elementwise,
    fused,
    fused_bert,
    generators,
    indexing,
    movement,
    normalization,
    padding,
    products,
    reductions,
    slicing,
    windows,
)
from nnbounds.ir.activations import gelu, hard_swish, mish, softplus, softsign
from nnbounds.ir.composites import log_softmax, softmax
from nnbounds.ir.program import Var

Operator = Callable[..., Var | Sequence[Var | None]]

OLDEST_OPSET = 11
NEWEST_OPSET = 29
"""An operator that ONNX redefines after this opset is unsupported there, until its changes are read."""

_SAME_NAME = "Neg Abs Floor Sqrt Exp Log Erf Tanh Sigmoid Sin Cos Add Sub Mul Div Less Equal Not And Or"

_IN_EVERY_OPSET: dict[str, Operator] = {
    **{name: elementwise.primitive(name.lower()) for name in _SAME_NAME.split()},
    "IsNaN": elementwise.primitive("is_nan"),
    "Where": elementwise.primitive("select"),
    "Max": elementwise.variadic("max"),
    "Min": elementwise.variadic("min"),
    "Identity": elementwise.identity,
    "Ceil": elementwise.ceil,
    "Relu": elementwise.relu,
    "Pow": elementwise.pow,
    "Greater": elementwise.greater,
    "LessOrEqual": elementwise.less_or_equal,
    "GreaterOrEqual": elementwise.greater_or_equal,
    "Xor": elementwise.xor,
    "Cast": elementwise.cast,
    "MatMul": products.matmul,
    "ReduceSum": reductions.reduce_sum,
    "ReduceMean": reductions.reduce_mean,
    "ReduceMax": reductions.reduce_max,
    "ArgMax": reductions.argmax,
    "CumSum": reductions.cumsum,
    "LayerNormalization": normalization.layer_normalization,
    "RMSNormalization": normalization.rms_normalization,
    "Reshape": movement.reshape,
    "Flatten": movement.flatten,
    "Squeeze": movement.squeeze,
    "Unsqueeze": movement.unsqueeze,
    "Transpose": movement.transpose,
    "Expand": movement.expand,
    "Concat": movement.concat,
    "Gather": movement.gather,
    "Slice": slicing.slice,
    "Split": slicing.split,
    "Constant": generators.constant,
    "ConstantOfShape": generators.constant_of_shape,
    "Shape": generators.shape,
    "Range": generators.range,
    "CastLike": elementwise.cast_like,
    "Reciprocal": elementwise.reciprocal,
    "Sum": elementwise.sum_of,
    "Mean": elementwise.mean_of,
    "Clip": elementwise.clip,
    "Sign": elementwise.sign,
    "IsInf": elementwise.is_inf,
    "Mod": elementwise.mod,
    "Dropout": elementwise.dropout,
    "Gelu": activations.gelu,
    "Swish": activations.swish,
    "SwiGLU": activations.swiglu,
    "PRelu": activations.prelu,
    "LeakyRelu": activations.leaky_relu,
    "Elu": activations.elu,
    "Selu": activations.selu,
    "HardSigmoid": activations.hard_sigmoid,
    "HardSwish": activations.plain(hard_swish),
    "Softplus": activations.plain(softplus),
    "Softsign": activations.plain(softsign),
    "Mish": activations.plain(mish),
    "Einsum": einsum.einsum,
    "Conv": windows.conv,
    "MaxPool": windows.max_pool,
    "AveragePool": windows.average_pool,
    "GlobalAveragePool": windows.global_average_pool,
    "GlobalMaxPool": windows.global_max_pool,
    "Attention": attention.attention,
    "RotaryEmbedding": attention.rotary_embedding,
    "ReduceMin": reductions.reduce_min,
    "ReduceProd": reductions.reduce_prod,
    "ReduceL1": reductions.reduce_l1,
    "ReduceL2": reductions.reduce_l2,
    "ReduceSumSquare": reductions.reduce_sum_square,
    "ArgMin": reductions.argmin,
    "BatchNormalization": normalization.batch_normalization,
    "InstanceNormalization": normalization.instance_normalization,
    "Tile": movement.tile,
    "Trilu": movement.trilu,
    "Pad": padding.pad,
    "GatherElements": indexing.gather_elements,
    "GatherND": indexing.gather_nd,
    "ScatterElements": indexing.scatter_elements,
    "ScatterND": indexing.scatter_nd,
    "OneHot": indexing.one_hot,
    "Size": generators.size,
}

OPERATORS: Mapping[str, Mapping[int, Operator]] = {
    **{name: {OLDEST_OPSET: operator} for name, operator in _IN_EVERY_OPSET.items()},
    "Gemm": {OLDEST_OPSET: products.matrix_gemm, 29: products.gemm},
    "Softmax": {OLDEST_OPSET: normalization.flattening(softmax), 13: normalization.along_axis(softmax)},
    "LogSoftmax": {OLDEST_OPSET: normalization.flattening(log_softmax), 13: normalization.along_axis(log_softmax)},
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
    "com.microsoft.QuickGelu": (fused.quick_gelu, 1),
    "com.microsoft.SkipLayerNormalization": (fused.skip_layer_normalization, 4),
    "com.microsoft.SkipSimplifiedLayerNormalization": (fused.skip_simplified_layer_normalization, 4),
    "com.microsoft.SimplifiedLayerNormalization": (fused.simplified_layer_normalization, 1),
    "SimplifiedLayerNormalization": (fused.simplified_layer_normalization, 1),
    "LayerNormalization": (normalization.layer_normalization, 3),
}
"""onnxruntime's operators, with their numbers of outputs. It writes the last two in the standard domain."""
