"""Finding the table in a CSV file as people save it: its delimiter, its header, and any title above that."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

from adryad.storage.csv_splitting import LONGEST_CELL, Dialect

DELIMITERS = ",;\t|"
ROWS_TO_JUDGE = 50
HEAD_LINES = 200


class Row(NamedTuple):
    cells: list[str]
    start: int  # Lines above this row.
    end: int  # Lines, up to and including this row.

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


class Layout(NamedTuple):
    delimiter: str
    names: tuple[str | int, ...]
    lines_above: int  # Of the first record.
    title: str = ""
    fieldless: bool = False  # Each empty line is a record, with no fields of its own.
    padded: bool = False  # Whether spaces follow each delimiter.

    @property
    def dialect(self) -> Dialect:
        return Dialect(self.delimiter.encode(), self.padded)

    def rows(self, lines: Iterable[str]) -> Any:
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=self.padded, strict=True)


def folded(name: str) -> str:
    """Headers match fields whatever their case, and their spaces, hyphens or underscores."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def head_of(lines: Iterable[str], skip: int, delimiter: str | None) -> list[str]:
    """Enough lines to judge by, however many blank rows come first."""
    head, left, blank = [], HEAD_LINES + skip, f'{DELIMITERS}{delimiter or ""}"'
    for line in lines:
        head.append(line)
        left -= len(head) <= skip or bool("".join(line.split()).strip(blank))
        if not left:
            break
    return head


def _rows(lines: Sequence[str], delimiter: str, padded: bool) -> list[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=padded)
    rows, start = [], 0
    for cells in reader:
        if (row := Row(cells, start, reader.line_num)).filled:
            rows.append(row)
        if len(rows) == ROWS_TO_JUDGE:
            break
        start = row.end
    return rows


def _has(row: Row, wanted: Collection[str]) -> bool:
    return bool(wanted) and set(map(folded, wanted)) <= set(map(folded, row.cells))


def _choose_delimiter(lines: Sequence[str], wanted: Collection[str]) -> str:
    scores = {}
    for delimiter in DELIMITERS:
        rows = _rows(lines, delimiter, _is_padded(lines, delimiter))
        widths = Counter(len(row.cells) for row in reversed(rows))
        width, agreeing = widths.most_common(1)[0] if rows else (0, 0)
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
    padded = header is True and _is_padded(lines[above:], delimiter)
    rows = _rows(lines[above:], delimiter, padded)
    if not rows:
        return Layout(delimiter, (), above)
    if header is not True:
        return Layout(delimiter, tuple(header or range(len(rows[0].cells))), above)
    place = 0 if skip is not None else _header_place(rows, wanted)
    layout = Layout(delimiter, (), above + rows[place].end, rows[0].cells[0] if place else "", padded=padded)
    for row in rows[: place + 1]:
        if row is rows[place] or row.end > row.start + 1:  # A quote left open would swallow records.
            try:
                names = next(layout.rows(lines[above + row.start : above + row.end]))
            except csv.Error as error:
                raise bad_quotes(above + row.start + 1, error) from None
    line = layout.lines_above
    for column, name in enumerate(names):
        if name.strip() and name in names[:column]:
            raise ValueError(
                f"line {line}, column {column + 1}: the name {name!r} is repeated. Rename one, or "
                f"name them all with header=[...] and skip_rows={line}"
            )
    return layout._replace(names=tuple(names))


def own_layout(lines: Iterable[str], delimiter: str, header: bool | Sequence[str]) -> Layout:
    """Of a file that adryad wrote, where nothing is guessed: blank rows and names are data."""
    reader = csv.reader(lines, delimiter=delimiter)
    first = next(reader, None)
    if not first:
        return Layout(delimiter, (), 0, fieldless=first is not None)
    if header is True:
        return Layout(delimiter, tuple(first), reader.line_num)
    return Layout(delimiter, tuple(header or range(len(first))), 0)


def bad_quotes(line: int, error: csv.Error) -> ValueError:
    return ValueError(
        f"line {line}: {error}. A quoted cell must end with a quote, double those inside it, "
        f"and hold at most {LONGEST_CELL:,} characters"
    )


def _is_padded(lines: Sequence[str], delimiter: str) -> bool:
    """As in `a, b, c`: judged by the header and the first record."""
    top = list(islice((line for line in lines if delimiter in line.rstrip(f"{delimiter}\r\n")), 2))
    if delimiter == " " or not top:
        return False
    return top[0].count(delimiter) == top[0].count(f"{delimiter} ") and f"{delimiter} " in top[-1]


def _header_place(rows: list[Row], wanted: Collection[str]) -> int:
    for place, row in enumerate(rows):
        # Below rows as full as itself, it is a record that happens to hold those words.
        if _has(row, wanted) and sum(each.filled >= max(2, row.filled) for each in rows[:place]) < 2:
            return place
    # A title fills only its first cell, and a header follows it that fills all that the records do.
    place = next((place for place, row in enumerate(rows) if row.filled > 1 or not row.cells[0].strip()), 0)
    header, below = rows[place], rows[place + 1 :]
    fits = all(len(row.cells) == len(header.cells) and row.filled <= header.filled for row in below[:1])
    # Otherwise this is one column, in which a few cells hold the delimiter.
    fits = fits and 2 * sum(len(row.cells) == len(header.cells) for row in below) > len(below)
    has_numbers = any(re.fullmatch(r"\s*[-+]?[\d.,]+\s*", cell) for cell in header.cells)
    return place if fits and not has_numbers else 0
