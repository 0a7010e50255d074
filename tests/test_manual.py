"""The examples run, and so do the commands and snippets of the manual. Its indented blocks are only synopses."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import nnbounds
from examples.certify_minilm import fetch
from nnbounds.cli.main import main
from nnbounds.frontend import custom
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.coq import library
from tests.onnx_models import ModelBuilder

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "certificates/README.md", *sorted(ROOT.glob("docs/*.md"))]
SCRIPTS = ["certify_and_check", "compare_runtime", "every_input", "find_fault"]
SETTING_UP = re.compile(r"^(pip|apt-get|echo|dask|make (demo|test|lint)|python -m (tests|benchmarks))\b|//HOST:")
"""Commands that CI runs in its own way, that take too long for it, or that need other machines."""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def commands(page):
    """The words of each, and its exit status: 0, unless a comment gives another."""
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        stated = re.search(r"# exit status (\d)", line)
        for part in () if SETTING_UP.search(line) else line.split(" && "):
            yield shlex.split(part, comments=True), int(stated[1]) if stated else 0


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.fixture
def user_files(tmp_path, monkeypatch):
    """The files that the manual takes a user to have, and the variables that its snippets do."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    m, rng = ModelBuilder(), np.random.default_rng(0)
    hidden = m.node("MatMul", m.input("x", ["batch", 3]), rng.normal(size=(3, 2)).astype(np.float32))
    onnx.save(m.finish(m.node("Relu", m.node("Add", hidden, [0.5, 2.0]), name="y")), "model.onnx")
    model, inputs = nnbounds.load("model.onnx"), {"x": rng.normal(size=(2, 3)).astype(np.float32)}
    outputs = model.run(inputs)
    for name, arrays in (("inputs", inputs), ("before", outputs), ("after", model.run(inputs, accumulate="float64"))):
        np.savez(name, **arrays)
    Path("tensorrt.json").write_text(json.dumps({"y": model.run(inputs, "float16")["y"].tolist()}))
    nnbounds.certify(model, "inputs.npz").save("model.cert.json")
    nnbounds.certify(model, "inputs.npz", profile="portable").save("portable.cert.json")
    nnbounds.certify(model, ranges={"x": (-1, 1)}, budget=0).save("region.cert.json")
    yield {"nnbounds": nnbounds, "model": model, "inputs": inputs, "feeds": inputs, "outputs": outputs}
    custom.CUSTOM.clear()


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS)
def test_an_example_gets_the_answer_that_it_expects(script, tmp_path):
    start = "import runpy, sys; sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", start, ROOT / f"examples/{script}.py", tmp_path], cwd=ROOT)
    assert done.returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))], ids=name_of)
def test_the_commands_succeed(page, user_files):
    for (program, *arguments), status in commands(page):
        needed = "coqc" if "coq" in arguments else program
        if needed != "nnbounds" and not shutil.which(needed):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{needed} is not installed")
        if "minilm.onnx" in arguments and not os.path.exists("minilm.onnx"):
            shutil.copy(fetch()[0], "minilm.onnx")
        if program == "nnbounds":
            assert main(arguments) == status, arguments
        elif program == "make":
            subprocess.run([program, *arguments, f"LIBRARY={library.compiled(Deadline())}"], check=True)
        else:
            printed = subprocess.run([program, *arguments], check=True, capture_output=True, text=True).stdout
            assert printed.split() == ["unsat"]


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=name_of)
def test_the_snippets_run(page, user_files):
    for block in blocks(page, "python"):
        exec(block, user_files)
    if "result" in user_files:
        assert user_files["result"].status == "proved"
    if "bounds" in user_files:
        assert 0 < user_files["bounds"].max() < 0.1


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
