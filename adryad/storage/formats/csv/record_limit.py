"""The limit on a CSV record of many lines, none of which is too long itself."""

import sys
from collections.abc import Iterator
from itertools import compress, repeat
from operator import length_hint

from adryad.storage.formats.text import LONGEST_RECORD, TOO_LONG, Unreadable

CELL_BYTES = 32  # A short cell takes far more memory than its text.


class RecordLimit:
    """Sees the runs of lines that go into a csv.reader, and the rows that come out."""

    def __init__(self, delimiter: str) -> None:
        self._delimiter = delimiter
        self._ticks = repeat(True, sys.maxsize)  # Counts rows at next to no cost.
        self._left, self._size = sys.maxsize, 0
        self._last: list[str] = []

    def rows(self, reader: Iterator[list[str]]) -> Iterator[list[str]]:
        return compress(reader, self._ticks)

    def lines(self, run: list[str]) -> list[str]:
        if (left := length_hint(self._ticks)) < self._left:
            self._left, self._size = left, 0
        else:
            text = "".join(self._last)
            self._size += len(text) + CELL_BYTES * text.count(self._delimiter)
            if self._size > LONGEST_RECORD:
                raise Unreadable(f"a record {TOO_LONG}; check its quotes")
        self._last = run
        return run
