"""Matrix products."""

from functools import wraps
from typing import Any

from nnbounds.frontend.operators.axes import swap_with_last
from nnbounds.frontend.operators.movement import require_broadcasts_to
from nnbounds.ir import composites
from nnbounds.ir.builder import Builder
from nnbounds.ir.dims import may_equal
from nnbounds.ir.primitives import IllTyped, require
from nnbounds.ir.program import Var
from nnbounds.semantics.formats import integer_limits, is_float


def matmul(b: Builder, x: Var, y: Var) -> Var:
    """As in NumPy: a vector is a row on the left and a column on the right, and loses that axis again."""
    return scaled_matmul(b, x, y, 1.0)


def scaled_matmul(b: Builder, x: Var, y: Var, alpha: float) -> Var:
    if not (x.rank and y.rank and may_equal(x.shape[-1], y.shape[-min(y.rank, 2)])):
        raise IllTyped(f"cannot multiply {x} by {y}")
    matrix = y if y.rank > 1 else b.reshape(y, (*y.shape, 1))
    if alpha == 1:
        product = b.apply("matmul", x, matrix)
    else:
        product = b.composite(composites.gemm, x, matrix, alpha=alpha, beta=1.0)
    *batch, rows, columns = product.shape
    return b.reshape(product, (*batch, *[rows] * (x.rank > 1), *[columns] * (y.rank > 1)))


def gemm(
    b: Builder,
    x: Var,
    y: Var,
    bias: Var | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Var:
    """As from opset 29, where `x` may have any rank but 0. With a beta of 0 the bias is not read."""
    if x.rank == 0 or y.rank != 2:
        raise IllTyped(f"cannot multiply {x} by {y}: the second must be a matrix")
    if not is_float(x.dtype):
        (least, most), factors = integer_limits(x.dtype), (alpha, beta)
        require(all(f.is_integer() for f in factors), "a fractional alpha or beta is not supported for integers")
        require(all(least <= f <= most for f in factors), f"{x.dtype.name} cannot hold alpha or beta")
    x = swap_with_last(b, x, -2) if transA and x.rank > 1 else x
    y = b.transpose(y, (1, 0)) if transB else y
    shape = (*x.shape[:-1], y.shape[1])
    if bias is not None:
        require_broadcasts_to(bias, shape)
    addends = [] if bias is None or beta == 0 else [bias]
    return b.reshape(b.composite(composites.gemm, x, y, *addends, alpha=alpha, beta=beta), shape)


@wraps(gemm)
def matrix_gemm(b: Builder, x: Var, *operands: Any, **attributes: Any) -> Var:
    require(x.rank == 2, f"before opset 29 the first operand must be a matrix, not {x}")
    return gemm(b, x, *operands, **attributes)
