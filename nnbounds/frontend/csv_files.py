"""Tables of numbers, as programs and spreadsheets save them."""

from __future__ import annotations

import csv
import re
from dataclasses import dataclass
from pathlib import Path

from nnbounds.errors import InputError
from nnbounds.frontend.decimals import NUMBER, Decimals
from nnbounds.frontend.saved import Saved

_SEPARATORS = (",", ";", "\t", "|", " ")
_SAMPLED_LINES = 200
_TRUTH = {"true": "1", "false": "0"}
_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_MEANT_AS_DATA = re.compile(r"\W*\d[\d\We]*|n/?a|null|none|#n/a|#\S+!|[-?]", re.IGNORECASE)


@dataclass(frozen=True)
class _Row:
    line: int
    cells: list[str]


def parse_csv(path: Path, text: str, width: int | None = None, column: tuple[str, ...] = ()) -> Saved:
    """A record for each row. `width` is the length that rows must have, if that is known.

    If the header has one of the names in `column`, only that column is read.
    """
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    lines = [(number, line) for number, line in lines if not re.match(r"\s*#(\s|$)|sep=.$", line)]
    separator = max(_SEPARATORS, key=lambda one: _score(lines[-_SAMPLED_LINES:], one, width))
    rows = [row for number, line in lines if (row := _Row(number, _cells(line, separator))).cells]
    start = next((index for index, row in enumerate(rows) if not _is_heading(row.cells)), len(rows))
    headings, rows = rows[:start], rows[start:]
    if not rows:
        advice = "" if column else ": lines of text need a tokenizer"
        raise InputError(f"{path} holds no rows of numbers{advice}")
    notes = []
    if headings:
        notes.append(f"{path.name}: the data starts at line {rows[0].line}, and columns are read in order, not by name")
    if rows[-1].cells[0].lower() in _SUMMARIES:
        raise InputError(f"{path}, line {rows[-1].line}, looks like a summary of the rows above: delete it")
    header = [cell.lower() for cell in headings[-1].cells] if headings else []
    if chosen := [index for index, name in enumerate(header) if name in column]:
        rows = [_Row(row.line, row.cells[chosen[0] : chosen[0] + 1] or [""]) for row in rows]
    elif header[:1] == [""] and all(row.cells[0].isdigit() and row.cells[1:] for row in rows):
        rows = [_Row(row.line, row.cells[1:]) for row in rows]
        notes.append(f"{path.name}: the first column has no name, and was taken as row numbers")
    elif column and len(header) > 1 and len(rows[0].cells) > 1:
        raise InputError(f"{path} has several columns, and none is named {column[0]!r}")
    numbers = _numbers(path, rows, separator, width)
    if not headings and len(rows) > 1 and len(numbers[0]) > 1 and _counts_from_0(numbers[0]):
        if any("." in number for row in numbers for number in row):
            raise InputError(
                f"{path}, line {rows[0].line}, may be data or the numbers of the columns: "
                "delete it, or put a header of names above it"
            )
        notes.append(f"{path.name}: line {rows[0].line} was taken as data, though it may number the columns")
    return Saved([{0: Decimals(row, (len(row),))} for row in numbers], notes=tuple(notes))


def _cells(line: str, separator: str) -> list[str]:
    """Without the empty cells that end the line."""
    try:
        split = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        split = line.split(separator)
    cells = [cell.strip().replace("\N{MINUS SIGN}", "-") for cell in split]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _number(cell: str) -> str | None:
    text = _TRUTH.get(cell.lower(), cell.replace(",", "."))
    return text if NUMBER.fullmatch(text) else None


def _score(lines: list[tuple[int, str]], separator: str, width: int | None) -> tuple[int, int, int]:
    """How well a separator explains the lines: by rows of the right width, rows of numbers, and then numbers."""
    rows = [[_number(cell) is not None for cell in _cells(line, separator)] for _, line in lines]
    whole = [row for row in rows if row and all(row)]
    return sum(len(row) == width for row in whole), len(whole), sum(map(sum, rows))


def _counts_from_0(cells: list[str]) -> bool:
    return cells == [str(index) for index in range(len(cells))]


def _is_heading(cells: list[str]) -> bool:
    """A damaged first row of data must not pass for a heading. pandas writes `,0,1,2` for unnamed columns."""
    if not cells[0] and _counts_from_0(cells[1:]):
        return True
    return not any(_number(cell) or _MEANT_AS_DATA.fullmatch(cell) for cell in cells)


def _numbers(path: Path, rows: list[_Row], separator: str, width: int | None) -> list[list[str]]:
    numbers = []
    for row in rows:
        found = [_number(cell) or "" for cell in row.cells]
        if "" in found:
            index = found.index("")
            shown = repr(row.cells[index][:40]) if row.cells[index] else "an empty cell"
            raise InputError(f"{path}, line {row.line}, column {index + 1}: {shown} is not a plain number")
        if width not in (None, len(found)):
            raise InputError(f"{path}, line {row.line}, has {len(found)} numbers, but the model takes {width}")
        numbers.append(found)
    _require_one_decimal_mark(path, rows, separator)
    return numbers


def _require_one_decimal_mark(path: Path, rows: list[_Row], separator: str) -> None:
    """`1,234` is a fraction only if another cell shows that commas are decimal. So is `1.234` between semicolons."""
    points, commas = ([(row.line, cell) for row in rows for cell in row.cells if mark in cell] for mark in ".,")
    if points and commas:
        raise InputError(
            f"{path} has {points[0][1][:40]} in line {points[0][0]} and {commas[0][1][:40]} in line {commas[0][0]}: "
            "use one decimal mark, and no thousands separator"
        )
    doubtful = commas or (points if separator == ";" else [])
    if doubtful and all(_GROUPED.fullmatch(cell) for _, cell in doubtful):
        line, cell = doubtful[0]
        raise InputError(
            f"{path}, line {line}: {cell} may have a decimal mark or a thousands separator: "
            "save the file with commas between cells, decimal points and no thousands separator"
        )
