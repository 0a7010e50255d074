"""Rounding against NumPy's conversions, Arb, and the C library's special cases."""

import itertools
import math
import random
from fractions import Fraction

import flint
import numpy as np
import pytest
from flint import arb

from nnbounds.arith.rational import correctly_rounded, ieee, round_to_format
from nnbounds.ir.primitives import FUNCTIONS
from nnbounds.semantics.formats import BFLOAT16, COMPUTING_FORMATS, FLOAT16, FLOAT32, FLOAT64

each_format = pytest.mark.parametrize("format", COMPUTING_FORMATS, ids=lambda format: format.name)
inf, nan = math.inf, math.nan


def from_bits(bits, format):
    return float(np.array(bits, f"u{format.dtype.itemsize}").view(format.dtype))


def nearest(truth, format):
    """The rounding of an Arb ball, which must be narrow enough to have only one."""
    if abs(truth) > arb(2) ** 2000:
        return math.copysign(inf, truth.sgn())
    if abs(truth) < arb(2) ** -2000:
        return math.copysign(0.0, truth.sgn())
    ends = (end.man_exp() for end in (truth.lower(), truth.upper()))
    (result,) = {round_to_format(int(m) * Fraction(2) ** int(e), format) for m, e in ends}
    return result


@each_format
def test_a_value_goes_to_the_nearer_neighbour_and_a_tie_to_the_even_one(format):
    rng = random.Random(0)
    top = int(np.array(format.largest, format.dtype).view(f"u{format.dtype.itemsize}"))
    first_normal = 2 ** (format.precision - 1)
    for bits in (0, 1, first_normal - 1, first_normal, top - 1, top, *rng.choices(range(top), k=300)):
        below, above = from_bits(bits, format), from_bits(bits + 1, format)
        middle = (Fraction(below) + Fraction(2 ** (format.max_exponent + 1) if bits == top else above)) / 2
        nudge = middle / 3**100
        cases = {Fraction(below): below, middle - nudge: below, middle + nudge: above}
        for value, expected in {**cases, middle: above if bits % 2 else below}.items():
            assert round_to_format(value, format).hex() == expected.hex()
            assert value == 0 or round_to_format(-value, format).hex() == (-expected).hex()


@each_format
@pytest.mark.parametrize("op", [*sorted(FUNCTIONS), "pow"])
def test_functions_round_as_arb_says(op, format):
    rng = random.Random(1)
    ordinary = [rng.uniform(-2, 2) * 2.0 ** rng.randint(-12, 9) for _ in range(60)]
    edges = [format.smallest_subnormal, format.smallest_normal, format.largest]
    edges += [math.log(x) for x in edges] + [-x for x in edges]
    for x in filter(None, (ieee.convert(format, x) for x in ordinary + edges)):
        x = abs(x) if op in ("sqrt", "log", "pow") else x
        operands = (x, ieee.convert(format, rng.uniform(-9, 9))) if op == "pow" else (x,)
        with flint.ctx.workprec(1500):
            others = {"pow": lambda x, y: x**y, "sigmoid": lambda x: 1 / (1 + (-x).exp())}
            expected = nearest((others.get(op) or getattr(arb, op))(*map(arb, operands)), format)
        assert correctly_rounded(op, format, *operands).hex() == expected.hex(), operands


@pytest.mark.parametrize(
    ("op", "expected"),
    {
        "sqrt": [0.0, -0.0, inf, nan],
        "exp": [1.0, 1.0, inf, 0.0],
        "log": [-inf, -inf, inf, nan],
        "erf": [0.0, -0.0, 1.0, -1.0],
        "tanh": [0.0, -0.0, 1.0, -1.0],
        "sigmoid": [0.5, 0.5, 1.0, 0.0],
        "sin": [0.0, -0.0, nan, nan],
        "cos": [1.0, 1.0, nan, nan],
    }.items(),
)
def test_functions_of_zeros_infinities_and_nan(op, expected):
    results = [correctly_rounded(op, FLOAT32, x) for x in (0.0, -0.0, inf, -inf, nan)]
    assert [x.hex() for x in results] == [x.hex() for x in (*expected, nan)]


def test_pow_has_the_special_cases_of_c99():
    bases = [0.0, 0.25, 1.0, 4.0, 2.0**1000, inf, nan]
    exponents = [0.0, 0.5, 1.0, 2.0, 3.0, 2.0**53 - 1, 1e300, inf, nan]
    for x, y, s, t in itertools.product(bases, exponents, (1, -1), (1, -1)):
        try:
            expected = math.pow(s * x, t * y)
        except (ValueError, OverflowError):  # Python reports a pole, an overflow or a NaN.
            with np.errstate(all="ignore"):
                expected = float(np.float64(s * x) ** np.float64(t * y))
        assert correctly_rounded("pow", FLOAT64, s * x, t * y).hex() == expected.hex(), (s * x, t * y)


@pytest.mark.parametrize(
    ("format", "x", "y", "expected"),
    [
        (FLOAT32, 4097.0, 2.0, 4097.0**2 - 1),
        (FLOAT32, 257.0**2, 1.5, 257.0**3 - 1),
        (FLOAT32, 2.0**-100, 1.5, 0.0),
        (FLOAT32, -(2.0**-50), 3.0, -0.0),
        (FLOAT16, 81.0, 1.75, 2188.0),
        (BFLOAT16, 49.0, 1.5, 344.0),
        (FLOAT64, 9.0, 17.0, float(3**34)),
        (FLOAT64, 0.5, 1075.0, 0.0),
        (FLOAT64, 2.0**-1024, 1075 / 1024, 0.0),
    ],
)
def test_pow_breaks_an_exact_tie_to_even(format, x, y, expected):
    assert correctly_rounded("pow", format, x, y).hex() == expected.hex()


def test_a_fused_multiply_add_rounds_once():
    def fused(*operands):
        return ieee.fused_multiply_add(FLOAT64, *operands).hex()

    assert fused(1 + 2**-52, 1 - 2**-52, -1.0) == (-(2.0**-104)).hex()
    assert fused(1e300, 1e300, -inf) == (-inf).hex()
    assert fused(2.0**1023, 2.0, -(2.0**1023)) == (2.0**1023).hex()
    assert fused(-1e-300, 1e-300, 0.0) == fused(-0.0, 1.0, -0.0) == (-0.0).hex()
    assert fused(-2.0, 3.0, 6.0) == fused(-0.0, 1.0, 0.0) == (0.0).hex()
    assert fused(0.0, inf, 1.0) == "nan"


def test_a_value_just_past_a_tie_needs_more_bits():
    """e^u is 1 + u + u²/2 + ..., and twice the precision does not hold the third term."""
    assert correctly_rounded("exp", FLOAT32, 2.0**-24) == 1 + 2.0**-23
