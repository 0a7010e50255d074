"""`--kernels` with a GPU's name, from the model to the checked certificate."""

import json
from dataclasses import replace

import numpy as np
import pytest

import nnbounds
from nnbounds.cli.main import main
from nnbounds.semantics.tensor_cores import GPUS
from tests.example_files import MODEL
from tests.onnx_models import Fed, ModelBuilder, single_node

TOKENS = [{"tokens": np.array([[3, 41]])}]


def dot(row, column, **options):
    model, feeds = single_node("MatMul", Fed(np.float32([row])), np.float32([column]).T)
    return nnbounds.load(model).run(feeds, **options).popitem()[1].item()


@pytest.mark.parametrize("backend", ["native", "rational"])
@pytest.mark.parametrize(
    ("kernels", "format", "on_a_tensor_core"),
    [
        ("v100", "float32", False),
        ("v100", "bfloat16", False),
        ("v100", "float16", True),
        ("h100", "float64", False),
        *((gpu, format, True) for gpu in ("a100", "B200") for format in ("float32", "float16", "bfloat16")),
    ],
)
def test_the_format_picks_the_unit(kernels, format, on_a_tensor_core, backend):
    """Aligned to 2^28, the 1 is lost. The chain has cancelled by then."""
    result = dot([2**14, -(2**14), 1], [2**14, 2**14, 1], kernels=kernels, format=format, backend=backend)
    assert result == (0 if on_a_tensor_core else 1)


def test_a_node_that_is_kept_in_float32_takes_tf32():
    assert dot([1e5 + 1], [1], kernels="ada", format="float16", keep_float32="MatMul") == 100032


def test_a_bias_is_added_afterwards_in_float32():
    model, feeds = single_node("Gemm", Fed(np.float32([[1 + 2**-12]])), np.float32([[1]]), np.float32([2**-23]))
    assert nnbounds.load(model).run(feeds, kernels="a100").popitem()[1] == 1 + 2**-23


def test_an_operand_that_overflows_tf32_is_a_fault_that_arb_confirms():
    m = ModelBuilder()
    model = m.finish(m.node("MatMul", m.input("x", [1, 1]), np.float32([[0.5]]), name="product"))
    feeds = {"x": np.float32([[np.finfo(np.float32).max]])}
    certificate = nnbounds.certify(model, feeds, kernels="h100")
    assert (certificate.inputs[0].verdict, certificate.inputs[0].first_fault) == ("overflow", "product")
    assert nnbounds.check(certificate, model=model) and nnbounds.certify(model, feeds).status == "proved"


@pytest.mark.parametrize(("kernels", "format"), [("h100", None), ("v100", "float16")])
def test_only_arb_accepts_the_certificate_and_only_under_its_own_name(kernels, format, tmp_path):
    nnbounds.certify(MODEL, TOKENS, kernels=kernels, format=format, explain=True).save(tmp_path / "c.json")
    stored = json.loads((tmp_path / "c.json").read_text())["arithmetic"]["kernels"]["tensor_cores"]
    certificate = nnbounds.Certificate.load(tmp_path / "c.json")
    assert stored == [vars(core) for core in GPUS[kernels]] and certificate.tight
    checked = nnbounds.check(certificate)
    assert (checked.status, checked.checkers) == ("proved", ("arb",))
    assert "not TensorRT" in str(certificate) and "not TensorRT" in str(checked)
    for checker in ("z3", "coq"):
        assert "no tensor cores" in nnbounds.check(certificate, checker).reason
    with pytest.raises(nnbounds.UsageError, match="no tensor cores"):
        nnbounds.obligations(certificate)
    other = replace(certificate, kernels=replace(certificate.kernels, tensor_cores=GPUS["a100"]))
    assert "not those of" in nnbounds.check(other).reason


def test_tf32_is_round_off_only_for_the_gpu_profile():
    rng = np.random.default_rng(0)
    model, feeds = single_node(
        "MatMul", Fed(rng.normal(size=(4, 40)).astype("f")), rng.normal(size=(40, 8)).astype("f")
    )
    assert nnbounds.compare(model, [feeds], kernels="a100", profile="gpu").finding == "round-off"
    result = nnbounds.compare(model, [feeds], kernels="a100")
    assert (result.finding, result.explanations[0].cause) == ("not-round-off", "tf32")
    assert "not TensorRT" in str(result)


def test_the_commands_show_the_rule_and_refuse_another_accumulator(capsys):
    assert main(["inspect", str(MODEL), "--kernels", "h100"]) == 0
    assert "TensorCore(operands='tf32', ties='away', block=8, fraction_bits=25)" in capsys.readouterr().out
    assert main(["inspect", str(MODEL), "--kernels", "h100", "--accumulate", "float16"]) == 2
    assert "float32 accumulator" in capsys.readouterr().err
