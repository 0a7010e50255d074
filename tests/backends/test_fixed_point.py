"""The backend in fixed point against the real one, which has far more bits, with every size taken to be large."""

from contextlib import suppress

import numpy as np
import pytest

import nnbounds
from nnbounds.api.model import workspace_of
from nnbounds.arith.balls import algebra
from nnbounds.arith.fixed.ellipsoids import Ellipsoids
from nnbounds.arith.fixed.tensor import Fixed
from nnbounds.arith.kinds import FINITE, UNKNOWN
from nnbounds.arith.native import computing
from nnbounds.backends import fixed_point
from nnbounds.backends.chaining import ChainBroken, chaining
from nnbounds.backends.real import enclosed, real_rules
from nnbounds.engine import prepared, refine
from nnbounds.ir.evaluate import evaluate
from nnbounds.semantics.formats import Arithmetic
from tests import random_programs
from tests.onnx_models import ModelBuilder


@pytest.fixture(autouse=True)
def for_any_size(monkeypatch):
    monkeypatch.setattr(fixed_point, "LEAST_ELEMENTS", 1)
    monkeypatch.setattr(prepared, "_FIXED_POINT_WORK", 0)


def each_step(program, rules, feeds):
    values = {}
    with computing(1):
        evaluate(program, rules, feeds, lambda binding, operands, value: values.update({binding.var: value}))
    return values


def drawn_program(seed):
    drawn = random_programs.program(seed)
    shapes = {name: x.shape for name, x in drawn.feeds.items()}
    return workspace_of(nnbounds.load(drawn.proto)).prepare(shapes, Arithmetic()).program, drawn.feeds


def assert_meets(value, narrow, seed):
    truth = enclosed(narrow)
    assert np.isin(truth.kinds, (FINITE, UNKNOWN)).all(), seed
    gap = algebra.sub(value.as_balls(), truth.balls, 40).bounds()
    assert ((gap.lower <= 0) & (gap.upper >= 0) | (truth.kinds == UNKNOWN)).all(), seed


def test_every_step_of_random_programs_meets_the_real_backends_ball():
    met = 0
    for seed in range(40):
        program, feeds = drawn_program(seed)
        narrow = each_step(program, real_rules(lambda binding: 12), feeds)
        for var, value in each_step(program, fixed_point.fixed_point_rules(70), feeds).items():
            if isinstance(value, Fixed):
                assert_meets(value, narrow[var], seed)
                met += 1
    assert met > 200


def test_the_outputs_of_chained_random_programs_meet_the_real_backends_balls():
    met = 0
    for seed in range(40):
        program, feeds = drawn_program(seed)
        with computing(1), suppress(ChainBroken):
            outputs = evaluate(program, fixed_point.fixed_point_rules(70, chaining(program)), feeds)
            for name, truth in evaluate(program, real_rules(lambda binding: 12), feeds).items():
                if isinstance(outputs[name], Fixed):
                    assert_meets(outputs[name], truth, seed)
                    met += 1
    assert met > 15


def test_a_softmax_whose_exponentials_are_shown_subtracts_the_true_maximum():
    m, feeds = ModelBuilder(), {"x": np.float32([[1, 2, 4, 5]])}
    model = nnbounds.load(m.finish(m.node("Softmax", m.node("Div", m.input("x", [1, 4]), 3.0))))
    program = workspace_of(model).prepare({"x": (1, 4)}, Arithmetic()).program
    (powers,) = (step.var for step in program.bindings if step.op == "exp")
    found = each_step(program, fixed_point.fixed_point_rules(70, chaining(program, {powers})), feeds)
    assert_meets(found[powers], each_step(program, real_rules(lambda binding: 12), feeds)[powers], 0)


READERS = {
    "subtracted": lambda m, y, other: m.node("Sub", other, y),
    "scaled by rows": lambda m, y, other: m.node("Mul", y, np.float32([[1], [50], [3]])),
    "in other rows": lambda m, y, other: m.node("Reshape", m.node("Reshape", y, np.array([6, 8])), np.array([3, 16])),
}
"""Linear steps on a norm's result, which the rules for ellipsoids must leave to those for radii."""


def normed(change):
    """A product, a norm that is written out, and a product. Only `change` tells it from LayerNormalization."""
    m, rng = ModelBuilder(13), np.random.default_rng(0)
    start = m.node("Div", m.input("x", [3, 16]), 3.0)
    x = m.node("Add", m.node("MatMul", start, np.float32(rng.normal(0, 0.5, (16, 16)))), start)

    def mean(x, axis=-1):
        return m.node("ReduceMean", x, axes=[axis])

    centre = mean(start if change == "another mean" else x, 0 if change == "columns" else -1)
    if change == "sum over 15":
        centre = m.node("Div", m.node("ReduceSum", x, np.array([-1])), 15.0)
    if change == "maximum over 16":
        centre = m.node("Div", m.node("ReduceMax", x, axes=[-1]), 16.0)
    d = m.node("Sub", x, centre)
    squares = m.node("Pow", d, 4.0 if change == "fourth power" else 2.0)
    variance = m.node("Div", m.node("ReduceSum", squares, np.array([-1])), 15.0 if change == "unbiased" else 16.0)
    epsilon = {"negative epsilon": -1e-3, "epsilon for each row": np.float32([[1], [2], [3]])}.get(change, 1e-3)
    epsilon = m.node("Cast", np.array(2**53 + 1), to=1) if change == "epsilon that no float holds" else epsilon
    root = m.node("Sqrt", m.node("Max" if change == "floor" else "Add", variance, epsilon))
    root = m.node("Add", root, 0.5) if change == "epsilon outside" else root
    numerator = {"reciprocal": 1.0, "doubled": 2.0}.get(change)
    y = m.node("Mul", d, m.node("Div", numerator, root)) if numerator else m.node("Div", d, root)
    y = m.node("Add", m.node("Mul", y, np.float32(rng.normal(0, 1, 16))), 0.25)
    z = m.node("MatMul", y, np.float32(rng.normal(0, 0.5, (16, 16))))
    y = READERS[change](m, y, start) if change in READERS else y
    shared = {"shared d": d, "shared root": root} | dict.fromkeys(("shared result", *READERS), y)
    return m.finish(m.node("Mul", z, shared.get(change, 1.0)))


CENTRED = {change: [True] for change in ("none", "reciprocal", "shared result", *READERS)}
CENTRED |= {change: [False] for change in ("another mean", "columns", "shared d", "sum over 15", "maximum over 16")}
NO_NORM = "fourth power", "unbiased", "negative epsilon", "epsilon outside", "doubled", "shared root"
NO_NORM += "floor", "epsilon for each row", "epsilon that no float holds"


@pytest.mark.parametrize("change", [*CENTRED, *NO_NORM])
def test_only_a_true_norm_is_done_whole(change):
    feeds = {"x": np.float32(np.random.default_rng(1).normal(0, 1, (3, 16)))}
    program = workspace_of(nnbounds.load(normed(change))).prepare({"x": (3, 16)}, Arithmetic()).program
    chains, (output,) = chaining(program), program.outputs.values()
    values = each_step(program, fixed_point.fixed_point_rules(70, chains), feeds)
    assert [norm.centred for norm in chains.norms.values()] == CENTRED.get(change, [])
    assert all(isinstance(values[var], Ellipsoids) for var in chains.norms)
    assert values[output].doubt < -55
    assert_meets(values[output], each_step(program, real_rules(lambda binding: 12), feeds)[output], change)


def block(mask, depth=2):
    """Attention, a norm and a GELU, with weights large enough to count as constants."""
    m, rng = ModelBuilder(20), np.random.default_rng(0)
    x = m.input("x", [1, "length", 16])

    def linear(x):
        return m.node("MatMul", x, np.float32(rng.normal(0, 0.5, (16, 16))))

    for _ in range(depth):
        scores = m.node("MatMul", linear(x), m.node("Transpose", linear(x), perm=[0, 2, 1]))
        weights = m.node("Softmax", m.node("Add", scores, np.float32([0, 0, 0, 0, mask])))
        x = m.node("LayerNormalization", m.node("Add", x, m.node("MatMul", weights, x)), np.ones(16, np.float32))
        x = m.node("Gelu", linear(x))
    return m.finish(x)


def runs_of(monkeypatch):
    """For each real run, its number of inputs and whether it was in fixed point."""
    runs, run_real = [], refine.run_real
    monkeypatch.setattr(refine, "run_real", lambda *args: runs.append((args[1].count, args[-1])) or run_real(*args))
    return runs


@pytest.mark.parametrize("mask", [0, np.finfo(np.float32).min, -np.inf])
def test_fixed_point_alone_gives_the_real_backends_certificate(mask, monkeypatch):
    inputs, runs = np.float32(np.random.default_rng(1).normal(0, 1, (3, 5, 16))), runs_of(monkeypatch)
    quick = nnbounds.certify(block(mask), inputs, atol=1e-3, jobs=1)
    assert quick.tight
    assert runs == [(3, True)]
    monkeypatch.setattr(prepared, "_FIXED_POINT_WORK", 2**60)
    assert quick.to_json() == nnbounds.certify(block(mask), inputs, atol=1e-3, jobs=1).to_json()


def test_what_fixed_point_leaves_open_goes_to_the_real_backend(monkeypatch):
    """The second input is tiny beside the first, and the third has an exact tie."""
    m = ModelBuilder()
    model = m.finish(m.node("MatMul", m.node("Div", m.input("x", [1, 16]), 4.0), np.eye(16, dtype=np.float32)))
    inputs, runs = np.float32([np.arange(16) * 1e30, np.arange(16) * 1e-30, np.ones(16)]), runs_of(monkeypatch)
    certificate = nnbounds.certify(model, inputs, jobs=1)
    assert [(one.tight, one.argmax_stable) for one in certificate.inputs] == [(True, True)] * 3
    assert (runs[0], runs[-1][1]) == ((3, True), False)


def test_a_chain_that_breaks_is_run_again_step_by_step(monkeypatch):
    """The root is left to the division, and has no real value."""
    m = ModelBuilder()
    x = m.node("MatMul", m.input("x", [1, 16]), np.eye(16, dtype=np.float32))
    model, inputs = m.finish(m.node("Div", x, m.node("Sqrt", x))), np.float32([np.arange(16) - 0.5])
    given_up, give_up = [], refine.give_up_chains
    monkeypatch.setattr(refine, "give_up_chains", lambda program: given_up.append(give_up(program)))
    quick = nnbounds.certify(model, inputs, jobs=1)
    assert given_up
    monkeypatch.setattr(prepared, "_FIXED_POINT_WORK", 2**60)
    assert quick.to_json() == nnbounds.certify(model, inputs, jobs=1).to_json()


def test_a_run_that_has_lost_its_bits_stops_and_starts_again_with_more(monkeypatch):
    """Each product undoes the one before, so they lose far more than their length suggests."""
    m = ModelBuilder()
    x = m.node("Div", m.input("x", [1, 2]), 3.0)
    for _ in range(8):
        x = m.node("MatMul", m.node("MatMul", x, np.float32([[1, 4096], [0, 1]])), np.float32([[1, -4096], [0, 1]]))
        x = m.node("MatMul", x, np.float32([[0, 1], [1, 0]]))
    runs = runs_of(monkeypatch)
    assert nnbounds.certify(m.finish(x), np.float32([[1, 2]]), format="float64", jobs=1).tight
    assert len(runs) > 1
    assert all(in_fixed_point for _, in_fixed_point in runs)
