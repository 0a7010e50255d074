"""The examples run, and so do the commands and snippets of the manual that name only files of the checkout."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nnbounds.cli.main import main
from nnbounds.frontend import custom

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "certificates/README.md", *sorted(ROOT.glob("docs/*.md"))]
SCRIPTS = ["certify_and_check", "compare_runtime", "every_input", "find_fault"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    yield
    custom.CUSTOM.clear()


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS)
def test_an_example_gets_the_answer_that_it_expects(script, tmp_path):
    start = "import runpy, sys; sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", start, ROOT / f"examples/{script}.py", tmp_path], cwd=ROOT)
    assert done.returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/reports.md"])
def test_the_commands_succeed(page, checkout):
    lines = [line for block in blocks(ROOT / page, "sh") for line in block.splitlines() if line.startswith("nnbounds ")]
    assert lines
    assert [main(shlex.split(line, comments=True)[1:]) for line in lines] == [0] * len(lines)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_snippets_run(page, checkout):
    names = {}
    for block in blocks(ROOT / page, "python"):
        exec(block, names)
    assert 0 < names["bounds"].max() < 0.1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
