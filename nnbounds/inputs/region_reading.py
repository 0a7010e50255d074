"""Making a region for a model from ranges, sizes and a VNN-LIB file."""

import math
import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from nnbounds.errors import InputError, UsageError
from nnbounds.files import StrPath
from nnbounds.frontend.graph import Graph
from nnbounds.frontend.importer import import_program
from nnbounds.frontend.limits import size_problem
from nnbounds.inputs.arrays import as_array
from nnbounds.inputs.decimals import nearest
from nnbounds.inputs.feeds import quoted, require_inputs
from nnbounds.inputs.regions import Region, sized
from nnbounds.inputs.vnnlib import UNCHECKED_PROPERTY, FlatBox, read_vnnlib
from nnbounds.ir.dims import NeedsSizes, Shape, Symbolic
from nnbounds.semantics.formats import FORMATS, integer_limits, is_float
from nnbounds.wording import first_few

Ranges = Mapping[str, Any]
"""For each input, a number, or a pair (least, greatest) of numbers or of arrays."""
Dims = Mapping[str, int | tuple[int, int]]

_NAMED_DEFAULTS = 5
_MOST_SIZES = 1 << 16
_LARGEST_SIZE = 1 << 24


def read_region(graph: Graph, ranges: Ranges | None, dims: Dims | None = None, vnnlib: StrPath | None = None) -> Region:
    """A VNN-LIB file bounds the inputs that `ranges` leaves out, flattened and joined in the model's order."""
    ranges, dims = {} if ranges is None else ranges, {} if dims is None else dims
    if not (isinstance(ranges, Mapping) and isinstance(dims, Mapping) and isinstance(vnnlib, str | os.PathLike | None)):
        raise UsageError("ranges and dims must be mappings by name, and vnnlib a path")
    graph = graph.feeding(ranges)
    require_inputs(graph, ranges)
    missing = [name for name in graph.inputs if name not in ranges]
    if missing and vnnlib is None:
        flags = " ".join(f"--range {shlex.quote(f'{name}={_suggested(graph, name)}')}" for name in missing)
        raise InputError(f"input {quoted(missing)} has no range: try {flags}")
    declared = {name: _declared_shape(graph, name) for name in graph.inputs}
    sizes, notes = _dims(declared, dims)
    notes += _defaults_note(graph)
    for name, shape in declared.items():
        if problem := size_problem(sized(shape, {dim: most for dim, (_, most) in sizes.items()})):
            raise InputError(f"input {name!r} is too large: {problem}")
    if vnnlib is not None:
        shapes = {name: _fixed_shape(name, declared[name], sizes) for name in missing}
        box = read_vnnlib(Path(vnnlib), sum(map(math.prod, shapes.values())))
        ranges = {**ranges, **_shared_out(box, shapes)}
        if box.has_property:
            notes.append(UNCHECKED_PROPERTY)
    ends = {name: _ends(name, ranges[name], declared_type.dtype) for name, declared_type in graph.inputs.items()}
    region = Region(ends, sizes, declared, tuple(notes))
    _require_ends_fit(region)
    return region


def _defaults_note(graph: Graph) -> list[str]:
    """A note on the inputs that the region leaves at their defaults. Some exporters list every weight so."""
    names = first_few([*map(repr, graph.defaults)], _NAMED_DEFAULTS)
    note = f"input {names} can be fed, but is fixed at its stored value here: give it a range to cover other values"
    return [note] if names else []


def _shared_out(box: FlatBox, shapes: Mapping[str, tuple[int, ...]]) -> Ranges:
    ranges, start = {}, 0
    for name, shape in shapes.items():
        own = slice(start, start + math.prod(shape))
        ranges[name] = box.lower[own].reshape(shape), box.upper[own].reshape(shape)
        start = own.stop
    return ranges


def _require_ends_fit(region: Region) -> None:
    """They must broadcast to the least shapes and to the greatest."""
    for end in (0, 1):
        shapes = region.shapes({name: both[end] for name, both in region.dims.items()})
        for name, (lower, _) in region.ends.items():
            fits = all(size in (1, full) for size, full in zip(lower.shape[::-1], shapes[name][::-1], strict=False))
            if not fits or lower.ndim > len(shapes[name]):
                raise InputError(f"the range of {name!r} has shape {list(lower.shape)}, not {list(shapes[name])}")


def _declared_shape(graph: Graph, name: str) -> Shape:
    shape = graph.inputs[name].shape
    if shape is None:
        raise InputError(f"the model declares no shape for input {name!r}, so it has no regions")
    return shape


def _fixed_shape(name: str, shape: Shape, dims: Mapping[str, tuple[int, int]]) -> tuple[int, ...]:
    least, most = (sized(shape, {dim: both[end] for dim, both in dims.items()}) for end in (0, 1))
    if least != most:
        raise InputError(f"a VNN-LIB file needs one shape for input {name!r}: give each of its dimensions one size")
    return most


def _dims(declared: Mapping[str, Shape], given: Dims) -> tuple[dict[str, tuple[int, int]], list[str]]:
    """A dimension that is only ever a first axis is taken for the batch, and is 1 unless it is given."""
    names = dict.fromkeys(str(dim) for shape in declared.values() for dim in shape if isinstance(dim, Symbolic))
    inner = {str(dim) for shape in declared.values() for dim in (shape[1:] or shape)}
    if unknown := [name for name in given if name not in names]:
        raise InputError(f"the model has no dimension {quoted(unknown)}: it names {quoted(names)}")
    if missing := [name for name in names if name in inner and name not in given]:
        flags = " ".join(f"--dim {shlex.quote(f'{name}=1:128')}" for name in missing)
        raise InputError(f"dimension {quoted(missing)} has no size: try {flags}")
    dims = {name: _size_range(name, given.get(name, 1)) for name in names}
    if math.prod(most - least + 1 for least, most in dims.values()) > _MOST_SIZES:
        raise UsageError(f"the dimensions allow more than {_MOST_SIZES:,} choices of sizes")
    return dims, [f"dimension {name} is taken to be 1" for name in names if name not in given]


def _size_range(name: str, given: Any) -> tuple[int, int]:
    ends = tuple(given) if isinstance(given, tuple | list) else (given, given)
    if (
        len(ends) != 2
        or not all(isinstance(end, Integral) for end in ends)
        or not 0 <= ends[0] <= ends[1] <= _LARGEST_SIZE
    ):
        raise UsageError(f"dimension {name!r} needs a size, or a least and a greatest, from 0 to 2^24, not {given!r}")
    return int(ends[0]), int(ends[1])


def _ends(name: str, given: Any, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest finite values of the type that the range holds, or that its floats round to."""
    try:
        least, most = given if isinstance(given, tuple | list) else (given, given)
        least, most = np.broadcast_arrays(as_array(least), as_array(most))
        if any(end.dtype.kind in "USc" or np.isnan(end.astype(np.float64)).any() for end in (least, most)):
            raise ValueError
        inward = _float_end if is_float(dtype) else _integer_end
        lower, upper = inward(least, dtype, 1), inward(most, dtype, -1)
    except (ValueError, TypeError, OverflowError):
        raise InputError(f"the range of {name!r} must be a pair of numbers or of arrays: least, greatest") from None
    if np.any(empty := (lower > upper) | (least > most)):
        at = np.argmax(empty)
        raise InputError(f"the range of {name!r} holds no {dtype.name} from {least.flat[at]} to {most.flat[at]}")
    return lower.astype(dtype), upper.astype(dtype)


def _float_end(end: np.ndarray, dtype: np.dtype, inward: int) -> np.ndarray:
    """Rounded as an input is, so that the region holds what any number in the range becomes when it is fed."""
    format = FORMATS[dtype]
    rounded = nearest([repr(x) for x in end.astype(np.float64).ravel().tolist()], format).reshape(end.shape)
    return np.asarray(np.maximum(rounded * inward, -format.largest) * inward + 0.0)


def _integer_end(end: np.ndarray, dtype: np.dtype, inward: int) -> np.ndarray:
    least, most = integer_limits(dtype)

    def one(x: Any) -> int:
        return math.ceil(min(max(x, least), most + 1)) if inward > 0 else math.floor(max(min(x, most), least - 1))

    return np.array([one(x) for x in end.ravel().tolist()], object).reshape(end.shape)


def _suggested(graph: Graph, name: str) -> str:
    """The rows of the table that an integer input looks up, if it does."""
    if is_float(graph.inputs[name].dtype):
        return "-1:1"
    with suppress(NeedsSizes):
        program = import_program(graph)
        carried = {program.inputs[name]}
        for binding in program.bindings:
            if binding.op in ("reshape", "cast") and binding.args[0] in carried:
                carried.add(binding.var)
            elif binding.op == "gather" and binding.args[1] in carried:
                return f"0:{int(binding.args[0].shape[binding.params['axis']]) - 1}"
    return "0:1"
