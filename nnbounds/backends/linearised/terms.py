"""The linear maps that errors pass through. Each gives a `Term`, and what its float32 matrix leaves out."""

import math
from collections.abc import Callable

import numpy as np

from nnbounds.arith.directed import dot, row_sums, running_sums, times
from nnbounds.arith.intervals import Interval
from nnbounds.backends.linearised.adjoints import Deviation, Term, in_float32

_BLOCK = 128
"""Longer float32 dot products are added up in blocks, which keeps their residual small."""


def scaled(operand: Deviation, slope: Interval, shape: tuple[int, ...]) -> tuple[Term, np.ndarray]:
    """slope × d, broadcast to `shape`."""
    near, off = in_float32(slope)
    own = operand.bound.shape
    copies = _copies(own, shape)
    plain = slope.is_exactly(1)

    def pull(adjoint: np.ndarray) -> np.ndarray:
        if copies > 1 and not plain and own == (*shape[:-1], 1) and near.shape[-1:] == shape[-1:]:
            return np.asarray(np.einsum("...n,...n->...", adjoint, near)[..., None])
        return _summed_to(own, adjoint if plain else adjoint * near)

    spread = np.broadcast_to(times(np.abs(near), operand.bound), shape)
    return Term(operand, pull, spread, copies - plain, 2 * copies), times(off, operand.bound)


def times_matrix(operand: Deviation, matrix: Interval, shape: tuple[int, ...]) -> tuple[Term, np.ndarray]:
    """d @ matrix."""
    near, off = in_float32(matrix)
    own, back = operand.bound.shape, np.ascontiguousarray(near.swapaxes(-1, -2))
    copies, length = _copies(own[:-2], shape[:-2]), shape[-1]

    def pull(adjoint: np.ndarray) -> np.ndarray:
        if math.prod(back.shape[:-2]) != 1 or not adjoint.size:
            return _summed_to(own, _in_blocks(adjoint, back))
        rows = _skipping_zeros(adjoint.reshape(-1, length), back.reshape(back.shape[-2:]))
        return rows.reshape(len(adjoint), *own)

    term = Term(operand, pull, dot(operand.bound, np.abs(near)), _depth(length) + copies - 1, 2 * length * copies)
    return term, dot(operand.bound, off)


def matrix_times(matrix: Interval, operand: Deviation, shape: tuple[int, ...]) -> tuple[Term, np.ndarray]:
    """matrix @ d."""
    near, off = in_float32(matrix)
    own, back = operand.bound.shape, np.ascontiguousarray(near.swapaxes(-1, -2))
    copies, length = _copies(own[:-2], shape[:-2]), shape[-2]

    def pull(adjoint: np.ndarray) -> np.ndarray:
        return _summed_to(own, _in_blocks(back, adjoint))

    term = Term(operand, pull, dot(np.abs(near), operand.bound), _depth(length) + copies - 1, 2 * length * copies)
    return term, dot(off, operand.bound)


def summed(operand: Deviation) -> Term:
    own = operand.bound.shape
    return Term(operand, lambda adjoint: np.broadcast_to(adjoint, (len(adjoint), *own)), row_sums(operand.bound), 0, 0)


def accumulated(operand: Deviation) -> Term:
    length = operand.bound.shape[-1]
    spread = running_sums(operand.bound)
    return Term(operand, lambda adjoint: adjoint[..., ::-1].cumsum(-1)[..., ::-1], spread, length, length)


def reshaped(operand: Deviation, shape: tuple[int, ...]) -> Term:
    own = operand.bound.shape
    return Term(operand, lambda adjoint: adjoint.reshape(len(adjoint), *own), operand.bound.reshape(shape), 0, 0)


def transposed(operand: Deviation, perm: tuple[int, ...]) -> Term:
    back = (0, *(np.argsort(perm) + 1).tolist())
    return Term(operand, lambda adjoint: adjoint.transpose(back), operand.bound.transpose(perm), 0, 0)


def picked(operand: Deviation, move: Callable[[np.ndarray], np.ndarray]) -> Term:
    """`move` copies elements of its argument, and puts 0 in any other places."""
    own, size = operand.bound.shape, operand.bound.size
    numbers = move(np.arange(1, size + 1).reshape(own)).ravel()
    places = np.flatnonzero(numbers)
    origins = numbers[places] - 1
    copies = int(np.bincount(origins).max(initial=1)) if len(origins) else 1

    def pull(adjoint: np.ndarray) -> np.ndarray:
        result = np.zeros((len(adjoint), size), np.float32)
        taken = adjoint.reshape(len(adjoint), len(numbers))[:, places]
        if copies == 1:
            result[:, origins] = taken
        else:
            np.add.at(result.T, origins, taken.T)
        return result.reshape(len(adjoint), *own)

    return Term(operand, pull, move(operand.bound), copies - 1, copies)


def _copies(own: tuple[int, ...], shape: tuple[int, ...]) -> int:
    return max(1, math.prod(new for old, new in zip(own, shape, strict=True) if old != new))


def _summed_to(shape: tuple[int, ...], adjoint: np.ndarray) -> np.ndarray:
    axes = tuple(axis for axis, size in enumerate(shape, 1) if size != adjoint.shape[axis])
    if axes == (len(shape),):
        return np.asarray(np.einsum("...n->...", adjoint)[..., None])
    return adjoint.sum(axes, keepdims=True) if axes else adjoint


def _depth(length: int) -> int:
    return min(length, _BLOCK) + length // _BLOCK


def _in_blocks(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    total = a[..., :_BLOCK] @ b[..., :_BLOCK, :]
    for start in range(_BLOCK, a.shape[-1], _BLOCK):
        total += a[..., start : start + _BLOCK] @ b[..., start : start + _BLOCK, :]
    return np.asarray(total)


def _skipping_zeros(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Until attention mixes the tokens, only one token's rows of an adjoint are not zero."""
    if rows.shape[1] < _BLOCK or rows[:, 0].all():
        return _in_blocks(rows, matrix)
    live = np.flatnonzero((rows != 0).any(1))
    result = np.zeros((len(rows), matrix.shape[1]), np.float32)
    result[live] = _in_blocks(rows[live], matrix)
    return result
