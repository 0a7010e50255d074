from collections import Counter

import numpy as np
import pytest

from nnbounds.api.model import workspace_of
from nnbounds.arith.rational.interval import Special
from nnbounds.backends.rational import rational_rules
from nnbounds.ir.evaluate import evaluate
from nnbounds.ir.patterns import quantisations
from nnbounds.ir.shortcuts import with_shortcuts
from nnbounds.semantics.formats import Arithmetic
from tests.ir.test_unrounded import ROW, SCALE, ZERO, dynamic, in_float8, in_four_bits, in_integers, one_layer, static
from tests.quantised_nodes import U8, F, scales, weights


def lowered(layer):
    return workspace_of(one_layer(layer)).prepare({"x": (1, 4)}, Arithmetic()).program


def round_trip(m, x, there, back, **attributes):
    return m.node("DequantizeLinear", m.node("QuantizeLinear", x, *there, **attributes), *back, **attributes)


def other_scale(m, x):
    return round_trip(m, x, (SCALE, ZERO), (F(0.03), ZERO))


def other_zero(m, x):
    return round_trip(m, x, (SCALE, ZERO), (SCALE, U8(99)))


def other_axis(m, x):
    square = m.node("Expand", x, [4, 4])
    return m.node("DequantizeLinear", m.node("QuantizeLinear", square, scales(4), axis=0), scales(4), axis=1)


def zero_scale(m, x):
    return round_trip(m, x, (F(0), ZERO), (F(0), ZERO))


def quantised_weights(m, x):
    parameters = scales(2), U8([100, 3])
    return m.node("MatMul", x, round_trip(m, F(weights(4, 2)) / 9, parameters, parameters))


def dynamic_round_trip(m, x):
    return m.node("DequantizeLinear", *m.node("DynamicQuantizeLinear", x, outputs=3))


def dynamic_with_other_zero(m, x):
    q, scale, _ = m.node("DynamicQuantizeLinear", x, outputs=3)
    return m.node("DequantizeLinear", q, scale, ZERO)


LAYERS = [static, dynamic, in_integers, in_float8, in_four_bits, other_scale, other_zero, other_axis, zero_scale]


@pytest.mark.parametrize("layer", [*LAYERS, quantised_weights, dynamic_round_trip, dynamic_with_other_zero])
@pytest.mark.parametrize("x", [ROW, 0 * ROW, F([[1, np.inf, 0, 2]]), F([[1, -np.inf, 0, 2]])], ids=str)
def test_the_real_meaning_is_the_same(layer, x):
    program = lowered(layer)
    plain, short = (evaluate(p, rational_rules(200), {"x": x})["y"] for p in (program, with_shortcuts(program)))
    for one, other in zip(plain.flat, short.flat, strict=True):
        assert one == other or not (isinstance(one, Special) or isinstance(other, Special))
        assert one == other or abs(one.lower - other.upper) + abs(one.upper - other.lower) < 2**-150


@pytest.mark.parametrize(
    ("layer", "left"),
    [(static, {"max": 1, "min": 1, "matmul": 1}), (quantised_weights, {"matmul": 1})],
)
def test_only_the_clip_of_an_activation_is_left(layer, left):
    steps = (step for step in with_shortcuts(lowered(layer)).bindings if step.args and not step.primitive.movement)
    assert Counter(step.op for step in steps if step.op != "cast") == left


def test_a_dynamic_product_takes_the_activations_as_they_are():
    program = with_shortcuts(lowered(dynamic))
    (product,) = (step for step in program.bindings if step.op == "matmul")
    assert {program.definition[var].op for var in program.ancestors(product.args[:1])} <= {"input", "reshape"}


@pytest.mark.parametrize("layer", [static, dynamic, in_float8])
def test_a_quantisation_is_found_with_its_value_before_clipping(layer):
    program = lowered(layer)
    (found,) = quantisations(program)
    assert found.value is program.inputs["x"] and found.limits and found.rounded.shape == (1, 4)
