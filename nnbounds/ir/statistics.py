"""The composites of norms, log-sums and losses. Those that reduce work along the last axis."""

import numpy as np

from nnbounds.ir.builder import Builder
from nnbounds.ir.composites import affine, length, mean, sum_of_squares
from nnbounds.ir.elementary import log1p
from nnbounds.ir.primitives import require
from nnbounds.ir.program import Var
from nnbounds.semantics.formats import is_float


def p_norm(b: Builder, x: Var, *, p: int) -> Var:
    if p <= 2:
        return length(b, x) if p == 2 else b.bind("sum", b.bind("abs", x))
    exponent = b.size(p, x.dtype)
    powers = b.bind("sum", b.apply("pow", b.bind("abs", x), exponent))
    return b.apply("pow", powers, b.bind("div", b.constant(1, x.dtype), exponent))


def unit_rows(b: Builder, x: Var, *, p: int) -> Var:
    """A row whose norm is 0 gives zeros."""
    norm, zero = p_norm(b, x, p=p), b.constant(0, x.dtype)
    is_zero = b.apply("equal", norm, zero)
    return b.apply("select", is_zero, zero, b.bind("div", x, b.apply("select", is_zero, b.constant(1, x.dtype), norm)))


def standardized(b: Builder, x: Var, *, epsilon: float) -> Var:
    centred = b.bind("sub", x, mean(b, x))
    deviation = b.bind("sqrt", mean(b, b.bind("mul", centred, centred)))
    return b.bind("div", centred, affine(b, deviation, 1, epsilon))


def local_response(b: Builder, x: Var, nearby: Var, *, alpha: float, beta: float, bias: float) -> Var:
    weight = b.bind("div", b.number(alpha, x.dtype), b.size(nearby.shape[-1], x.dtype))
    energy = affine(b, b.apply("mul", weight, sum_of_squares(b, nearby)), 1, bias)
    return b.bind("div", x, b.apply("pow", b.reshape(energy, x.shape), b.number(beta, x.dtype)))


def log_sum(b: Builder, x: Var) -> Var:
    return b.bind("log", b.bind("sum", x))


def log_sum_exp(b: Builder, x: Var) -> Var:
    """The maximum is taken out first. A row whose maximum is infinite gives that."""
    require(is_float(x.dtype), f"expected floats, got {x}")
    if x.shape[-1] == 0:
        return log_sum(b, x)
    largest = b.bind("reduce_max", x)
    rows = b.apply("select", _is_infinite(b, largest), b.constant(0, x.dtype), x)
    return b.bind("add", largest, log_sum(b, b.bind("exp", b.bind("sub", rows, b.bind("reduce_max", rows)))))


def log_cumulative_sum_exp(b: Builder, x: Var) -> Var:
    """In rounds: each entry takes in the one that is 1, 2, 4, ... places before it."""
    last, count, reach = x.rank - 1, int(x.shape[-1]), 1
    while reach < count:
        done, earlier, later = (
            b.bind("slice", x, axis=last, start=start, step=1, size=size)
            for start, size in ((0, reach), (0, count - reach), (reach, count - reach))
        )
        x, reach = b.bind("concat", done, _log_add_exp(b, earlier, later), axis=last), 2 * reach
    return x


def _log_add_exp(b: Builder, x: Var, y: Var) -> Var:
    larger, zero = b.bind("max", x, y), b.constant(0, x.dtype)
    low, high = (b.apply("select", _is_infinite(b, larger), zero, end) for end in (b.bind("min", x, y), larger))
    return b.bind("add", larger, log1p(b, b.bind("exp", b.bind("sub", low, high))))


def _is_infinite(b: Builder, x: Var) -> Var:
    return b.bind("or", *(b.apply("equal", x, b.constant(end, x.dtype)) for end in (-np.inf, np.inf)))


def cumulative_product(b: Builder, x: Var) -> Var:
    last, products = x.rank - 1, list[Var]()
    for at in range(x.shape[-1]):
        term = b.bind("slice", x, axis=last, start=at, step=1, size=1)
        products.append(b.bind("mul", products[-1], term) if products else term)
    return b.bind("concat", *products, axis=last) if products else x


def weighted_loss(b: Builder, scores: Var, weights: Var, *, reduction: bytes) -> Var:
    """`scores` are the log-probabilities of the right classes, in one row."""
    losses = b.bind("mul", b.bind("neg", scores), weights)
    if reduction == b"none":
        return losses
    whole = b.bind("sum", losses)
    return whole if reduction == b"sum" else b.bind("div", whole, b.bind("sum", weights))
