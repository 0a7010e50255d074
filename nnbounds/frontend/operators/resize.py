"""Resize and Upsample. Scales and regions must be known at import, and the coordinates follow from them exactly."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from nnbounds.frontend.folding import FoldingBuilder
from nnbounds.frontend.operators.axes import resolve_axes
from nnbounds.frontend.operators.signatures import Floats
from nnbounds.frontend.operators.windows import Sizes
from nnbounds.ir.primitives import IllTyped, require
from nnbounds.ir.program import Var
from nnbounds.ir.resampling import Sampling, interpolated
from nnbounds.semantics.formats import integer_limits, is_float

_HALF = Fraction(1, 2)
_CROP = b"tf_crop_and_resize"
_LONGEST = 2**24
"""Of a resized axis, so that every place on it is a float32."""
_WHOLE = (Fraction(0), Fraction(1))


def resize(
    b: FoldingBuilder,
    x: Var,
    roi: Var | None = None,
    scales: Var | None = None,
    sizes: Var | None = None,
    *,
    antialias: int = 0,
    axes: Sizes | None = None,
    coordinate_transformation_mode: bytes = b"half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: bytes = b"stretch",
    mode: bytes = b"nearest",
    nearest_mode: bytes = b"round_prefer_floor",
) -> Var:
    listed = tuple(range(x.rank)) if axes is None else resolve_axes(axes, x.rank)
    roi, scales, sizes = (None if given is None or given.shape == (0,) else given for given in (roi, scales, sizes))
    cropping = coordinate_transformation_mode == _CROP
    regions = _regions(b, roi, len(listed)) if cropping else [_WHOLE] * len(listed)
    if sizes is not None and scales is None:
        targets = _to_sizes(b, x, listed, sizes, keep_aspect_ratio_policy)
    elif scales is not None and sizes is None:
        targets = _by_scales(b, x, listed, _scales(b, scales), regions)
    else:
        raise IllTyped("exactly one of scales and sizes must be given")
    samplings = [
        _sampling(axis, int(x.shape[axis]), *targets[axis], coordinate_transformation_mode, region)
        for axis, region in zip(listed, regions, strict=True)
        if axis in targets and (targets[axis][1] != 1 or region != _WHOLE)
    ]
    if mode == b"nearest":
        require(not antialias, "antialias needs the linear or the cubic mode")
        result = x
        for sampling in samplings:
            rounded = _as_onnxruntime(sampling, targets[sampling.axis][1], coordinate_transformation_mode)
            result = _nearest(b, result, sampling, rounded, nearest_mode)
    else:
        if antialias:
            samplings = [replace(one, stretch=max(1 / targets[one.axis][1], Fraction(1))) for one in samplings]
        result = _interpolate(b, x, samplings, mode, cubic_coeff_a, bool(exclude_outside))
    for sampling in samplings if cropping else ():
        outside = (sampling.floors() < 0) | (sampling.ceilings() >= sampling.length)
        if outside.any():
            where = b.constant(outside.reshape(-1, *[1] * (x.rank - sampling.axis - 1)))
            _require_held(extrapolation_value, x)
            result = b.apply("select", where, b.number(extrapolation_value, x.dtype), result)
    _warn_of_copies(b, samplings, targets)
    return result


def _require_held(extrapolation_value: float, x: Var) -> None:
    if not is_float(x.dtype):
        least, most = integer_limits(x.dtype)
        require(least - 1 < extrapolation_value < most + 1, f"{x.dtype.name} cannot hold the extrapolation_value")


def upsample(b: FoldingBuilder, x: Var, scales: Var | Floats, *, mode: bytes = b"nearest") -> Var:
    """Also Resize at opset 10. The nearest entry is the one before, or along an axis that shrinks, the one after."""
    require(mode in (b"nearest", b"linear"), f"there is no mode {mode!r}")
    given = _scales(b, scales if isinstance(scales, Var) else b.constant(scales, np.float32))
    targets = _by_scales(b, x, range(x.rank), given, [_WHOLE] * x.rank)
    samplings = [_sampling(axis, int(x.shape[axis]), *targets[axis], b"asymmetric", _WHOLE) for axis in targets]
    _warn_of_copies(b, samplings, targets)
    if mode == b"linear":
        return _interpolate(b, x, samplings, mode, 0.0, False)
    for sampling in samplings:
        rounded = _as_onnxruntime(sampling, 1 / sampling.step, b"asymmetric")
        x = _nearest(b, x, sampling, rounded, b"ceil" if sampling.step > 1 else b"floor")
    return x


_Targets = dict[int, tuple[int, Fraction]]
"""For each axis that may change, its new length and its scale."""


def _regions(b: FoldingBuilder, roi: Var | None, count: int) -> list[tuple[Fraction, Fraction]]:
    if roi is None or roi.shape != (2 * count,):
        raise IllTyped(f"tf_crop_and_resize needs a roi of {2 * count} numbers")
    stored, exact = b.in_both_meanings(roi, "the roi")
    require(np.array_equal(stored.astype(np.float64), exact), "the roi would depend on how floats round")
    return list(zip(exact[:count], exact[count:], strict=True))


def _scales(b: FoldingBuilder, scales: Var) -> list[tuple[np.float32, Fraction]]:
    """Each as stored, and its real meaning. They differ if the graph computes it, as in 7 / 3."""
    require(scales.rank == 1 and is_float(scales.dtype), f"the scales must be a list of floats, not {scales}")
    stored, exact = b.in_both_meanings(scales, "the scales")
    require(all(scale > 0 for scale in exact), "a scale is not positive")
    return list(zip(stored.astype(np.float32), exact, strict=True))


def _by_scales(
    b: FoldingBuilder,
    x: Var,
    axes: Sequence[int],
    scales: Sequence[tuple[np.float32, Fraction]],
    regions: Sequence[tuple[Fraction, Fraction]],
) -> _Targets:
    require(len(scales) == len(axes), f"expected {len(axes)} scales, got {len(scales)}")
    targets = {}
    for axis, (stored, scale), (start, end) in zip(axes, scales, regions, strict=True):
        if scale == 1 and (start, end) == _WHOLE:
            continue
        length = int(x.shape[axis])
        count = math.floor(length * (end - start) * scale)
        require(0 <= count <= _LONGEST, f"axis {axis} would have {count:,} entries, and the limit is {_LONGEST:,}")
        in_floats = math.floor(np.float32(length) * stored)
        if in_floats != count:
            require(Fraction(float(stored)) == scale, f"the length of axis {axis} would depend on how floats round")
            b.warn(f"axis {axis} gets {count} entries by ONNX's formula, and onnxruntime gives it {in_floats}")
        targets[axis] = count, scale
    return targets


def _to_sizes(b: FoldingBuilder, x: Var, axes: Sequence[int], sizes: Var, policy: bytes) -> _Targets:
    require(policy in (b"stretch", b"not_larger", b"not_smaller"), f"there is no keep_aspect_ratio_policy {policy!r}")
    wanted = b.sizes(sizes, "the sizes")
    require(len(wanted) == len(axes), f"expected {len(axes)} sizes, got {len(wanted)}")
    pairs = {axis: (size, x.shape[axis]) for axis, size in zip(axes, wanted, strict=True)}
    require(all(new == old or old != 0 for new, old in pairs.values()), "an empty axis has no entries to resize")
    scales = {axis: Fraction(1) if new == old else Fraction(int(new), int(old)) for axis, (new, old) in pairs.items()}
    if policy != b"stretch":
        scales = dict.fromkeys(axes, (min if policy == b"not_larger" else max)(scales.values(), default=Fraction(1)))
    targets = {}
    for axis, scale in scales.items():
        if scale != 1 or (isinstance(x.shape[axis], int) and 0 < x.shape[axis] <= _LONGEST):
            count = math.floor(scale * int(x.shape[axis]) + _HALF)
            require(0 < count <= _LONGEST, f"axis {axis} would have {count:,} entries, and may have 1 to {_LONGEST:,}")
            targets[axis] = count, scale
    return targets


def _sampling(
    axis: int, length: int, count: int, scale: Fraction, transformation: bytes, region: tuple[Fraction, Fraction]
) -> Sampling:
    centred = Sampling(axis, length, count, 1 / scale, _HALF, -_HALF)
    start, end = (edge * (length - 1) for edge in region)
    match transformation:
        case b"half_pixel":
            return centred
        case b"half_pixel_symmetric":
            return replace(centred, offset=(length - count / scale) / 2 - _HALF)
        case b"pytorch_half_pixel":
            return centred if count > 1 else Sampling(axis, length, count, Fraction(0))
        case b"tf_half_pixel_for_nn":
            return replace(centred, offset=Fraction(0))
        case b"asymmetric":
            return Sampling(axis, length, count, 1 / scale)
        case b"align_corners" | b"tf_crop_and_resize" if count > 1:
            return Sampling(axis, length, count, (end - start) / (count - 1), offset=start)
        case b"align_corners":
            return Sampling(axis, length, count, Fraction(0))
        case b"tf_crop_and_resize":
            return Sampling(axis, length, count, Fraction(0), offset=(start + end) / 2)
    raise IllTyped(f"there is no coordinate_transformation_mode {transformation!r}")


def _copies(sampling: Sampling) -> bool:
    places = np.arange(sampling.length)
    return np.array_equal(sampling.floors(), places) and np.array_equal(sampling.ceilings(), places)


def _interpolate(b: FoldingBuilder, x: Var, samplings: list[Sampling], mode: bytes, cubic: float, inside: bool) -> Var:
    require(mode in (b"linear", b"cubic"), f"there is no mode {mode!r}")
    require(is_float(x.dtype), f"ONNX does not say how interpolated integers round: cast {x} to floats first")
    require(math.isfinite(cubic), "cubic_coeff_a is not finite")
    require(all(one.stretch <= _LONGEST for one in samplings), "a scale is too small")
    moving = [one for one in samplings if one.stretch != 1 or not _copies(one)]
    if not moving:
        return x
    last_first = tuple(sorted(moving, key=lambda one: -one.axis))
    return b.composite(interpolated, x, samplings=last_first, cubic=cubic if mode == b"cubic" else None, inside=inside)


def _nearest(b: FoldingBuilder, x: Var, sampling: Sampling, rounded: np.ndarray, rule: bytes) -> Var:
    rules = {
        b"round_prefer_floor": (True, -_HALF),
        b"round_prefer_ceil": (False, _HALF),
        b"floor": (False, Fraction(0)),
        b"ceil": (True, Fraction(0)),
    }
    require(rule in rules, f"there is no nearest_mode {rule!r}")
    upward, added = rules[rule]
    sources = np.clip(sampling.ceilings(added) if upward else sampling.floors(added), 0, sampling.length - 1)
    theirs = (np.ceil if upward else np.floor)(rounded.astype(np.float64) + float(added))
    if (differing := np.flatnonzero(np.clip(theirs, 0, sampling.length - 1) != sources)).size:
        b.warn(
            f"entry {differing[0]} of axis {sampling.axis} is at a tie, which is settled exactly here. "
            "A runtime that rounds its coordinates, as onnxruntime does, may take the neighbour"
        )
    if np.array_equal(sources, np.arange(sampling.length)):
        return x
    return b.bind("gather", x, b.constant(sources), axis=sampling.axis, batch=0)


def _as_onnxruntime(sampling: Sampling, scale: Fraction, transformation: bytes) -> np.ndarray:
    """The coordinates by ONNX's formulas, with onnxruntime's roundings."""
    places = np.arange(sampling.count, dtype=np.float32) + np.float32(sampling.shift)
    if transformation == b"half_pixel_symmetric":
        length, stored = np.float32(sampling.length), np.float32(scale)
        offset = length / 2 * (1 - np.float32(sampling.count) / (stored * length))
        return (offset + places.astype(np.float64) / stored - 0.5).astype(np.float32)
    if sampling.step == 1 / scale and transformation not in (b"align_corners", _CROP):
        return places / np.float32(scale) + np.float32(sampling.offset)
    steps = max(sampling.count - 1, 1)
    return places * np.float32(sampling.step * steps) / np.float32(steps) + np.float32(sampling.offset)


def _warn_of_copies(b: FoldingBuilder, samplings: list[Sampling], targets: _Targets) -> None:
    keeps_shape = all(one.count == one.length for one in samplings)
    for one in samplings:
        if (keeps_shape or targets[one.axis][1] == 1) and not _copies(one):
            b.warn(f"axis {one.axis} keeps its length. ONNX's formula resamples it, and onnxruntime may only copy it")
