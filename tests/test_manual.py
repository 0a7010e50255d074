"""The examples run, and so do the manual's commands and snippets. Its indented blocks are only synopses.

An `sh` block has commands alone. In a `console` block each follows a `$`, and must print what stands below it.
"""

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
from nnbounds.cli.commands import COMMANDS
from nnbounds.cli.main import _parsed, main
from nnbounds.frontend import custom
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.coq import library
from tests.onnx_models import ModelBuilder

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "certificates/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
SCRIPTS = ["certify_and_check", "compare_runtime", "every_input", "find_fault"]
SETTING_UP = re.compile(r"^(pip|apt-get|echo|dask|make (demo|test|lint)|python3? -m (tests|benchmarks|venv))\b|//HOST:")
"""Commands that CI runs in its own way, that take too long for it, or that need other machines."""
ELISION = "[...]"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def commands(page):
    """The words of each, its exit status (0, unless a comment gives another), and the output shown, if any is."""
    scripts, sessions = ("".join(blocks(page, language)).replace("\\\n", " ") for language in ("sh", "console"))
    transcripts = (text.split("\n", 1) for text in re.split(r"^\$ ", sessions, flags=re.MULTILINE)[1:])
    for line, shown in [*((line, None) for line in scripts.splitlines()), *transcripts]:
        stated = re.search(r"# exit status (\d)", line)
        for part in () if SETTING_UP.search(line) else line.split(" && "):
            yield shlex.split(part, comments=True), int(stated[1]) if stated else 0, shown


def is_shown(printed, shown):
    """Word for word, but for elisions. Lines may be wrapped in any way."""
    pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split(ELISION))
    return re.fullmatch(pattern, " ".join(printed.split())) is not None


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
def test_the_commands_succeed_and_print_what_is_shown(page, user_files, capsys):
    for (program, *arguments), status, shown in commands(page):
        needed = "coqc" if "coq" in arguments else program
        if needed not in ("nnbounds", "python") and not shutil.which(needed):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{needed} is not installed")
        if program == "nnbounds":
            ended, printed = main(arguments), capsys.readouterr().out
        else:
            cached = [f"LIBRARY={library.compiled(Deadline())}"] if program == "make" else []
            command = [sys.executable if program == "python" else program, *arguments, *cached]
            done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
            ended, printed = done.returncode, done.stdout
        assert ended == status, (arguments, printed)
        assert shown is None or is_shown(printed, shown), f"{shlex.join(arguments)} printed:\n{printed}"
        if program in ("z3", "cvc5"):
            assert printed.split() == ["unsat"]


def test_shown_output_may_differ_only_in_wrapping_and_elisions():
    printed = "PROVED  for 3 inputs\n\nError  at most 1.5e-06\nNote   none\n"
    assert is_shown(printed, "PROVED for 3\n  inputs\nError at most [...]e-06\n[...]")
    for wrong in ("[...] at most 1.6e-06 [...]", "[...] 1.5e-06", "Error [...]", "[...] Note [...] Error [...]", ""):
        assert not is_shown(printed, wrong)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_starts_with_examples_that_parse(name, capsys):
    with pytest.raises(SystemExit):
        main([name, "--help"])
    examples = re.findall(r"^  nnbounds (.*)", capsys.readouterr().out.partition("\noptions:")[0], re.MULTILINE)
    assert examples
    assert all(_parsed(shlex.split(example)).command == name for example in examples)


@pytest.mark.slow
def test_the_examples_in_help_run(user_files):
    """But for `probe`'s, which takes long, and which docs/profiles.md runs."""
    for name, file in {"decoder.onnx": "storyteller.onnx", "tokenizer.json": "storyteller.tokenizer.json"}.items():
        shutil.copy(f"examples/{file}", name)
    shutil.copy("examples/prompts.txt", ".")
    shutil.copy("model.onnx", "mixed.onnx")
    shutil.copy("before.npz", "outputs.npz")
    bounds = (f"(declare-const X_{at} Real) (assert (and (>= X_{at} 0) (<= X_{at} 1)))" for at in range(3))
    Path("property.vnnlib").write_text(" ".join(bounds) + " (declare-const Y_0 Real) (assert (<= Y_0 -1))")
    for name, command in COMMANDS.items():
        for example in () if name == "probe" else command.examples.values():
            assert main([name, *shlex.split(example)]) in ((0, 1) if name == "generate" else (0,)), example


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=name_of)
def test_the_snippets_run(page, user_files):
    for block in blocks(page, "python"):
        exec(block, user_files)
    if "result" in user_files:
        assert user_files["result"].status == "proved"
    if "bounds" in user_files:
        assert 0 < user_files["bounds"].max() < 0.1


def links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        yield (page.parent / target).resolve() if target else page, anchor


def require_place(path, anchor):
    assert path.exists(), path
    if anchor:
        headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], path


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        require_place(path, anchor)


def test_the_readme_lists_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= {path for path, _ in links(PAGES[0])}


def test_pages_that_the_code_names_exist():
    folders = ("nnbounds", "kernels", "benchmarks", "examples", "tests")
    kinds = (".py", ".json", ".v", ".cpp", ".hpp", ".html", ".smt2")
    sources = (path for folder in folders for path in (ROOT / folder).rglob("*") if path.suffix in kinds)
    named = {one for path in sources for one in re.findall(rb"\b(docs/[\w/-]+\.md)#?([\w-]*)", path.read_bytes())}
    assert named
    for page, anchor in named:
        require_place(ROOT / page.decode(), anchor.decode())
