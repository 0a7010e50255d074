import shutil

import pytest

from tests.release.interface import FILES


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Works in a copy of the release's files."""
    monkeypatch.chdir(shutil.copytree(FILES, tmp_path / "files"))
