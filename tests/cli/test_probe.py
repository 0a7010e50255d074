import json
import sys

import pytest

from nnbounds.analysis.probe import probe
from nnbounds.analysis.probe.operators import operator_trials
from nnbounds.cli.main import main


@pytest.fixture(autouse=True)
def few_operators(monkeypatch):
    """tests/analysis/probe/ tries them all."""
    monkeypatch.setattr(probe, "operator_trials", lambda format: operator_trials(format)[:1])


def test_portable_holds_the_installed_onnxruntime(capsys):
    assert main(["probe", "--with", "onnxruntime", "--json"]) == 0
    probes = json.loads(capsys.readouterr().out)["probes"]
    assert all(one["status"] == "proved" and one["values"] for one in probes)
    assert max(one["share"] for one in probes if "Sum" in one["name"]) > 0.9


def test_a_narrow_profile_is_refuted_just_where_it_is_too_narrow(tmp_path, capsys):
    narrow = tmp_path / "narrow.toml"
    narrow.write_text("sum_depth = 64\n[functions.tanh]\nulps = 0.5\nunits = 0\n")
    assert main(["probe", "--with", "onnxruntime", "--profile", str(narrow)]) == 1
    text = capsys.readouterr().out
    refuted = {line.split("  ")[0] for line in text.splitlines() if "OUTSIDE" in line}
    assert text.startswith("REFUTED") and {"Tanh", "CumSum of 4096"} <= refuted
    assert all(name == "Tanh" or name.endswith("4096") for name in refuted)


def test_a_missing_onnxruntime_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert main(["probe", "--with", "onnxruntime"]) == 2
    assert "nnbounds[onnxruntime]" in capsys.readouterr().err
