"""GridSample and AffineGrid."""

import math
from fractions import Fraction

from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.operators.activations import on_floats
from nnbounds.frontend.operators.axes import part, positions_along
from nnbounds.frontend.operators.elementwise import mod
from nnbounds.ir.builder import Builder
from nnbounds.ir.composites import affine, clipped, scaled
from nnbounds.ir.dims import may_equal
from nnbounds.ir.elementary import round_to_even
from nnbounds.ir.primitives import require
from nnbounds.ir.program import INT64, Var
from nnbounds.ir.resampling import cubic_far, cubic_near, fraction

_MODES = {b"bilinear": b"linear", b"bicubic": b"cubic"}
"""The names before opset 20."""
_CUBIC = -0.75


def grid_sample(
    b: Builder, x: Var, grid: Var, *, align_corners: int = 0, mode: bytes = b"linear", padding_mode: bytes = b"zeros"
) -> Var:
    mode = _MODES.get(mode, mode)
    require(mode in (b"linear", b"nearest", b"cubic"), f"there is no mode {mode!r}")
    require(padding_mode in (b"zeros", b"border", b"reflection"), f"there is no padding_mode {padding_mode!r}")
    fits = x.rank == grid.rank > 2 and may_equal(grid.shape[-1], x.rank - 2) and may_equal(x.shape[0], grid.shape[0])
    require(fits and all(map(int, x.shape[2:])), f"cannot sample {x} at {grid}")
    points = b.reshape(grid, (grid.shape[0], math.prod(grid.shape[1:-1]), x.rank - 2))
    result = on_floats(b, sampled, x, points, aligned=bool(align_corners), mode=mode, padding=padding_mode)
    return b.reshape(result, (*x.shape[:2], *grid.shape[1:-1]))


def old_grid_sample(
    b: Builder, x: Var, grid: Var, *, align_corners: int = 0, mode: bytes = b"bilinear", padding_mode: bytes = b"zeros"
) -> Var:
    return grid_sample(b, x, grid, align_corners=align_corners, mode=mode, padding_mode=padding_mode)


def sampled(b: Builder, x: Var, points: Var, *, aligned: bool, mode: bytes, padding: bytes) -> Var:
    """[batch, channel, point, 1]. Each entry near a point is weighted by the product of its weights along the axes."""
    batch, count, rank = points.shape
    places, weights = b.size(0, INT64), b.constant(1, x.dtype)
    for at, length in enumerate(map(int, x.shape[2:])):
        given = part(b, points, 2, rank - 1 - at, 1)  # the last axis comes first
        taps, own = _taps(b, _coordinates(b, given, length, aligned, padding), mode)
        inside = _brought_inside(b, taps, length, aligned, padding)
        own = b.cast(own, x.dtype)
        if padding == b"zeros":
            own = b.apply("select", b.bind("equal", inside, taps), own, b.constant(0, x.dtype))
        shape = (batch, count, *[1] * at, taps.shape[2], *[1] * (x.rank - 3 - at))
        places = b.apply("add", b.apply("mul", places, b.size(length, INT64)), b.reshape(inside, shape))
        weights = b.apply("mul", weights, b.reshape(own, shape))
    terms = math.prod(places.shape[2:])
    flat = b.reshape(x, (*x.shape[:2], math.prod(x.shape[2:])))
    nearby = b.bind("gather", flat, b.reshape(places, (batch, count, terms)), axis=2, batch=1)
    return b.bind("sum", b.bind("mul", nearby, b.reshape(weights, (batch, 1, count, terms))))


def _coordinates(b: Builder, given: Var, length: int, aligned: bool, padding: bytes) -> Var:
    """Unless they are reflected, all that lie far outside read the same, so they are brought near."""
    shifted = affine(b, given, 1, 1)
    coordinates = scaled(b, scaled(b, shifted, length - 1) if aligned else affine(b, shifted, length, -1), 0.5)
    if padding == b"reflection":
        return coordinates
    return clipped(b, coordinates, b.number(-3, given.dtype), b.number(length + 2, given.dtype))


def _taps(b: Builder, coordinates: Var, mode: bytes) -> tuple[Var, Var]:
    """The entries that each point reads along one axis, and their weights."""
    one = b.constant(1, coordinates.dtype)
    if mode == b"nearest":
        return b.cast(round_to_even(b, coordinates), INT64), b.broadcast(one, coordinates.shape)
    before = b.bind("floor", coordinates)
    past = b.bind("sub", coordinates, before)
    ahead = b.apply("sub", one, past)
    offsets, weights = [0, 1], [ahead, past]
    if mode == b"cubic":
        far, near = [cubic_far(b, affine(b, d, 1, 1), _CUBIC) for d in (past, ahead)], (past, ahead)
        offsets, weights = [-1, 0, 1, 2], [far[0], *(cubic_near(b, d, _CUBIC) for d in near), far[1]]
    return b.apply("add", b.cast(before, INT64), b.constant(offsets, INT64)), b.bind("concat", *weights, axis=2)


def _brought_inside(b: Builder, taps: Var, length: int, aligned: bool, padding: bytes) -> Var:
    if padding != b"reflection" or length == 1:
        return clipped(b, taps, b.size(0, INT64), b.size(length - 1, INT64))
    period = 2 * (length - 1) if aligned else 2 * length
    phase = mod(b, taps, b.size(period, INT64))
    return b.bind("min", phase, b.apply("sub", b.size(period if aligned else period - 1, INT64), phase))


def affine_grid(b: FoldingBuilder, theta: Var, size: Var, *, align_corners: int = 0) -> Var:
    lengths = tuple(map(int, b.sizes(size, "the size")[2:]))
    rank = len(lengths)
    fits = rank in (2, 3) and theta.rank == 3 and all(map(may_equal, theta.shape[1:], (rank, rank + 1)))
    require(fits, f"{theta} cannot map a grid of {rank} axes")
    require(min(lengths) > 0, "a size is not positive")
    result = on_floats(b, mapped_grid, theta, lengths=lengths, aligned=bool(align_corners))
    return b.reshape(result, (theta.shape[0], *lengths, rank))


def mapped_grid(b: Builder, theta: Var, *, lengths: tuple[int, ...], aligned: bool) -> Var:
    columns = [b.constant(1, theta.dtype)]
    for axis, length in enumerate(lengths):
        step = Fraction(2, max(length - 1, 1) if aligned else length)
        places = b.apply("mul", b.cast(positions_along(b, lengths, axis), theta.dtype), fraction(b, step, theta.dtype))
        columns.insert(0, b.apply("add", places, fraction(b, Fraction(-1) if aligned else step / 2 - 1, theta.dtype)))
    points = [b.reshape(b.broadcast(column, lengths), (1, math.prod(lengths), 1)) for column in columns]
    return b.bind("matmul", b.bind("concat", *points, axis=2), b.transpose(theta, (0, 2, 1)))
