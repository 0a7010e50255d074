"""Correctly rounded functions from Arb, with none of nnbounds' arithmetic."""

import math
from fractions import Fraction

import numpy as np
from flint import arb, ctx

ON_BALLS = {
    "sqrt": arb.sqrt,
    "exp": arb.exp,
    "log": arb.log,
    "erf": arb.erf,
    "tanh": arb.tanh,
    "sigmoid": lambda x: 1 / (1 + (-x).exp()),
    "sin": arb.sin,
    "cos": arb.cos,
    "pow": lambda x, y: x**y,
}
MARGIN = 2.0**-40
"""Thousands of times the error of a float64 library function."""


def nearest(value, format):
    """A fraction rounded to the format, with ties to even."""
    size = abs(value)
    binade = size.numerator.bit_length() - size.denominator.bit_length()
    if size < Fraction(2) ** binade:
        binade -= 1
    step = Fraction(2) ** (max(binade, format.min_exponent) + 1 - format.precision)
    size = round(size / step) * step
    rounded = math.inf if size > format.largest else float(size)
    return -rounded if value < 0 else rounded


def by_arb(op, format, *operands):
    """For finite operands, and a value that is no tie."""
    for bits in (192, 768, 3072):
        with ctx.workprec(bits):
            ball = ON_BALLS[op](*map(arb, operands))
            ends = [end.man_exp() for end in (ball.lower(), ball.upper())]
        low, high = (nearest(int(mantissa) * Fraction(2) ** int(exponent), format) for mantissa, exponent in ends)
        if low.hex() == high.hex():
            return low
    raise AssertionError(f"Arb cannot round {op}{operands} to {format.name}")


def _erf(x):
    """NumPy has none, and Python's is slow. Under 2^-10 the series is cut at 2^-65, and erfc 6 < 2^-55."""
    square = x * x
    result = np.where(square < 36, x * (2 / math.sqrt(math.pi)) * (1 - square * (1 / 3 - square / 10)), np.sign(x))
    between = (square >= 2.0**-20) & (square < 36)
    result[between] = np.fromiter(map(math.erf, x[between].tolist()), np.float64)
    return result


IN_FLOAT64 = {
    **{op: getattr(np, op) for op in ("sqrt", "exp", "log", "tanh", "sin", "cos")},
    "erf": _erf,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


def _narrowed(x, format):
    if format.precision < 24:
        last_place = np.maximum(np.frexp(x)[1] - 1, format.min_exponent) + 1 - format.precision
        x = np.ldexp(np.rint(np.ldexp(x, -last_place)), last_place)
        x = np.where(np.abs(x) > format.largest, x * np.inf, x)
    return x.astype(np.float32)


def screened(op, format, x):
    """The values as float32, for a format no wider, and how many lay so near a tie that Arb was asked."""
    with np.errstate(all="ignore"):
        near = IN_FLOAT64[op](x.astype(np.float64))
        inner, outer = _narrowed(near * (1 - MARGIN), format), _narrowed(near * (1 + MARGIN), format)
    undefined = np.isnan(inner)
    doubtful = np.flatnonzero((inner != outer) & ~undefined)
    inner[undefined] = np.nan
    inner[doubtful] = [by_arb(op, format, value) for value in x[doubtful].tolist()]
    return inner, len(doubtful)
