"""Making a property for a model: from a VNN-LIB file, or from a class or a margin over ranges or balls."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from nnbounds.errors import InputError
from nnbounds.frontend.graph import Graph
from nnbounds.frontend.importer import import_program
from nnbounds.inputs.assertions import Atom, Element, alternatives
from nnbounds.inputs.feeds import quoted
from nnbounds.inputs.input_set import Stacked
from nnbounds.inputs.properties import Box, Conjunction, Inequality, Lead, Property
from nnbounds.inputs.region_reading import Dims, Ranges, read_region
from nnbounds.inputs.regions import Region
from nnbounds.inputs.vnnlib import Declaration, Query, read_query
from nnbounds.ir.dims import Symbolic
from nnbounds.semantics.formats import FORMATS, is_float

_End = tuple[Fraction, bool]
"""A lower end, or minus an upper end, and whether it is left out. The greater of two is the tighter."""
_Ends = dict[tuple[int, int], _End]
"""By element, and by 1 for a lower end or −1 for an upper."""

_MOST_ENDS = 1 << 25


@dataclass(frozen=True, eq=False)
class PropertyFile:
    property: Property
    notes: tuple[str, ...]
    query: Query
    inputs: Sequence[str]
    """Those that the file bounds, in its order."""
    outputs: int
    """How many of the watched elements it names as Y."""


def read_vnnlib_property(graph: Graph, path: Path, ranges: Ranges | None, dims: Dims | None) -> PropertyFile:
    """The file bounds the inputs that `ranges` leaves out. It describes a counterexample, as VNN-LIB does."""
    try:
        query = read_query(path)
        ranges = ranges or {}
        free = [name for name in graph.inputs if name not in ranges]
        free = _matched(query.inputs, free, "input") if query.inputs else free
        region = _one_size(
            graph, {**ranges, **dict.fromkeys(free, 0)}, {**_declared_dims(graph, query, free), **(dims or {})}
        )
        signature = region.shapes(next(region.sizes()))
        shapes, starts = dict(signature), _starts(signature)
        program = import_program(graph.feeding(ranges), signature)
        watched = _matched(query.results, graph.outputs, "output") if query.results else list(graph.outputs)
        known = {name: var.sizes for name, var in {**program.tensors, **program.outputs}.items()} | shapes
        for declared, name in zip([*query.inputs, *query.results], [*free, *watched], strict=False):
            if name not in known or math.prod(known[name]) != math.prod(declared.shape):
                has = f"has shape {list(known[name])}" if name in known else "is not in the model"
                raise ValueError(f"it gives {declared.name} the shape {list(declared.shape)}, but {name!r} {has}")
        places = [starts[name] + at for name in free for at in range(math.prod(shapes[name]))]
        reader = _Reader(places, shapes, {name: known[name] for name in watched})
        boxes = reader.boxes(query, _given_ends(region, ranges))
        floats = [is_float(region.ends[name][0].dtype) for name in free for _ in range(math.prod(shapes[name]))]
        _require_declared(query, floats, reader.outputs)
    except ValueError as error:
        raise InputError(f"{path} is not a property of this model in VNN-LIB: {error}") from None
    return PropertyFile(Property(shapes, tuple(reader.watched), boxes), region.notes, query, free, reader.outputs)


def _require_declared(query: Query, floats: Sequence[bool], outputs: int) -> None:
    """A file that declares more than the model has is for another model. `floats` says which inputs are floats."""
    for (letter, at), sort in query.sorts.items():
        noun, count = ("inputs", len(floats)) if letter == "X" else ("outputs", outputs)
        if at >= count:
            raise ValueError(f"it declares {letter}_{at}, but the {noun} have {count:,} elements")
        if letter == "X" and sort == "Int" and floats[at]:
            raise ValueError(f"it declares X_{at} as an Int, but that input is a float")


def lead_over_ranges(
    graph: Graph, ranges: Ranges | None, dims: Dims | None, lead: Lead
) -> tuple[Property, tuple[str, ...]]:
    """With the notes on what was assumed."""
    region = _one_size(graph, ranges, dims)
    shapes = dict(region.shapes(next(region.sizes())))
    box = _box(_given_ends(region, ranges or {}), sum(map(math.prod, shapes.values())))
    return Property(shapes, graph.outputs[:1], (replace(box, lead=lead),)), region.notes


def lead_around(
    graph: Graph, centres: Stacked, radius: Fraction, ranges: Ranges | None, leads: Sequence[Lead]
) -> Property:
    """Each float moves by up to `radius`, within its range if it has one. Integers stay as they are."""
    graph, ranges = graph.feeding(centres.arrays), ranges or {}
    shapes = {name: centres.shapes[name] for name in graph.inputs}
    dims = {str(dim): size for name in shapes for dim, size in _sizes(graph, name, shapes[name])}
    limits = _given_ends(_one_size(graph, {**dict.fromkeys(shapes, 0), **ranges}, dims), ranges)
    starts, boxes = _starts(shapes), []
    for index, lead in enumerate(leads):
        ends: _Ends = {}
        for name in shapes:
            centre = centres.arrays[name][index].ravel()
            if not np.isfinite(centre).all():
                raise InputError(f"input {index} has a value in {name!r} that is not finite")
            own, values = (radius, centre.astype(np.float64)) if is_float(centre.dtype) else (0, centre)
            for at, x in enumerate(map(Fraction, values.tolist()), starts[name]):
                ends[at, 1], ends[at, -1] = (x - own, False), (-x - own, False)
        boxes.append(replace(_box(_tighter(ends, limits.items()), len(ends) // 2), lead=lead))
        if boxes[-1].is_empty:
            raise InputError(f"input {index} is further than epsilon from its range")
    return Property(shapes, graph.outputs[:1], tuple(boxes))


def _one_size(graph: Graph, ranges: Ranges | None, dims: Dims | None) -> Region:
    region = read_region(graph, ranges, dims)
    if varied := [name for name, (least, most) in region.dims.items() if least != most]:
        raise InputError(f"a property has one shape for each input: give dimension {quoted(varied)} one size")
    return region


def _sizes(graph: Graph, name: str, shape: Sequence[int]) -> list[tuple[Symbolic, int]]:
    """What a shape says of an input's named dimensions."""
    declared = graph.inputs[name].shape or ()
    pairs = zip(declared, shape, strict=True) if len(declared) == len(shape) else ()
    return [(dim, size) for dim, size in pairs if isinstance(dim, Symbolic)]


def _declared_dims(graph: Graph, query: Query, names: Sequence[str]) -> dict[str, int]:
    pairs = zip(names, query.inputs, strict=False)
    return {str(dim): size for name, declared in pairs for dim, size in _sizes(graph, name, declared.shape)}


def _matched(declared: Sequence[Declaration], names: Sequence[str], noun: str) -> list[str]:
    """The model's name for each. Those that give none take the model's remaining ones in order."""
    rest = [name for name in names if name not in (x.onnx_name for x in declared)]
    unnamed = sum(x.onnx_name is None for x in declared)
    if wrong := [x.onnx_name for x in declared if x.onnx_name not in (None, *names) and not x.hidden]:
        raise ValueError(f"the model has no {noun} {wrong[0]!r}")
    if unnamed != len(rest) and (unnamed or noun == "input"):
        raise ValueError(f"it does not declare one tensor for each {noun} of the model: {quoted(names)}")
    matched = [x.onnx_name or rest.pop(0) for x in declared]
    if len(set(matched)) < len(matched):
        raise ValueError("it declares a tensor of the model twice")
    return matched


def _starts(shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
    return dict(zip(shapes, np.cumsum([0, *map(math.prod, shapes.values())]).tolist(), strict=False))


def _given_ends(region: Region, ranges: Ranges) -> _Ends:
    """A float in `ranges` stands for its shortest decimal. `region` has its ends where they are beyond the type."""
    shapes, ends = region.shapes(next(region.sizes())), {}
    for name, start in _starts(shapes).items():
        if name in ranges:
            given = ranges[name] if isinstance(ranges[name], tuple | list) else (ranges[name],) * 2
            for side, own, held in zip((1, -1), given, region.ends[name], strict=True):
                pairs = zip(*(np.broadcast_to(x, shapes[name]).flat for x in (own, held)), strict=True)
                for at, (x, limit) in enumerate(pairs, start):
                    ends[at, side] = side * _decimal(x, limit), False
    return ends


def _decimal(given: Any, held: np.generic) -> Fraction:
    if not is_float(held.dtype):
        return Fraction(int(held))
    if abs(float(given)) > FORMATS[held.dtype].largest:
        return Fraction(float(held))
    return Fraction(repr(float(given)) if np.asarray(given).dtype.itemsize >= 8 else float(given))


def _tighter(ends: _Ends, more: Iterable[tuple[tuple[int, int], _End]]) -> _Ends:
    ends = dict(ends)
    for key, end in more:
        ends[key] = max(ends.get(key, end), end)
    return ends


def _box(ends: _Ends, size: int) -> Box:
    lower, upper = (tuple(side * ends[at, side][0] for at in range(size)) for side in (1, -1))
    open_lower, open_upper = (tuple(at for at in range(size) if ends[at, side][1]) for side in (1, -1))
    return Box(lower, upper, open_lower, open_upper, (), None)


class _Reader:
    """Sorts the atoms into the ends of boxes and the rest. An input that is in one of the rest becomes watched."""

    def __init__(
        self, places: Sequence[int], shapes: Mapping[str, tuple[int, ...]], watched: dict[str, tuple[int, ...]]
    ) -> None:
        self.places, self.shapes, self.watched = places, shapes, watched
        self.outputs, self.size = (sum(map(math.prod, x.values())) for x in (watched, shapes))

    def boxes(self, query: Query, given: _Ends) -> tuple[Box, ...]:
        common, others = alternatives(query.claims)
        shared, conditions = self._sorted(common)
        ends = _tighter(given, shared)
        grouped: dict[frozenset, dict[Conjunction, None]] = {}
        for atoms in others:
            own, more = self._sorted(atoms)
            grouped.setdefault(frozenset(own), {})[(*conditions, *more)] = None
        if len(grouped) * self.size > _MOST_ENDS:
            raise ValueError(f"it has {len(grouped):,} boxes, which is too many for inputs of this size")
        if all(unsafe.keys() == {()} for unsafe in grouped.values()) and grouped:
            raise ValueError("it says nothing of the outputs. For faults and round-off, use `certify --vnnlib`")
        boxes = [replace(self._bounded(_tighter(ends, own)), unsafe=tuple(x)) for own, x in grouped.items()]
        if not (kept := tuple(box for box in boxes if not box.is_empty)):
            raise ValueError("no input meets its bounds")
        return kept

    def _bounded(self, ends: _Ends) -> Box:
        for index, at in enumerate(self.places):
            for side, word in ((1, "lower"), (-1, "upper")):
                if (at, side) not in ends:
                    raise ValueError(f"X_{index} has no {word} bound")
        return _box(ends, self.size)

    def _sorted(self, atoms: Iterable[Atom]) -> tuple[list[tuple[tuple[int, int], _End]], list[Inequality]]:
        ends, rest = [], []
        for atom in atoms:
            (element, factor), *more = atom.factors.items()
            if element[0] == "X" and not more:
                ends.append(((self._place(element), 1 if factor > 0 else -1), (atom.bound / abs(factor), atom.strict)))
            else:
                elements = tuple(map(self._watched_place, atom.factors))
                rest.append(Inequality(elements, tuple(atom.factors.values()), atom.bound, atom.strict))
        return ends, rest

    def _place(self, element: Element) -> int:
        if element[1] >= len(self.places):
            raise ValueError(f"it speaks of X_{element[1]}, but the inputs have {len(self.places):,} elements")
        return self.places[element[1]]

    def _watched_place(self, element: Element) -> int:
        if element[0] == "Y":
            if element[1] >= self.outputs:
                raise ValueError(f"it speaks of Y_{element[1]}, but the outputs have {self.outputs:,} elements")
            return element[1]
        place = self._place(element)
        name, start = [(name, start) for name, start in _starts(self.shapes).items() if start <= place][-1]
        self.watched.setdefault(name, self.shapes[name])
        return _starts(self.watched)[name] + place - start
