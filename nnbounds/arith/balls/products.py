"""Matrix products of balls. Both operands are cut into slices, whose product is computed exactly."""

import math

import numpy as np

from nnbounds.arith.balls import by_blas, by_residues
from nnbounds.arith.balls.algebra import mul, reduce
from nnbounds.arith.balls.slices import Sliced, left_operand, right_operand
from nnbounds.arith.balls.tensor import Balls

_SLICE_BYTES = 1 << 24
"""How much of an operand is sliced at a time."""
_ROW_COST = 32
"""What slicing a short row costs, in products of balls. A batch of tiny matrices is multiplied term by term."""


def _multiply(a: Sliced, b: Sliced, out: Balls) -> None:
    if not by_residues.try_multiply(a, b, out):
        by_blas.multiply(a, b, out)


def times_matrix(a: Balls, b: Sliced, limbs: int) -> Balls:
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
        return times_matrix(a.reshape((-1, depth)), right_operand(b, limbs - 1), limbs).reshape(shape)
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
