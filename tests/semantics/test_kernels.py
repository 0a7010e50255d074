import json
from dataclasses import replace

import numpy as np
import onnx
import pytest

import nnbounds
from nnbounds.semantics.kernels import NAMED_KERNELS, Kernels
from nnbounds.semantics.order import Order

LANES = Kernels("lanes", sum_order=Order(lanes=(2,)))
FEEDS = {"x": np.float32([[2**24, 1, -(2**24), 1]])}


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setitem(NAMED_KERNELS, LANES.name, LANES)
    monkeypatch.setitem(NAMED_KERNELS, "chain", Kernels("chain"))
    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[1,4] x) => (float[1,1] y) { y = ReduceSum(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def test_the_kernels_decide_the_run_and_its_bound(model):
    loaded = nnbounds.load(model)
    assert (loaded.run(FEEDS)["y"], loaded.run(FEEDS, kernels="lanes")["y"]) == (1, 2)
    assert loaded.roundoff(FEEDS, kernels="lanes")["y"] < 1e-9 < loaded.roundoff(FEEDS)["y"]


@pytest.mark.parametrize("checker", ["arb", "z3"])
def test_stored_kernels_reach_the_checkers_and_cannot_pass_under_another_name(model, checker):
    path = model.with_name("c.json")
    nnbounds.certify(model, [FEEDS], kernels="lanes", atol=0.5).save(path)
    assert json.loads(path.read_text())["arithmetic"]["kernels"]["sum_order"]["lanes"] == [2]
    certificate = nnbounds.Certificate.load(path)
    assert (certificate.status, certificate.kernels) == ("proved", LANES)
    assert nnbounds.check(certificate, checker=checker).status == "proved"
    assert nnbounds.check(replace(certificate, kernels=Kernels("chain"), profile="chain")).status == "refuted"
    assert "not those of" in nnbounds.check(replace(certificate, kernels=replace(LANES, matmul_order=Order(8)))).reason


@pytest.mark.parametrize("name", ["H100", "ONNXRuntime", "tensorrt"])
def test_kernels_cannot_take_a_name_that_nnbounds_gives_to_none(model, name):
    certificate = nnbounds.certify(model, [FEEDS], kernels="lanes", atol=0.5)
    result = nnbounds.check(replace(certificate, kernels=replace(LANES, name=name), profile=name), "arb")
    assert result.status == "refuted" and "not those of" in result.reason


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": [FEEDS], "kernels": "tpu"}, "unknown kernels 'tpu': choose from pinned"),
        ({"inputs": [FEEDS], "kernels": "lanes", "profile": "portable"}, "--kernels does not go with a profile"),
        ({"ranges": {"x": (0, 1)}, "kernels": "lanes"}, "too large to run input by input"),
    ],
)
def test_kernels_that_cannot_be_used_are_refused(model, options, message):
    with pytest.raises(nnbounds.UsageError, match=message):
        nnbounds.certify(model, **options)
