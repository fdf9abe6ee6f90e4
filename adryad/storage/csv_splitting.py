"""Finding where a CSV record starts, from the middle of a file whose quoted cells may hold line breaks.

Should the answer be wrong, as only a malformed file can make it, the piece before ends inside quotes, which
is an error. So no records are ever misread.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import BinaryIO, NamedTuple

from adryad.storage.text import line_start

LONGEST_CELL = 16 << 20
_WINDOW_BYTES = 1 << 16
_OPEN_CELL = re.compile(rb'"(?:[^"]++|"")*+')


class Dialect(NamedTuple):
    delimiter: bytes
    padded: bool


@cache
def _closed_cells(delimiter: bytes) -> re.Pattern[bytes]:
    other = rb"[^\r\n%b]" % re.escape(delimiter)
    # Text without quotes; a quote inside a bare cell, which is literal; or a whole quoted cell.
    return re.compile(rb'(?:[^"]++|(?<=%b)"|%b"(?!%b))*+' % (other, _OPEN_CELL.pattern, other))


def ends_inside(lines: bytes, inside: bool, dialect: Dialect) -> bool | None:
    """Whether these whole lines end inside quotes; None if they cannot have started as `inside` says."""
    if b'"' not in lines:
        return inside
    if dialect.padded:
        lines = re.sub(rb'(?<![^\r\n%b]) +"' % re.escape(dialect.delimiter), b'"', lines)
    lines = b'"' + lines if inside else lines
    closed = _closed_cells(dialect.delimiter).match(lines)
    assert closed
    return closed.end() < len(lines) and (bool(_OPEN_CELL.fullmatch(lines, closed.end())) or None)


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
    length = 0
    for lines in _windows(file, position, _WINDOW_BYTES):
        state = ends_inside(lines, bool(state), dialect)
        # The fewest characters that the open cell has gained: a quote may be doubled, or end the cell.
        length += len(lines) - lines.count(b'"') if lines.isascii() else len(lines) // 4
        if not state or length > LONGEST_CELL:
            break
    return state is False


def record_start(file: BinaryIO, offset: int, first: int, dialect: Dialect) -> int:
    """The first offset at or after this one where a record starts. `first` is that of the first record."""
    if offset <= first:
        return first
    position = line_start(file, offset, None)
    inside = _could_start(file, position, True, dialect)
    if inside and _could_start(file, position, False, dialect):
        inside = False  # What follows does not tell, so read all that goes before.
        for lines in _windows(file, first, _WINDOW_BYTES, position):
            inside = bool(ends_inside(lines, inside, dialect))
    for line in _windows(file, position, 1) if inside else ():
        position += len(line)
        if not ends_inside(line, True, dialect):
            break
    return position
