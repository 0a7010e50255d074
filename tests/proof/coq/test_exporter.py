import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import nnbounds
from nnbounds.certificate.claims import Accuracy
from nnbounds.proof.coq.library import MODULES
from tests.example_files import INPUTS, LABELS, MODEL
from tests.onnx_models import Fed, ModelBuilder, single_node
from tests.proof.judges import REALS, axioms, holds, printed_by
from tests.test_manual import ROOT, blocks

LIBRARY_THEOREMS = [
    *("Checker.reports_sound", "Faults.faults_sound", "Faults.all_faulty", "Results.output_bounds"),
    *("Segments.reaches_leads", "Segments.check_in_segments", "Pinned.pinned_is_member"),
    *(f"Members.{name}" for name in ("answers_sound", "bound_sound", "stable_sound", "no_member_faults")),
    *(f"Regions.{name}" for name in ("survey_sound", "never_faults", "ranges_sound", "pinned_ranges_sound")),
    "Regions.inhabited_boxes",
]
"""Those that `check` applies, and those that an export for a profile or a region does."""


def small(name="layer"):
    m = ModelBuilder()
    x = m.input("x", ["batch", 2])
    model = m.finish(m.node("Erf", m.node("MatMul", x, [[0.75, 0.1], [0.2, 0.3]], name=name)))
    inputs = {"x": np.float32([[1, 0.1], [0.1, 1], [0.3, 0.2]])}
    return model, nnbounds.certify(model, inputs, labels=np.array([0, 1, 1]), atol=1e-6, jobs=1)


@pytest.mark.slow
def test_the_example_builds_alone_and_assumes_only_the_standard_axioms(make, compiled, tmp_path):
    """Every input. The manual's proof is built on it.

    To save time, only the last file of the library is left for `make` to compile.
    """
    certificate = nnbounds.certify(MODEL, INPUTS, labels=LABELS, jobs=1)
    nnbounds.export(certificate, tmp_path, "coq")
    theorems = (tmp_path / "Theorems.v").read_text()
    assert f"Within {certificate.max_error!r}%float" in theorems
    assert f"correct pinned float_side inputs = Some {certificate.accuracy.correct}." in theorems
    names = re.findall(r"Theorem (\w+)", theorems)
    assert {"no_fault", "error_bound", "same_argmax", "each_claim", "float_accuracy", "real_accuracy"} <= set(names)
    for module in MODULES[:-1]:
        shutil.copy(compiled / f"{module}.vo", tmp_path / "theory")
    built = make(tmp_path, library=None)
    assert built.returncode == 0, built.stderr
    assert "4,096 of 4,096 inputs" in built.stdout

    (example,) = blocks(ROOT / "docs/coq-proofs.md", "coq")
    names += re.findall(r"Theorem (\w+)", example)
    everything = ", ".join([*names, *(f"@{name}" for name in LIBRARY_THEOREMS)])
    imports = "From Certificate Require Import Theorems Greater. From NNBounds Require Regions Segments."
    audit = f"{imports} Definition all := ({everything}). Print Assumptions all."
    for name, text in {"Greater.v": example, "Audit.v": audit}.items():
        (tmp_path / name).write_text(text)
        command = ["coqc", "-Q", ".", "Certificate", "-Q", "theory", "NNBounds", name]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stderr
    assert axioms(done.stdout) == REALS


@pytest.mark.slow
def test_a_changed_weight_fails_to_build(make, tmp_path):
    """The name of the node would end a comment, if it were written as it is."""
    model, certificate = small('*) {0} " (*')
    wide = replace(certificate, accuracy=Accuracy(2, (1, 3), 3))
    nnbounds.export(wide, tmp_path / "true", "coq", model=model)
    changed = shutil.copytree(tmp_path / "true", tmp_path / "changed") / "Weights.v"
    assert make(tmp_path / "true").returncode == 0
    changed.write_text(changed.read_text().replace("0x1.8p-1", "0x1.8p3"))
    built = make(changed.parent)
    assert built.returncode
    assert not (changed.parent / "Theorems.vo").exists()
    assert re.search(r"A claim about input|The count is", built.stderr)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"max_error": 1e-10}, "A claim about input 0"),
        ({"accuracy": Accuracy(3, (2, 2), 3)}, r"The count is \(Some 2\) and not \(Some 3\)"),
        ({"accuracy": Accuracy(2, (1, 1), 3)}, r"The count is \(Some 2\) and not \(Some 1\)"),
        ({"status": "refuted"}, "contradicts itself or the model in its status"),
    ],
)
def test_a_false_claim_fails_to_build(session, changes, message):
    model, certificate = small()
    printed = printed_by(nnbounds.obligations(replace(certificate, **changes), "coq", model=model), session)
    assert re.search(f"Error.*{message}", " ".join("".join(printed).split()))


@pytest.mark.slow
def test_an_export_states_a_fault_and_fails_if_there_is_none(session):
    model, _ = single_node("Exp", Fed(np.float32([0])))
    certificate = nnbounds.certify(model, [{"x0": np.float32([x])} for x in (100, 1)], jobs=1)
    files = list(nnbounds.obligations(certificate, "coq", model=model))
    assert re.findall(r"Theorem (faults|no_fault)", "".join(x.text for x in files if x.file == "Theorems.v")) == [
        "no_fault",
        "faults",
    ]
    assert holds("coq", files, session)
    tame = [replace(x, text=x.text.replace("[[100]]", "[[10]]")) if x.file == "Inputs.v" else x for x in files]
    assert "has none that Coq can prove" in " ".join("".join(printed_by(tame, session)).split())


@pytest.mark.slow
def test_an_enumerated_region_has_theorems_for_all_its_integers(session):
    m = ModelBuilder()
    ids = m.input("ids", [1, "length"], np.int64)
    model = m.finish(m.node("Exp", m.node("Gather", np.float32([[0.1, 0.2], [0.4, 0.3], [2, 1]]), ids)))
    certificate = nnbounds.certify(model, ranges={"ids": (-1, 1)}, dims={"length": (1, 2)})
    assert certificate.enumerated == 12
    files = list(nnbounds.obligations(certificate, "coq", model=model))
    (text,) = (x.text for x in files if x.file == "Enumerated.v")
    assert text.count("Theorem result_everywhere") == text.count("Theorem error_bound_everywhere") == 2
    assert "forall x0 x1, (-1 <= x0 <= 1)%Z -> (-1 <= x1 <= 1)%Z -> satisfies" in text
    assert holds("coq", files, session)


def test_an_export_needs_no_coq_and_a_sample_states_no_accuracy(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    model, certificate = small()
    nnbounds.export(certificate, tmp_path, "coq", model=model, sample=2)
    theorems = (tmp_path / "Theorems.v").read_text()
    assert re.findall(r"Theorem (\w+)", theorems) == [
        "no_fault",
        "error_bound",
        "within_tolerance",
        "same_argmax",
        "each_claim",
        "each_result",
    ]
    assert "2 of the certificate's 3 inputs" in theorems


def test_what_is_not_covered_is_refused_by_name(tmp_path):
    model, feeds = single_node("Abs", Fed(np.int64([2**60 + 1])))
    with pytest.raises(nnbounds.UsageError, match=r"cannot export input 0: .*beyond 2\^53"):
        nnbounds.export(nnbounds.certify(model, [feeds], jobs=1), tmp_path, "coq", model=model)
    assert not list(tmp_path.iterdir())
