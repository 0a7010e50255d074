import re
from importlib.resources import files

import pytest

from nnbounds.errors import UsageError
from nnbounds.proof.common.deadline import Deadline, OutOfTime
from nnbounds.proof.coq import library


def test_every_file_of_the_theory_is_built():
    found = {file.name for file in (files("nnbounds.proof.coq") / "theory").iterdir() if file.name.endswith(".v")}
    assert found == {f"{module}.v" for module in library.MODULES}


@pytest.mark.parametrize("module", library.MODULES)
def test_nothing_is_admitted_or_assumed(module):
    assert not re.search(
        r"\b(Admitted|admit|Axioms?|Parameters?|Conjecture|Unset|bypass_check)\b", library.source(module)
    )


def test_the_trusted_file_needs_nothing_else_of_ours():
    assert "NNBounds" not in library.source("Spec")


def test_a_missing_coq_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match="cannot find coqc: install Coq"):
        library.compiled(Deadline())


@pytest.mark.slow
def test_the_library_is_compiled_once(compiled):
    before = (compiled / "Checker.vo").stat().st_mtime_ns
    assert library.compiled(Deadline()) == compiled
    assert (compiled / "Checker.vo").stat().st_mtime_ns == before


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_is_named(compiled, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with pytest.raises(UsageError, match="Set XDG_CACHE_HOME"):
        library.compiled(Deadline())


@pytest.mark.slow
def test_coq_is_ended_at_the_deadline(compiled, tmp_path):
    file = tmp_path / "Endless.v"
    file.write_text("Require Import PArith. Eval vm_compute in Pos.iter negb true 1000000000000000.\n")
    with pytest.raises(OutOfTime):
        list(library.output_of(file, compiled, Deadline.after(1)))
