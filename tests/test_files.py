import errno
import os
import stat

import pytest

from nnbounds.errors import UsageError
from nnbounds.files import replacing, require_writable


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "result"
    path.write_bytes(b"old")
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_an_interrupted_write_leaves_what_was_there(old):
    with pytest.raises(KeyboardInterrupt), replacing(old) as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert contents(old.parent) == {"result": b"old"}


def test_a_full_disk_leaves_what_was_there(old, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UsageError, match="No space"), replacing(old) as stream:
        stream.write(b"new")
    assert contents(old.parent) == {"result": b"old"}


def test_a_replaced_file_keeps_its_permissions_and_its_links(old):
    old.chmod(0o600)
    link = old.with_name("link")
    link.symlink_to(old)
    with replacing(link) as stream:
        stream.write(b"new")
    assert link.is_symlink() and old.read_bytes() == b"new" and stat.S_IMODE(old.stat().st_mode) == 0o600


@pytest.mark.parametrize("name", ["", "absent/result", "absent/", "x" * 300, "nul\0"])
def test_a_path_that_cannot_be_written_is_a_usage_error(tmp_path, name):
    with pytest.raises(UsageError, match="cannot write"), replacing(f"{tmp_path}/{name}"):
        pass
    assert contents(tmp_path) == {}


def test_a_folder_that_takes_no_files_is_found_whatever_its_permissions():
    with pytest.raises(UsageError, match="cannot write"):
        require_writable("/proc/report.html")
