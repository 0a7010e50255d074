import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

import nnbounds
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.common.sources import Sources
from nnbounds.proof.common.subject import open_subject
from nnbounds.proof.coq import checker
from nnbounds.semantics.profiles import PORTABLE
from tests.example_files import MODEL, some_tokens
from tests.onnx_models import ModelBuilder
from tests.profile_members import hostile_members, real_outputs

INPUTS = {"x": np.float32([[1, 0.1, 0.7], [0.1, 1, 0.3], [0.3, 0.2, 0.9]])}


def layer(weight=0.75):
    m = ModelBuilder()
    product = m.node("MatMul", m.input("x", ["batch", 3]), [[weight, 0.1], [0.2, 0.3], [0.1, 0.6]])
    return m.finish(m.node("Add", product, [0.1, 0.2]))


def issue(profile="portable"):
    return nnbounds.certify(layer(), INPUTS, labels=np.array([0, 1, 1]), profile=profile, jobs=1)


def claiming(certificate, *bounds):
    """One bound for each input."""
    results = tuple(
        replace(result, max_error=bound, output_errors=dict.fromkeys(result.output_errors, bound))
        for result, bound in zip(certificate.inputs, bounds, strict=True)
    )
    return replace(certificate, inputs=results, max_error=max(bounds))


def findings(certificate, model):
    return list(checker.check(open_subject(certificate, Sources(model)).cases, Deadline()))


@pytest.mark.slow
def test_the_example_has_a_bound_that_no_hostile_member_passes(one_coq):
    certificate = nnbounds.certify(MODEL, {"tokens": some_tokens(2)}, profile="portable", jobs=1)
    for case, finding in zip(open_subject(certificate).cases, findings(certificate, MODEL), strict=True):
        assert (finding.outcome, finding.claim, finding.proved_bound.argmax_stable) == (
            "unknown",
            "output_errors",
            True,
        )
        real = real_outputs(case.programs.float, case.float_feeds)["logits"]
        for member in hostile_members(PORTABLE, case.programs.float, case.float_feeds, "logits", 1):
            assert (
                np.abs(member.run(case.programs.float, case.float_feeds)["logits"] - real).max()
                <= finding.proved_bound.bound
                < 0.5
            )


@pytest.mark.slow
def test_a_bound_is_confirmed_unknown_or_rejected(one_coq):
    """The second is above the pinned run's error, and under Coq's bound."""
    found = findings(claiming(issue(), 1e-6, 7e-8, 1e-12), layer())
    assert [(x.outcome, x.claim) for x in found] == [
        ("confirmed", None),
        ("unknown", "output_errors"),
        ("rejected", "output_errors"),
    ]


@pytest.mark.slow
def test_only_bounds_that_coq_reaches_for_the_whole_profile_are_proved(one_coq):
    result = nnbounds.check(claiming(issue(), 1e-6, 1e-6, 1e-6), "coq", model=layer(), jobs=1)
    assert (result.status, result.checkers) == ("proved", ("coq",))
    result = nnbounds.check(issue("gpu"), "coq", model=layer(), jobs=1)
    assert (result.status, result.problems[0].claim) == ("unknown", "profile")
    assert re.search(
        "without narrower operands, .* on 3 of 3 inputs: no fault, an error of at most .*e-07", result.reason
    )


@pytest.mark.slow
def test_a_pinned_run_that_is_no_member_rejects_nothing(one_coq):
    shallow = replace(PORTABLE, name="shallow", sum_depth=1)
    m = ModelBuilder()
    model = m.finish(m.node("ReduceSum", m.input("x", ["batch", 4]), [1]))
    certificate = nnbounds.certify(model, {"x": np.float32([[0.1, 0.2, 0.3, 0.4]])}, profile=shallow, jobs=1)
    assert [x.outcome for x in findings(claiming(certificate, 1e-12), model)] == ["unknown"]


@pytest.mark.slow
def test_claims_about_other_weights_are_rejected(one_coq):
    other = nnbounds.certify(layer(1000.1), INPUTS, jobs=1).model
    assert nnbounds.check(replace(issue(), model=other), "coq", model=layer(1000.1), jobs=1).status == "refuted"


@pytest.mark.slow
def test_an_export_prints_its_bound_and_fails_with_a_changed_weight_or_a_false_bound(make, tmp_path):
    certificate = issue()
    nnbounds.export(certificate, tmp_path / "true", "coq", model=layer())
    weights = shutil.copytree(tmp_path / "true", tmp_path / "changed") / "Weights.v"
    built = make(tmp_path / "true")
    assert built.returncode == 0, built.stderr
    assert 7e-8 < float(re.search(r"proved_bound = ([^%\s]+)", built.stdout)[1]) < 1e-6
    assert "stable_inputs = 3" in built.stdout

    weights.write_text(weights.read_text().replace("0x1.8p-1", "0x1.8p13"))
    nnbounds.export(replace(certificate, max_error=1e-12), tmp_path / "false", "coq", model=layer())
    for folder in ("changed", "false"):
        built = make(tmp_path / folder)
        assert built.returncode and "A claim about input" in built.stderr
        assert not (tmp_path / folder / "Theorems.vo").exists()


def test_an_export_needs_no_coq_and_says_what_its_family_lacks(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    nnbounds.export(issue("gpu"), tmp_path, "coq", model=layer())
    theorems = (tmp_path / "Theorems.v").read_text()
    assert re.findall(r"Theorem (\w+)", theorems) == ["no_fault", "error_bound", "same_argmax", "pinned_is_member"]
    assert "It lacks narrower operands, truncated sums, an online softmax, an exp whose error grows." in theorems
