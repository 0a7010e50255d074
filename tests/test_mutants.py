"""The mutants of tests/thorough/mutation must keep up with the code."""

from tests.thorough.mutation.mutants import all_mutants
from tests.thorough.native_copy import ROOT


def test_each_mutant_finds_its_text_once():
    sources = {mutant.path: (ROOT / mutant.path).read_text(encoding="utf-8") for mutant in all_mutants()}
    assert sources
    assert [str(mutant) for mutant in all_mutants() if sources[mutant.path].count(mutant.text) != 1] == []


def test_each_mutant_names_a_test_or_says_why_it_is_harmless():
    for mutant in all_mutants():
        assert mutant.text != mutant.becomes and bool(mutant.killed_by) != bool(mutant.harmless), str(mutant)
        if mutant.killed_by:
            path, name = mutant.killed_by.split("::")
            assert f"def {name}(" in (ROOT / path).read_text(encoding="utf-8"), str(mutant)
