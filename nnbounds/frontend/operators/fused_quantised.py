"""The fusions that onnxruntime writes for quantised models.

Products are exact in integers, and are then scaled in float32. Each other QLinear operator dequantises, runs the float
operator and quantises.
"""

import math
from collections.abc import Callable
from typing import Unpack

import numpy as np

from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.operators import windows
from nnbounds.frontend.operators.activations import leaky_relu, single
from nnbounds.frontend.operators.fused import SKIP_EPSILON, fitted
from nnbounds.frontend.operators.fused_bert import attention_of_projection, embed_layer_normalization
from nnbounds.frontend.operators.movement import concat
from nnbounds.frontend.operators.normalization import along_axis, flattening
from nnbounds.frontend.operators.quantisation import dequantize_linear, dynamic_quantize_linear, quantize_linear
from nnbounds.frontend.operators.quantised_products import (
    by_column,
    by_row,
    matmul_integer,
    qlinear_conv,
    requantised,
    scaled,
)
from nnbounds.frontend.operators.windows import Window
from nnbounds.frontend.stored import from_stored, is_stored
from nnbounds.ir import composites
from nnbounds.ir.primitives import IllTyped, require
from nnbounds.ir.program import Var
from nnbounds.ir.quantised import beyond_profiles, with_leeway
from nnbounds.semantics.formats import FLOAT32

_LARGEST_GAIN = 2**10


def matmul_integer_to_float(
    b: FoldingBuilder,
    x: Var,
    y: Var,
    x_scale: Var,
    y_scale: Var,
    x_zero: Var | None = None,
    y_zero: Var | None = None,
    bias: Var | None = None,
) -> Var:
    total = matmul_integer(b, x, y, x_zero, y_zero)
    result = b.cast(scaled(b, total, by_row(b, x_scale), by_column(b, y_scale)), x_scale.dtype)
    return composites.total(b, result, *fitted(result, bias))


def dynamic_quantize_matmul(
    b: FoldingBuilder, x: Var, y: Var, y_scale: Var, y_zero: Var | None = None, bias: Var | None = None
) -> Var:
    steps, scale, zero = dynamic_quantize_linear(b, x)
    return matmul_integer_to_float(b, steps, y, scale, y_scale, zero, y_zero, bias)


def qgemm(
    b: FoldingBuilder,
    x: Var,
    x_scale: Var,
    x_zero: Var,
    y: Var,
    y_scale: Var,
    y_zero: Var,
    bias: Var | None = None,
    scale: Var | None = None,
    zero: Var | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Var:
    """The bias is in steps of the product. Without a scale and a zero point, the result is in floats."""
    require(x.rank == y.rank == 2, f"expected two matrices, got {x} and {y}")
    require((scale is None) == (zero is None), "the result's scale and zero point must be given together")
    x, y = (b.transpose(matrix, (1, 0)) if turned else matrix for matrix, turned in ((x, transA), (y, transB)))
    total = matmul_integer(b, x, y, b.reshape(x_zero, ()), y_zero)
    total = composites.total(b, total, *fitted(total, bias))
    scales = b.reshape(x_scale, ()), by_column(b, y_scale)
    if scale is None or zero is None:
        return scaled(b, total, *scales, alpha=alpha)
    return requantised(b, scaled(b, total, *scales, b.reshape(scale, ()), alpha=alpha), zero)


def qattention(
    b: FoldingBuilder,
    x: Var,
    weights: Var,
    bias: Var,
    x_scale: Var,
    weights_scale: Var,
    mask: Var | None = None,
    x_zero: Var | None = None,
    weights_zero: Var | None = None,
    past: Var | None = None,
    *,
    num_heads: int = 0,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Var:
    """Only the projection is in integers."""
    require(past is None and not unidirectional, "a past or unidirectional attention is not supported")
    require(x.rank == 3 and weights.rank == 2, f"cannot project {x} by {weights}")
    projected = matmul_integer_to_float(b, x, weights, x_scale, weights_scale, x_zero, weights_zero, bias)
    return attention_of_projection(b, projected, mask, None, num_heads, mask_filter_value, (), scale)


def qembed_layer_normalization(
    b: FoldingBuilder,
    ids: Var,
    segment_ids: Var | None = None,
    words: Var | None = None,
    positions: Var | None = None,
    segments: Var | None = None,
    gamma: Var | None = None,
    beta: Var | None = None,
    mask: Var | None = None,
    words_scale: Var | None = None,
    positions_scale: Var | None = None,
    segments_scale: Var | None = None,
    gamma_scale: Var | None = None,
    beta_scale: Var | None = None,
    words_zero: Var | None = None,
    positions_zero: Var | None = None,
    segments_zero: Var | None = None,
    gamma_zero: Var | None = None,
    beta_zero: Var | None = None,
    *,
    epsilon: float = SKIP_EPSILON,
    output_count: int,
) -> list[Var]:
    scales = words_scale, positions_scale, segments_scale, gamma_scale, beta_scale
    zeros = words_zero, positions_zero, segments_zero, gamma_zero, beta_zero
    stored = zip((words, positions, segments, gamma, beta), scales, zeros, strict=True)
    words, positions, segments, gamma, beta = (x and _floats(b, x, scale, zero) for x, scale, zero in stored)
    return embed_layer_normalization(
        b, ids, segment_ids, words, positions, segments, gamma, beta, mask, epsilon=epsilon, output_count=output_count
    )


def _floats(b: FoldingBuilder, x: Var | None, scale: Var | None, zero: Var | None) -> Var:
    if x is None or scale is None:
        raise IllTyped("a quantised operand or its scale is left out")
    return dequantize_linear(b, x, b.reshape(scale, ()), zero and b.reshape(zero, ()))


def _like(b: FoldingBuilder, like: Var, result: Var, scale: Var | None, zero: Var | None) -> Var:
    """Quantised to the type of `like`."""
    if scale is None:
        raise IllTyped("the result's scale is left out")
    return quantize_linear(b, result, b.reshape(scale, ()), b.reshape(zero or b.constant(0, like.dtype), ()))


def _largest_size(x: np.ndarray) -> np.ndarray:
    return np.array(np.abs(x.astype(np.float64)).max(initial=0))


def _in_result_steps(b: FoldingBuilder, result: Var, *scales: Var | None, multiplied: bool = False) -> Var:
    """The result's scale comes first. The gain g is how many of its steps one step of each operand makes.

    onnxruntime computes in those steps, and errs by under 2^-13 (g + 1) of them, or 2048u(g + 1) with u = 2^-24:

    - On x86 a sum has 7 stages that round sizes of 255(g + 1) at most: the two ratios of scales, their products with
      the zero points, the sum of those, the result's zero point less that, the products with the operands, and two
      additions.
    - On Arm a sum is exact but for its ratios r ≥ s, which are rounded to within 5ur and u(4r + s). Unless it
      saturates, r's term is at most 256 + 255s, so it errs by 5u(256 + 255s) + 255u(4r + s) at most.
    - A product has 4 roundings, of sizes up to 256 unless it saturates. It first multiplies its scales, which must give
      a normal number. A pool adds the zero point before it rounds.

    The result goes to int32 before it saturates. Up to g = 2^10, 255² g fits that.
    """
    if None in scales:
        return result
    reason = f"a step of its operands may be over {_LARGEST_GAIN:,} of its result, where onnxruntime loses whole steps"
    if is_stored(b, *scales):
        step, *sizes = (float(from_stored(b, _largest_size, scale)) for scale in scales)
        reach = math.prod(sizes) if multiplied else sum(sizes)
        if multiplied and not FLOAT32.smallest_normal <= reach <= FLOAT32.largest:
            reason = "onnxruntime multiplies its operands' scales, which underflows or overflows"
        elif reach <= _LARGEST_GAIN * step < math.inf:
            return with_leeway(b, result, 2**-13 * (reach + step))
    b.warn_once(reason)
    return beyond_profiles(b, result, reason)


def qlinear_binary(op: str) -> Callable[..., Var]:
    def operator(
        b: FoldingBuilder,
        x: Var,
        x_scale: Var,
        x_zero: Var | None = None,
        y: Var | None = None,
        y_scale: Var | None = None,
        y_zero: Var | None = None,
        scale: Var | None = None,
        zero: Var | None = None,
    ) -> Var:
        result = b.apply(op, _floats(b, x, x_scale, x_zero), _floats(b, y, y_scale, y_zero))
        return _like(b, x, _in_result_steps(b, result, scale, x_scale, y_scale, multiplied=op == "mul"), scale, zero)

    return operator


def qlinear_sigmoid(
    b: FoldingBuilder,
    x: Var,
    x_scale: Var,
    x_zero: Var | None = None,
    scale: Var | None = None,
    zero: Var | None = None,
) -> Var:
    return _like(b, x, b.bind("sigmoid", _floats(b, x, x_scale, x_zero)), scale, zero)


def qlinear_leaky_relu(
    b: FoldingBuilder,
    x: Var,
    x_scale: Var,
    x_zero: Var | None = None,
    scale: Var | None = None,
    zero: Var | None = None,
    *,
    alpha: float = single(0.01),
) -> Var:
    return _like(b, x, leaky_relu(b, _floats(b, x, x_scale, x_zero), alpha=alpha), scale, zero)


def qlinear_softmax(
    b: FoldingBuilder,
    x: Var,
    x_scale: Var,
    x_zero: Var | None = None,
    scale: Var | None = None,
    zero: Var | None = None,
    *,
    axis: int = -1,
    opset: int = 0,
) -> Var:
    """`opset` is that of the Softmax that it replaces."""
    require(opset > 0, "the attribute 'opset' must be given")
    softmax = (flattening if opset < 13 else along_axis)(composites.softmax)
    result = softmax(b, _floats(b, x, x_scale, x_zero), axis=axis)
    if not (scale and is_stored(b, scale) and from_stored(b, _has_whole_reciprocal, scale)):
        reason = "onnxruntime rounds 1 ÷ y_scale down to a whole number, which can move a result by one more step"
        b.warn_once(reason)
        result = beyond_profiles(b, result, reason)
    return _like(b, x, result, scale, zero)


def _has_whole_reciprocal(scale: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.array(np.all(np.float32(1) / scale % 1 == 0))


def qlinear_where(
    b: FoldingBuilder,
    condition: Var,
    x: Var,
    x_scale: Var,
    x_zero: Var,
    y: Var,
    y_scale: Var,
    y_zero: Var,
    scale: Var,
    zero: Var,
) -> Var:
    chosen = b.apply("select", condition, _floats(b, x, x_scale, x_zero), _floats(b, y, y_scale, y_zero))
    return _like(b, x, chosen, scale, zero)


def qlinear_concat(b: FoldingBuilder, scale: Var, zero: Var, *operands: Var | None, axis: int = 0) -> Var:
    require(len(operands) > 0 and len(operands) % 3 == 0, "each part must come with a scale and a zero point")
    parts = (_floats(b, *operands[at : at + 3]) for at in range(0, len(operands), 3))
    return _like(b, zero, concat(b, *parts, axis=axis), scale, zero)


def _by_channels(b: FoldingBuilder, x: Var, channels_last: int, operator: Callable[[Var], Var]) -> Var:
    """`operator` takes the channels on axis 1."""
    if not channels_last:
        return operator(x)
    require(x.rank > 2, f"{x} has no axis for channels")
    result = operator(b.transpose(x, (0, x.rank - 1, *range(1, x.rank - 1))))
    return b.transpose(result, (0, *range(2, x.rank), 1))


def qlinear_global_average_pool(
    b: FoldingBuilder, x: Var, x_scale: Var, x_zero: Var, scale: Var, zero: Var, *, channels_last: int = 0
) -> Var:
    floats = _floats(b, x, x_scale, x_zero)
    return _like(b, x, _by_channels(b, floats, channels_last, lambda y: windows.global_average_pool(b, y)), scale, zero)


def qlinear_average_pool(
    b: FoldingBuilder,
    x: Var,
    x_scale: Var,
    x_zero: Var | None = None,
    scale: Var | None = None,
    zero: Var | None = None,
    *,
    channels_last: int = 0,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    **window: Unpack[Window],
) -> Var:
    require("kernel_shape" in window, "the attribute 'kernel_shape' must be given")

    def pooled(y: Var) -> Var:
        return windows.average_pool(b, y, ceil_mode=ceil_mode, count_include_pad=count_include_pad, **window)

    result = _by_channels(b, _floats(b, x, x_scale, x_zero), channels_last, pooled)
    return _like(b, x, _in_result_steps(b, result, scale, x_scale), scale, zero)


def qlinear_conv_by_channels(
    b: FoldingBuilder, x: Var, *operands: Var, channels_last: int = 0, group: int = 1, **window: Unpack[Window]
) -> Var:
    require(len(operands) in (7, 8), f"expected 8 or 9 inputs, got {len(operands) + 1}")
    return _by_channels(b, x, channels_last, lambda y: qlinear_conv(b, y, *operands, group=group, **window))
