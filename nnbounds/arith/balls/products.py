"""Matrix products of balls through BLAS: see kernels/ball_products.hpp.

Slices hold integers of at most 2^21, so a dot product of up to 2^11 of them never leaves the integers up to
2^53, whatever its order and whether or not it is fused. All that is asked of BLAS is that it multiplies
and adds the entries (Strassen's method, which none in NumPy uses, would form larger sums).
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from nnbounds import _kernels
from nnbounds.arith.balls.algebra import add, mul, reduce
from nnbounds.arith.balls.tensor import LIMB_BITS, Balls
from nnbounds.arith.constant_cache import cached
from nnbounds.arith.native import empty, for_each, thread_count

EXACT_DEPTH = 2**11
_BLOCK_BYTES = 1 << 22
_MAX_WEIGHT_SLICES = 6
_STRAY_COST = 200
"""What a product in ball arithmetic costs, in multiply-adds of one pair of slices."""


@dataclass(frozen=True, eq=False)
class _Sliced:
    digits: np.ndarray
    """[slice, ..., row, depth]"""
    summary: np.ndarray
    """[plane, ..., row]"""


def _sliced(x: Balls, count: int) -> _Sliced:
    *rows, depth = x.shape
    digits = empty((count, math.prod(rows), depth), np.float64)
    summary = empty((_kernels.SUMMARY_PLANES, math.prod(rows)), np.float64)
    _kernels.ball_slice(x.planes, digits.swapaxes(0, 1), summary)
    return _Sliced(digits.reshape(count, *x.shape), summary.reshape(-1, *rows))


def _multiply(a: _Sliced, b: _Sliced, out: Balls) -> None:
    """out = a bᵀ, from the pairs of slices whose level is under the number of a's slices."""
    levels, depth = len(a.digits), a.digits.shape[-1]
    runs = [(j, start) for j in range(min(len(b.digits), levels)) for start in range(0, depth, EXACT_DEPTH)]
    level = np.array([level for j, _ in runs for level in range(j, levels)], np.int32)
    terms, done = empty((len(level), *out.shape), np.float64), 0
    for j, start in runs:
        left, to = a.digits[: levels - j, ..., start : start + EXACT_DEPTH], terms[done : done + levels - j]
        if len(out.shape) == 2:  # all of a's slices in one call
            left, to = left.reshape(-1, left.shape[-1]), to.reshape(-1, to.shape[-1])
        np.matmul(left, b.digits[j, ..., start : start + EXACT_DEPTH].swapaxes(-1, -2), out=to)
        done += levels - j
    _kernels.ball_combine(terms, level, levels, depth, a.summary[..., None], b.summary[..., None, :], out.planes)


def _pieces(length: int, most: int, multiple: int = 1) -> list[slice]:
    """Even pieces of at most about `most`, a whole number of them for each thread."""
    threads = thread_count()
    count = -(-length // (max(most, 1) * threads)) * threads
    size = -(-length // (count * multiple)) * multiple
    return [slice(start, start + size) for start in range(0, length, size)]


def _times_matrix(a: Balls, b: _Sliced, limbs: int) -> Balls:
    """[rows, depth] by one sliced matrix, in blocks whose partial products stay in cache."""
    (rows, depth), columns, levels = a.shape, b.digits.shape[1], limbs - 1
    result = Balls.uninitialised((rows, columns), limbs)
    entry_bytes = 8 * levels * min(len(b.digits), levels) * -(-depth // EXACT_DEPTH)
    if rows * columns * depth < 1 << 17:
        for_each(lambda _: _multiply(_sliced(a, levels), b, result), [None])
    elif rows >= 4 * columns:
        most = max(_BLOCK_BYTES // (entry_bytes * columns + 8 * levels * depth), 64)
        for_each(lambda part: _multiply(_sliced(a[part], levels), b, result[part]), _pieces(rows, most))
    else:
        for first in range(0, rows, 256):
            block = slice(first, first + 256)
            left, out = _sliced(a[block], levels), result[block]

            def some_columns(part: slice, left: _Sliced = left, out: Balls = out) -> None:
                _multiply(left, _Sliced(b.digits[:, part], b.summary[:, part]), out[:, part])

            most = max(_BLOCK_BYTES // (entry_bytes * out.shape[0]), 384)
            for_each(some_columns, _pieces(columns, most, 16))
    return result


def matmul(a: Balls, b: Balls, limbs: int) -> Balls:
    """As NumPy's, for operands of equal rank."""
    batch, (rows, depth), columns = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2:], b.shape[-1]
    shape, levels = (*batch, rows, columns), limbs - 1
    if a.size == 0 or b.size == 0:
        return Balls.exactly(np.zeros(shape, np.float32))
    b = Balls(b.planes.swapaxes(-1, -2))
    if b.size == depth * columns:
        right = _sliced(b.reshape((columns, depth)), levels)
        return _times_matrix(a.reshape((-1, depth)), right, limbs).reshape(shape)
    result = Balls.uninitialised(shape, limbs)
    axis = int(np.argmax(batch))
    entry_bytes = 4 * levels * limbs * result.size // batch[axis]

    def some_matrices(part: slice) -> None:
        left, right, out = (x if x.shape[axis] == 1 else x[(*(slice(None),) * axis, part)] for x in (a, b, result))
        _multiply(_sliced(left, levels), _sliced(right, levels), out)

    for_each(some_matrices, _pieces(batch[axis], _BLOCK_BYTES // entry_bytes))
    return result


@dataclass(frozen=True, eq=False)
class _Weights:
    """A matrix as a few slices, plus the strays: weights too small for those, so that they cost no precision."""

    sliced: _Sliced
    stray_columns: np.ndarray
    stray_rows: np.ndarray
    """[column, i]: where each column's strays are. Lists are padded with weights of 0."""
    strays: Balls


def _prepared(weights: np.ndarray) -> _Weights | None:
    """None if the weights' exponents are too far apart. The choice of strays affects only speed and width."""
    columns = np.array(weights.T, np.float64 if weights.itemsize == 8 else np.float32, order="C")
    top = np.frexp(np.abs(columns).max(axis=1, keepdims=True))[1] + 1
    with np.errstate(under="ignore"):
        rest = np.ldexp(columns, LIMB_BITS - 1 - top, dtype=np.float64)
    at = np.flatnonzero((rest != np.rint(rest)) | ((rest == 0) & (columns != 0)))
    rest, choices = rest.ravel()[at], []
    for count in range(1, _MAX_WEIGHT_SLICES + 1):
        per_column = np.bincount(at // columns.shape[1])
        cost = count * columns.size + _STRAY_COST * np.count_nonzero(per_column) * per_column.max(initial=0)
        choices.append((cost, count, at))
        rest = rest * 2.0**LIMB_BITS
        unfit = (rest != np.rint(rest)) | (rest == 0)
        at, rest = at[unfit], rest[unfit]
    cost, count, at = min(choices, key=lambda choice: choice[:2])
    if cost > 2 * _MAX_WEIGHT_SLICES * columns.size:
        return None
    column, row = np.divmod(at, columns.shape[1])
    stray_columns, first, which = np.unique(column, return_index=True, return_inverse=True)
    place = np.arange(len(at)) - first[which]
    stray_rows = np.zeros((len(stray_columns), place.max(initial=0) + 1), np.intp)
    strays = np.zeros(stray_rows.shape, columns.dtype)
    stray_rows[which, place], strays[which, place] = row, columns[column, row]
    columns[column, row] = 0
    return _Weights(_sliced(Balls.exactly(columns), count), stray_columns, stray_rows, Balls.exactly(strays))


def times_weights(a: Balls, weights: np.ndarray, limbs: int) -> Balls:
    """[..., depth] by a finite [depth, columns] matrix, which is cut into slices once if it is a constant."""
    prepared = cached(weights, "slices", lambda: _prepared(weights)) if a.size and weights.size else None
    shape = (*a.shape[:-1], weights.shape[1])
    a = a.reshape((math.prod(a.shape[:-1]), a.shape[-1]))
    if prepared is None:
        return matmul(a, Balls.exactly(weights), limbs).reshape(shape)
    result = _times_matrix(a, prepared.sliced, limbs)
    if len(prepared.stray_columns):
        extra = reduce("add", mul(a[:, prepared.stray_rows], prepared.strays, limbs), limbs)[..., 0]
        result.planes[:, :, prepared.stray_columns] = add(result[:, prepared.stray_columns], extra, limbs).planes
    return result.reshape(shape)
