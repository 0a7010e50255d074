"""A run that is cut into segments. Neither the cuts nor the hints are trusted."""

import re
from dataclasses import replace

import numpy as np
import pytest

import nnbounds
from nnbounds.proof.coq import cuts, plans
from tests.onnx_models import ModelBuilder
from tests.proof.judges import printed_by

pytestmark = pytest.mark.slow


@pytest.fixture
def exported(monkeypatch):
    """The files for three residual layers. By default a whole run has too few bits to stand in for the segments."""
    monkeypatch.setattr(cuts, "LEAST_COST", 1000)
    monkeypatch.setattr(plans, "needs_big_floats", lambda program: True)
    monkeypatch.setattr(plans, "bits", lambda *programs: 80)
    m, random = ModelBuilder(), np.random.default_rng(0)
    x = m.input("x", [1, 8])
    for _ in range(3):
        x = m.node("Add", x, m.node("Tanh", m.node("MatMul", x, random.standard_normal((8, 8)).astype(np.float32))))
    model = m.finish(x)

    def files(whole="(Big 8)", **options):
        monkeypatch.setattr(plans, "plan", lambda *programs: f"(Plan {whole} [] true)")
        certificate = nnbounds.certify(model, {"x": np.linspace(-1, 2, 8, dtype=np.float32)[None]}, jobs=1, **options)
        found = list(nnbounds.obligations(certificate, "coq", model=model))
        assert sum(x.file.startswith("Segment_float") for x in found) >= 2
        return found

    return files


def said(files, session):
    return " ".join("".join(printed_by(files, session)).split())


def changed(files, name, pattern, replacement):
    (old,) = (x for x in files if x.file == name)
    text = re.sub(pattern, replacement, old.text, count=1)
    assert text != old.text
    return [replace(x, text=text) if x is old else x for x in files]


@pytest.mark.parametrize("options", [{}, {"faults_only": True}])
def test_the_segments_prove_a_true_certificate(exported, session, options):
    assert not re.search("Error|Anomaly|does not reach", said(exported(**options), session))


def test_a_false_hint_is_missed_and_the_input_is_checked_whole(exported, session):
    printed = said(changed(exported(whole="InPairs"), "Hints_real_run_0.v", r"\(W 0x\w+", "(W 0"), session)
    assert '"real_run_0_0" does not reach its hints' in printed
    assert "1 of 1 inputs" in printed
    assert "Error" not in printed


def test_a_segment_must_have_the_steps_of_the_program(exported, session):
    """This one reaches its hints all the same, since the real meaning rounds nothing."""
    printed = said(changed(exported(), "Segment_real_run_0_1.v", r"Float32\) Tanh", "Float64) Tanh"), session)
    assert re.search("Error|Anomaly", printed)
    assert not re.search("does not reach|1 of 1 inputs", printed)


def test_a_step_that_no_segment_computes_is_noticed(exported, session):
    """Nothing reads it, but it has a fault."""
    files = changed(exported(), "Network.v", r"\];\s*outputs", r"; Lookup 0 0\g<0>")
    assert re.search("Error.* meets a fault, or a step that", said(files, session))
