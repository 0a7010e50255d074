"""Norms other than a transformer's, running log-sums, and losses."""

import math

from nnbounds.frontend.operators.activations import on_floats, single
from nnbounds.frontend.operators.axes import merge_from, resolve_axes, resolve_axis, swap_with_last
from nnbounds.frontend.operators.indexing import within
from nnbounds.frontend.operators.padding import padded
from nnbounds.frontend.operators.windows import Sizes
from nnbounds.ir import composites, statistics
from nnbounds.ir.builder import Builder
from nnbounds.ir.dims import may_equal
from nnbounds.ir.primitives import require
from nnbounds.ir.program import INT64, Var

_LRN_ALPHA = single(1e-4)
_DEVIATION_EPSILON = single(1e-9)


def lp_normalization(b: Builder, x: Var, *, axis: int = -1, p: int = 2) -> Var:
    require(p in (1, 2), "p must be 1 or 2")
    axis = resolve_axis(axis, x.rank)
    return swap_with_last(b, on_floats(b, statistics.unit_rows, swap_with_last(b, x, axis), p=p), axis)


def mean_variance_normalization(
    b: Builder, x: Var, *, axes: Sizes = (0, 2, 3), epsilon: float = _DEVIATION_EPSILON
) -> Var:
    reduced = sorted(resolve_axes(axes, x.rank) or range(x.rank))
    order = (*(axis for axis in range(x.rank) if axis not in reduced), *reduced)
    turned = b.transpose(x, order)
    result = on_floats(b, statistics.standardized, merge_from(b, turned, x.rank - len(reduced)), epsilon=epsilon)
    return b.transpose(b.reshape(result, turned.shape), tuple(map(order.index, range(x.rank))))


def lrn(b: Builder, x: Var, *, size: int, alpha: float = _LRN_ALPHA, beta: float = 0.75, bias: float = 1.0) -> Var:
    require(x.rank >= 2 and size > 0, f"cannot sum over {size} channels of {x}")
    rows = swap_with_last(b, x, 1)
    last, channels = x.rank - 1, x.shape[1]
    wider = padded(b, rows, last, (size - 1) // 2, size // 2, b.constant(0, x.dtype))
    sources = b.apply("add", b.reshape(b.bind("iota", size=channels), (channels, 1)), b.bind("iota", size=size))
    nearby = b.bind("gather", wider, sources, axis=last, batch=0)
    return swap_with_last(
        b, on_floats(b, statistics.local_response, rows, nearby, alpha=alpha, beta=beta, bias=bias), 1
    )


def log_cum_sum_exp(b: Builder, x: Var, *, axis: int = 0) -> Var:
    axis = resolve_axis(axis, x.rank)
    return swap_with_last(b, on_floats(b, statistics.log_cumulative_sum_exp, swap_with_last(b, x, axis)), axis)


def negative_log_likelihood_loss(
    b: Builder,
    x: Var,
    target: Var,
    weight: Var | None = None,
    *,
    ignore_index: int | None = None,
    reduction: bytes = b"mean",
) -> Var:
    require(reduction in (b"none", b"sum", b"mean"), f"there is no reduction {reduction!r}")
    shape = (*x.shape[:1], *x.shape[2:])
    fits = x.rank >= 2 and target.rank == len(shape) and all(map(may_equal, target.shape, shape))
    require(fits, f"expected a class for each row of {x}, got {target}")
    count, classes, zero = math.prod(shape), x.shape[1], b.constant(0, x.dtype)
    rows = b.reshape(b.transpose(x, (0, *range(2, x.rank), 1)), (count, classes))
    wanted = b.reshape(b.cast(target, INT64), (count,))
    ignored = b.constant(False) if ignore_index is None else b.apply("equal", wanted, b.size(ignore_index, INT64))
    wanted = within(b, b.apply("select", ignored, b.size(0, INT64), wanted), 0, classes)
    weights = b.broadcast(b.constant(1, x.dtype), (classes,)) if weight is None else b.reshape(weight, (classes,))
    picked = b.bind("gather", rows, wanted, axis=1, batch=1), b.bind("gather", weights, wanted, axis=0, batch=0)
    terms = [b.apply("select", ignored, zero, term) for term in picked]
    loss = on_floats(b, statistics.weighted_loss, *terms, reduction=reduction)
    return b.reshape(loss, shape if reduction == b"none" else ())


def softmax_cross_entropy_loss(
    b: Builder,
    scores: Var,
    labels: Var,
    weights: Var | None = None,
    *,
    ignore_index: int | None = None,
    reduction: bytes = b"mean",
    output_count: int,
) -> list[Var]:
    require(scores.rank >= 2, f"{scores} has no axis for classes")
    logarithms = swap_with_last(b, on_floats(b, composites.log_softmax, swap_with_last(b, scores, 1)), 1)
    loss = negative_log_likelihood_loss(b, logarithms, labels, weights, ignore_index=ignore_index, reduction=reduction)
    return [loss, logarithms][:output_count]
