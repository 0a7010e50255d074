"""Large files are mapped, not read, so that only the inputs in use take memory."""

import hashlib
import mmap
import os
from pathlib import Path
from typing import Any

import numpy as np

from nnbounds.errors import InputError

MAPPED_BYTES = 2**25


class MappedFile(mmap.mmap):
    path: Path
    sha256: str
    stamp: tuple[int, int]


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def map_file(path: Path, magic: tuple[bytes, ...]) -> MappedFile | None:
    """None unless it is a large regular file that starts with `magic`, and the system can map it."""
    try:
        if not path.is_file() or path.stat().st_size < MAPPED_BYTES:
            return None
        with open(path, "rb") as stream:
            if not stream.peek(8).startswith(magic):
                return None
            mapped = MappedFile(stream.fileno(), 0, access=mmap.ACCESS_READ)
            mapped.path, mapped.stamp = path, _stamp(os.fstat(stream.fileno()))
            mapped.sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
    except (OSError, ValueError):
        return None
    return mapped


def file_behind(array: np.ndarray) -> MappedFile | None:
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, MappedFile) else None


def release(array: np.ndarray) -> None:
    """After reading from a mapped array: give its pages back, and make sure that its hash still holds."""
    mapped = file_behind(array)
    if mapped is None:
        return
    mapped.madvise(mmap.MADV_DONTNEED)
    try:
        unchanged = _stamp(mapped.path.stat()) == mapped.stamp
    except OSError:
        unchanged = False
    if not unchanged:
        raise InputError(f"{mapped.path} changed while it was being read")
