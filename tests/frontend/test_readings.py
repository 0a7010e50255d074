"""A certificate of the first reading of ONNX's operators opens, is checked under that reading, and says so."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest

import nnbounds
from nnbounds.frontend.graph import FIRST_READING, read_model
from tests.onnx_models import Fed, ModelBuilder, single_node
from tests.proof.false_fields import of_generated_text

LARGE = np.full((1, 1, 2, 4), 200, np.float32)


@pytest.fixture
def written_before(tmp_path, monkeypatch):
    def write(**options):
        onnx.save(single_node("Attention", Fed(LARGE), LARGE, LARGE, opset=23)[0], tmp_path / "model.onnx")
        with monkeypatch.context() as patch:
            patch.setattr("nnbounds.api.model.read_model", lambda x: replace(read_model(x), reading=FIRST_READING))
            data = nnbounds.certify(tmp_path / "model.onnx", **options).to_json(tmp_path)
        del data["model"]["reading"]
        (tmp_path / "old.json").write_text(json.dumps(data))
        return tmp_path / "old.json"

    return write


@pytest.mark.parametrize("subject", [{"inputs": LARGE}, {"ranges": {"x0": (199, 200)}, "budget": 0}])
def test_check_names_the_node_that_is_read_otherwise_today(written_before, subject):
    result = nnbounds.check(written_before(format="float16", **subject))
    assert result.status != "refuted" and result.certificate_status == "proved"
    assert "earlier reading of node 'it' (Attention)" in result.conclusion


def test_check_says_nothing_where_the_readings_agree(written_before):
    result = nnbounds.check(written_before(inputs=LARGE), "arb")
    assert result and result.caveat is None


def test_the_old_claims_are_false_under_the_present_reading(written_before):
    path = written_before(inputs=LARGE, format="float16")
    data = json.loads(path.read_text())
    data["model"]["reading"] = 2
    path.write_text(json.dumps(data))
    assert nnbounds.check(path, "arb").status == "refuted"


def test_an_export_names_the_node_too(written_before, tmp_path):
    index = nnbounds.export(written_before(inputs=LARGE, format="float16"), tmp_path / "proof", "coq")
    assert "earlier reading of node 'it'" in index["caveat"]


def test_a_reference_cannot_be_read_the_earlier_way_unnoticed():
    """The first reading ignored a negative softcap, and so took these two for one function."""
    x = np.float32([[[[1, 2], [3, -4]]]])
    plain, capped = (single_node("Attention", Fed(x), x, x, opset=23, softcap=cap)[0] for cap in (0.0, -0.5))
    reference = nnbounds.certify(plain, x, reference=capped, jobs=1).reference
    edited = replace(nnbounds.certify(plain, x, atol=1e-5, jobs=1), reference=replace(reference, reading=FIRST_READING))
    assert "earlier reading of node 'it'" in nnbounds.check(edited, "arb", model=plain, reference=capped).conclusion


def test_the_readings_are_compared_at_every_shape():
    """An empty list of axes once dropped every axis of size 1."""
    m = ModelBuilder()
    squeezed = m.node("Squeeze", m.input("x", ["n", 2]), np.zeros(0, np.int64), name="it")
    model = m.finish(m.node("ReduceMax", squeezed, keepdims=0))
    certificate = nnbounds.certify(model, [{"x": np.ones((n, 2), np.float32)} for n in (2, 1)], jobs=1)
    edited = replace(certificate, model=replace(certificate.model, reading=FIRST_READING))
    assert "earlier reading of" in nnbounds.check(edited, "arb", model=model).conclusion


def test_no_text_was_generated_under_the_first_reading(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    certificate = of_generated_text()
    with pytest.raises(nnbounds.CertificateError, match="first reading"):
        nnbounds.check(replace(certificate, model=replace(certificate.model, reading=FIRST_READING)))
