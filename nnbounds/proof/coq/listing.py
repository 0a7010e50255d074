"""A Coq program under construction.

Every element of every tensor has a cell: a number of its own. A view is an array of cells, so movement is done here
on views, and it costs one `Move` when an operator needs the elements in that arrangement.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from nnbounds.proof.coq import notation
from nnbounds.proof.coq.notation import Uncovered, as_rows, listed

MOST_CELLS = 2_000_000
"""Coq takes about 3 kB for each weight, so more would not fit in the memory of a desktop computer."""


@dataclass(frozen=True, eq=False)
class Stored:
    """Constants that are not yet in the program. They are written as their first reader wants them."""

    array: np.ndarray


@dataclass(frozen=True, eq=False)
class View:
    array: np.ndarray
    """Of cells."""


Operand = Stored | View
WeightNames = dict[tuple, str]
"""The name of each definition of weights, by its contents."""


@dataclass(frozen=True, eq=False)
class Tensor:
    template: str
    """An `expression` of Spec.v, with {} for each operand. An input has none."""
    operands: "tuple[Tensor, ...]"
    varying: bool
    first_cell: int
    height: int
    width: int
    note: str

    def view(self, shape: Sequence[int]) -> View:
        return View(np.arange(self.first_cell, self.first_cell + self.height * self.width).reshape(shape))


class Listing:
    def __init__(self, name: str, written: WeightNames) -> None:
        self.name = name
        self._written = written
        self.note = ""
        """Where the next tensors come from."""
        self._tensors: list[Tensor] = []
        self._weights: list[str] = []
        self.cells = 0
        self._arranged: dict[tuple, Tensor] = {}

    def add(self, template: str, operands: Sequence[Tensor], shape: Sequence[int]) -> View:
        return self._append(template, operands, shape).view(shape)

    def input(self, shape: Sequence[int]) -> View:
        return self.add("", (), shape)

    def viewed(self, x: Operand) -> View:
        return x if isinstance(x, View) else self.arranged(x).view(x.array.shape)

    def arranged(self, x: Operand) -> Tensor:
        """A tensor whose rows are those of `x`."""
        self._require_room(x.array.size)
        rows = as_rows(x.array)
        key = (type(x), rows.dtype, rows.shape, rows.tobytes())
        if key not in self._arranged:
            self._arranged[key] = self._moved(rows) if isinstance(x, View) else self._data(rows, key)
        return self._arranged[key]

    def numbers(self) -> dict[Tensor, int]:
        """The `name` of each tensor. Adding a tensor changes them."""
        return {tensor: at for at, tensor in enumerate(chain(*self._sections()))}

    def texts(self, outputs: Sequence[Tensor]) -> tuple[str, str]:
        """The definitions of the weights, and that of the program."""
        (setup, inputs, body), number = self._sections(), self.numbers()

        def heading(tensor: Tensor) -> str:
            return notation.comment(f"{number[tensor]}: {tensor.note}")

        def lines(tensors: Sequence[Tensor]) -> str:
            return listed(
                (f"\n    {heading(x)} {x.template.format(*map(number.get, x.operands))}" for x in tensors), ";"
            )

        fed = "".join(f"\n  {heading(tensor)}" for tensor in inputs)
        results = listed(str(number[tensor]) for tensor in outputs)
        fields = f"setup := {lines(setup)};{fed}\n  body := {lines(body)};\n  outputs := {results}"
        return "\n".join(self._weights), f"Definition {self.name} : program := {{|\n  {fields} |}}.\n"

    def _sections(self) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        setup = [tensor for tensor in self._tensors if not tensor.varying]
        inputs = [tensor for tensor in self._tensors if not tensor.template]
        return setup, inputs, [tensor for tensor in self._tensors if tensor.varying and tensor.template]

    def _require_room(self, count: int) -> None:
        if count > MOST_CELLS:
            raise Uncovered(f"the model is too large for Coq: it has over {MOST_CELLS:,} weights and values")

    def _append(self, template: str, operands: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
        height, width = math.prod(shape[:-1]), shape[-1] if shape else 1
        self._require_room(self.cells + height * width)
        varying = not template or any(operand.varying for operand in operands)
        self._tensors.append(Tensor(template, tuple(operands), varying, self.cells, height, width, self.note))
        self.cells += height * width
        return self._tensors[-1]

    def _data(self, rows: np.ndarray, key: tuple) -> Tensor:
        self._require_room(self.cells + rows.size)
        if key not in self._written:
            name = self._written[key] = f"{self.name}_weights_{len(self._weights)}"
            values = notation.tensor(rows, ";\n   ")
            self._weights.append(f"{notation.comment(self.note)}\nDefinition {name} : tensor double :=\n  {values}.\n")
        return self._append(f"Data {self._written[key]}", (), rows.shape)

    def _moved(self, cells: np.ndarray) -> Tensor:
        starts = np.array([tensor.first_cell for tensor in self._tensors], np.int64)
        owners = np.searchsorted(starts, cells, "right") - 1
        used, owner = np.unique(owners, return_inverse=True)
        sources, owner = [self._tensors[at] for at in used], owner.reshape(cells.shape)
        if len(sources) == 1 and np.array_equal(cells, sources[0].view((sources[0].height, sources[0].width)).array):
            return sources[0]
        widths = np.array([source.width for source in sources], np.int64)[owner]
        rows, columns = np.divmod(cells - starts[owners], widths)
        rows += np.cumsum([0, *(source.height for source in sources)])[owner]
        selections = map(_selection, rows.tolist(), columns.tolist(), widths.tolist())
        return self._append(f"Move {listed('{}' for _ in sources)} {listed(selections)}", sources, cells.shape)


def _selection(rows: list[int], columns: list[int], widths: list[int]) -> str:
    if len(set(rows)) == 1 and columns == list(range(widths[0])):
        return f"Row {rows[0]}"
    if len(set(rows)) == len(set(columns)) == 1:
        return f"Cells (repeat ({rows[0]}, {columns[0]}) (N.to_nat {len(rows)}))"
    return f"Cells {listed(map(str, zip(rows, columns, strict=True)))}"
