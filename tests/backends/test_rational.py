"""The rational backend on whole programs."""

import math
from fractions import Fraction

import flint
import numpy as np
import pytest
from flint import arb, fmpq

from nnbounds.arith.rational import RationalInterval, Special
from nnbounds.backends.rational import rational_rules
from nnbounds.ir import composites
from nnbounds.ir.builder import Builder
from nnbounds.ir.evaluate import evaluate
from nnbounds.ir.lower import lower
from nnbounds.ir.program import BOOL, INT64
from nnbounds.semantics.formats import FLOAT16, FLOAT64, Arithmetic

point = RationalInterval.point
exact = np.frompyfunc(Fraction, 1, 1)


def run(body, *arrays, bits=64, format=None):
    b = Builder()
    feeds = {str(index): np.asarray(array) for index, array in enumerate(arrays)}
    result = body(b, *(b.input(name, x.dtype, x.shape) for name, x in feeds.items()))
    return evaluate(lower(b.finish({"y": result}), Arithmetic(format)), rational_rules(bits), feeds)["y"]


def primitive(op, **params):
    return lambda b, *operands: b.bind(op, *operands, **params)


def below_its_own_round_trip(b, x):
    """x < exp(log x), which is false, but beyond every precision unless x is 1."""
    return b.bind("less", x, b.bind("exp", b.bind("log", x)))


@pytest.mark.parametrize(
    ("op", "function", "shapes"),
    [
        ("add", np.add, [(2, 1), (1, 3)]),
        ("sub", np.subtract, [(), ()]),
        ("mul", np.multiply, [(3,), (3,)]),
        ("div", np.divide, [(3,), (1,)]),
        ("fma", lambda a, b, c: a * b + c, [(2, 1), (1, 3), (2, 3)]),
        ("max", np.maximum, [(5,), (5,)]),
        ("min", np.minimum, [(5,), (5,)]),
        ("neg", np.negative, [(5,)]),
        ("abs", np.abs, [(5,)]),
        ("floor", np.floor, [(5,)]),
        ("matmul", np.matmul, [(2, 1, 3, 4), (1, 2, 4, 2)]),
        ("sum", lambda x: x.sum(-1, keepdims=True), [(2, 5)]),
        ("cumsum", lambda x: x.cumsum(-1), [(5,)]),
        ("reduce_max", lambda x: x.max(-1, keepdims=True), [(2, 5)]),
    ],
)
def test_rational_primitives_are_exact_whatever_the_format(op, function, shapes):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape) for shape in shapes]
    result = run(primitive(op), *arrays, bits=8, format=FLOAT16)
    expected = np.asarray(function(*map(exact, arrays)))
    assert result.shape == expected.shape
    assert list(result.flat) == [point(value) for value in expected.flat]


def test_a_masked_attention_row_agrees_with_arb():
    def block(b, x, scale, mask):
        normal = b.composite(composites.layer_norm, x, scale, epsilon=1e-5)
        scores = b.apply("div", normal, b.bind("literal", name="sqrt(2)", dtype=x.dtype))
        return b.composite(composites.softmax, b.bind("add", scores, mask))

    x, scale = np.random.default_rng(1).normal(size=(2, 5))
    result = run(block, x, scale, [0, 0, 0, -3.4e38, -math.inf], bits=128)
    with flint.ctx.workprec(512):
        centred = [arb(value) - sum(map(arb, x)) / 5 for value in x]
        deviation = (2 * (sum(value * value for value in centred) / 5 + 1e-5)).sqrt()
        weights = [(centred[i] / deviation * arb(scale[i])).exp() for i in range(3)]
        for enclosure, weight in zip(result, weights, strict=False):
            lowest, highest = (arb(fmpq(*end.as_integer_ratio())) for end in (enclosure.lower, enclosure.upper))
            assert lowest < weight / sum(weights) < highest < lowest + 2.0**-115
    assert result[3].lower == 0 < result[3].upper < Fraction(1, 2**4000)
    assert result[4] == point(0)


def test_softmax_of_a_fully_masked_row_is_undefined_and_is_nan_sees_it():
    def guarded(b, x):
        weights = b.composite(composites.softmax, x)
        return b.apply("select", b.bind("is_nan", weights), b.number(7, x.dtype), weights)

    assert run(guarded, [[-math.inf] * 2, [1, 1]]).tolist() == [[point(7)] * 2, [point(0.5)] * 2]


def test_decisions_on_exact_values():
    x = [-2.5, 0.0, math.nan, math.inf, math.nan]
    for result, expected in [
        (run(primitive("cast", dtype=BOOL), x), [True, False, True, True, True]),
        (run(primitive("cast", dtype=INT64), [-2.5, 0.0, 2.0**70]), [-2, 0, 2**70]),
        (run(primitive("equal"), x, x), [True, True, False, True, False]),
        (run(primitive("less"), x, [0.0]), [True, False, False, False, False]),
        (run(primitive("argmax"), x), [2]),
    ]:
        assert result.undecided is None and result.values.tolist() == expected
    assert run(primitive("cast", dtype=INT64), x).mask.tolist() == [False, False, True, True, True]
    assert run(primitive("cast", dtype=FLOAT16.dtype), [2**60 + 1]).tolist() == [point(2**60 + 1)]


def test_an_undecided_condition_covers_both_branches():
    def choose(b, x, chosen, otherwise):
        return b.bind("select", below_its_own_round_trip(b, x), chosen, otherwise)

    result = run(choose, [1.0, 2.0, 2.0], [5.0, 5.0, math.inf], [3.0])
    assert result.tolist() == [point(3), RationalInterval(Fraction(3), Fraction(5)), Special.UNKNOWN]


def test_an_undecided_integer_spreads_to_the_floats_that_depend_on_it():
    def look_up(b, table, x):
        return b.bind("gather", table, b.cast(below_its_own_round_trip(b, x), INT64), axis=0, batch=0)

    result = run(look_up, [[1.0, 2.0], [3.0, 4.0]], [1.0, 2.0])
    assert result.tolist() == [[point(1), point(2)], [Special.UNKNOWN] * 2]
    result = run(lambda b, x: b.cast(below_its_own_round_trip(b, x), FLOAT64.dtype), [1.0, 2.0])
    assert result.tolist() == [point(0), RationalInterval(Fraction(0), Fraction(1))]


def test_more_bits_decide_a_close_argmax():
    def winner(b, x):
        return b.bind("argmax", b.bind("exp", x))

    assert run(winner, [1e-30, 2e-30], bits=64).mask.tolist() == [True]
    decided = run(winner, [1e-30, 2e-30], bits=128)
    assert decided.undecided is None and decided.values.tolist() == [1]
