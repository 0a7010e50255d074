"""Regions on which one term of a rule is worth several floats. The engine's range passes, and no narrower one does.

The checker's rules are proved by lemmas, and the engine's are not. Many of these terms are for worst cases that no
member reaches all at once, so each side is held to the other.
"""

import numpy as np
import pytest
from onnx import TensorProto

import nnbounds
from nnbounds.semantics.profiles import PORTABLE, Profile
from tests.onnx_models import ModelBuilder
from tests.proof.test_region_checking import ranges_hold, with_step
from tests.region_models import spelled_norm, spelled_softmax
from tests.worst_members import FUNCTION_PROFILES, KEEPING, TRUNCATING, with_functions


def unary(op):
    return lambda m, x: m.node(op, x)


def cancelling(count, bias=None):
    def build(m, x):
        product = m.node("MatMul", x, np.resize(np.float32([1, -1]), (count, 1)))
        return product if bias is None else m.node("Add", product, bias)

    return build


def norm(m, x, inverse=False):
    return spelled_norm(m, x, centre=False, epsilon=2.0**-6, inverse=inverse)


def scaled_norm(scale, casts=0):
    def build(m, x):
        x = m.node("Mul", norm(m, x), scale)
        for to in [TensorProto.DOUBLE, TensorProto.FLOAT] * casts:
            x = m.node("Cast", x, to=to)
        return m.node("MatMul", x, np.ones((4, 1), np.float32))

    return build


def floored_softmax(m, x):
    weights = m.node("Exp", m.node("Sub", x, m.node("ReduceMax", x, [-1])))
    return m.node("Div", weights, m.node("Add", m.node("ReduceSum", weights, [-1]), 0.0))


ONLINE = Profile("online", online_softmax=True)
HALF = {"format": "float16", "accumulate": "float16"}
COARSE = {"dims": {"rows": (1, 2)}}
CASES = {
    **{f"a function of 0, {n}": (unary("Tanh"), 1, (0, 0), p, "tanh", HALF) for n, p in enumerate(FUNCTION_PROFILES)},
    "a function's ulps": (unary("Exp"), 1, (2.0**-7, 2.0**-7), with_functions(20), "exp", HALF),
    "a wave": (unary("Sin"), 1, (0, 0.5), PORTABLE, "sin", HALF),
    "a subnormal reciprocal": (lambda m, x: m.node("Div", x, 61024.0), 1, (6e4, 6e4), KEEPING, "div", HALF),
    "a flushed input": (lambda m, x: m.node("Mul", x, 2.0**100), 1, (2.0**-130,) * 2, PORTABLE, "mul", {}),
    "running sums": (lambda m, x: m.node("CumSum", x, 1), 4, (1, 1), PORTABLE, "cumsum", HALF),
    "narrowed operands": (cancelling(2), 2, (1 + 2.0**-20,) * 2, Profile("short", operands="tf32"), "matmul", {}),
    "a sum": (cancelling(2), 2, (1, 1), KEEPING, "matmul", HALF),
    "a truncating sum": (cancelling(2), 2, (1, 1), TRUNCATING, "matmul", HALF),
    "a long sum": (cancelling(200), 200, (1, 1), PORTABLE, "matmul", HALF),
    "a long sum of zeros": (cancelling(200), 200, (0, 0), PORTABLE, "matmul", HALF),
    "a sum with a bias": (cancelling(2, 5.0), 2, (1, 1), KEEPING, "matmul", HALF),
    "a softmax": (spelled_softmax, 64, (-9, 9), PORTABLE, "sum", HALF),
    "a softmax with a floor": (floored_softmax, 4, (-9, 9), KEEPING, "sum", HALF),
    "an online softmax": (spelled_softmax, 8, (-9, 9), ONLINE, "sum", HALF),
    "a norm": (norm, 4, (-9, 9), PORTABLE, "div", HALF),
    "a norm by a reciprocal": (lambda m, x: norm(m, x, True), 4, (-9, 9), KEEPING, "mul", HALF),
    "a norm's casts": (scaled_norm(1.0, 8), 4, (-9, 9), PORTABLE, "matmul", HALF | COARSE),
    "a norm that underflows": (scaled_norm(2.0**-14, 2), 4, (-9, 9), PORTABLE, "matmul", HALF | COARSE),
    "a narrowed norm": (scaled_norm(2.0**-12), 4, (-9, 9), Profile("short", operands="float16"), "matmul", COARSE),
}
"""The model, the length and range of its input's rows, a profile, the primitive to narrow, and options."""


@pytest.mark.parametrize("name", CASES)
def test_a_range_passes_and_one_that_is_two_floats_narrower_does_not(name):
    build, length, ends, profile, op, options = CASES[name]
    m = ModelBuilder()
    model = m.finish(build(m, m.input("x", ["rows" if "dims" in options else 1, length])))
    certificate = nnbounds.certify(model, ranges={"x": ends}, profile=profile, budget=0, **options)
    assert ranges_hold(certificate, model)
    steps = certificate.proofs[0].steps
    at = max(at for at, step in enumerate(steps) if step.op == op)
    dtype = np.dtype(options.get("format", "float32"))
    for end, inward in (("lower", np.inf), ("upper", -np.inf)):
        moved = np.nextafter(np.nextafter(getattr(steps[at], end).astype(dtype), inward), inward)
        assert not ranges_hold(with_step(certificate, at, **{end: moved.astype(np.float64)}), model), end
    for at, step in enumerate(steps):
        assert not step.radius or not ranges_hold(with_step(certificate, at, radius=step.radius * (1 - 1e-12)), model)


def test_an_exponential_under_every_float_is_not_zero():
    m = ModelBuilder()
    model = m.finish(m.node("Exp", m.input("x", [1], np.float64)))
    certificate = nnbounds.certify(model, ranges={"x": (-1001, -1000)}, budget=0)
    assert ranges_hold(certificate, model)
    assert not ranges_hold(with_step(certificate, 0, upper=np.zeros(1)), model)
