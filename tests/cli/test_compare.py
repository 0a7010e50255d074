import base64
import io
import json
import sys

import numpy as np
import onnx
import pytest

from nnbounds.analysis.compare.compare import Comparing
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


def test_a_tolerance_that_printing_alone_may_break_says_so(compare):
    np.savetxt("y.csv", Y, "%.3f", ",")
    status, text = compare("--outputs", "y.csv", "--atol", "1e-5")
    assert status == 1 and "a tolerance counts the rounding of printing" in " ".join(text.split())


@pytest.mark.parametrize("flags", [(), ("--atol", "1e-5")])
def test_the_headline_says_that_a_misnamed_output_was_not_judged(compare, flags):
    m = ModelBuilder()
    x = m.input("x", ["batch", 4])
    onnx.save(m.finish(m.node("Sqrt", x, name="y"), m.node("Exp", x, name="z")), "model.onnx")
    np.savez("y.npz", y=np.sqrt(X), Z=100 * X)
    status, text = compare("--outputs", "y.npz", *flags)
    assert status == 0 and "1 output of the model went unjudged" in " ".join(text.split("\n\n")[0].split())
    assert json.JSONDecoder().raw_decode(compare("--outputs", "y.npz", "--json", *flags)[1])[0]["runtimes"][0][
        "missing_outputs"
    ] == ["z"]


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


def results(rows, *runners):
    listed = [[name, [{"outputs": {"y": polygraphy(factor * row[None])}} for row in rows]] for name, factor in runners]
    return json.dumps({"polygraphy_class": "RunResults", "lst": listed})


@pytest.mark.parametrize("form", ["file", "folder"])
def test_each_of_polygraphys_runners_is_a_runtime(compare, tmp_path, form):
    runners = ("trt", np.float32(1.01)), ("onnxrt", 1)
    if form == "file":
        (tmp_path / "saved").write_text(results(Y, *runners))
    else:
        (tmp_path / "saved").mkdir()
        for index, row in enumerate(Y, 9):
            (tmp_path / "saved" / f"{index}.json").write_text(results([row], *runners))
    data = json.loads(compare("--outputs", "saved", "--json")[1])
    found = [(runtime["name"], runtime["finding"]) for runtime in data["runtimes"]]
    assert found == [("saved (trt)", "not-round-off"), ("saved (onnxrt)", "round-off")]


def test_polygraphys_folders_of_inputs_and_of_results_get_a_certificate(compare, tmp_path):
    for name in ("in", "out"):
        (tmp_path / name).mkdir()
    for index, (x, y) in enumerate(zip(X, Y, strict=True)):
        (tmp_path / "in" / f"{index:08}.json").write_text(json.dumps({"x": polygraphy(x[None])}))
        (tmp_path / "out" / f"{index:08}.json").write_text(results([y], ("trt", 1)))
    assert main(["compare", "model.onnx", "in", "--outputs", "out", "-o", "c.json"]) == 0
    assert main(["check", "c.json", "--with", "arb"]) == 0
    (tmp_path / "out" / "00000001.json").write_text(results([Y[1]], ("other", 1)))
    assert compare("--outputs", "out")[0] == 2


def test_onnxruntime_finds_external_data_in_the_hugging_face_cache(compare, tmp_path):
    (tmp_path / "blobs").mkdir()
    for name, blob in (("model.onnx", "a1"), ("weights", "b2")):
        (tmp_path / name).rename(tmp_path / "blobs" / blob)
        (tmp_path / "snapshot").mkdir(exist_ok=True)
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{blob}")
    assert main(["compare", "snapshot/model.onnx", "inputs.npz", "--with", "onnxruntime"]) == 0


def test_a_tolerance_is_judged_in_place_of_the_profile(compare):
    np.savez("y.npz", y=Y + np.float32([[0], [1e-3], [0]]))
    status, text = compare("--outputs", "y.npz", "--atol", "2e-3", "--json")
    data = json.loads(text)
    assert (status, data["status"], data["finding"], data["runtimes"][0]["spans"]) == (0, "proved", None, 0)
    status, text = compare("--outputs", "y.npz", "--rtol", "1e-5")
    assert status == 1 and text.startswith("REFUTED") and "for 1 of 3 inputs" in text and "input 1: 'y'[0, " in text


def test_the_distance_comes_first_and_survives_a_budget_that_runs_out(compare, capsys, monkeypatch):
    np.savez("y.npz", y=Y)
    status, text = compare("--outputs", "y.npz", "--budget", "0")
    assert status == 3 and text.startswith("UNDECIDED  the budget ran out") and "|output - real| <= " in text
    assert (
        compare("--outputs", "y.npz", "--budget", "-1")[0] == compare("--outputs", "y.npz", "--budget", "nan")[0] == 2
    )
    early, judge = [], Comparing.judge
    monkeypatch.setattr(Comparing, "judge", lambda *given: (early.append(capsys.readouterr().err), judge(*given)))
    assert compare("--outputs", "y.npz")[0] == 0 and early[0].startswith("y.npz: |output - real| <= ")
