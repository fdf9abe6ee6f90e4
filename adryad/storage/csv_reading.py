"""Reading CSV and TSV files."""

import csv
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from operator import itemgetter
from typing import Any, BinaryIO, Self, TypeVar

from adryad.errors import DataError
from adryad.records.batches import Pacer, Records
from adryad.records.columns import builder
from adryad.storage import formulas
from adryad.storage.csv_layout import Layout, bad_quotes, find_layout, folded, head_of, own_layout
from adryad.storage.csv_splitting import LONGEST_CELL, Dialect, record_start
from adryad.storage.formats import InputFormat, Numbered, Reject
from adryad.storage.paths import File
from adryad.storage.places import Storage, own_name, without_secrets
from adryad.storage.schemas import Field, Schema
from adryad.storage.spellings import Spelling
from adryad.storage.splits import Piece
from adryad.storage.text import TextFormat, line_start

T = TypeVar("T")
Rows = list[list[str]]
_USE_DEFAULT = object()
_NO_VALUE = frozenset({"n/a", "#n/a", "na", "null", "none", "nan", "\\n", "-"})


@dataclass(frozen=True)
class CsvFormat(InputFormat):
    text: TextFormat
    delimiter: str | None
    header: bool | tuple[str, ...]
    skip_rows: int | None
    columns: tuple[str, ...] | None
    schema: Any
    spelling: Spelling
    quiet: bool = False

    name = "read_csv"

    def load(self, vertex: int) -> Self:
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
        return replace(self, schema=self.schema and self.schema.load(vertex))

    def can_split(self, path: str) -> bool:
        return self.text.can_split(path) and (self.delimiter or ",").isascii()

    def survey(self, storage: Storage, file: File) -> tuple[float, int]:
        return self.text.survey(storage, file)

    def read(self, storage: Storage, piece: Piece) -> Iterator[Records]:
        return self._read(storage, piece, self._layout, self._records)

    def numbered(self, storage: Storage, piece: Piece, reject: Reject | None) -> Numbered:
        layout_of = (self._lenient() if reject else self)._layout
        return self._read(storage, piece, layout_of, partial(self._numbered, reject=reject))

    def lines_before(self, storage: Storage, piece: Piece) -> int:
        layout = self._lenient()._layout(storage, piece.file)
        if not piece.start:
            return layout.lines_above
        with storage.reading(piece.file.path) as file:
            start, _ = self._span(file, piece, layout)
        return self.text.lines_before(storage, Piece(piece.file, start, None))

    def _read(
        self,
        storage: Storage,
        piece: Piece,
        layout_of: Callable[[Storage, File], Layout],
        batches: Callable[[Storage, Piece, Layout], Iterator[T]],
    ) -> Iterator[T]:
        try:
            layout = layout_of(storage, piece.file)
            if layout.title and not piece.start and not self.quiet:
                print(
                    f"adryad: {without_secrets(piece.file.path)}: passed over the title {layout.title!r:.60}",
                    file=sys.stderr,
                )
            if layout.names or layout.fieldless:
                yield from batches(storage, piece, layout)
        except UnicodeError:
            for _ in self.text.read(storage, Piece(piece.file, 0, None)):  # This names the line.
                pass
            raise
        except (ValueError, csv.Error) as error:
            where = "" if isinstance(error, DataError) else f"{without_secrets(piece.file.path)}, "
            raise DataError(f"{where}{error}") from None

    @contextmanager
    def _lines(self, storage: Storage, piece: Piece, layout: Layout | None = None) -> Iterator[Iterator[str]]:
        """The piece's lines with their ends: those of its records if there is a layout, else all."""
        with storage.reading(piece.file.path) as file:
            start, stop, above = 0, None, layout.lines_above if layout else 0
            if layout and (piece.start or piece.stop is not None):
                (start, stop), above = self._span(file, piece, layout), 0
                file.seek(start)
            yield islice(self.text.lines_with_ends(file, start, stop), above, None)

    def _span(self, file: BinaryIO, piece: Piece, layout: Layout) -> tuple[int, int | None]:
        first = self.text.mark_bytes(file)
        for _ in range(layout.lines_above):
            first = line_start(file, first + 1, None)
        dialect = Dialect(layout.delimiter.encode(), layout.padded)
        start = record_start(file, piece.start, first, dialect)
        return start, None if piece.stop is None else record_start(file, piece.stop, first, dialect)

    def _layout(self, storage: Storage, file: File) -> Layout:
        fields: dict[str, Field] = self.schema.fields if self.schema else {}
        stored = [name for name in self.columns or fields if name not in file.notes.fields]
        wanted = [name for name in stored if name not in fields or not fields[name].has_default] or stored[:1]
        header = self.header or tuple(name for name in fields if name not in file.notes.fields)
        delimiter, skip = self.delimiter, self.skip_rows
        with self._lines(storage, Piece(file, 0, None)) as lines:
            if written := _written_by_us(file):
                delimiter = delimiter or written["delimiter"]
                if self.header is True:
                    header = written.get("columns", True)
                if not skip:
                    return own_layout(lines, delimiter, header)
            elif ".tsv" in own_name(file.path).lower()[-8:]:
                delimiter = delimiter or "\t"
            return find_layout(head_of(lines, skip or 0, delimiter), delimiter, header, wanted, skip)

    def _records(self, storage: Storage, piece: Piece, layout: Layout) -> Iterator[Records]:
        convert = _Converter(self, layout, piece.file)
        try:
            with self._lines(storage, piece, layout) as lines:
                for rows in Pacer().batches(layout.rows(lines)):
                    yield convert(rows)
        except (ValueError, csv.Error):
            # Only a reading from the top, a row at a time, can name the line.
            with self._lines(storage, Piece(piece.file, 0, None), layout) as lines:
                _raise_first_fault(layout.rows(lines), convert, layout)
            raise

    def _numbered(self, storage: Storage, piece: Piece, layout: Layout, reject: Reject | None) -> Numbered:
        convert, text = _Converter(self, layout, piece.file), self.text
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
                        raise ValueError(
                            f"line {line + self.lines_before(storage, piece)}, {error}"
                        ) from None
                    reject(row, error, line)
            yield records, numbers

    def _rows(self, storage: Storage, piece: Piece, layout: Layout) -> Iterator[tuple[int, list[str]]]:
        """Each with its first line. Bad quotes stay an error: they hide where the next row starts."""
        with self._lines(storage, piece, layout) as lines:
            reader: Any = layout.rows(lines)
            line = 1
            try:
                for row in reader:
                    yield line, row
                    line = reader.line_num + 1
            except csv.Error as error:
                raise bad_quotes(line + self.lines_before(storage, piece), error) from None

    def _lenient(self) -> Self:
        return replace(self, text=self.text.lenient())


def _written_by_us(file: File) -> dict[str, Any] | None:
    written = file.notes.written_as
    return written if written and "delimiter" in written else None


def _raise_first_fault(reader: Any, convert: Callable[[Rows], Records], layout: Layout) -> None:
    line = layout.lines_above + 1
    try:
        for row in reader:
            convert([row])
            line = layout.lines_above + reader.line_num + 1
    except csv.Error as error:
        raise bad_quotes(line, error) from None
    except (UnicodeError, DataError):
        raise
    except ValueError as error:
        raise ValueError(f"line {line}, {error}") from None


class _Converter:
    """Makes records of one file's rows."""

    def __init__(self, format: CsvFormat, layout: Layout, file: File) -> None:
        written = _written_by_us(file)
        self._keeps_blank_rows, self._guarded = bool(written), bool(written and written["guarded"])
        self._schema: Schema | None = format.schema
        self._spelling = replace(format.spelling, point_is_usual=bool(written) or layout.delimiter != ";")
        unguard = self._guarded and layout.lines_above
        names = [formulas.unguard(n) if unguard and isinstance(n, str) else n for n in layout.names]
        self._width = len(names)
        while not written and names and isinstance(names[-1], str) and not names[-1].strip():
            names.pop()  # Spreadsheets add empty columns.
        self._named = len(names)
        folders = {name: "" if value is None else str(value) for name, value in file.notes.fields.items()}
        folders = {name: text for name, text in folders.items() if name not in names}
        self._added = list(folders.values())
        self._places = _match([*names, *folders], format.columns, self._schema, layout.lines_above)
        self._build = builder(dict, tuple(self._places)) if self._places else _empty_records

    def __call__(self, rows: Rows) -> Records:
        irregular = self._named < self._width or set(map(len, rows)) != {self._width}
        if irregular or (self._width and not all(map(str.strip, map(itemgetter(0), rows)))):
            rows = [
                self._checked(row) for row in rows if "".join(row).strip() or (row and self._keeps_blank_rows)
            ]
        if self._guarded:
            rows = [list(map(formulas.unguard, row)) if "'" in "".join(row) else row for row in rows]
        if self._added:
            rows = [row + self._added for row in rows]
        if not self._schema and list(self._places.values()) == list(range(self._named + len(self._added))):
            return self._build(rows)
        columns = [list(map(itemgetter(place), rows)) for place in self._places.values()]
        if not self._schema:
            return self._build(zip(*columns, strict=True))
        fields = self._schema.fields
        records = self._build(zip(*map(self._typed, self._places, columns), strict=True))
        if any(field.has_default for field in fields.values()):
            records = [{k: v for k, v in each.items() if v is not _USE_DEFAULT} for each in records]
        return self._schema.records(records)

    def _checked(self, row: list[str]) -> list[str]:
        if not self._named <= len(row) <= self._width or "".join(row[self._named :]).strip():
            raise ValueError(
                f"column {min(len(row), self._named) + 1}: the row has {len(row)} cells where the table has "
                f"{self._named}. Quote cells that hold the delimiter, or pass `delimiter=` or `skip_rows=`"
            )
        return row[: self._named]

    def _typed(self, name: Any, cells: list[str]) -> Records:
        assert self._schema
        field = self._schema.fields[name]
        if self._spelling.is_plain(field.kind) and "_" not in "".join(cells):
            try:
                return list(map(field.kind, cells))
            except ValueError:
                pass
        read, values = self._spelling.reader(field.kind), []
        for cell in cells:
            try:
                values.append(read(cell) if cell.strip() else _blank(cell, field))
            except (ValueError, TypeError, ArithmeticError) as error:
                if field.optional and cell.strip().lower() in _NO_VALUE:
                    values.append(None)
                    continue
                cure = "; add `| None` to its type" if cell.strip().lower() in _NO_VALUE else ""
                kind = getattr(field.kind, "__name__", field.kind)
                raise ValueError(
                    f"column {self._places[name] + 1} ({name}): {cell!r:.60} as {kind}: {error}{cure}"
                ) from None
        return values


def _empty_records(rows: Iterable[Any]) -> Records:
    return [{} for _ in rows]


def _blank(cell: str, field: Field) -> Any:
    if field.kind in (str, Any, object) and (cell or not field.optional):
        return cell
    if field.optional or field.has_default:
        return None if field.optional else _USE_DEFAULT
    raise ValueError("it is empty; add `| None` to the field's type")


def _no_column(name: str, names: list[Any], line: int) -> ValueError:
    return ValueError(
        f"line {max(line, 1)}: no column is named {name!r}; the header has {names!r:.300}. "
        "Use one of those, or find the header with `skip_rows=`, `delimiter=` or `header=`"
    )


def _match(
    names: list[Any], columns: Sequence[str] | None, schema: Schema | None, line: int
) -> dict[Any, int]:
    """The place of each field that is wanted."""
    wanted = schema.fields if schema else columns
    if wanted is None:
        if len(set(names)) < len(names):
            raise ValueError(f"line {line}: several columns have no name; name them, or pick with `columns=`")
        return {name: place for place, name in enumerate(names)}
    places = {}
    for name in wanted:
        alike = [place for place, each in enumerate(names) if folded(str(each)) == folded(str(name))]
        exact = [place for place in alike if names[place] == name]
        if len(alike) > 1 and not (exact and all(names[place] in wanted for place in alike)):
            raise ValueError(
                f"line {line}, columns {alike[0] + 1} and {alike[1] + 1}: both match {name!r}; rename one"
            )
        if alike:
            places[name] = (exact or alike)[0]
        elif not (schema and schema.fields[name].has_default):
            raise _no_column(name, names, line)
    if not places:
        raise _no_column(next(iter(wanted)), names, line)
    return places
