"""Matrix products."""

from __future__ import annotations

from nnbounds.formats import is_float
from nnbounds.frontend.operators.movement import require_broadcasts_to
from nnbounds.ir import composites
from nnbounds.ir.builder import Builder
from nnbounds.ir.dims import may_equal
from nnbounds.ir.primitives import IllTyped, require
from nnbounds.ir.program import Var


def matmul(b: Builder, x: Var, y: Var) -> Var:
    """As in NumPy: a vector is a row on the left and a column on the right, and loses that axis again."""
    if not (x.rank and y.rank and may_equal(x.shape[-1], y.shape[-min(y.rank, 2)])):
        raise IllTyped(f"cannot multiply {x} by {y}")
    product = b.apply("matmul", x, y if y.rank > 1 else b.reshape(y, (*y.shape, 1)))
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
    if x.rank != 2 or y.rank != 2:
        raise IllTyped(f"expected two matrices, got {x} and {y}")
    whole = alpha.is_integer() and beta.is_integer()
    require(is_float(x.dtype) or whole, "a fractional alpha or beta is not supported for integers")
    x = b.transpose(x, (1, 0)) if transA else x
    y = b.transpose(y, (1, 0)) if transB else y
    if bias is None:
        return b.composite(composites.gemm, x, y, alpha=alpha, beta=beta)
    require_broadcasts_to(bias, (x.shape[0], y.shape[1]))
    return b.composite(composites.gemm, x, y, bias, alpha=alpha, beta=beta)
