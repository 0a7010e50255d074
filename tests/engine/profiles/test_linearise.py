import itertools
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

from nnbounds.arith.native import computing
from nnbounds.backends.linearised import tightening
from nnbounds.engine.options import Effort
from nnbounds.engine.prepared import Workspace
from nnbounds.engine.profiles.linearise import linearise
from nnbounds.engine.tensors import Query
from nnbounds.frontend.graph import read_model
from nnbounds.inputs.input_set import Stacked
from nnbounds.semantics.formats import BFLOAT16, FLOAT16, FLOAT64, Arithmetic
from nnbounds.semantics.profiles import GPU, PORTABLE, FunctionError, FunctionErrors
from tests import example_files
from tests.onnx_models import Fed, ModelBuilder, single_node
from tests.profile_members import Member, gradients, hostile_members, real_outputs

SLOPPY = replace(PORTABLE, name="sloppy", functions=FunctionErrors(*[FunctionError(2000, 0)] * 9))
SHALLOW = replace(PORTABLE, name="shallow", sum_depth=6)
LOWEST = float(np.finfo(np.float32).min)


def floats(seed, *shape, scale=1.0):
    return (np.random.default_rng(seed).normal(size=shape) * scale).astype(np.float32)


class Case:
    def __init__(self, model, feeds, arithmetic=None):
        self.feeds, self.stacked = feeds, Stacked.of([feeds])
        self.workspace = Workspace(read_model(model))
        self.prepared = self.workspace.prepare(self.stacked.shapes, arithmetic or Arithmetic())
        self.program = self.prepared.program
        self.output = next(iter(self.program.outputs))
        self.real = real_outputs(self.program, feeds)[self.output]

    def bounds(self, profile=PORTABLE, uncertainty=None):
        with computing(1):
            return linearise(self.prepared.stacked(1), self.stacked, profile, Effort(jobs=1), uncertainty)

    def bound(self, profile=PORTABLE, uncertainty=None):
        """It must be finite, since any error is under an infinite one."""
        bound = self.bounds(profile, uncertainty).errors[self.output][0]
        assert np.isfinite(bound).all()
        return bound

    def has_no_bound(self, profile=PORTABLE, uncertainty=None):
        return np.isinf(self.bounds(profile, uncertainty).errors[self.output]).all()

    def error(self, member, feeds=None):
        return np.abs(member.run(self.program, feeds or self.feeds)[self.output] * 1.0 - self.real)

    def worst(self, profile):
        members = hostile_members(profile, self.program, self.feeds, self.output)
        return np.max([self.error(member) for member in members], axis=0)


def transformer(layers=2, mask=LOWEST, tokens=4, width=8):
    """With a spelled-out GELU, two heads, and a mask on the last token."""
    m, seeds = ModelBuilder(), itertools.count(1)
    x = m.input("x", [tokens, width])

    def dense(x, rows, columns):
        product = m.node("MatMul", x, floats(next(seeds), rows, columns, scale=rows**-0.5))
        return m.node("Add", product, floats(next(seeds), columns, scale=0.1))

    def heads(x, perm):
        return m.node("Transpose", m.node("Reshape", dense(x, width, width), [tokens, 2, -1]), perm=perm)

    def norm(x):
        return m.node("LayerNormalization", x, 1 + floats(next(seeds), width, scale=0.1), floats(next(seeds), width))

    for _ in range(layers):
        scores = m.node("Div", m.node("MatMul", heads(x, [1, 0, 2]), heads(x, [1, 2, 0])), 2.0)
        weights = m.node("Softmax", m.node("Add", scores, [0.0] * (tokens - 1) + [mask]))
        mixed = m.node("Transpose", m.node("MatMul", weights, heads(x, [1, 0, 2])), perm=[1, 0, 2])
        x = norm(m.node("Add", x, dense(m.node("Reshape", mixed, [tokens, width]), width, width)))
        h = dense(x, width, 2 * width)
        gelu = m.node("Mul", m.node("Mul", h, m.node("Add", m.node("Erf", m.node("Div", h, 2**0.5)), 1.0)), 0.5)
        x = norm(m.node("Add", x, dense(gelu, 2 * width, width)))
    return m.finish(x), {"x": floats(0, tokens, width)}


@pytest.mark.parametrize(
    ("profile", "layers", "reached"), [(PORTABLE, 2, 0.05), (SHALLOW, 2, 0.05), (SLOPPY, 2, 0.3), (GPU, 1, 0.01)]
)
def test_hostile_members_come_near_the_bound_but_never_pass_it(profile, layers, reached):
    case = Case(*transformer(layers))
    found = case.bounds(profile)
    assert found.diverges_at == [None]
    assert reached < (case.worst(profile) / found.errors[case.output][0]).max() <= 1


@pytest.mark.parametrize("mask", [LOWEST, -np.inf, -1e4])
def test_half_precision_with_any_kind_of_mask(mask):
    case = Case(*transformer(1, mask), Arithmetic(FLOAT16))
    bound = case.bound()
    assert np.median(bound) < 0.1
    assert 0.05 < (case.worst(PORTABLE) / bound).max() <= 1


def test_a_mask_costs_no_tightness():
    lowest, infinite, modest = (Case(*transformer(2, mask)).bound() for mask in (LOWEST, -np.inf, -50.0))
    assert (np.maximum(lowest, infinite) <= 1.01 * modest).all()


def test_onnxruntime_stays_inside():
    cases = [transformer(), (str(example_files.MODEL), {"tokens": example_files.some_tokens(16)})]
    for model, feeds in cases:
        case = Case(model, feeds)
        session = onnxruntime.InferenceSession(model if isinstance(model, str) else model.SerializeToString())
        bound = case.bound()
        assert bound.max() < 1e-2
        assert (np.abs(session.run(None, feeds)[0] - case.real) <= bound).all()


@pytest.mark.parametrize("format", [FLOAT64, FLOAT16, BFLOAT16])
def test_the_pinned_run_stays_inside_in_every_format(format):
    model, feeds = single_node("Softmax", Fed(floats(3, 5, 7, scale=3)))
    case = Case(model, feeds, Arithmetic(format))
    with computing(1):
        pinned = Query(case.prepared, case.stacked, Effort(jobs=1)).error_bounds()[case.output]
    bound = case.bound()
    assert (pinned <= bound).all()
    assert bound.max() < 50 * format.unit_roundoff


def between_products(op, *others, positive=False, **attributes):
    """x → product → op → product, so that the step is crossed backwards. "y" among `others` is a second product."""
    m = ModelBuilder()
    x = m.input("x", [3, 4])
    first, second = (m.node("MatMul", x, floats(seed, 4, 4, scale=0.5)) for seed in (1, 2))
    if positive:
        first, second = m.node("Add", first, 4.0), m.node("Add", second, 4.0)
    result = m.node(op, first, *(second if isinstance(other, str) else other for other in others), **attributes)
    if op in ("Less", "ArgMax"):
        result = m.node("Cast", result, to=1)
    column = m.node("Transpose", result)
    return m.finish(m.node("Concat", m.node("MatMul", column, floats(5, 3, 3)), column, axis=0)), {"x": floats(4, 3, 4)}


STEPS = [
    *(((op,), {}) for op in ("Abs", "Neg", "Relu", "Floor", "Exp", "Erf", "Tanh", "Sigmoid", "Sin", "Cos", "Softmax")),
    *(((op, "y"), {}) for op in ("Add", "Sub", "Mul", "Max", "Min", "Less")),
    *((step, {"positive": True}) for step in [("Sqrt",), ("Log",), ("Div", "y"), ("Pow", "y"), ("Pow", -2.0)]),
    (("Pow", 0.3), {"positive": True}),
    (("Pow", 3.0), {}),
    (("CumSum", 1), {}),
    (("ReduceMax", [1]), {}),
    (("ReduceMean", [1]), {}),
    (("Gather", [0, 0, 3, -4]), {"axis": 1}),
    (("Slice", [3], [0], [1], [-2]), {}),
    (("Concat", "y"), {"axis": 1}),
    (("Where",), None),
    (("LayerNormalization", [1.0, 2.0, 3.0, 4.0]), {}),
]


def selecting():
    m = ModelBuilder()
    x = m.input("x", [3, 4])
    a, b = (m.node("MatMul", x, floats(seed, 4, 4, scale=0.5)) for seed in (1, 2))
    return m.finish(m.node("Where", m.node("Less", a, 0.1), a, b)), {"x": floats(4, 3, 4)}


@pytest.mark.parametrize(("step", "options"), STEPS, ids=lambda value: str(value))
def test_remainders_hold_for_large_perturbations(step, options):
    """At the corners of a wide box of inputs, second-order terms are far above rounding."""
    case = Case(*(selecting() if options is None else between_products(*step, **options)))
    corners = np.array(list(itertools.product([-1.0, 1.0], repeat=4)))
    signs = [*(np.tile(corner, (3, 1)) for corner in corners), *np.random.default_rng(0).choice([-1, 1], (24, 3, 4))]
    assert (case.worst(PORTABLE) <= case.bound()).all()
    for radius in (1e-3, 0.06):
        bound = case.bound(uncertainty={"x": np.array(radius)})
        errors = [case.error(Member(exact=True), {"x": case.feeds["x"] + radius * sign}) for sign in signs]
        assert np.isfinite(bound).all()
        assert (np.max(errors, axis=0) <= bound).all()
        assert step[0] in ("Floor", "Less") or (np.max(errors, axis=0) > 0.6 * bound).any()


def test_a_whole_block_is_bounded_tightly_under_uncertain_inputs():
    case, radius = Case(*transformer(1)), 2e-3
    bound = case.bound(uncertainty={"x": np.array(radius)})
    for element in range(0, bound.size, 5):
        seed = (np.arange(bound.size) == element).reshape(bound.shape) * 1.0
        slope = gradients(case.program, case.feeds, case.output, seed)[case.program.inputs["x"]]
        errors = [case.error(Member(), {"x": case.feeds["x"] + sign * radius * np.sign(slope)}) for sign in (1, -1)]
        assert (np.maximum(*errors) <= bound).all()
        assert np.maximum(*errors).flat[element] > 0.6 * bound.flat[element]


@pytest.mark.parametrize("operands", ["tf32", "bfloat16"])
def test_a_half_product_may_skip_its_roundings_and_truncate_its_operands(operands):
    """The first weight rounds up to 1 + 2^-10 in float16, but is truncated to 1, and then the sum is 0."""
    weights = np.float32([[1 + 2.0**-10 - 2.0**-23], [-1]])
    case = Case(*single_node("MatMul", Fed(np.float32([[1, 1]])), weights), Arithmetic(FLOAT16))
    assert 9e-4 < case.real <= case.bound(replace(PORTABLE, operands=operands))


def test_the_worst_order_of_a_sum_meets_its_bound():
    terms = np.array([[1.0] + [2.0**-24] * 99], np.float32)
    case = Case(*single_node("ReduceSum", Fed(terms)))
    assert 0.99 < (case.error(Member()) / case.bound()).item() <= 1
    assert case.bound(SHALLOW).item() < 8 * 2.0**-24


def test_a_bias_may_start_the_sum():
    terms, bias = np.full((1, 64), 2.0**-24, np.float32), np.ones(1, np.float32)
    case = Case(*single_node("Gemm", Fed(terms), np.ones((64, 1), np.float32), bias))
    assert case.bound().item() >= terms.sum()


def test_flushing_is_covered_only_if_the_profile_allows_it():
    case = Case(*single_node("Mul", Fed(np.array([1e-39], np.float32)), 1e30))
    assert 0 < case.error(Member()).item() <= case.bound().item()
    assert case.bound(replace(PORTABLE, flush=False)).item() < 1e-15


def test_a_one_pass_variance_is_covered_only_if_the_profile_allows_it():
    x = floats(0, 16, 8) + np.float32(100)
    case = Case(*single_node("LayerNormalization", Fed(x), np.ones(8, np.float32), epsilon=1e-5))
    mean = x.mean(-1, keepdims=True)
    result = (x - mean) / np.sqrt((x * x).mean(-1, keepdims=True) - mean * mean + np.float32(1e-5))
    error = np.abs(result - case.real)
    assert (error > case.bound()).any()
    assert (error <= case.bound(replace(PORTABLE, variance="one-pass"))).all()
    assert np.isfinite(case.bound(replace(PORTABLE, variance="one-pass"))).all()


def test_an_online_softmax_is_covered_only_if_the_profile_allows_it():
    scores = np.arange(64, dtype=np.float32)[None] / 1024
    case = Case(*single_node("Softmax", Fed(scores)))
    weights = np.ones(64)
    for at in range(1, 64):
        weights[:at] *= np.exp(-1 / 1024) + 3.99 * 2.0**-24
    error = np.abs(weights / weights.sum() - case.real)
    assert (error > case.bound(SHALLOW)).any()
    assert (error <= case.bound(replace(SHALLOW, online_softmax=True))).all()


@pytest.mark.parametrize(
    ("op", "operands"),
    [
        ("ReduceSum", [[3e38, -3e38, 3e38, -3e38]]),
        ("Div", [[1e-30], [1e-39]]),
        ("Exp", [[88.72283935546875]]),
        ("Log", [[1e-40]]),
        ("Sqrt", [[-1.0]]),
        ("Mul", [[1.0], [-np.inf]]),
        ("Softmax", [[3e38, -3e38]]),
        ("Softmax", [[-np.inf, -np.inf]]),
    ],
)
def test_a_fault_in_any_member_is_never_ruled_out(op, operands):
    found = Case(*single_node(op, *(Fed(np.array(x, np.float32)) for x in operands))).bounds()
    assert found.diverges_at[0].node == "it"
    assert np.isinf(found.errors["it"]).all()


def test_inputs_in_a_stack_do_not_affect_each_other():
    case = Case(*transformer(1))
    stacked = Stacked.of([{"x": case.feeds["x"] * np.float32(1e30)}, case.feeds])
    with computing(2):
        found = linearise(case.prepared.stacked(2), stacked, PORTABLE, Effort(jobs=2))
    assert [source is None for source in found.diverges_at] == [False, True]
    np.testing.assert_allclose(found.errors[case.output][1], case.bound(), rtol=1e-4)


def test_without_back_substitution_bounds_hold_but_are_far_looser(monkeypatch):
    case = Case(*transformer(2))
    tight = case.bound()
    with computing(1):
        added = linearise(case.prepared.stacked(1), case.stacked, PORTABLE, Effort(jobs=1), substitute=False)
    assert (added.errors[case.output][0] > 20 * tight).all()
    monkeypatch.setattr(tightening, "WORK_LIMIT", 0)
    assert not case.bounds().affordable
    assert (case.bound() > 20 * tight).all()


def test_a_spelled_out_variance_may_be_one_pass_too():
    m = ModelBuilder()
    x = m.input("x", [2, 8])
    square = m.node("Pow", m.node("Sub", x, m.node("ReduceMean", x, [-1])), 2.0)
    case = Case(m.finish(m.node("ReduceMean", square, [-1])), {"x": floats(0, 2, 8) + np.float32(100)})
    assert (case.bound(replace(PORTABLE, variance="one-pass")) > np.maximum(2.0**-24 * 100**2, 10 * case.bound())).all()


def test_empty_tensors_pass_through():
    m = ModelBuilder()
    x = m.node("Exp", m.input("x", [2, 3]))
    nothing = m.node("Tanh", m.node("Slice", x, [0], [0], [1]))
    case = Case(m.finish(m.node("ReduceSum", m.node("Concat", nothing, x, axis=1), [1])), {"x": floats(0, 2, 3)})
    assert 0 < case.bound().min() <= case.bound().max() < 1e-5


def test_products_of_errors_count():
    case = Case(*single_node("MatMul", Fed(np.zeros((1, 4), np.float32)), Fed(np.zeros((4, 1), np.float32))))
    assert 1 <= case.bound(uncertainty={"x0": np.array(0.5), "x1": np.array(0.5)}).item() < 1.001
