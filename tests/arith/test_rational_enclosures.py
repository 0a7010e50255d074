"""Rational enclosures against Arb, and against the inclusion rule."""

import itertools
import math
import random
from fractions import Fraction
from functools import partial

import flint
import pytest
from flint import arb, fmpq

from nnbounds.arith.rational import RationalInterval, Special, functions, interval, literal
from nnbounds.arith.rational.functions import ENCLOSURES, power
from nnbounds.ir.primitives import FUNCTIONS, LITERALS

INF, MINUS_INF = Special.POSITIVE_INFINITY, Special.NEGATIVE_INFINITY
UNDEFINED, UNKNOWN = Special.UNDEFINED, Special.UNKNOWN
point = RationalInterval.point


@pytest.fixture(autouse=True)
def precise_arb():
    with flint.ctx.workprec(4000):
        yield


def ball(value):
    return arb(fmpq(value.numerator, value.denominator))


def true_value(op, x):
    return 1 / (1 + (-ball(x)).exp()) if op == "sigmoid" else getattr(ball(x), op)()


def meets(enclosure, truth):
    """Arb's ball is far narrower than the enclosure, so missing it is the only way to be wrong."""
    assert truth.is_finite()
    return not (truth < ball(enclosure.lower) or truth > ball(enclosure.upper))


def draw(rng, low=-30, high=7):
    denominator = rng.choice([2**52, rng.randrange(2**51, 2**52)])
    return Fraction(rng.randrange(-(2**53), 2**53), denominator) * Fraction(2) ** rng.randint(low, high)


def test_every_function_has_an_enclosure():
    assert ENCLOSURES.keys() == FUNCTIONS


@pytest.mark.parametrize("bits", [8, 64, 200, 700])
@pytest.mark.parametrize("op", sorted(FUNCTIONS))
def test_a_function_of_a_point_is_enclosed_tightly(op, bits):
    rng = random.Random(bits)
    near_one = [1 + Fraction(sign, 2**50) for sign in (-1, 1)]
    awkward = [*near_one, near_one[1] / 4, Fraction(math.pi), Fraction(math.pi / 2), Fraction(5e-324)]
    for x in awkward + [draw(rng) for _ in range(40)] + [draw(rng, 0, 4) for _ in range(20)]:
        x = abs(x) if op in ("sqrt", "log") else x
        enclosure = ENCLOSURES[op](point(x), bits)
        assert meets(enclosure, true_value(op, x))
        assert enclosure.upper - enclosure.lower <= abs(enclosure.lower) / 2 ** (bits - 3)


@pytest.mark.parametrize("op", sorted(FUNCTIONS))
def test_a_function_of_an_interval_holds_its_value_at_each_point(op):
    rng = random.Random(1)
    for _ in range(60):
        lower = abs(draw(rng, -4, 3)) if op in ("sqrt", "log") else draw(rng, -4, 3)
        width = abs(draw(rng, -70, 2))
        enclosure = ENCLOSURES[op](RationalInterval(lower, lower + width), 64)
        for share in (0, Fraction(rng.random()), 1):
            assert meets(enclosure, true_value(op, lower + share * width))


def test_a_power_holds_its_value_at_each_point():
    rng = random.Random(2)
    for _ in range(100):
        x, y = abs(draw(rng, -8, 8)), draw(rng, -4, 4)
        dx, dy = (rng.choice([0, abs(draw(rng, -60, 0))]) for _ in range(2))
        enclosure = power(RationalInterval(x, x + dx), RationalInterval(y, y + dy), 80)
        for s, t in itertools.product((0, Fraction(1, 3), 1), repeat=2):
            assert meets(enclosure, ball(x + s * dx) ** ball(y + t * dy))
        assert dx or dy or enclosure.upper - enclosure.lower <= enclosure.lower / 2**77


def test_rational_results_are_points():
    third = point(Fraction(1, 3))
    assert interval.divide(point(1), point(3), 8) == third
    assert interval.add(point(1e300), point(1e-300), 8) == point(Fraction(1e300) + Fraction(1e-300))
    assert functions.sqrt(point(Fraction(1, 9)), 8) == third
    assert power(point(-3), point(-41), 8) == point(Fraction(-1, 3**41))
    assert power(point(Fraction(8, 343)), point(Fraction(2, 3)), 8) == point(Fraction(4, 49))
    at_zero = {"exp": 1, "cos": 1, "sigmoid": 0.5, "sqrt": 0, "erf": 0, "tanh": 0, "sin": 0}
    for op, value in at_zero.items():
        assert ENCLOSURES[op](point(0), 8) == point(value)
    assert functions.log(point(1), 8) == point(0)


def test_repeated_arithmetic_stays_small():
    for x in (point(Fraction(1, 3)), functions.sqrt(point(0.5), 64)):
        for _ in range(30):
            x = interval.subtract(point(0.5), interval.multiply(x, x, 64), 64)
        assert interval.size_in_bits(x.lower) < 80


def test_extreme_operands_are_answered_at_once():
    for tiny in (
        functions.exp(point(-3.4e38), 64),
        functions.sigmoid(point(-1e300), 64),
        power(point(0.3), point(1e300), 64),
    ):
        assert tiny.lower == 0 < tiny.upper < Fraction(1, 2**4000)
    for op in ("erf", "tanh", "sigmoid"):
        for x in (1e30, 1e300):
            assert ENCLOSURES[op](point(x), 64) == RationalInterval(1 - Fraction(1, 2**64), Fraction(1))
    assert functions.exp(point(1e300), 64) is UNKNOWN
    assert power(point(-1.5), point(1e300), 64) is UNKNOWN
    assert power(point(-1), point(1e300), 64) == point(1)
    assert meets(functions.exp(point(7e5), 64), arb(7e5).exp())
    assert meets(power(point(1 + 2**-52), point(2**55), 64), arb(1 + 2**-52) ** 2**55)
    wave = ENCLOSURES["sin"](point(1e300), 64)
    assert meets(wave, arb(1e300).sin()) and wave.upper - wave.lower < 2**-62


@pytest.mark.parametrize("name", sorted(LITERALS))
def test_literals(name):
    truth = {"sqrt(2)": arb(2).sqrt(), "sqrt(2/pi)": (2 / arb.pi()).sqrt(), "0.044715": arb("0.044715")}
    enclosure = literal(name, 300)
    assert meets(enclosure, truth[name]) and enclosure.upper - enclosure.lower < 2**-298


@pytest.mark.parametrize(
    ("function", "operands", "expected"),
    [
        (interval.subtract, (INF, INF), UNDEFINED),
        (interval.add, (MINUS_INF, 3), MINUS_INF),
        (interval.multiply, (0, INF), UNDEFINED),
        (interval.multiply, (-2, MINUS_INF), INF),
        (interval.divide, (INF, INF), UNDEFINED),
        (interval.divide, (1, 0), UNDEFINED),
        (interval.divide, (UNKNOWN, 0), UNDEFINED),
        (interval.divide, (5, MINUS_INF), 0),
        (functions.sqrt, (-1,), UNDEFINED),
        (functions.log, (MINUS_INF,), UNDEFINED),
        (functions.log, (0,), MINUS_INF),
        (functions.exp, (MINUS_INF,), 0),
        (ENCLOSURES["cos"], (INF,), UNDEFINED),
        (ENCLOSURES["erf"], (MINUS_INF,), -1),
        (power, (UNDEFINED, 0), 1),
        (power, (1, UNDEFINED), 1),
        (power, (0, -1), UNDEFINED),
        (power, (-8, 0.5), UNDEFINED),
        (power, (-1, INF), 1),
        (power, (0, MINUS_INF), INF),
        (power, (MINUS_INF, 3), MINUS_INF),
        (power, (MINUS_INF, 0.5), INF),
    ],
)
def test_extended_reals(function, operands, expected):
    def real(x):
        return x if isinstance(x, Special) else point(x)

    assert function(*map(real, operands), 32) == real(expected)


GRID = [Fraction(n, 2) for n in (-6, -4, -2, -1, 0, 1, 2, 6)]
SHARP = [*map(point, GRID), INF, MINUS_INF, UNDEFINED]
VALUES = [*SHARP, UNKNOWN, *itertools.starmap(RationalInterval, itertools.combinations(GRID, 2))]


def allows(wide, narrow):
    if isinstance(wide, RationalInterval) and isinstance(narrow, RationalInterval):
        return narrow.lower in wide and narrow.upper in wide
    return wide is None or wide is UNKNOWN or wide == narrow


def with_bits(function):
    return lambda *operands: function(*operands, 16)


UNARY = {
    **{op: with_bits(enclose) for op, enclose in ENCLOSURES.items()},
    **{f.__name__: f for f in (interval.negate, interval.absolute, interval.floor)},
    **{f.__name__: f for f in (interval.is_undefined, interval.is_nonzero)},
    "truncate": partial(interval.truncate, least=-2, greatest=1),
}
BINARY = {
    **{f.__name__: with_bits(f) for f in (interval.add, interval.multiply, interval.divide, power)},
    **{f.__name__: f for f in (interval.maximum, interval.minimum, interval.less, interval.equal)},
    "argmax": lambda *row: interval.argmax(row),
}


@pytest.mark.parametrize("name", [*UNARY, *BINARY])
def test_a_result_allows_the_result_for_every_choice_of_operands(name):
    function, arity = (UNARY[name], 1) if name in UNARY else (BINARY[name], 2)
    sharp = {choice: function(*choice) for choice in itertools.product(SHARP, repeat=arity)}
    assert not any(result is None or result is UNKNOWN for result in sharp.values())
    members = {value: [x for x in SHARP if allows(value, x)] for value in VALUES}
    for operands in itertools.product(VALUES, repeat=arity):
        result = function(*operands)
        for choice in itertools.product(*(members[x] for x in operands)):
            assert allows(result, sharp[choice]), (operands, choice)


@pytest.mark.parametrize(("op", "x"), [("log", 1 + Fraction(1, 3 * 2**70)), ("sin", Fraction(2**70, 3))])
def test_the_rounding_of_an_operand_counts_where_a_function_magnifies_it(op, x):
    for step in range(1, 9):
        operand = 1 + (x - 1) * step
        assert meets(ENCLOSURES[op](point(operand), 16), true_value(op, operand))


def test_an_even_power_across_zero_reaches_zero():
    assert 0 in power(RationalInterval(Fraction(-1), Fraction(2)), point(2), 16)
