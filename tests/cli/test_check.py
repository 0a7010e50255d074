"""What `show`, `check` and `export` say, and that `check` ends in time."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import nnbounds
from nnbounds.cli.main import main
from nnbounds.frontend import custom
from nnbounds.report.results import summarise
from nnbounds.semantics.profiles import PORTABLE, RELEASED_PROFILES
from tests.onnx_models import ModelBuilder
from tests.proof.false_fields import KINDS, MASK, X, layer, of_a_region, of_a_set, of_ranges

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


@pytest.fixture
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def said(capsys):
    def run(line, certificate=None, status=0):
        if certificate:
            certificate.save("c.json")
        assert main(line.split()) == status
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("command", ["show c.json", "check c.json --with arb --jobs 1"])
def test_the_claims_are_put_into_a_few_lines(command, said):
    certificate = of_a_set(format="float16", atol=0.5, ignore_padding=True)
    text = said(command, certificate)
    facts = ["layer-", certificate.model.sha256[:12], "x.npz", "float16", "pinned", "atol 0.5", "attention_mask"]
    assert [fact for fact in [*facts, repr(certificate.max_error)] if fact not in text] == []
    assert len(text.splitlines()) <= 12 and "Trusted" not in text
    data = json.loads(said(f"{command} --json"))
    assert text.splitlines()[0].endswith(data["claim"]) and data["claimed"]["Tolerance"] == "atol 0.5, rtol 0.0"


def test_what_is_trusted_is_a_flag_away(said):
    assert "ONNX importer" in said("check c.json --with arb --jobs 1 --verbose", of_a_set())


def test_show_needs_no_other_file_and_never_says_proved(said):
    certificate = of_a_set(in_a_file=False)
    Path(certificate.model.path).unlink()
    assert said("show c.json", certificate).startswith("Claims: ")
    data = json.loads(said("show c.json --json"))
    assert data["max_error"] == certificate.max_error and "values" not in data["input_set"]


def test_a_profile_is_told_by_its_settings(said):
    certificate = of_ranges(profile=replace(PORTABLE, name="Portable", flush=False))
    assert "flush = False" in said("show c.json", certificate)
    misnamed = replace(certificate, family=replace(PORTABLE, flush=False))
    assert "not those of 'portable'" in said("show c.json", misnamed)
    assert "as release 0.1.0" in said("show c.json", replace(certificate, family=RELEASED_PROFILES[0]))


def test_that_stored_kernels_are_onnxruntimes_is_said_to_be_unchecked():
    result = nnbounds.check(KINDS["onnxruntime"][0](), "arb", jobs=1)
    assert result and "no checker runs it" in dict(result.claimed)["Left out"]


@pytest.mark.parametrize(
    ("kind", "start"),
    [
        ("refuted", "Refutation confirmed: NaN or overflow for 1 of 1 input"),
        ("intolerable", "Refutation confirmed: the error exceeds the tolerance"),
        ("witness", "Refutation confirmed: overflow at 'y'"),
    ],
)
def test_a_true_refutation_is_bad_news(kind, start):
    result = nnbounds.check(KINDS[kind][0](), "arb", jobs=1)
    assert result and str(result).startswith(start) and summarise(result).status == "refuted"


def test_a_certificate_that_decides_nothing_is_no_good_news():
    undecided = nnbounds.check(of_a_set(profile="portable", atol=1e-5), jobs=1)
    assert str(undecided).startswith("Still undecided: the tolerance") and summarise(undecided).status == "unknown"

    of_a_profile = of_a_set(profile="portable")
    silent = {"verdict": "unknown", "outputs_finite": False, "max_error": None, "argmax_stable": None}
    results = (replace(of_a_profile.inputs[0], **silent, output_errors={"y": None}),)
    for empty in (
        replace(of_a_profile, status="unknown", max_error=None, inputs=results),
        replace(of_ranges(), status="unknown", proofs=(), tensors=()),
    ):
        result = nnbounds.check(empty, jobs=1)
        assert result.status == "unknown" and "claims nothing" in result.reason


@pytest.mark.parametrize(("most", "status"), [("2", 0), ("1e30", 1)])
def test_every_headline_says_that_a_vnnlib_property_was_not_checked(most, status, said):
    m = ModelBuilder()
    x = m.input("x", [1])
    onnx.save(m.finish(m.node("Mul", x, x)), "m.onnx")
    Path("p.vnnlib").write_text(f"(assert (>= X_0 1)) (assert (<= X_0 {most})) (assert (<= Y_0 0))")
    texts = [
        said("certify m.onnx --vnnlib p.vnnlib --budget 0.01 -o c.json", status=status),
        said("show c.json"),
        said("check c.json --with arb --jobs 1", status=0 if status else 3),
    ]
    assert all("the VNN-LIB property was not checked" in text.splitlines()[0] for text in texts)


def test_a_range_under_its_evidence_is_rejected_only_if_an_input_breaks_it():
    """x − x is 0, though its evidence is from −1 to 1."""
    m = ModelBuilder()
    x = m.input("x", [1])
    model = m.finish(m.node("Add", m.node("Mul", x, 2.0), m.node("Mul", x, -2.0)))
    certificate = nnbounds.certify(model, ranges={"x": (1, 1.5)}, budget=0)
    certificate = replace(certificate, max_error=None, output_errors=dict.fromkeys(certificate.output_errors))
    *others, last = certificate.tensors
    assert last.upper >= 1

    def status(lower, upper):
        narrowed = replace(certificate, tensors=(*others, replace(last, lower=lower, upper=upper)))
        return nnbounds.check(narrowed, model=model).status

    assert (status(0.0, 0.0), status(0.5, 1.0)) == ("unknown", "refuted")


@pytest.mark.parametrize(
    ("make", "to", "keys"),
    [
        (lambda: replace(of_a_region(), subdivisions=None), "smtlib", ["max_error"]),
        (lambda: replace(of_a_region(), subdivisions=None), "coq", ["max_error"]),
        (of_a_region, "fpcore", ["status"]),
        (of_ranges, "coq", []),
        (lambda: of_a_set(profile="gpu"), "coq", ["inputs", "profile"]),
    ],
)
def test_an_export_says_what_it_leaves_out(make, to, keys, said):
    text = said(f"export c.json --to {to} -o out", make())
    assert list(json.loads(Path("out/index.json").read_text())["left_out"]) == keys
    assert text.count("do NOT prove") == len(keys)
    if to == "coq":
        assert Path("out/Theorems.v").read_text().count("NOT PROVED") == len(keys)


def test_a_model_that_is_a_pipe_is_refused_at_once():
    of_a_set().save("c.json")
    os.mkfifo("pipe")
    with pytest.raises(nnbounds.ModelError, match="not a regular file"):
        nnbounds.check("c.json", model="pipe", timeout=600, jobs=1)


@pytest.mark.parametrize("stuck", ["certificate", "inputs"])
def test_the_time_limit_ends_a_read_that_never_would(stuck):
    of_a_set().save("c.json")
    os.mkfifo("pipe")
    result = nnbounds.check(**{"certificate": "c.json", stuck: "pipe"}, timeout=0.3, jobs=1)
    assert result.status == "unknown" and "time limit" in result.reason


def test_what_cannot_go_to_another_process_is_checked_with_a_time_limit_too(monkeypatch):
    feeds = [{"x": X, "attention_mask": MASK}]
    certificate = nnbounds.certify(layer(), feeds)
    assert nnbounds.check(certificate, "arb", inputs=(one for one in feeds), timeout=600, jobs=1)

    monkeypatch.setitem(custom.CUSTOM, "own.Twice", lambda ops, x: x + x)
    text = '<ir_version: 10, opset_import: ["" : 18, "own" : 1]> g (float[1] x) => (float[1] y) { y = own.Twice(x) }'
    onnx.save(onnx.parser.parse_model(text), "m.onnx")
    assert nnbounds.check(nnbounds.certify("m.onnx", [{"x": np.float32([3])}]), "arb", timeout=600, jobs=1)


@pytest.mark.slow
def test_inputs_that_another_process_cannot_load_are_checked_with_a_time_limit_too(monkeypatch):
    class Feeds(list):
        __module__, __qualname__ = "__main__", "Feeds"

    monkeypatch.setattr(sys.modules["__main__"], "Feeds", Feeds, raising=False)
    feeds = Feeds([{"x": X, "attention_mask": MASK}])
    feeds.more_than_a_socket_holds = bytes(1 << 22)
    assert nnbounds.check(nnbounds.certify(layer(), feeds), "arb", inputs=feeds, timeout=600, jobs=1)


@pytest.mark.slow
def test_with_a_time_limit_a_certificate_may_come_from_standard_input_and_errors_come_back():
    def command(certificate):
        line = [sys.executable, "-m", "nnbounds", "check", "/dev/stdin", "--with", "arb", "--timeout", "600"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        return subprocess.run(line, input=certificate, capture_output=True, text=True, env=environment)

    assert command(json.dumps(of_a_set().to_json())).stdout.startswith("Accepted")
    failed = command("{}")
    assert failed.returncode == 2 and "not an nnbounds certificate" in failed.stderr
