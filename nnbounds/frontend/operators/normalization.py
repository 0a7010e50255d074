"""Softmax and the norms. Each result is one composite, with movement round it."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from nnbounds.formats import FLOAT64, is_float
from nnbounds.frontend.operators.axes import merge_from, resolve_axis, swap_with_last
from nnbounds.frontend.operators.movement import require_broadcasts_to
from nnbounds.frontend.tensors import DTYPES, type_name
from nnbounds.ir import composites
from nnbounds.ir.builder import Builder
from nnbounds.ir.primitives import require
from nnbounds.ir.program import Var

_EPSILON = float(np.float32(1e-5))
"""ONNX's default, which like every float attribute is a float32."""


def softmax(b: Builder, x: Var, *, axis: int = -1) -> Var:
    axis = resolve_axis(axis, x.rank)
    return swap_with_last(b, _softmax_rows(b, swap_with_last(b, x, axis)), axis)


def flattening_softmax(b: Builder, x: Var, *, axis: int = 1) -> Var:
    """Before opset 13, a row is `axis` and all the axes after it."""
    return b.reshape(_softmax_rows(b, merge_from(b, x, resolve_axis(axis, x.rank))), x.shape)


def _softmax_rows(b: Builder, x: Var) -> Var:
    return b.composite(composites.softmax, x) if x.shape[-1] != 0 else x


def layer_normalization(
    b: Builder,
    x: Var,
    scale: Var,
    bias: Var | None = None,
    *,
    axis: int = -1,
    epsilon: float = _EPSILON,
    stash_type: int = TensorProto.FLOAT,
    output_count: int,
) -> list[Var]:
    axis, stash = resolve_axis(axis, x.rank), _stash(x, stash_type)
    rows = merge_from(b, x, axis)
    affine = [_along_rows(b, weight, x, axis) for weight in (scale, bias) if weight is not None]
    result = b.reshape(b.composite(composites.layer_norm, rows, *affine, epsilon=epsilon), x.shape)
    statistics = []
    if output_count > 1:
        statistics.append(b.composite(composites.mean, b.cast(rows, stash)))
    if output_count > 2:
        statistics.append(b.composite(composites.inverse_deviation, b.cast(rows, stash), epsilon=epsilon))
    return [result, *(b.reshape(s, x.shape[:axis] + (1,) * (x.rank - axis)) for s in statistics)]


def rms_normalization(
    b: Builder,
    x: Var,
    scale: Var,
    *,
    axis: int = -1,
    epsilon: float = _EPSILON,
    stash_type: int = TensorProto.FLOAT,
) -> Var:
    axis = resolve_axis(axis, x.rank)
    _stash(x, stash_type)
    rows, scale = merge_from(b, x, axis), _along_rows(b, scale, x, axis)
    return b.reshape(b.composite(composites.rms_norm, rows, scale, epsilon=epsilon), x.shape)


def _stash(x: Var, stash_type: int) -> np.dtype:
    """The type of a norm's statistics. The norm runs in the accumulator format, so no other is accepted."""
    require(is_float(x.dtype), f"expected floats, got {x}")
    usual = stash_type == TensorProto.FLOAT or (stash_type == TensorProto.DOUBLE and x.dtype == FLOAT64.dtype)
    require(usual, f"stash_type {type_name(stash_type)} is not supported for {x.dtype.name}")
    return DTYPES[stash_type]


def _along_rows(b: Builder, weight: Var, x: Var, axis: int) -> Var:
    """A scale or bias that broadcasts to `x`, laid out for `x` with its axes merged from `axis`."""
    require_broadcasts_to(weight, x.shape)
    if axis == x.rank - 1:
        return weight
    leading = ((1,) * (x.rank - weight.rank) + weight.shape)[:axis]
    return merge_from(b, b.broadcast(weight, leading + x.shape[axis:]), axis)
