"""The operators that undo a window's sweep: ConvTranspose, Col2Im and MaxUnpool."""

import math
from collections.abc import Sequence
from typing import Unpack

import numpy as np

from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.limits import size_problem
from nnbounds.frontend.operators.indexing import scatter_elements
from nnbounds.frontend.operators.windows import WINDOW_DEFAULTS, Sizes, Window, window_steps
from nnbounds.ir.dims import may_equal
from nnbounds.ir.primitives import IllTyped, require
from nnbounds.ir.program import Var
from nnbounds.ir.resampling import overlap_added, transposed_convolution
from nnbounds.semantics.formats import is_float


def conv_transpose(
    b: FoldingBuilder,
    x: Var,
    weights: Var,
    bias: Var | None = None,
    *,
    group: int = 1,
    output_padding: Sizes = (),
    output_shape: Sizes = (),
    **window: Unpack[Window],
) -> Var:
    """Each tap's product is a chain by channel. The taps that overlap are added in order, and then the bias."""
    window, kernel, rank = WINDOW_DEFAULTS | window, tuple(map(int, weights.shape[2:])), x.rank - 2
    require(is_float(x.dtype), f"expected floats, got {x}")
    require(0 < rank == len(kernel), f"a window with {len(kernel)} axes does not fit {x}")
    require(window["kernel_shape"] in ((), kernel), f"kernel_shape is not that of {weights}")
    batch, places, channels, filters = x.shape[0], tuple(map(int, x.shape[2:])), *map(int, weights.shape[:2])
    fits = group > 0 and filters > 0 and channels % group == 0 and may_equal(x.shape[1], channels)
    require(fits, f"cannot convolve {x} with {weights} in {group} group(s)")
    fits = bias is None or (bias.rank == 1 and may_equal(bias.shape[0], filters * group))
    require(fits, f"expected {filters * group} biases, got {bias}")
    strides, dilations, pads = window_steps(
        kernel, window["strides"], window["dilations"], window["pads"], window["auto_pad"]
    )
    extra = output_padding or (0,) * rank
    require(len(extra) == rank and min(extra) >= 0, "output_padding does not fit the window")
    whole = [
        stride * (count - 1) + more + (taps - 1) * dilation + 1
        for count, taps, stride, dilation, more in zip(places, kernel, strides, dilations, extra, strict=True)
    ]
    same = [count * stride for count, stride in zip(places, strides, strict=True)]
    lengths, before = _cropped(b, whole, pads, window["auto_pad"], output_shape, same)
    sources = b.constant(_overlaps(lengths, before, places, kernel, strides, dilations))
    rows = b.transpose(b.reshape(x, (batch, group, channels // group, math.prod(places))), (0, 1, 3, 2))
    columns = b.reshape(weights, (1, group, channels // group, filters * math.prod(kernel)))
    addends = [] if bias is None else [b.reshape(bias, (filters * group, 1))]
    result = b.composite(transposed_convolution, rows, columns, sources, *addends, filters=filters)
    return b.reshape(result, (batch, filters * group, *lengths))


def _cropped(
    b: FoldingBuilder, whole: list[int], pads: Sizes, auto_pad: bytes, output_shape: Sizes, same: list[int]
) -> tuple[list[int], list[int]]:
    """The lengths of the result's axes, and how much is cut from the start of each."""
    rank = len(whole)
    if not (output_shape or auto_pad.startswith(b"SAME")):
        return [whole[at] - pads[at] - pads[rank + at] for at in range(rank)], list(pads[:rank])
    require(len(output_shape) in (0, rank, rank + 2), "output_shape does not fit the window")
    lengths = list(output_shape[-rank:]) or same
    if not output_shape and any(map(int.__lt__, whole, lengths)):
        b.warn(f"ONNX makes the result's lengths {lengths}, and onnxruntime stops where the last window ends")
    cuts = [max(full - length, 0) for full, length in zip(whole, lengths, strict=True)]
    return lengths, [cut // 2 if auto_pad == b"SAME_UPPER" else cut - cut // 2 for cut in cuts]


def _overlaps(
    lengths: Sequence[int], before: Sequence[int], places: Sizes, kernel: Sizes, strides: Sizes, dilations: Sizes
) -> np.ndarray:
    """For each entry of the result, the row-major indices of its terms in [*kernel, *places], then that size."""
    require(min(lengths) > 0, "the pads leave nothing of an axis")
    if problem := size_problem((*lengths, *kernel)):
        raise IllTyped(problem)
    taps, starts, valid = np.zeros((1, 1), np.int64), np.zeros((1, 1), np.int64), np.ones((1, 1), bool)
    for length, cut, count, size, stride, dilation in zip(
        lengths, before, places, kernel, strides, dilations, strict=True
    ):
        require(max(cut, stride, dilation) < 2**31, "a stride, dilation or pad is too large")
        start, rest = np.divmod(np.arange(length)[:, None] + cut - np.arange(size) * dilation, stride)
        hits = (rest == 0) & (start >= 0) & (start < count)
        tap = np.argsort(~hits, axis=1, kind="stable")[:, : max(hits.sum(1).max(), 1)]  # those that hit, first
        taps = _combined(np.add, taps * size, tap)
        starts = _combined(np.add, starts * count, np.take_along_axis(start, tap, 1))
        valid = _combined(np.logical_and, valid, np.take_along_axis(hits, tap, 1))
    return np.where(valid, taps * math.prod(places) + starts, math.prod(kernel) * math.prod(places))


def _combined(operation: np.ufunc, earlier: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Two tables of [entry, term], for every pair of entries and every pair of terms."""
    return operation(earlier[:, None, :, None], own[None, :, None, :]).reshape(len(earlier) * len(own), -1)


def col2im(
    b: FoldingBuilder,
    x: Var,
    image_shape: Var,
    block_shape: Var,
    *,
    dilations: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Var:
    lengths, kernel = b.integers(image_shape, "the image's shape"), b.integers(block_shape, "the block's shape")
    require(x.rank == 3 and len(lengths) == len(kernel), f"the shapes of the image and the block do not fit {x}")
    strides, dilations, pads = window_steps(kernel, strides, dilations, pads)
    rank, taps = len(kernel), math.prod(kernel)
    places = tuple(
        (lengths[at] + pads[at] + pads[rank + at] - (kernel[at] - 1) * dilations[at] - 1) // strides[at] + 1
        for at in range(rank)
    )
    fits = min(places) > 0 and int(x.shape[1]) % taps == 0 and may_equal(x.shape[2], math.prod(places))
    require(fits, f"{x} does not hold {math.prod(places)} blocks of {taps} entries")
    sources = b.constant(_overlaps(lengths, pads[:rank], places, kernel, strides, dilations))
    spread = b.reshape(x, (x.shape[0], x.shape[1] // taps, taps * x.shape[2]))
    return b.reshape(b.composite(overlap_added, spread, sources), (*spread.shape[:2], *lengths))


def max_unpool(
    b: FoldingBuilder,
    x: Var,
    indices: Var,
    output_shape: Var | None = None,
    *,
    kernel_shape: Sizes,
    pads: Sizes = (),
    strides: Sizes = (),
) -> Var:
    """The indices count through the whole result, in row-major order."""
    rank = len(kernel_shape)
    require(x.rank == rank + 2 == indices.rank, f"a window with {rank} axes does not fit {x} and {indices}")
    strides, _, pads = window_steps(kernel_shape, strides, (), pads)
    lengths = [
        (x.shape[2 + at] - 1) * strides[at] + kernel_shape[at] - pads[at] - pads[rank + at] for at in range(rank)
    ]
    shape = (*x.shape[:2], *lengths) if output_shape is None else b.sizes(output_shape, "the output's shape")
    require(len(shape) == x.rank, f"the output's shape {list(shape)} does not fit {x}")
    count, zeros = math.prod(x.shape), b.broadcast(b.constant(0, x.dtype), (math.prod(shape),))
    return b.reshape(scatter_elements(b, zeros, b.reshape(indices, (count,)), b.reshape(x, (count,))), shape)
