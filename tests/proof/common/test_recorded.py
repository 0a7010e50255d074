"""Certificates for recorded outputs: each checker accepts the true ones, and none a false one."""

import json
from dataclasses import replace
from importlib import resources

import jsonschema
import numpy as np
import onnx
import pytest
import z3

import nnbounds
from nnbounds import Certificate, CertificateError
from nnbounds.cli.main import main
from tests.edited_certificates import with_first
from tests.onnx_models import ModelBuilder

X = np.random.default_rng(0).normal(size=(2, 3)).astype(np.float32)
W = np.random.default_rng(1).normal(size=(3, 3)).astype(np.float32)
Y = np.maximum(X @ W, 0.1) + np.float32([[0, 0, 1e-3], [0, 0, 0]])
CHECKERS = ["arb", "z3", pytest.param("coq", marks=pytest.mark.slow)]


def layer(dtype=np.float32):
    m = ModelBuilder()
    x = m.input("x", ["batch", 3], dtype)
    return m.finish(
        m.node("Max", m.node("MatMul", x, W.astype(dtype)), dtype(0.1), name="y"), m.node("Neg", x, name="z")
    )


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(layer(), "model.onnx")
    np.savez("inputs.npz", x=X)
    np.savez("outputs.npz", y=Y, z=-X)


def certified(outputs="outputs.npz", model="model.onnx", **options):
    nnbounds.compare(model, "inputs.npz", *([] if "runtime" in options else [outputs]), output="c.json", **options)
    return Certificate.load("c.json")


def checked(certificate, checker="arb", **sources):
    return nnbounds.check(certificate, checker, jobs=1, **sources)


@pytest.mark.parametrize("checker", CHECKERS)
def test_the_bound_is_the_true_distance_and_each_false_claim_is_rejected(checker, request):
    if checker == "coq":
        request.getfixturevalue("compiled")
    certificate = certified(atol=2e-3)
    assert (certificate.status, certificate.tight, certificate.max_error) == ("proved", True, pytest.approx(1e-3, 0.01))
    assert checked(certificate, checker).status == "proved"
    false = [
        replace(certificate, max_error=0.99e-3),
        replace(certificate, tolerance=replace(certificate.tolerance, atol=0.99e-3)),
        with_first(certificate, argmax_stable=False),
        with_first(certificate, outputs_finite=False),
        with_first(certificate, verdict="finite"),
        with_first(certificate, first_fault="y"),
        replace(certificate, status="refuted"),
    ]
    assert {checked(one, checker).status for one in false} == {"refuted"}


def test_a_tolerance_that_is_exceeded_is_refuted_and_that_is_confirmed():
    certificate = certified(rtol=1e-5)
    assert (certificate.status, [one.within_tolerance for one in certificate.inputs]) == ("refuted", [False, True])
    assert checked(certificate).status == "proved"


@pytest.mark.parametrize("checker", ["arb", "z3"])
def test_a_nan_has_no_bound_and_cannot_be_given_one(checker):
    certificate = certified({"y": np.where(Y.min() < Y, Y, np.nan)})
    assert (certificate.status, certificate.max_error) == ("unknown", None)
    assert checked(certificate, checker).status == "proved"
    assert checked(replace(certificate, max_error=1e30), checker).status == "refuted"


def test_other_outputs_are_refused_and_the_same_ones_may_move_and_change_their_form():
    certificate = certified()
    np.savez_compressed("moved.npz", z=-X, y=Y[:, None])
    np.savez("outputs.npz", y=np.nextafter(Y, 9), z=-X)
    assert checked(certificate, outputs="moved.npz").status == "proved"
    for sources in ({}, {"outputs": "outputs.npz"}):
        with pytest.raises(CertificateError, match=r"output set .* has changed"):
            checked(certificate, **sources)
    held = certified({"y": Y})
    held.outputs.values[0]["y"][0, 0, 0] += 1e-6
    with pytest.raises(CertificateError, match="output set has changed"):
        checked(held)


def test_an_output_that_was_not_recorded_gets_no_claim():
    certificate = certified({"z": -X})
    assert list(certificate.inputs[0].output_errors) == ["z"] and checked(certificate).status == "proved"
    for changes in ({"output_errors": {"y": 1.0, "z": 1.0}}, {"argmax_stable": True}):
        with pytest.raises(CertificateError):
            checked(with_first(certificate, **changes))


def test_text_half_floats_onnxruntime_and_a_reference_are_all_checked():
    np.savetxt("y.csv", Y, "%.3f", ",")
    onnx.save(layer(np.float16), "half.onnx")
    for options in (
        {"outputs": "y.csv"},
        {"outputs": "y.csv", "format": "float16"},
        {"outputs": {"y": Y.astype(np.float64) + 1e-12}},
        {"runtime": "onnxruntime"},
        {"runtime": "onnxruntime", "model": "half.onnx", "reference": "model.onnx"},
    ):
        certificate = certified(**options)
        assert certificate.tight and checked(certificate).status == "proved", options
    assert 1e-5 < certificate.max_error < 1e-2


def test_it_meets_its_schema_and_cannot_pass_for_another_kind():
    certified()
    with open("c.json") as stream:
        data = json.load(stream)
    jsonschema.validate(
        data, json.loads(resources.files("nnbounds.certificate").joinpath("certificate.schema.json").read_text())
    )
    pinned = nnbounds.certify("model.onnx", "inputs.npz").to_json()
    for changes in (
        {"profile": "pinned"},
        {"profile": "pinned", "arithmetic": pinned["arithmetic"]},
        {"arithmetic": data["arithmetic"] | {"format": "float16"}},
        {"arithmetic": data["arithmetic"] | {"recorded": False}},
    ):
        with open("false.json", "w") as stream:
            json.dump(data | changes, stream)
        with pytest.raises(CertificateError, match="not a valid certificate"):
            Certificate.load("false.json")


def test_the_smt_export_holds_only_for_the_true_bound():
    def fails(certificate):
        solvers = [(z3.Solver(), one) for one in nnbounds.obligations(certificate) if one.claim != "lemma"]
        for solver, one in solvers:
            solver.from_string(one.text)
        return [one.claim for solver, one in solvers if one.expected == "unsat" and solver.check() != z3.unsat]

    certificate = certified()
    assert fails(certificate) == [] and "output_errors" in fails(replace(certificate, max_error=0.99e-3))


@pytest.mark.slow
def test_the_coq_export_builds_only_for_the_true_bound(make, tmp_path):
    certificate = certified()
    nnbounds.export(certificate, "true", "coq")
    nnbounds.export(replace(certificate, max_error=0.99e-3), "false", "coq")
    assert make(tmp_path / "true").returncode == 0 and make(tmp_path / "false").returncode != 0
    assert "no_fault" not in (tmp_path / "true" / "Theorems.v").read_text()


def test_no_command_says_that_the_run_is_free_of_faults(capsys):
    assert main(["compare", "model.onnx", "inputs.npz", "--outputs", "outputs.npz", "-o", "c.json"]) == 1
    for command in ("show", "check"):
        capsys.readouterr()
        assert main([command, "c.json"]) == 0
        text = capsys.readouterr().out
        assert "recorded outputs are within 0.001" in text and "no NaN" not in text and "pinned" not in text
    assert "no NaN" not in str(Certificate.load("c.json"))


def test_a_certificate_is_about_one_runtime_and_replaces_nothing_that_is_read():
    with pytest.raises(nnbounds.UsageError, match="one runtime"):
        nnbounds.compare("model.onnx", "inputs.npz", "outputs.npz", {"y": Y}, output="c.json")
    with pytest.raises(nnbounds.UsageError, match="would replace"):
        nnbounds.compare("model.onnx", "inputs.npz", "outputs.npz", output="outputs.npz")
