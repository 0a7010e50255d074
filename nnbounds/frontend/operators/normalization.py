"""Softmax and the norms. Each result is one composite, with movement round it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto

from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.operators.activations import single
from nnbounds.frontend.operators.axes import merge_from, resolve_axis, swap_with_last
from nnbounds.frontend.operators.movement import require_broadcasts_to
from nnbounds.frontend.tensors import DTYPES, type_name
from nnbounds.ir import composites
from nnbounds.ir.builder import Body, Builder
from nnbounds.ir.dims import Shape
from nnbounds.ir.primitives import require
from nnbounds.ir.program import Var
from nnbounds.semantics.formats import FLOAT32, FLOAT64, is_float

EPSILON = single(1e-5)
_MOMENTUM = single(0.9)


def along_axis(body: Body) -> Callable[..., Var]:
    """Softmax or LogSoftmax."""

    def operator(b: Builder, x: Var, *, axis: int = -1) -> Var:
        axis = resolve_axis(axis, x.rank)
        return swap_with_last(b, _on_rows(b, body, swap_with_last(b, x, axis)), axis)

    return operator


def flattening(body: Body) -> Callable[..., Var]:
    """The same before opset 13, where a row is `axis` and all the axes after it."""

    def operator(b: Builder, x: Var, *, axis: int = 1) -> Var:
        return b.reshape(_on_rows(b, body, merge_from(b, x, resolve_axis(axis, x.rank))), x.shape)

    return operator


def _on_rows(b: Builder, body: Body, x: Var) -> Var:
    return b.composite(body, x) if x.shape[-1] != 0 else x


def layer_normalization(
    b: FoldingBuilder,
    x: Var,
    scale: Var,
    bias: Var | None = None,
    *,
    axis: int = -1,
    epsilon: float = EPSILON,
    stash_type: int = TensorProto.FLOAT,
    output_count: int,
) -> list[Var]:
    axis, stages = resolve_axis(axis, x.rank), _stages(b, x, stash_type)
    rows = merge_from(b, x, axis)
    affine = [_along_rows(b, weight, x, axis) for weight in (scale, bias) if weight is not None]
    result = b.reshape(b.composite(composites.layer_norm, rows, *affine, epsilon=epsilon, **stages), x.shape)
    statistics, stash = [], DTYPES[stash_type]
    if output_count > 1:
        statistics.append(b.composite(composites.mean, b.cast(rows, stash)))
    if output_count > 2:
        statistics.append(b.composite(composites.inverse_deviation, b.cast(rows, stash), epsilon=epsilon))
    return [result, *(b.reshape(s, x.shape[:axis] + (1,) * (x.rank - axis)) for s in statistics)]


def rms_normalization(
    b: FoldingBuilder,
    x: Var,
    scale: Var,
    *,
    axis: int = -1,
    epsilon: float = EPSILON,
    stash_type: int = TensorProto.FLOAT,
) -> Var:
    """The normalised value takes the type of the scale before it is scaled."""
    axis, stages = resolve_axis(axis, x.rank), _stages(b, x, stash_type)
    if x.dtype == scale.dtype or b.first_reading:
        return _rms_norm(b, x, scale, axis, epsilon=epsilon, **stages)
    rows = b.cast(merge_from(b, x, axis), _common_type(x, scale))
    normalized = b.cast(b.composite(composites.rms_norm, rows, epsilon=epsilon, **stages), scale.dtype)
    return b.reshape(b.apply("mul", normalized, _along_rows(b, scale, x, axis)), x.shape)


def simplified_layer_normalization(
    b: FoldingBuilder,
    x: Var,
    scale: Var,
    *,
    axis: int = -1,
    epsilon: float = EPSILON,
    stash_type: int = TensorProto.FLOAT,
) -> Var:
    """onnxruntime's RMSNormalization, which scales before it rounds."""
    stages = _stages(b, x, stash_type) | {"staged": False}
    return _rms_norm(b, x, scale, resolve_axis(axis, x.rank), epsilon=epsilon, **stages)


def _rms_norm(b: Builder, x: Var, scale: Var, axis: int, **params: Any) -> Var:
    rows, scale = merge_from(b, x, axis), _along_rows(b, scale, x, axis)
    wide = _common_type(x, scale)
    result = b.composite(composites.rms_norm, b.cast(rows, wide), b.cast(scale, wide), **params)
    return b.reshape(b.cast(result, scale.dtype), x.shape)


def _common_type(x: Var, y: Var) -> np.dtype:
    """A float type that holds both."""
    require(is_float(y.dtype), f"expected floats, got {y}")
    if x.dtype == y.dtype:
        return x.dtype
    return FLOAT64.dtype if FLOAT64.dtype in (x.dtype, y.dtype) else FLOAT32.dtype


def batch_normalization(
    b: Builder,
    x: Var,
    *channels: Var,
    epsilon: float = EPSILON,
    momentum: float = _MOMENTUM,
    training_mode: int = 0,
    output_count: int,
) -> Var:
    require(not training_mode and output_count == 1, "training mode is not supported: export after model.eval()")
    count = x.shape[1] if x.rank > 1 else 1
    spread = [_per_channel(b, weight, (count, *[1] * (x.rank - 2))) for weight in channels]
    return b.composite(composites.batch_norm, x, *spread, epsilon=epsilon)


def instance_normalization(b: Builder, x: Var, scale: Var, bias: Var, *, epsilon: float = EPSILON) -> Var:
    require(x.rank > 2, f"{x} has no spatial axis")
    affine = [_per_channel(b, weight, (x.shape[1], 1)) for weight in (scale, bias)]
    return b.reshape(b.composite(composites.layer_norm, merge_from(b, x, 2), *affine, epsilon=epsilon), x.shape)


def group_normalization(
    b: FoldingBuilder,
    x: Var,
    scale: Var,
    bias: Var,
    *,
    num_groups: int,
    epsilon: float = EPSILON,
    stash_type: int = TensorProto.FLOAT,
) -> Var:
    """As from opset 21, with a scale and a bias for each channel."""
    stages = _stages(b, x, stash_type)
    require(x.rank > 1 and num_groups > 0 and int(x.shape[1]) % num_groups == 0, f"{x} has no {num_groups} groups")
    members, places = x.shape[1] // num_groups, math.prod(x.shape[2:])
    grouped = b.reshape(x, (x.shape[0], num_groups, members, places))
    affine = [_along_rows(b, _per_channel(b, w, (num_groups, members, 1)), grouped, 2) for w in (scale, bias)]
    rows = merge_from(b, grouped, 2)
    return b.reshape(b.composite(composites.layer_norm, rows, *affine, epsilon=epsilon, **stages), x.shape)


def _per_channel(b: Builder, weight: Var, shape: Shape) -> Var:
    require(weight.rank == 1 and is_float(weight.dtype), f"expected one float for each channel, got {weight}")
    return b.reshape(weight, shape)


def _stages(b: FoldingBuilder, x: Var, stash_type: int) -> dict[str, Any]:
    """A norm's parameters for ONNX's two stages: normalising in the stash type, then scaling in the node's own.

    Where the stash type is the usual accumulator, the accumulator stands for it.
    """
    require(is_float(x.dtype), f"expected floats, got {x}")
    usual = stash_type == TensorProto.FLOAT or (stash_type == TensorProto.DOUBLE and x.dtype == FLOAT64.dtype)
    require(usual, f"stash_type {type_name(stash_type)} is not supported for {x.dtype.name}")
    if b.first_reading:
        return {}
    if stash_type == TensorProto.FLOAT and x.dtype == FLOAT64.dtype:
        b.warn("by its stash_type it normalises float64 values in float32, but onnxruntime does so in float64")
        return {"staged": True, "stash": FLOAT32.dtype}
    return {"staged": True}


def _along_rows(b: Builder, weight: Var, x: Var, axis: int) -> Var:
    """A scale or bias that broadcasts to `x`, laid out for `x` with its axes merged from `axis`."""
    require_broadcasts_to(weight, x.shape)
    if axis == x.rank - 1:
        return weight
    leading = ((1,) * (x.rank - weight.rank) + weight.shape)[:axis]
    return merge_from(b, b.broadcast(weight, leading + x.shape[axis:]), axis)
