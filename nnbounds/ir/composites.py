"""Composites: operators with several rounding steps, defined by bodies in primitives.

A body is generic in its float type. `lower` runs it in the accumulator format and rounds the result once
to the node's format. Those that reduce work along the last axis.
"""

from functools import reduce

import numpy as np

from nnbounds.ir.builder import Builder
from nnbounds.ir.program import Var
from nnbounds.semantics.formats import FLOAT64


def mean(b: Builder, x: Var) -> Var:
    return b.apply("div", b.bind("sum", x), b.size(x.shape[-1], x.dtype))


def softmax(b: Builder, x: Var) -> Var:
    weights = b.bind("exp", b.bind("sub", x, b.bind("reduce_max", x)))
    return b.bind("div", weights, b.bind("sum", weights))


def _root_mean_square(b: Builder, x: Var, epsilon: float) -> Var:
    mean_square = mean(b, b.bind("mul", x, x))
    return b.bind("sqrt", b.apply("add", mean_square, b.number(epsilon, x.dtype)))


def rms_norm(
    b: Builder, x: Var, scale: Var | None = None, *, epsilon: float, stash: np.dtype | None = None, staged: bool = False
) -> Var:
    """`stash` is a type for the normalising, in place of the accumulator. If `staged`, the scaling is a second stage,
    in the node's format.
    """
    rows = b.cast(x, stash or x.dtype)
    normalized = b.cast(b.bind("div", rows, _root_mean_square(b, rows, epsilon)), x.dtype)
    return normalized if scale is None else b.apply("mul", b.stored(normalized) if staged else normalized, scale)


def layer_norm(
    b: Builder,
    x: Var,
    scale: Var,
    bias: Var | None = None,
    *,
    epsilon: float,
    stash: np.dtype | None = None,
    staged: bool = False,
) -> Var:
    """`rms_norm` of the centred rows, and then the bias."""
    rows = b.cast(x, stash or x.dtype)
    normalized = b.cast(rms_norm(b, b.bind("sub", rows, mean(b, rows)), epsilon=epsilon), x.dtype)
    result = b.apply("mul", b.stored(normalized) if staged else normalized, scale)
    return result if bias is None else b.apply("add", b.stored(result) if staged else result, bias)


def inverse_deviation(b: Builder, x: Var, *, epsilon: float) -> Var:
    """The reciprocal of what `layer_norm` divides by."""
    deviation = _root_mean_square(b, b.bind("sub", x, mean(b, x)), epsilon)
    return b.apply("div", b.number(1, x.dtype), deviation)


def gemm(b: Builder, x: Var, y: Var, bias: Var | None = None, *, alpha: float, beta: float) -> Var:
    """alpha × (x @ y) + beta × bias: the scale and the bias come after the chain of products."""
    result = scaled(b, b.apply("matmul", x, y), alpha)
    return result if bias is None else b.apply("add", result, scaled(b, bias, beta))


def scaled(b: Builder, x: Var, factor: float) -> Var:
    return x if factor == 1 else b.apply("mul", x, b.number(factor, x.dtype))


def clipped(b: Builder, x: Var, low: Var, high: Var) -> Var:
    return b.apply("min", b.apply("max", x, low), high)


def progression(b: Builder, indices: Var, start: Var, delta: Var) -> Var:
    return b.apply("add", start, b.apply("mul", b.cast(indices, delta.dtype), delta))


def affine(b: Builder, x: Var, factor: float, offset: float) -> Var:
    return b.apply("add", scaled(b, x, factor), b.number(offset, x.dtype))


def total(b: Builder, *terms: Var) -> Var:
    """Operands added from left to right."""
    return reduce(lambda x, y: b.apply("add", x, y), terms)


def mean_of(b: Builder, *terms: Var) -> Var:
    return b.apply("div", total(b, *terms), b.size(len(terms), terms[0].dtype))


def share(b: Builder, x: Var, count: Var) -> Var:
    return b.apply("div", x, b.cast(count, x.dtype))


def average(b: Builder, x: Var, count: Var) -> Var:
    """The mean of rows that hold `count` terms each, and zeros."""
    return share(b, b.bind("sum", x), count)


def product(b: Builder, x: Var) -> Var:
    result = b.broadcast(b.constant(1, x.dtype), (*x.shape[:-1], 1))
    for at in range(x.shape[-1]):
        result = b.bind("mul", result, b.bind("slice", x, axis=x.rank - 1, start=at, step=1, size=1))
    return result


def sum_of_squares(b: Builder, x: Var) -> Var:
    return b.bind("sum", b.bind("mul", x, x))


def length(b: Builder, x: Var) -> Var:
    return b.bind("sqrt", sum_of_squares(b, x))


def log_softmax(b: Builder, x: Var) -> Var:
    """The logarithm of the sum is corrected to first order for the sum's rounding. In the reals that adds 0."""
    shifted = b.bind("sub", x, b.bind("reduce_max", x))
    weights = b.bind("exp", shifted)
    whole = b.bind("sum", weights)
    lost = b.bind("sub", _sum_less_one(b, weights), affine(b, whole, 1, -1))
    return b.bind("sub", shifted, b.bind("add", b.bind("log", whole), b.bind("div", lost, whole)))


def _sum_less_one(b: Builder, weights: Var) -> Var:
    """Each weight is split in two, so that the greatest, which is 1, cancels before it can absorb the small ones."""
    large = b.apply("max", affine(b, weights, 2, -1), b.constant(0, weights.dtype))
    return b.bind("add", affine(b, b.bind("sum", large), 1, -1), b.bind("sum", b.bind("sub", weights, large)))


def batch_norm(b: Builder, x: Var, *channels: Var, epsilon: float) -> Var:
    """`channels` are the scale, bias, mean and variance, which may be stored in other float types."""
    scale, bias, centre, variance = (b.cast(weight, x.dtype) for weight in channels)
    deviation = b.bind("sqrt", b.apply("add", variance, b.number(epsilon, x.dtype)))
    return b.apply("add", b.apply("mul", b.apply("div", b.apply("sub", x, centre), deviation), scale), bias)


def wide_power(b: Builder, x: Var, y: Var) -> Var:
    """A power whose operands have different types, taken in float64 as C's `pow` takes it."""
    return b.cast(b.apply("pow", b.cast(x, FLOAT64.dtype), b.cast(y, FLOAT64.dtype)), x.dtype)
