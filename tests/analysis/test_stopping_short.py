"""`faults_only` and `fail_fast`."""

from xml.etree import ElementTree

import numpy as np
import pytest

import nnbounds
from nnbounds.cli import terminal
from nnbounds.engine import shard
from nnbounds.engine.prepared import Prepared
from nnbounds.report.claimed import shown_summary
from tests.onnx_models import ModelBuilder


def square():
    m = ModelBuilder()
    x = m.input("x", ["n"])
    return m.finish(m.node("Mul", x, x, name="square"))


def feeds(*values):
    """Their lengths take turns, so that they fall into several shards."""
    return [{"x": np.full(1 + at % 3, value, np.float32)} for at, value in enumerate(values)]


def test_faults_only_finds_the_same_faults_without_the_real_meaning(monkeypatch):
    inputs = feeds(1.1, 300, np.nan, 2)
    whole = nnbounds.certify(square(), inputs, format="float16")
    monkeypatch.setattr(shard, "refine", None)
    quick = nnbounds.certify(square(), inputs, format="float16", faults_only=True)
    facts = [[(x.verdict, x.first_fault, x.outputs_finite) for x in one.inputs] for one in (whole, quick)]
    assert facts[0] == facts[1]
    assert [x.verdict for x in quick.inputs] == ["finite", "overflow", "nan", "finite"]
    assert nnbounds.check(quick, model=square(), checker="arb")


def test_no_headline_for_faults_only_reads_as_a_bound(tmp_path):
    reports = [tmp_path / f"r.{suffix}" for suffix in ("html", "md", "xml", "csv")]
    certificate = nnbounds.certify(square(), feeds(1.1), faults_only=True, report=reports)
    assert (certificate.status, certificate.max_error, certificate.tight) == ("proved", None, False)
    checked = nnbounds.check(certificate, model=square(), checker="arb")
    for text in (str(certificate), str(checked), shown_summary(certificate).as_text()):
        assert "the error is not bounded" in text.splitlines()[0]
    for path in reports[:3]:
        assert "faults only" in path.read_text()
        assert "proved bound" not in path.read_text()


@pytest.mark.parametrize("option", [{"atol": 1}, {"top_k": 1}, {"labels": [0]}])
def test_faults_only_refuses_what_needs_the_real_meaning(option):
    with pytest.raises(nnbounds.UsageError, match="--faults-only"):
        nnbounds.certify(square(), feeds(1), faults_only=True, **option)


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize(("bad", "options"), [(300, {}), (300, {"faults_only": True}), (100.1, {"atol": 0.01})])
def test_fail_fast_ends_at_the_first_refuted_input(jobs, bad, options, tmp_path, monkeypatch):
    monkeypatch.setattr(Prepared, "inputs_at_once", 1 if options.get("faults_only") else 2)
    inputs, told = feeds(1, 2, 3, 1, bad, 1, bad, *[1] * 20), []
    options |= {"format": "float16", "fail_fast": True, "jobs": jobs, "report": tmp_path / "r.xml"}
    certificate = nnbounds.certify(square(), inputs, progress=lambda done, total: told.append(done), **options)
    assert (certificate.status, len(certificate.inputs), certificate.not_run) == ("refuted", 5, 22)
    assert certificate.max_error is None
    assert told[-1] < 27 or jobs > 1
    assert "22 more inputs not run" in str(certificate).splitlines()[0]
    assert len(ElementTree.parse(tmp_path / "r.xml").findall("testsuite/testcase/skipped")) == 22
    certificate.save(tmp_path / "c.json")
    assert nnbounds.check(tmp_path / "c.json", model=square(), checker="arb")


@pytest.mark.parametrize("last", [2, 300])
def test_fail_fast_changes_nothing_if_every_input_is_run(last):
    inputs = feeds(1, 2, 3, last)
    quick, whole = (nnbounds.certify(square(), inputs, format="float16", fail_fast=x) for x in (True, False))
    assert quick.to_json() == whole.to_json()


def test_a_log_gets_a_line_of_progress_now_and_then(monkeypatch, capsys):
    monkeypatch.setattr(terminal, "monotonic", iter([100, 101, 116, 120, 140]).__next__)
    with terminal.progress_bar("Certifying") as progress:
        for done in (0, 1000, 1200, 2500):
            progress(done, 4000)
    assert capsys.readouterr().err.splitlines() == [
        "nnbounds: Certifying: 1,000 of 4,000 done after 16 s",
        "nnbounds: Certifying: 2,500 of 4,000 done after 40 s",
    ]


@pytest.mark.parametrize(
    ("op", "rows", "verdicts"),
    [
        ("ReduceSum", [[1, 2, 3], [4, 5, 6]], ["finite", "finite"]),
        ("Reciprocal", [[-1, 2, 3], [1, 2, 3]], ["finite", "finite"]),  # a box around both holds 0
        ("ReduceSum", [[3e38, -3e38, 3e38], [1, 2, 3], [3e38, 3e38, 0]], ["unknown", "finite", "overflow"]),
    ],
)
def test_faults_alone_are_judged_for_every_order_in_a_profile(op, rows, verdicts):
    m = ModelBuilder()
    model = m.finish(m.node(op, m.input("x", [1, 3])))
    certificate = nnbounds.certify(model, np.float32(rows), profile="portable", faults_only=True)
    assert [(x.verdict, x.max_error) for x in certificate.inputs] == [(verdict, None) for verdict in verdicts]


def test_a_mask_among_the_outputs_is_not_finite_for_faults_alone_in_a_profile():
    m = ModelBuilder()
    model = m.finish(m.node("Where", m.input("x", [1, 1], bool), np.float32([-np.inf]), np.float32([1])))
    certificate = nnbounds.certify(model, np.array([[True], [False]]), profile="portable", faults_only=True)
    assert [(x.verdict, x.outputs_finite) for x in certificate.inputs] == [("finite", False), ("finite", True)]
