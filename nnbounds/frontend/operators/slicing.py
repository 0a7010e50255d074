"""Slice and Split."""

from nnbounds.frontend.folding import FoldingBuilder, Integers
from nnbounds.frontend.operators.axes import resolve_axes, resolve_axis
from nnbounds.ir.dims import Dim, Shape, Symbolic, may_equal, minimum, steps_within
from nnbounds.ir.primitives import IllTyped, require
from nnbounds.ir.program import Var

_TO_THE_END = 2**31 - 2
"""Exporters write the largest int32 or int64 for an open end. It passes any symbolic size."""
_LARGEST_ENDS = (2**31 - 1, 2**63 - 1)


def slice(b: FoldingBuilder, x: Var, starts: Var, ends: Var, axes: Var | None = None, steps: Var | None = None) -> Var:
    firsts, lasts = b.sizes(starts, "the starts"), b.sizes(ends, "the ends")
    listed = range(len(firsts)) if axes is None else b.integers(axes, "the axes")
    strides = (1,) * len(firsts) if steps is None else b.integers(steps, "the steps")
    same = len(firsts) == len(lasts) == len(listed) == len(strides)
    require(same, "the starts, ends, axes and steps differ in number")
    require(0 not in strides, "a step is 0")
    for axis, first, last, step in zip(resolve_axes(listed, x.rank), firsts, lasts, strides, strict=True):
        start, size = _extent(first, last, step, x.shape[axis])
        if step < 0 and last in _LARGEST_ENDS and x.shape[axis] != 0:
            b.warn(f"a step of {step} to the end {last} takes nothing, but onnxruntime goes back to the first entry")
        x = b.bind("slice", x, axis=axis, start=start if size != 0 else 0, step=step, size=size)
    return x


def _extent(start: Dim, end: Dim, step: int, length: Dim) -> tuple[Dim, Dim]:
    """The first index and the number of entries, after ONNX's clamping."""
    if step > 0:
        low, high = _boundary(start, 0, length), _boundary(end, 0, length)
        return low, steps_within(high - low, step)
    low, high = _boundary(end, 1, length), _boundary(start, 1, length)
    if high == 0:  # unlike NumPy, ONNX moves a start before the first entry up to that entry
        high = minimum(1, length)
    return high - 1, steps_within(high - low, -step)


def _boundary(index: Dim, side: int, length: Dim) -> Dim:
    """The place in [0, length] before (side 0) or after (side 1) the entry at `index`."""
    if index < 0:
        return length - _at_most(-index - side, length)
    return _at_most(index + side, length)


def _at_most(count: Dim, length: Dim) -> Dim:
    if isinstance(length, Symbolic) and not isinstance(count, Symbolic) and count >= _TO_THE_END:
        return length
    return minimum(count, length)


def split(
    b: FoldingBuilder,
    x: Var,
    split: Integers | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    output_count: int,
) -> list[Var]:
    axis = resolve_axis(axis, x.rank)
    length = x.shape[axis]
    sizes: Shape
    if split is not None:
        require(num_outputs is None, "both split and num_outputs are given")
        sizes = b.sizes(split, "the sizes of the parts")
    elif num_outputs is not None:  # only then may the last part be smaller
        require(num_outputs == output_count, f"num_outputs is {num_outputs}, for {output_count} outputs")
        part = steps_within(length, output_count)
        sizes = (part,) * (output_count - 1) + (length - part * (output_count - 1),)
    else:
        sizes = (length // output_count,) * output_count
    negative = any(not isinstance(size, Symbolic) and size < 0 for size in sizes)
    if len(sizes) != output_count or negative or not may_equal(sum(sizes), length):
        raise IllTyped(f"cannot split axis {axis} of {x} into {output_count} parts of sizes {list(sizes)}")
    parts = []
    start: Dim = 0
    for size in sizes:
        parts.append(b.bind("slice", x, axis=axis, start=start, step=1, size=size))
        start += size
    return parts
