import numpy as np
from rich.console import Console

import nnbounds
from nnbounds.report.summary import summary
from tests.onnx_models import ModelBuilder


def shown(x, name="log", **options):
    m = ModelBuilder()
    certificate = nnbounds.certify(m.finish(m.node("Log", m.input("x", ["n", 1]), name=name)), np.float32(x), **options)
    console = Console(width=200)
    with console.capture() as captured:
        console.print(summary(certificate))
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
