import pytest

from nnbounds.proof.coq import library
from tests.proof.judges import CoqSession


@pytest.fixture(scope="package")
def session(compiled, tmp_path_factory):
    coq = CoqSession(compiled, tmp_path_factory.mktemp("coq"))
    yield coq
    coq.close()


@pytest.fixture
def one_coq(compiled, session, monkeypatch):
    """`check` then uses a Coq that is already running, since to start one takes longer than most tests."""
    monkeypatch.setattr(library, "compiled", lambda deadline: compiled)
    monkeypatch.setattr(library, "answers", session.answers)
