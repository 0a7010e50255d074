"""Operators that rearrange or pick elements by a rule of their own."""

import math

import numpy as np

from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.operators.axes import merge_from, part, positions_along, resolve_axes, resolve_axis
from nnbounds.frontend.operators.elementwise import mod
from nnbounds.frontend.operators.indexing import within
from nnbounds.frontend.operators.movement import gather
from nnbounds.frontend.operators.padding import padded
from nnbounds.frontend.operators.reductions import argmax
from nnbounds.frontend.operators.windows import Sizes
from nnbounds.frontend.tensors import DTYPES, type_name
from nnbounds.ir.builder import Builder
from nnbounds.ir.dims import may_equal
from nnbounds.ir.primitives import IllTyped, require
from nnbounds.ir.program import BOOL, INT64, Var


def depth_to_space(b: Builder, x: Var, *, blocksize: int, mode: bytes = b"DCR") -> Var:
    _require_blocks(x, blocksize, mode)
    batch, depth, height, width = x.shape
    channels = depth // blocksize**2
    split = (blocksize, blocksize, channels) if mode == b"DCR" else (channels, blocksize, blocksize)
    order = (0, 3, 4, 1, 5, 2) if mode == b"DCR" else (0, 1, 4, 2, 5, 3)
    blocks = b.transpose(b.reshape(x, (batch, *split, height, width)), order)
    return b.reshape(blocks, (batch, channels, height * blocksize, width * blocksize))


def space_to_depth(b: Builder, x: Var, *, blocksize: int, mode: bytes = b"DCR") -> Var:
    _require_blocks(x, blocksize, mode)
    batch, channels, height, width = *x.shape[:2], x.shape[2] // blocksize, x.shape[3] // blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == b"DCR" else (0, 1, 3, 5, 2, 4)
    blocks = b.transpose(b.reshape(x, (batch, channels, height, blocksize, width, blocksize)), order)
    return b.reshape(blocks, (batch, channels * blocksize**2, height, width))


def _require_blocks(x: Var, blocksize: int, mode: bytes) -> None:
    require(x.rank == 4 and blocksize > 0, f"cannot move blocks of {blocksize} in {x}")
    require(mode in (b"DCR", b"CRD"), f"there is no mode {mode!r}")


def eye_like(b: Builder, x: Var, *, dtype: int | None = None, k: int = 0) -> Var:
    require(x.rank == 2, f"{x} is not a matrix")
    require(dtype is None or dtype in DTYPES, f"the type {type_name(dtype or 0)} is not supported")
    above = b.apply("sub", positions_along(b, x.shape, 1), positions_along(b, x.shape, 0))
    return b.cast(b.apply("equal", above, b.size(k, INT64)), x.dtype if dtype is None else DTYPES[dtype])


def center_crop_pad(b: FoldingBuilder, x: Var, shape: Var, *, axes: Sizes | None = None) -> Var:
    listed = range(x.rank) if axes is None else resolve_axes(axes, x.rank)
    lengths = b.integers(shape, "the shape")
    require(len(lengths) == len(listed) and min(lengths, default=0) >= 0, f"expected {len(listed)} sizes")
    for axis, length in zip(listed, lengths, strict=True):
        spare = int(x.shape[axis]) - length
        if spare >= 0:
            x = part(b, x, axis, spare // 2, length)
        else:
            x = padded(b, x, axis, -spare // 2, -spare - (-spare // 2), b.constant(0, x.dtype))
    return x


def reverse_sequence(b: Builder, x: Var, lengths: Var, *, batch_axis: int = 1, time_axis: int = 0) -> Var:
    require({batch_axis, time_axis} == {0, 1} and x.rank >= 2, "the batch and the time must be axes 0 and 1")
    order = (batch_axis, time_axis, *range(2, x.rank))
    rows = b.transpose(x, order)
    ends = within(b, b.reshape(lengths, (rows.shape[0], 1)), 0, rows.shape[1] + 1)
    place = b.bind("iota", size=rows.shape[1])
    mirrored = b.apply("sub", b.apply("sub", ends, b.size(1, INT64)), place)
    sources = b.apply("select", b.apply("less", place, ends), mirrored, place)
    return b.transpose(b.bind("gather", rows, sources, axis=1, batch=1), order)


def tensor_scatter(
    b: Builder, cache: Var, update: Var, starts: Var | None = None, *, axis: int = -2, mode: bytes = b"linear"
) -> Var:
    require(mode in (b"linear", b"circular"), f"there is no mode {mode!r}")
    axis = resolve_axis(axis, cache.rank)
    require(axis > 0, "the axis must not be that of the batch")
    joined, room, count = b.bind("concat", cache, update, axis=axis), cache.shape[axis], update.shape[axis]
    require(may_equal(room, count) or count < room, f"{update} does not fit into {cache}")
    first = b.constant([[0]], INT64) if starts is None else b.reshape(starts, (cache.shape[0], 1))
    place, length = b.bind("iota", size=room), b.size(room, INT64)
    if mode == b"circular":
        among_new = mod(b, b.apply("sub", place, mod(b, first, length)), length)
    else:
        among_new = b.apply("sub", place, within(b, first, 0, room - count + 1))
    is_new = b.bind(
        "and", b.apply("less", b.size(-1, INT64), among_new), b.apply("less", among_new, b.size(count, INT64))
    )
    sources = b.apply("select", is_new, b.apply("add", among_new, length), place)
    return b.bind("gather", joined, sources, axis=axis, batch=1)


def hardmax(b: Builder, x: Var, *, axis: int = -1) -> Var:
    axis = resolve_axis(axis, x.rank)
    if x.shape[axis] == 0:
        return x
    return b.cast(b.apply("equal", positions_along(b, x.shape, axis), argmax(b, x, axis=axis)), x.dtype)


def flat_hardmax(b: Builder, x: Var, *, axis: int = 1) -> Var:
    """Before opset 13, a row is `axis` and all the axes after it."""
    return b.reshape(hardmax(b, merge_from(b, x, resolve_axis(axis, x.rank))), x.shape)


def non_zero(b: FoldingBuilder, x: Var) -> Var:
    if x.rank == 0:
        b.warn("for a scalar ONNX gives no rows, and onnxruntime gives one")
    return b.constant(np.argwhere(_known_mask(b, x)).T, INT64)


def compress(b: FoldingBuilder, x: Var, condition: Var, *, axis: int | None = None) -> Var:
    require(condition.rank == 1, f"the condition must be a list, not {condition}")
    rows = b.reshape(x, (math.prod(x.shape),)) if axis is None else x
    return gather(b, rows, b.constant(np.flatnonzero(_known_mask(b, condition)), INT64), axis=axis or 0)


def _known_mask(b: FoldingBuilder, x: Var) -> np.ndarray:
    try:
        stored, exact = b.in_both_meanings(b.cast(x, BOOL), "the mask")
    except IllTyped as error:
        raise IllTyped(
            f"{error}, since it decides a shape: keep the shape and choose with Where. For a mixture of experts "
            "from transformers, load it with experts_implementation='batched_mm' before the export"
        ) from None
    require(np.array_equal(stored, exact), "the result's shape would depend on how floats round")
    return stored
