"""The text columns of a Parquet file, as evidence for their decimal mark and date order."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import takewhile

from adryad.errors import DataError
from adryad.records.batches import BATCH_BYTES, BATCH_RECORDS
from adryad.storage.filesystems.access import Storage
from adryad.storage.formats.parquet.files import opened
from adryad.storage.formats.schemas import Schema
from adryad.storage.formats.values.conventions import LOOK_AHEAD_BYTES, TOP_RECORDS, Cells, Conventions
from adryad.storage.paths import File


class TextColumns(Conventions):
    """The conventions of a Parquet file. Damage is passed over, for its reader to report."""

    position = "in row"

    def __init__(self, storage: Storage, file: File, schema: Schema) -> None:
        super().__init__({name: field.annotation for name, field in schema.fields.items()}, True)
        self._storage, self._file = storage, file

    def identity(self) -> object:
        return self._file.path

    def top(self, name: str) -> Cells:
        return takewhile(lambda cell: cell[0] <= TOP_RECORDS, self.cells(name))

    def cells(self, name: str) -> Cells:
        with suppress(DataError), opened(self._storage, self._file) as parquet:
            for number in (number for number, size in enumerate(parquet.sizes) if size):
                for batch in parquet.batches(number, [name], BATCH_RECORDS, BATCH_BYTES):
                    cells = zip(batch.rows, parquet.values(batch, name), strict=True)
                    yield from ((row + 1, cell) for row, cell in cells if type(cell) is str)

    def near_commas(self, names: Collection[str]) -> Iterator[str]:
        for name in names:
            left = LOOK_AHEAD_BYTES
            for _, cell in self.cells(name):
                yield cell
                if (left := left - len(cell) - 1) < 0:
                    break
