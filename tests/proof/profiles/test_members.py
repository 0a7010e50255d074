"""The checker's ranges hold hostile members, and it gives up wherever a member may fault."""

import numpy as np
import pytest
from onnx import TensorProto

import nnbounds
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.replay import replay
from nnbounds.proof.common.sources import Sources
from nnbounds.proof.common.subject import open_subject
from nnbounds.proof.profiles.forms import NoAffineForm
from nnbounds.proof.profiles.members import Members
from nnbounds.semantics.profiles import GPU, PORTABLE, Profile
from tests.onnx_models import ModelBuilder
from tests.profile_members import Member, hostile_members

WEIGHTS = np.random.default_rng(0).normal(size=(4, 4)).astype(np.float32) / 2
X = np.random.default_rng(1).normal(size=(4, 4)).astype(np.float32)
CAUSAL = np.tril(np.ones((4, 4), bool))
LOWEST = np.where(CAUSAL, 0, np.finfo(np.float32).min).astype(np.float32)


def lowered(build, x, **options):
    m = ModelBuilder(20)
    model = m.finish(m.node("Identity", build(m, m.input("x", x.shape)), name="y"))
    certificate = nnbounds.certify(model, [{"x": x}], jobs=1, **options)
    return open_subject(certificate, Sources(model)).cases[0].programs.float


def ends(program, x, profile=PORTABLE):
    return Members(program, profile, Deadline()).ends({"x": x})["y"]


def unary(op):
    return lambda m, x: m.node(op, x)


def positive(m, x):
    return m.node("Add", m.node("Mul", x, x), 0.5)


def near_zero(m, x):
    return m.node("Sub", x, X @ WEIGHTS)


STEPS = {
    **{op: unary(op) for op in ("Exp", "Erf", "Tanh", "Sigmoid", "Sin", "Cos", "Neg", "Gelu", "Softmax", "LogSoftmax")},
    "sqrt": lambda m, x: m.node("Sqrt", positive(m, x)),
    "log": lambda m, x: m.node("Log", positive(m, x)),
    "div": lambda m, x: m.node("Div", x, positive(m, x)),
    "pow": lambda m, x: m.node("Pow", positive(m, x), [3.0, -2.0, 0.75, 0.0]),
    "relu at its kink": lambda m, x: m.node("Relu", near_zero(m, x)),
    "abs at its kink": lambda m, x: m.node("Abs", near_zero(m, x)),
    "min at its kink": lambda m, x: m.node("Min", x, X @ WEIGHTS),
    "a square of errors": lambda m, x: m.node("Mul", *[m.node("Mul", near_zero(m, x), 1e3)] * 2),
    "a product of errors": lambda m, x: m.node("MatMul", *[m.node("Mul", near_zero(m, x), 1e3)] * 2),
    "a maximum of errors": lambda m, x: m.node("ReduceMax", m.node("Slice", near_zero(m, x), [0], [3], [1]), [1]),
    "cumsum": lambda m, x: m.node("CumSum", m.node("Concat", x, WEIGHTS, axis=1), 1),
    "norm": lambda m, x: m.node("LayerNormalization", x, WEIGHTS[0], WEIGHTS[1]),
    "selected mask": lambda m, x: m.node("Softmax", m.node("Where", CAUSAL, x, -np.inf)),
    "added mask": lambda m, x: m.node("Softmax", m.node("Add", m.node("Div", x, 2.0), LOWEST)),
    "decision": lambda m, x: m.node("Where", m.node("Less", x, 9.0), m.node("Transpose", x), x),
}


@pytest.mark.parametrize("name", STEPS)
def test_hostile_members_stay_in_range_and_come_near_its_ends(name):
    for format, profile in (("float32", PORTABLE), ("float16", PORTABLE), ("float32", Profile("t", truncate=True))):
        program = lowered(lambda m, x: STEPS[name](m, m.node("MatMul", x, WEIGHTS)), X, format=format)
        lower, upper = ends(program, X, profile)
        runs = [member.run(program, {"x": X})["y"] for member in hostile_members(profile, program, {"x": X}, "y", 2)]
        runs = np.array([*runs, Member(exact=True).run(program, {"x": X})["y"], replay(program, {"x": X})["y"]])
        assert ((lower <= runs) & (runs <= upper)).all()
        assert (upper - lower).max() < 1000 * np.ptp(runs, axis=0).max()


@pytest.mark.parametrize("profile", [PORTABLE, Profile("divides", reciprocal=False)])
def test_a_quotient_comes_near_its_allowance_and_stays_within_it(profile):
    x, y = np.random.default_rng(0).uniform(1, 2, (2, 2000)).astype(np.float32)
    program = lowered(lambda m, x: m.node("Div", x, y), x)
    lower, upper = ends(program, x, profile)
    run = x * (1 / y) if profile.reciprocal else x / y
    assert 0.7 < (np.abs(2 * run - (lower + upper)) / (upper - lower)).max() <= 1


def test_narrowed_operands_stay_in_range():
    program = lowered(lambda m, x: m.node("MatMul", x, WEIGHTS), X)
    run = Member(GPU).run(program, {"x": X})["y"]
    for profile, holds in ((GPU, True), (PORTABLE, False)):
        lower, upper = ends(program, X, profile)
        assert ((lower <= run) & (run <= upper)).all() == holds


@pytest.mark.parametrize("shape", [(64,), (1, 64)])
def test_a_bias_may_absorb_every_term(shape):
    x = np.ones(shape, np.float32)
    program = lowered(lambda m, x: m.node("Add", m.node("MatMul", x, m.node("Transpose", x)), 2.0**24), x)
    assert ends(program, x)[0].item() <= 2**24


def test_a_product_that_may_be_summed_twice_is_declined():
    def build(m, x):
        product = m.node("MatMul", x, WEIGHTS)
        return m.node("Sub", m.node("Add", product, 2.0**24), product)

    with pytest.raises(NoAffineForm, match="also read elsewhere"):
        ends(lowered(build, X), X)


def test_a_subnormal_may_be_flushed():
    x = np.array([2.0**-130], np.float32)
    program = lowered(lambda m, x: m.node("Mul", x, 2.0**120), x)
    assert ends(program, x)[0] <= 0 < ends(program, x, Profile("kept", flush=False))[0]


DOUBTS = {
    "a sum that overflows in another order": (lambda m, x: m.node("ReduceSum", x), [3e38, -3e38, 3e38]),
    "a reciprocal that overflows": (lambda m, x: m.node("Div", x, x), [2.0**-130]),
    "a sine that may pass 1": (lambda m, x: m.node("Sqrt", m.node("Sub", 1.0, m.node("Sin", x))), [1.5707]),
    "a comparison that may go either way": (lambda m, x: m.node("Less", m.node("Exp", x), 1.0), [0]),
    "a floor that may go either way": (lambda m, x: m.node("Floor", m.node("Exp", x)), [0]),
    "a comparison with NaN": (lambda m, x: m.node("Less", x, np.nan), [0]),
    "an infinite input": (lambda m, x: m.node("Softmax", x), [0, -np.inf]),
    "a mask with no softmax": (lambda m, x: m.node("Add", x, -np.inf), [0]),
    "a row of masks": (lambda m, x: m.node("Softmax", m.node("Add", x, -np.inf)), [0, 1]),
    "a mask made an integer": (lambda m, x: m.node("Cast", m.node("Min", x, -np.inf), to=TensorProto.INT64), [0]),
}


@pytest.mark.parametrize("name", DOUBTS)
def test_a_doubt_gives_no_range(name):
    x = np.array(DOUBTS[name][1], np.float32)
    with pytest.raises(NoAffineForm):
        ends(lowered(DOUBTS[name][0], x), x, Profile("kept", flush=False))


@pytest.mark.parametrize("profile", [GPU, Profile("one", variance="one-pass")])
def test_an_online_softmax_and_a_one_pass_variance_widen_the_range(profile):
    program = lowered(lambda m, x: m.node("Softmax", STEPS["norm"](m, x)), X)
    (lower, upper), (plain_lower, plain_upper) = ends(program, X, profile), ends(program, X)
    assert (lower < plain_lower).all() and (plain_upper < upper).all() and (upper - lower).max() < 1e-3
