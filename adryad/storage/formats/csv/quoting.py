"""CSV dialects: how a file quotes and escapes its cells, and how that is sniffed."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

AUTO = "auto"
LONGEST_CELL = 16 << 20
# Cells seldom hold these, so many programs write such files with no quoting.
_OFTEN_UNQUOTED = "\t|"


class Dialect(NamedTuple):
    delimiter: str
    padded: bool = False  # Whether spaces follow each delimiter.
    quote: str | None = '"'
    escape: str | None = None  # Inside quotes, for a quote or itself, as Spark has it.
    escapes_anywhere: bool = False  # In bare cells too, and for delimiters and line ends.
    may_be_unquoted: bool = False  # Nobody has said that its quotes are quotes.

    def rows(self, lines: Iterable[str], strict: bool = True) -> Any:
        """A `csv.reader`."""
        return csv.reader(
            _with_escapes_doubled(lines, self) if self.escape else lines,
            delimiter=self.delimiter,
            skipinitialspace=self.padded,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape,
            strict=strict,
        )

    @property
    def open_cell(self) -> str:
        """The pattern of a quoted cell, up to its closing quote."""
        assert self.quote
        quote, escape = re.escape(self.quote), re.escape(self.escape or "")
        escaped = rf"|{escape}[\s\S]?" if escape else ""
        return f"{quote}(?:[^{quote}{escape}]++|{quote}{quote}{escaped})*+"

    def may_swallow_rows(self, text: str) -> bool:
        """A quick test for quotes round both a delimiter and a line end."""
        if not self.may_be_unquoted or '"' not in text:
            return False
        mark = re.escape(self.delimiter)
        cell = rf'"(?<![^{mark}\r\n]")(?=(?:[^"{mark}]++|"")*+{mark})(?:[^"\r\n]++|"")*+[\r\n]'
        return bool(re.search(cell, text))

    def swallows_rows(self, row: Sequence[str]) -> bool:
        """Whether the lines of this row would be whole rows, were its quotes mere text."""
        cells = (f'"{cell}"' if "\n" in cell or "\r" in cell else cell for cell in row)
        lines = re.split(r"[\r\n]+", self.delimiter.join(cells))
        # With two columns, each line of indented text would pass for a row.
        rows = lines if len(row) > 2 else [line for line in lines if not line.startswith(self.delimiter)]
        counts = Counter(line.count(self.delimiter) for line in rows)
        delimiters, whole = max(counts.items(), key=lambda each: each[1], default=(0, 0))
        return delimiters >= max(1, len(row) - 1) and whole >= 2 and 2 * whole > len(lines)

    def refuse_swallowed(self, rows: Iterable[Sequence[str]]) -> None:
        if self.may_be_unquoted and any(
            ("\n" in (text := "".join(row)) or "\r" in text)
            and self.delimiter in text
            and self.swallows_rows(row)
            for row in rows
        ):
            raise SwallowedRows


class SwallowedRows(csv.Error):
    pass


def bad_quotes(line: int, error: csv.Error) -> ValueError:
    if isinstance(error, SwallowedRows):
        return ValueError(
            f"line {line}: a quote opens a cell whose lines look like rows. Pass quote=None if the file "
            "has no quoting, or quote='\"' if they are one cell"
        )
    return ValueError(
        f"line {line}: {error}. A quoted cell must end with a quote, double those inside it, and hold at "
        f'most {LONGEST_CELL:,} characters. Pass escape="\\\\" if the file has \\" for a quote, '
        "or quote=None if it has no quoting"
    )


@cache
def _quoted_cell(dialect: Dialect) -> str:
    start = rf"(?<![^{re.escape(dialect.delimiter)}\r\n]){' *' * dialect.padded}"
    return f"{start}{dialect.open_cell}(?P<closed>{re.escape(dialect.quote or '')})?"


def _with_escapes_doubled(lines: Iterable[str], dialect: Dialect) -> Iterator[str]:
    """The lines with each escape that escapes nothing doubled, since the csv module would drop it."""
    escape, quote, inside = dialect.escape or "", dialect.quote or "", False
    special = quote + escape + f"{dialect.delimiter}\r\n" * dialect.escapes_anywhere
    mark = re.escape(escape)
    pair = re.compile(f"{mark}[{re.escape(special)}]?")
    cells = re.compile(f"{_quoted_cell(dialect)}|{mark}{re.escape(quote)}?") if quote else pair

    def kept(found: re.Match[str]) -> str:
        return found[0] * (2 if found[0] == escape else 1)

    def cell(found: re.Match[str]) -> str:
        nonlocal inside
        inside = not found[0].startswith(escape) and not found["closed"]
        return pair.sub(kept, found[0]) if escape in found[0] else found[0]

    for line in lines:
        if dialect.escapes_anywhere:
            yield pair.sub(kept, line)
        elif inside:
            yield cells.sub(cell, quote + line)[1:]
        else:
            yield cells.sub(cell, line) if escape in line or quote in line else line


def given_dialect(delimiter: str, padded: bool, quote: str | None, escape: str | None) -> Dialect:
    """The plain reading of all that is left to `AUTO`."""
    unsure = quote == AUTO and delimiter in _OFTEN_UNQUOTED
    quote = '"' if quote == AUTO else quote
    escape = None if escape in (AUTO, quote) else escape
    return Dialect(delimiter, padded, quote, escape, bool(escape) and not quote, unsure)


def fitted(plain: Dialect, lines: Sequence[str], is_all: bool, may_escape: bool) -> Dialect:
    """The plain dialect, unless only another fits the file's first lines."""
    if not plain.quote or plain.quote not in (text := "".join(lines)):
        return plain
    plain, others = _with_reach(plain, text), []
    if may_escape and f"\\{plain.quote}" in text:
        others.append(_with_reach(plain._replace(escape="\\"), text))
    if plain.may_be_unquoted and _has_stray_quotes(plain, lines):
        others.append(given_dialect(plain.delimiter, plain.padded, None, plain.escape))
    return min([plain, *others], key=lambda each: _misfits(each, lines, is_all)) if others else plain


def _with_reach(dialect: Dialect, text: str) -> Dialect:
    """Finds whether escapes apply only inside quotes, as Spark's do, or anywhere, as the csv module's do."""
    if not dialect.escape:
        return dialect
    bare = re.sub(_quoted_cell(dialect), "", text)
    return dialect._replace(escapes_anywhere=f"{dialect.escape}{dialect.quote}" in bare)


def _has_stray_quotes(dialect: Dialect, lines: Sequence[str]) -> bool:
    """Whether the lines with quotes are whole rows, and few of their cells are simply quoted."""
    rows = [line.rstrip("\r\n").split(dialect.delimiter) for line in lines if line.strip()]
    width = Counter(map(len, rows)).most_common(1)[0][0]
    cells = [cell.strip() for row in rows for cell in row if '"' in cell]
    quoted = sum(len(cell) > 1 and cell[0] == cell[-1] == '"' for cell in cells)
    return 2 * quoted <= len(cells) and all(len(row) == width for row in rows if '"' in "".join(row))


def _misfits(dialect: Dialect, lines: Sequence[str], is_all: bool) -> float:
    """How many rows are not as wide as most."""
    reader, widths, done = dialect.rows(lines), Counter[int](), 0
    try:
        for row in reader:
            widths[len(row)] += bool(row)
            done = reader.line_num
    except csv.Error:
        if is_all or reader.line_num < len(lines):
            return math.inf
        # The last cell may just go on below these lines.
        *cells, last = next(dialect.rows(lines[done:], strict=False))
        if dialect.swallows_rows([*cells, last.rstrip("\r\n")]):
            return math.inf
    return widths.total() - max(widths.values(), default=0)
