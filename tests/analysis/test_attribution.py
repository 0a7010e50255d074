import numpy as np
import pytest

import nnbounds
from nnbounds.analysis.attribution import attribute
from nnbounds.api.model import workspace_of
from nnbounds.arith.native import computing
from nnbounds.certificate.claims import Claims, Padding
from nnbounds.engine.options import Effort
from nnbounds.engine.shard import Shard
from nnbounds.inputs.input_set import Stacked
from nnbounds.semantics.formats import Arithmetic
from tests.example_files import MODEL
from tests.onnx_models import ModelBuilder


def attributed(model, feeds, format, padding=None):
    with computing(1):
        arithmetic = Arithmetic.named(format, None, None, "cast")
        shard = Shard(0, Stacked.of([feeds]), Claims(padding=padding))
        return attribute(workspace_of(model).prepare(shard.inputs.shapes, arithmetic), shard, Effort(jobs=1))


@pytest.mark.parametrize(("format", "slack"), [("bfloat16", 0.1), ("float16", 0.02), (None, 1e-3), ("float64", 1e-3)])
def test_contributions_add_up_to_the_true_error_of_the_worst_element(format, slack):
    model = nnbounds.load(MODEL)
    for tokens in ([[3, 41]], [[17, 5]], [[30, 31]]):
        feeds = {"tokens": np.array(tokens)}
        found = attributed(model, feeds, format)
        bounds = model.roundoff(feeds, format)["logits"]
        assert abs(found.error) == pytest.approx(bounds.max(), rel=1e-2, abs=0)
        assert abs(found.unexplained) < slack * abs(found.error)
        assert sum(found.modules.values()) == pytest.approx(found.error, rel=slack, abs=0)


def test_a_weight_an_input_and_a_node_each_get_their_own_rounding():
    m = ModelBuilder()
    weight, x = np.float32(0.1), np.float32(3.3)
    model = m.finish(m.node("Mul", m.input("x", [1]), m.weight([float(weight)], "w"), name="/block/scale/Mul"))
    found = attributed(model, {"x": np.array([x])}, "float16")
    w16, x16 = float(np.float16(weight)), float(np.float16(x))
    assert {(part.kind, part.name, part.module): part.error for part in found.contributions} == {
        ("weight", "w", "block.scale"): (w16 - float(weight)) * x16,
        ("input", "x", ""): (x16 - float(x)) * w16,
        ("node", "/block/scale/Mul", "block.scale"): float(np.float16(w16 * x16)) - w16 * x16,
    }
    assert "first-order estimate" in found.to_json()["method"]


def test_masks_do_not_spoil_the_sum():
    m = ModelBuilder()
    masked = m.node("Add", m.input("x", [1, 4]), [0.0, -np.inf, -3e38, 0.0])
    model = m.finish(m.node("Erf", m.node("Softmax", masked)))
    found = attributed(model, {"x": np.float32([[0.3, 1.1, 2.2, 0.7]])}, "float16")
    assert abs(found.unexplained) < 0.01 * abs(found.error)


def test_a_changed_decision_is_left_unexplained():
    m = ModelBuilder()
    found = attributed(m.finish(m.node("Floor", m.input("x", [1]))), {"x": np.float32([0.99999])}, "float16")
    assert (found.error, found.unexplained, found.contributions) == (1, 1, ())


def test_padding_and_errors_that_are_not_finite_are_passed_over():
    m = ModelBuilder()
    m.input("attention_mask", [1, 3], np.int64)
    model = m.finish(m.node("Exp", m.input("x", [1, 3]), name="y"))
    feeds = {"x": np.float32([[0.1, 9.1, 20]]), "attention_mask": np.array([[1, 0, 1]])}
    assert attributed(model, feeds, "float16").element == (0, 1)
    assert attributed(model, feeds, "float16", Padding("attention_mask", {"y": 1})).element == (0, 0)
    assert attributed(model, feeds | {"x": np.float32([[20, 20, 20]])}, "float16") is None
