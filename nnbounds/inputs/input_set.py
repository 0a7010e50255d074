"""A set of inputs to certify, each of them one set of feeds."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from nnbounds.frontend.flags import Signature, may_be_flag
from nnbounds.inputs.mapped_files import rows

_PIECE_BYTES = 2**22


@dataclass(frozen=True, eq=False)
class Stacked:
    """Inputs of one shape. Axis 0 of each array counts them, and the other axes are what the model takes."""

    count: int
    arrays: Mapping[str, np.ndarray]

    @staticmethod
    def of(feeds: Sequence[Mapping[str, np.ndarray]]) -> Stacked:
        return Stacked(len(feeds), {name: np.stack([one[name] for one in feeds]) for name in feeds[0]})

    @property
    def shapes(self) -> Signature:
        """With the value of each single integer or boolean that is the same in all the inputs."""
        single = {name: x for name, x in self.arrays.items() if x.size and may_be_flag(x.dtype, x.shape[1:])}
        flags = {name: int(x.flat[0]) for name, x in single.items() if (x == x.flat[0]).all()}
        return Signature({name: array.shape[1:] for name, array in self.arrays.items()}, flags)

    def apart(self, flags: Collection[str]) -> Iterator[Stacked]:
        """In order, cut wherever one of these flags changes."""
        changes = np.zeros(self.count - 1, bool)
        for name, x in self.arrays.items():
            if name in flags and may_be_flag(x.dtype, x.shape[1:]):
                changes |= (x[1:] != x[:-1]).reshape(self.count - 1)
        for start, end in pairwise([0, *(np.flatnonzero(changes) + 1).tolist(), self.count]):
            yield Stacked(end - start, {name: array[start:end] for name, array in self.arrays.items()})

    def feeds(self, index: int) -> dict[str, np.ndarray]:
        """Views of one input."""
        return {name: array[index, ...] for name, array in self.arrays.items()}

    def take(self, which: np.ndarray) -> Stacked:
        """A copy of some inputs."""
        return Stacked(len(which), {name: rows(array, which) for name, array in self.arrays.items()})

    def batches(self, size: int) -> Iterator[Stacked]:
        """Copies of all inputs, so many at a time."""
        for start in range(0, self.count, size):
            yield self.take(np.arange(start, min(start + size, self.count)))

    def pieces(self) -> Iterator[Stacked]:
        """The same, a few megabytes at a time."""
        return self.batches(1 + self.count * _PIECE_BYTES // (1 + sum(array.nbytes for array in self.arrays.values())))


@dataclass(frozen=True, eq=False)
class InputSet:
    runs: tuple[Stacked, ...]
    """The inputs in order."""
    path: Path | None = None
    file_sha256: str | None = None
    notes: tuple[str, ...] = ()
    """What was assumed or filled in while reading."""
    tokenizer: tuple[Path, str] | None = None
    """The path and SHA-256 of the tokenizer.json that made the inputs from text."""
    texts: tuple[str, ...] = ()
    """That text, for each input."""

    def __len__(self) -> int:
        return sum(run.count for run in self.runs)

    def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
        for run in (piece for whole in self.runs for piece in whole.pieces()):
            yield from map(run.feeds, range(run.count))

    def first(self, count: int) -> InputSet:
        """The first so many inputs."""
        runs = []
        for run in self.runs:
            if (own := min(run.count, count)) > 0:
                runs.append(Stacked(own, {name: array[:own] for name, array in run.arrays.items()}))
            count -= run.count
        return replace(self, runs=tuple(runs))

    def apart(self, flags: Collection[str]) -> InputSet:
        """The same inputs, in runs that each have one value of these flags, and so one program."""
        return replace(self, runs=tuple(part for run in self.runs for part in run.apart(flags))) if flags else self

    def values_sha256(self) -> str:
        """For each input and each of its arrays in order of name: `[name, type, shape]` in compact JSON,
        then the elements, little-endian and row-major."""
        digest = hashlib.sha256()
        for run in (piece for whole in self.runs for piece in whole.pieces()):
            columns = [np.empty((run.count, 0), np.uint8)]  # a row of bytes for each input
            for name, array in sorted(run.arrays.items()):
                header = json.dumps([name, array.dtype.name, array.shape[1:]], separators=(",", ":")).encode()
                for content in (header * run.count, array.tobytes()):
                    columns.append(np.frombuffer(content, np.uint8).reshape(run.count, len(content) // run.count))
            digest.update(np.hstack(columns).tobytes())
        return digest.hexdigest()
