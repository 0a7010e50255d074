"""A Coq program under construction.

Every element of every tensor has a cell: a number of its own. A view is an array of cells, so movement is done here
on views, and it costs one `Move` when an operator needs the elements in that arrangement.
"""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, takewhile

import numpy as np

from nnbounds.proof.coq import matrices, notation
from nnbounds.proof.coq.notation import Uncovered, as_rows, listed

MOST_CELLS = 2_000_000
"""For a family of runtimes, Coq takes about 3 kB for each weight and value."""
MOST_WEIGHTS, MOST_VALUES = 30_000_000, 5_000_000
"""For one run it takes about 0.4 kB and 1 kB, so more would not fit in the memory of a desktop computer."""
_SHORTEST_LINE = 4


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

    def expression(self, number: "Mapping[Tensor, int]") -> str:
        return self.template.format(*map(number.get, self.operands))


class Listing:
    def __init__(self, name: str, written: WeightNames, of_one_run: bool = False) -> None:
        self.name = name
        self._of_one_run = of_one_run
        self.matrices: list[matrices.Matrix] = []
        self._stored = 0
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
        self._require_room(x.array.size, isinstance(x, Stored))
        rows = as_rows(x.array)
        key = (type(x), rows.dtype, rows.shape, rows.tobytes())
        if key not in self._arranged:
            self._arranged[key] = self._moved(rows) if isinstance(x, View) else self._data(rows, key)
        return self._arranged[key]

    def some_rows(self, table: np.ndarray, kept: np.ndarray) -> Tensor:
        """A table whose other rows are empty, for `Lookup` alone. `kept` is in order, and ends with the last row."""
        gaps = listed(map(str, (np.diff(kept, prepend=-1) - 1).tolist()))
        rows = table[kept]
        self._require_room(rows.size, stored=True)
        return self._data(rows, (gaps, rows.dtype, rows.shape, rows.tobytes()), f"(spaced {gaps} {{}})")

    def owner(self, x: Operand) -> Tensor | None:
        """The tensor that has just these rows, if there is one."""
        if isinstance(x, Stored) or not x.array.size:
            return None
        rows = as_rows(x.array)
        tensor = self._tensors[bisect_right(self._tensors, rows[0, 0], key=lambda tensor: tensor.first_cell) - 1]
        return tensor if np.array_equal(rows, tensor.view((tensor.height, tensor.width)).array) else None

    def numbers(self) -> dict[Tensor, int]:
        """The `name` of each tensor. Adding a tensor changes them."""
        return {tensor: at for at, tensor in enumerate(chain(*self._sections()))}

    def texts(self, outputs: Sequence[Tensor]) -> tuple[str, str]:
        """The definitions of the weights, and that of the program."""
        (setup, inputs, body), number = self._sections(), self.numbers()

        def heading(tensor: Tensor) -> str:
            return notation.comment(f"{number[tensor]}: {tensor.note}")

        def lines(tensors: Sequence[Tensor]) -> str:
            return listed((f"\n    {heading(x)} {x.expression(number)}" for x in tensors), ";")

        fed = "".join(f"\n  {heading(tensor)}" for tensor in inputs)
        results = listed(str(number[tensor]) for tensor in outputs)
        fields = f"setup := {lines(setup)};{fed}\n  body := {lines(body)};\n  outputs := {results}"
        return "\n".join(self._weights), f"Definition {self.name} : program := {{|\n  {fields} |}}.\n"

    def _sections(self) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        setup = [tensor for tensor in self._tensors if not tensor.varying]
        inputs = [tensor for tensor in self._tensors if not tensor.template]
        return setup, inputs, [tensor for tensor in self._tensors if tensor.varying and tensor.template]

    def _require_room(self, more: int, stored: bool) -> None:
        """For a tensor that may be there already."""
        most = MOST_CELLS if not self._of_one_run else MOST_WEIGHTS if stored else MOST_VALUES
        if more > most:
            what = "weights and values" if not self._of_one_run else "weights" if stored else "values"
            raise Uncovered(f"the model is too large for Coq: it has over {most:,} {what}")

    def _append(self, template: str, operands: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
        height, width = math.prod(shape[:-1]), shape[-1] if shape else 1
        stored = template.startswith("Data")
        alike = self.cells if not self._of_one_run else self._stored if stored else self.cells - self._stored
        self._require_room(alike + height * width, stored)
        varying = not template or any(operand.varying for operand in operands)
        self._tensors.append(Tensor(template, tuple(operands), varying, self.cells, height, width, self.note))
        self.cells += height * width
        self._stored += stored * height * width
        return self._tensors[-1]

    def _data(self, rows: np.ndarray, key: tuple, around: str = "{}") -> Tensor:
        name = self._written.get(key, f"{self.name}_weights_{len(self._weights)}")
        tensor = self._append(f"Data {around.format(name)}", (), rows.shape)
        if key not in self._written:
            self._written[key] = name
            if rows.size < matrices.LEAST_SIZE:
                needs, values = "", notation.tensor(rows, ";\n   ")
            else:
                self.matrices.append(matrix := matrices.matrix(rows))
                needs, values = f"From Matrices Require {matrix.module}.\n", matrix.term
            definition = f"Definition {name} : tensor double :=\n  {values}.\n"
            self._weights.append(f"{needs}{notation.comment(self.note)}\n{definition}")
        return tensor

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
    if len(set(rows)) == 1 and len(columns) == widths[0] and columns == list(range(widths[0])):
        return f"Row {rows[0]}"
    parts: list[str] = []
    single: list[str] = []
    at = 0
    while at < len(rows):
        count = _line_length(rows, columns, at)
        if count < _SHORTEST_LINE:
            single.append(f"({rows[at]}, {columns[at]})")
            at += 1
            continue
        parts += [listed(single)] if single else []
        parts.append(f"line {rows[at]} {columns[at]} {rows[at + 1] - rows[at]} {columns[at + 1] - columns[at]} {count}")
        single, at = [], at + count
    parts += [listed(single)] if single or not parts else []
    return f"Cells ({parts[0]})" if len(parts) == 1 else f"Cells (concat {listed(parts)})"


def _line_length(rows: list[int], columns: list[int], start: int) -> int:
    """How many cells from `start` are evenly spaced, and never step back: a `line` of theory/Packed.v."""
    steps = ((rows[at] - rows[at - 1], columns[at] - columns[at - 1]) for at in range(start + 1, len(rows)))
    first = next(steps, None)
    return 1 if first is None or min(first) < 0 else 2 + sum(1 for _ in takewhile(first.__eq__, steps))
