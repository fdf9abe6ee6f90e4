"""Reading Parquet. A piece of a file is the row groups whose middles are in its share of rows."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any, Self

from adryad.errors import DataError
from adryad.expressions.datatypes import BOOL, DATE, FLOAT, INT, DataType, Row, Scalar, of_value
from adryad.expressions.terms import Term, comparison
from adryad.records.batches import BATCH_BYTES, BATCH_RECORDS, Records
from adryad.records.builders import builder
from adryad.storage.filesystems.access import Storage
from adryad.storage.filesystems.urls import without_secrets
from adryad.storage.formats.interface import InputFormat, Numbered, Reject
from adryad.storage.formats.parquet import footers
from adryad.storage.formats.parquet.files import ParquetFile, opened
from adryad.storage.formats.parquet.row_groups import may_match
from adryad.storage.formats.parquet.text_columns import TextColumns
from adryad.storage.formats.schemas import Declared, Field, Schema
from adryad.storage.formats.values.conversions import converted
from adryad.storage.formats.values.parsing import Spelling
from adryad.storage.paths import File, Location
from adryad.storage.splits import Piece
from adryad.udf.capture import Captured

ColumnTypes = tuple[tuple[str, DataType], ...]


@dataclass(frozen=True)
class ParquetFormat(InputFormat):
    columns: tuple[str, ...] | None
    schema: Any
    spelling: Spelling
    only: tuple[str, ...] | None = None  # The fields that the query uses.
    conditions: tuple[Term, ...] = ()
    stored: ColumnTypes = ()  # The columns of the read's files, where these may differ.
    in_folders: ColumnTypes = ()  # And the fields that only their folders give.
    has_looked: bool = False

    name = "read_parquet"
    dtype_varies = True

    @property
    def record_type(self) -> type:  # type: ignore[override]
        return (self.declared and self.declared.record_class) or dict

    @property
    def declared(self) -> Schema | None:
        schema: Schema | None = self.schema.schema if isinstance(self.schema, Declared) else self.schema
        return schema

    @property
    def picked(self) -> tuple[str, ...] | None:
        return tuple(self.declared.fields) if self.declared else self.columns

    def load(self, vertex: int) -> Self:
        return replace(self, schema=self.schema and self.schema.load(vertex))

    def planned_for(self, storage: Storage, location: Location, files: list[File]) -> tuple[Self, list[File]]:
        """Merges the files' columns. Its first answer stands, so that skipping folders changes no record."""
        if self.has_looked:
            return self, files
        return replace(self._with_columns_of(storage, files), has_looked=True), files

    def _with_columns_of(self, storage: Storage, files: Sequence[File]) -> Self:
        if len(footers.written_together(files)) == 1:
            return self
        folders: dict[str, DataType] = {}
        for file in files:
            folders |= {
                name: of_value(x)
                for name, x in file.notes.fields.items()
                if x is not None or name not in folders
            }
        needed = self.only if self.only or not self.picked else self.picked  # None is all that there are.
        stored: dict[str, DataType] = {}
        if needed is not None and folders.keys().isdisjoint(needed):  # One footer may then say enough.
            for footer in footers.of(storage, [max(files, key=lambda file: file.size)]):
                stored = footer.dtypes
        if not stored or not set(needed or ()) <= stored.keys():
            stored = {}
            for _, dtypes in footers.of(storage, files):
                stored |= {name: stored.get(name) or dtype for name, dtype in dtypes.items()}
        others = tuple((name, dtype) for name, dtype in folders.items() if name not in stored)
        return replace(self, stored=tuple(stored.items()), in_folders=others)

    def dtype(self, storage: Storage, file: File) -> DataType:
        if self.declared:
            return self.declared.dtype()
        with opened(storage, file) as parquet:
            return self.dtype_in(parquet, file) if parquet.rows else None

    def dtype_in(self, parquet: ParquetFile, file: File) -> Row:
        """The type of the file's records as they are stored, whatever a schema makes of them."""
        known = self._dtypes(parquet, file)
        return Row("dict", tuple((name, known.get(name)) for name in self._names(known)))

    def _dtypes(self, parquet: ParquetFile, file: File) -> dict[str, DataType]:
        stored = footers.dtypes_in(parquet)
        folders = {name: of_value(value) for name, value in file.notes.fields.items()}
        with suppress(ValueError):
            folders |= {name: of_value(value) for name, value in self.from_folders(file).items()}
        return (dict(self.stored) | stored | dict(self.in_folders) | folders) | stored

    def _names(self, known: dict[str, DataType]) -> tuple[str, ...]:
        names = self.picked or tuple(known)
        if self.only is None or not set(self.only) <= set(names):
            return names
        if self.only:
            return tuple(name for name in names if name in self.only)
        # Only the number of rows matters, which a column of numbers tells soonest.
        return (*(name for name in names if known.get(name) in (BOOL, INT, FLOAT, DATE)), *names)[:1]

    def narrowed(self, names: Sequence[str]) -> Self:
        if not self.declared:
            return replace(self, only=tuple(names))
        schema = self.declared.narrowed(names)
        return (
            self
            if schema is self.declared
            else replace(self, schema=Declared(schema, Captured(schema, "the schema")))
        )

    def filtered(self, conditions: tuple[Term, ...]) -> Self:
        return replace(self, conditions=conditions)

    def from_folders(self, file: File) -> dict[str, Any]:
        if self.declared and not self.declared.of_fields(file.notes.fields):
            return {}
        return {
            name: self._from_folder(file, name)
            for name in file.notes.fields
            if name in (self.picked or (name,))
        }

    def _from_folder(self, file: File, name: str) -> Any:
        """A folder's value for a field, in the schema's type, or else in the type that other files store."""
        value = file.notes.fields[name]
        if self.declared:
            return converted(name, [value], self.declared.fields[name], self.spelling)[0]
        if isinstance(dtype := dict(self.stored).get(name), Scalar):
            return converted(name, [value], Field(dtype.type, True, False), self.spelling)[0]
        return value

    def may_store(self, storage: Storage, file: File, names: Collection[str]) -> bool:
        with opened(storage, file) as parquet:
            return any(name in names for name in parquet.schema.names)

    def can_split(self, path: str) -> bool:
        return True

    def survey(self, storage: Storage, file: File) -> tuple[float, int]:
        with opened(storage, file) as parquet:
            return max(0.1, file.size / max(1, parquet.rows)), len(parquet.sizes)

    def share_read(self, storage: Storage, file: File) -> float:
        if self.only is None and self.picked is None:
            return 1
        with suppress(DataError, IndexError), opened(storage, file) as parquet:  # It may have no row group.
            both = parquet.schema.names, self._names(self._dtypes(parquet, file))
            whole, part = (sum(x.total_compressed_size for x in parquet.chunks(0, each)) + 1 for each in both)
            return float(part / whole)
        return 1

    def row_groups(self, parquet: ParquetFile, piece: Piece) -> list[int]:
        """The row groups of the piece that may have a record which meets the conditions."""
        tests = list(filter(None, map(comparison, self.conditions)))
        if self.declared:  # Statistics speak only of values that reach the records as they are stored.
            dtypes, plain = (
                footers.dtypes_in(parquet),
                self.declared.of_fields([name for name, _, _ in tests]),
            )
            kept = (
                {
                    name
                    for name, x in plain.fields.items()
                    if getattr(dtypes.get(name), "type", 0) is x.annotation
                }
                if plain
                else ()
            )
            tests = [test for test in tests if test[0] in kept]
        stop = float("inf") if piece.stop is None else piece.stop
        return [
            number
            for number, (start, size) in enumerate(zip(parquet.starts, parquet.sizes, strict=True))
            if size
            and piece.start <= (2 * start + size) * piece.file.size // (2 * parquet.rows) < stop
            and may_match(parquet, number, tests)
        ]

    def constants(self, parquet: ParquetFile, file: File) -> dict[str, Any]:
        """The fields that the file does not store: its folders', and those that only other files have."""
        stored, known = parquet.schema.names, self._dtypes(parquet, file)
        fields, found = self.declared.fields if self.declared else {}, {}
        for name in self._names(known):
            may_lack = name in fields and (fields[name].optional or fields[name].has_default)
            if stored.count(name) > 1 or not (name in known or may_lack):
                raise DataError(
                    f"{without_secrets(file.path)} needs just one column named {name!r}; it has "
                    f"{[*stored, *(x for x in known if x not in stored)]!r:.300}. "
                    f"Pick from these with `{'schema' if fields else 'columns'}=`"
                )
            if name not in stored:
                try:
                    found[name] = self._from_folder(file, name) if name in file.notes.fields else None
                except ValueError as error:
                    raise DataError(
                        f"{without_secrets(file.path)}, in its folder's name: {error}. "
                        "Give the field another type with `schema=`"
                    ) from None
        return found

    def read(self, storage: Storage, piece: Piece, groups: list[int] | None = None) -> Iterator[Records]:
        return (records for records, _ in self.numbered(storage, piece, None, groups))

    def numbered(
        self, storage: Storage, piece: Piece, reject: Reject | None, groups: list[int] | None = None
    ) -> Numbered:
        with opened(storage, piece.file) as parquet:
            if not (groups := groups or self.row_groups(parquet, piece)):
                return
            given, schema = self.constants(parquet, piece.file), self.declared
            names = self._names(self._dtypes(parquet, piece.file))
            if schema:
                lacking = given.keys() - piece.file.notes.fields.keys()
                names = tuple(x for x in names if not (x in lacking and schema.fields[x].has_default))
            text = schema and TextColumns(storage, piece.file, schema)
            build, wanted = builder(dict, names), [name for name in names if name not in given]
            for number in groups:
                for batch in parquet.batches(number, wanted, 2 * BATCH_RECORDS, BATCH_BYTES):
                    columns = {name: parquet.values(batch, name) for name in wanted}
                    count = len(batch.rows)
                    if schema:
                        columns, count = self._typed(columns, batch.rows, piece.file, text, reject)
                    cells = [repeat(given[name], count) if name in given else columns[name] for name in names]
                    rows = build(zip(*cells, strict=True)) if names else [{} for _ in range(count)]
                    yield schema.records(rows) if schema else rows, [None] * count

    def _typed(
        self,
        columns: dict[str, Records],
        rows: range,
        file: File,
        text: TextColumns | None,
        reject: Reject | None,
    ) -> tuple[dict[str, Records], int]:
        """The columns in the schema's types, and the number of rows that fit them."""

        def typed(start: int, stop: int) -> dict[str, Records]:
            fields = self.schema.fields
            return {
                name: converted(name, x[start:stop], fields[name], self.spelling, text)
                for name, x in columns.items()
            }

        with suppress(ValueError):
            return typed(0, len(rows)), len(rows)
        good = []
        for place, row in enumerate(rows):
            try:
                good.append(typed(place, place + 1))
            except ValueError as error:
                if not reject:
                    raise DataError(f"{without_secrets(file.path)}, row {row + 1}: {error}") from None
                reject({name: values[place] for name, values in columns.items()}, error, row + 1)
        return {name: [each[name][0] for each in good] for name in columns}, len(good)
