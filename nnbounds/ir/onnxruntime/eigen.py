"""Log, Sin, Cos, Reciprocal and sums of rows, which onnxruntime leaves to Eigen, on vectors of four.

The coefficients are those of Eigen's GenericPacketMathFunctions.h (MPL 2.0).
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from nnbounds.ir.onnxruntime.functions import ROUNDER
from nnbounds.ir.onnxruntime.steps import Steps
from nnbounds.ir.program import INT64, Var
from nnbounds.semantics.order import Order

_WIDTH = 4
_LOG_ABOVE = (0.18256296349849254, 1.0000000190281063, 1.0000000190281136)
_LOG_BELOW = (0.049616247954120038, 0.59923249590823520, 1.4999999999999927, 1.0)
_COS = (2.4372266125283204e-05, -0.001388652017340064, 0.04166661947965622, -0.5, 1.0)
_SIN = (-0.0001959234114083703, 0.008332687365561685, -0.16666662039822983)
_HALF_PI = (1.5703125, 0.000483989715576171875, -1.62865035235881805419921875e-07, -5.564431554416771e-11)
_HALF_PI_FUSED = (1.57079601287841796875, 3.1391647326017846e-07, 5.390302529957765e-15)
_REDUCED_BELOW = {("sin", False): 25966, ("cos", False): 18838, ("sin", True): 117435.992, ("cos", True): 71476.0625}


def _on_vectors(s: Steps, x: Var, kernel: Callable[[Steps, Var], Var], scalar: Callable[[Var], Var]) -> Var:
    """`scalar` takes the elements after the last whole vector."""
    count = math.prod(x.sizes)
    flat, whole = s.reshape(x, (count,)), count - count % _WIDTH
    parts = [kernel(s, s.part(flat, 0, 0, whole))] if whole else []
    if whole < count:
        parts.append(scalar(s.part(flat, 0, whole)))
    return s.reshape(s.joined(parts, 0), x.shape)


def log(s: Steps, x: Var) -> Var:
    return _on_vectors(s, x, _log, partial(s.c_library, "log"))


def _log(s: Steps, x: Var) -> Var:
    """Zeros, negative numbers, infinity and NaN have IEEE's results."""
    with s.inside("log"):
        ordinary = s.bind("and", s.step("less", 0, x), s.step("less", x, np.inf))
        fraction, exponent = _split(s, s.choose(ordinary, x, 1))
        low = s.step("less", fraction, 0.5**0.5)
        exponent = s.bind("sub", exponent, s.choose(low, 1, 0))
        f = s.bind("add", s.step("sub", fraction, 1), s.choose(low, fraction, 0))
        above, below = (s.polynomial(f, part, compiled=True) for part in (_LOG_ABOVE, _LOG_BELOW))
        result = s.compiled_fma(exponent, math.log(2), s.bind("div", s.bind("mul", f, above), below))
    return s.choose(ordinary, result, s.bind("log", s.choose(ordinary, 1, x)))


def _split(s: Steps, x: Var) -> tuple[Var, Var]:
    """f from 1/2 to below 1, and a whole e, with x = f × 2^e, for a positive x. Every step is exact."""
    exponent = s.constant(1, x.dtype)
    for shift in (126, 23):
        below_one = s.step("less", x, 1)
        x = s.bind("mul", x, s.choose(below_one, 2.0**shift, 1))
        exponent = s.step("sub", exponent, s.choose(below_one, shift, 0))
    for shift in (64, 32, 16, 8, 4, 2, 1):
        stays = s.step("less", x, 2.0**shift)
        x = s.bind("mul", x, s.choose(stays, 1, 2.0**-shift))
        exponent = s.bind("add", exponent, s.choose(stays, 0, shift))
    return s.step("mul", x, 0.5), exponent


def reciprocal(s: Steps, x: Var) -> Var:
    divided = partial(s.step, "div", 1)
    return _on_vectors(s, x, _refined_estimate, divided) if s.on_arm else divided(x)


def _refined_estimate(s: Steps, x: Var) -> Var:
    """Arm's FRECPE instruction gives nine bits, from the first nine of x. Two of Newton's steps follow."""
    with s.inside("reciprocal"):
        size = s.bind("abs", x)
        ordinary = s.bind("and", s.step("less", 2.0**-128, size), s.step("less", size, np.inf))
        own = s.choose(ordinary, x, 1)
        fraction, _ = _split(s, s.bind("abs", own))
        leading = s.cast(s.step("fma", fraction, 512, -256), INT64)
        estimates = s.constant((2**19 // np.arange(513, 1024, 2) + 1) // 2 / 256, x.dtype)
        result = s.bind("mul", s.bind("gather", estimates, leading, axis=0, batch=0), s.bind("div", fraction, own))
        for _ in range(2):
            result = s.bind("mul", s.step("fma", s.bind("neg", own), result, 2), result)
        # Where the estimate overflows, the first step changes its sign.
        other = s.choose(s.bind("and", s.step("less", 0, size), s.step("less", size, 1)), s.bind("neg", x), x)
    return s.choose(ordinary, result, s.step("div", 1, s.choose(ordinary, 1, other)))


def sin(s: Steps, x: Var) -> Var:
    return _on_vectors(s, x, partial(_wave, "sin"), partial(s.c_library, "sin"))


def cos(s: Steps, x: Var) -> Var:
    return _on_vectors(s, x, partial(_wave, "cos"), partial(s.c_library, "cos"))


def _wave(op: str, s: Steps, x: Var) -> Var:
    """Eigen reduces very large arguments in another way. Those are given the correctly rounded result here."""
    with s.inside(op):
        near = s.step("less", s.bind("abs", x), _REDUCED_BELOW[op, s.on_arm])
        rest = s.choose(near, s.bind("abs", x), 0)
        quarters = s.step("sub", s.compiled_fma(rest, 2 / math.pi, ROUNDER), ROUNDER)
        for piece in _HALF_PI_FUSED if s.on_arm else _HALF_PI:
            rest = s.compiled_fma(quarters, -piece, rest)
        square = s.bind("mul", rest, rest)
        cosine = s.polynomial(square, _COS, compiled=True)
        sine = s.compiled_fma(s.bind("mul", s.polynomial(square, _SIN, compiled=True), square), rest, rest)
        quarters = s.step("add", quarters, 1) if op == "cos" else quarters
        result = s.choose(_in_first_half(s, quarters, 2), sine, cosine)
        result = s.choose(_in_first_half(s, quarters, 4), result, s.bind("neg", result))
        if op == "sin":
            result = s.choose(s.step("less", x, 0), s.bind("neg", result), result)
    return s.choose(near, result, s.bind(op, s.choose(near, 0, x)))


def _in_first_half(s: Steps, whole: Var, period: int) -> Var:
    turns = s.step("mul", whole, 1 / period)
    return s.step("less", s.bind("sub", turns, s.bind("floor", turns)), 0.5)


def row_sums(s: Steps, x: Var) -> Var:
    """Two vectors of totals run over a row's aligned vectors. Then come its terms before those, and after them.

    A tensor starts at an aligned address, so a row's alignment follows from its number.
    """
    *leading, length = x.sizes
    if length % _WIDTH == 0:
        return _vector_sums(s, x)
    if length < _WIDTH:
        return s.bind("sum", x)
    count = math.prod(leading)
    rows, totals = s.reshape(x, (count, length)), []
    for first in range(min(_WIDTH, count)):
        alike = s.bind("slice", rows, axis=0, start=first, step=_WIDTH, size=len(range(first, count, _WIDTH)))
        start = -first * length % _WIDTH
        stop = length - (length - start) % _WIDTH
        aligned = _vector_sums(s, s.part(alike, 1, start, stop))
        totals.append(s.bind("sum", s.joined([aligned, s.part(alike, 1, 0, start), s.part(alike, 1, stop)], 1)))
    places = np.argsort(np.argsort(np.arange(count) % _WIDTH, kind="stable"))
    return s.reshape(s.bind("gather", s.joined(totals, 0), s.constant(places), axis=0, batch=0), (*leading, 1))


def _vector_sums(s: Steps, x: Var) -> Var:
    """For rows of whole vectors. x86 folds the last vector by halves, and Arm by pairs: each vector's middle terms
    are changed over, to make the one into the other."""
    if s.on_arm and x.sizes[-1]:
        crossed = np.arange(x.sizes[-1]).reshape(-1, _WIDTH)[:, [0, 2, 1, 3]].ravel()
        x = s.bind("gather", x, s.constant(crossed), axis=x.rank - 1, batch=0)
    return s.bind("sum", x, order=Order(lanes=(2 * _WIDTH, _WIDTH), fold="halves"))
