"""Reductions, and running sums and products."""

from collections.abc import Callable

import numpy as np

from nnbounds.frontend.folding import FoldingBuilder, Integers
from nnbounds.frontend.limits import LONGEST_UNROLLED
from nnbounds.frontend.operators.axes import merge_from, part, resolve_axes, resolve_axis, reverse_last, swap_with_last
from nnbounds.frontend.operators.casts import through_float64
from nnbounds.frontend.operators.padding import padded
from nnbounds.ir import composites, statistics
from nnbounds.ir.builder import Builder
from nnbounds.ir.primitives import require
from nnbounds.ir.program import BOOL, INT64, Var
from nnbounds.semantics.formats import is_float


def _reduction(along_last: Callable[[FoldingBuilder, Var], Var], changes_one_term: bool = False) -> Callable[..., Var]:
    """A Reduce operator. Its axes are merged in row-major order, so each result is one chain of terms."""

    def operator(
        b: FoldingBuilder, x: Var, axes: Integers | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Var:
        listed = resolve_axes(b.integers(axes or (), "the axes"), x.rank)
        if not listed and noop_with_empty_axes and not changes_one_term:
            return x
        reduced = sorted(listed if listed or noop_with_empty_axes else range(x.rank))
        kept = [axis for axis in range(x.rank) if axis not in reduced]
        result = along_last(b, merge_from(b, b.transpose(x, (*kept, *reduced)), len(kept)))
        remaining = range(x.rank) if keepdims else kept
        return b.reshape(result, tuple(1 if axis in reduced else x.shape[axis] for axis in remaining))

    return operator


def least(b: Builder, dtype: np.dtype) -> Var:
    require(dtype != BOOL, "expected numbers, got booleans")
    return b.constant(-np.inf if is_float(dtype) else np.iinfo(dtype).min, dtype)


def row_maximum(b: Builder, x: Var) -> Var:
    """ONNX orders False before True, and gives the least value of the type for an empty axis."""
    if x.dtype == BOOL:
        return b.cast(row_maximum(b, b.cast(x, np.dtype(np.uint8))), BOOL)
    if x.shape[-1] == 0:
        return b.broadcast(least(b, x.dtype), (*x.shape[:-1], 1))
    return b.bind("reduce_max", x)


def _mirrored(b: Builder, x: Var) -> Var:
    """An exact map that reverses the order and is its own inverse. For integers, −1 − x never leaves the type."""
    if x.dtype == BOOL:
        return b.bind("not", x)
    if is_float(x.dtype):
        return b.bind("neg", x)
    return b.apply("sub", b.bind("neg", b.constant(1, x.dtype)), x)


def _short(rows: Var) -> Var:
    """A product takes a binding for each term."""
    require(int(rows.shape[-1]) <= LONGEST_UNROLLED, f"a product of over {LONGEST_UNROLLED} terms is not supported")
    return rows


def _row_product(b: Builder, x: Var) -> Var:
    """Integers are left as primitives, so that a product of sizes is folded."""
    return b.composite(composites.product, _short(x)) if is_float(x.dtype) else composites.product(b, _short(x))


def _row_sum(b: FoldingBuilder, x: Var) -> Var:
    return b.bind("sum", through_float64(b, x, summed=True))


def _row_mean(b: FoldingBuilder, x: Var) -> Var:
    """The mean of integers always fits their type, so their sum is taken in int64."""
    if x.dtype.kind in "iu" and x.dtype.itemsize < 8 and not b.first_reading:
        return b.cast(b.composite(composites.mean, b.cast(x, INT64)), x.dtype)
    return b.composite(composites.mean, through_float64(b, x, summed=True))


reduce_sum = _reduction(_row_sum)
reduce_mean = _reduction(_row_mean)
reduce_max = _reduction(row_maximum)
reduce_min = _reduction(lambda b, x: _mirrored(b, row_maximum(b, _mirrored(b, x))))
reduce_prod = _reduction(lambda b, x: through_float64(b, _row_product(b, x)))
reduce_l1 = _reduction(lambda b, x: _row_sum(b, b.bind("abs", x)), changes_one_term=True)
reduce_l2 = _reduction(lambda b, x: b.composite(composites.length, x), changes_one_term=True)
reduce_sum_square = _reduction(
    lambda b, x: through_float64(b, b.composite(composites.sum_of_squares, x)), changes_one_term=True
)
reduce_log_sum = _reduction(lambda b, x: b.composite(statistics.log_sum, x), changes_one_term=True)
reduce_log_sum_exp = _reduction(lambda b, x: b.composite(statistics.log_sum_exp, x))


def argmin(b: Builder, x: Var, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Var:
    return argmax(b, _mirrored(b, x), axis=axis, keepdims=keepdims, select_last_index=select_last_index)


def argmax(b: Builder, x: Var, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Var:
    axis = resolve_axis(axis, x.rank)
    rows = swap_with_last(b, x, axis)
    if select_last_index:
        index = b.apply("sub", b.size(x.shape[axis] - 1, INT64), b.bind("argmax", reverse_last(b, rows)))
    else:
        index = b.bind("argmax", rows)
    index = swap_with_last(b, index, axis)
    return index if keepdims else b.reshape(index, x.shape[:axis] + x.shape[axis + 1 :])


def cumsum(b: FoldingBuilder, x: Var, axis: Var, *, exclusive: int = 0, reverse: int = 0) -> Var:
    return _running(b, x, axis, exclusive, reverse, 0, lambda rows: b.bind("cumsum", rows))


def cum_prod(b: FoldingBuilder, x: Var, axis: Var, *, exclusive: int = 0, reverse: int = 0) -> Var:
    return _running(
        b, x, axis, exclusive, reverse, 1, lambda rows: b.composite(statistics.cumulative_product, _short(rows))
    )


def _running(
    b: FoldingBuilder, x: Var, axis: Var, exclusive: int, reverse: int, start: int, along_last: Callable[[Var], Var]
) -> Var:
    """An exclusive row has `start` in front and lacks its last term, so that no unused result can overflow."""
    listed = b.integers(axis, "the axis")
    require(len(listed) == 1, f"the axis must be one integer, not {axis}")
    along, last = resolve_axis(listed[0], x.rank), x.rank - 1
    rows = swap_with_last(b, x, along)
    rows = reverse_last(b, rows) if reverse else rows
    if exclusive:
        rows = part(b, padded(b, rows, last, 1, 0, b.constant(start, x.dtype)), last, 0, rows.shape[-1])
    results = along_last(rows)
    return swap_with_last(b, reverse_last(b, results) if reverse else results, along)
