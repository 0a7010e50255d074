import operator
from fractions import Fraction

import numpy as np
import pytest

from nnbounds.arith.intervals import Interval
from nnbounds.backends.pinned import PINNED as PINNED_RULES
from nnbounds.backends.ranges import analyse
from nnbounds.engine.options import Effort
from nnbounds.engine.pinned_run import run_watched
from nnbounds.engine.prepared import Workspace
from nnbounds.frontend.graph import read_model
from nnbounds.inputs.input_set import Stacked
from nnbounds.inputs.region_reading import read_region
from nnbounds.ir.evaluate import evaluate
from nnbounds.ir.primitives import PRIMITIVES
from nnbounds.semantics.formats import Arithmetic, is_float
from nnbounds.semantics.kernels import PINNED
from nnbounds.semantics.profiles import GPU, PORTABLE, Profile
from tests.onnx_models import ModelBuilder
from tests.profile_members import Member
from tests.region_models import TOKENS, attention, points_of, random_model, spelled_norm


def analysed(model, ranges, profile=PORTABLE, dims=None, detail=4096, format=None, constants="cast"):
    graph = read_model(model)
    region = read_region(graph, ranges, dims)
    sizes = next(region.sizes())
    prepared = Workspace(graph).prepare(region.shapes(sizes), Arithmetic.named(format, None, None, constants))
    return analyse(prepared.program, region.ends, profile, detail), prepared, region.box(sizes)


def assert_holds(run, prepared, box, profile, count):
    """Under the pinned run, and members that push every rounding up, down, or skip it."""

    def observe(binding, operands, result):
        x, values = run.ranges[binding.var], np.asarray(result, np.float64)
        special = np.select([values == -np.inf, values == np.inf, np.isnan(values)], [1, 2, 4], 0)
        assert np.all(np.where(special, special & x.kinds, (x.lower <= values) & (values <= x.upper))), binding
        if binding.var in run.radii:
            norms = [np.linalg.norm(values, order, axis=-1) for order in (1, 2)]
            is_softmax = run.radii[binding.var] < 1.5
            assert not np.any(norms[0 if is_softmax else 1] > run.radii[binding.var])

    program, points = run.program, points_of(box, count)
    floats = [b.var for b in program.bindings if is_float(b.var.dtype)]
    pushes = [{var: np.full((1,) * var.rank, sign) for var in floats} for sign in (1.0, -1.0)]
    members = [Member(profile, exact=True), Member(profile, "reversed"), *(Member(profile, push=p) for p in pushes)]
    assert not any(run_watched(prepared, Stacked.of(points), Effort(jobs=1)).faults)
    for feeds in points:
        evaluate(program, PINNED_RULES, feeds, observe)
        for member in [] if profile.rounds_as_written else members:
            with np.errstate(all="ignore"):
                evaluate(program, dict.fromkeys(PRIMITIVES, member.step), feeds, observe)


@pytest.mark.parametrize("op", [operator.add, operator.mul, operator.truediv])
def test_directed_arithmetic_encloses_the_rational_result_and_keeps_exact_ends(op):
    random = np.random.default_rng(0)
    a, b = random.normal(size=(2, 600)) * 2.0 ** random.choice([0, 3, -530, -1040], (2, 600))
    a[:200], b[:100] = random.integers(-99, 99, 200), 2.0 ** random.integers(-9, 9, 100)
    with np.errstate(all="ignore"):
        result = op(Interval(a, a), Interval(b, b))
    for x, y, lower, upper in zip(*(v.tolist() for v in (a, b, result.lower, result.upper)), strict=True):
        assert lower <= op(Fraction(x), Fraction(y)) <= upper
    assert np.array_equal(result.lower[:100], result.upper[:100])


@pytest.mark.parametrize(
    ("profile", "format"), [(PINNED.family, "bf16"), (PORTABLE, "fp16"), (PORTABLE, None), (GPU, None)]
)
def test_no_point_of_a_random_model_leaves_its_ranges(profile, format):
    proved = 0
    for seed in range(24):
        run, prepared, box = analysed(*random_model(seed), profile, detail=(4096, 4096, 3, 0)[seed % 4], format=format)
        if not run.possible_fault:
            proved += 1
            assert_holds(run, prepared, box, profile, 4)
    assert proved > 8


@pytest.mark.parametrize("detail", [0, 4096])
@pytest.mark.parametrize(
    ("shape", "format"),
    [
        ({}, None),
        ({"norm": "spelled", "softmax": "spelled", "mask": "none"}, "fp16"),
        ({"norm": "rms", "mask": "guarded"}, "bf16"),
        ({"norm": "spelled", "mask": "guarded"}, None),
    ],
)
def test_no_token_sequence_leaves_the_ranges_of_attention(shape, format, detail):
    run, prepared, box = analysed(attention(**shape), TOKENS, dims={"length": 5}, detail=detail, format=format)
    assert run.possible_fault is None
    assert len(run.radii) == 2
    assert_holds(run, prepared, box, PORTABLE, 6)


def test_a_norm_of_any_row_stays_in_its_ball_and_can_nearly_reach_it():
    m = ModelBuilder()
    model = m.finish(spelled_norm(m, m.input("x", [1, 16]), centre=False))
    run, prepared, box = analysed(model, {"x": (0, 1e15)})
    assert 4 < run.ranges[run.program.bindings[-1].var].upper.max() < 4.001
    assert_holds(run, prepared, box, PORTABLE, 8)


def test_a_norm_whose_squares_underflow_needs_an_epsilon_that_is_not_flushed():
    m = ModelBuilder()
    model = m.finish(spelled_norm(m, m.input("x", [1, 16]), centre=False, epsilon=1e-12))
    options = {"format": "fp16", "constants": "clamp"}
    run, prepared, box = analysed(model, {"x": (-7e-4, 7e-4)}, PINNED.family, **options)
    assert run.radii
    assert_holds(run, prepared, box, PINNED.family, 20)
    assert analysed(model, {"x": (-1, 1)}, PORTABLE, **options)[0].possible_fault.reason == "the divisor may be 0"


@pytest.mark.parametrize("change", [{"power": 4.0}, {"epsilon": -1e-3}])
def test_what_only_looks_like_a_norm_gets_no_ball(change):
    m = ModelBuilder()
    run, _, _ = analysed(m.finish(spelled_norm(m, m.input("x", [1, 4]), centre=False, **change)), {"x": (0.1, 2)})
    assert run.possible_fault is None
    assert not run.radii


def test_a_row_of_minus_infinity_is_doubted_unless_it_is_guarded_or_cannot_happen():
    model = attention(mask="infinite")
    assert analysed(model, TOKENS, dims={"length": 4})[0].possible_fault.binding.source.node == "softmax"
    first_kept = TOKENS | {"mask": ([1, 0, 0, 0], 1)}
    run, prepared, box = analysed(model, first_kept, dims={"length": 4})
    assert run.possible_fault is None
    assert_holds(run, prepared, box, PORTABLE, 4)


@pytest.mark.parametrize("detail", [0, 4096])
def test_the_attention_operator_guards_its_own_masked_rows(detail):
    m = ModelBuilder(23)
    x = m.input("x", [1, 1, 2, 4])
    model = m.finish(m.node("Attention", x, x, x, m.input("mask", [2, 2], np.bool_)))
    run, prepared, box = analysed(model, {"x": (-3, 3), "mask": (0, 1)}, detail=detail)
    assert run.possible_fault is None
    assert_holds(run, prepared, box, PORTABLE, 8)


@pytest.mark.parametrize(("least", "proved"), [(-7, True), (-16, False)])
def test_the_lowest_float_plus_a_score_is_finite_until_it_rounds_to_infinity(least, proved):
    m = ModelBuilder()
    model = m.finish(m.node("Add", m.input("x", [1], np.float16), np.float16(-65504)))
    assert (analysed(model, {"x": (least, 0)})[0].possible_fault is None) == proved


def test_a_reciprocal_may_overflow_where_the_quotient_does_not():
    m = ModelBuilder()
    model = m.finish(m.node("Div", m.input("x", [1], np.float16), np.float16(1e-5)))
    assert analysed(model, {"x": (0, 1e-3)}, PINNED.family)[0].possible_fault is None
    assert "overflow" in analysed(model, {"x": (0, 1e-3)}, Profile(flush=False))[0].possible_fault.reason


def test_a_partial_sum_may_overflow_where_the_total_does_not():
    m = ModelBuilder()
    model = m.finish(m.node("MatMul", m.input("x", [1, 4]), [[1.0], [-1.0], [1.0], [-1.0]]))
    assert "partial sum" in analysed(model, {"x": 2.0**127})[0].possible_fault.reason


def test_a_one_pass_variance_may_be_negative_unless_epsilon_outweighs_its_error():
    m = ModelBuilder()
    model = m.finish(m.node("LayerNormalization", m.input("x", [1, 4]), np.ones(4, np.float32)))
    assert analysed(model, {"x": 1.0}, Profile(variance="one-pass"))[0].possible_fault is None
    run = analysed(model, {"x": 10.0}, Profile(variance="one-pass"))[0]
    assert "negative" in run.possible_fault.reason
