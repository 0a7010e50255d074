import pytest

from tests.thorough.fuzz import cases
from tests.thorough.fuzz.running import REFUSED, RESULT, outcome

SLOW_TO_START = "operators"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cases.prepare()


@pytest.mark.parametrize("kind", [kind for kind in cases.KINDS if kind != SLOW_TO_START])
def test_damage_gives_a_result_or_a_cause(kind):
    found = {outcome(kind, seed) for seed in range(6)}
    for seed in range(6, 30):
        if len(found) < 2:
            found.add(outcome(kind, seed))
    assert found == {RESULT, REFUSED}


def test_a_traceback_is_a_finding(monkeypatch):
    monkeypatch.setattr("nnbounds.api.tasks.read_labels", lambda source: [][0])
    assert "IndexError" in outcome("labels", 0)
