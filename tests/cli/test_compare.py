import base64
import io
import json
import sys

import numpy as np
import onnx
import pytest

from nnbounds.cli.main import main
from tests.onnx_models import ModelBuilder

X = np.random.default_rng(0).uniform(1, 2, (3, 4)).astype(np.float32)
W = np.linspace(1, 2, 4, dtype=np.float32)
Y = np.sqrt(X * W)


@pytest.fixture
def compare(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    m = ModelBuilder()
    model = m.finish(m.node("Sqrt", m.node("Mul", m.input("x", ["batch", 4]), W, name="[b]old"), name="y"))
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    np.savez("inputs.npz", x=X)

    def run(*arguments):
        status = main(["compare", "model.onnx", "inputs.npz", *arguments])
        captured = capsys.readouterr()
        return status, captured.out + captured.err

    return run


def polygraphy(x):
    stream = io.BytesIO()
    np.save(stream, x)
    return {"values": {"array": base64.b64encode(stream.getvalue()).decode()}, "polygraphy_class": "LazyArray"}


def test_each_kind_of_file_gives_the_same_answer(compare, tmp_path):
    np.savez("y.npz", y=Y)
    onnx.save_tensor(onnx.numpy_helper.from_array(Y), "y.pb")
    iterations = [{"outputs": {"y": polygraphy(row[None])}} for row in Y]
    (tmp_path / "y.json").write_text(json.dumps({"polygraphy_class": "RunResults", "lst": [["trt", iterations]]}))
    answers = [compare("--outputs", name, "--json") for name in ("y.npz", "y.pb", "y.json")]
    assert {status for status, _ in answers} == {0}
    (found,) = {(data["finding"], data["max_error"]) for data in (json.loads(text) for _, text in answers)}
    assert found == ("round-off", pytest.approx(np.abs(Y - np.sqrt(X.astype(float) * W)).max(), rel=0.01))


def test_text_is_trusted_only_to_its_last_digit(compare):
    np.savetxt("y.csv", Y, "%.4f", ",")
    assert compare("--outputs", "y.csv")[0] == 0
    np.savetxt("y.csv", Y + 0.0003, "%.4f", ",")
    assert compare("--outputs", "y.csv")[0] == 1
    np.savetxt("y.csv", Y, "%.1f", ",")
    assert compare("--outputs", "y.csv")[0] == 3


def test_a_file_and_onnxruntime_are_ranked_and_the_node_is_named_as_text(compare):
    np.savez("y.npz", **{"[b]old": 4 * X * W, "y": 2 * Y})
    status, text = compare("--outputs", "y.npz", "--with", "onnxruntime")
    assert status == 1 and text.startswith("NOT-ROUND-OFF") and "node '[b]old'" in text
    assert "onnxruntime" in next(line for line in text.splitlines() if line.startswith("Nearer"))


def test_bad_usage_is_named(compare, monkeypatch):
    assert compare() == (2, "nnbounds: error: there is nothing to compare: give --outputs FILE or --with onnxruntime\n")
    assert compare("--outputs", "absent.npz")[0] == 2
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    status, text = compare("--with", "onnxruntime")
    assert status == 2 and "nnbounds[onnxruntime]" in text
