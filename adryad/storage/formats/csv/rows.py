"""The rows of one CSV file whose layout is known, as lists of cells or as runs of text."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice, tee
from typing import Any, BinaryIO, NamedTuple

from adryad.records.batches import Pacer
from adryad.storage.filesystems.access import Storage
from adryad.storage.formats.csv.layout import Layout
from adryad.storage.formats.csv.quoting import LONGEST_CELL, bad_quotes
from adryad.storage.formats.csv.record_limit import RecordLimit
from adryad.storage.formats.csv.splitting import ends_inside, record_start
from adryad.storage.formats.text import TextFormat, line_start
from adryad.storage.splits import Piece


class PieceRows(NamedTuple):
    """The rows that begin in one piece of the file."""

    text: TextFormat
    storage: Storage
    piece: Piece
    layout: Layout

    def of_whole_file(self) -> PieceRows:
        return self._replace(piece=Piece(self.piece.file, 0, None))

    def lines_before(self) -> int:
        if not self.piece.start:
            return self.layout.lines_above
        with self.storage.reading(self.piece.file) as file:
            start, _ = self._span(file)
        return self.text.lines_before(self.storage, Piece(self.piece.file, start, None))

    @contextmanager
    def reader(self) -> Iterator[tuple[Any, Iterator[list[str]]]]:
        """A `csv.reader`, which knows the line, and its rows."""
        limit = RecordLimit(self.layout.dialect.delimiter)
        with self._lines(limit) as lines:
            yield (reader := self.layout.dialect.rows(lines)), limit.rows(reader)

    def batches(self) -> Iterator[list[list[str]]]:
        with self.reader() as (reader, found):
            done = 0
            for rows in Pacer().batches(found):
                if reader.line_num > done + len(rows):
                    self.layout.dialect.refuse_swallowed(rows)
                done = reader.line_num
                yield rows

    def numbered(self) -> Iterator[tuple[int, list[str]]]:
        """Each row with its first line. Bad quotes are an error: they hide where the next row starts."""
        with self.reader() as (reader, rows):
            line = 1
            try:
                for row in rows:
                    if reader.line_num > line:
                        self.layout.dialect.refuse_swallowed([row])
                    yield line, row
                    line = reader.line_num + 1
            except csv.Error as error:
                raise bad_quotes(line + self.lines_before(), error) from None

    def passages(self) -> Iterator[str]:
        """The text of runs of whole rows, whose quotes are in order."""
        if (dialect := self.layout.dialect).escapes_anywhere:  # Only the csv module knows where rows end.
            yield from self._parsed_passages()
            return
        held, inside = "", False
        with self._opened() as (file, start, stop, above):
            for passage in self.text.passages(file, start, stop, keep_ends=True):
                if above:
                    lines = io.StringIO(passage, newline="").readlines()
                    passage, above = "".join(lines[above:]), max(0, above - len(lines))
                held += passage
                state: bool | None = inside
                if dialect.quote and dialect.quote in passage:
                    state = ends_inside(passage.encode(errors="replace"), inside, dialect)
                if state is None or (state and len(held) > 4 * LONGEST_CELL):
                    break
                if not (inside := state) and held:
                    yield held
                    held = ""
        if held:
            raise ValueError("its quotes do not close")

    def _parsed_passages(self) -> Iterator[str]:
        limit = RecordLimit(self.layout.dialect.delimiter)
        with self._lines(limit) as lines:
            ahead, behind = tee(lines)
            reader, done = self.layout.dialect.rows(ahead), 0
            for _ in Pacer().batches(limit.rows(reader)):
                yield "".join(islice(behind, reader.line_num - done))
                done = reader.line_num

    @contextmanager
    def _lines(self, limit: RecordLimit) -> Iterator[Iterator[str]]:
        with self._opened() as (file, start, stop, above):
            yield islice(self.text.lines_with_ends(file, start, stop, limit.lines), above, None)

    @contextmanager
    def _opened(self) -> Iterator[tuple[BinaryIO, int, int | None, int]]:
        """The file, where to start and stop in it, and how many lines to pass over."""
        with self.storage.reading(self.piece.file) as file:
            start, stop, above = 0, None, self.layout.lines_above
            if self.piece.start or self.piece.stop is not None:
                (start, stop), above = self._span(file), 0
                file.seek(start)
            yield file, start, stop, above

    def _span(self, file: BinaryIO) -> tuple[int, int | None]:
        first, piece, dialect = self.text.mark_bytes(file), self.piece, self.layout.dialect
        for _ in range(self.layout.lines_above):
            first = line_start(file, first + 1, None)
        start = record_start(file, piece.start, first, dialect)
        return start, None if piece.stop is None else record_start(file, piece.stop, first, dialect)
