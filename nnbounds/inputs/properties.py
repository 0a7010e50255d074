"""A property: boxes of inputs, each with a condition that the outputs must not meet. Every number in it is exact."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, cached_property
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from nnbounds.errors import InputError
from nnbounds.frontend.flags import Signature
from nnbounds.frontend.graph import Graph
from nnbounds.inputs.input_set import Stacked
from nnbounds.inputs.regions import MOST_POINTS, Region
from nnbounds.ir.program import Binding, Program, Source, Var
from nnbounds.records import Count, Record, Stored
from nnbounds.semantics.formats import FLOAT64, FORMATS, Format, integer_limits, is_float
from nnbounds.semantics.profiles import Profile

_Written = Annotated[str, Meta(pattern=r"^-?[0-9]{1,4000}(\.[0-9]{1,4000}|/[1-9][0-9]{0,4000})?\Z")]
Ends = tuple[np.ndarray, np.ndarray]


def written(x: Fraction) -> str:
    """As a decimal if it is one, and else as a quotient."""
    places = x.denominator.bit_length()
    if 10**places % x.denominator:
        return str(x)
    digits = str(abs(x.numerator) * 10**places // x.denominator).rjust(places + 1, "0")
    whole, part = digits[: len(digits) - places], digits[len(digits) - places :].rstrip("0")
    return "-" * (x < 0) + whole + (f".{part}" if part else "")


def _read(text: str) -> Fraction:
    if abs(x := Fraction(text)) >= 2**1024 - 2**970:
        raise ValueError("a number is beyond float64")
    return x


_EXACT = Stored(_Written, written, _read)


@dataclass(frozen=True)
class Inequality:
    """Σ factors[k] × y[elements[k]] ≥ bound, or > bound if it is strict. y is the watched tensors, joined."""

    elements: tuple[Count, ...]
    factors: Annotated[tuple[Fraction, ...], _EXACT.each()]
    bound: Annotated[Fraction, _EXACT]
    strict: bool

    def __post_init__(self) -> None:
        if not len(self.elements) == len(set(self.elements)) == len(self.factors):
            raise ValueError("an inequality needs one factor for each element, and no element twice")


Conjunction = tuple[Inequality, ...]


@dataclass(frozen=True)
class Lead:
    """One class is above every other, by at least the margin if there is one."""

    label: Count | None
    """None if it may be any class, and another for each input."""
    margin: Annotated[Fraction | None, Stored(_Written | None, written, _read)]

    def caught_by(self, rival: int, label: int) -> Inequality:
        """That the class `label` lacks the lead over this rival."""
        bound, strict = -(self.margin or Fraction(0)), self.margin is not None
        return Inequality((rival, label), (Fraction(1), Fraction(-1)), bound, strict)


@dataclass(frozen=True)
class Box(Record):
    """The ends of the inputs, flattened and joined, and what is claimed between them."""

    lower: Annotated[tuple[Fraction, ...], _EXACT.each()]
    upper: Annotated[tuple[Fraction, ...], _EXACT.each()]
    open_lower: tuple[Count, ...]
    """The elements that may not equal their lower end."""
    open_upper: tuple[Count, ...]
    unsafe: tuple[Conjunction, ...]
    """No input makes all the inequalities of one of these true."""
    lead: Lead | None
    """Takes the place of `unsafe`."""

    def _require_consistent(self) -> None:
        if bool(self.unsafe) == bool(self.lead):
            raise ValueError("a box needs either unsafe conditions or a lead")
        if self.is_empty:
            raise ValueError("a box is empty")

    @property
    def is_empty(self) -> bool:
        opened = {*self.open_lower, *self.open_upper}
        return any(
            a > b or (at in opened and a == b) for at, (a, b) in enumerate(zip(self.lower, self.upper, strict=False))
        )

    @property
    def free_label(self) -> bool:
        return self.lead is not None and self.lead.label is None

    def conjunctions(self, watched: int, leader: int = 0) -> tuple[Conjunction, ...]:
        """What must be ruled out. `leader` is the class to show in the lead, where any may be."""
        if self.lead is None:
            return self.unsafe
        label = leader if self.lead.label is None else self.lead.label
        return tuple((self.lead.caught_by(rival, label),) for rival in range(watched) if rival != label)


@dataclass(frozen=True)
class Property(Record):
    shapes: Mapping[str, tuple[Count, ...]]
    """Of each input, in the model's order."""
    watched: tuple[str, ...]
    """The tensors that the conditions are about: outputs, inner tensors or inputs."""
    boxes: tuple[Box, ...]

    def _require_consistent(self) -> None:
        if self.misfit:
            raise ValueError(self.misfit)

    @property
    def misfit(self) -> str | None:
        """Why the boxes are not those of inputs of these shapes."""
        size = sum(map(math.prod, self.shapes.values()))
        for box in self.boxes:
            if {len(box.lower), len(box.upper)} != {size} or max((-1, *box.open_lower, *box.open_upper)) >= size:
                return f"a box does not have the {size:,} elements of the inputs"
        return None if self.boxes else "the property has no box"


class Domain:
    """A property's boxes in the types of a model's inputs. Raises an InputError if they do not fit the model.

    A decimal end is seldom a float. Proofs cover the `outer` box, which holds every number of the exact box: as it is
    in the reals, and else as it is rounded when fed, but for an end that is left out. A witness must come from the
    `inner` box, which has only floats between the exact ends, or the nearest one where there is none. So neither answer
    depends on how the ends are read.
    """

    def __init__(self, property: Property, graph: Graph, real: bool) -> None:
        self.property, self.real = property, real
        inputs = graph.feeding(property.shapes).inputs
        if list(inputs) != list(property.shapes):
            raise InputError("the property must have the model's inputs in the model's order")
        if property.misfit:
            raise InputError(property.misfit)
        self.types = {name: declared.dtype for name, declared in inputs.items()}
        counts = [math.prod(shape) for shape in property.shapes.values()]
        self.size = sum(counts)
        starts = np.cumsum([0, *counts]).tolist()
        self.places = {name: slice(start, end) for name, start, end in zip(inputs, starts, starts[1:], strict=False)}
        self.whole = np.repeat([not is_float(dtype) for dtype in self.types.values()], counts).astype(bool)
        self.outer, self.inner = self._ends("outer"), self._ends("inner")
        if not real:  # the nearest float may be an end that is left out
            self.inner = np.clip(self.inner[0], *self.outer), np.clip(self.inner[1], *self.outer)
        if (empty := self.outer[0] > self.outer[1]).any():
            raise InputError(f"no value of its type lies between the bounds of X_{np.argwhere(empty)[0, 1]}")

    def _ends(self, kind: Literal["outer", "inner"]) -> Ends:
        """As float64, with a row for each box."""
        lower, upper = np.empty((2, len(self.property.boxes), self.size))
        for name, place in self.places.items():
            end = cache(_end_of(self.types[name], kind, self.real))
            for row, box in enumerate(self.property.boxes):
                for ends, exact, opened, side in (
                    (lower, box.lower, box.open_lower, 1),
                    (upper, box.upper, box.open_upper, -1),
                ):
                    listed = set(opened)
                    ends[row, place] = [end(exact[at], side, at in listed) for at in range(place.start, place.stop)]
            if kind == "inner":
                nearest = _end_of(self.types[name], "outer", False)
                for row, at in np.argwhere(lower[:, place] > upper[:, place]) + np.array([0, place.start]):
                    box = self.property.boxes[row]
                    lower[row, at] = upper[row, at] = nearest((box.lower[at] + box.upper[at]) / 2, 1, False)
        return lower, upper

    def named(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        """Rows of joined elements, as arrays whose axis 0 counts the rows."""
        shapes = self.property.shapes
        return {name: flat[:, place].reshape(len(flat), *shapes[name]) for name, place in self.places.items()}

    def fed(self, flat: np.ndarray) -> Stacked:
        """The same in the inputs' types, which round them."""
        return Stacked(len(flat), {name: x.astype(self.types[name]) for name, x in self.named(flat).items()})

    def joined(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        """The inverse of `named`."""
        parts = (arrays[name].astype(np.float64) for name in self.places)
        return np.concatenate([x.reshape(len(x), -1) for x in parts], axis=1)

    def inside(self, box: int, points: np.ndarray) -> np.ndarray:
        """The nearest points of the inner box."""
        points = np.clip(points, self.inner[0][box], self.inner[1][box])
        return self.joined(self.fed(np.where(self.whole, np.rint(points), points)).arrays)

    @cached_property
    def signature(self) -> Signature:
        return self._region(self.outer[0].min(0), self.outer[1].max(0)).shapes({})

    def _region(self, lower: np.ndarray, upper: np.ndarray) -> Region:
        ends = self.fed(np.stack([lower, upper])).arrays
        return Region({name: (x[0, ...], x[1, ...]) for name, x in ends.items()}, {}, self.property.shapes)

    def points(self) -> list[Stacked] | None:
        """For each box, every input of its outer box, if they are few and their floats are fixed."""
        runs: list[Stacked] = []
        for lower, upper in zip(*self.outer, strict=True):
            points = self._region(lower, upper).points()
            if self.real or points is None or len(points) + sum(run.count for run in runs) > MOST_POINTS:
                return None
            runs += points.runs
        return runs

    def exact_point(self, box: int, point: np.ndarray) -> list[Fraction]:
        """What a point of the inner box is in the reals: itself, or the middle of a side that has no float."""
        own, exact = self.property.boxes[box], list(map(Fraction, point.tolist()))
        for at in np.flatnonzero((self.inner[0][box] == self.inner[1][box]) & ~self.whole):
            ends = ((own.lower[at], own.open_lower), (own.upper[at], own.open_upper))
            if not (own.lower[at] < exact[at] < own.upper[at] or any(exact[at] == x and at not in o for x, o in ends)):
                exact[at] = (own.lower[at] + own.upper[at]) / 2
        return exact

    def watching(self, program: Program) -> tuple[Program, int]:
        """The program with every input in order, whose outputs start with the watched tensors, and their size."""
        inputs = {
            name: program.definition[program.inputs[name]] if name in program.inputs else self._unread(name)
            for name in self.places
        }
        known = {**program.tensors, **{name: step.var for name, step in inputs.items()}, **program.outputs}
        if missing := [name for name in self.property.watched if name not in known]:
            raise InputError(f"the model has no tensor {missing[0]!r} that its outputs depend on")
        outputs = {name: known[name] for name in (*self.property.watched, *program.outputs)}
        size = sum(math.prod(known[name].sizes) for name in self.property.watched)
        if len(set(self.property.watched)) < len(self.property.watched):
            raise InputError("the property lists a tensor twice")
        for box in self.property.boxes:
            _require_fit(box, size, [known[name] for name in self.property.watched])
        steps = (*inputs.values(), *(step for step in program.bindings if step.op != "input"))
        return replace(program, bindings=steps, outputs=outputs), size

    def unflushed(self, program: Program, family: Profile | None) -> Program:
        """A `watching` program, for bounds. A condition is on an input as it is given, and a member may flush it.

        So a watched input is what the member reads, plus anything up to the smallest normal.
        """
        steps, outputs = list(program.bindings), dict(program.outputs)
        for name in self.property.watched if family and family.flush else ():
            if name in self.places and is_float((read := outputs[name]).dtype):
                source, lost = program.definition[read].source, Var(read.dtype, (1,) * read.rank)
                params = {"value": np.zeros(lost.sizes, lost.dtype), "spread": FORMATS[read.dtype].smallest_normal}
                outputs[name] = Var(read.dtype, read.shape)
                steps.append(Binding(lost, "constant", (), params, source))
                steps.append(Binding(outputs[name], "add", (read, lost), {}, source))
        return replace(program, bindings=tuple(steps), outputs=outputs)

    def _unread(self, name: str) -> Binding:
        dtype, shape = self.types[name], tuple(self.property.shapes[name])
        params = {"name": name, "dtype": dtype, "shape": shape}
        return Binding(Var(dtype, shape), "input", (), params, Source(name, "Input"))


def _require_fit(box: Box, size: int, watched: Sequence[Var]) -> None:
    if box.lead and not (len(watched) == 1 and watched[0].sizes[-1:] == (size,) and size > 1):
        shapes = " and ".join(str(list(var.sizes)) for var in watched)
        raise InputError(f"a class or a margin needs a first output that is one row of classes, not {shapes}")
    if box.lead and (box.lead.label or 0) >= size:
        raise InputError(f"there is no class {box.lead.label}: the first output has {size} classes")
    last = max((at for conjunction in box.unsafe for one in conjunction for at in one.elements), default=-1)
    if last >= size:
        raise InputError(f"the property speaks of Y_{last}, but the outputs have {size:,} elements")


def _end_of(dtype: np.dtype, kind: str, real: bool) -> Callable[[Fraction, int, bool], float]:
    """A function of an exact end, of 1 for a lower end or −1 for an upper, and of whether the end is left out."""

    def whole(x: Fraction, side: int, is_open: bool) -> float:
        least, most = integer_limits(dtype)
        end = side * max(math.floor(side * x) + 1 if is_open else math.ceil(side * x), least if side > 0 else -most)
        if abs(end) > 2**53:
            raise InputError(f"an integer input may reach {end}, and properties go up to 2^53")
        return float(end)

    def rounded(x: Fraction, side: int, is_open: bool) -> float:
        format, x = FORMATS[dtype], side * x
        if abs(x) > format.largest and (real or x > 0):
            raise InputError(f"a bound of an input is beyond the largest {format.name}")
        if real and kind == "outer":
            return side * float(_on_grid(x, FLOAT64, math.floor))
        x = max(x, Fraction(-format.largest))
        end = _on_grid(x, format, math.ceil if kind == "inner" else round)
        if is_open and end == x:
            end = _on_grid(x + Fraction(format.smallest_subnormal) / 2, format, math.ceil)
        return side * (float(end) if end <= format.largest else math.inf) + 0.0

    return rounded if is_float(dtype) else whole


def _on_grid(x: Fraction, format: Format, whole: Callable[[Fraction], int]) -> Fraction:
    exponent = abs(x.numerator).bit_length() - x.denominator.bit_length()
    exponent -= abs(x) < Fraction(2) ** exponent
    place = Fraction(2) ** (max(exponent, format.min_exponent) + 1 - format.precision)
    return whole(x / place) * place
