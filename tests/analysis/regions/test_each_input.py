"""What a region can be asked only if each of its inputs is run: other kernels, a reference, and gates."""

from fractions import Fraction

import numpy as np
import onnxruntime
import pytest

import nnbounds
from tests.onnx_models import ModelBuilder

TABLE, W = (np.float32(np.random.default_rng(0).normal(size=shape)) for shape in ((9, 7), (7, 3)))
exact = np.vectorize(lambda x: Fraction(float(x)), [object])


def classifier(table=TABLE, weights=W):
    m = ModelBuilder()
    rows = m.node("Gather", np.float32(table), m.input("token", [1], np.int64))
    return m.finish(m.node("MatMul", rows, np.float32(weights), name="y"))


def test_claims_about_onnxruntime_are_those_of_its_own_outputs():
    model, region = classifier(), {"ranges": {"token": (0, 8)}, "kernels": "onnxruntime"}
    session = onnxruntime.InferenceSession(model.SerializeToString())
    outputs = np.vstack([session.run(None, {"token": np.array([token])})[0] for token in range(9)])
    error = np.abs(exact(outputs) - exact(TABLE) @ exact(W)).max()
    assert error <= nnbounds.certify(model, **region).max_error <= 1.01 * error
    ends = nnbounds.load(model).ranges(**region)["y"]
    assert (ends.lower == outputs.min(0)).all() and (ends.upper == outputs.max(0)).all()
    lead = np.diff(np.sort(outputs.astype(float)))[:, -1].min()
    answers = [nnbounds.verify(model, margin=lead + step, **region).status for step in (-1e-12, 1e-12)]
    assert answers == ["proved", "refuted"]


def test_a_class_that_only_tf32_loses_is_refuted_on_tensor_cores_alone():
    """TF32 keeps ten bits, so there the second token's classes are 1 and 1 + 2^-13."""
    model = classifier([[1, -1], [1, 2**-13]], [[1 + 2**-12, 1], [0, 1]])
    for job, claim in ((nnbounds.verify, {"label": 0}), (nnbounds.certify, {"require": "argmax"})):
        assert job(model, ranges={"token": (0, 1)}, **claim).status == "proved"
        certificate = job(model, ranges={"token": (0, 1)}, kernels="a100", **claim)
        assert certificate.witness.feeds["token"] == [1]
        assert nnbounds.check(certificate, model=model, jobs=1).status == "proved"


def test_the_bound_from_a_reference_is_that_of_the_worst_input():
    other = np.float32(np.float16(W))
    error = np.abs(exact(TABLE) @ (exact(other) - exact(W))).max()
    certificate = nnbounds.certify(classifier(weights=other), ranges={"token": (0, 8)}, reference=classifier())
    assert error - 1e-6 <= certificate.max_error <= 1.01 * error + 1e-6


@pytest.mark.parametrize("profile", ["pinned", "portable"])
@pytest.mark.parametrize(
    ("gate", "missed"),
    [({"require": "argmax"}, "argmax"), ({"require": "top-k", "top_k": 2}, "top-k"), ({"min_cosine": 0.9}, "cosine")],
)
def test_one_input_that_misses_a_gate_is_the_witness(gate, missed, profile):
    table = TABLE.copy()
    table[5] *= -1
    asked = {"reference": classifier(), "profile": profile, **gate}
    assert nnbounds.certify(classifier(table), ranges={"token": (0, 4)}, **asked).status == "proved"
    witness = nnbounds.certify(classifier(table), ranges={"token": (0, 8)}, **asked).witness
    assert (witness.feeds["token"], witness.missed) == ([5], missed)


def test_a_headline_does_not_hide_outputs_that_are_far_from_the_reference():
    certificate = nnbounds.certify(classifier(-TABLE), ranges={"token": (0, 8)}, reference=classifier(), top_k=1)
    assert str(certificate).startswith("LARGE ERROR") and not certificate.top_k_stable


def test_a_headline_does_not_name_an_input_by_its_place_in_the_enumeration():
    table = TABLE.copy()
    table[5] *= -1
    certificate = nnbounds.certify(classifier(table), ranges={"token": (3, 8)}, reference=classifier())
    assert "far off for 1 input: " in str(certificate) and "input 2" not in str(certificate)


@pytest.mark.parametrize("options", [{}, {"profile": "portable"}, {"kernels": "a100"}], ids=str)
def test_a_reference_that_gives_no_bound_is_no_good_news(options):
    table = TABLE.copy()
    table[5] = np.nan
    certificate = nnbounds.certify(classifier(), ranges={"token": (0, 8)}, reference=classifier(table), **options)
    assert str(certificate).startswith("NO FAULT") and "the error has no bound" in str(certificate)


@pytest.mark.parametrize(
    ("kernels", "was_run"), [("onnxruntime", True), ("onnxruntime-1.24-neon", False), ("a100", False)]
)
def test_a_headline_names_kernels_without_reserve_only_if_they_were_run(kernels, was_run):
    certificate = nnbounds.verify(classifier(), ranges={"token": (0, 1)}, margin=0, kernels=kernels)
    assert certificate.status == "proved" and ("nnbounds' copy of" not in str(certificate)) == was_run
