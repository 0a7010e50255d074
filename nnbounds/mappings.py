"""Files that are mapped, not read, so that only the parts in use take memory."""

import hashlib
import importlib
import mmap
import os
import weakref
from collections.abc import Iterable
from io import BufferedReader
from pathlib import Path
from typing import Any, Self

import numpy as np

from nnbounds import memory
from nnbounds.errors import ModelError

MAPPED_BYTES = 2**25
"""Smaller files are read."""
_MOST_RESIDENT = 2**30
_HUGE_PAGE = 2**21

Stamp = tuple[int, int]


def stamp_of(descriptor: int) -> Stamp:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns


class MappedFile(mmap.mmap):
    path: Path
    sha256: str
    stamp: Stamp
    """From before the file was hashed."""

    @classmethod
    def of(cls, stream: BufferedReader, path: Path, known: tuple[str, Stamp] | None = None) -> Self:
        """`known` has the hash and the stamp, if another process has taken them."""
        stamp = stamp_of(stream.fileno())
        mapped = cls(stream.fileno(), 0, access=mmap.ACCESS_READ)
        mapped.path = path
        mapped.sha256, mapped.stamp = known or (hashlib.file_digest(stream, "sha256").hexdigest(), stamp)
        return mapped

    @property
    def address(self) -> int:
        return int(np.frombuffer(self, np.uint8).ctypes.data)


class MappedWeights(MappedFile):
    """Its pages may be touched at any time: if the file is cut short, they turn into zeros (kernels/mappings.hpp).

    So whatever is computed from them counts only once `require_unchanged` has passed. A file that is replaced
    by renaming another, or deleted, has not changed: the mapping keeps the one that was hashed.
    """

    descriptor: int
    _kernels: Any
    _guard = -1
    _changed = False

    @classmethod
    def of(cls, stream: BufferedReader, path: Path, known: tuple[str, Stamp] | None = None) -> Self:
        mapped = super().of(stream, path, known)
        mapped._kernels = importlib.import_module("nnbounds._kernels")
        mapped.descriptor = os.dup(stream.fileno())
        weakref.finalize(mapped, os.close, mapped.descriptor)
        mapped._guard = mapped._kernels.guard_mapping(mapped.address, len(mapped))
        if mapped._guard < 0:
            raise ModelError(f"cannot map {path}: too many files of weights are in use")
        _WEIGHTS[id(mapped)] = mapped
        mapped.require_unchanged()
        return mapped

    def __del__(self) -> None:
        if self._guard >= 0:  # before the pages are unmapped, and their addresses go to something else
            self._kernels.drop_guard(self._guard)

    def require_unchanged(self) -> None:
        self._changed |= self._kernels.is_lost(self._guard) or stamp_of(self.descriptor) != self.stamp
        if self._changed:
            raise ModelError(f"{self.path} has changed since the model was loaded: load it again")

    def release(self, array: np.ndarray | None = None) -> None:
        """Take an array's pages, or all, out of this process. The system keeps them for as long as it has room."""
        first, last = 0, len(self)
        if array is not None:
            low, high = (end - self.address for end in np.lib.array_utils.byte_bounds(array))
            first, last = max(low - _HUGE_PAGE, 0) // mmap.PAGESIZE * mmap.PAGESIZE, min(high + _HUGE_PAGE, last)
        self.madvise(mmap.MADV_DONTNEED, first, last - first)


_WEIGHTS: weakref.WeakValueDictionary[int, MappedWeights] = weakref.WeakValueDictionary()


def _release_all() -> None:
    for mapped in list(_WEIGHTS.values()):
        mapped.release()


memory.RELEASERS.append(_release_all)


def file_behind(array: np.ndarray) -> MappedFile | None:
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, MappedFile) else None


def weights_behind(array: np.ndarray) -> MappedWeights | None:
    mapped = file_behind(array)
    return mapped if isinstance(mapped, MappedWeights) else None


def files_behind(arrays: Iterable[np.ndarray]) -> list[MappedWeights]:
    return list({id(mapped): mapped for array in arrays if (mapped := weights_behind(array))}.values())


def require_unchanged(files: Iterable[MappedWeights]) -> None:
    for mapped in files:
        mapped.require_unchanged()


def done_with(array: np.ndarray, files: Iterable[MappedWeights]) -> None:
    """The array's pages stay, to save mapping them again, only if all a model's files are small and there is room."""
    if (mapped := weights_behind(array)) and (sum(map(len, files)) > _MOST_RESIDENT or memory.spare() < 0):
        mapped.release(array)
