"""ONNX's axis numbers, and bringing an axis to the end, where the reducing primitives work."""

import math
from collections.abc import Sequence

from nnbounds.ir.builder import Builder
from nnbounds.ir.dims import Dim, Shape
from nnbounds.ir.primitives import IllTyped
from nnbounds.ir.program import Var


def resolve_axis(axis: int, rank: int) -> int:
    """A negative axis counts from the end."""
    if not -rank <= axis < rank:
        raise IllTyped(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def resolve_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    resolved = tuple(resolve_axis(axis, rank) for axis in axes)
    if len(set(resolved)) < len(resolved):
        raise IllTyped(f"axes {list(axes)} name an axis twice")
    return resolved


def swap_with_last(b: Builder, x: Var, axis: int) -> Var:
    """Its own inverse."""
    perm = list(range(x.rank))
    perm[axis], perm[-1] = perm[-1], perm[axis]
    return b.transpose(x, tuple(perm))


def merge_from(b: Builder, x: Var, axis: int) -> Var:
    """Join `axis` and all later axes into one, in row-major order."""
    return b.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))


def reverse_last(b: Builder, x: Var) -> Var:
    length = x.shape[-1]
    return b.bind("slice", x, axis=x.rank - 1, start=length - 1, step=-1, size=length) if length != 0 else x


def part(b: Builder, x: Var, axis: int, start: Dim, size: Dim) -> Var:
    """`size` neighbouring entries along `axis`."""
    whole = start == 0 and size == x.shape[axis]
    return x if whole else b.bind("slice", x, axis=axis, start=start, step=1, size=size)


def positions_along(b: Builder, shape: Shape, axis: int) -> Var:
    """Each entry's index along `axis`, in a tensor that broadcasts to `shape`."""
    return b.reshape(b.bind("iota", size=shape[axis]), (shape[axis], *[1] * (len(shape) - axis - 1)))
