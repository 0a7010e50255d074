import numpy as np
import onnx
import pytest

import nnbounds
from tests.frontend.test_exports import FOLDER, feeds_for
from tests.onnx_models import Fed, ModelBuilder, single_node
from tests.onnxruntime_cases import FAMILIES, normal, same_bits
from tests.onnxruntime_runs import by_onnxruntime

VARIANTS = ["onnxruntime-1.32-avx2", "onnxruntime-1.32-avx512", "onnxruntime-1.21-neon"]
WITHOUT_RULE = {
    "dinov2.torchscript": "Resize",
    "llama.builder": "GroupQueryAttention",
    "gpt-oss.builder": "GroupQueryAttention",
}
TRANSFORMERS = sorted(x for x in FOLDER.glob("*.onnx") if not x.name.startswith("cnn") and x.stem not in WITHOUT_RULE)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_bit_is_that_of_the_installed_onnxruntime(family):
    for number, (model, feeds) in enumerate(FAMILIES[family]()):
        ours = nnbounds.load(model).run(feeds, kernels="onnxruntime").values()
        assert all(same_bits(*pair) for pair in zip(ours, by_onnxruntime(model, feeds), strict=True)), number


@pytest.mark.slow
@pytest.mark.parametrize("path", TRANSFORMERS, ids=lambda path: path.stem)
def test_every_bit_of_an_exported_transformer_is_onnxruntimes(path):
    feeds = feeds_for(onnx.load(path), right=2)
    ours = nnbounds.load(path).run(feeds, kernels="onnxruntime").values()
    assert all(map(same_bits, ours, by_onnxruntime(path, feeds)))


@pytest.mark.parametrize(("name", "op_type"), WITHOUT_RULE.items())
def test_an_export_with_an_operator_that_has_no_rule_is_unknown_at_that_node(name, op_type):
    path = FOLDER / f"{name}.onnx"
    feeds = {"input_ids": [[1, 2, 3]]} if name.endswith("builder") else feeds_for(onnx.load(path))
    certificate = nnbounds.certify(path, [feeds], kernels="onnxruntime")
    assert certificate.status == "unknown" and f"no rule for onnxruntime's {op_type} at node" in certificate.reason


def verdict(model, feeds, kernels):
    (result,) = nnbounds.certify(model, [feeds], kernels=kernels).inputs
    return result.verdict, result.first_fault


@pytest.mark.parametrize("kernels", VARIANTS)
@pytest.mark.parametrize("op_type", ["Softmax", "Tanh", "Sigmoid", "Erf", "FastGelu", "QuickGelu"])
def test_what_a_kernel_clamps_by_design_is_no_fault(op_type, kernels):
    domain = {"domain": "com.microsoft"} if "Gelu" in op_type else {}
    assert verdict(*single_node(op_type, Fed(np.float32([3e38, -3e38, 1e20, 0])), **domain), kernels)[0] == "finite"


@pytest.mark.parametrize("kernels", VARIANTS)
def test_masks_and_guards_keep_their_meaning_inside_the_softmax(kernels):
    def attention(mask, softmax=lambda m, x: m.node("Softmax", x, name="softmax"), guarded=False):
        m = ModelBuilder()
        y = softmax(m, m.node("Add", m.input("x", [2, 20]), np.float32(mask)))
        return m.finish(m.node("Where", m.node("IsNaN", y), 0.0, y) if guarded else y), {"x": normal(2, 20)}

    def written_out(m, x):
        weights = m.node("Exp", x)
        return m.node("Div", weights, m.node("ReduceSum", weights, [-1]))

    some, every = [0, -np.inf] * 10, [[0], [-np.inf]]
    assert verdict(*attention(some), kernels) == ("finite", None)
    assert verdict(*attention(some, written_out), kernels) == ("finite", None)
    assert verdict(*attention(every), kernels) == ("nan", "softmax")
    assert verdict(*attention(every, guarded=True), kernels) == ("finite", None)


def test_an_overflow_that_a_kernel_does_not_handle_is_a_fault():
    assert verdict(*single_node("Exp", Fed(np.float32([1, 89]))), "onnxruntime") == ("overflow", "it")
    norm = single_node("LayerNormalization", Fed(np.float32([[2e19, 2.1e19]])), np.ones(2, np.float32))
    assert verdict(*norm, "onnxruntime-1.21-avx2") == ("overflow", "it"), "it squares the values themselves"
    assert verdict(*norm, "onnxruntime-1.32-avx2") == ("finite", None)


def test_the_tail_of_the_sigmoid_is_zero_though_the_true_one_is_not():
    m = ModelBuilder()
    model = m.finish(m.node("Log", m.node("Sigmoid", m.input("x", [4])), name="log"))
    feeds = {"x": np.float32([2, -17, -18, -21])}
    assert np.isinf(by_onnxruntime(model, feeds)).any()
    (fault,) = nnbounds.certify(model, [feeds], kernels="onnxruntime").diagnosis.faults
    assert (fault.node, fault.real_fails) == ("log", False)
    assert float(fault.real_value) == pytest.approx(feeds["x"][fault.element])
    assert verdict(model, feeds, "pinned") == ("finite", None)
