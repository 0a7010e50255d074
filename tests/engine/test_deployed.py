import json
import sys
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import nnbounds
from nnbounds.cli.main import main
from nnbounds.ir.onnxruntime import functions
from tests.onnx_models import Fed, ModelBuilder, single_node
from tests.onnxruntime_cases import fusions, normal, other
from tests.onnxruntime_runs import by_onnxruntime

EXAMPLES = Path(__file__).parents[2] / "examples"


def small_model():
    m = ModelBuilder(opset=13)
    x = m.input("x", [2, 3])
    scores = m.node("Div", m.node("MatMul", x, other(3, 4), name="product"), 3.0)
    gate = m.node("Add", m.node("Erf", m.node("Div", scores, 2**0.5)), 1.0)
    return m.finish(m.node("Softmax", m.node("Mul", m.node("Mul", scores, gate), 0.5), name="y")), {"x": normal(2, 3)}


def saved(tmp_path, model, feeds, kernels="onnxruntime", **options):
    onnx.save(model, tmp_path / "m.onnx")
    nnbounds.certify(tmp_path / "m.onnx", [feeds], kernels=kernels, **options).save(tmp_path / "c.json")
    return nnbounds.Certificate.load(tmp_path / "c.json")


def test_the_bound_is_the_distance_of_onnxruntimes_own_outputs_from_the_model_as_written(tmp_path):
    model, feeds = next(fusions())
    certificate = saved(tmp_path, model, feeds, report=[tmp_path / "r.html", tmp_path / "r.csv"])
    (real,) = nnbounds.load(model).enclose(feeds).values()
    distance = np.abs(by_onnxruntime(model, feeds)[0] - real.lower).max()
    assert (certificate.status, certificate.tight) == ("proved", True)
    assert distance <= certificate.max_error <= distance * 1.01
    assert "evidence, not proof" in str(certificate)
    stored = json.loads((tmp_path / "c.json").read_text())["arithmetic"]["kernels"]["runtime"]["nodes"]
    assert {"LayerNormalization", "FusedMatMul"} <= {node["op_type"] for node in stored}
    assert {node["name"] for node in stored} <= {node.name for node in model.graph.node}
    assert "LayerNormalization" in (tmp_path / "r.csv").read_text()


@pytest.mark.parametrize("checker", ["arb", *(pytest.param(name, marks=pytest.mark.slow) for name in ("z3", "coq"))])
@pytest.mark.parametrize("kernels", ["onnxruntime", "onnxruntime-1.21-neon"])
def test_a_certificate_is_checked_without_onnxruntime(tmp_path, monkeypatch, kernels, checker):
    certificate = saved(tmp_path, *small_model(), kernels)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert nnbounds.check(certificate, checker).status == "proved"
    assert nnbounds.check(replace(certificate, max_error=certificate.max_error / 2), checker).status == "refuted"


@pytest.mark.slow
def test_coq_proves_the_bound_of_onnxruntime_on_the_example():
    feeds = {name: x[:2] for name, x in np.load(EXAMPLES / "max_of_two_inputs.npz").items()}
    certificate = nnbounds.certify(EXAMPLES / "max_of_two.onnx", feeds, kernels="onnxruntime", atol=1e-4)
    assert certificate.status == nnbounds.check(certificate, "coq").status == "proved"


def test_a_wrong_fusion_or_a_misnamed_variant_is_not_accepted(tmp_path):
    certificate = saved(tmp_path, *small_model())
    runtime = certificate.kernels.runtime

    def status(**changes):
        kernels = replace(certificate.kernels, runtime=replace(runtime, **changes))
        return nnbounds.check(replace(certificate, kernels=kernels), "arb").status

    nodes = [onnx.NodeProto.FromString(node) for node in runtime.fusions.nodes]
    (alpha,) = (attribute for node in nodes for attribute in node.attribute if attribute.name == "alpha")
    alpha.f *= 1.001
    assert (
        status(fusions=replace(runtime.fusions, nodes=tuple(node.SerializeToString() for node in nodes))) == "refuted"
    )
    assert (
        status(variant=replace(runtime.variant, sigmoid="none" if runtime.variant.sigmoid != "none" else "from 0"))
        == "refuted"
    )
    assert status(compared=False) == "refuted"
    with pytest.raises(nnbounds.CertificateError, match="do not fit the model"):
        status(fusions=replace(runtime.fusions, nodes=(nodes[0].SerializeToString().replace(b"product", b"another"),)))


def test_a_stored_node_with_a_key_that_is_no_unicode_is_refused(tmp_path):
    stored = saved(tmp_path, *small_model()).to_json()
    stored["arithmetic"]["kernels"]["runtime"]["nodes"][0]["\ud800"] = 1
    (tmp_path / "c.json").write_text(json.dumps(stored))
    with pytest.raises(nnbounds.CertificateError, match="surrogates"):
        nnbounds.Certificate.load(tmp_path / "c.json")


def test_a_rule_that_gives_other_bits_leaves_the_answer_unknown_at_its_node(tmp_path, monkeypatch):
    monkeypatch.setattr(functions, "_EXP", (0, *functions._EXP[1:]))
    model, feeds = small_model()
    certificate = saved(tmp_path, model, feeds, labels=[0, 1], report=tmp_path / "r.html")
    assert (certificate.status, certificate.max_error, certificate.accuracy) == ("unknown", None, None)
    assert "first at node 'y' (Softmax)" in certificate.reason
    assert "compare MODEL INPUTS --with onnxruntime -o" in certificate.reason
    assert nnbounds.check(certificate).status == "unknown"
    with pytest.raises(nnbounds.ModelError, match="first at node 'y'"):
        nnbounds.load(model).roundoff(feeds, kernels="onnxruntime")


@pytest.mark.parametrize(
    ("op_type", "x", "kernels"),
    [
        ("Softplus", normal(8), "onnxruntime"),
        ("Exp", normal(8).astype(np.float64), "onnxruntime"),
        ("Log", np.float32([2]), "onnxruntime-1.21-neon"),
    ],
)
def test_a_node_with_no_rule_leaves_the_answer_unknown(tmp_path, op_type, x, kernels):
    certificate = saved(tmp_path, *single_node(op_type, Fed(x)), kernels, report=tmp_path / "r.md")
    assert (certificate.status, certificate.inputs[0].verdict) == ("unknown", "unknown")
    assert "no rule" in certificate.reason
    assert "node 'it'" in certificate.reason
    assert nnbounds.check(certificate).status == "unknown"


def test_the_node_with_other_bits_is_found_past_a_type_that_numpy_lacks(monkeypatch):
    monkeypatch.setattr(functions, "_EXP", (0, *functions._EXP[1:]))
    for dtype in (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2):
        m = ModelBuilder(21)
        narrow = m.node("Cast", m.input("x", [2, 9]), to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
        model = m.finish(m.node("Softmax", m.node("Cast", narrow, to=onnx.TensorProto.FLOAT), name="y"))
        assert "first at node 'y'" in nnbounds.certify(model, [{"x": normal(2, 9)}], kernels="onnxruntime").reason


def test_heads_of_one_feature_have_no_rule():
    m = ModelBuilder(23)
    model = m.finish(m.node("Attention", *[m.input("x", [1, 3, 2])] * 3, q_num_heads=2, kv_num_heads=2))
    assert "no rule" in nnbounds.certify(model, [{"x": normal(1, 3, 2)}], kernels="onnxruntime-avx2").reason


def test_a_fault_in_a_fused_node_names_a_node_of_the_model():
    model, _ = small_model()
    certificate = nnbounds.certify(model, [{"x": np.full((2, 3), 3.4e38, np.float32)}], kernels="onnxruntime")
    assert certificate.inputs[0].first_fault == "product"


def test_a_variant_that_is_not_at_hand_says_that_it_was_not_run(tmp_path):
    certificate = saved(tmp_path, *small_model(), "onnxruntime-1.21.1-neon")
    assert (certificate.status, certificate.profile) == ("proved", "onnxruntime-1.21-neon")
    assert "was not run" in str(certificate)


def test_the_command_writes_onnxruntimes_outputs(tmp_path, capsys):
    model, feeds = small_model()
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=40)
    np.savez(tmp_path / "in.npz", **feeds)
    files = [str(tmp_path / name) for name in ("m.onnx", "in.npz", "out.npz")]
    assert main(["run", *files[:2], "-o", files[2], "--kernels", "onnxruntime"]) == 0
    assert np.array_equal(np.load(files[2])["y"], *by_onnxruntime(tmp_path / "m.onnx", feeds))


def test_inspect_lists_the_kernels_steps_and_compare_measures_their_run(tmp_path, capsys):
    model, feeds = small_model()
    bound = saved(tmp_path, model, feeds).max_error
    assert main(["inspect", str(tmp_path / "m.onnx"), "--kernels", "onnxruntime"]) == 0
    assert "fma(" in capsys.readouterr().out
    assert nnbounds.compare(model, [feeds], kernels="onnxruntime", atol=bound).status == "proved"
    assert nnbounds.compare(model, [feeds], kernels="onnxruntime", atol=bound / 2).status == "refuted"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernels": "onnxruntime", "format": "float16"}, "stored formats"),
        ({"kernels": "onnxruntime-sse2"}, "a variant is named as in"),
        ({"kernels": "onnxruntime-1.9-neon"}, "rules for onnxruntime 1.21 to"),
    ],
)
def test_what_onnxruntime_cannot_be_asked_is_refused(options, message):
    model, feeds = small_model()
    with pytest.raises(nnbounds.UsageError, match=message):
        nnbounds.certify(model, [feeds], **options)
