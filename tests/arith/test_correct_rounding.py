"""The pinned functions against Arb: every half-precision input, and hard cases in float32 and float64."""

import math
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from flint import arb, ctx

from nnbounds.arith import correct_rounding, floats
from nnbounds.arith.balls.functions import MIN_TABLE_SIZE
from nnbounds.arith.balls.tensor import Balls
from nnbounds.arith.native import computing, instruction_sets
from nnbounds.ir.primitives import FUNCTIONS
from nnbounds.semantics.formats import BFLOAT16, COMPUTING_FORMATS, FLOAT16, FLOAT32, FLOAT64
from tests.instruction_sets import instruction_set
from tests.rounding_reference import IN_FLOAT64, ON_BALLS, by_arb, nearest, screened


def formats(*some):
    return pytest.mark.parametrize("format", some, ids=lambda format: format.name)


def pinned(op, format, *operands):
    with computing(1):
        if op == "pow":
            return correct_rounding.power(format, *operands)
        return correct_rounding.function(op, format, *operands)


def assert_same_bits(found, expected, operands):
    wrong = np.flatnonzero(found.view(f"u{found.itemsize}") != expected.view(f"u{found.itemsize}"))
    assert not [([float(x[at]).hex() for x in operands], found[at], expected[at]) for at in wrong[:5]]


def check(op, format, cases, expected=None):
    """One at a time, together, and so many that tables are used: each takes another route."""
    expected = np.array(expected or [by_arb(op, format, *case) for case in cases], floats.carrier(format))
    operands = np.array(cases, floats.carrier(format)).T
    assert operands.T.tolist() == list(map(list, cases))
    singly = np.concatenate([pinned(op, format, *operands[:, [at]]) for at in range(len(cases))])
    assert_same_bits(singly, expected, operands)
    for copies in (1, 1 + MIN_TABLE_SIZE // len(cases)):
        many = np.tile(operands, copies)
        assert_same_bits(pinned(op, format, *many), np.tile(expected, copies), many)


@formats(FLOAT16, BFLOAT16)
@pytest.mark.parametrize("op", sorted(FUNCTIONS))
def test_every_half_precision_input(op, format):
    x = floats.widened(np.arange(2**16, dtype=np.uint16).view(format.dtype))
    x[np.isnan(x)] = np.nan
    expected, _ = screened(op, format, x)
    for name in instruction_sets() if op in floats.NATIVE_FUNCTIONS else instruction_sets()[-1:]:
        with instruction_set(name):
            assert_same_bits(pinned(op, format, x), expected, [x])


# Near ties. Where f(x), or f(x) − x, moves by far less than a last place from one x to the next, the inputs on either
# side of a step in its rounding are both very near a tie.


def place_of(format, x):
    """Counts the format's values from zero."""
    return int(np.array(abs(x), format.dtype).view(f"i{format.dtype.itemsize}"))


def beside_a_step(format, measure, start, stop):
    """Two neighbours between `start` and `stop`, of one sign, for which `measure` differs."""

    def value(place):
        return math.copysign(float(np.array(place, f"i{format.dtype.itemsize}").view(format.dtype)), start)

    near, far = place_of(format, start), place_of(format, stop)
    first = measure(value(near))
    assert first != measure(value(far))
    while abs(far - near) > 1:
        middle = (near + far) // 2
        near, far = (middle, far) if measure(value(middle)) == first else (near, middle)
    return [value(near), value(far)]


def flat_stretches(op, format):
    """Each has a step. Some are where the value overflows, vanishes or reaches its limit."""
    u, bits = format.unit_roundoff, format.precision
    tiny = [(sign * k * u, sign * 40 * k * u) for sign in (1, -1) for k in (0.25, 5, 1001)]
    vanishing = math.log(format.smallest_subnormal)
    underflow = [(vanishing - 2, vanishing), (vanishing, vanishing + 2), (vanishing + 9, vanishing + 10)]
    root = math.sqrt(u)
    return {
        "exp": [*tiny, *underflow, (1.01 * math.log(format.largest), 80)],
        "sigmoid": [*tiny, *underflow, (bits, 1), (0.6 * bits, 1)],
        "tanh": [(bits, 1), (0.3 * bits, 1), (-0.25 * bits, -1)],
        "erf": [(7, 1), (0.75 * math.sqrt(bits), 1), (-0.7 * math.sqrt(bits), -1)],
        "log": [(format.largest / 3**k, 2) for k in range(5)],
        "cos": [(root / 4, 1), (9 * root, 1), (math.pi, 3), (2 * math.pi + 30 * root, 7)],
        "sin": [(math.pi / 2, 1), (math.pi / 2 + 9 * root, 2), (-1.5 * math.pi, -4)],
        "sqrt": [(1, 2), (1 + 20 * u, 2), (4 - 4 * u, 2)],
    }[op]


def distance_from_a_tie(op, format, *operands):
    """In last places, for a normal result."""
    with ctx.workprec(400):
        mantissa, _ = abs(ON_BALLS[op](*map(arb, operands))).mid().man_exp()
    in_places = int(mantissa) * Fraction(2) ** (format.precision - int(mantissa).bit_length())
    return abs(in_places % 1 - Fraction(1, 2))


@formats(FLOAT32, FLOAT64)
@pytest.mark.parametrize("op", sorted(FUNCTIONS))
def test_inputs_beside_a_step(op, format):
    rounded = partial(by_arb, op, format)
    x = [x for ends in flat_stretches(op, format) for x in beside_a_step(format, rounded, *ends)]
    if op in ("sin", "tanh"):
        for scale in (0.25, 3, 50):
            start = scale * math.sqrt(format.unit_roundoff)
            x += beside_a_step(format, lambda x: rounded(x) - x, start, 16 * start)
    if op == "log":  # log(1 + h) = h − h²/2 + h³/3, and the second term makes a tie
        x += [1 + sign * k * 2 * format.unit_roundoff for sign in (1, -1) for k in (1, 2, 4, 6, 12, 20, 28)]
    assert min(distance_from_a_tie(op, format, one) for one in x) < 2 ** (8 - format.precision)
    check(op, format, [(one,) for one in x])


@pytest.mark.parametrize("op", [*sorted(FUNCTIONS), "pow"])
def test_the_nearest_ties_among_many_float32_inputs(op):
    rng = np.random.default_rng(5)
    reach = 120 if op in ("sqrt", "log", "sin", "cos") else 1.5
    operands = np.float32(2 ** rng.uniform(-min(reach, 8), reach, (2 if op == "pow" else 1, 2**18)))
    values = IN_FLOAT64.get(op, np.power)(*operands.astype(np.float64))
    distances = np.abs(np.frexp(values)[0] * 2**24 % 1 - 0.5)
    hardest = np.argpartition(distances, 16)[:16]
    assert distances[hardest].max() < 2**-12
    check(op, FLOAT32, operands.T[hardest].tolist())


def nearest_multiple_of_half_pi(format, exponent):
    """The significand is the last denominator that fits, of the continued fraction of 2^exponent ÷ (π/2)."""
    with ctx.workprec(1500):
        mantissa, scale = (arb(2) ** (exponent + 1) / arb.pi()).mid().man_exp()
    rest, before, denominator = int(mantissa) * Fraction(2) ** int(scale) % 1, 0, 1
    while (following := int(1 / rest) * denominator + before) < 2**format.precision:
        rest, before, denominator = 1 / rest % 1, denominator, following
    return math.ldexp(denominator, exponent)


@formats(FLOAT32, FLOAT64)
@pytest.mark.parametrize("op", ["sin", "cos"])
def test_huge_arguments_that_are_nearly_multiples_of_half_pi(op, format):
    top = format.max_exponent + 1 - format.precision
    exponents = [*range(1 - format.precision, top, top // 24), top, *([797] if format == FLOAT64 else [])]
    x = [nearest_multiple_of_half_pi(format, exponent) for exponent in exponents]
    assert min(abs(by_arb(op, format, one)) for one in x) < format.unit_roundoff
    check(op, format, [(sign * one,) for one in (*x, format.largest) for sign in (1, -1)])


@formats(*COMPUTING_FORMATS)
def test_powers_that_are_exact_or_ties(format):
    """(n^q × 2^qe)^(p/q) = n^p × 2^pe, where n^p has about the format's bits, or is scaled to its ends."""
    exact = {}
    lowest = format.min_exponent - format.precision
    for p, q in [(3, 1), (5, 1), (7, 1), (3, 2), (5, 2), (5, 4), (9, 8), (1, 2), (-1, 1), (-5, 2)]:
        longest = int(2 ** ((format.precision + 1) / abs(p)) - 1) | 1
        for n in {1, 3, longest, max(longest - 2, 1)}:
            for e in (0, lowest // p, lowest // p + 1, (format.max_exponent + 1) // p - n.bit_length()):
                root = n * Fraction(2) ** e
                if nearest(root**q, format) == root**q:
                    exact[float(root**q), p / q] = root**p
                    if q == 1:
                        exact[-float(root), p] = (-root) ** p
    for y in (lowest - 1, lowest, lowest + 1, format.max_exponent, format.max_exponent + 1):
        exact[2.0, y] = exact[0.5, -y] = Fraction(2) ** y
    nudge = Fraction(1, 2**80)
    ties = [x for x in exact.values() if nearest(x * (1 - nudge), format) != nearest(x * (1 + nudge), format)]
    assert len(ties) > 4
    check("pow", format, list(exact), [nearest(value, format) for value in exact.values()])
    for y in (3, -1):  # one small integer throughout has a route of its own
        cases = [case for case in exact if case[1] == y]
        check("pow", format, cases, [nearest(exact[case], format) for case in cases])


@formats(FLOAT32, FLOAT64)
def test_powers_beside_a_step(format):
    u, cases = format.unit_roundoff, []
    for x in (1 + 2 * u, 1 - u, 1 + 2000 * u, 3.0, format.largest, format.smallest_subnormal):
        for places in (0.1, -7, 300):
            start = places * u / math.log(x)
            cases += [(x, y) for y in beside_a_step(format, partial(by_arb, "pow", format, x), start, 40 * start)]
    assert min(distance_from_a_tie("pow", format, *case) for case in cases) < 2 ** (8 - format.precision)
    for x in (1 + 2 * u, 1 - u, 3.0):
        for end in (format.largest, format.smallest_subnormal):
            edge = math.log(end) / math.log(x)
            cases += [(x, y) for y in beside_a_step(format, partial(by_arb, "pow", format, x), 1.1 * edge, 0.9 * edge)]
    check("pow", format, cases)


@pytest.mark.parametrize(
    ("lower", "upper"),
    [
        (1 - Fraction(3, 2**55), 1 + Fraction(1, 2**60)),
        (-Fraction(1, 2**1100), Fraction(1, 2**1099)),
        (3 * 2**1022, 3 * 2**1022 + 2**971),
    ],
    ids=["a tie under a power of two", "both zeros", "the last binade"],
)
def test_a_ball_whose_ends_round_apart_is_not_settled(lower, upper):
    ball = Balls.between([Fraction(lower)], [Fraction(upper)], 5)
    assert not correct_rounding.nearest(ball, FLOAT64)[1]
