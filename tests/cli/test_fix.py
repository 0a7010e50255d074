import ast
import json
import shlex

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.transformers.onnx_model import OnnxModel

import nnbounds
from nnbounds.cli.main import main
from tests.onnx_models import ModelBuilder

AWKWARD = 'a "b" $(c); [red]d:0'
UNUSABLE = "it's,\x1b[2J"


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    m = ModelBuilder()
    large = m.node("Mul", m.input("x", ["batch", 2]), m.node("Constant", value_float=1e6, name="k"), name=AWKWARD)
    onnx.save(m.finish(m.node("Tanh", m.node("Log", large, name=UNUSABLE))), "model.onnx")
    np.save("x.npy", np.float32([[1, 2]]))
    return ["fix", "model.onnx", "x.npy", "--format", "fp16", "-o", "mixed.onnx"]


def test_the_node_lists_can_be_pasted(command, capsys):
    assert main(command) == 0
    text = capsys.readouterr().out
    assert text.startswith("FIXED")
    assert "\x1b" not in text
    python, shell = (next(x for x in text.splitlines() if key in x) for key in ("node_block_list", "--fp16"))
    names = ast.literal_eval(python.partition("node_block_list=")[2].removesuffix(")"))
    assert names == [AWKWARD, UNUSABLE, "k"]
    assert f"--layerPrecisions={AWKWARD}:fp32" in shlex.split(shell)[2]
    assert "trtexec cannot be given 1 name" in text
    assert "trtexec --onnx=mixed.onnx" in text
    model = OnnxModel(onnx.load("model.onnx"))
    exec(python.strip(), {"model": model})
    model.topological_sort()
    assert {node.name for node in model.model.graph.node} >= set(names)
    between = next(node for node in model.model.graph.node if node.name == UNUSABLE).input[0]
    assert model.output_name_to_node()[between].name == AWKWARD, "a cast between kept nodes would overflow"
    converted = onnxruntime.InferenceSession(model.model.SerializeToString())
    assert converted.run(None, {"x": np.load("x.npy")})[0].tolist() == [[1, 1]]


def test_the_certificate_is_about_the_file_and_its_original(command, capsys, tmp_path):
    assert main([*command, "--json", "--atol", "1e-3", "--certificate", "cert.json"]) == 0
    data = json.loads(capsys.readouterr().out)
    assert (data["status"], data["conversion"]["nodes"]) == ("proved", {"converted": 1, "total": 3})
    certificate = nnbounds.Certificate.load("cert.json")
    assert certificate.model.path.samefile("mixed.onnx")
    assert certificate.reference.path.samefile("model.onnx")
    assert certificate.max_error == data["max_error"] <= 1e-3


def test_a_model_that_cannot_be_repaired_exits_with_1(command, capsys, tmp_path):
    np.save("x.npy", np.float32([[-1, 2]]))
    assert main([*command, "--certificate", "cert.json"]) == 1
    assert "no precision helps" in capsys.readouterr().out
    assert {path.name for path in tmp_path.iterdir()} == {"model.onnx", "x.npy"}


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (["-o", "model.onnx"], "would replace"),
        (["-o", "x.npy"], "would replace"),
        (["-o", "missing/mixed.onnx"], "does not exist"),
        (["--certificate", "mixed.onnx"], "cannot both"),
        (["--format", "float64"], "narrows"),
        (["--atol", "-1"], "not negative"),
    ],
)
def test_bad_usage_is_named(command, capsys, extra, cause):
    assert main([*command, *extra]) == 2
    assert cause in capsys.readouterr().err


def test_a_region_takes_the_place_of_inputs(command, capsys):
    command.remove("x.npy")
    assert main([*command, "--range", "x=1:2", "--budget", "0", "--certificate", "cert.json"]) == 0
    assert "2 nodes whose values do not fit" in capsys.readouterr().out
    assert main(command) == 2
    assert "--range" in capsys.readouterr().err


def test_a_long_node_list_goes_to_a_file(command, capsys, tmp_path):
    m = ModelBuilder()
    x = m.node("Mul", m.input("x", ["batch", 2]), 1e6)
    for layer in range(20):
        x = m.node("Add", x, 1.0, name=f"/encoder/block.{layer}/Add")
    onnx.save(m.finish(x), "long.onnx")
    assert main([command[0], "long.onnx", *command[2:]]) == 0
    text, listed = capsys.readouterr().out, tmp_path / "mixed.onnx.nodes.txt"
    assert "node_block_list" not in text and listed.name in text
    assert "'/encoder/block.19/Add'" in listed.read_text()
    assert main(command) == 0
    assert "block.19" not in listed.read_text()
