"""Sending work to other processes without a copy of the weights for each.

Work is pickled with its large weights set apart as blocks. A process on this machine maps them, from the model's own
data file or from one temporary file that all share. Another machine is sent each block once, or maps its own copy
of the data file.
"""

import io
import mmap
import os
import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from nnbounds.constant_cache import owner
from nnbounds.errors import UsageError
from nnbounds.mappings import MappedWeights, Stamp, file_behind, weights_behind

_LEAST_BLOCK_BYTES = 1 << 20
_ALIGNMENT = 64

Buffer = bytes | memoryview


class Blocks:
    """The large weights of everything that has been pickled with it. Views of one tensor share its block."""

    def __init__(self, pickler: type[pickle.Pickler] = pickle.Pickler) -> None:
        self.arrays: list[np.ndarray] = []
        """Of bytes."""
        self._pickler = pickler
        self._numbers: dict[int, int] = {}

    def dumps(self, work: object) -> bytes:
        """Read-only arrays stay so, since the backends keep only what they derive from those."""
        stream = io.BytesIO()
        type("Pickler", (self._pickler,), {"persistent_id": staticmethod(self._view)})(stream, 5).dump(work)
        return stream.getvalue()

    def _view(self, value: object) -> tuple | None:
        if type(value) is not np.ndarray or value.dtype.hasobject or value.flags.writeable:
            return None
        whole = owner(value)
        is_input = file_behind(whole) is not weights_behind(whole)
        if whole.flags.writeable or whole.nbytes < _LEAST_BLOCK_BYTES or not whole.flags.forc or is_input:
            return value.tobytes(), 0, value.dtype, value.shape, None
        if id(whole) not in self._numbers:
            self._numbers[id(whole)] = len(self.arrays)
            self.arrays.append(whole.reshape(-1, order="A").view(np.uint8))
        offset = value.ctypes.data - whole.ctypes.data if value.size else 0
        return self._numbers[id(whole)], offset, value.dtype, value.shape, value.strides


def loads(body: bytes, blocks: Sequence[Buffer]) -> Any:
    """The work, with its weights as views of the blocks."""
    wholes = [np.frombuffer(block, np.uint8) for block in blocks]

    def view(described: tuple) -> np.ndarray:
        data, offset, dtype, shape, strides = described
        whole = np.frombuffer(data, np.uint8) if isinstance(data, bytes) else wholes[data]
        return np.ndarray(shape, dtype, whole, offset, strides)

    return type("Unpickler", (pickle.Unpickler,), {"persistent_load": staticmethod(view)})(io.BytesIO(body)).load()


@dataclass(frozen=True)
class DataFile:
    path: Path
    sha256: str
    stamp: Stamp


@dataclass(frozen=True)
class Place:
    """Where a block is: in a model's data file, or else in the temporary file."""

    file: DataFile | None
    start: int
    stop: int


def place_of(block: np.ndarray) -> Place | None:
    """None unless it is in a data file."""
    if (mapped := weights_behind(block)) is None:
        return None
    start = block.ctypes.data - mapped.address
    return Place(DataFile(mapped.path.absolute(), mapped.sha256, mapped.stamp), start, start + len(block))


def mapped_here(file: DataFile) -> MappedWeights | None:
    """None unless this machine has a file with that path and that hash."""
    with suppress(OSError, ValueError):
        if file.path.is_file() and file.path.stat().st_size == file.stamp[0]:
            with open(file.path, "rb") as stream:
                mapped = MappedWeights.of(stream, file.path)
            return mapped if mapped.sha256 == file.sha256 else None
    return None


class _ForChildren:
    def __init__(self, stack: ExitStack) -> None:
        self._stack, self._blocks = stack, Blocks()
        self._places: list[Place] = []
        self._descriptors: dict[DataFile | None, int] = {}
        self._temporary: BinaryIO | None = None

    def dumps(self, work: object) -> bytes:
        body = self._blocks.dumps(work)
        try:
            self._places += [self._placed(block) for block in self._blocks.arrays[len(self._places) :]]
        except OSError as error:
            raise UsageError(f"cannot share the weights through a temporary file: {error.strerror}") from None
        return pickle.dumps(_Request(body, self._places, self._descriptors))

    def _placed(self, block: np.ndarray) -> Place:
        if (place := place_of(block)) and (mapped := weights_behind(block)):
            self._bequeath(place.file, mapped.descriptor)
            return place
        stream = self._temporary = self._temporary or self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        start = stream.tell()
        stream.writelines([block.data, bytes(-len(block) % _ALIGNMENT)])
        stream.flush()
        self._bequeath(None, stream.fileno())
        return Place(None, start, start + len(block))

    def _bequeath(self, file: DataFile | None, descriptor: int) -> None:
        if file not in self._descriptors:
            self._descriptors[file] = own = os.dup(descriptor)
            self._stack.callback(os.close, own)
            os.set_inheritable(own, True)


@contextmanager
def pickling_for_children() -> Iterator[Callable[[object], bytes]]:
    """As `pickle.dumps`, for processes that are started inside this block, and that inherit its open files."""
    with ExitStack() as stack:
        yield _ForChildren(stack).dumps


@dataclass(frozen=True)
class _Request:
    body: bytes
    places: Sequence[Place]
    descriptors: dict[DataFile | None, int]

    def __reduce__(self) -> tuple:
        return _inherited, (self.body, self.places, self.descriptors)


def _inherited(body: bytes, places: Sequence[Place], descriptors: dict[DataFile | None, int]) -> Any:
    files: dict[DataFile | None, mmap.mmap] = {}
    for file, descriptor in descriptors.items():
        with open(descriptor, "rb") as stream:
            if file is None:
                files[file] = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
            else:
                files[file] = MappedWeights.of(stream, file.path, (file.sha256, file.stamp))
    return loads(body, [memoryview(files[place.file])[place.start : place.stop] for place in places])
