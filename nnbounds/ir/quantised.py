"""The composites of quantised models. Whatever formats are asked for, they compute in those that the model stores.

Rounding to an integer is (t + ANCHOR) − ANCHOR in float32. The sum's last place is 1 if |t| ≤ 2^22, and ANCHOR is even,
so floats give the nearest integer, ties to even. In the reals it is the identity, as a cast to float16 is.

A body that gives integers ends with a cast of whole floats, and its parameter `span` has their least and greatest
value. ir/unrounded.py leaves that cast out, so that the real meaning is never truncated.
"""

import math
from typing import TypeVar

import numpy as np

from nnbounds.ir.builder import Body, Builder
from nnbounds.ir.composites import clipped
from nnbounds.ir.program import Var
from nnbounds.semantics.formats import FLOAT32, FLOAT64, FORMATS, integer_limits, is_float

ANCHOR = 1.5 * 2**23
SINGLE, DOUBLE = FLOAT32.dtype, FLOAT64.dtype
UINT8 = np.dtype(np.uint8)

Span = tuple[int, int]
B = TypeVar("B", bound=Body)

AS_STORED: set[Body] = set()


def as_stored(body: B) -> B:
    AS_STORED.add(body)
    return body


def carrier(*spans: Span) -> np.dtype:
    """The narrowest float type that holds every integer of these spans, if they are within ±2^53."""
    return SINGLE if all(abs(end) <= 2**24 for span in spans for end in span) else DOUBLE


def grid_ends(dtype: np.dtype) -> tuple[float, float]:
    """The least and the greatest finite value of a type."""
    return (-FORMATS[dtype].largest, FORMATS[dtype].largest) if is_float(dtype) else integer_limits(dtype)


def _scalar(b: Builder, value: float, like: Var) -> Var:
    return b.constant(np.full((1,) * like.rank, value, like.dtype))


def _rounded(b: Builder, x: Var) -> Var:
    anchor = _scalar(b, ANCHOR, x)
    return b.bind("sub", b.bind("add", x, anchor), anchor)


def _less_zero(b: Builder, x: Var, zero: Var | None) -> Var:
    return x if zero is None else b.apply("sub", x, b.cast(zero, x.dtype))


def _plus_zero(b: Builder, x: Var, zero: Var | None) -> Var:
    return x if zero is None else b.apply("add", x, b.cast(zero, x.dtype))


def widened(b: Builder, x: Var, dtype: np.dtype) -> Var:
    """A cast to floats. A format with no −0 may hold one on its way, and adding +0 removes it."""
    wide = b.cast(x, dtype)
    one_zero = is_float(x.dtype) and not FORMATS[x.dtype].negative_zero
    return b.bind("add", wide, _scalar(b, 0, wide)) if one_zero else wide


def beyond_profiles(b: Builder, x: Var, reason: str) -> Var:
    """Marks a result that a stock runtime may compute as no member of a profile does. No profile bounds it."""
    return b.bind("reshape", x, shape=x.shape, beyond=reason)


def with_leeway(b: Builder, x: Var, leeway: float) -> Var:
    """Marks a result that a stock runtime's formula may move by so much more. Every profile allows that."""
    return b.bind("reshape", x, shape=x.shape, leeway=leeway)


@as_stored
def saturation(b: Builder, scale: Var, zero: Var | None = None, *, dtype: np.dtype, pick: str) -> Var:
    """The least ("min") or the greatest ("max") value that the grid stands for. It is exact for an integer grid."""
    scale = b.cast(scale, DOUBLE)
    ends = (b.apply("mul", _less_zero(b, _scalar(b, end, scale), zero), scale) for end in grid_ends(dtype))
    return b.bind(pick, *ends)


def _quotient(b: Builder, x: Var, scale: Var, limits: tuple[Var, ...], precision: np.dtype) -> Var:
    """x ÷ scale, rounded to `precision`, in float32. Clipping comes first, so that a saturated value never overflows.

    That changes no result. Division and rounding are monotone, and a limit ÷ scale is within 2^-23 of the grid's end,
    relatively, so it rounds to that end. A quotient of halves may be rounded twice, since 24 ≥ 2 × 11 + 2 (Figueroa).
    """
    x, scale = (b.cast(b.cast(operand, precision), SINGLE) for operand in (x, scale))
    if limits:
        low, high = (end if end.dtype == SINGLE else b.bind("cast", end, dtype=SINGLE, clamp=True) for end in limits)
        x = clipped(b, x, low, high)
    return b.cast(b.cast(b.apply("div", x, scale), precision), SINGLE)


@as_stored
def quantise(
    b: Builder,
    x: Var,
    scale: Var,
    low: Var,
    high: Var,
    zero: Var | None = None,
    *,
    precision: np.dtype,
    dtype: np.dtype,
    span: Span,
) -> Var:
    """To integers. `low` and `high` are the `saturation`."""
    if span[1] - span[0] > 2 ** FORMATS[precision].precision:  # the grid's ends may not be values of that format
        return requantise(b, _quotient(b, x, scale, (), precision), zero, dtype=dtype, span=span)
    return b.cast(_plus_zero(b, _rounded(b, _quotient(b, x, scale, (low, high), precision)), zero), dtype)


@as_stored
def requantise(b: Builder, steps: Var, zero: Var | None = None, *, dtype: np.dtype, span: Span) -> Var:
    """From a float32 that counts steps of the grid."""
    low, high = (_less_zero(b, _scalar(b, end, steps), zero) for end in span)
    return b.cast(_plus_zero(b, _rounded(b, clipped(b, steps, low, high)), zero), dtype)


@as_stored
def quantise_to_floats(
    b: Builder, x: Var, scale: Var, *others: Var, saturate: bool, precision: np.dtype, dtype: np.dtype
) -> Var:
    """To a format of 8 bits or fewer. `others` are the `saturation` if there is one, and then any zero point."""
    limits, zero = (others[:2], others[2:]) if saturate else ((), others)
    return b.cast(_plus_zero(b, _quotient(b, x, scale, limits, precision), next(iter(zero), None)), dtype)


@as_stored
def dequantise(b: Builder, x: Var, scale: Var, zero: Var | None = None, *, dtype: np.dtype) -> Var:
    return b.cast(b.apply("mul", _less_zero(b, widened(b, x, SINGLE), zero), b.cast(scale, SINGLE)), dtype)


@as_stored
def reach(b: Builder, x: Var, *, sign: int) -> Var:
    """How far a tensor reaches from 0, upward or downward."""
    row = b.reshape(x, (math.prod(x.shape),))
    if row.shape == (0,):
        return b.constant(0, x.dtype)
    furthest = b.bind("reduce_max", row if sign > 0 else b.bind("neg", row))
    return b.bind("max", b.reshape(furthest, ()), b.constant(0, x.dtype))


@as_stored
def dynamic_scale(b: Builder, above: Var, below: Var) -> Var:
    width = b.bind("add", above, below)
    is_empty = b.bind("equal", width, _scalar(b, 0, width))
    return b.bind("select", is_empty, _scalar(b, 1, width), b.bind("div", width, _scalar(b, 255, width)))


@as_stored
def dynamic_zero(b: Builder, below: Var, scale: Var, *, span: Span) -> Var:
    steps = b.bind("div", below, scale)
    return b.cast(_rounded(b, b.bind("min", steps, _scalar(b, span[1], steps))), UINT8)


@as_stored
def scaled_total(b: Builder, total: Var, first: Var, second: Var, divisor: Var | None = None, *, alpha: float) -> Var:
    """An integer product times alpha × first × second ÷ divisor, in float32. The factor is rounded first."""
    factor = b.cast(first, SINGLE)
    factor = factor if alpha == 1 else b.bind("mul", _scalar(b, alpha, factor), factor)
    factor = b.apply("mul", factor, b.cast(second, SINGLE))
    factor = factor if divisor is None else b.apply("div", factor, b.cast(divisor, SINGLE))
    return b.apply("mul", b.cast(total, SINGLE), factor)
