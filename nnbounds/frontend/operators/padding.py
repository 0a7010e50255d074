"""Pad, and the padding that other operators need."""

from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.operators.axes import part, resolve_axes
from nnbounds.frontend.operators.elementwise import mod
from nnbounds.ir.builder import Builder
from nnbounds.ir.composites import clipped
from nnbounds.ir.dims import Dim
from nnbounds.ir.primitives import require
from nnbounds.ir.program import INT64, Var


def padded(b: Builder, x: Var, axis: int, before: Dim, after: Dim, fill: Var) -> Var:
    def margin(size: Dim) -> list[Var]:
        return [] if size == 0 else [b.broadcast(fill, (*x.shape[:axis], size, *x.shape[axis + 1 :]))]

    return x if before == after == 0 else b.bind("concat", *margin(before), x, *margin(after), axis=axis)


def pad(
    b: FoldingBuilder,
    x: Var,
    pads: Var,
    value: Var | None = None,
    axes: Var | None = None,
    *,
    mode: bytes = b"constant",
) -> Var:
    """A negative amount removes entries."""
    require(mode in (b"constant", b"edge", b"reflect", b"wrap"), f"there is no mode {mode!r}")
    amounts = b.sizes(pads, "the pads")
    listed = range(x.rank) if axes is None else resolve_axes(b.integers(axes, "the axes"), x.rank)
    require(len(amounts) == 2 * len(listed), f"expected {2 * len(listed)} pads, got {len(amounts)}")
    fill = b.constant(0, x.dtype) if value is None or value.shape == (0,) else b.reshape(value, ())
    for axis, before, after in zip(listed, amounts, amounts[len(listed) :], strict=False):
        start, end = max(-before, 0), max(-after, 0)
        before, after = before + start, after + end
        if mode == b"constant":
            x = padded(b, x, axis, before, after, fill)
        x = part(b, x, axis, start, x.shape[axis] - start - end)
        if mode != b"constant" and not before == after == 0:
            x = b.bind("gather", x, _sources(b, x.shape[axis], before, after, mode), axis=axis, batch=0)
    return x


def _sources(b: Builder, length: Dim, before: Dim, after: Dim, mode: bytes) -> Var:
    """The entry that each place of a padded axis copies."""
    require(length != 0, "an empty axis has no entries to pad with")
    places = b.apply("sub", b.bind("iota", size=before + length + after), b.size(before, INT64))
    if mode == b"wrap":
        return mod(b, places, b.size(length, INT64))
    if mode == b"edge" or length == 1:
        return clipped(b, places, b.size(0, INT64), b.size(length - 1, INT64))
    period = b.size(2 * (length - 1), INT64)
    phase = mod(b, places, period)
    return b.bind("min", phase, b.apply("sub", period, phase))
