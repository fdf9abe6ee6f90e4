"""The columns of a CSV file, as evidence for their decimal mark and date order."""

import csv
import io
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice

from adryad.storage.formats.csv.records import written_by_us
from adryad.storage.formats.csv.rows import PieceRows
from adryad.storage.formats.schemas import Schema
from adryad.storage.formats.values.conventions import (
    FRACTIONAL,
    LOOK_AHEAD_BYTES,
    Cells,
    Conventions,
    may_have_decimal_commas,
)


class TextColumns(Conventions):
    """The conventions of a CSV file. Bad rows and bytes are passed over, for its reader to report."""

    def __init__(self, rows: PieceRows, schema: Schema, commas_nearby: bool, places: dict[str, int]) -> None:
        # Semicolons are there to free the comma.
        usual = bool(written_by_us(rows.piece.file)) or rows.layout.dialect.delimiter != ";"
        kinds = {name: schema.fields[name].annotation for name in places}
        super().__init__(kinds, usual and not commas_nearby)
        self._rows = rows.of_whole_file()._replace(text=rows.text.with_any_bytes())
        self._layout, self._places = rows.layout, places

    def identity(self) -> object:
        return self._rows.piece.file.path, self._rows.text, self._layout._replace(top=()), self._places

    def neighbours(self, name: str) -> list[str]:
        return [each for each, kind in self.kinds.items() if kind in FRACTIONAL]

    def _holds_cells(self, row: list[str]) -> bool:
        return 0 <= len(row) - len(self._layout.names) <= self._layout.spare

    def top(self, name: str) -> Cells:
        place = self._places[name]
        return ((row.start + 1, row.cells[place]) for row in self._layout.top if self._holds_cells(row.cells))

    def cells(self, name: str) -> Cells:
        with self._rows.reader() as (reader, rows), suppress(csv.Error):
            place = self._places[name]
            for row in filter(self._holds_cells, rows):
                yield self._layout.lines_above + reader.line_num, row[place]

    def near_commas(self, names: Collection[str]) -> Iterator[str]:
        dialect = self._layout.dialect
        with self._rows.storage.reading(self._rows.piece.file) as file:
            text = "".join(self._rows.text.passages(file, 0, LOOK_AHEAD_BYTES, keep_ends=True))
        if may_have_decimal_commas(text, dialect.quote if dialect.delimiter == "," else None):
            lines = islice(io.StringIO(text, newline=""), self._layout.lines_above, None)
            with suppress(csv.Error):
                for row in filter(self._holds_cells, dialect.rows(lines)):
                    yield from (row[self._places[name]] for name in names)
