"""True certificates for a profile are accepted, and no mutation of one is, by `check` or by a solver on the export."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import nnbounds
from nnbounds.certificate.claims import Tolerance
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.profiles import lemmas
from nnbounds.proof.smt import solver
from nnbounds.proof.smt.solver import proves, satisfiable
from nnbounds.semantics.formats import FLOAT16
from nnbounds.semantics.profiles import GPU, PORTABLE, Profile
from tests.edited_certificates import with_first
from tests.onnx_models import ModelBuilder

EXAMPLES = Path(__file__).parents[3] / "examples"
SHALLOW = Profile("shallow", sum_depth=3)


def classifier():
    m, rng = ModelBuilder(), np.random.default_rng(0)
    hidden = m.node("MatMul", m.input("x", [1, 8]), rng.normal(size=(8, 3)).astype(np.float32), name="product")
    return m.finish(m.node("Mul", hidden, 3.0, name="y"))


MODEL = classifier()
FEEDS = [{"x": x} for x in np.random.default_rng(1).normal(size=(2, 1, 8)).astype(np.float32)]
HUGE = [{"x": np.full((1, 8), 3e38, np.float32)}]


def certified(feeds=FEEDS, profile="portable", **options):
    return nnbounds.certify(MODEL, feeds, profile=profile, jobs=1, **options)


@pytest.fixture(autouse=True)
def lemmas_proved_once(monkeypatch):
    monkeypatch.setattr(solver, "proves", lambda statement, deadline: proved_before(statement))


@cache
def proved_before(statement):
    return proves(statement, Deadline())


def checked(certificate, **options):
    return nnbounds.check(certificate, model=MODEL, jobs=1, **options)


def failing_files(certificate):
    """The claims of the exported files that do not answer as expected. Lemmas have their own test."""
    files = [x for x in nnbounds.obligations(certificate, model=MODEL) if x.expected and "lemmas/" not in x.file]
    return {x.claim for x in files if satisfiable(x.text, Deadline()) != (x.expected == "sat")}


def with_bound(certificate, bound):
    return with_first(certificate, output_errors={"y": bound})


@pytest.fixture(scope="module")
def proved():
    return certified(atol=1e-3, labels=[0, 1])


@pytest.fixture(scope="module")
def true_error():
    return certified(profile="pinned").inputs[0].max_error


def test_a_true_certificate_is_accepted_from_its_file(proved, tmp_path):
    proved.save(tmp_path / "c.json")
    result = checked(tmp_path / "c.json", timeout=60)
    assert (result.status, result.certificate_status, result.confirmed) == ("proved", "proved", 2)
    assert not failing_files(proved)


@pytest.mark.parametrize(("profile", "format"), [(SHALLOW, None), (GPU, None), (PORTABLE, "float16")])
def test_other_families_and_formats_are_accepted(profile, format):
    assert checked(certified(profile=profile, format=format))


@pytest.mark.slow
def test_the_example_transformer_is_accepted():
    tokens = np.load(EXAMPLES / "max_of_two_inputs.npz")["tokens"][::1500]
    feeds = [{"tokens": row} for row in tokens]
    certificate = nnbounds.certify(EXAMPLES / "max_of_two.onnx", feeds, profile="portable", atol=1e-2, jobs=1)
    assert certificate.status == "proved"
    assert nnbounds.check(certificate, jobs=1)
    lowered = replace(certificate, max_error=0.9 * certificate.max_error)
    assert nnbounds.check(lowered, jobs=1).status == "unknown"


MUTATIONS = {
    "a bound under the pinned error": (lambda c, error: with_bound(c, 0.9 * error), "refuted", "max_error"),
    "a bound for the pinned run only": (lambda c, error: with_bound(c, error), "unknown", "max_error"),
    "a bound 2% lower": (lambda c, error: with_bound(c, 0.98 * c.inputs[0].max_error), "unknown", "max_error"),
    "the set's bound": (lambda c, error: replace(c, max_error=0.9 * error), "refuted", "max_error"),
    "no tolerance at all": (lambda c, error: replace(c, tolerance=Tolerance(0)), "refuted", "within_tolerance"),
    "a tolerance for the pinned run only": (
        lambda c, error: replace(c, tolerance=Tolerance(c.max_error / 2)),
        "unknown",
        "within_tolerance",
    ),
    "a false refutation": (
        lambda c, error: replace(with_first(c, within_tolerance=False), status="refuted"),
        "refuted",
        "within_tolerance",
    ),
    "a false fault": (
        lambda c, error: replace(with_first(c, verdict="nan", first_fault="y"), status="refuted"),
        "refuted",
        "verdict",
    ),
    "a fault beside finite": (lambda c, error: with_first(c, first_fault="y"), "refuted", "first_fault"),
    "an unstable argmax": (lambda c, error: with_first(c, argmax_stable=False), "refuted", "argmax_stable"),
    "tightness": (lambda c, error: with_first(c, tight=True), "unknown", "tight"),
    "the status": (lambda c, error: replace(c, status="unknown"), "refuted", "status"),
    "proved without a verdict": (lambda c, error: with_first(c, verdict="unknown"), "refuted", "status"),
    "the accuracy": (
        lambda c, error: replace(c, accuracy=replace(c.accuracy, correct=(c.accuracy.correct + 1) % 3)),
        "refuted",
        "accuracy",
    ),
    "a wider family": (lambda c, error: replace(c, profile="gpu", family=GPU), "unknown", "max_error"),
    "another family's name": (lambda c, error: replace(c, profile="gpu"), "refuted", "profile"),
    "narrower settings": (lambda c, error: replace(c, family=replace(PORTABLE, sum_depth=3)), "refuted", "profile"),
    "an accumulator that is not used": (
        lambda c, error: replace(c, profile="half", family=Profile("half", accumulate="float16")),
        "refuted",
        "profile",
    ),
    "another format": (
        lambda c, error: replace(c, arithmetic=replace(c.arithmetic, format=FLOAT16)),
        "refuted",
        "max_error",
    ),
}


@pytest.mark.parametrize("name", MUTATIONS)
def test_a_mutation_is_not_accepted(name, proved, true_error):
    mutate, status, claim = MUTATIONS[name]
    mutated = mutate(proved, true_error)
    result = checked(mutated)
    assert (result.status, result.problems[0].claim) == (status, claim)
    assert claim in failing_files(mutated)


def test_an_unknown_verdict_claims_nothing(proved):
    result = checked(replace(with_first(proved, verdict="unknown"), status="unknown"))
    assert (result.status, result.certificate_status) == ("proved", "unknown")


@pytest.mark.parametrize(
    "options", [{"feeds": HUGE}, pytest.param({"feeds": FEEDS[:1], "atol": 1e-12}, marks=pytest.mark.slow)]
)
def test_a_refutation_is_accepted_only_while_its_witness_is_a_member(options):
    certificate = certified(**options)
    assert certificate.status == "refuted"
    assert checked(certificate)
    assert not failing_files(certificate)
    moved = replace(certificate, profile=SHALLOW.name, family=SHALLOW)
    assert "the witness is the pinned run" in checked(moved).reason
    assert failing_files(moved)


@pytest.mark.slow
def test_a_fault_cannot_be_hidden_or_moved():
    certificate = certified(HUGE)
    hidden = replace(with_first(certificate, verdict="finite", first_fault=None), status="proved")
    for mutated in (hidden, with_first(certificate, first_fault="x"), with_first(certificate, outputs_finite=True)):
        assert checked(mutated).status == "refuted"
        assert failing_files(mutated)
    assert checked(replace(hidden, profile=SHALLOW.name, family=SHALLOW)).status == "unknown"


def test_a_run_that_is_no_member_rejects_no_bound(true_error):
    assert checked(with_bound(certified(profile=SHALLOW), 0.5 * true_error)).status == "unknown"


@pytest.mark.parametrize("x", [[1 + 2**-23, 1], [1, 1 + 2**-23]])
def test_an_argmax_that_only_some_members_keep_is_not_accepted(x):
    m = ModelBuilder()
    model = m.finish(m.node("Exp", m.input("x", [1, 2])))
    certificate = nnbounds.certify(model, [{"x": np.array([x], np.float32)}], profile="portable", jobs=1)
    assert nnbounds.check(certificate, model=model, jobs=1)
    mutated = with_first(certificate, argmax_stable=True)
    assert nnbounds.check(mutated, model=model, jobs=1).status == "unknown"
    (claim,) = (x for x in nnbounds.obligations(mutated, model=model) if x.claim == "argmax_stable")
    assert satisfiable(claim.text, Deadline())


def test_a_false_lemma_confirms_nothing(proved, monkeypatch):
    product = next(x for x in lemmas._OF_REALS if x.title == "lemma product")
    halved = replace(product, goals=(product.goals[0].replace("(* D E)", "(* 0.5 D E)"),))
    monkeypatch.setattr(lemmas, "_OF_REALS", (halved,))
    assert "Z3 does not prove lemma product" in checked(proved).reason


def test_the_export_has_true_lemmas_and_says_what_it_leaves_out(proved, tmp_path):
    index = nnbounds.export(proved, tmp_path, model=MODEL)
    entries = [entry for entry in index["obligations"] if entry["file"].startswith("lemmas/")]
    assert len(entries) >= 18
    for entry in entries:
        assert satisfiable((tmp_path / entry["file"]).read_text(), Deadline()) == (entry["expected"] == "sat")
    assert "Left to `nnbounds check`" in (tmp_path / "README.txt").read_text()


@pytest.mark.parametrize(("profile", "format"), [("gpu", None), ("gpu", "float16"), ("portable", "float64")])
def test_a_softmax_is_confirmed_for_gpu_and_in_float64(profile, format):
    if format == "float64" and np.finfo(np.longdouble).nmant == 52:
        pytest.skip("a long double is no wider than float64 here")
    m = ModelBuilder()
    model = m.finish(m.node("Softmax", m.node("MatMul", m.node("Exp", m.input("x", [1, 8])), np.eye(8, 3, dtype="f"))))
    certificate = nnbounds.certify(model, FEEDS, profile=profile, format=format, jobs=1)
    assert certificate.max_error and nnbounds.check(certificate, model=model, inputs=FEEDS, jobs=1).status == "proved"
