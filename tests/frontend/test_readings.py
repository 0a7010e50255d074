"""A certificate of the first reading of ONNX's operators opens, is checked under that reading, and says so."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest

import nnbounds
from nnbounds.frontend.graph import FIRST_READING, read_model
from tests.onnx_models import Fed, single_node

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
