"""Reading CSV and TSV files."""

import csv
import io
import math
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, tee
from typing import Any, BinaryIO, Self

from adryad.errors import DataError
from adryad.expressions.datatypes import DataType
from adryad.records.batches import Pacer, Records
from adryad.storage.filesystems.access import Storage
from adryad.storage.filesystems.urls import is_url, own_name, without_secrets
from adryad.storage.formats.csv.folders import Model, is_note, shows_decimal_commas
from adryad.storage.formats.csv.layout import (
    Given,
    Layout,
    find_layout,
    folded,
    head_of,
    own_layout,
    refuse_repeats,
)
from adryad.storage.formats.csv.quoting import AUTO, LONGEST_CELL, Dialect, bad_quotes
from adryad.storage.formats.csv.record_limit import RecordLimit
from adryad.storage.formats.csv.records import Converter, written_by_us
from adryad.storage.formats.csv.splitting import ends_inside, record_start
from adryad.storage.formats.interface import InputFormat, Numbered, Reject, has_members, unpacked
from adryad.storage.formats.schemas import Field, Schema
from adryad.storage.formats.text import TextFormat, Unreadable, line_start
from adryad.storage.formats.values.conventions import (
    FRACTIONAL,
    LOOK_AHEAD_BYTES,
    Cells,
    Conventions,
    may_have_decimal_commas,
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
    model: Model | None = None
    mixes_tables: bool = False  # Whether each file was named, and so is meant whatever its columns.
    commas_nearby: bool = False  # Whether some file of the read has decimal commas.

    name = "read_csv"
    unpacks = True

    def load(self, vertex: int) -> Self:
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
        return replace(self, schema=self.schema and self.schema.load(vertex))

    def _as_planned(self) -> Self:
        return replace(self, schema=self.schema and self.schema.schema)

    def among(self, storage: Storage, location: Location, files: list[File]) -> tuple[Self, list[File]]:
        if len(files) == 1 and not (self.model or has_members(self, files[0])):
            return self, files
        named = set(map(location.absolute, location.patterns))
        files = [file for file in files if file.path in named or not is_note(file)] or files
        mixes = all(file.path in named and not has_members(self, file) for file in files)
        planned = replace(self._as_planned()._any_bytes(), mixes_tables=True)
        if self.header is True and not all(map(written_by_us, files)):
            first = next(filter(None, map(partial(planned._first_table, storage), files)), None)
            planned = replace(planned, model=first and Model.of(without_secrets(first[0].path), first[1]))
        some = files[:: math.ceil(len(files) / FILES_TO_JUDGE)]
        commas = self.commas_nearby or planned._has_decimal_commas(storage, some)
        return replace(self, model=planned.model, mixes_tables=mixes, commas_nearby=commas), files

    def _first_table(self, storage: Storage, file: File) -> tuple[File, Layout] | None:
        """The file's own, or that of an archive's first member."""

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
        return self._read(storage, piece, self._layout, self._records)

    def read_passages(self, storage: Storage, piece: Piece) -> Iterator[tuple[str, Layout, Converter]]:
        """Runs of whole rows, whose quotes are in order, and what makes records of them."""
        return self._read(storage, piece, self._layout, self._passages)

    def _passages(
        self, storage: Storage, piece: Piece, layout: Layout
    ) -> Iterator[tuple[str, Layout, Converter]]:
        convert, dialect = self._converter(storage, piece.file, layout), layout.dialect
        if dialect.escapes_anywhere:  # Only the csv module knows where such rows end.
            yield from ((text, layout, convert) for text in self._runs_of_rows(storage, piece, layout))
            return
        held, inside = "", False
        with self._opened(storage, piece, layout) as (file, start, stop, above):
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
                    yield held, layout, convert
                    held = ""
        if held:
            raise ValueError("its quotes do not close")

    def _runs_of_rows(self, storage: Storage, piece: Piece, layout: Layout) -> Iterator[str]:
        limit = RecordLimit(layout.dialect.delimiter)
        with self._lines(storage, piece, layout, limit) as lines:
            ahead, behind = tee(lines)
            reader, done = layout.dialect.rows(ahead), 0
            for _ in Pacer().batches(limit.rows(reader)):
                yield "".join(islice(behind, reader.line_num - done))
                done = reader.line_num

    def numbered(self, storage: Storage, piece: Piece, reject: Reject | None) -> Numbered:
        layout_of = (self._lenient() if reject else self)._layout
        return self._read(storage, piece, layout_of, partial(self._numbered, reject=reject))

    def lines_before(self, storage: Storage, piece: Piece) -> int:
        layout = self._lenient()._layout(storage, piece.file)
        if not piece.start:
            return layout.lines_above
        with storage.reading(piece.file) as file:
            start, _ = self._span(file, piece, layout)
        return self.text.lines_before(storage, Piece(piece.file, start, None))

    def _read[T](
        self,
        storage: Storage,
        piece: Piece,
        layout_of: Callable[[Storage, File], Layout],
        batches: Callable[[Storage, Piece, Layout], Iterator[T]],
    ) -> Iterator[T]:
        try:
            layout = layout_of(storage, piece.file)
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
                yield from batches(storage, piece, layout)
        except UnicodeError:
            for _ in self.text.read(storage, Piece(piece.file, 0, None)):  # This names the line.
                pass
            raise
        except Unreadable as error:
            raise error.of(piece.file) from None
        except (ValueError, csv.Error) as error:
            where = "" if isinstance(error, DataError) else f"{without_secrets(piece.file.path)}, "
            raise DataError(f"{where}{error}") from None

    @contextmanager
    def _lines(
        self, storage: Storage, piece: Piece, layout: Layout | None = None, limit: RecordLimit | None = None
    ) -> Iterator[Iterator[str]]:
        """The piece's lines with their ends: those of its records if there is a layout, else all."""
        with self._opened(storage, piece, layout) as (file, start, stop, above):
            yield islice(
                self.text.lines_with_ends(file, start, stop, limit.lines if limit else None), above, None
            )

    @contextmanager
    def _reader(
        self, storage: Storage, piece: Piece, layout: Layout
    ) -> Iterator[tuple[Any, Iterator[list[str]]]]:
        """A `csv.reader`, which knows the line, and its rows."""
        limit = RecordLimit(layout.dialect.delimiter)
        with self._lines(storage, piece, layout, limit) as lines:
            yield (reader := layout.dialect.rows(lines)), limit.rows(reader)

    @contextmanager
    def _opened(
        self, storage: Storage, piece: Piece, layout: Layout | None
    ) -> Iterator[tuple[BinaryIO, int, int | None, int]]:
        """The file, where to start and stop in it, and how many lines to pass over."""
        with storage.reading(piece.file) as file:
            start, stop, above = 0, None, layout.lines_above if layout else 0
            if layout and (piece.start or piece.stop is not None):
                (start, stop), above = self._span(file, piece, layout), 0
                file.seek(start)
            yield file, start, stop, above

    def _span(self, file: BinaryIO, piece: Piece, layout: Layout) -> tuple[int, int | None]:
        first = self.text.mark_bytes(file)
        for _ in range(layout.lines_above):
            first = line_start(file, first + 1, None)
        start = record_start(file, piece.start, first, layout.dialect)
        return start, None if piece.stop is None else record_start(file, piece.stop, first, layout.dialect)

    def _layout(self, storage: Storage, file: File) -> Layout:
        if not storage.stays_open and is_note(file):  # A member of an archive.
            return Layout(Dialect(","), (), 0)
        fields: dict[str, Field] = self.schema.fields if self.schema else {}
        stored = [name for name in self.columns or fields if name not in file.notes.fields]
        wanted = [name for name in stored if name not in fields or not fields[name].has_default] or stored[:1]
        header = self.header or tuple(name for name in fields if name not in file.notes.fields)
        delimiter, skip = self.delimiter, self.skip_rows
        with self._lines(storage, Piece(file, 0, None)) as lines:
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

    def _converter(self, storage: Storage, file: File, layout: Layout) -> Converter:
        return Converter(self, layout, file, partial(_Columns, self, storage, file, layout))

    def _records(self, storage: Storage, piece: Piece, layout: Layout) -> Iterator[Records]:
        convert = self._converter(storage, piece.file, layout)
        try:
            with self._reader(storage, piece, layout) as (reader, found):
                done = 0
                for rows in Pacer().batches(found):
                    if reader.line_num > done + len(rows):
                        layout.dialect.refuse_swallowed(rows)
                    done = reader.line_num
                    yield convert(rows)
        except Unreadable:
            raise
        except ValueError, csv.Error:
            self._raise_first_fault(storage, piece.file, layout, convert)
            raise

    def _raise_first_fault(self, storage: Storage, file: File, layout: Layout, convert: Converter) -> None:
        """Only a reading from the top, a row at a time, can name the line."""
        for line, row in self._rows(storage, Piece(file, 0, None), layout):
            try:
                convert([row])
            except UnicodeError, DataError:
                raise
            except ValueError as error:
                raise ValueError(f"line {layout.lines_above + line}, {error}") from None

    def _numbered(self, storage: Storage, piece: Piece, layout: Layout, reject: Reject | None) -> Numbered:
        convert, text = self._converter(storage, piece.file, layout), self.text
        if text.has_bad_bytes(map(str, layout.names)):
            raise text.not_text()
        for batch in Pacer().batches((self._lenient() if reject else self)._rows(storage, piece, layout)):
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
                    records += (found := convert([row]))
                    numbers += [line] * len(found)
                except ValueError as error:
                    if not reject:
                        above = self.lines_before(storage, piece)
                        raise ValueError(f"line {above + line}, {error}") from None
                    reject(row, error, line)
            yield records, numbers

    def _rows(self, storage: Storage, piece: Piece, layout: Layout) -> Iterator[tuple[int, list[str]]]:
        """Each with its first line. Bad quotes stay an error: they hide where the next row starts."""
        with self._reader(storage, piece, layout) as (reader, rows):
            line = 1
            try:
                for row in rows:
                    if reader.line_num > line:
                        layout.dialect.refuse_swallowed([row])
                    yield line, row
                    line = reader.line_num + 1
            except csv.Error as error:
                raise bad_quotes(line + self.lines_before(storage, piece), error) from None

    def _lenient(self) -> Self:
        return replace(self, text=self.text.lenient())

    def _any_bytes(self) -> Self:
        return replace(self, text=replace(self.text, errors="replace"))


class _Columns(Conventions):
    """What is wrong with the file is for its reader to report, so these pass over it."""

    def __init__(
        self, format: CsvFormat, storage: Storage, file: File, layout: Layout, places: dict[str, int]
    ) -> None:
        # Semicolons are there to free the comma.
        usual = bool(written_by_us(file)) or layout.dialect.delimiter != ";"
        kinds = {name: format.schema.fields[name].annotation for name in places}
        super().__init__(kinds, usual and not format.commas_nearby)
        self._format, self._storage, self._file = format._any_bytes(), storage, file
        self._layout, self._places = layout, places

    def identity(self) -> object:
        return self._file.path, self._format.text, self._layout._replace(top=()), self._places

    def neighbours(self, name: str) -> list[str]:
        return [each for each, kind in self.kinds.items() if kind in FRACTIONAL]

    def _holds_cells(self, row: list[str]) -> bool:
        return 0 <= len(row) - len(self._layout.names) <= self._layout.spare

    def top(self, name: str) -> Cells:
        place = self._places[name]
        return ((row.start + 1, row.cells[place]) for row in self._layout.top if self._holds_cells(row.cells))

    def cells(self, name: str) -> Cells:
        whole = Piece(self._file, 0, None)
        with self._format._reader(self._storage, whole, self._layout) as (reader, rows), suppress(csv.Error):
            place = self._places[name]
            for row in filter(self._holds_cells, rows):
                yield self._layout.lines_above + reader.line_num, row[place]

    def near_commas(self, names: Collection[str]) -> Iterator[str]:
        dialect = self._layout.dialect
        with self._storage.reading(self._file) as file:
            text = "".join(self._format.text.passages(file, 0, LOOK_AHEAD_BYTES, keep_ends=True))
        if may_have_decimal_commas(text, dialect.quote if dialect.delimiter == "," else None):
            lines = islice(io.StringIO(text, newline=""), self._layout.lines_above, None)
            with suppress(csv.Error):
                for row in filter(self._holds_cells, dialect.rows(lines)):
                    yield from (row[self._places[name]] for name in names)
