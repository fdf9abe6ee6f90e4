"""Finding the table in a CSV file as people save it: its delimiter, its header, and any title above that."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice
from typing import NamedTuple

DELIMITERS = ",;\t|"
ROWS_TO_JUDGE = 50


class Row(NamedTuple):
    cells: list[str]
    end: int  # Lines, up to and including this row.

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


class Layout(NamedTuple):
    delimiter: str
    names: tuple[str | int, ...]
    lines_above: int  # Of the first record.
    title: str = ""


def folded(name: str) -> str:
    """Headers match fields whatever their case, and their spaces, hyphens or underscores."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def _rows(lines: Sequence[str], delimiter: str) -> list[Row]:
    reader = csv.reader(lines, delimiter=delimiter)
    return list(
        islice((row for cells in reader if (row := Row(cells, reader.line_num)).filled), ROWS_TO_JUDGE)
    )


def _has(row: Row, wanted: Collection[str]) -> bool:
    return bool(wanted) and set(map(folded, wanted)) <= set(map(folded, row.cells))


def _choose_delimiter(lines: Sequence[str], wanted: Collection[str]) -> str:
    scores = {}
    for delimiter in DELIMITERS:
        rows = _rows(lines, delimiter)
        width, agreeing = (
            Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0] if rows else (0, 0)
        )
        # Where no width prevails, as in a short ragged file, the first row says.
        if width > 1 or (rows and len(rows[0].cells) > 1):
            scores[delimiter] = (
                any(_has(row, wanted) for row in rows),
                agreeing * (width > 1),
                len(rows[0].cells) > 1,
            )
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise ValueError(f"line 1: its delimiter could be {' or '.join(map(repr, best))}; pass `delimiter=`")
    return best[0] if best else ","


def find_layout(
    lines: Sequence[str],
    delimiter: str | None,
    header: bool | Sequence[str],
    wanted: Collection[str],
    skip: int | None,
) -> Layout:
    """`lines` are the file's first, and `wanted` the fields that its header must have. Raises ValueError."""
    above = skip or 0
    if above < len(lines) and (declared := re.fullmatch(r"sep=(.)\s*", lines[above])):
        delimiter, above = delimiter or declared[1], above + 1
    delimiter = delimiter or _choose_delimiter(lines[above:], wanted)
    rows = _rows(lines[above:], delimiter)
    if not rows:
        return Layout(delimiter, (), above)
    if header is not True:
        return Layout(delimiter, tuple(header or range(len(rows[0].cells))), above)
    place = 0 if skip is not None else _header_place(rows, wanted)
    names, line = rows[place].cells, above + rows[place].end
    for column, name in enumerate(names):
        if name.strip() and name in names[:column]:
            raise ValueError(
                f"line {line}, column {column + 1}: the name {name!r} is repeated. Rename one, or "
                f"name them all with header=[...] and skip_rows={line}"
            )
    return Layout(delimiter, tuple(names), line, rows[0].cells[0] if place else "")


def _header_place(rows: list[Row], wanted: Collection[str]) -> int:
    for place, row in enumerate(rows):
        if _has(row, wanted):
            return place
    # A title fills only its first cell, and a header follows it that fills all that the records do.
    place = next((place for place, row in enumerate(rows) if row.filled > 1 or not row.cells[0].strip()), 0)
    header, below = rows[place], rows[place + 1 :]
    fits = all(len(row.cells) == len(header.cells) and row.filled <= header.filled for row in below[:1])
    has_numbers = any(re.fullmatch(r"\s*[-+]?[\d.,]+\s*", cell) for cell in header.cells)
    return place if fits and not has_numbers else 0
