"""Operators that read or write at tensors of indices. All become `gather`, which checks the indices' range."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.limits import LONGEST_UNROLLED
from nnbounds.frontend.operators.axes import part, positions_along, resolve_axis, swap_with_last
from nnbounds.frontend.operators.elementwise import mod
from nnbounds.frontend.operators.movement import gather
from nnbounds.ir import composites
from nnbounds.ir.builder import Builder
from nnbounds.ir.dims import Dim, NeedsSizes, Shape, may_equal
from nnbounds.ir.primitives import require
from nnbounds.ir.program import BOOL, INT64, Var
from nnbounds.semantics.formats import is_float

_REDUCTIONS = (b"none", b"add", b"mul", b"max", b"min", b"mean")


def gather_elements(b: FoldingBuilder, x: Var, indices: Var, *, axis: int = 0) -> Var:
    places = _element_places(b, x, indices, axis)
    return gather(b, b.reshape(x, (math.prod(x.shape),)), places)


def gather_nd(b: FoldingBuilder, x: Var, indices: Var, *, batch_dims: int = 0) -> Var:
    require(0 <= batch_dims < indices.rank, f"{indices} does not have {batch_dims} batch axes and one more")
    batches = [positions_along(b, indices.shape[:-1], axis) for axis in range(batch_dims)]
    coordinates = [*batches, *_coordinates(b, indices, x.rank - batch_dims)]
    require(all(map(may_equal, x.shape[:batch_dims], indices.shape)), f"{x} and {indices} have different batches")
    return gather(b, _as_rows(b, x, len(coordinates)), _places(b, coordinates, x.shape, indices.shape[:-1]))


def scatter_elements(
    b: FoldingBuilder, x: Var, indices: Var, updates: Var, *, axis: int = 0, reduction: bytes = b"none"
) -> Var:
    _require_shape(updates, indices.shape)
    return _scatter(b, x, x.rank, _element_places(b, x, indices, axis), updates, reduction)


def scatter_nd(b: FoldingBuilder, x: Var, indices: Var, updates: Var, *, reduction: bytes = b"none") -> Var:
    coordinates = _coordinates(b, indices, x.rank)
    _require_shape(updates, indices.shape[:-1] + x.shape[len(coordinates) :])
    return _scatter(b, x, len(coordinates), _places(b, coordinates, x.shape, indices.shape[:-1]), updates, reduction)


def one_hot(b: FoldingBuilder, indices: Var, depth: Var, values: Var, *, axis: int = -1) -> Var:
    """An index that is out of range gives a row that is all off."""
    require(values.rank == 1 and may_equal(values.shape[0], 2), f"expected two values, got {values}")
    require(depth.shape in ((), (1,)), f"expected one depth, got {depth}")
    (count,) = b.sizes(b.cast(depth, INT64), "the depth")
    require(not count < 0, "the depth is negative")
    axis = resolve_axis(axis, indices.rank + 1)
    wanted = b.reshape(b.cast(indices, INT64), (*indices.shape[:axis], 1, *indices.shape[axis:]))
    classes = positions_along(b, (*indices.shape[:axis], count, *indices.shape[axis:]), axis)
    from_end = b.apply("sub", classes, b.size(count, INT64))
    hot = b.bind("or", b.apply("equal", wanted, classes), b.apply("equal", wanted, from_end))
    return b.apply("select", hot, part(b, values, 0, 1, 1), part(b, values, 0, 0, 1))


def within(b: Builder, x: Var, least: Dim, limit: Dim) -> Var:
    """`x` as int64, looked up in 0, 1, ..., limit − 1. That refuses an entry outside [least, limit)."""
    x = b.cast(x, INT64)
    index = b.apply("select", b.apply("less", x, b.size(least, INT64)), b.size(-limit - 1, INT64), x)
    return b.bind("gather", b.bind("iota", size=limit), index, axis=0, batch=0)


def _require_shape(updates: Var, shape: Shape) -> None:
    fits = updates.rank == len(shape) and all(map(may_equal, updates.shape, shape))
    require(fits, f"expected updates of shape {list(shape)}, got {updates}")


def _coordinates(b: FoldingBuilder, indices: Var, most: int) -> list[Var]:
    require(indices.rank > 0 and int(indices.shape[-1]) <= most, f"{indices} must end in at most {most} coordinates")
    columns = (part(b, indices, indices.rank - 1, at, 1) for at in range(indices.shape[-1]))
    return [b.reshape(column, indices.shape[:-1]) for column in columns]


def _element_places(b: FoldingBuilder, x: Var, indices: Var, axis: int) -> Var:
    require(x.rank == indices.rank, f"{x} and {indices} have different ranks")
    axis = resolve_axis(axis, x.rank)
    coordinates = [indices if at == axis else positions_along(b, indices.shape, at) for at in range(x.rank)]
    return _places(b, coordinates, x.shape, indices.shape)


def _places(b: FoldingBuilder, coordinates: Sequence[Var], lengths: Shape, shape: Shape) -> Var:
    """Row-major positions. Looking a coordinate up in 0, 1, ... checks it, and counts a negative one from the end."""
    places = b.size(0, INT64)
    for coordinate, length in zip(coordinates, lengths, strict=False):
        checked = gather(b, b.bind("iota", size=length), coordinate)
        places = b.apply("add", b.apply("mul", places, b.size(length, INT64)), checked)
    return b.broadcast(places, shape)


def _as_rows(b: FoldingBuilder, x: Var, axes: int) -> Var:
    return b.reshape(x, (math.prod(x.shape[:axes]), *x.shape[axes:]))


def _scatter(b: FoldingBuilder, x: Var, axes: int, places: Var, updates: Var, reduction: bytes) -> Var:
    """Updates apply in order, and each rounds. Without a reduction the last one for a place wins."""
    require(reduction in _REDUCTIONS, f"there is no reduction {reduction!r}")
    if reduction == b"mean":
        return _scatter_mean(b, x, axes, places, updates)
    rows, updates = _as_rows(b, x, axes), _as_rows(b, updates, places.rank)
    unchanged = rows
    if reduction in (b"add", b"mul"):
        neutral = 1 if reduction == b"mul" else -0.0 if is_float(x.dtype) else 0
        unchanged = b.broadcast(b.constant(neutral, x.dtype), rows.shape)
    table = b.bind("concat", unchanged, updates, axis=0)
    for sources in _rounds(b, _as_rows(b, places, places.rank), rows, reduction != b"none"):
        picked = gather(b, table, sources)
        rows = picked if reduction == b"none" else b.bind(reduction.decode(), rows, picked)
    return b.reshape(rows, x.shape)


def _scatter_mean(b: FoldingBuilder, x: Var, axes: int, places: Var, updates: Var) -> Var:
    """The old value counts as a term. A mean of integers is rounded down."""
    require(x.dtype == updates.dtype != BOOL, f"cannot average {x} and {updates}")
    one = b.size(1, INT64)
    counts = _scatter(b, b.broadcast(one, x.shape), axes, places, b.broadcast(one, updates.shape), b"add")
    if is_float(x.dtype):
        return b.composite(composites.share, _scatter(b, x, axes, places, updates, b"add"), counts)
    require(x.dtype != np.uint64, "a mean of uint64 is not supported")
    sums = _scatter(b, b.cast(x, INT64), axes, places, b.cast(updates, INT64), b"add")
    return b.cast(b.bind("div", b.bind("sub", sums, mod(b, sums, counts)), counts), x.dtype)


def _rounds(b: FoldingBuilder, places: Var, rows: Var, every_update: bool) -> Iterator[Var]:
    """For each row, where to read in the rows followed by the updates. A round updates a row at most once."""
    (count,), length = places.shape, rows.shape[0]
    try:
        known = b.static(places)
    except NeedsSizes:
        known = None
    if known is not None:
        yield from (b.constant(sources) for sources in _known_rounds(known, int(length), every_update))
    elif count != 0:
        own = b.bind("iota", size=length)
        hits = b.apply("equal", b.reshape(places, (count, 1)), own)
        sources = b.apply("select", hits, b.apply("add", positions_along(b, hits.shape, 0), b.size(length, INT64)), own)
        if every_update:
            require(int(count) <= LONGEST_UNROLLED, f"over {LONGEST_UNROLLED} updates are reduced at varying indices")
            yield from (b.reshape(part(b, sources, 0, at, 1), (length,)) for at in range(count))
        else:
            yield b.reshape(b.bind("reduce_max", swap_with_last(b, sources, 0)), (length,))


def _known_rounds(places: np.ndarray, length: int, every_update: bool) -> Iterator[np.ndarray]:
    waiting = np.arange(places.size) if every_update else np.arange(places.size)[::-1]
    for _ in range(LONGEST_UNROLLED):
        targets, first = np.unique(places[waiting], return_index=True)
        sources = np.arange(length, dtype=np.int64)
        sources[targets] = length + waiting[first]
        yield sources
        waiting = np.delete(waiting, first)
        if not (every_update and waiting.size):
            return
    require(False, f"over {LONGEST_UNROLLED} updates are reduced into one place")
