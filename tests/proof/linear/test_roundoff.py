"""The checker of round-off bounds over a region confirms true ones, and none that an input breaks."""

from dataclasses import replace

import numpy as np
import pytest

import nnbounds
from benchmarks.fpbench import PROBLEMS, model_of
from nnbounds.certificate.claims import Tolerance
from nnbounds.certificate.splits import SplitTree
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.sources import Sources
from nnbounds.proof.common.subject import RegionSubject
from nnbounds.proof.linear import roundoff
from tests.analysis.regions.test_box_errors import lost
from tests.onnx_models import ModelBuilder
from tests.region_models import random_model


@pytest.fixture(autouse=True)
def without_lemmas(monkeypatch):
    monkeypatch.setattr(roundoff, "LEMMAS", ())


def outcome(certificate, model, **changes):
    subject = RegionSubject.open(replace(certificate, **changes), Sources(model))
    return roundoff.check(subject, Deadline(), lambda done, total: None).outcome


def with_bound(certificate, bound):
    return replace(certificate, max_error=bound, output_errors=dict.fromkeys(certificate.output_errors, bound))


def tree(parents=(), axes=(), cuts=()):
    return (SplitTree(1, np.array(parents, int), np.array(axes, int), np.array(cuts, float)),)


@pytest.mark.slow
def test_the_bounds_of_random_models_are_confirmed():
    outcomes = []
    for seed in range(15):
        model, ranges = random_model(seed)
        options = {"profile": ("pinned", "portable", "gpu")[seed % 3], "format": "fp16" if seed % 2 else None}
        certificate = nnbounds.certify(model, ranges=ranges, budget=0, **options)
        outcomes += [outcome(certificate, model)] if certificate.subdivisions else []
    assert len(outcomes) > 3 and set(outcomes) == {"confirmed"}


def test_a_bound_needs_its_tree_and_every_leaf_counts():
    model = model_of(PROBLEMS["verhulst"])
    certificate = nnbounds.certify(model, ranges={"x": (0.1, 3)}, atol=1e-15)
    assert outcome(certificate, model) == "confirmed"
    assert outcome(with_bound(certificate, certificate.max_error * 0.99), model) == "unknown"
    assert outcome(certificate, model, tolerance=Tolerance(certificate.max_error * 0.99)) == "unknown"
    assert outcome(certificate, model, subdivisions=tree()) == "unknown"
    assert outcome(certificate, model, subdivisions=tree([0], [0], [9])) == "unknown"
    assert outcome(certificate, model, subdivisions=tree([0], [1], [1])) == "rejected"
    assert outcome(certificate, model, subdivisions=tree() * 2) == "rejected"


@pytest.mark.parametrize(
    "build",
    [
        lambda m, e: m.node("Mul", e, e),
        lambda m, e: m.node("MatMul", e, e),
        lambda m, e: m.node("Pow", 0.5, e),
        lambda m, e: m.node("Exp", m.node("Neg", e)),
        lambda m, e: m.node("Div", 1.0, m.node("Add", e, 4.0)),
        lambda m, e: m.node("Sub", m.node("Relu", m.node("Add", e, 0.5)), e),
        lambda m, e: m.node("ReduceMax", m.node("Concat", m.node("Neg", e), [0.25], axis=0)),
        lambda m, e: m.node("CumSum", m.node("Concat", e, e, axis=0), 0),
        lambda m, e: m.node("Floor", m.node("Add", e, 0.5)),
        lambda m, e: m.node("Where", m.node("Less", e, -0.5), 3.0, 5.0),
        lambda m, e: m.node("Mul", "x", 0.1),
    ],
)
def test_no_bound_under_a_true_error_is_confirmed(build):
    m = ModelBuilder()
    model = m.finish(build(m, lost(m, m.input("x", [1]))))
    (error,) = nnbounds.load(model).roundoff({"x": np.ones(1, np.float32)}, "float16").values()
    certificate = nnbounds.certify(model, ranges={"x": (1, 1.0001)}, format="float16", budget=0)
    assert outcome(with_bound(certificate, float(error.max()) * 0.99), model, subdivisions=tree()) == "unknown"
