"""The float program and the real program of a theorem may differ."""

import math
from dataclasses import replace

import numpy as np
import pytest

import nnbounds
from nnbounds.backends.rounded import ROUNDED
from nnbounds.ir.builder import Builder
from nnbounds.ir.evaluate import evaluate
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.sources import Sources
from nnbounds.proof.common.subject import open_subject
from nnbounds.proof.coq import checker, exporter
from nnbounds.semantics.order import Order
from tests.onnx_models import ModelBuilder

F32 = np.dtype(np.float32)
WEIGHTS = np.random.default_rng(0).uniform(-0.1, 0.1, (12, 2)).astype(F32)
INPUTS = {"x": np.random.default_rng(1).uniform(-1, 1, (3, 12)).astype(F32)}


def layer(dtype=F32):
    m = ModelBuilder()
    return m.finish(m.node("Exp", m.node("MatMul", m.input("x", ["batch", 12], dtype), WEIGHTS.astype(dtype))))


@pytest.fixture(scope="module")
def subject():
    return open_subject(nnbounds.certify(layer(), INPUTS, jobs=1), Sources(layer()))


def with_float_side(case, program, bound):
    return replace(case, programs=replace(case.programs, float=program), result=bounded(case.result, bound))


def bounded(result, bound):
    return replace(result, max_error=bound, output_errors=dict.fromkeys(result.output_errors, bound), tight=False)


def outcomes(cases):
    return [(finding.outcome, finding.claim) for finding in checker.check(cases, Deadline())]


def true_outputs(case):
    return np.exp(case.real_feeds["x"].astype(np.float64) @ WEIGHTS.astype(np.float64))


def by_polynomial(output, order):
    """The layer as a runtime might compute it: a sum in parts, and Horner's rule for a cubic."""
    b = Builder()
    x = b.bind("matmul", b.input("x", F32, (1, 12)), b.constant(WEIGHTS), order=order)
    y = b.constant([[1 / 6]], F32)
    for k in (2, 1, 0):
        y = b.bind("fma", y, x, b.constant([[1 / math.factorial(k)]], F32))
    return b.finish({output: y})


@pytest.mark.slow
def test_a_runtimes_own_arithmetic_is_held_against_the_real_meaning_of_the_model(one_coq, subject):
    (output,), cases = subject.cases[0].programs.real.outputs, []
    program = by_polynomial(output, Order(block=8, lanes=(4,)))
    for case in subject.cases:
        error = np.abs(evaluate(program, ROUNDED, case.float_feeds)[output] - true_outputs(case)).max()
        cases += [with_float_side(case, program, error * factor) for factor in (1.001, 0.999)]
    assert outcomes(cases) == [("confirmed", None), ("rejected", "output_errors")] * 3


@pytest.mark.slow
def test_a_float_side_may_be_constants_that_differ_for_each_input(one_coq, subject):
    cases = []
    for case, error in zip(subject.cases, (0, 1e-3, np.nan), strict=True):
        b, (output,) = Builder(), case.programs.real.outputs
        recorded = b.finish({output: b.constant(true_outputs(case) + error, F32)})
        cases.append(with_float_side(case, recorded, 2e-7))
    assert outcomes(cases) == [("confirmed", None), ("rejected", "output_errors"), ("rejected", "verdict")]


def test_a_program_or_a_weight_that_both_sides_have_is_written_once(subject):
    def exported(cases):
        files = {x.file: x.text for x in exporter.obligations(subject, cases)}
        return files["Network.v"].count(": program"), files["Weights.v"].count(float(WEIGHTS[0, 0]).hex()[:9])

    (output,) = subject.cases[0].programs.real.outputs
    program = by_polynomial(output, Order())
    assert exported(subject.cases) == (1, 1)
    assert exported([with_float_side(case, program, 1.0) for case in subject.cases]) == (2, 1)


@pytest.fixture(scope="module")
def halved():
    """A float16 model, which rounds the inputs of its float32 reference."""
    return nnbounds.certify(layer(np.float16), INPUTS, reference=layer(), labels=np.array([0, 1, 1]), jobs=1)


def too_tight(certificate):
    first, *others = certificate.inputs
    return replace(certificate, inputs=(bounded(first, first.max_error * 0.98), *others), tight=False)


@pytest.mark.slow
def test_a_certificate_with_a_reference_is_proved_and_a_false_bound_is_refuted(one_coq, halved):
    files = {"model": layer(np.float16), "reference": layer(), "jobs": 1}
    result = nnbounds.check(halved, "coq", **files)
    assert (result.status, result.checkers) == ("proved", ("coq",))
    result = nnbounds.check(too_tight(halved), "coq", **files)
    assert (result.status, result.reason) == ("refuted", "input 0: Coq proves the claim in output_errors false")


@pytest.mark.slow
def test_an_export_with_a_reference_builds_and_fails_with_a_false_bound(make, tmp_path, halved):
    for name, certificate in {"true": halved, "false": too_tight(halved)}.items():
        nnbounds.export(certificate, tmp_path / name, "coq", model=layer(np.float16), reference=layer())
    built = make(tmp_path / "true")
    assert built.returncode == 0, built.stderr
    assert "A claim about input 0" in " ".join(make(tmp_path / "false").stderr.split())


@pytest.mark.slow
def test_every_member_of_a_profile_is_held_against_the_real_side(one_coq):
    """Coq's bound has the cubic's own error in it."""
    certificate = nnbounds.certify(layer(), INPUTS, profile="portable", jobs=1)
    case = open_subject(certificate, Sources(layer())).cases[0]
    (output,) = case.programs.real.outputs
    program = by_polynomial(output, Order())
    error = np.abs(evaluate(program, ROUNDED, case.float_feeds)[output] - true_outputs(case)).max()
    (finding,) = checker.check([with_float_side(case, program, error + 1e-6)], Deadline())
    assert finding.outcome == "confirmed"
    assert 1e-5 < error <= finding.proved_bound.bound


@pytest.mark.slow
def test_an_export_for_several_shapes_builds_with_its_weights_written_once(make, tmp_path):
    nnbounds.export(
        nnbounds.certify(layer(), [{"x": INPUTS["x"][:n]} for n in (1, 2)], jobs=1), tmp_path, "coq", model=layer()
    )
    assert (tmp_path / "Weights.v").read_text().count("Definition") == 1
    built = make(tmp_path)
    assert built.returncode == 0, built.stderr
