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
            if _stamp(os.fstat(stream.fileno())) != mapped.stamp:
                raise _changed(path)
    except (OSError, ValueError):
        return None
    return mapped


def file_behind(array: np.ndarray) -> MappedFile | None:
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, MappedFile) else None


def rows(array: np.ndarray, which: np.ndarray) -> np.ndarray:
    """A copy of `array[which]`.

    A mapped file is read by the system and not through its pages: touching one of those kills the process if
    the file has been cut short. Its hash must still hold afterwards.
    """
    mapped = file_behind(array)
    if mapped is None or not array.size or not len(which):
        return np.asarray(array[which])
    start = np.lib.array_utils.byte_bounds(np.frombuffer(mapped, np.uint8))[0]
    parts = []
    try:
        with open(mapped.path, "rb") as stream:
            for run in np.split(which, np.flatnonzero(np.diff(which) != 1) + 1):
                view = array[run[0] : run[-1] + 1]
                low, high = np.lib.array_utils.byte_bounds(view)
                stream.seek(low - start)
                parts.append((view, stream.read(high - low)))
            unchanged = _stamp(os.fstat(stream.fileno())) == mapped.stamp
    except OSError:
        unchanged = False
    if not unchanged:
        raise _changed(mapped.path)
    return np.concatenate([np.ndarray(view.shape, view.dtype, data, strides=view.strides) for view, data in parts])


def _changed(path: Path) -> InputError:
    return InputError(f"{path} changed while it was being read")
