"""The checker's rules for smooth functions, softmax and masks, against Arb and against hostile members."""

from dataclasses import replace

import numpy as np
import pytest
from flint import arb, arb_series, ctx

from nnbounds.ir.evaluate import evaluate
from nnbounds.ir.primitives import PRIMITIVES
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.linear.bounds import Bounds
from nnbounds.proof.linear.curves import curve
from nnbounds.proof.linear.ends import Ends
from nnbounds.proof.linear.functions import FUNCTIONS, function
from nnbounds.proof.linear.integers import QUICK
from nnbounds.proof.linear.relaxations import NoRule, Step
from nnbounds.proof.profiles.curves import CURVES
from nnbounds.semantics.formats import is_float
from nnbounds.semantics.profiles import GPU, PORTABLE
from tests.backends.test_linear_bounds import relaxed
from tests.onnx_models import ModelBuilder
from tests.primitive_calls import binding_of
from tests.profile_members import Member
from tests.region_models import TOKENS, attention, points_of, random_model


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"), ctx.workprec(200):
        yield


def ends(lower, upper):
    return Ends(np.array([lower], float), np.array([upper], float))


@pytest.mark.parametrize("op", FUNCTIONS)
def test_a_function_and_its_derivatives_are_those_of_arb(op):
    for point in (0.3, 1.7):
        x = ends(point, point)
        y, series = function(op, x), CURVES[op](arb_series([point, 1], prec=3))
        own = y, FUNCTIONS[op].slope(x, y), FUNCTIONS[op].bend(x, y)
        for found, true in zip(own, (series[0], series[1], 2 * series[2]), strict=True):
            assert found.lower.item() <= true <= found.upper.item() < true + 1e-12


CURVED = [
    *((op, [(0.01 if PRIMITIVES[op].singular else -2, 3)], CURVES[op]) for op in FUNCTIONS),
    ("pow", [(-2, 3), 3], lambda x: x * x * x),
    ("pow", [(0.1, 3), 0.7], lambda x: (x.log() * arb(0.7)).exp()),
    ("pow", [0.5, (-2, 3)], lambda x: (x * arb(0.5).log()).exp()),
    ("div", [-3, (0.1, 2)], lambda x: -3 / x),
]


@pytest.mark.parametrize(("op", "operands", "true"), CURVED, ids=[case[0] for case in CURVED])
def test_a_curve_stays_between_its_lines_and_nearly_touches_both(op, operands, true):
    varying = [isinstance(x, tuple) for x in operands]
    at, binding = varying.index(True), binding_of(op, [(np.float64, ())] * len(operands))
    found = curve(Step(binding, varying, QUICK), *(ends(*x) if isinstance(x, tuple) else ends(x, x) for x in operands))
    points = np.linspace(*operands[at], 301).tolist()
    values = [true(arb_series([x], prec=1))[0] for x in points]
    for sign, line in ((-1, found.below), (1, found.above)):
        slope, offset = (arb(np.asarray(part).item()) for part in (line.slopes[at], line.offset))
        gaps = [sign * (slope * x + offset - y) for x, y in zip(points, values, strict=True)]
        assert not any(gap < 0 for gap in gaps)
        assert min(map(float, gaps)) < 0.1 * (found.ends.upper - found.ends.lower).item()


def checked(model, ranges, profile, dims=None, **formats):
    """The checker's bounds for the engine's program, to which the profile's allowances are not yet added."""
    engine, box = relaxed(model, ranges, None, dims, **formats)
    bounds = Bounds(engine.program, profile, Deadline())
    return bounds.over(
        {name: Ends(*(end.astype(float)[None] for end in box[name])) for name in bounds.program.inputs}
    ), box


def assert_no_member_leaves(run, box):
    program, profile = run.program, run.profile
    standing_in = {var for var in run.bounds.softmax_of if program.definition[var].op != "div"}
    for var in program.outputs.values():
        run.tighten(var)

    def observe(binding, operands, result):
        x, values = run.ends[binding.var], np.asarray(result, np.float64)
        inside = np.where(
            run.masks.get(binding.var, False), values == -np.inf, (x.lower <= values) & (values <= x.upper)
        )
        assert binding.var in standing_in or inside.all(), binding

    floats = [step.var for step in program.bindings if is_float(step.var.dtype)]
    for feeds in points_of(box, 4):
        for sign in (1.0, -1.0):
            member = Member(profile, push={var: np.full(var.sizes, sign) for var in floats})
            evaluate(program, dict.fromkeys(PRIMITIVES, member.step), feeds, observe)


def test_no_member_leaves_the_ends_of_a_random_model():
    bounded = 0
    for seed in range(12):
        run, box = checked(*random_model(seed), (PORTABLE, GPU)[seed % 2], format="fp16" if seed % 3 else None)
        if not run.lost.any():
            bounded += 1
            assert_no_member_leaves(run, box)
    assert bounded > 5


@pytest.mark.parametrize(("mask", "profile"), [("lowest", PORTABLE), ("infinite", GPU)])
def test_no_member_leaves_the_ends_of_masked_attention(mask, profile):
    ids, kept = np.array([[3, 4, 5]]), np.array([[1, 1, 0]])
    run, box = checked(attention(mask=mask), TOKENS | {"ids": (ids, ids), "mask": (kept, kept)}, profile, {"length": 3})
    assert not run.lost.any()
    assert_no_member_leaves(run, box)


@pytest.mark.parametrize("profile", [PORTABLE, replace(PORTABLE, accumulate="float16")])
@pytest.mark.parametrize("reach", [0, 0.3, 3])
def test_no_member_leaves_the_ends_of_a_softmax(profile, reach):
    m, centre = ModelBuilder(), np.float32([0.1, 0.2, -7.3])
    model = m.finish(m.node("Sub", m.node("Softmax", m.input("x", [3])), m.node("Mul", "x", 0.2)))
    formats = {"format": profile.accumulate, "accumulate": profile.accumulate}
    assert_no_member_leaves(*checked(model, {"x": (centre - reach, centre + reach)}, profile, **formats))


def test_a_mask_is_no_number():
    for last, reason in (("Tanh", "used as a number"), ("Identity", "minus infinity")):
        m = ModelBuilder()
        model = m.finish(m.node(last, m.node("Add", m.input("x", [2]), [0.0, -np.inf])))
        with pytest.raises(NoRule, match=reason):
            checked(model, {"x": (0, 1)}, PORTABLE)
    m = ModelBuilder()
    model = m.finish(m.node("Softmax", m.node("Add", m.input("x", [2]), [-np.inf, -np.inf])))
    assert checked(model, {"x": (0, 1)}, PORTABLE)[0].lost.all()
