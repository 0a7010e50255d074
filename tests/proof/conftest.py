import os
import shutil
import subprocess

import pytest

from nnbounds.errors import UsageError
from nnbounds.proof.common.deadline import Deadline
from nnbounds.proof.coq import library
from tests.proof.judges import CoqSession


@pytest.fixture(scope="session")
def compiled():
    """The library, from the user's cache. CI must never skip it."""
    try:
        return library.compiled(Deadline())
    except UsageError as error:
        if isinstance(error, library.CoqFailed) or os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def coq_session(compiled, tmp_path_factory):
    session = CoqSession(compiled, tmp_path_factory.mktemp("coq"))
    yield session
    session.close()


@pytest.fixture
def coq(compiled, tmp_path):
    """Compile a text, and give what Coq prints."""

    def run(text):
        file = tmp_path / "Test.v"
        file.write_text(text)
        return "".join(library.output_of(file, compiled, Deadline.after(600)))

    return run


@pytest.fixture(scope="session")
def make_installed():
    if not shutil.which("make") and not os.environ.get("CI"):
        pytest.skip("make is not installed")


@pytest.fixture
def make(compiled, make_installed):
    def run(folder, library=compiled):
        command = ["make", "-C", folder, *([f"LIBRARY={library}"] if library else [])]
        return subprocess.run(command, capture_output=True, text=True, timeout=900)

    return run
