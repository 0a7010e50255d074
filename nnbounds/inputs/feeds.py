"""Checking arrays against the inputs that a model declares."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nnbounds.errors import InputError
from nnbounds.frontend.flags import may_be_flag
from nnbounds.frontend.graph import Graph
from nnbounds.inputs.arrays import native_array
from nnbounds.inputs.decimals import Decimals, nearest_to
from nnbounds.inputs.filling import filled
from nnbounds.ir.dims import Dim, Symbolic
from nnbounds.mappings import file_behind
from nnbounds.semantics.formats import COMPUTING_FORMATS, FORMATS, is_float

_ROUNDED_TO = {format.dtype for format in COMPUTING_FORMATS}
_PIECE = 2**18


def quoted(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names)) or "nothing"


def require_inputs(graph: Graph, names: Iterable[str]) -> None:
    if unknown := [name for name in names if name not in graph.inputs]:
        raise InputError(f"the model has no input {quoted(unknown)}: it takes {quoted(graph.inputs)}")


def typed(graph: Graph, given: Mapping[str, Any]) -> tuple[dict[str, np.ndarray], list[str]]:
    """Private copies in the model's types, and a note for each input whose numbers were rounded."""
    graph = graph.feeding(given)
    require_inputs(graph, given)
    arrays, notes = {}, []
    for name, value in given.items():
        dtype = graph.inputs[name].dtype
        if isinstance(value, Decimals):
            (arrays[name], rounded), kind = value.to(dtype, f"input {name!r}"), "decimal"
        else:
            array = native_array(f"input {name!r}", value)
            (arrays[name], rounded), kind = _rounded(name, array, dtype), array.dtype.name
        if rounded:
            notes.append(f"the {kind} numbers of input {name!r} were rounded to the nearest {dtype}")
    return arrays, notes


def _rounded(name: str, array: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, bool]:
    """The array in the declared type, and whether a value changed. Only floats are rounded, and never to infinity."""
    if not (is_float(array.dtype) and dtype in _ROUNDED_TO) or FORMATS[dtype].holds(FORMATS[array.dtype]):
        return converted(name, array, dtype), False
    result, changed, format = np.empty(array.size, dtype), False, FORMATS[dtype]
    for start in range(0, array.size, _PIECE):
        with np.errstate(invalid="ignore"):  # a signalling NaN
            given = array.flat[start : start + _PIECE].astype(np.float64)
            values = nearest_to(given, format)
            if (large := (np.abs(values) > format.largest) & np.isfinite(given)).any():
                raise InputError(f"input {name!r} holds {given[large][0].item()!r}, which is too large for {dtype}")
            changed = changed or not np.array_equal(values, given, equal_nan=True)
            result[start : start + _PIECE] = values
    return result.reshape(array.shape), changed


def converted(name: str, value: Any, dtype: np.dtype) -> np.ndarray:
    """A copy in the declared type, or a mapped file's own. No value may change, and floats never stand for integers."""
    array = native_array(f"input {name!r}", value)
    if array.dtype == dtype:
        return array if _stays_on_disk(array) else np.array(array, order="C")
    if not (array.dtype.kind in "biu" or (is_float(array.dtype) and is_float(dtype))):
        raise InputError(f"input {name!r} has type {array.dtype}, but the model takes {dtype}")
    with np.errstate(all="ignore"):
        result = np.array(array.astype(dtype), order="C")
        back = result.astype(array.dtype)
        changed = ((back != array) & (array == array)) | ((result < 0) != (array < 0))
        if is_float(dtype) and not is_float(array.dtype):  # the way back may saturate
            changed |= np.abs(result.astype(np.float64)) > 2.0**53
    if changed.any():
        raise InputError(
            f"input {name!r} has type {array.dtype}, but the model takes {dtype}, "
            f"which cannot hold {array[changed].flat[0].item()!r}: convert it first"
        )
    return result


def _stays_on_disk(array: np.ndarray) -> bool:
    """Only if its rows can be read one by one, and they are no flags, which are looked at all together."""
    flags = may_be_flag(array.dtype, array.shape[1:])
    return file_behind(array) is not None and array.flags.c_contiguous and not flags


def require_shapes(graph: Graph, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Fixed sizes must match, and a named dimension has one size in all inputs."""
    sizes: dict[Dim, tuple[int, str]] = {}
    for name, shape in shapes.items():
        declared = graph.inputs[name].shape
        if declared is None:
            continue
        if len(declared) != len(shape) or any(
            not isinstance(dim, Symbolic) and dim != size for dim, size in zip(declared, shape, strict=True)
        ):
            raise InputError(f"input {name!r} has shape {list(shape)}, but the model takes {list(declared)}")
        for dim, size in zip(declared, shape, strict=True):
            known, where = sizes.setdefault(dim, (size, name))
            if known != size:
                raise InputError(
                    f"input {name!r} has shape {list(shape)}, so dimension {dim} is {size}, "
                    f"but in input {where!r} it is {known}"
                )


def completed_stack(graph: Graph, given: Mapping[str, np.ndarray]) -> tuple[dict[str, np.ndarray], list[str]]:
    """Every input, in the model's order, and what was filled in. Axis 0 of each array counts the inputs."""
    graph = graph.feeding(given)
    require_shapes(graph, {name: array.shape[1:] for name, array in given.items()})
    arrays, notes = filled(graph, given)
    if missing := [name for name in graph.inputs if name not in arrays]:
        raise InputError(f"input {quoted(missing)} is missing: the model takes {quoted(graph.inputs)}")
    require_shapes(graph, {name: array.shape[1:] for name, array in arrays.items()})
    return {name: arrays[name] for name in graph.inputs}, notes


def lacks_batch_axis(graph: Graph, name: str, shape: tuple[int, ...]) -> bool:
    declared = graph.inputs[name].shape
    if declared is None or len(declared) != len(shape) + 1:
        return False
    return all(isinstance(dim, Symbolic) or dim == size for dim, size in zip(declared, (1, *shape), strict=True))


def completed(graph: Graph, feeds: Mapping[str, Any]) -> tuple[dict[str, np.ndarray], tuple[str, ...]]:
    """Private copies of one set of feeds in the model's types, and notes on what was rounded or filled in."""
    if not isinstance(feeds, Mapping):
        raise InputError(f"feeds must map input names to arrays: the model takes {quoted(graph.inputs)}")
    graph = graph.feeding(feeds)
    arrays, notes = typed(graph, feeds)
    for name, array in arrays.items():
        arrays[name] = array[None, None] if lacks_batch_axis(graph, name, array.shape) else array[None]
    arrays, fillings = completed_stack(graph, arrays)
    return {name: array[0, ...] for name, array in arrays.items()}, (*notes, *fillings)
