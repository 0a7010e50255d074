"""Smooth functions of a form, by Taylor's theorem. Arb's power series give the derivatives."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from flint import arb, arb_series

from nnbounds.ir.primitives import PRIMITIVES
from nnbounds.proof.arb.tensors import exactly_wide
from nnbounds.proof.profiles.forms import WIDE, Form, NoAffineForm, combined, up

Curve = Callable[[arb_series], arb_series]


def _sigmoid(x: arb_series) -> arb_series:
    return 1 / (1 + (-x).exp()) if x[0].mid() > 0 else 1 - 1 / (1 + x.exp())


CURVES: dict[str, Curve] = {
    "sqrt": arb_series.sqrt,
    "exp": arb_series.exp,
    "log": arb_series.log,
    "erf": arb_series.erf,
    "tanh": lambda x: 2 * _sigmoid(2 * x) - 1,
    "sigmoid": _sigmoid,
    "sin": arb_series.sin,
    "cos": arb_series.cos,
}
_VANISHING = -800.0
"""Under this the exponential is less than anything that `up` gives."""


def function(op: str, x: Form) -> Form:
    """A mask may reach only the exponential."""
    zero = (x.size == 0) & (op == "sqrt")
    if PRIMITIVES[op].singular and not ((x.lower > 0) | zero).all():
        raise NoAffineForm(f"the operand of {op} may not be positive")
    return _expanded(lambda at: CURVES[op], x, x.upper < _VANISHING if op == "exp" else zero)


def reciprocal(x: Form) -> Form:
    if not ((x.lower > 0) | (x.upper < 0)).all():
        raise NoAffineForm("a divisor may be zero")
    return _expanded(lambda at: arb_series.inv, x, False)


def power(x: Form, y: Form) -> Form:
    """They have one shape."""
    if y.radius.any():
        raise NoAffineForm("members differ on an exponent, which is not covered")
    whole = y.near == np.rint(y.near)
    if not ((x.lower > 0) | (whole & ((y.near >= 0) | (x.upper < 0)))).all():
        raise NoAffineForm("a power may be undefined")
    return _expanded(lambda at: partial(_raised, float(y.near[at])), x, False)


def _raised(exponent: float, x: arb_series) -> arb_series:
    if not exponent.is_integer():
        return (x.log() * arb(exponent)).exp()
    result, square = arb_series([1], prec=3), x if exponent >= 0 else x.inv()
    for bit in reversed(f"{abs(int(exponent)):b}"):
        result, square = result * square if bit == "1" else result, square * square
    return result


def _expanded(curve_at: Callable[[tuple[int, ...]], Curve], x: Form, zero: np.ndarray | bool) -> Form:
    """f(c + d) = sd + [f(c) + (f′(c) − s)d + f″(ξ)d² ÷ 2] for any s, and Arb encloses the bracket for |d| ≤ radius."""
    slope, middle, radius = (np.zeros(x.centre.shape, type) for type in (np.float64, WIDE, np.float64))
    for at in map(tuple, np.argwhere(~np.broadcast_to(zero, x.centre.shape))):
        centre, offset = exactly_wide(x.centre[at]), arb(0, float(x.radius[at]))
        try:
            here, nearby = (curve_at(at)(arb_series([start, 1], prec=3)) for start in (centre, centre + offset))
        except (ValueError, ZeroDivisionError):
            raise NoAffineForm("an operand is too wide to expand a function over it") from None
        if nearby.prec < 3:
            raise NoAffineForm("python-flint's `ctx.cap` cuts power series short")
        slope[at] = float(here[1].mid())
        half = offset.rad() ** 2 / 2
        rest = here[0] + (here[1] - float(slope[at])) * offset + nearby[2] * (half + arb(0, half.upper()))
        middle[at], radius[at] = as_floats(rest)
    return combined((slope, x.less_centre())).shifted(middle, up(radius))


def as_floats(ball: arb) -> tuple[np.floating, float]:
    """A middle, of the type of centres, and a radius that hold the ball."""
    leading = float(ball.mid())
    if not (ball.is_finite() and math.isfinite(leading)):
        raise NoAffineForm("a function may overflow")
    middle = WIDE(leading) + WIDE(float((ball - leading).mid()))
    return middle, math.nextafter(float((ball - exactly_wide(middle)).abs_upper()), math.inf)
