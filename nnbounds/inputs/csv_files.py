"""Tables of numbers, as programs and spreadsheets save them."""

import csv
import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from nnbounds.errors import InputError
from nnbounds.inputs.decimals import NUMBER, Decimals
from nnbounds.inputs.saved import Saved

_SEPARATORS = (",", ";", "\t", "|", " ")
_SAMPLED_LINES = 200
_TRUTH = {"true": "1", "false": "0"}
_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_THOUSANDS = re.compile(r"[+-]?\d{1,3}([.,'\s]\d{3})+([.,]\d+)?")
_PAIR = re.compile(r"\s*\d+,\d+(e[+-]?\d+)?\s*", re.IGNORECASE)
_MEANT_AS_DATA = re.compile(r"\W*\d[\d\We]*|n/?a|null|none|#n/a|#\S+!|[-?]", re.IGNORECASE)


@dataclass(frozen=True)
class _Row:
    line: int
    cells: list[str]
    first_column: int = 1


@dataclass(frozen=True)
class _Header:
    line: int
    separator: str
    width: int
    chosen: int
    """The position of the column to read."""


def parse_csv(path: Path, text: str, width: int | None = None, column: tuple[str, ...] = ()) -> Saved:
    """A record for each row. `width` is the length that rows must have, if that is known.

    If the header has one of the names in `column`, only that column is read.
    """
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    lines = [(number, line) for number, line in lines if not re.match(r"\s*#(\s|$)|sep=.$|```\w*$", line)]
    if header := _header_naming(column, lines):
        return _one_column(path, lines, header)
    separator = max(_SEPARATORS, key=lambda one: _score(lines[-_SAMPLED_LINES:], one, width))
    if separator != "," and _commas_part_cells(path, lines):
        separator = ","
    rows = [row for number, line in lines if (row := _Row(number, _cells(line, separator))).cells]
    start = next((index for index, row in enumerate(rows) if not _is_heading(row.cells)), len(rows))
    headings, rows = rows[:start], rows[start:]
    if not rows:
        advice = "" if column else ": lines of text need a tokenizer"
        raise InputError(f"{path} holds no rows of numbers{advice}")
    notes = []
    if headings:
        notes.append(f"{path.name}: the data starts at line {rows[0].line}, and columns are read in order, not by name")
    _require_no_summary(path, rows[-1])
    names = headings[-1].cells if headings else []
    if names[:1] == [""] and all(row.cells[0].isdigit() and row.cells[1:] for row in rows):
        rows = [_Row(row.line, row.cells[1:], 2) for row in rows]
        notes.append(f"{path.name}: the first column has no name, and was taken as row numbers")
    elif column and len(names) > 1 and len(rows[0].cells) > 1:
        raise InputError(f"{path} has several columns, and none is named {column[0]!r}")
    numbers = _numbers(path, rows, separator, width)
    if not headings and len(rows) > 1 and len(numbers[0]) > 1 and _counts_from_0(numbers[0]):
        if any("." in number for row in numbers for number in row):
            raise InputError(
                f"{path}, line {rows[0].line}, may be data or the numbers of the columns: "
                "delete it, or put a header of names above it"
            )
        notes.append(f"{path.name}: line {rows[0].line} was taken as data, though it may number the columns")
    elif not headings and not column and len(rows) > 1 and numbers[0] == ["0"]:
        notes.append(f"{path.name}: line {rows[0].line} was taken as data, though pandas names a lone column 0")
    return _saved(numbers, notes)


def _commas_part_cells(path: Path, lines: list[tuple[int, str]]) -> bool:
    """Lines such as `0,41` are one number with a decimal comma, or two. pandas writes a Series so, under `,name`."""
    start = next((index for index, (_, line) in enumerate(lines) if _PAIR.fullmatch(line)), None)
    if start is None or not all(_PAIR.fullmatch(line) for _, line in lines[start:]):
        return False
    names = _cells(lines[start - 1][1], ",") if start else []
    if len(names) == 2 and not names[0] and _is_heading(names):
        return True
    firsts = [_cells(line, ",")[0] for _, line in lines[start:]]
    if (len(names) == 2 and _is_heading(names)) or (len(names) != 1 and len(firsts) > 2 and _counts_up(firsts)):
        number, line = lines[start]
        raise InputError(
            f"{path}, line {number}: {line.strip()} may be two cells, or one number with a decimal comma: "
            "save just the model's columns, with decimal points"
        )
    return False


def _counts_up(cells: list[str]) -> bool:
    return _counts_from_0(cells) or _counts_from_0(["0", *cells])


def _header_naming(names: tuple[str, ...], lines: list[tuple[int, str]]) -> _Header | None:
    """The last line above the numbers that has one of the names as a cell. It shows which separator is used."""
    for separator in _SEPARATORS if names else ():
        found = None
        for (number, line), (_, below) in pairwise(lines[:_SAMPLED_LINES]):
            cells = [cell.lower() for cell in _cells(line, separator)]
            if cells and not _is_heading(cells):
                break
            chosen = [index for index, cell in enumerate(cells) if cell in names]
            if chosen and len(cells) == 1:  # then a comma below it is a decimal mark
                found = _Header(number, separator if separator in line else ";", 1, 0)
            elif chosen and (separator != " " or " " in below):  # a title has spaces too
                found = _Header(number, separator, len(cells), chosen[0])
        if found:
            return found
    return None


def _one_column(path: Path, lines: list[tuple[int, str]], header: _Header) -> Saved:
    """The other columns may hold any text, with line breaks if it is quoted."""
    below = [(number, line.strip(" ") + "\n") for number, line in lines if number > header.line]
    reader = csv.reader((line for _, line in below), delimiter=header.separator, skipinitialspace=True)
    try:
        rows = [_Row(below[reader.line_num - 1][0], cells) for cells in map(_trimmed, reader) if cells]
    except csv.Error as error:
        raise InputError(f"{path}, line {below[reader.line_num - 1][0]}: {error}") from None
    if not rows:
        raise InputError(f"{path} holds no rows of numbers")
    _require_no_summary(path, rows[-1])
    if long := next((row for row in rows if len(row.cells) > header.width), None):
        raise InputError(f"{path}, line {long.line}, has {len(long.cells)} cells, but the header has {header.width}")
    at = header.chosen
    numbers = _numbers(path, [_Row(row.line, row.cells[at : at + 1] or [""], at + 1) for row in rows], header.separator)
    return _saved(numbers, [])


def _require_no_summary(path: Path, last: _Row) -> None:
    if last.cells[0].lower() in _SUMMARIES:
        raise InputError(f"{path}, line {last.line}, looks like a summary of the rows above: delete it")


def _saved(numbers: list[list[str]], notes: list[str]) -> Saved:
    return Saved([{0: Decimals(row, (len(row),))} for row in numbers], notes=tuple(notes))


def _cells(line: str, separator: str) -> list[str]:
    try:
        split = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        split = line.split(separator)
    return _trimmed(split)


def _trimmed(split: list[str]) -> list[str]:
    """Without the empty cells that end the line."""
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


def _numbers(path: Path, rows: list[_Row], separator: str, width: int | None = None) -> list[list[str]]:
    numbers = []
    for row in rows:
        found = [_number(cell) or "" for cell in row.cells]
        if "" in found:
            index = found.index("")
            column = row.first_column + index
            shown = repr(row.cells[index][:40]) if row.cells[index] else "an empty cell"
            advice = _advice(row.cells[index], [other.cells[index : index + 1] for other in rows])
            raise InputError(f"{path}, line {row.line}, column {column}: {shown} is not a plain number{advice}")
        if width not in (None, len(found)):
            raise InputError(f"{path}, line {row.line}, has {len(found)} numbers, but the model takes {width}")
        numbers.append(found)
    _require_one_decimal_mark(path, rows, separator)
    return numbers


def _advice(cell: str, column: list[list[str]]) -> str:
    if _THOUSANDS.fullmatch(cell):
        return ": save the file with no thousands separator"
    if len(column) > 1 and not any(_number(other) for cells in column for other in cells):
        return ", nor is any in that column: save just the model's columns"
    return ""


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
