"""Finished work, kept in a file so that an interrupted run can go on.

The first line is JSON that says what the work is about. Each later one is a SHA-256, a space and a record in JSON.
A line that an interruption or a full disk has cut short fails its hash, and its work is done again.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nnbounds.errors import UsageError
from nnbounds.files import replacing
from nnbounds.strict_json import loads

KIND = "nnbounds-resume"
VERSION = 1
"""Raise it when records change their form, or when those written before can no longer be trusted."""
_IGNORED = "the version of nnbounds"
"""Journals of nnbounds 0.1.0 have this in their subject."""


class Journal:
    def __init__(self, path: Path, subject: Mapping[str, Any]) -> None:
        """`subject` names everything that the records depend on, as JSON."""
        self.path = path
        self._header = json.loads(json.dumps({"kind": KIND, "version": VERSION, "subject": subject}))

    def records(self) -> list[Any]:
        """Those of earlier runs, if there were any."""
        try:
            with open(self.path, "rb") as stream:
                self._require_same(stream.readline())
                lines = [line.rstrip(b"\n").partition(b" ") for line in stream]
        except FileNotFoundError:
            return []
        except OSError as error:
            raise UsageError(f"cannot read {self.path}: {error.strerror}") from None
        return [loads(text) for digest, _, text in lines if digest == _digest(text)]

    def append(self, record: Any) -> None:
        if not self.path.exists():
            with replacing(self.path) as stream:
                stream.write(json.dumps(self._header).encode() + b"\n")
        text = json.dumps(record, allow_nan=False).encode()
        try:
            with open(self.path, "ab") as stream:
                stream.write(b"\n" + _digest(text) + b" " + text + b"\n")  # the first line feed ends a cut line
                stream.flush()
                os.fsync(stream.fileno())
        except OSError as error:
            raise UsageError(f"cannot write {self.path}: {error.strerror}. What it holds can be resumed") from None

    def _require_same(self, line: bytes) -> None:
        header = _header(line)
        if header is None:
            raise UsageError(f"cannot resume from {self.path}: nnbounds did not write it")
        if header.get("version") != VERSION:
            raise UsageError(f"cannot resume from {self.path}: another version of nnbounds wrote it")
        before, now = header["subject"], self._header["subject"]
        if changed := [name for name in now | before if name != _IGNORED and now.get(name) != before.get(name)]:
            raise UsageError(f"cannot resume from {self.path}, since this has changed: {', '.join(changed)}")


def discard(path: Path) -> None:
    """Remove a journal, and never a file that is something else."""
    try:
        with open(path, "rb") as stream:
            ours = _header(stream.readline(1 << 20)) is not None
        if not ours:
            raise UsageError(f"{path} is in the way: nnbounds keeps its finished work under that name")
        path.unlink()
    except FileNotFoundError:
        pass
    except OSError as error:
        raise UsageError(f"cannot remove {path}: {error.strerror}") from None


def _header(line: bytes) -> dict[str, Any] | None:
    try:
        header = json.loads(line)
    except (ValueError, RecursionError):
        return None
    ours = isinstance(header, dict) and header.get("kind") == KIND and isinstance(header.get("subject"), dict)
    return header if ours else None


def _digest(text: bytes) -> bytes:
    return hashlib.sha256(text).hexdigest().encode()
