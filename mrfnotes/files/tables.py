"""One series of numbers from a schedule table: text as labs and spreadsheets save it, or an array file."""

import csv
import re
from itertools import dropwhile
from pathlib import Path

import numpy as np

from .arrays import ARRAY_ENDINGS, read_array
from .errors import reading

MAX_TABLE_BYTES = 5_000_000
NUMERIC_HEADING = "a count of the values, or pandas' heading 0. Remove it, or head each column with a name"

type Row = tuple[int, list[str]]  # a line's number in the file, and its cells

_is_number = re.compile(r"[-+]?(\d+\.?|\d*[.,]\d+)([eE][-+]?\d+)?").fullmatch
_COMMENT = r"(%|#(?!N/A|[A-Z/0]+[!?]))"  # but not a spreadsheet's error, such as #DIV/0!
_UNIT = r"(?i)([(\[].*[)\]]|[\W_](in.)?(deg|degrees|rad|ms|s))$"
_ONE_HEADING = r"(?i)flip angle|rf phase|(echo|repetition) time|t[re] extension|pulse number| [(\[]"
_JOINED = r"\d[,;|\t]|[,;|\t]\d|^-?\d+ "
#: A line that starts like a value is never skipped as a title, unless that is a date, a "3T" or a count.
_VALUE = r"(?i)[-+.(~ ]*\d|-?(nan?|n/a|inf|null)\b|#|\W?$|\w+ \d+\.\d+$"
_TITLE = r"(?i)\d+([-./])\d\d?\1\d|\d+[-. ]+[a-z]{3,}[-., ]+\d{4}|[\d.]+ ?[td]\b|\d+ (pulses|values|flip)"


def read_series(
    path: str | Path, name: str | None = None, column: int | None = None, pulses: int | None = None
) -> np.ndarray:
    """Return one row or column of a file, as float64.

    ``name`` is a heading, a row's label or a variable, in any letter case. ``column`` counts from 1.
    Neither is needed when the file holds just one series. ``pulses`` is how many values will be used.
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
        lines = [re.sub(rf"(^\s*|(?<=\d) +(?=. ?\w)){_COMMENT}.*", "", line) for line in text.split("\n")]
        if name and not any(_plain(name) in _plain(line) for line in lines):  # numpy.savetxt's headings
            lines = [re.sub(rf"^\s*{_COMMENT}(\s*[-+.\d].*)?", "", line) for line in text.split("\n")]
        separator = _separator([line.strip() for line in lines if line.strip()], name, column)
        rows = [(i, cells) for i, line in enumerate(lines, start=1) if (cells := _split(line, separator))]
        if not any(_reach(cells) for _, cells in rows):
            raise ValueError("there are no numbers in the file, or it is not UTF-8 text")
        cells = _named(rows, name, separator) if name else _pick(_unnamed(rows, pulses), column).tolist()
        commas = [cell for cell in cells if "," in cell]
        if 0 < len(commas) < len(cells) and all(re.fullmatch(r"-?[1-9]\d*,\d{3}", cell) for cell in commas):
            raise ValueError(f"the comma in {commas[0]!r} may mark thousands. Use decimal points only")
        return np.array([float(cell.replace(",", ".")) for cell in cells])


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def _is_named(cell: str, name: str) -> bool:
    return not _is_number(cell) and _plain(name) in (_plain(cell), _plain(re.sub(_UNIT, "", cell[:200])))


def _separator(lines: list[str], name: str | None, column: int | None) -> str:
    """Choose the separator that frees most numbers and leaves fewest joined. A lone column goes with ";"."""

    def fit(mark: str) -> float:
        cells = [cell.strip() for line in lines[-100:] for cell in line.replace('"', "").split(mark)]
        freed = sum(1 if _is_number(cell) else -bool(re.search(_JOINED, cell)) for cell in cells)
        return freed * (0.6 if mark == " " else 1)  # Spaces also part the words of titles and notes.

    numeric = [line for line in lines if re.fullmatch(r"[-+.,\d ]+", line) and not _is_title([line])]
    if (
        (best := max(";\t|, ", key=fit)) != ","
        or "," not in "".join(numeric)
        or not all(map(_is_number, numeric))
    ):
        return best
    # Each line is one number with a decimal comma, or two whole numbers.
    above = ["", *lines[: lines.index(numeric[0])]][-2:]
    if re.search(r",\S", above[-1]) or (not any(_is_named(a, name) for a in above) if name else column == 2):
        return ","
    if name or any(re.fullmatch(r"-?\d+(,0\d+)?", line) for line in numeric):
        return ";"
    raise ValueError(
        f"{numeric[0]!r} could be one number with a decimal comma or two columns. Use decimal points, "
        "or put a heading above the numbers and give it as `name`"
    )


def _split(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = re.sub(_ONE_HEADING, lambda words: words[0].replace(" ", "_"), " ".join(line.split()))
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    while cells and not cells[-1] and line != '""':  # That is how CSV writes a lone empty cell.
        cells.pop()
    return cells


def _reach(cells: list[str]) -> int:
    """Count the cells up to the last number. Those beyond are notes."""
    return max((j for j, cell in enumerate(cells, start=1) if _is_number(cell)), default=0)


def _checked(line: int, cells: list[str]) -> list[str]:
    for cell in cells:
        if not _is_number(cell):
            raise ValueError(f"line {line} has {repr(cell[:40]) if cell else 'a gap'} where a number belongs")
    return cells


def _is_title(cells: list[str]) -> bool:
    worded = len([*filter(_is_number, cells)]) <= len(cells) / 2
    return bool(re.match(_TITLE, " ".join(cells)) or worded and not re.match(_VALUE, cells[0] or cells[-1]))


def _unnamed(rows: list[Row], pulses: int | None) -> np.ndarray:
    if not (rows := list(dropwhile(lambda row: _is_title(row[1]), rows))):
        raise ValueError("no line starts with a number. Give the series' `name`")
    (line, first), width = rows[0], _reach(rows[0][1])
    if len(rows) == 1:  # which may start with its label
        return np.array(_checked(line, first[not re.match(_VALUE, first[0]) :]), object)
    if width == 1 == len(rows[1][1]) and first[0].isdigit():  # "5 lobes" is a title or a value with a note.
        _checked(line, [" ".join(first)])
    for other, cells in rows:
        if len(_checked(other, cells[: max(width, _reach(cells), 1)])) != width:
            raise ValueError(f"line {other} has {_reach(cells)} numbers, but line {line} has {width}")
    # pandas heads columns with 0, 1, ... A lone 0 is as often a value, unless the rest are written otherwise.
    count, rest = len(rows) - 1, [cells[0] for _, cells in rows[1:]]
    unlike = all("." in cell for cell in rest) and any(cell.endswith(".0") for cell in rest)
    numbered = first == [str(j) for j in range(width)] and (1 < width <= count or count == pulses or unlike)
    if numbered or (first == [str(count)] and count >= 10 and first[0] not in rest):
        raise ValueError(f"line {line} seems to be {NUMERIC_HEADING}")
    return np.squeeze(np.array([cells[:width] for _, cells in rows], object))


def _named(rows: list[Row], name: str, separator: str) -> list[str]:
    found = [(i, j) for i, (_, row) in enumerate(rows) for j, cell in enumerate(row) if _is_named(cell, name)]
    if found and all(_is_title(cells) for _, cells in rows[: found[-1][0]]):  # A title may use the name too.
        found = [(i, j) for i, j in found if i == found[-1][0] or _reach(rows[i][1][j : j + 2])]
    if len({i for i, _ in found}) == 1:  # "TR" beside "TR (s)"
        found = [(i, j) for i, j in found if _plain(rows[i][1][j]) == _plain(name)] or found
    if len(found) != 1:
        words = dict.fromkeys(cell for _, cells in rows for cell in cells if cell and not _is_number(cell))
        listing = ", ".join(repr(word[:40]) for word in list(words)[:12]) or "none"
        raise ValueError(f"{len(found) or 'no'} headings match {name!r}. The headings are: {listing}")
    (i, j), (line, headings) = found[0], rows[found[0][0]]

    def is_units(cells: list[str]) -> bool:
        return not _reach(cells) and _is_title([cell for cell in cells if cell != "-"] or cells)

    body = list(dropwhile(lambda row: is_units(row[1]), rows[i + 1 :]))
    if _reach(headings[j : j + 2]):  # The name labels a row.
        if body and _reach(body[0][1][j : j + 1]):
            raise ValueError(f"{name!r} has numbers both beside and under it, on line {line}")
        return _checked(line, headings[j + 1 :])
    if all(len(cells) == len(headings) + 1 and cells[0] == str(n) for n, (_, cells) in enumerate(body, 1)):
        body = [(line, cells[1:]) for line, cells in body]  # R numbers its rows, under no heading.
    # Where blanks align the columns, a missing cell or a blank heading would shift them.
    aligned = separator == " " or (separator == "\t" and "" in headings[:j])
    for (line, cells), (_, below) in zip(body, body[1:] + body[-1:], strict=True):
        least = len(headings) if aligned else min(_reach(below), len(headings)) if separator == "\t" else 0
        if not least <= len(cells) <= len(headings):
            raise ValueError(f"line {line} has {len(cells)} cells under {len(headings)} headings")
        if cells[0] and (_is_number(body[0][1][0]) or re.match("(?i)total|sum|mean|average", cells[0])):
            _checked(line, cells[:1])  # A line of totals is not a pulse.
    while len(body) > 1 and not any(body[-1][1][j : j + 1]):  # This column is shorter than its neighbours.
        body.pop()
    return [_checked(at, cells[j : j + 1] or [""])[0] for at, cells in body or [(rows[i][0] + 1, [])]]


def _pick(table: np.ndarray, column: int | None) -> np.ndarray:
    if table.ndim < 2 and column in (None, 1):
        return np.atleast_1d(table)
    if table.ndim == 2 and table.shape[0] < table.shape[1]:  # Pulses outnumber quantities: these are rows.
        table = table.T
    if table.ndim != 2 or column is None or not 1 <= column <= table.shape[1]:
        raise ValueError(f"the table has shape {table.shape}. Pick a series by `name`, or by `column` from 1")
    return table[:, column - 1]
