"""A set of inputs to certify, each of them one set of feeds."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from nnbounds.errors import InputError
from nnbounds.files import StrPath
from nnbounds.frontend.array_files import parse_numpy, read_file
from nnbounds.frontend.feeds import checked_feeds, converted, quoted, require_names, require_shapes
from nnbounds.frontend.graph import Graph
from nnbounds.ir.dims import Shape, Symbolic

Inputs = StrPath | Mapping[str, Any] | np.ndarray | Iterable[Mapping[str, Any]]


@dataclass(frozen=True, eq=False)
class Stacked:
    """Inputs of one shape. Axis 0 of each array counts them, and the other axes are what the model takes."""

    count: int
    arrays: Mapping[str, np.ndarray]

    @staticmethod
    def of(feeds: list[dict[str, np.ndarray]]) -> Stacked:
        return Stacked(len(feeds), {name: np.stack([one[name] for one in feeds]) for name in feeds[0]})

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: array.shape[1:] for name, array in self.arrays.items()}

    def take(self, which: np.ndarray) -> Stacked:
        return Stacked(len(which), {name: array[which] for name, array in self.arrays.items()})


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

    def __len__(self) -> int:
        return sum(run.count for run in self.runs)

    def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
        for run in self.runs:
            for index in range(run.count):
                yield {name: array[index, ...] for name, array in run.arrays.items()}

    def values_sha256(self) -> str:
        """For each input and each of its arrays in order of name: `[name, type, shape]` in compact JSON,
        then the elements, little-endian and row-major."""
        digest = hashlib.sha256()
        for run in self.runs:
            arrays = [run.arrays[name] for name in sorted(run.arrays)]
            headers = [
                json.dumps([name, array.dtype.name, array.shape[1:]], separators=(",", ":")).encode()
                for name, array in zip(sorted(run.arrays), arrays, strict=True)
            ]
            for index in range(run.count):
                for header, array in zip(headers, arrays, strict=True):
                    digest.update(header + array[index, ...].tobytes())
        return digest.hexdigest()


def read_inputs(graph: Graph, source: Inputs, tokenizer: StrPath | None = None) -> InputSet:
    """From a file, from arrays whose axis 0 counts the inputs, or from a sequence of feeds."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        data, sha256 = read_file(path)
        return InputSet((_split(graph, parse_numpy(path, data)),), path, sha256)
    if isinstance(source, Mapping | np.ndarray):
        return InputSet((_split(graph, source),))
    if not isinstance(source, Iterable):
        raise InputError("inputs must be a path, arrays by name, or a sequence of feeds")
    feeds = [checked_feeds(graph, one) for one in source]
    if not feeds:
        raise InputError("there are no inputs")
    runs = groupby(feeds, key=lambda one: [array.shape for array in one.values()])
    return InputSet(tuple(Stacked.of(list(run)) for _, run in runs))


def _split(graph: Graph, given: Mapping[str, Any] | np.ndarray) -> Stacked:
    if isinstance(given, np.ndarray):
        if len(graph.inputs) != 1:
            raise InputError(f"one unnamed array cannot feed a model that takes {quoted(graph.inputs)}")
        given = dict.fromkeys(graph.inputs, given)
    require_names(graph, given)
    arrays = {
        name: _rows(name, converted(name, given[name], declared.dtype), declared.shape)
        for name, declared in graph.inputs.items()
    }
    counts = {len(array) for array in arrays.values()} or {1}
    if len(counts) > 1:
        listed = ", ".join(f"{len(array)} for {name!r}" for name, array in arrays.items())
        raise InputError(f"the arrays hold different numbers of inputs: {listed}")
    stacked = Stacked(counts.pop(), arrays)
    if not stacked.count:
        raise InputError("there are no inputs: axis 0 of the arrays has length 0")
    require_shapes(graph, stacked.shapes)
    return stacked


def _rows(name: str, array: np.ndarray, declared: Shape | None) -> np.ndarray:
    """Each row is a batch of one, unless the model fixes its batch size or has no batch axis."""
    if declared is None:
        return array[:, None] if array.ndim else array[None]
    fixed = [None if isinstance(dim, Symbolic) else dim for dim in declared]
    wanted = [fixed[0] or 1, *fixed[1:]] if fixed else []

    def fits(shape: tuple[int, ...]) -> bool:
        return len(shape) == len(wanted) and all(w in (None, size) for w, size in zip(wanted, shape, strict=True))

    if fits(array.shape):
        return array[None]
    if fits(array.shape[1:]) and array.ndim:
        return array
    if wanted and array.ndim and fits((batch := wanted[0] or 1, *array.shape[1:])):
        if len(array) % batch:
            raise InputError(f"input {name!r} has {len(array)} rows, but the model takes batches of {batch}")
        return array.reshape(len(array) // batch, batch, *array.shape[1:])
    raise InputError(f"input {name!r} has shape {list(array.shape)}, but the model takes {list(declared)}")
