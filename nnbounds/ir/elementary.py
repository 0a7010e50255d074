"""The composites of elementary functions that are no primitives.

Each is an identity of the reals, in a form that keeps its relative accuracy near 0 and does not overflow early.
"""

import math

import numpy as np

from nnbounds.ir.builder import Builder
from nnbounds.ir.composites import affine, clipped, scaled
from nnbounds.ir.program import Var
from nnbounds.semantics.formats import FLOAT64


def tan(b: Builder, x: Var) -> Var:
    return b.bind("div", b.bind("sin", x), b.bind("cos", x))


def cosh(b: Builder, x: Var) -> Var:
    """(h/2) h + exp(−|x|)/2, where h = exp(|x|/2)."""
    root = b.bind("exp", scaled(b, b.bind("abs", x), 0.5))
    tail = b.bind("exp", b.bind("neg", b.bind("abs", x)))
    return b.bind("add", b.bind("mul", scaled(b, root, 0.5), root), scaled(b, tail, 0.5))


def sinh(b: Builder, x: Var) -> Var:
    return b.bind("mul", b.bind("tanh", x), cosh(b, x))


def expm1(b: Builder, x: Var) -> Var:
    """tanh(x/2) (exp x + 1)."""
    return b.bind("mul", b.bind("tanh", scaled(b, x, 0.5)), affine(b, b.bind("exp", x), 1, 1))


def log1p(b: Builder, x: Var) -> Var:
    """log(1 + x), corrected to first order for the sum's rounding where that matters. In the reals that adds 0."""
    small = _between(b, x, -0.5, 1)
    sums = affine(b, small, 1, 1)
    lost = b.bind("sub", small, affine(b, sums, 1, -1))
    return b.bind("add", b.bind("log", affine(b, x, 1, 1)), b.bind("div", lost, sums))


def atanh(b: Builder, x: Var) -> Var:
    return scaled(b, b.bind("sub", log1p(b, x), log1p(b, b.bind("neg", x))), 0.5)


def asinh(b: Builder, x: Var) -> Var:
    """It is odd, and one of the two parts is 0."""
    zero = b.constant(0, x.dtype)
    above, below = (_asinh_from_zero(b, b.apply("max", side, zero)) for side in (x, b.bind("neg", x)))
    return b.bind("sub", above, below)


def _asinh_from_zero(b: Builder, x: Var) -> Var:
    """With m = max(x, 1) and t = min(x, 1/m), x + √(x² + 1) is m (1 + min(x, 1) + t² / (1 + √(1 + t²)))."""
    one = b.constant(1, x.dtype)
    large = b.apply("max", x, one)
    small = b.bind("min", x, b.apply("div", one, large))
    square = b.bind("mul", small, small)
    rest = b.bind("div", square, affine(b, b.bind("sqrt", affine(b, square, 1, 1)), 1, 1))
    return b.bind("add", b.bind("log", large), log1p(b, b.bind("add", b.apply("min", x, one), rest)))


def acosh(b: Builder, x: Var) -> Var:
    """log x + log(1 + √((1 − 1/x) (1 + 1/x))). With c = min(x, 2), 1 − 1/x is (c − 1)/c + (1/c − 1/x)."""
    one, near = b.constant(1, x.dtype), b.apply("min", x, b.constant(2, x.dtype))
    inverse = b.apply("div", one, x)
    beyond = b.bind("sub", b.apply("div", one, near), inverse)
    gap = b.bind("add", b.bind("div", affine(b, near, 1, -1), near), beyond)
    return b.bind("add", b.bind("log", x), log1p(b, b.bind("sqrt", b.bind("mul", gap, affine(b, inverse, 1, 1)))))


def round_to_even(b: Builder, x: Var) -> Var:
    """⌊(1/2 + x) / 2⌋ − ⌊(1/2 − x) / 2⌋, which steps only at the halves, and goes to the even side at each.

    It is exact in floats too. A sum that rounds does not cross an even integer, until floats are 1 apart: then
    the two sums of an odd x go to its two even neighbours. A zero gets the sign of x.
    """
    up, down = (b.bind("floor", scaled(b, affine(b, side, 1, 0.5), 0.5)) for side in (x, b.bind("neg", x)))
    return b.bind("add", b.bind("neg", b.bind("sub", down, up)), _signed_zero(b, x))


def remainder(b: Builder, x: Var, y: Var, *, truncated: bool) -> Var:
    """x − q y, where q is x / y rounded toward zero if `truncated`, and else downward."""
    zero = b.constant(0, x.dtype)
    size, divisor = b.bind("abs", x), b.bind("abs", y)
    endless = b.apply("equal", divisor, b.constant(np.inf, x.dtype))
    rest = _reduced(b, size, b.apply("select", endless, b.constant(1, x.dtype), divisor))
    rest = b.apply("select", endless, b.apply("add", size, scaled(b, rest, 0)), rest)  # NaN if x is infinite
    if not truncated:
        same_sign = b.apply("equal", b.apply("less", x, zero), b.apply("less", y, zero))
        stays = b.apply("or", same_sign, b.apply("equal", rest, zero))
        rest = b.apply("select", stays, rest, b.apply("sub", divisor, rest))
    signed = x if truncated else y
    result = b.apply("select", b.apply("less", zero, signed), rest, b.bind("neg", rest))
    return b.apply("add", result, _signed_zero(b, signed))


def _reduced(b: Builder, x: Var, y: Var) -> Var:
    """x mod y, for x ≥ 0 and y > 0, which is exact in floats.

    Each round subtracts a whole multiple of y, so in the reals the first one does it all. In float64 the quotient
    may round. The residual is still exact, by one fma, and is either below y or 2^52 times smaller than before.
    """
    info = np.finfo(FLOAT64.dtype if x.dtype == FLOAT64.dtype else np.float32)
    quotient_bits = min(info.maxexp - info.minexp + info.nmant, 1024)
    rest, divisor = b.cast(x, FLOAT64.dtype), b.cast(y, FLOAT64.dtype)
    for _ in range(math.ceil(quotient_bits / 52) + 1):
        quotient = b.bind("floor", b.apply("div", rest, divisor))
        rest = b.apply("fma", b.bind("neg", quotient), divisor, rest)
    within = clipped(b, rest, b.constant(0, rest.dtype), divisor)  # for the sake of ranges
    return b.cast(within, x.dtype)


def _signed_zero(b: Builder, x: Var) -> Var:
    return scaled(b, _between(b, x, -1, 1), 0)


def _between(b: Builder, x: Var, low: float, high: float) -> Var:
    return clipped(b, x, b.constant(low, x.dtype), b.constant(high, x.dtype))


def celu(b: Builder, x: Var, *, alpha: float) -> Var:
    """max(x, 0) + min(0, alpha (exp(x / alpha) − 1)). The second term is 0 where x is positive."""
    zero = b.constant(0, x.dtype)
    tail = expm1(b, b.apply("div", b.apply("min", x, zero), b.number(alpha, x.dtype)))
    return b.bind("add", b.apply("max", x, zero), scaled(b, tail, alpha))
