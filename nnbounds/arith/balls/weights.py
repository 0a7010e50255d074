"""Products of balls by a matrix of stored floats, which is cut into slices with no detour through balls.

Column j is scaled by 2^(21 − top[j]), where all its weights are under 2^top[j] in size. Then a slice is the nearest
integer, and the next is cut from 2^22 × what is left. Scaling up and taking away the nearest integer are exact, and
each digit is at most 2^21 in size. So the slices add up to the weight exactly if nothing is left after the last.
The few weights of which something is left, the strays, are taken out of the slices and multiplied one by one.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from nnbounds import _kernels, memory
from nnbounds.arith import floats
from nnbounds.arith.balls.algebra import add, mul, reduce
from nnbounds.arith.balls.products import matmul, times_matrix
from nnbounds.arith.balls.slices import Sliced
from nnbounds.arith.balls.tensor import DIGITS, LIMB_BITS, Balls
from nnbounds.arith.native import empty, for_each
from nnbounds.constant_cache import cached
from nnbounds.semantics.formats import FLOAT32, FLOAT64

_MAX_SLICES = 6
_STRAY_COST = 400
"""What a product in ball arithmetic costs, in multiply-adds of one slice of weights."""
_BLOCK = 1 << 16
"""So many weights stay in the processor's cache from one step to the next."""
_FIRST_BITS = LIMB_BITS - 1
_TOP, _USED = 0, 2
"""Planes of a summary. The unit of radii is not read for an exact operand."""


@dataclass(frozen=True, eq=False)
class _Plan:
    """All that takes a search. It is small beside the slices."""

    top: np.ndarray
    count: int
    stray_columns: np.ndarray
    stray_rows: np.ndarray
    """[column, i]: where each column's strays are. Lists are padded with their first row, and weights of 0."""
    strays: np.ndarray


def column_tiles(depth: int, columns: int, bytes_each: int = 12) -> Iterator[slice]:
    """Even tiles of about one piece of memory, at `bytes_each` for a weight: by default, that of its usual slices."""
    count = -(-depth * columns * bytes_each // memory.piece_bytes())
    step = -(-columns // (16 * max(count, 1))) * 16
    return (slice(first, first + step) for first in range(0, columns, max(step, 1)))


def times_weights(a: Balls, weights: np.ndarray, limbs: int) -> Balls:
    """[..., depth] by a finite [depth, columns] matrix. If that is a constant, its slices may be kept."""
    shape = (*a.shape[:-1], weights.shape[1])
    if not (a.size and weights.size):
        return Balls.exactly(np.zeros(shape, np.float32))
    a = a.reshape((-1, a.shape[-1]))
    packed: list[np.ndarray] = []

    def in_rows() -> np.ndarray:
        packed[:] = packed or [_in_rows(weights)]
        return packed[0]

    plan = cached(weights, "plan", lambda: _planned(in_rows()))
    if plan is None:
        result = Balls.uninitialised((a.shape[0], weights.shape[1]), limbs)
        for tile in column_tiles(len(weights), weights.shape[1], 4 * (DIGITS + limbs)):
            result.planes[..., tile] = matmul(a, Balls.exactly(weights[:, tile]), limbs).planes
        return result.reshape(shape)
    result = times_matrix(a, cached(weights, "slices", lambda: _sliced(in_rows(), plan), "cheap"), limbs)
    if len(plan.stray_columns):
        _add_strays(a, plan, result)
    return result.reshape(shape)


def _add_strays(a: Balls, plan: _Plan, result: Balls) -> None:
    strays, limbs = Balls.exactly(plan.strays), result.limbs
    step = max(memory.piece_bytes() // (16 * len(a.planes) * strays.size), 1)
    for first in range(0, a.shape[0], step):
        rows = result[first : first + step]
        extra = reduce("add", mul(a[first : first + step, plan.stray_rows], strays, limbs), limbs)[..., 0]
        rows.planes[:, :, plan.stray_columns] = add(rows[:, plan.stray_columns], extra, limbs).planes


def _in_rows(weights: np.ndarray) -> np.ndarray:
    """The same values in float32 or float64, with each row's side by side."""
    wide = floats.widened(weights)
    if wide.strides[1] == wide.itemsize:
        return wide
    return floats.unary("round", FLOAT64 if wide.itemsize == 8 else FLOAT32, wide)  # a copy, on all threads


def _in_blocks(weights: np.ndarray, work: Callable[[slice], None]) -> None:
    step = -(-_BLOCK // weights.shape[1])
    for_each(work, [slice(first, first + step) for first in range(0, len(weights), step)])


def _scaled(block: np.ndarray, top: np.ndarray) -> np.ndarray:
    """block × 2^(21 − top), exactly, but that a float64 weight may underflow. That gives no integer, not even 0."""
    if top.min() >= -100 and top.max() <= _FIRST_BITS:
        return np.asarray(block * np.ldexp(block.dtype.type(1), _FIRST_BITS - top))
    scaled = np.ldexp(block, _FIRST_BITS - top, dtype=np.float64)
    return np.where((scaled == 0) & (block != 0), FLOAT64.smallest_normal, scaled)


def _take_digit(rest: np.ndarray, digit: np.ndarray | None = None) -> None:
    rest -= np.rint(rest, out=digit, casting="same_kind")
    rest *= 2.0**LIMB_BITS


def _planned(weights: np.ndarray) -> _Plan | None:
    """None if the weights' exponents are too far apart. The choice of strays affects only speed and width."""
    columns, top = weights.shape[1], np.frexp(np.maximum(weights.max(0), -weights.min(0)))[1]
    best: tuple[float, int, np.ndarray] | None = None
    at, rest = None, np.empty(0)
    for count in range(1, _MAX_SLICES + 1):
        if at is None:
            at = _unfit(weights, top, count)
            if at is None:
                continue
            rest = _scaled(weights[np.divmod(at, columns)], top[at % columns]) if len(at) else rest
            for _ in range(count - 1):
                _take_digit(rest)
        _take_digit(rest)
        at, rest = at[rest != 0], rest[rest != 0]
        per_column = np.bincount(at % columns)
        cost = count * weights.size + _STRAY_COST * int(np.count_nonzero(per_column) * per_column.max(initial=0))
        if best is None or cost < best[0]:
            best = cost, count, at
    if best is None or best[0] > 2 * _MAX_SLICES * weights.size:
        return None
    row, column = np.divmod(best[2][np.argsort(best[2] % columns, kind="stable")], columns)
    stray_columns, first, which = np.unique(column, return_index=True, return_inverse=True)
    place = np.arange(len(row)) - first[which]
    stray_rows = np.repeat(row[first, None].astype(np.int32), place.max(initial=0) + 1, axis=1)
    strays = np.zeros(stray_rows.shape, weights.dtype)
    stray_rows[which, place], strays[which, place] = row, weights[row, column]
    return _Plan(top, best[1], stray_columns, stray_rows, strays)


def _unfit(weights: np.ndarray, top: np.ndarray, count: int) -> np.ndarray | None:
    """The flat places of the weights that `count` slices do not hold, or None if they are too many to be strays."""
    most = 2 * _MAX_SLICES * weights.size / _STRAY_COST
    found: list[np.ndarray] = []
    so_far = [0]

    def search(rows: slice) -> None:
        if so_far[0] <= most:
            rest = _scaled(weights[rows], top)
            for _ in range(count - 1):
                _take_digit(rest)
            found.append(at := np.flatnonzero(rest != np.rint(rest)) + rows.start * weights.shape[1])
            so_far[0] += len(at)  # a count that threads lose only puts off giving up

    _in_blocks(weights, search)
    return None if sum(map(len, found)) > most else np.sort(np.concatenate(found))


def _sliced(weights: np.ndarray, plan: _Plan) -> Sliced:
    """A size is at least |weight| × 2^-top, and is 0 or in [2^-60, 4].

    Within two slices a float32 weight gives that exactly, since one that is not 0 is at least 2^(top − 43).
    Otherwise 1 + 2^-22 covers the two roundings to float32.
    """
    planes = empty((plan.count + 1, 1, *weights.shape), np.float32)
    digits, sizes = planes[:-1], planes[-1]

    def cut(rows: slice) -> None:
        rest, size = _scaled(weights[rows], plan.top), sizes[0, rows]
        np.abs(rest, out=size, casting="same_kind")
        if plan.count <= 2 and weights.itemsize == 4:
            size *= 2.0**-_FIRST_BITS
        else:
            size[...] = np.maximum(size * np.float32(2.0**-_FIRST_BITS * (1 + 2.0**-22)), 2.0**-60) * (rest != 0)
        for digit in digits[:-1, 0, rows]:
            _take_digit(rest, digit)
        digits[-1, 0, rows] = rest

    _in_blocks(weights, cut)
    planes[:, 0, plan.stray_rows, plan.stray_columns[:, None]] = 0
    summary = np.zeros((_kernels.SUMMARY_PLANES, 1, 1, weights.shape[1]))
    summary[_TOP] = plan.top
    for number, digit in enumerate(digits[:, 0], 1):
        summary[_USED, 0, 0, _any_in_column(digit)] = number
    return Sliced(digits, sizes, None, summary)


def _any_in_column(x: np.ndarray) -> np.ndarray:
    """The first few rows nearly always tell."""
    found = x[:32].any(0)
    return np.asarray(found if found.all() else x.any(0))
