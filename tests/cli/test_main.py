import errno
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import nnbounds
from nnbounds.cli.main import main
from tests import example_files
from tests.onnx_models import Fed, ModelBuilder, single_node

TOKENS = example_files.some_tokens(5)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Good and bad files."""
    at = tmp_path_factory.mktemp("files")
    model = example_files.MODEL.read_bytes()
    arrays = {
        "inputs": {"tokens": TOKENS},
        "name": {"ids": TOKENS},
        "none": {},
        "shape": {"tokens": np.zeros((5, 3), int)},
        "type": {"tokens": TOKENS + 0.5},
        "token": {"tokens": np.array([[1, 2], [3, 64]])},
        "negative": {"tokens": np.array([[-65, 2]])},
        "objects": {"tokens": np.array([None, 1])},
        "x": {"x0": np.float32([[0, 1]])},
    }
    for name, content in arrays.items():
        np.savez(at / f"{name}.npz", **content)
    labels = {"labels": TOKENS.max(1), "few": [1], "high": [64] * 5, "fractions": [0.5] * 5}
    for name, content in labels.items():
        np.save(at / f"{name}.npy", content)
    cut = {"cut.onnx": model[:999], "cut.npz": (at / "inputs.npz").read_bytes()[:99]}
    for name, data in {"model.onnx": model, "empty": b"", "text": b"hello\n", **cut}.items():
        (at / name).write_bytes(data)
    x = Fed(np.zeros((1, 2), np.float32))
    nodes = {
        "log": ("Log", x),
        "operator": ("Frobnicate", x),
        "misshapen": ("MatMul", x, np.zeros((3, 3), np.float32)),
        "mistyped": ("Add", x, [1]),
        "huge": ("Expand", x, [2**31, 2**31, 2]),
    }
    for name, node in nodes.items():
        onnx.save(single_node(*node)[0], at / f"{name}.onnx")
    external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save(single_node("Add", x, [1.0])[0], str(at / "external.onnx"), **external)
    return at


@pytest.fixture
def command(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)

    def run(line, *more):
        try:
            status = main([*line.split(), *map(str, more)])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


BAD_FILES = [
    ("absent.onnx inputs.npz", "absent.onnx"),
    (". inputs.npz", "folder"),
    ("empty inputs.npz", "empty"),
    ("text inputs.npz", "text"),
    ("cut.onnx inputs.npz", "cut.onnx"),
    ("inputs.npz model.onnx", "inputs.npz"),
    ("operator.onnx x.npz", "Frobnicate"),
    ("misshapen.onnx x.npz", "node 'it'"),
    ("mistyped.onnx x.npz", "node 'it'"),
    ("huge.onnx x.npz", "node 'it'"),
    ("model.onnx absent.npz", "absent.npz"),
    ("model.onnx .", "cut.npz is truncated"),
    ("model.onnx empty", "empty"),
    ("model.onnx text", "need a tokenizer"),
    ("model.onnx cut.npz", "truncated"),
    ("model.onnx objects.npz", "Python objects"),
    ("model.onnx name.npz", "no input 'ids'"),
    ("model.onnx none.npz", "'tokens' is missing"),
    ("model.onnx shape.npz", "[5, 3]"),
    ("model.onnx type.npz", "float64"),
    ("model.onnx token.npz", "64"),
    ("model.onnx negative.npz", "-65"),
]
BAD_LINES = [
    *((f"{verb} {files} -o result", cause) for verb in ("certify", "run") for files, cause in BAD_FILES),
    *(
        (f"certify model.onnx inputs.npz {options}", cause)
        for options, cause in [
            ("--labels absent.npy", "absent.npy"),
            ("--labels few.npy", "need 5"),
            ("--labels high.npy", "label 64"),
            ("--labels fractions.npy", "integers"),
            ("--atol -1", "atol"),
            ("--rtol nan", "rtol"),
            ("--atol tiny", "tiny"),
            ("--format float8", "float8"),
            ("--keep-float32 (", "regular expression"),
            ("--keep-float32 a{99999999999999999999}", "regular expression"),
            ("--profile any", "profile"),
            ("--jobs 0", "jobs"),
            ("--max-bits 1", "max_bits"),
            ("-o absent/result", "does not exist"),
            ("-o model.onnx", "would replace"),
            ("-o inputs.npz", "would replace"),
        ]
    ),
    ("certify external.onnx x.npz -o weights.bin", "would replace"),
    ("run external.onnx x.npz -o weights.bin", "would replace"),
    ("inspect cut.onnx", "cut.onnx"),
    ("inspect misshapen.onnx", "node 'it'"),
    ("inspect model.onnx --dim batch=x", "NAME=SIZE"),
    ("inspect model.onnx --dim length=2", "length"),
    ("run model.onnx inputs.npz", "-o"),
    ("", "COMMAND"),
]


@pytest.mark.parametrize(("line", "cause"), BAD_LINES)
def test_bad_input_gives_status_2_and_one_message_and_writes_nothing(command, folder, line, cause):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    status, out, err = command(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith("nnbounds: error: ") and cause in err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize(
    ("line", "status", "word"),
    [
        ("model.onnx inputs.npz --atol 1e-4", 0, "proved"),
        ("model.onnx inputs.npz --atol 1e-9", 1, "refuted"),
        ("log.onnx x.npz", 1, "refuted"),
    ],
)
def test_text_json_and_certificate_agree_with_the_exit_status(command, tmp_path, line, status, word):
    found, text, err = command(f"certify {line} -o", tmp_path / "cert.json")
    assert (found, text.split()[0], err) == (status, word.upper(), "")
    found, text, _ = command(f"certify {line} --json")
    assert (found, json.loads(text)["status"]) == (status, word)
    assert json.loads(text) == nnbounds.Certificate.load(tmp_path / "cert.json").to_json()


def test_unknown_gives_status_3(command, tmp_path):
    m = ModelBuilder()
    third = m.node("Div", m.input("x0", [1, 2]), [3.0])
    onnx.save(m.finish(m.node("Mul", third, [3.0])), tmp_path / "thirds.onnx")
    assert command("certify --atol 0", tmp_path / "thirds.onnx", "x.npz")[0] == 3
    assert command("certify --atol 0 --backend rational", tmp_path / "thirds.onnx", "x.npz")[0] == 0


@pytest.mark.parametrize("format", ["float32", "bfloat16"])
def test_run_writes_what_the_api_gives(command, tmp_path, format):
    assert command(f"run model.onnx inputs.npz --format {format} -o", tmp_path / "out.npz")[0] == 0
    expected = nnbounds.load(example_files.MODEL).run({"tokens": TOKENS}, format)["logits"]
    with np.load(tmp_path / "out.npz") as written:
        np.testing.assert_array_equal(written["logits"], expected.astype(np.float32), strict=True)


def test_run_reports_faults(command, tmp_path):
    status, text, _ = command("run log.onnx x.npz --json -o", tmp_path / "out.npz")
    assert (status, json.loads(text)["faults"]) == (0, [{"index": 0, "verdict": "overflow", "first_fault": "it"}])


def test_inspect_shows_shapes_and_formats(command):
    assert "output 'logits': float32[batch, 64]" in command("inspect model.onnx")[1]
    assert "output 'logits': float16[batch, 64]" in command("inspect model.onnx --format half")[1]
    outputs = json.loads(command("inspect model.onnx --dim batch=7 --json")[1])["outputs"]
    assert outputs == [{"name": "logits", "dtype": "float32", "shape": [7, 64]}]


@pytest.mark.parametrize(("error", "status"), [(OSError(errno.ENOSPC, "No space"), 2), (KeyError("No space"), 70)])
def test_a_failure_is_never_taken_for_a_refutation(command, monkeypatch, error, status):
    def fail(data):
        raise error

    monkeypatch.setattr("nnbounds.cli.certify.show_json", fail)
    found, _, err = command("certify model.onnx inputs.npz --json")
    assert found == status and "No space" in err


def test_the_module_runs_as_a_program(folder):
    files = [folder / "model.onnx", folder / "inputs.npz", "--labels", folder / "labels.npy"]
    line = [sys.executable, "-m", "nnbounds", "certify", "--json", *files]
    done = subprocess.run(line, cwd=Path(__file__).parents[2], capture_output=True, check=True)
    assert json.loads(done.stdout)["accuracy"] == {"correct": 5, "correct_real": [5, 5], "total": 5}
