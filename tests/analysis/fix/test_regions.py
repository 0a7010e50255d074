import numpy as np
import onnx
import pytest

import nnbounds
from nnbounds.api.fixing import fix
from nnbounds.errors import UsageError
from tests.onnx_models import ModelBuilder


def softplus():
    m = ModelBuilder()
    x = m.node("Mul", m.input("x", [1, 1]), 0.3, name="scale")
    return m.finish(m.node("Log", m.node("Add", m.node("Exp", x, name="exp"), 1.0, name="add"), name="log"))


def kept(result):
    return {entry.node for entry in result.conversion.kept}


def test_a_wider_region_keeps_more(tmp_path):
    out = tmp_path / "mixed.onnx"
    assert not kept(fix(softplus(), None, out, ranges={"x": (-5, 30)}, budget=0))
    result = fix(softplus(), None, out, ranges={"x": (-5, 100)}, budget=0)
    assert (result.status, kept(result), result.max_error) == ("proved", {"exp", "add", "log"}, None)
    onnx.checker.check_model(out, full_check=True)
    assert nnbounds.certify(out, {"x": np.float32([[100]])}).status == "proved"


def test_a_fault_that_no_sample_meets_is_prevented(tmp_path):
    m = ModelBuilder()
    gap = m.node("Abs", m.node("Sub", m.input("x", [1, 1]), 7.5))
    model = m.finish(m.node("Log", m.node("Div", 10.0, m.node("Add", gap, 1e-4), name="peak"), name="log"))
    assert nnbounds.certify(model, {"x": np.float32([[7.5]])}, format="float16").status == "refuted"
    result = fix(model, None, tmp_path / "mixed.onnx", ranges={"x": (0, 100)}, budget=0)
    assert kept(result) == {"peak", "log"}


def test_a_tolerance_holds_against_the_original(tmp_path):
    out = tmp_path / "mixed.onnx"
    result = fix(softplus(), None, out, ranges={"x": (0, 20)}, atol=4e-3, budget=0.2)
    assert result.max_error <= 4e-3
    assert 0 < result.conversion.nodes.converted < 4
    inputs = {"x": np.linspace(0, 20, 2000, dtype=np.float32)[:, None]}
    assert nnbounds.certify(out, inputs, reference=softplus(), atol=result.max_error).status == "proved"
    (own,), (original,) = (nnbounds.load(x).enclose({"x": np.float32([[7]])}).values() for x in (out, softplus()))
    assert own.lower <= original.upper
    assert original.lower <= own.upper


def test_a_small_region_is_enumerated(tmp_path):
    m = ModelBuilder()
    model = m.finish(m.node("Sqrt", m.node("Exp", m.node("Gather", [0.1, 5.0, 20.0], m.input("i", [1], np.int64)))))
    result = fix(model, None, tmp_path / "mixed.onnx", ranges={"i": (0, 2)}, rtol=1e-2)
    assert (len(result.certificate.inputs), len(kept(result))) == (3, 2)


def test_a_region_that_float32_fails_on_is_explained(tmp_path):
    result = fix(softplus(), None, tmp_path / "mixed.onnx", ranges={"x": (0, 1000)}, budget=0)
    assert (result.status, result.certificate.witness.first_fault) == ("refuted", "exp")
    assert not list(tmp_path.iterdir())
    with pytest.raises(UsageError, match="not both"):
        fix(softplus(), {"x": np.float32([[1]])}, tmp_path / "mixed.onnx", ranges={"x": (0, 1)})
