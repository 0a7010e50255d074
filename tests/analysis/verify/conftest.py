import pytest

from nnbounds.analysis.verify import verify as verifying
from nnbounds.proof.smt import solver
from tests.proof import judges


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(solver, "_run", judges.z3_output)
    monkeypatch.setattr(verifying, "_TURN", 0.02)
    monkeypatch.setattr(verifying, "_PERSISTENCE", 1)
