"""Operators that rearrange or pick elements."""

import math

from nnbounds.frontend.folding import FoldingBuilder, Integers
from nnbounds.frontend.operators.axes import positions_along, resolve_axes, resolve_axis
from nnbounds.frontend.static_values import check_indices
from nnbounds.ir.builder import Builder
from nnbounds.ir.dims import NeedsSizes, Shape, Symbolic, may_equal
from nnbounds.ir.primitives import IllTyped, broadcast_shapes, require
from nnbounds.ir.program import INT64, Var
from nnbounds.ir.recording import decide


def reshape(b: FoldingBuilder, x: Var, shape: Var, *, allowzero: int = 0) -> Var:
    """A size of 0 copies the operand's, unless `allowzero`. One size of −1 takes what is left."""
    asked = b.sizes(shape, "the shape")
    sizes = list(asked)
    if not allowzero:
        if 0 in sizes[x.rank :]:
            raise IllTyped(f"cannot reshape {x} to {list(asked)}: a 0 has no size to copy")
        sizes = [x.shape[axis] if size == 0 else size for axis, size in enumerate(sizes)]
    if -1 in sizes:
        total, others = math.prod(x.shape), -math.prod(sizes)
        if sizes.count(-1) > 1 or others == 0 or not may_equal(total // others * others, total):
            raise IllTyped(f"cannot reshape {x} to {list(asked)}")
        sizes[sizes.index(-1)] = total // others
    return b.reshape(x, tuple(sizes))


def flatten(b: Builder, x: Var, *, axis: int = 1) -> Var:
    axis = axis if axis == x.rank else resolve_axis(axis, x.rank)
    return b.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def squeeze(b: FoldingBuilder, x: Var, axes: Integers | None = None) -> Var:
    """Without axes, every axis of size 1 goes. With an empty list of them, none does."""
    dropped = resolve_axes(b.integers(axes or (), "the axes"), x.rank)
    if axes is not None and not dropped and not b.first_reading:
        if 1 in x.shape:
            b.warn("its list of axes is empty, so that none goes, but onnxruntime drops every axis of size 1")
        return x
    if not dropped:
        if any(isinstance(size, Symbolic) and may_equal(size, 1) for size in x.shape):
            raise NeedsSizes(f"which axes of {x} have size 1")
        return b.reshape(x, tuple(size for size in x.shape if size != 1))
    for axis in dropped:
        if not may_equal(x.shape[axis], 1):
            raise IllTyped(f"cannot squeeze axis {axis} of {x}: its size is not 1")
    return b.reshape(x, tuple(size for axis, size in enumerate(x.shape) if axis not in dropped))


def unsqueeze(b: FoldingBuilder, x: Var, axes: Integers) -> Var:
    listed = b.integers(axes, "the axes")
    shape = list(x.shape)
    for axis in sorted(resolve_axes(listed, x.rank + len(listed))):
        shape.insert(axis, 1)
    return b.reshape(x, tuple(shape))


def transpose(b: Builder, x: Var, *, perm: tuple[int, ...] | None = None) -> Var:
    return b.transpose(x, tuple(reversed(range(x.rank))) if perm is None else perm)


def expand(b: FoldingBuilder, x: Var, shape: Var) -> Var:
    """Both sides broadcast: a 1 in `shape` keeps the operand's size."""
    return b.broadcast(x, broadcast_shapes(x.shape, b.sizes(shape, "the shape")))


def concat(b: Builder, *parts: Var, axis: int) -> Var:
    return b.bind("concat", *parts, axis=resolve_axis(axis, parts[0].rank))


def gather(b: FoldingBuilder, x: Var, indices: Var, *, axis: int = 0) -> Var:
    axis = resolve_axis(axis, x.rank)
    result = b.bind("gather", x, indices, axis=axis, batch=0)
    if indices in b.known:
        decide(check_indices, b.known[indices], x.shape[axis])
    return result


def tile(b: FoldingBuilder, x: Var, repeats: Var) -> Var:
    counts = b.sizes(repeats, "the repeats")
    require(len(counts) == x.rank, f"expected {x.rank} repeats for {x}, got {len(counts)}")
    for axis, count in enumerate(counts):
        if count != 1:
            before, (length, *after) = x.shape[:axis], x.shape[axis:]
            copies = b.broadcast(b.reshape(x, (*before, 1, length, *after)), (*before, count, length, *after))
            x = b.reshape(copies, (*before, count * length, *after))
    return x


def trilu(b: Builder, x: Var, k: Var | None = None, *, upper: int = 1) -> Var:
    require(x.rank >= 2, f"{x} is not a matrix")
    diagonal = b.size(0, INT64) if k is None else b.reshape(k, ())
    above = b.apply("sub", positions_along(b, x.shape, x.rank - 1), positions_along(b, x.shape, x.rank - 2))
    dropped = b.apply("less", above, diagonal) if upper else b.apply("less", diagonal, above)
    return b.apply("select", dropped, b.constant(0, x.dtype), x)


def require_broadcasts_to(x: Var, shape: Shape) -> None:
    """ONNX's unidirectional broadcasting: `x` may stretch, and `shape` may not."""
    fits = x.rank <= len(shape) and all(
        may_equal(old, 1) or may_equal(old, new) for old, new in zip(x.shape[::-1], shape[::-1], strict=False)
    )
    if not fits:
        raise IllTyped(f"cannot broadcast {x} to {list(shape)}")
