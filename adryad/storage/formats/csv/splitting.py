"""Finding where a CSV record starts, from the middle of a file whose quoted cells may hold line breaks.

Should the answer be wrong, as only a malformed file can make it, the piece before ends inside quotes, which
is an error. So no records are ever misread.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import BinaryIO

from adryad.storage.formats.csv.quoting import LONGEST_CELL, Dialect
from adryad.storage.formats.text import line_start

_WINDOW_BYTES = 1 << 16


@cache
def _patterns(dialect: Dialect) -> tuple[re.Pattern[bytes], re.Pattern[bytes], re.Pattern[bytes]]:
    """Patterns for closed cells, for an open one, and for the spaces before a quoted one."""
    quote, other = re.escape(dialect.quote or ""), rf"[^\r\n{re.escape(dialect.delimiter)}]"
    # Text without quotes; a quote inside a bare cell, which is literal; or a whole quoted cell.
    closed = f"(?:[^{quote}]++|(?<={other}){quote}|{dialect.open_cell}{quote}(?!{other}))*+"
    padding = f"(?<!{other}) +(?={quote})"
    return re.compile(closed.encode()), re.compile(dialect.open_cell.encode()), re.compile(padding.encode())


def ends_inside(lines: bytes, inside: bool, dialect: Dialect) -> bool | None:
    """Whether these whole lines end inside quotes; None if they cannot have started as `inside` says."""
    if not dialect.quote or (quote := dialect.quote.encode()) not in lines:
        return inside
    closed_cells, open_cell, padding = _patterns(dialect)
    if dialect.padded:
        lines = padding.sub(b"", lines)
    lines = quote + lines if inside else lines
    closed = closed_cells.match(lines)
    assert closed
    return closed.end() < len(lines) and (bool(open_cell.fullmatch(lines, closed.end())) or None)


def _windows(file: BinaryIO, start: int, size: int, stop: int | None = None) -> Iterator[bytes]:
    """Runs of whole lines."""
    while stop is None or start < stop:
        file.seek(start)
        lines = file.read(size if stop is None else min(size, stop - start))
        if not lines:
            return
        end = line_start(file, start + len(lines), None)
        file.seek(start + len(lines))
        yield lines + file.read(end - start - len(lines))
        start = end


def _could_start(file: BinaryIO, position: int, inside: bool, dialect: Dialect) -> bool:
    state: bool | None = inside
    length, marks = 0, f"{dialect.quote}{dialect.escape or ''}".encode()
    for lines in _windows(file, position, _WINDOW_BYTES):
        state = ends_inside(lines, bool(state), dialect)
        # The fewest characters that the open cell has gained: a quote may be doubled, or end the cell.
        length += len(lines) - sum(map(lines.count, marks)) if lines.isascii() else len(lines) // 4
        if not state or length > LONGEST_CELL:
            break
    return state is False


def record_start(file: BinaryIO, offset: int, first: int, dialect: Dialect) -> int:
    """The first offset at or after this one where a record starts. `first` is that of the first record."""
    if offset <= first:
        return first
    position = line_start(file, offset, None)
    inside = bool(dialect.quote) and _could_start(file, position, True, dialect)
    if inside and _could_start(file, position, False, dialect):
        inside = False  # What follows does not tell, so read all that goes before.
        for lines in _windows(file, first, _WINDOW_BYTES, position):
            inside = bool(ends_inside(lines, inside, dialect))
    for line in _windows(file, position, 1) if inside else ():
        position += len(line)
        if not ends_inside(line, True, dialect):
            break
    return position
