"""Matrix products of balls. Both operands are cut into slices, whose product is computed exactly."""

import math
from dataclasses import dataclass

import numpy as np

from nnbounds.arith.balls import by_blas, by_residues
from nnbounds.arith.balls.algebra import add, mul, reduce
from nnbounds.arith.balls.slices import Sliced, left_operand, right_operand
from nnbounds.arith.balls.tensor import LIMB_BITS, Balls
from nnbounds.constant_cache import cached

_SLICE_BYTES = 1 << 24
"""How much of an operand is sliced at a time."""
_MAX_WEIGHT_SLICES = 6
_STRAY_COST = 400
"""What a product in ball arithmetic costs, in multiply-adds of one slice of weights."""
_ROW_COST = 32
"""What slicing a short row costs, in products of balls. A batch of tiny matrices is multiplied term by term."""


def _multiply(a: Sliced, b: Sliced, out: Balls) -> None:
    if not by_residues.try_multiply(a, b, out):
        by_blas.multiply(a, b, out)


def _times_matrix(a: Balls, b: Sliced, limbs: int) -> Balls:
    """[rows, depth] by one sliced matrix."""
    rows, depth = a.shape
    result = Balls.uninitialised((1, rows, b.digits.shape[-1]), limbs)
    step = 128 * max(_SLICE_BYTES // (8 * limbs * depth * 128), 1)
    for first in range(0, rows, step):
        _multiply(left_operand(a[first : first + step], limbs - 1), b, result[:, first : first + step])
    return result[0]


def matmul(a: Balls, b: Balls, limbs: int) -> Balls:
    """As NumPy's, for operands of equal rank."""
    batch, (rows, depth), columns = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2:], b.shape[-1]
    shape = (*batch, rows, columns)
    if a.size == 0 or b.size == 0:
        return Balls.exactly(np.zeros(shape, np.float32))
    b = Balls(b.planes.swapaxes(-1, -2))
    if b.size == depth * columns:
        return _times_matrix(a.reshape((-1, depth)), right_operand(b, limbs - 1), limbs).reshape(shape)
    if rows * depth * columns <= _ROW_COST * (rows + columns):
        return reduce("add", mul(a[..., :, None, :], b[..., None, :, :], limbs), limbs)[..., 0]
    a, b = (_as_batch(x, batch) for x in (a, b))
    result = Balls.uninitialised((math.prod(batch), rows, columns), limbs)
    step = max(_SLICE_BYTES // (8 * limbs * depth * (rows + columns)), 1)
    for first in range(0, math.prod(batch), step):
        part = slice(first, first + step)
        _multiply(left_operand(a[part], limbs - 1), right_operand(b[part], limbs - 1), result[part])
    return result.reshape(shape)


def _as_batch(x: Balls, batch: tuple[int, ...]) -> Balls:
    return Balls(np.broadcast_to(x.planes, (len(x.planes), *batch, *x.shape[-2:]))).reshape((-1, *x.shape[-2:]))


@dataclass(frozen=True, eq=False)
class _Weights:
    """A matrix as a few slices, plus the strays: weights too small for those, so that they cost no precision."""

    sliced: Sliced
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
    return _Weights(right_operand(Balls.exactly(columns), count), stray_columns, stray_rows, Balls.exactly(strays))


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
