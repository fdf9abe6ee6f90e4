"""Sniffs a CSV file's layout: its delimiter, its header, and any title above that."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from adryad.storage.formats.csv.quoting import AUTO, Dialect, bad_quotes, fitted, given_dialect

DELIMITERS = ",;\t|"
ROWS_TO_JUDGE = 50
OWN_ROWS_TO_JUDGE = 5
HEAD_LINES = 200
_NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*\s*")
_YEAR = re.compile(r"\s*(19|20)\d\d\s*")


class Row(NamedTuple):
    cells: list[str]
    start: int  # Lines above this row.
    end: int  # Lines, up to and including this row.

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def numbers(self) -> set[int]:
        """The places of the cells that are numbers."""
        return {place for place, cell in enumerate(self.cells) if _NUMBER.fullmatch(cell)}

    def fits(self, width: int) -> bool:
        """Whether the row has this many cells, and perhaps a delimiter at its end."""
        return len(self.cells) == width or (len(self.cells) == width + 1 and not self.cells[-1].strip())


class Layout(NamedTuple):
    dialect: Dialect
    names: tuple[str | int, ...]
    lines_above: int  # Of the first record.
    title: str = ""
    fieldless: bool = False  # Each empty line is a record, with no fields of its own.
    spare: int = 0  # Empty cells that may follow those that have names.
    top: Sequence[Row] = ()  # The first records.
    follows: str = ""  # The file whose header stands in for its own.


class Given(NamedTuple):
    """What the reader was told of its files."""

    delimiter: str | None
    header: bool | Sequence[str]
    wanted: Collection[str]  # The fields that a header must have.
    skip: int | None
    quote: str | None
    escape: str | None


def folded(name: str) -> str:
    """A name without case, spaces, hyphens or underscores, for matching headers to fields."""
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


def _rows(lines: Iterable[str], dialect: Dialect, above: int = 0, most: int = ROWS_TO_JUDGE) -> list[Row]:
    """The first rows that are not blank."""
    reader = dialect.rows(islice(lines, above, None), strict=False)
    rows, start = [], above
    for cells in reader:
        end = above + reader.line_num
        if "".join(cells).strip():
            rows.append(Row(cells, start, end))
            if len(rows) == most:
                break
        start = end
    return rows


def _has(row: Row, wanted: Collection[str]) -> bool:
    return bool(wanted) and set(map(folded, wanted)) <= set(map(folded, row.cells))


def _dialect(lines: Sequence[str], delimiter: str, given: Given) -> Dialect:
    padded = given.header is True and _is_padded(lines, delimiter)
    plain = given_dialect(delimiter, padded, given.quote, given.escape)
    return fitted(plain, lines, len(lines) < HEAD_LINES - 1, given.escape == AUTO)


class _Fit(NamedTuple):
    """How well a delimiter fits. The more telling signs come first."""

    has_wanted: bool
    fits_from_top: bool  # Most rows are as wide as the first, or as the one that follows a blank row.
    fits_lower_down: bool
    splits_top: bool
    keeps_quotes_whole: bool  # Those of the header.
    agreeing: int


def _fit(rows: list[Row], given: Given) -> _Fit:
    width, agreeing = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0]
    agreeing *= width > 1
    after_gap = [place + 1 for place, (row, below) in enumerate(pairwise(rows[:4])) if below.start > row.end]
    from_top, header = False, next(row for row in rows if len(row.cells) > 1)
    for place in (0, *after_gap[:1]):
        top, below = len(rows[place].cells), rows[place + 1 :]
        fitting = sum(row.fits(top) for row in below)
        if top > 1 and 2 * fitting >= len(below) > 0:
            from_top, agreeing, header = True, 1 + fitting, rows[place]
    has_wanted = any(_has(row, given.wanted) for row in rows)
    lower_down, is_whole = agreeing > max(1, len(rows) / 2), '"' not in "".join(header.cells)
    return _Fit(has_wanted, from_top, lower_down, len(rows[0].cells) > 1, is_whole, agreeing)


def _choose_delimiter(lines: Sequence[str], given: Given) -> str:
    text = "".join(lines)
    if len(present := [each for each in DELIMITERS if each in text]) < 2:
        return present[0] if present else ","
    tables = {each: _rows(lines, _dialect(lines, each, given)) for each in present}
    fits = {
        each: _fit(rows, given) for each, rows in tables.items() if any(len(row.cells) > 1 for row in rows)
    }
    if not fits:
        return ","
    best = max(fits, key=fits.__getitem__)

    def is_rival(each: str) -> bool:
        """One bad row must not decide between two readings, unless one only splits the prose of a heading."""
        if fits[each] == fits[best]:
            return True
        names = tables[each][0].cells
        return (
            fits[each].fits_from_top
            and fits[each]._replace(agreeing=fits[each].agreeing + 1) == fits[best]
            and len(names) >= len(tables[best][0].cells)
            and len(tables[each]) > 3
            and not all(name.startswith(" ") for name in names[1:])
        )

    if len(rivals := list(filter(is_rival, fits))) > 1:
        if not (fits[best].splits_top or fits[best].fits_from_top or fits[best].fits_lower_down):
            return ","  # One column, whose cells hold several of them.
        raise ValueError(
            f"line 1: its delimiter could be {' or '.join(map(repr, rivals))}; pass `delimiter=`"
        )
    return best


def find_layout(lines: Sequence[str], given: Given) -> Layout:
    """The layout that a file's first `lines` show. Raises ValueError."""
    above, delimiter, header = given.skip or 0, given.delimiter, given.header
    if above < len(lines) and (declared := re.fullmatch(r"sep=(.)\s*", lines[above])):
        delimiter, above = delimiter or declared[1], above + 1
    dialect = _dialect(lines[above:], delimiter or _choose_delimiter(lines[above:], given), given)
    if not (rows := _rows(lines, dialect, above)):
        return Layout(dialect, (), above)
    may_be_text = not delimiter and dialect.delimiter != ","
    place = 0
    if header is True and given.skip is None:
        place = _header_place(lines, rows, given.wanted, dialect, may_be_text)
    width = len(rows[place].cells) if isinstance(header, bool) or not header else len(header)
    if may_be_text and width == 1:  # One column, some of whose cells hold what could be a delimiter.
        plain = _dialect(lines[above:], ",", given)
        plain_rows = _rows(lines, plain, above)
        if header is not True or len(plain_rows[0].cells) == 1:
            dialect, rows = plain, plain_rows
    if header is not True:
        return _without_spares(Layout(dialect, tuple(header or range(width)), above, top=rows))
    for row in rows[: place + 1]:
        if row is rows[place] or row.end > row.start + 1:  # A quote left open would swallow records.
            try:
                names = next(dialect.rows(lines[row.start : row.end]))
                dialect.refuse_swallowed([names])
            except csv.Error as error:
                raise bad_quotes(row.start + 1, error) from None
    title = rows[0].cells[0] if place else ""
    return _without_spares(Layout(dialect, tuple(names), rows[place].end, title, top=rows[place + 1 :]))


def refuse_repeats(layout: Layout) -> None:
    line = layout.lines_above
    for column, name in enumerate(layout.names):
        if str(name).strip() and name in layout.names[:column]:
            raise ValueError(
                f"line {line}, column {column + 1}: the name {name!r} is repeated. Rename one, or "
                f"name them all with header=[...] and skip_rows={line}"
            )


def _without_spares(layout: Layout) -> Layout:
    """The layout without the empty last columns that spreadsheets and trailing delimiters add."""
    names, top = list(layout.names), layout.top
    while names and isinstance(names[-1], str) and not names[-1].strip():
        names.pop()
    named, width = len(names), len(layout.names)
    # Above a row of data, rather than above a second row of headings, a blank heading is a name.
    if 1 < named < width and top and top[0].numbers and _mostly(top, lambda row: row.filled > named):
        names = list(layout.names[: named + 1])
    # In only a few rows, an empty last cell may have been pushed along by a delimiter in another.
    if _mostly(top, lambda row: len(row.cells) > width and not "".join(row.cells[width:]).strip()):
        width = max(len(row.cells) for row in top)
    return layout._replace(names=tuple(names), spare=width - len(names))


def _mostly(rows: Sequence[Row], holds: Callable[[Row], bool]) -> bool:
    return 2 * sum(map(holds, rows)) >= len(rows) > 0


def own_layout(lines: Iterable[str], delimiter: str, header: bool | Sequence[str]) -> Layout:
    """The layout of a file that adryad wrote, where nothing is guessed: blank rows and names are data."""
    dialect = Dialect(delimiter)
    reader = dialect.rows(lines, strict=False)
    rows, start = [], 0
    for cells in islice(reader, OWN_ROWS_TO_JUDGE):
        rows.append(Row(cells, start, start := reader.line_num))
    if not rows or not rows[0].cells:
        return Layout(dialect, (), 0, fieldless=bool(rows))
    if header is True:
        return Layout(dialect, tuple(rows[0].cells), rows[0].end, top=rows[1:])
    return Layout(dialect, tuple(header or range(len(rows[0].cells))), 0, top=rows)


def _is_padded(lines: Sequence[str], delimiter: str) -> bool:
    """Whether spaces follow the delimiters, as in `a, b, c`, in the header and the first record."""
    top = list(islice((line for line in lines if delimiter in line.rstrip(f"{delimiter}\r\n")), 2))
    if delimiter == " " or not top:
        return False
    return top[0].count(delimiter) == top[0].count(f"{delimiter} ") and f"{delimiter} " in top[-1]


def _header_place(
    lines: Sequence[str], rows: list[Row], wanted: Collection[str], dialect: Dialect, may_be_text: bool
) -> int:
    """The header's index. With `may_be_text`, the file could be one column that holds the delimiter."""
    for place, row in enumerate(rows):
        # Below rows as full as itself, it is a record that happens to hold those words.
        if _has(row, wanted) and sum(each.filled >= max(2, row.filled) for each in rows[:place]) < 2:
            return place
    # A title fills only its first cell, and a table follows it.
    place = next((place for place, row in enumerate(rows) if row.filled > 1 or not row.cells[0].strip()), 0)
    if not place:
        return 0
    title, header, below = rows[0], rows[place], rows[place + 1 :]
    # `""` is no blank line: it is how a file of one column writes an empty cell.
    is_apart = any(line.strip() != '""' for line in lines[rows[place - 1].end : header.start])
    fitting = [row.fits(len(header.cells)) for row in below]
    if not (2 * sum(fitting) > len(below) if below else is_apart and not may_be_text):
        return 0
    is_padded = len(title.cells) > 1
    could_be_one_column = may_be_text and not is_padded and dialect.delimiter != "\t"
    # Headings are not addresses, and do not come again as values.
    values = {cell for row in below for cell in row.cells if cell.strip() and not _NUMBER.fullmatch(cell)}
    is_data = not values.isdisjoint(header.cells) or "@" in "".join(header.cells)
    if may_be_text and not is_padded and is_data:
        return 0
    words = title.cells[0].split()
    # As in `Lee, Bo` and `1,5`, a lone comma may be part of a cell.
    is_one_cell = not is_padded and len(header.cells) == 2 and (dialect.padded or len(header.numbers) == 2)
    is_phrase = len(words) > 2 and (
        not (could_be_one_column or is_one_cell) or any(map(_NUMBER.match, words))
    )
    if is_apart or is_phrase or heads_numbers(header, below):
        return place
    if could_be_one_column:
        if len(words) == 1 or header.numbers:
            return 0
    elif not (is_data or header.numbers) and (is_padded or not dialect.padded):
        return place
    raise ValueError(
        f"line {title.start + 1}: {title.cells[0]!r:.60} could be a title, or the header. Pass "
        f"skip_rows={header.start} if the header is on line {header.start + 1}. If this is one column, "
        "pass skip_rows=0 and a `delimiter=` that no cell holds"
    )


def heads_numbers(header: Row, below: Sequence[Row]) -> bool:
    """Whether a row differs from those below it as only headings do."""
    if not (places := sorted(header.numbers)):
        return any(
            len(counts := Counter(place in row.numbers for row in below)) == 1 and counts[True]
            for place in below[0].numbers
            if place < len(header.cells) and header.cells[place].strip()
        )

    def is_series(row: Row) -> bool:
        cells = [cell.strip() for place, cell in enumerate(row.cells) if place in places]
        if all(map(_YEAR.fullmatch, cells)):
            return True
        counts = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 9]
        return len(counts) == len(cells) > 2 and all(high == low + 1 for low, high in pairwise(counts))

    return is_series(header) and not _mostly(below, is_series)
