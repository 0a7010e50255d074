"""The supported operators.

An operator is a function `(builder, *inputs, **attributes)` that returns its output or a list of them.
Attributes have ONNX's names and defaults, and an optional input that is left out is None. A node with an
attribute that the function does not name is refused. A function that names `output_count` is told it.

ONNX's schema decides what a node may carry at each opset, so one function serves every opset in which the
meaning is the same, even where a list has moved from an attribute to an input.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from nnbounds.frontend.operators import (
    elementwise,
    generators,
    movement,
    normalization,
    products,
    reductions,
    slicing,
)
from nnbounds.ir.program import Var

Operator = Callable[..., Var | Sequence[Var]]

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
}

OPERATORS: Mapping[str, Mapping[int, Operator]] = {
    **{name: {OLDEST_OPSET: operator} for name, operator in _IN_EVERY_OPSET.items()},
    "Gemm": {OLDEST_OPSET: products.matrix_gemm, 29: products.gemm},
    "Softmax": {OLDEST_OPSET: normalization.flattening_softmax, 13: normalization.softmax},
}
"""For each operator, its variants by the first opset in which they apply."""
