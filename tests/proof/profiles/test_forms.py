"""Draw the ε, compute exactly, and require the result to be within the slack of the form at the same ε."""

from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from flint import arb, ctx, fmpq

from nnbounds.proof.common.functions import ON_BALLS
from nnbounds.proof.profiles import curves, forms
from nnbounds.proof.profiles.forms import Form

exactly = np.frompyfunc(lambda x: Fraction(*x.as_integer_ratio()), 1, 1)
WIDTHS = [0, 1e-21, 1e-18, 1e-3, 0.3]
"""The narrow ones test float64's own rounding, and the wide ones the remainders."""


def at(x, noise):
    return exactly(x.centre) + (exactly(x.parts) * noise[: x.parts.shape[-1]]).sum(-1)


def drawn(rng, width, noise, symbols):
    """A positive form, and a tensor that it holds."""
    parts, slack = width * rng.uniform(-1, 1, (3, 3, symbols)), width * rng.random((3, 3)) / 4
    centre = rng.uniform(1, 2, (3, 3)).astype(forms.WIDE) + rng.random((3, 3)) * 2.0**-55 * (width > 0)
    x = Form(centre, parts, slack, np.zeros((3, 3), bool))
    return x, at(x, noise) + exactly(slack * rng.choice([-1, 1], (3, 3)))


def examples(width):
    rng = np.random.default_rng(0)
    for _ in range(6):
        noise = exactly(rng.choice([-1.0, 1.0, -1.0, 1.0, 0.0], 2))
        yield noise, drawn(rng, width, noise, 1), drawn(rng, width, noise, 2)


OPERATIONS = {
    "combination": (lambda a, b: forms.combined((0.1, a), (-3.0, b)), lambda a, b: Fraction(0.1) * a - 3 * b),
    "product": (forms.product, np.multiply),
    "square": (lambda a, b: forms.product(a, a), lambda a, b: a * a),
    "matrix product": (forms.matrix_product, np.dot),
    "sum": (lambda a, b: forms.summed(b, partial(np.sum, keepdims=True)), lambda a, b: b.sum(-1, keepdims=True)),
    "maximum": (forms.maximum, np.maximum),
    "row maximum": (lambda a, b: forms.row_maximum(b), lambda a, b: b.max(-1, keepdims=True)),
    "reciprocal": (lambda a, b: curves.reciprocal(b), lambda a, b: 1 / b),
    "power": (lambda a, b: curves.power(b, Form.around(np.full((3, 3), -3))), lambda a, b: 1 / (b * b * b)),
}


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("name", OPERATIONS)
def test_arithmetic_holds_the_exact_result(name, width):
    on_forms, on_numbers = OPERATIONS[name]
    for noise, (a, x), (b, y) in examples(width):
        result, exact = on_forms(a, b), on_numbers(x, y)
        assert (abs(exact - at(result, noise)) <= exactly(result.slack)).all()
        assert ((exactly(result.lower) <= exact) & (exact <= exactly(result.upper))).all()
        assert ((exactly(result.wide_ends[0]) <= exact) & (exact <= exactly(result.wide_ends[1]))).all()


@pytest.mark.parametrize("op", ON_BALLS)
def test_a_function_holds_the_exact_result(op):
    def ball(x):
        return arb(fmpq(x.numerator, x.denominator))

    with ctx.workprec(200):
        for noise, (a, x), _ in (example for width in WIDTHS for example in examples(width)):
            result = curves.function(op, a)
            for operand, linear, slack in zip(x.flat, at(result, noise).flat, result.slack.flat, strict=True):
                assert abs(ON_BALLS[op](ball(operand)) - ball(linear)) <= slack


def test_sizes_and_ends_allow_for_the_terms_that_float64_absorbs():
    tiny = 2.0**-60
    for centre, part, slack in [(1, tiny, 0), (0, 1, tiny), (tiny, 1, 0)]:
        x = Form(np.float64([centre]), np.float64([[part]]), np.float64([slack]), np.zeros(1, bool))
        radius = Fraction(part) + Fraction(slack)
        assert x.radius.item() >= radius and min(x.size.item(), x.upper.item()) >= Fraction(centre) + radius
    assert Form.around(0, 1).widened(tiny).slack > 1
    assert Form.around(1).shifted(np.float64(tiny**2), np.float64(0)).slack >= tiny**2
    assert forms.up(1 + tiny) > 1 and forms.up(2.0**-600 * 2.0**-600) > 0


def test_a_ball_is_held_by_its_floats():
    with ctx.workprec(200):
        middle, radius = curves.as_floats(arb(1) / 3)
    assert abs(Fraction(1, 3) - exactly(middle)) <= radius
