"""Every cell of docs/combinations.md is run, on models of one product."""

import re
import shlex
from functools import cache
from pathlib import Path

import jsonschema
import numpy as np
import onnx
import pytest

import nnbounds
from nnbounds.certificate.encoding import Document
from nnbounds.cli.main import main
from nnbounds.combinations import REFUSALS
from nnbounds.proof import exporting
from nnbounds.proof.common.sources import Sources
from nnbounds.proof.smt import solver
from nnbounds.proof.table import NotCovered
from tests import decoders
from tests.certificate.schemas import schema
from tests.onnx_models import ModelBuilder
from tests.proof import judges

W = np.float32([[0.9, 0.5, -0.3], [0.7, 0.2, 0.1]])
EMBEDDINGS = np.float32([[1.1, 1.7], [1.3, 1.2], [1.9, 1.4]])
REGIONS = {
    "Small region": "--range input_ids=0:1 --range attention_mask=1 --dim length=1",
    "Large region": "--range x=1:2 --budget 0",
    "Range on an inner tensor": "--range embedded=1:2 --dim length=1",
}
MODELS = {"Large region": "floats.onnx", "Quantised model": "quantised.onnx"}
ALWAYS = {
    "compare": "--outputs outputs.npz --profile gpu",
    "fix": "-o mixed.onnx",
    "generate": "--max-new-tokens 1",
    "verify": "--label 0 --budget 30",
}


def tables():
    """Each as its rows of cells, by the first cell of each of its columns."""
    page = (Path(__file__).parents[2] / "docs/combinations.md").read_text("utf-8")
    for text in re.findall(r"(?:^\|.*\n)+", page, re.MULTILINE):
        head, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines())
        yield head, rows


def cells(table):
    head, rows = table
    return [(row[0], column, cell) for row in rows for column, cell in zip(head[1:], row[1:], strict=True) if cell]


def plain(sentence):
    return sentence.replace("`", "").rstrip(".").lower()


_, OF_CERTIFY, OF_OTHERS, (_, NUMBERED), (_, FURTHER), OF_CHECKERS = tables()
REASONS = dict(NUMBERED)


def arguments(*texts):
    """A cell names things with commas between them: a command, flags, a region or a model."""
    parts = [part for text in texts for part in text.split(", ")]
    quoted = [part.strip("`") for part in parts if part.startswith("`")]
    assert {part for part in parts if not part.startswith("`")} <= {*REGIONS, *MODELS}
    command = next((part for part in quoted if not part.startswith("-")), "certify")
    model = next((MODELS[part] for part in parts if part in MODELS), "tokens.onnx")
    region = next((REGIONS[part] for part in parts if part in REGIONS), "")
    if command in ("verify", "ranges"):
        given = region or REGIONS["Small region"]
    else:
        given = region if region and command in ("certify", "fix") else f"inputs.npz {region}"
    flags = " ".join(part for part in quoted if part.startswith("-"))
    return shlex.split(f"{command} {model} {given} {ALWAYS.get(command, '')} {flags} --jobs 1")


def of_tokens(gain=1.0, quantised=False):
    m = ModelBuilder()
    x = m.node("Gather", EMBEDDINGS, m.input("input_ids", [1, "length"], np.int64), name="embedded")
    m.input("attention_mask", [1, "length"], np.int64)
    weights = m.node("DequantizeLinear", np.int8(W * 10), 0.1) if quantised else W * np.float32(gain)
    return m.finish(m.node("MatMul", x, weights, name="logits"))


@pytest.fixture(scope="module", autouse=True)
def files(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("combinations"))
        m = ModelBuilder()
        onnx.save(m.finish(m.node("MatMul", m.input("x", [1, 2]), W, name="logits")), "floats.onnx")
        onnx.save(of_tokens(), "tokens.onnx")
        onnx.save(of_tokens(1.001), "original.onnx")
        onnx.save(of_tokens(quantised=True), "quantised.onnx")
        feeds = {"input_ids": [[2]], "attention_mask": [[1]]}
        np.savez("inputs.npz", **feeds)
        np.savez("outputs.npz", **nnbounds.load("tokens.onnx").run(feeds))
        np.save("labels.npy", [[0]])
        decoders.tokenizer(Path())
        yield


def assert_refused(words, reason, capsys):
    assert main(words) == 2
    assert re.search(
        f"does not go with .*: {re.escape(plain(reason))}", " ".join(capsys.readouterr().err.split()).lower()
    )


@pytest.mark.parametrize(("row", "column", "cell"), cells(OF_CERTIFY))
def test_certify_proves_what_is_asked_or_says_why_not(row, column, cell, capsys):
    words = arguments(row, column)
    if cell != "yes":
        return assert_refused(words, REASONS[cell], capsys)
    Path("report.md").unlink(missing_ok=True)
    assert main([*words, "-o", "c.json"]) == 0
    certificate = Document.load("c.json")
    stored = {
        "--profile": certificate.family,
        "--reference": certificate.reference,
        "--format": certificate.arithmetic.format,
        "--labels": getattr(certificate, "accuracy", None),
        "--explain": certificate.diagnosis.departures,
        "--report": Path("report.md").exists(),
        "--range": hasattr(certificate, "ranges"),
    }
    in_effect = {*certificate.claims.asked(), *(flag for flag, value in stored.items() if value)}
    idle = {"--jobs", "--dim", "--budget", "--fail-fast"}
    assert {word for word in words if word.startswith("--")} - idle <= in_effect
    return None


@pytest.mark.parametrize(("row", "column", "cell"), cells(OF_OTHERS))
def test_another_command_succeeds_or_says_why_not(row, column, cell, capsys):
    if cell == "yes":
        assert main(arguments(row, column)) == 0
    else:
        assert_refused(arguments(row, column), REASONS[cell], capsys)


@pytest.mark.parametrize(("pair", "reason"), FURTHER)
def test_a_further_pair_is_refused(pair, reason, capsys):
    assert_refused(arguments(pair), reason, capsys)


def test_the_page_has_every_refusal():
    used = {REASONS[cell] for _, _, cell in cells(OF_CERTIFY) + cells(OF_OTHERS) if cell != "yes"}
    assert used == set(REASONS.values())
    assert {plain(x) for x in (*used, *dict(FURTHER).values())} == {plain(refusal.reason) for refusal in REFUSALS}


@cache
def issued(row):
    path = f"row-{[own[0] for own in OF_CHECKERS[1]].index(row)}.json"
    assert main([*arguments(row), "-o", path]) == 0
    return path


def _each_tool():
    for row, column, cell in cells(OF_CHECKERS):
        is_slow = ("coq" in column and (cell == "yes" or "Large" in row)) or ("z3" in column and cell == "yes")
        yield pytest.param(row, column.strip("`"), cell, marks=[pytest.mark.slow] * is_slow)


@pytest.mark.parametrize(("row", "tool", "cell"), list(_each_tool()))
def test_a_tool_takes_a_certificate_or_says_that_it_does_not(row, tool, cell, request, monkeypatch):
    """That an export holds, and that a false one fails, is tested in test_every_field.py."""
    command, _, name = tool.split()
    monkeypatch.setattr(solver, "_run", judges.z3_output)
    if name == "coq" and command == "check" and request.node.get_closest_marker("slow"):
        request.getfixturevalue("coq_session").stand_in(monkeypatch)
    if command == "check":
        result = nnbounds.check(issued(row), name, jobs=1)
        assert result.status == ("proved" if cell == "yes" else "unknown"), result.reason
    elif cell == "yes":
        assert list(exporting.obligations(Document.load(issued(row)), Sources(), name, None)[0])
    else:
        with pytest.raises(NotCovered):
            exporting.obligations(Document.load(issued(row)), Sources(), name, None)


@pytest.mark.slow
@pytest.mark.parametrize("row", [row[0] for row in OF_CHECKERS[1]])
def test_every_row_meets_its_schema_and_plain_check_takes_it(row, monkeypatch):
    certificate = Document.load(issued(row))
    jsonschema.validate(certificate.to_json(), schema(type(certificate)))
    monkeypatch.setattr(solver, "_run", judges.z3_output)
    assert nnbounds.check(issued(row), jobs=1).status == "proved"
