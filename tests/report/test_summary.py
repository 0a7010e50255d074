import pickle
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from rich.console import Console

import nnbounds
from nnbounds.report.results import summarise
from nnbounds.report.terminal import rendered
from tests.onnx_models import ModelBuilder


def shown(x, name="log", **options):
    m = ModelBuilder()
    certificate = nnbounds.certify(m.finish(m.node("Log", m.input("x", ["n", 1]), name=name)), np.float32(x), **options)
    console = Console(width=200)
    with console.capture() as captured:
        console.print(rendered(summarise(certificate)))
    return certificate, captured.get()


def test_the_bound_is_shown_as_stored_with_its_profile():
    certificate, text = shown([[2], [3]], atol=1e-3)
    assert text.startswith("PROVED") and f"<= {certificate.max_error!r}," in text and "pinned" in text


def test_many_faults_fit_one_screen():
    _, text = shown([[0], [-1], [2]] * 100)
    assert text.startswith("REFUTED") and len(text.splitlines()) < 20
    assert "overflow at 'log': 100 inputs (0, 3, " in text and "nan at 'log': 100 inputs (1, 4, " in text


def test_a_name_is_neither_markup_nor_an_escape_sequence():
    _, text = shown([[0]], name="[/bold]\x1b[2J")
    assert "[/bold]\\x1b[2J" in text and "\x1b" not in text


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    m = ModelBuilder()
    model, x = m.finish(m.node("Log", m.input("x", [1, 1]), name="<b>$log$")), np.float32([[2]])
    certificate = nnbounds.certify(model, x)
    return [
        certificate,
        nnbounds.certify(model, ranges={"x": (1, 2)}, budget=0),
        nnbounds.check(certificate, "arb", model=model, jobs=1),
        nnbounds.compare(model, x, nnbounds.load(model).run({"x": x})),
        nnbounds.fix(model, x, tmp_path_factory.mktemp("fixed") / "mixed.onnx"),
    ]


def test_every_result_has_the_same_words_as_text_in_a_notebook_and_on_a_terminal(results):
    for result in results:
        console = Console(width=400)
        with console.capture() as captured:
            console.print(rendered(summarise(result)))
        assert [line.rstrip() for line in captured.get().splitlines()] == str(result).splitlines()
        cells = ElementTree.fromstring(result._repr_html_()).itertext()
        assert " ".join(cells).split() == str(result).replace(summarise(result).separator, " ", 1).split()


def test_a_result_prints_in_a_process_that_has_imported_nothing_else(results):
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer))"
    printed = subprocess.run([sys.executable, "-c", program], input=pickle.dumps(results[2]), capture_output=True)
    assert printed.stdout.decode() == f"{results[2]}\n"
