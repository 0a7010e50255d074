"""Convolution and pooling: the input is padded, and each window is gathered into a row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict, Unpack

from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.operators.axes import merge_from, part
from nnbounds.frontend.operators.padding import padded
from nnbounds.frontend.operators.reductions import least, row_maximum
from nnbounds.ir import activations, composites, statistics
from nnbounds.ir.builder import Builder
from nnbounds.ir.dims import Dim, Symbolic, may_equal, steps_within
from nnbounds.ir.primitives import require
from nnbounds.ir.program import INT64, Var
from nnbounds.semantics.formats import is_float

Sizes = tuple[int, ...]


class Window(TypedDict, total=False):
    """The attributes that convolution and pooling share. An empty list is one that is left out."""

    kernel_shape: Sizes
    strides: Sizes
    dilations: Sizes
    pads: Sizes
    auto_pad: bytes


WINDOW_DEFAULTS = Window(kernel_shape=(), strides=(), dilations=(), pads=(), auto_pad=b"NOTSET")


@dataclass(frozen=True)
class _Sweep:
    """How a window moves along one spatial axis."""

    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    overhang: int
    """Places beyond the padding that the last window covers, under `ceil_mode`."""
    count: Dim


def window_steps(
    kernel: Sizes, strides: Sizes, dilations: Sizes, pads: Sizes, auto_pad: bytes = b"NOTSET"
) -> tuple[Sizes, Sizes, Sizes]:
    """The strides, dilations and pads, checked, and with the defaults for those that are left out."""
    rank = len(kernel)
    require(auto_pad in (b"NOTSET", b"VALID", b"SAME_UPPER", b"SAME_LOWER"), f"there is no auto_pad {auto_pad!r}")
    require(auto_pad == b"NOTSET" or not any(pads), "both pads and auto_pad are given")
    strides, dilations, pads = strides or (1,) * rank, dilations or (1,) * rank, pads or (0,) * 2 * rank
    require(0 < rank == len(strides) == len(dilations) == len(pads) / 2, "the attributes do not fit the window")
    require(min(*kernel, *strides, *dilations) > 0 and min(pads) >= 0, "a size, stride, dilation or pad is too small")
    return strides, dilations, pads


def _sweeps(b: FoldingBuilder, x: Var, kernel: Sizes, window: Window, ceil_mode: int = 0) -> list[_Sweep]:
    rank, window = len(kernel), WINDOW_DEFAULTS | window
    require(0 < rank == x.rank - 2, f"a window with {rank} axes does not fit {x}")
    auto_pad = window["auto_pad"]
    strides, dilations, pads = window_steps(kernel, window["strides"], window["dilations"], window["pads"], auto_pad)
    sweeps = []
    for axis, (length, taps, stride, dilation) in enumerate(zip(x.shape[2:], kernel, strides, dilations, strict=True)):
        span, before, after, overhang = (taps - 1) * dilation + 1, pads[axis], pads[rank + axis], 0
        if auto_pad.startswith(b"SAME"):
            needed = (steps_within(int(length), stride) - 1) * stride + span - length
            if needed < -1:
                b.warn("its SAME padding comes out negative and is taken as none, but onnxruntime may crop the input")
            needed = max(needed, 0)
            before = (int(needed) + (auto_pad == b"SAME_LOWER")) // 2
            after = int(needed) - before
        room = length + before + after - span
        count = steps_within(room + 1, stride)
        if ceil_mode and auto_pad == b"NOTSET":
            count = _count_rounded_up(int(room), int(length) + before, stride)
            overhang = max((count - 1) * stride - int(room), 0)
        elif ceil_mode and auto_pad == b"VALID" and not isinstance(length, Symbolic):
            more = _count_rounded_up(int(room), length, stride)
            if more != count:
                b.warn(f"by VALID and ceil_mode, axis {axis + 2} has size {count}, but in onnxruntime {more}")
        require(isinstance(count, Symbolic) or count > 0, f"a window of {span} is longer than axis {axis + 2} of {x}")
        sweeps.append(_Sweep(taps, stride, dilation, before, after, overhang, count))
    return sweeps


def _count_rounded_up(room: int, end: int, stride: int) -> int:
    """No window starts after the input's end."""
    return min(-(-room // stride) + 1, -(-max(end, 0) // stride))


def _pooling_sweeps(b: FoldingBuilder, x: Var, window: Window, ceil_mode: int) -> list[_Sweep]:
    sweeps = _sweeps(b, x, window["kernel_shape"], window, ceil_mode)
    if window.get("auto_pad", b"").startswith(b"SAME") and any(s.dilation > 1 and s.taps > 1 for s in sweeps):
        b.warn("its SAME padding is for the dilated window, but onnxruntime pads for the plain one")
    return sweeps


def _windows(b: Builder, x: Var, sweeps: Sequence[_Sweep], fill: Var, beyond: Var | None = None) -> Var:
    """[batch, channel, *places, tap], with the taps in row-major order. `beyond` fills the overhang."""
    for axis, sweep in enumerate(sweeps, 2):
        x = padded(b, x, axis, sweep.before, sweep.after, fill)
    for at, sweep in enumerate(sweeps):
        axis = 2 + 2 * at
        x = padded(b, x, axis, 0, sweep.overhang, beyond or fill)
        starts = b.apply("mul", b.bind("iota", size=sweep.count), b.size(sweep.stride, INT64))
        taps = b.apply("mul", b.bind("iota", size=sweep.taps), b.size(sweep.dilation, INT64))
        x = b.bind("gather", x, b.apply("add", b.reshape(starts, (sweep.count, 1)), taps), axis=axis, batch=0)
    return merge_from(b, b.transpose(x, (0, 1, *range(2, x.rank, 2), *range(3, x.rank, 2))), 2 + len(sweeps))


def conv(
    b: FoldingBuilder, x: Var, weights: Var, bias: Var | None = None, *, group: int = 1, **window: Unpack[Window]
) -> Var:
    """Each result is one chain, by channel and then by kernel position, with the bias added after it."""
    require(is_float(x.dtype), f"expected floats, got {x}")
    return convolved(b, x, weights, bias, group=group, sweeps=sweeps_of_filters(b, x, weights, window))


def sweeps_of_filters(b: FoldingBuilder, x: Var, weights: Var, window: Window) -> list[_Sweep]:
    kernel, kernel_shape = tuple(map(int, weights.shape[2:])), window.get("kernel_shape", ())
    require(kernel_shape in ((), kernel), f"kernel_shape {list(kernel_shape)} is not that of {weights}")
    return _sweeps(b, x, kernel, window)


def convolved(b: Builder, x: Var, weights: Var, bias: Var | None = None, *, group: int, sweeps: list[_Sweep]) -> Var:
    batch, filters, channels = x.shape[0], int(weights.shape[0]), int(weights.shape[1])
    fits = group > 0 and filters % group == 0 and may_equal(x.shape[1], channels * group)
    require(fits, f"cannot convolve {x} with {weights} in {group} group(s)")
    require(
        bias is None or (bias.rank == 1 and may_equal(bias.shape[0], filters)),
        f"expected a bias for each of {filters} filters, got {bias}",
    )
    places, taps = tuple(sweep.count for sweep in sweeps), math.prod(sweep.taps for sweep in sweeps)
    windows = _windows(b, x, sweeps, b.constant(0, x.dtype))
    windows = b.reshape(windows, (batch, group, channels, math.prod(places), taps))
    rows = merge_from(b, b.transpose(windows, (0, 1, 3, 2, 4)), 3)
    columns = b.transpose(b.reshape(weights, (1, group, filters // group, channels * taps)), (0, 1, 3, 2))
    addends = [] if bias is None else [b.reshape(bias, (1, group, 1, filters // group))]
    result = b.composite(composites.gemm, rows, columns, *addends, alpha=1.0, beta=1.0)
    return b.reshape(b.transpose(result, (0, 1, 3, 2)), (batch, filters, *places))


def max_pool(
    b: FoldingBuilder,
    x: Var,
    *,
    ceil_mode: int = 0,
    storage_order: int = 0,
    output_count: int,
    **window: Unpack[Window],
) -> list[Var]:
    sweeps = _pooling_sweeps(b, x, window, ceil_mode)
    windows = _windows(b, x, sweeps, least(b, x.dtype))
    greatest = row_maximum(b, windows)
    results = [greatest]
    if output_count > 1:
        places = _windows(b, _flat_indices(b, x, storage_order), sweeps, b.size(-1, INT64))
        inside = b.apply("less", b.size(-1, INT64), places)
        best = b.bind("and", inside, b.bind("not", b.bind("less", windows, greatest)))
        last = places.rank - 1
        results.append(b.bind("gather", places, b.bind("argmax", b.cast(best, INT64)), axis=last, batch=last))
    return [b.reshape(result, result.shape[:-1]) for result in results]


def _flat_indices(b: Builder, x: Var, column_major: int) -> Var:
    order = (0, 1, *reversed(range(2, x.rank))) if column_major else tuple(range(x.rank))
    indices = b.bind("iota", size=math.prod(x.shape))
    return b.transpose(b.reshape(indices, tuple(x.shape[axis] for axis in order)), order)


def average_pool(
    b: FoldingBuilder, x: Var, *, ceil_mode: int = 0, count_include_pad: int = 0, **window: Unpack[Window]
) -> Var:
    require(is_float(x.dtype), f"expected floats, got {x}")
    sweeps = _pooling_sweeps(b, x, window, ceil_mode)
    ones = b.broadcast(b.size(1, INT64), (1, 1, *x.shape[2:]))
    counted = _windows(b, ones, sweeps, b.size(int(bool(count_include_pad)), INT64), b.size(0, INT64))
    result = b.composite(composites.average, _windows(b, x, sweeps, b.constant(0, x.dtype)), b.bind("sum", counted))
    return b.reshape(result, result.shape[:-1])


def lp_pool(b: FoldingBuilder, x: Var, *, ceil_mode: int = 0, p: int = 2, **window: Unpack[Window]) -> Var:
    result = _norms(b, _windows(b, x, _pooling_sweeps(b, x, window, ceil_mode), b.constant(0, x.dtype)), p)
    return b.reshape(result, result.shape[:-1])


def global_lp_pool(b: Builder, x: Var, *, p: int = 2) -> Var:
    return _per_channel(b, x, _norms(b, merge_from(b, x, 2), p))


def _norms(b: Builder, rows: Var, p: int) -> Var:
    require(is_float(rows.dtype) and p > 0, f"expected floats and a positive p, got {rows} and {p}")
    return b.composite(statistics.p_norm, rows, p=p)


def causal_conv_with_state(
    b: FoldingBuilder,
    x: Var,
    weights: Var,
    bias: Var | None = None,
    past: Var | None = None,
    *,
    activation: bytes = b"none",
    dilation: int = 1,
) -> list[Var]:
    require(x.rank == weights.rank == 3 and dilation > 0, f"cannot convolve {x} with {weights}")
    require(activation in (b"none", b"silu", b"swish"), f"there is no activation {activation!r}")
    reach = (int(weights.shape[2]) - 1) * dilation
    past = past or b.broadcast(b.constant(0, x.dtype), (*x.shape[:2], reach))
    require(past.rank == 3 and may_equal(past.shape[2], reach), f"expected a state of {reach} samples, got {past}")
    samples, result = b.bind("concat", past, x, axis=2), x
    if x.shape[2] != 0:
        result = conv(b, samples, weights, bias, group=int(weights.shape[0]), dilations=(dilation,))
    if activation != b"none":
        result = b.composite(activations.swish, result, alpha=1.0)
    return [result, part(b, samples, 2, x.shape[2], reach)]


def global_average_pool(b: Builder, x: Var) -> Var:
    return _per_channel(b, x, b.composite(composites.mean, merge_from(b, x, 2)))


def global_max_pool(b: Builder, x: Var) -> Var:
    return _per_channel(b, x, row_maximum(b, merge_from(b, x, 2)))


def _per_channel(b: Builder, x: Var, result: Var) -> Var:
    require(x.rank >= 2, f"{x} has no axis for channels")
    return b.reshape(result, (*x.shape[:2], *[1] * (x.rank - 2)))
