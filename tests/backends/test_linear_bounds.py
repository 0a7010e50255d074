"""No point of a box, in any member, leaves a range or passes a plane of the backward linear bounds."""

import math
from fractions import Fraction

import numpy as np
import pytest

from nnbounds.arith.intervals import Interval
from nnbounds.backends.linear_bounds import LinearBounds
from nnbounds.backends.pinned import PINNED as PINNED_RULES
from nnbounds.engine.prepared import Workspace
from nnbounds.frontend.graph import read_model
from nnbounds.inputs.region_reading import read_region
from nnbounds.ir.evaluate import evaluate
from nnbounds.ir.primitives import PRIMITIVES
from nnbounds.semantics.formats import Arithmetic, is_float
from nnbounds.semantics.kernels import PINNED
from nnbounds.semantics.profiles import GPU, PORTABLE
from tests.onnx_models import ModelBuilder
from tests.profile_members import Member
from tests.random_programs import VOCABULARY, program
from tests.region_models import TOKENS, attention, points_of, random_model


def relaxed(model, ranges, profile, dims=None, format=None, accumulate=None, keep_float32=None, constants="cast"):
    """Over the box, with its lower corner as a second box."""
    graph = read_model(model)
    region = read_region(graph, ranges, dims)
    sizes = next(region.sizes())
    lowered = (
        Workspace(graph)
        .prepare(region.shapes(sizes), Arithmetic.named(format, accumulate, keep_float32, constants))
        .program
    )
    bounds, box = LinearBounds(lowered, profile), region.box(sizes)
    lower, upper = (
        np.concatenate([np.zeros(0), *(box[name][end].astype(float).ravel() for name in bounds.program.inputs)])
        for end in (0, 1)
    )
    return bounds.over(Interval(np.stack([lower, lower]), np.stack([upper, lower]))), box


def assert_holds(run, box, count, seed=0):
    """Gives whether anything was claimed. The real meaning is run in float64, so it gets some room."""
    lowered, profile, random = run.program, run.profile, np.random.default_rng(seed)
    standing_in = {var for var in run.bounds.softmax_of if lowered.definition[var].op != "div"}
    output = next(iter(lowered.outputs.values()))
    weights = random.normal(size=(4, sum(math.prod(var.sizes) for var in lowered.outputs.values())))
    bound = run.above(weights).bound
    ranges = {b.var: run.range(b.var, tightened=b.var is output) for b in lowered.bindings if b.var not in standing_in}
    floats = [b.var for b in lowered.bindings if is_float(b.var.dtype)]
    if profile is None:
        members = [Member(exact=True)]
    elif profile.rounds_as_written or any(var.dtype == np.float64 for var in lowered.varying):
        members = []
    else:
        signs = [lambda var: 1.0, lambda var: -1.0, lambda var: random.choice([-1.0, 1.0], var.sizes)]
        pushes = [{var: np.broadcast_to(sign(var), var.sizes) for var in floats} for sign in signs]
        members = [Member(profile, "reversed"), *(Member(profile, push=push) for push in pushes)]
    tables = [dict.fromkeys(PRIMITIVES, member.step) for member in members] + [PINNED_RULES] * (profile is not None)
    for index, feeds in enumerate(points_of(box, count, seed)):
        boxes = [0, 1] if index == 0 else [0]

        def observe(binding, operands, result, boxes=boxes):
            for at in boxes if binding.var in ranges else ():
                if not run.lost(binding.var)[at]:
                    x, values = ranges[binding.var][at], np.asarray(result, np.float64)
                    room = 0 if profile else 1e-9 * np.nan_to_num(np.abs(values), posinf=0).max(initial=0) + 1e-12
                    assert np.all((x.lower - room <= values) & (values <= x.upper + room)), binding

        for rules in tables:
            with np.errstate(all="ignore"):
                values = np.concatenate(
                    [x.astype(float).ravel() for x in evaluate(lowered, rules, feeds, observe).values()]
                )
            for at in boxes:
                for row, most in zip(weights, bound[at], strict=True):
                    if most < np.inf:
                        room = 0 if profile else 1e-9 * np.abs(values).max() + 1e-12
                        assert sum(Fraction(w) * Fraction(x) for w, x in zip(row, values, strict=True)) <= most + room
    return bool(np.isfinite(bound[0]).all())


SIDES = [(None, None), (PINNED.family, "bf16"), (PORTABLE, "fp16"), (PORTABLE, None), (GPU, None)]


@pytest.mark.parametrize(("profile", "format"), SIDES)
def test_no_point_of_a_random_model_leaves_its_linear_bounds(profile, format):
    first = 12 * SIDES.index((profile, format))
    claimed = [
        assert_holds(*relaxed(*random_model(seed), profile, format=format), 4, seed) for seed in range(first, first + 6)
    ]
    assert sum(claimed) > 1


def drawn_case(seed):
    drawn, random = program(seed), np.random.default_rng(seed)
    ranges = (
        {"tokens": (0, VOCABULARY - 1), "kept": (0, 1)} if seed % 2 else {k: (v, v) for k, v in drawn.feeds.items()}
    )
    if "x" in drawn.feeds:
        x, reach = drawn.feeds["x"].astype(np.float64), random.choice([0, 1e-6, 1e-2, 0.1, 1])
        ranges["x"] = tuple(np.clip(x + s * reach * abs(x), -3e38, 3e38).astype(np.float32) for s in (-1, 1))
    profile = (PINNED.family, PORTABLE, GPU)[seed % 3]
    return relaxed(drawn.proto, {name: ranges[name] for name in drawn.feeds}, profile, **drawn.formats)


@pytest.mark.slow
def test_no_point_of_a_program_with_hostile_values_leaves_its_linear_bounds():
    assert sum(assert_holds(*drawn_case(seed), 3, seed) for seed in range(30)) > 12


@pytest.mark.parametrize(
    ("shape", "profile"),
    [({}, PORTABLE), ({"mask": "infinite"}, GPU), ({"norm": "rms", "softmax": "spelled", "mask": "none"}, None)],
)
def test_masked_attention_has_linear_bounds(shape, profile):
    mask = np.array([[1, 1, 0]])
    ranges = TOKENS | {"ids": (np.array([[3, 4, 5]]), np.array([[3, 5, 5]])), "mask": (mask, mask)}
    assert assert_holds(*relaxed(attention(**shape), ranges, profile, {"length": 3}), 4)


def test_a_subnormal_input_may_be_flushed():
    m = ModelBuilder()
    run, _ = relaxed(m.finish(m.node("Mul", m.input("x", [1]), 1e38)), {"x": (1e-38, 1.1e-38)}, PORTABLE)
    ends = run.range(*run.program.outputs.values())[0]
    assert ends.lower <= 0 and ends.upper >= 1


def test_an_argmax_may_be_any_entry_that_can_lead():
    m = ModelBuilder()
    model = m.finish(m.node("Cast", m.node("ArgMax", m.input("x", [3])), to=1))
    run, _ = relaxed(model, {"x": (np.float32([0, 1, 0]), np.float32([0.5, 1, 2]))}, None)
    ends = run.range(*run.program.outputs.values())[0]
    assert (ends.lower, ends.upper) == (1, 2)


def test_a_convolution_with_pooling_has_linear_bounds_far_inside_its_intervals():
    m, random = ModelBuilder(), np.random.default_rng(0)
    x = m.input("x", [1, 1, 6, 6])
    for channels in ((3, 1), (2, 3)):
        kernel, bias = (random.normal(size=shape).astype(np.float32) for shape in ((*channels, 3, 3), channels[0]))
        x = m.node("Relu", m.node("Conv", x, kernel, bias, pads=[1] * 4))
    x = m.node("Flatten", m.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]))
    model = m.finish(m.node("MatMul", x, random.normal(size=(18, 2)).astype(np.float32)))
    centre = random.normal(size=(1, 1, 6, 6))
    run, box = relaxed(model, {"x": (centre - 0.02, centre + 0.02)}, PORTABLE)
    (output,) = run.program.outputs.values()
    plain, tight = run.range(output)[0], run.range(output, tightened=True)[0]
    assert np.all(tight.upper - tight.lower < 0.6 * (plain.upper - plain.lower))
    assert assert_holds(run, box, 4)


@pytest.mark.parametrize("op", ["Exp", "Tanh", "Sigmoid", "Erf", "Sin", "Sqrt", "Log", "Reciprocal", "Abs", "Floor"])
def test_the_lines_of_a_function_hold_at_every_slope(op):
    """f(x) − s x has its extremes between the cuts, where only the curvature bounds it."""
    m = ModelBuilder()
    x = m.input("x", [1], np.float64)
    least = 0.01 if op in ("Sqrt", "Log", "Reciprocal") else -2.0
    model = m.finish(m.node(op, x), m.node("Identity", x))
    run, _ = relaxed(model, {"x": (least, 3.0)}, None)
    slopes = np.linspace(-4, 4, 161)
    points = np.linspace(least, 3, 5001)
    values = next(iter(Member(exact=True).run(run.program, {"x": points[:, None]}).values())).ravel()
    for sign in (1, -1):
        bound = run.above(np.stack([np.full_like(slopes, sign), slopes], 1)).bound[0]
        reached = (sign * values + slopes[:, None] * points).max(1)
        assert np.all(reached <= bound + 1e-12)
        assert (bound - reached).min() < 0.1


@pytest.mark.parametrize(
    "build",
    [
        lambda m, x, y: m.node("Softmax", m.node("Concat", x, y, axis=0)),
        lambda m, x, y: m.node("Mul", x, y),
        lambda m, x, y: m.node("Div", x, y),
        lambda m, x, y: m.node("Reshape", m.node("MatMul", x, y), [1]),
    ],
    ids=["softmax", "product", "quotient", "matrices"],
)
def test_a_softmax_and_a_product_stay_inside_their_lines(build):
    """Less the result's slopes at the middle, only the remainder is left."""
    m = ModelBuilder()
    x, y = m.input("x", [1]), m.input("y", [1])
    model = m.finish(m.node("Slice", build(m, x, y), [0], [1]), m.node("Identity", x), m.node("Identity", y))
    run, _ = relaxed(model, {"x": (0.5, 1.5), "y": (2, 3)}, None)
    grid = [part.reshape(-1, 1) for part in np.mgrid[0.5:1.5:5j, 2:3:5j]]
    values = np.array(
        [
            np.concatenate(list(Member(exact=True).run(run.program, {"x": a, "y": b}).values()))
            for a, b in zip(*grid, strict=True)
        ]
    )
    for sign in (1, -1):
        weights = np.array([sign, *-run.above(np.array([[sign, 0.0, 0.0]])).slopes[0, 0]])
        assert (values @ weights).max() <= run.above(weights[None]).bound[0, 0] + 1e-12


def test_the_analysis_pays_for_its_own_rounding():
    """The slope of the sum is 2^-60 in the reals, and 0 in float64."""
    m = ModelBuilder()
    x = m.input("x", [1, 1], np.float64)
    spread = m.node("MatMul", x, np.array([[1.0, 2.0**-60, -1.0]]))
    run, _ = relaxed(m.finish(m.node("MatMul", spread, np.ones((3, 1)))), {"x": (-1, 1)}, None)
    assert 2.0**-60 <= run.above(np.ones((1, 1))).bound[0, 0] < 1e-12


def test_a_weighted_sum_of_outputs_pays_for_its_rounding():
    m, x = ModelBuilder(), np.array([1.0, 2.0**-60])
    run, _ = relaxed(m.finish(m.node("Identity", m.input("x", [2], np.float64))), {"x": (x, x)}, None)
    assert 1 < run.above(np.ones((1, 2))).bound[0, 0] < 1 + 1e-12


def test_a_row_that_is_masked_throughout_may_fault():
    m = ModelBuilder()
    scores = m.node("Add", m.input("x", [2, 2]), np.float32([[0, -np.inf], [-np.inf, -np.inf]]))
    run, _ = relaxed(m.finish(m.node("Softmax", scores)), {"x": (0, 1)}, PORTABLE)
    assert run.lost(*run.program.outputs.values()).all()


def test_the_analysis_pays_for_a_weight_that_underflows():
    m = ModelBuilder()
    x = m.input("x", [1, 1], np.float64)
    tiny = np.array([[2.0**-600]])
    run, _ = relaxed(m.finish(m.node("MatMul", m.node("MatMul", x, tiny), tiny)), {"x": (0, 2.0**1000)}, None)
    assert run.above(np.ones((1, 1))).bound[0, 0] >= 2.0**-200


def test_a_rounding_that_the_reals_lack_is_in_the_float_bound():
    m = ModelBuilder()
    x = m.input("x", [1])
    model = m.finish(m.node("Sub", x, m.node("Sub", m.node("Add", x, 2.0**25), 2.0**25)))
    real, floats = (relaxed(model, {"x": (0, 1)}, side)[0].above(np.ones((1, 1))) for side in (None, PINNED.family))
    assert real.bound[0, 0] < 1e-4
    assert floats.bound[0, 0] >= 1


def test_only_the_box_that_may_fault_is_lost_even_behind_a_weight_of_zero():
    m = ModelBuilder()
    run, _ = relaxed(m.finish(m.node("Mul", m.node("Exp", m.input("x", [1])), 0.0)), {"x": (0, 100)}, PORTABLE)
    assert np.isinf(run.above(np.ones((1, 1))).bound[:, 0]).tolist() == [True, False]


def test_a_part_starts_from_the_ranges_of_its_parent():
    m, random = ModelBuilder(), np.random.default_rng(0)
    x = m.input("x", [1, 3])
    for _ in range(4):
        x = m.node("Relu", m.node("MatMul", x, random.normal(size=(3, 3)).astype(np.float32)))
    run, _ = relaxed(m.finish(x), {"x": (-1, 1)}, PORTABLE)
    parent = run.kept()[:1]
    part = run.bounds.over(Interval.between([[0, -1, -1]] * 2, [[1, 1, 1], [0, -1, -1]]), parent[[0, 0]])
    assert np.all((parent.lower <= part.kept().lower) & (part.kept().upper <= parent.upper))
    assert assert_holds(part, {"x": (np.float32([[0, -1, -1]]), np.float32([[1, 1, 1]]))}, 6)
