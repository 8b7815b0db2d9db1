"""One series of numbers from a schedule table: text as labs and spreadsheets save it, or an array file."""

import csv
import re
from pathlib import Path

import numpy as np

from .arrays import ARRAY_ENDINGS, read_array
from .errors import reading

MAX_TABLE_BYTES = 5_000_000

type Row = tuple[int, list[str]]  # a line's number in the file, and its cells

_NUMBER = re.compile(r"[-+]?(\d+\.?|\d*[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_COMMENT = r"^\s*(%|#(?!N/A|[A-Z/0]+[!?]))"  # but not a spreadsheet's error, such as #DIV/0!
_SPOILT = re.compile(r"[-+.]*\d\S*|.* \d+\.\d+|-?(nan?|n/a|inf)|#.*|", re.IGNORECASE)


def read_series(path: str | Path, name: str | None = None, column: int | None = None) -> np.ndarray:
    """Return one row or column of a file, as float64.

    ``name`` is a heading, a row's label or a variable, in any letter case. ``column`` counts from 1.
    Neither is needed when the file holds just one series.
    """
    path = Path(path)
    if path.name.lower().endswith(ARRAY_ENDINGS):
        array = read_array(path, name)
        with reading(path):
            if array.imag.any():
                raise ValueError("the values are complex. Give flip angles and phases apart")
            return _pick(array.real.astype(float), column)
    with reading(path):
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise ValueError(f"the file is past the limit of {MAX_TABLE_BYTES // 10**6} MB for a table")
        text = path.read_text(encoding="utf-8-sig", errors="replace").replace("\N{MINUS SIGN}", "-")
        if "\0" in text:
            raise ValueError("the file is not UTF-8 text. Save it as CSV (UTF-8)")
        # A comment may hold the headings, as numpy.savetxt writes them. Other comments are blank lines.
        lines = [re.sub(_COMMENT + ".*", "", line) for line in text.splitlines()]
        if name and not any(_plain(name) in _plain(line) for line in lines):
            lines = [re.sub(_COMMENT + r"(\s*[-+.\d].*)?", "", line) for line in text.splitlines()]
        separator = _separator(lines, name, column)
        rows = _split(lines, separator)
        return _named(rows, name, separator == " ") if name else _pick(_unnamed(rows), column)


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def _split(lines: list[str], separator: str) -> list[Row]:
    rows = []
    for number, line in enumerate(lines, start=1):
        line = " ".join(line.split()) if separator == " " else line
        cells = [
            cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        ]
        while cells and not cells[-1] and line != '""':  # That is how CSV writes a lone empty cell.
            cells.pop()
        rows += [(number, cells)] if cells else []
    return rows


def _separator(lines: list[str], name: str | None, column: int | None) -> str:
    """Choose the separator that yields the most numbers. A lone column goes with the semicolon."""
    found = {
        mark: [
            cell for line in lines for cell in line.replace('"', "").split(mark) if _is_number(cell.strip())
        ]
        for mark in ";\t| ,"
    }
    # The margin keeps a number in a title from deciding.
    best = max(found, key=lambda mark: len(found[mark]) * (1.5 if mark == ";" else 1))
    lone = found[";"]
    if best != "," or len(lone) < len(found[","]) / 3:
        return best
    # Each line is one number with a decimal comma, or two whole numbers.
    if name:
        return ";" if _plain(name) in map(_plain, lines) else ","
    if any(re.search(r",0\d|^[^,]*$", cell) for cell in lone) or f'"{lone[0]}"' in lines:
        return ";"
    if column:
        return ","
    raise ValueError(
        f"{lone[0]!r} could be one number with a decimal comma or two columns. Use decimal points, "
        "or put a heading above the numbers and give it as `name`"
    )


def _numbers(line: int, cells: list[str]) -> list[float]:
    for cell in cells:
        if not _is_number(cell):
            raise ValueError(f"line {line} has {repr(cell[:40]) if cell else 'a gap'} where a number belongs")
    return [float(cell.replace(",", ".")) for cell in cells]


def _is_title(cells: list[str]) -> bool:
    """Tell a line of words from one of numbers, even if one of those is spoilt or missing."""
    if len(cells) == 1:
        return not _SPOILT.fullmatch(cells[0])
    return sum(map(_is_number, cells)) <= len(cells) / 2 and not _is_number(cells[0] or cells[1])


def _unnamed(rows: list[Row]) -> np.ndarray:
    while rows and _is_title(rows[0][1]):
        rows = rows[1:]
    if not rows:
        raise ValueError("there are no numbers in the table")
    line, cells = rows[0]
    if len(rows) == 1:
        return np.array(
            _numbers(line, cells[1:] if cells[0][:1].isalpha() and _is_title(cells[:1]) else cells)
        )
    for other, others in rows:
        if len(others) != len(cells):
            raise ValueError(f"line {other} has {len(others)} cells, but line {line} has {len(cells)}")
    return np.squeeze([_numbers(*row) for row in rows])


def _named(rows: list[Row], name: str, spaced: bool) -> np.ndarray:
    found = [
        (i, j)
        for i, (_, row) in enumerate(rows)
        for j, cell in enumerate(row)
        if _plain(cell) == _plain(name)
    ]
    if found and all(_is_title(cells) for _, cells in rows[: found[-1][0]]):  # A title may use the name too.
        found = [place for place in found if place[0] == found[-1][0]]
    if len(found) != 1:
        words = dict.fromkeys(cell for _, cells in rows for cell in cells if cell and not _is_number(cell))
        listing = ", ".join(repr(word[:40]) for word in list(words)[:12]) or "none"
        raise ValueError(f"{len(found) or 'no'} headings match {name!r}. The headings are: {listing}")
    i, j = found[0]
    line, headings = rows[i]
    if len(headings) > j + 1 and _is_number(headings[j + 1]):  # The name labels a row.
        return np.array(_numbers(line, headings[j + 1 :]))
    body = rows[i + 1 :]
    while body and _is_title(body[0][1]) and not any(map(_is_number, body[0][1])):  # units, or a rule
        body.pop(0)
    for line, cells in body:
        # Between spaces a missing cell, or a heading of two words, would shift the columns.
        if len(cells) > len(headings) or (spaced and len(cells) < len(headings)):
            raise ValueError(f"line {line} has {len(cells)} cells under {len(headings)} headings")
        if _is_number(body[0][1][0]) and cells[0]:
            _numbers(line, cells[:1])  # A line of totals is not a pulse.
    column = [(line, cells[j : j + 1] or [""]) for line, cells in body]
    while column and column[-1][1] == [""]:  # This column is shorter than its neighbours.
        column.pop()
    if not column:
        raise ValueError(f"there are no numbers under {name!r}")
    return np.array([_numbers(*row)[0] for row in column])


def _pick(table: np.ndarray, column: int | None) -> np.ndarray:
    if table.ndim < 2 and column in (None, 1):
        return np.atleast_1d(table)
    if table.ndim == 2 and table.shape[0] < table.shape[1]:  # Pulses outnumber quantities: these are rows.
        table = table.T
    if table.ndim != 2 or column is None or not 1 <= column <= table.shape[1]:
        raise ValueError(f"the table has shape {table.shape}. Pick a series by `name`, or by `column` from 1")
    return table[:, column - 1]
