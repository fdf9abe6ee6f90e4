"""The input format of `read_csv`: plans a read, finds each file's layout, and makes its records."""

import csv
import math
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from adryad.errors import DataError
from adryad.expressions.datatypes import DataType
from adryad.records.batches import Pacer, Records
from adryad.storage.filesystems.access import Storage
from adryad.storage.filesystems.urls import is_url, own_name, without_secrets
from adryad.storage.formats.csv.folders import FirstTable, is_note, shows_decimal_commas
from adryad.storage.formats.csv.layout import (
    Given,
    Layout,
    find_layout,
    folded,
    head_of,
    own_layout,
    refuse_repeats,
)
from adryad.storage.formats.csv.quoting import AUTO, LONGEST_CELL, Dialect
from adryad.storage.formats.csv.records import Converter, written_by_us
from adryad.storage.formats.csv.rows import PieceRows
from adryad.storage.formats.csv.text_columns import TextColumns
from adryad.storage.formats.interface import InputFormat, Numbered, Reject, has_members, unpacked
from adryad.storage.formats.schemas import Field, Schema
from adryad.storage.formats.text import TextFormat, Unreadable
from adryad.storage.formats.values.conventions import (
    FRACTIONAL,
)
from adryad.storage.formats.values.parsing import Spelling
from adryad.storage.paths import File, Location
from adryad.storage.splits import Piece

FILES_TO_JUDGE = 8


@dataclass(frozen=True)
class CsvFormat(InputFormat):
    text: TextFormat
    delimiter: str | None
    header: bool | tuple[str, ...]
    skip_rows: int | None
    columns: tuple[str, ...] | None
    schema: Any
    spelling: Spelling
    quote: str | None = AUTO
    escape: str | None = AUTO
    quiet: bool = False
    only: tuple[str, ...] | None = None  # The fields that the query uses.
    model: FirstTable | None = None
    mixes_tables: bool = False  # Whether each file was named, and so is meant whatever its columns.
    commas_nearby: bool = False  # Whether some file of the read has decimal commas.

    name = "read_csv"
    unpacks = True

    def load(self, vertex: int) -> Self:
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
        return replace(self, schema=self.schema and self.schema.load(vertex))

    def _as_planned(self) -> Self:
        return replace(self, schema=self.schema and self.schema.schema)

    def planned_for(self, storage: Storage, location: Location, files: list[File]) -> tuple[Self, list[File]]:
        if len(files) == 1 and not (self.model or has_members(self, files[0])):
            return self, files
        named = set(map(location.absolute, location.patterns))
        files = [file for file in files if file.path in named or not is_note(file)] or files
        mixes = all(file.path in named and not has_members(self, file) for file in files)
        planned = replace(self._as_planned(), text=self.text.with_any_bytes(), mixes_tables=True)
        if self.header is True and not all(map(written_by_us, files)):
            first = next(filter(None, map(partial(planned._first_table, storage), files)), None)
            planned = replace(
                planned, model=first and FirstTable.of(without_secrets(first[0].path), first[1])
            )
        some = files[:: math.ceil(len(files) / FILES_TO_JUDGE)]
        commas = self.commas_nearby or planned._has_decimal_commas(storage, some)
        return replace(self, model=planned.model, mixes_tables=mixes, commas_nearby=commas), files

    def _first_table(self, storage: Storage, file: File) -> tuple[File, Layout] | None:
        """The file and its layout, or those of an archive's first member."""

        def tables(storage: Storage, piece: Piece) -> Iterator[tuple[File, Layout]]:
            if (layout := self._layout(storage, piece.file)).names:
                yield piece.file, layout

        with suppress(ValueError, csv.Error, DataError, OSError):  # For the job to report.
            return next(unpacked(storage, self, tables, Piece(file, 0, None)), None)
        return None

    def _has_decimal_commas(self, storage: Storage, files: list[File]) -> bool:
        fields = self.schema.fields if self.schema and not self.spelling.decimal else {}
        if not (names := [name for name, field in fields.items() if field.annotation in FRACTIONAL]):
            return False
        with ThreadPoolExecutor(len(files)) as pool:
            tables = (pool.map if is_url(files[0].path) else map)(partial(self._first_table, storage), files)
            return any(shows_decimal_commas(layout, names) for _, layout in filter(None, tables))

    @property
    def dtype_varies(self) -> bool:
        return not self.schema

    def dtype(self, storage: Storage, file: File) -> DataType:
        if self.schema:
            schema: Schema = self.schema.schema
            return (schema if self.only is None else schema.narrowed(self.only)).dtype()
        with suppress(ValueError, csv.Error):
            if (layout := self._layout(storage, file)).names:
                return Converter(self, layout, file).dtype()
        return None

    def narrowed(self, names: Sequence[str]) -> Self:
        return replace(self, only=tuple(names))

    def from_folders(self, file: File) -> dict[str, Any]:
        schema = self.schema and self.schema.schema.of_fields(file.notes.fields)
        if self.schema and not schema:
            return {}
        format = replace(self, schema=schema, columns=None, only=None)
        given = self.header if isinstance(self.header, tuple) else ()
        found = Converter(format, Layout(Dialect(","), given, 0), file).from_folders()
        return {name: value for name, value in found.items() if name in (self.columns or (name,))}

    def may_store(self, storage: Storage, file: File, names: Collection[str]) -> bool:
        with suppress(csv.Error):
            stored = self._as_planned()._layout(storage, file).names
            return not {folded(str(name)) for name in stored}.isdisjoint(map(folded, names))
        return True

    def can_split(self, path: str) -> bool:
        return self.text.can_split(path) and (self.delimiter or ",").isascii()

    def survey(self, storage: Storage, file: File) -> tuple[float, int]:
        return self.text.survey(storage, file)

    def read(self, storage: Storage, piece: Piece) -> Iterator[Records]:
        return self._read(storage, piece, self.text, self._records)

    def read_passages(self, storage: Storage, piece: Piece) -> Iterator[tuple[str, Layout, Converter]]:
        """Runs of whole rows, whose quotes are in order, and what makes records of them."""
        return self._read(storage, piece, self.text, self._passages)

    def numbered(self, storage: Storage, piece: Piece, reject: Reject | None) -> Numbered:
        text = self.text.lenient() if reject else self.text
        return self._read(storage, piece, text, partial(self._numbered, reject=reject))

    def lines_before(self, storage: Storage, piece: Piece) -> int:
        layout = replace(self, text=self.text.lenient())._layout(storage, piece.file)
        return PieceRows(self.text, storage, piece, layout).lines_before()

    def _read[T](
        self, storage: Storage, piece: Piece, text: TextFormat, batches: Callable[[PieceRows], Iterator[T]]
    ) -> Iterator[T]:
        """Finds the layout, and adds the file's name to any error."""
        try:
            layout = (self if text is self.text else replace(self, text=text))._layout(storage, piece.file)
            if not (piece.start or self.quiet):
                path = without_secrets(piece.file.path)
                if layout.title:
                    print(f"adryad: {path}: passed over the title {layout.title!r:.60}", file=sys.stderr)
                if layout.follows:
                    print(f"adryad: {path}: has no header; took that of {layout.follows}", file=sys.stderr)
            if layout.dialect.escapes_anywhere:  # Any line end may be escaped, so the first piece reads all.
                if piece.start:
                    return
                piece = Piece(piece.file, 0, None)
            if layout.names or layout.fieldless:
                yield from batches(PieceRows(text, storage, piece, layout))
        except UnicodeError:
            for _ in self.text.read(storage, Piece(piece.file, 0, None)):  # This names the line.
                pass
            raise
        except Unreadable as error:
            raise error.of(piece.file) from None
        except (ValueError, csv.Error) as error:
            where = "" if isinstance(error, DataError) else f"{without_secrets(piece.file.path)}, "
            raise DataError(f"{where}{error}") from None

    def _layout(self, storage: Storage, file: File) -> Layout:
        if not storage.stays_open and is_note(file):  # A member of an archive.
            return Layout(Dialect(","), (), 0)
        fields: dict[str, Field] = self.schema.fields if self.schema else {}
        stored = [name for name in self.columns or fields if name not in file.notes.fields]
        wanted = [name for name in stored if name not in fields or not fields[name].has_default] or stored[:1]
        header = self.header or tuple(name for name in fields if name not in file.notes.fields)
        delimiter, skip = self.delimiter, self.skip_rows
        with storage.reading(file) as opened:
            lines = self.text.lines_with_ends(opened, 0, None)
            if written := written_by_us(file):
                delimiter = delimiter or written["delimiter"]
                if self.header is True:
                    header = written.get("columns", True)
                if not skip:
                    return own_layout(lines, delimiter, header)
            elif ".tsv" in own_name(file.path).lower()[-8:]:
                delimiter = delimiter or "\t"
            head = head_of(lines, skip or 0, delimiter)
        given = Given(delimiter, header, wanted, skip, self.quote, self.escape)
        layout = find_layout(head, given)
        if header is not True:
            return layout
        if (model := self.model) and layout.names not in ((), model.names):
            with suppress(ValueError):
                piece = find_layout(head, given._replace(header=model.names))
                if model.goes_on_in(piece):
                    return piece._replace(follows=model.file)
            if not (self.mixes_tables or self.schema or self.columns or model.shares_a_name(layout)):
                raise model.stranger(layout)
        refuse_repeats(layout)
        return layout

    def _converter(self, rows: PieceRows) -> Converter:
        conventions = partial(TextColumns, rows, self.schema, self.commas_nearby)
        return Converter(self, rows.layout, rows.piece.file, conventions)

    def _passages(self, rows: PieceRows) -> Iterator[tuple[str, Layout, Converter]]:
        convert = self._converter(rows)
        return ((text, rows.layout, convert) for text in rows.passages())

    def _records(self, rows: PieceRows) -> Iterator[Records]:
        convert = self._converter(rows)
        try:
            yield from map(convert, rows.batches())
        except Unreadable:
            raise
        except ValueError, csv.Error:
            for line, row in rows.of_whole_file().numbered():  # Only this can name the first bad line.
                try:
                    convert([row])
                except UnicodeError, DataError:
                    raise
                except ValueError as error:
                    raise ValueError(f"line {rows.layout.lines_above + line}, {error}") from None
            raise

    def _numbered(self, found: PieceRows, reject: Reject | None) -> Numbered:
        convert, text = self._converter(found), self.text
        if text.has_bad_bytes(map(str, found.layout.names)):
            raise text.not_text()
        for batch in Pacer().batches(found.numbered()):
            rows = [row for _, row in batch]
            if not (reject and text.has_bad_bytes(map("".join, rows))):
                with suppress(ValueError):
                    if len(records := convert(rows)) == len(batch):
                        yield records, [line for line, _ in batch]
                        continue
            records, numbers = [], []
            for line, row in batch:
                if reject and text.has_bad_bytes(row):
                    reject(list(map(text.with_bytes_shown, row)), text.not_text(), line)
                    continue
                try:
                    records += (made := convert([row]))
                    numbers += [line] * len(made)
                except ValueError as error:
                    if not reject:
                        raise ValueError(f"line {found.lines_before() + line}, {error}") from None
                    reject(row, error, line)
            yield records, numbers
