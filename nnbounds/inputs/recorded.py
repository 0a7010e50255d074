"""Matching saved outputs and tensors with a model and its inputs."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnbounds.errors import InputError
from nnbounds.frontend.graph import Graph
from nnbounds.inputs.arrays import is_array, native_array
from nnbounds.inputs.decimals import Decimals
from nnbounds.inputs.feeds import quoted
from nnbounds.inputs.named_arrays import read_named_arrays
from nnbounds.inputs.saved import Saved, by_name
from nnbounds.ir.program import Program, Var
from nnbounds.ir.unrounded import given_type
from nnbounds.semantics.formats import FORMATS, is_float
from nnbounds.wording import first_few

_NAMES_SHOWN = 3


class MixedBatch(Exception):
    """A batch has been merged with another axis, and the shape does not tell in which order."""


def widened(x: np.ndarray) -> np.ndarray:
    return x.astype(np.float32) if is_float(x.dtype) and x.itemsize < 4 else x


def read_outputs(source: Any) -> tuple[Saved, str | None]:
    """From a file, from arrays whose axis 0 counts the inputs, or from a sequence with the arrays of each input.

    Also gives the file's SHA-256.
    """
    if isinstance(source, Path):
        return read_named_arrays(source, "output")
    records = [{0: source}] if is_array(source) else [source] if isinstance(source, Mapping) else source
    if not isinstance(records, Sequence) or not all(isinstance(record, Mapping) for record in records):
        raise InputError("outputs must be a path, arrays by name, or a sequence with those of each input")
    return Saved(records), None


class SavedTensors:
    """Floats come as float32 or float64. `misprint(text, values)` says how far rounded text may be from the truth."""

    def __init__(
        self,
        name: str,
        saved: Saved,
        graph: Graph,
        count: int,
        misprint: Callable[[Decimals, np.ndarray], np.ndarray] | None = None,
    ) -> None:
        saved = saved.matched(graph.outputs)
        self.name = name
        self.notes = list(saved.notes)
        self.holds_text = False
        """Whether a value that has been asked for depends on the type that it was read in."""
        self._misprint = misprint
        self._count = count
        self._records = [by_name(record, graph.outputs) for record in saved.records]
        self._converted: dict[tuple[int, str], tuple[np.ndarray, np.ndarray | None]] = {}
        if len(self._records) not in (1, count):
            raise InputError(f"{name} holds results for {len(self._records)} inputs, but there are {count}")
        known = graph.tensor_names
        given = dict.fromkeys(key for record in self._records for key in record)
        self._keys = {key: key if key in known else _without_index(key) for key in given}
        if set(self._keys.values()).isdisjoint(graph.outputs):
            raise InputError(f"{name} holds {_some(given)}, but none of the model's outputs, {_some(graph.outputs)}")
        if foreign := [key for key, tensor in self._keys.items() if tensor not in known]:
            self.notes.append(
                f"{name} holds arrays that are no tensors of the model, and are left out: {_some(foreign)}"
            )
        if missing := [output for output in graph.outputs if output not in self._keys.values()]:
            self.notes.append(f"{name} lacks outputs, which are not judged: {_some(missing)}")

    @property
    def supplied(self) -> set[str]:
        return set(self._keys.values())

    def one(self, program: Program, name: str, index: int) -> tuple[np.ndarray, np.ndarray | None]:
        """One input's tensor, and its misprint. `nnbounds run` saves NAME/INDEX where shapes differ."""
        var = program.tensors[name]
        record = index if len(self._records) > 1 else 0
        key = name if name in self._records[record] else f"{name}/{index}"
        if key not in self._records[record]:
            raise InputError(f"{self.name} has no {name!r} for input {index}")
        if (record, key) not in self._converted:
            given = Var(given_type(program, var), var.shape)
            values, misprint = self._typed(f"{key!r} in {self.name}", self._records[record][key], given)
            self._converted[record, key] = values if given.dtype == var.dtype else values.astype(var.dtype), misprint
        values, misprint = self._converted[record, key]
        shared = var not in program.varying and values.shape == var.sizes
        count = 1 if len(self._records) > 1 or key != name or shared else self._count
        axis = _batch_axis(values.shape, count, var.sizes)
        if axis is None and count > 1 and name not in program.outputs:
            raise MixedBatch
        if axis is None and not _fits(values.shape, count, var.sizes):
            raise InputError(
                f"{key!r} in {self.name} has shape {list(values.shape)}, "
                f"but the model gives {list(var.sizes)}" + (f" for each of {count} inputs" if count > 1 else "")
            )
        at = index if count > 1 else 0

        def own(x: np.ndarray) -> np.ndarray:
            return x.reshape(count, *var.sizes)[at, ...] if axis is None else x.take(at, axis).reshape(var.sizes)

        return own(values), None if misprint is None else own(misprint)

    def _typed(self, owner: str, values: Any, var: Var) -> tuple[np.ndarray, np.ndarray | None]:
        if isinstance(values, Decimals):
            self.holds_text = True
            array, rounded = values.to(var.dtype, owner)
            if not rounded:
                return widened(array), None
            self.notes.append(
                f"{self.name} holds decimal numbers: an error or a tolerance counts the rounding of printing them, "
                "and a profile's finding allows for it"
            )
            return widened(array), self._misprint and self._misprint(values, array.astype(np.float64))
        array = np.array(native_array(owner, values), order="C")
        if not (is_float(array.dtype) if is_float(var.dtype) else array.dtype.kind in "biu"):
            raise InputError(f"{owner} has type {array.dtype}, but the model gives {var.dtype}")
        if not is_float(var.dtype):
            if (array.astype(var.dtype) != array).any():
                raise InputError(f"{owner} holds values that {var.dtype} cannot hold")
            return array.astype(var.dtype), None
        if not FORMATS[array.dtype].holds(FORMATS[var.dtype]):
            self.notes.append(
                f"{self.name} holds {array.dtype} where the model has {var.dtype}: "
                f"if the runtime computed in {array.dtype}, give that as the format"
            )
        return widened(array), None


def _without_index(key: str) -> str:
    name, _, index = str(key).rpartition("/")
    return name if index.isdecimal() else key


def _some(names: Iterable[str]) -> str:
    return first_few([*map(repr, names)], _NAMES_SHOWN) or quoted(())


def _batch_axis(shape: tuple[int, ...], count: int, sizes: tuple[int, ...]) -> int | None:
    """The axis that counts the inputs and nothing else: a new first one, or one that has size 1 for each."""
    if shape == (count, *sizes):
        return 0
    axes = (axis for axis, size in enumerate(sizes) if size == 1)
    return next((axis for axis in axes if shape == (*sizes[:axis], count, *sizes[axis + 1 :])), None)


def _fits(shape: tuple[int, ...], count: int, sizes: tuple[int, ...]) -> bool:
    """Whether the inputs follow one another: stacked, joined or as flat rows. Axes of size 1 aside."""
    layouts = [(count, *sizes), (count * math.prod(sizes[:1]), *sizes[1:]), (count, math.prod(sizes))]
    return [size for size in shape if size != 1] in [[size for size in layout if size != 1] for layout in layouts]
