"""Making a set of inputs for a model from a file, from arrays or from text."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from nnbounds.errors import InputError
from nnbounds.files import StrPath
from nnbounds.frontend.flags import flags_of
from nnbounds.frontend.graph import Graph
from nnbounds.inputs.arrays import is_array
from nnbounds.inputs.decimals import Decimals
from nnbounds.inputs.feeds import completed, completed_stack, lacks_batch_axis, quoted, typed
from nnbounds.inputs.filling import essential
from nnbounds.inputs.input_set import InputSet, Stacked
from nnbounds.inputs.named_arrays import read_named_arrays
from nnbounds.inputs.saved import Record, Values, by_name
from nnbounds.inputs.sentences import read_sentences, tokenized
from nnbounds.ir.dims import Shape, Symbolic

Inputs = StrPath | Mapping[str, Any] | np.ndarray | Iterable[Mapping[str, Any]] | Iterable[str]

_MOST_INPUTS = 2**24


def read_inputs(graph: Graph, source: Inputs, tokenizer: StrPath | None = None) -> InputSet:
    """From a file or folder, from arrays whose axis 0 counts the inputs, or from a sequence of feeds.

    With a tokenizer, from a text file or a sequence of strings.
    """
    return _read(graph, source, tokenizer).apart(flags_of(graph))


def _read(graph: Graph, source: Any, tokenizer: StrPath | None) -> InputSet:
    if tokenizer is not None:
        return _from_text(graph, source, Path(tokenizer))
    if isinstance(source, str | os.PathLike):
        return _from_file(graph, Path(source))
    if is_array(source):
        return _split(graph, _named(graph, {0: source}))
    if isinstance(source, Mapping):
        return _split(graph, source)
    if not isinstance(source, Iterable):
        raise InputError("inputs must be a path, arrays by name, or a sequence of feeds")
    return _gather(graph, source)


def _from_text(graph: Graph, source: Any, tokenizer: Path) -> InputSet:
    path, sha256 = None, None
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        sentences, sha256 = read_sentences(path)
    else:
        listed = list(source) if isinstance(source, Iterable) and not isinstance(source, Mapping) else [source]
        if not all(isinstance(one, str) for one in listed):
            raise InputError("with a tokenizer, the inputs must be a text file or a sequence of strings")
        sentences = {f"text {index}": one for index, one in enumerate(listed)}
    feeds, notes, tokenizer_sha256 = tokenized(graph, sentences, tokenizer)
    found = _gather(graph, feeds)
    notes = [*dict.fromkeys(notes), *found.notes]
    return InputSet(found.runs, path, sha256, (*notes,), (tokenizer, tokenizer_sha256), (*sentences.values(),))


def _from_file(graph: Graph, path: Path) -> InputSet:
    row = _row_shape(graph)
    saved, sha256 = read_named_arrays(path, width=None if row is None else math.prod(row))
    saved = saved.matched({*graph.inputs, *graph.defaults})
    records = [_named(graph, record) for record in saved.records]
    if saved.joined:
        found = _split(graph, records[0])
    else:
        found = _gather(graph, [{name: _folded(one, row) for name, one in record.items()} for record in records])
    return replace(found, path=path, file_sha256=sha256, notes=(*saved.notes, *found.notes))


def _row_shape(graph: Graph) -> tuple[int, ...] | None:
    """The shape of one input, if the model needs one array and fixes its sizes. A free batch is 1."""
    names = essential(graph)
    shape = graph.inputs[names[0]].shape if len(names) == 1 else None
    if shape is None or any(isinstance(dim, Symbolic) for dim in shape[1:] or shape):
        return None
    return tuple(1 if isinstance(dim, Symbolic) else dim for dim in shape)


def _folded(values: Values, row: tuple[int, ...] | None) -> Values:
    """A flat row of text fills an input of fixed shape in row-major order."""
    if row is not None and isinstance(values, Decimals) and values.shape == (math.prod(row),):
        return replace(values, shape=row)
    return values


def _named(graph: Graph, record: Record) -> dict[str, Values]:
    if list(record) != [0]:
        return by_name(record, list(graph.inputs))
    names = essential(graph) or list(graph.inputs)
    if len(names) != 1:
        raise InputError(f"one unnamed array cannot feed a model that takes {quoted(graph.inputs)}")
    return by_name(record, names)


def _gather(graph: Graph, source: Iterable[Any]) -> InputSet:
    feeds: list[dict[str, np.ndarray]] = []
    notes: dict[str, None] = {}
    for index, one in enumerate(source):
        if isinstance(one, str):
            raise InputError("the inputs are text, which needs a tokenizer")
        try:
            arrays, assumed = completed(graph, one)
        except InputError as error:
            raise InputError(f"{error} (at index {index} of the inputs)") from None
        feeds.append(arrays)
        notes.update(dict.fromkeys(assumed))
    if not feeds:
        raise InputError("there are no inputs")
    runs = groupby(feeds, key=lambda one: [(name, array.shape) for name, array in one.items()])
    return InputSet(tuple(Stacked.of(list(run)) for _, run in runs), notes=tuple(notes))


def _split(graph: Graph, given: Mapping[Any, Any]) -> InputSet:
    graph = graph.feeding(given)
    arrays, notes = typed(graph, given)
    for name, array in arrays.items():
        if lacks_batch_axis(graph, name, array.shape):
            notes.append(f"input {name!r} has no batch axis, and was taken as one input")
            array = array[None]
        arrays[name] = _rows(name, array, graph.inputs[name].shape)
    counts = {len(array) for array in arrays.values()} or {1}
    if len(counts) > 1:
        listed = ", ".join(f"{len(array)} for {name!r}" for name, array in arrays.items())
        raise InputError(f"the arrays hold different numbers of inputs: {listed}")
    count = counts.pop()
    if not count:
        raise InputError("there are no inputs: axis 0 of the arrays has length 0")
    if count > _MOST_INPUTS:
        raise InputError(f"there are {count:,} inputs, over the limit of {_MOST_INPUTS:,}: split them")
    arrays, fillings = completed_stack(graph, arrays)
    return InputSet((Stacked(count, arrays),), notes=(*notes, *fillings))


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
