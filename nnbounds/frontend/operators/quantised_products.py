"""Products of 8-bit integers. A float format that holds every partial sum makes them exact and fast."""

import math
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.operators.movement import require_broadcasts_to
from nnbounds.frontend.operators.products import matmul
from nnbounds.frontend.operators.quantisation import INT32, dequantize_linear, quantize_linear, spread
from nnbounds.frontend.operators.saturating_pairs import REASON, may_saturate
from nnbounds.frontend.operators.windows import Window, convolved, sweeps_of_filters
from nnbounds.frontend.stored import from_stored, is_stored
from nnbounds.ir import quantised
from nnbounds.ir.builder import Builder
from nnbounds.ir.dims import Symbolic
from nnbounds.ir.primitives import require
from nnbounds.ir.program import INT64, Var
from nnbounds.ir.quantised import SINGLE, UINT8, Span, as_stored, carrier
from nnbounds.semantics.formats import integer_limits, is_float

INT8 = np.dtype(np.int8)
_FURTHEST = 255
"""From an 8-bit integer to its zero point."""


def _exactly(
    b: Builder, product: Callable[..., Var], x: Var, y: Var, span: Span, saturating: bool, **attributes: Any
) -> Var:
    total = product(b, b.cast(x, carrier(span)), b.cast(y, carrier(span)), **attributes)
    return b.cast(quantised.beyond_profiles(b, total, REASON) if saturating else total, INT64)


@as_stored
def integer_matmul(b: Builder, x: Var, y: Var, *, span: Span, saturating: bool) -> Var:
    return _exactly(b, matmul, x, y, span, saturating)


@as_stored
def integer_conv(b: Builder, x: Var, weights: Var, *, span: Span, saturating: bool, **attributes: Any) -> Var:
    return _exactly(b, convolved, x, weights, span, saturating, **attributes)


def _stored_steps(x: np.ndarray, zero: np.ndarray | None) -> np.ndarray:
    return np.subtract(x, 0 if zero is None else zero, dtype=SINGLE, order="C")


def _largest_total(steps: np.ndarray, *, axes: tuple[int, ...]) -> np.ndarray:
    return np.array(np.abs(steps).sum(axes, np.float64).max(initial=0))


def _steps(b: FoldingBuilder, x: Var, zero: Var | None) -> Var:
    """x − zero: in float32 if it is stored, so that it is a weight like others, and else in int32."""
    require(x.dtype in (INT8, UINT8), f"expected integers of 8 bits, got {x}")
    if zero is not None:
        require(zero.dtype == x.dtype, f"the zero point of {x} cannot be {zero}")
        require_broadcasts_to(zero, x.shape)
    if is_stored(b, x, zero):
        return b.constant(from_stored(b, _stored_steps, x, zero))
    return b.cast(x, INT32) if zero is None else b.apply("sub", b.cast(x, INT32), b.cast(zero, INT32))


def _span(b: FoldingBuilder, right: Var, axes: tuple[int, ...]) -> Span:
    """Holds every partial sum of a product that sums over these axes of its right operand."""
    if is_stored(b, right):
        total = int(from_stored(b, _largest_total, right, axes=axes))
    else:
        sizes = (right.shape[axis] for axis in axes)  # a program with symbolic sizes never runs
        total = _FURTHEST * math.prod(size for size in sizes if not isinstance(size, Symbolic))
    return -_FURTHEST * total, _FURTHEST * total


def by_row(b: Builder, parameter: Var) -> Var:
    """A list of scales or zero points of a left operand has one for each row."""
    if math.prod(parameter.shape) == 1:
        return b.reshape(parameter, ())
    return b.reshape(parameter, (*parameter.shape, 1)) if parameter.rank == 1 else parameter


def by_column(b: Builder, parameter: Var) -> Var:
    return b.reshape(parameter, ()) if math.prod(parameter.shape) == 1 else parameter


def matmul_integer(b: FoldingBuilder, x: Var, y: Var, x_zero: Var | None = None, y_zero: Var | None = None) -> Var:
    require(x.rank > 0 and y.rank > 0, f"cannot multiply {x} by {y}")
    left, right = _steps(b, x, x_zero and by_row(b, x_zero)), _steps(b, y, y_zero and by_column(b, y_zero))
    axis = max(y.rank - 2, 0)
    saturating = x.dtype == UINT8 and may_saturate(b, y, axis)
    return b.cast(b.composite(integer_matmul, left, right, span=_span(b, right, (axis,)), saturating=saturating), INT32)


def conv_integer(
    b: FoldingBuilder,
    x: Var,
    weights: Var,
    x_zero: Var | None = None,
    weights_zero: Var | None = None,
    *,
    group: int = 1,
    **window: Unpack[Window],
) -> Var:
    """Padding has the value of the zero point."""
    require(x_zero is None or math.prod(x_zero.shape) == 1, f"the input has one zero point, not {x_zero}")
    left = _steps(b, x, x_zero and b.reshape(x_zero, ()))
    right = _steps(b, weights, weights_zero and spread(b, weights_zero, weights, 0, 0))
    span = _span(b, right, tuple(range(1, weights.rank)))
    saturating = x.dtype == UINT8 and weights.rank > 2 and may_saturate(b, weights, None)
    sweeps = sweeps_of_filters(b, x, weights, window)
    total = b.composite(integer_conv, left, right, span=span, saturating=saturating, group=group, sweeps=sweeps)
    return b.cast(total, INT32)


def scaled(b: Builder, total: Var, *scales: Var, alpha: float = 1.0) -> Var:
    """In float32: `total` times the first two scales, and divided by a third."""
    for scale in scales:
        require(is_float(scale.dtype) and scale.dtype.itemsize <= 4, f"a scale cannot be {scale}")
        require_broadcasts_to(scale, total.shape)
    return b.composite(quantised.scaled_total, total, *scales, alpha=alpha)


def requantised(b: Builder, steps: Var, zero: Var) -> Var:
    require(zero.dtype in (INT8, UINT8), f"expected a zero point of 8 bits, got {zero}")
    zero = by_row(b, zero)
    require_broadcasts_to(zero, steps.shape)
    return b.composite(quantised.requantise, steps, zero, dtype=zero.dtype, span=integer_limits(zero.dtype))


def qlinear_matmul(
    b: FoldingBuilder, x: Var, x_scale: Var, x_zero: Var, y: Var, y_scale: Var, y_zero: Var, scale: Var, zero: Var
) -> Var:
    if any(is_float(var.dtype) for var in (x, y, zero)):
        left = dequantize_linear(b, x, x_scale, x_zero, axis=-2)
        return quantize_linear(b, matmul(b, left, dequantize_linear(b, y, y_scale, y_zero, axis=-1)), scale, zero)
    total = matmul_integer(b, x, y, x_zero, y_zero)
    return requantised(b, scaled(b, total, by_row(b, x_scale), by_column(b, y_scale), by_row(b, scale)), zero)


def qlinear_conv(
    b: FoldingBuilder,
    x: Var,
    x_scale: Var,
    x_zero: Var,
    weights: Var,
    weights_scale: Var,
    weights_zero: Var,
    scale: Var,
    zero: Var,
    bias: Var | None = None,
    *,
    group: int = 1,
    **window: Unpack[Window],
) -> Var:
    total = conv_integer(b, x, weights, x_zero, weights_zero, group=group, **window)
    if bias is not None:
        require(bias.shape == weights.shape[:1], f"expected a bias for each filter of {weights}, got {bias}")
        total = b.apply("add", total, spread(b, bias, total, 1, 0))
    scales = b.reshape(x_scale, ()), spread(b, weights_scale, total, 1, 0), b.reshape(scale, ())
    return requantised(b, scaled(b, total, *scales), b.reshape(zero, ()))
