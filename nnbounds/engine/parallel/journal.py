"""Finished work, kept in a file so that an interrupted run can go on.

The first line, the header, is JSON that says what the work is about. Each later one is a SHA-256, a space and a record
in JSON. The hash is of the header's line and the record, so a record counts only under the header that it was written
for. A line that an interruption or a full disk has cut short fails its hash, and its work is done again.

In version 1 the hash is of the record alone. Such a journal keeps its header when it is added to.
"""

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from nnbounds.errors import UsageError
from nnbounds.files import replacing
from nnbounds.strict_json import loads

KIND = "nnbounds-resume"
VERSION = 2
"""Raise it when records change their form, or when those written before can no longer be trusted as they are."""
_IGNORED = "the version of nnbounds"
"""Journals of version 1 have this in their subject."""
_LONGEST_HEADER = 1 << 20


@dataclass(frozen=True)
class Entry:
    text: bytes
    is_of_version_1: bool

    @property
    def record(self) -> Any:
        return loads(self.text)


class Journal:
    """A journal that this run alone may use. `open_journal` gives one."""

    def __init__(self, path: Path, stream: BinaryIO, restart: bool) -> None:
        self.path, self._stream, self._restart = path, stream, restart
        self._header = b""
        """The line that new records are tied to."""
        self._is_begun = False
        """Whether the file starts with that line."""

    @property
    def is_empty(self) -> bool:
        return not os.fstat(self._stream.fileno()).st_size

    @property
    def has_work(self) -> bool:
        """Whether it holds work for this run's task."""
        return self._is_begun

    @property
    def set_aside_as(self) -> Path:
        """Where a run that starts again puts the earlier work, once it has some of its own."""
        return self.path.with_name(f"{self.path.name}.old")

    def begin(self, subject: Mapping[str, Any], serves: Callable[[str, Any], bool]) -> list[Entry]:
        """The work of earlier runs. `subject` names everything that it depends on, as JSON. `serves` says whether
        work that was done with another value for one of those names is as good."""
        self._header = json.dumps({"kind": KIND, "version": VERSION, "subject": subject}).encode() + b"\n"
        if self._restart or self.is_empty:
            return []
        self._stream.seek(0)
        first = self._stream.readline()
        header, now = json.loads(first), json.loads(self._header)["subject"]
        if header.get("version") not in (1, VERSION):
            raise UsageError(f"cannot resume from {self.path}: a later version of nnbounds wrote it")
        before = header["subject"]
        changed = [name for name in now | before if name != _IGNORED and now.get(name) != before.get(name)]
        if changed := [name for name in changed if not serves(name, before.get(name))]:
            raise UsageError(f"cannot resume from {self.path}, since this has changed: {', '.join(changed)}")
        self._header, self._is_begun = first.rstrip(b"\n") + b"\n", True
        entries = []
        for line in self._stream:
            digest, _, text = line.rstrip(b"\n").partition(b" ")
            if digest == _digest(self._header + text):
                entries.append(Entry(text, False))
            elif header["version"] == 1 and digest == _digest(text):
                entries.append(Entry(text, True))
        return entries

    def append(self, record: Any) -> None:
        text = json.dumps(record, allow_nan=False).encode()
        try:
            if not self._is_begun:
                self._start_afresh()
            self._write(b"\n" + _digest(self._header + text) + b" " + text + b"\n")  # the line feed ends a cut line
        except OSError as error:
            raise UsageError(f"cannot write {self.path}: {error.strerror}") from None

    def discard(self) -> None:
        """The work is no longer needed."""
        self._stream.truncate(0)

    def _start_afresh(self) -> None:
        if not self.is_empty:
            self._stream.seek(0)
            with replacing(self.set_aside_as) as copy:
                shutil.copyfileobj(self._stream, copy)
            self.discard()
        try:
            self._write(self._header)
        except OSError:
            self.discard()  # half a header would pass for a file of the user's
            raise
        self._is_begun = True

    def _write(self, data: bytes) -> None:
        """Past the stream's buffer, which would try a failed write again when it is closed."""
        while data:
            data = data[os.write(self._stream.fileno(), data) :]
        os.fsync(self._stream.fileno())


@contextmanager
def open_journal(path: Path, restart: bool = False) -> Iterator[Journal]:
    """Locks the file, and removes it at the end if it holds nothing. With `restart`, earlier work is not used."""
    with _locked(path) as stream:
        journal = Journal(path, stream, restart)
        if not journal.is_empty and not _is_header(os.pread(stream.fileno(), _LONGEST_HEADER, 0).partition(b"\n")[0]):
            raise UsageError(f"{path} is in the way: it is no journal, and nnbounds keeps its work under that name")
        try:
            yield journal
        finally:
            if journal.is_empty:
                path.unlink(missing_ok=True)


def _locked(path: Path) -> BinaryIO:
    if path.exists() and not path.is_file():
        raise UsageError(f"cannot keep finished work in {path}: it is not an ordinary file")
    try:
        stream = open(path, "a+b")  # noqa: SIM115 (the caller closes it)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None
    try:
        fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        stream.close()
        raise UsageError(f"another run is using {path}: wait for it, or write to another file") from None
    except OSError:  # some network file systems have no locks, and the hashes still keep two runs' records apart
        pass
    if not os.fstat(stream.fileno()).st_nlink:  # its last holder removed it just before we had the lock
        stream.close()
        return _locked(path)
    return stream


def _is_header(line: bytes) -> bool:
    try:
        header = json.loads(line)
    except (ValueError, RecursionError):
        return False
    return isinstance(header, dict) and header.get("kind") == KIND and isinstance(header.get("subject"), dict)


def _digest(text: bytes) -> bytes:
    return hashlib.sha256(text).hexdigest().encode()
