"""Converts the rows of a CSV file to records, with a schema's types."""

import datetime
import io
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any, Protocol

from adryad.expressions.datatypes import STR, DataType, Row
from adryad.records.batches import Records
from adryad.records.builders import builder
from adryad.storage.formats.csv import formulas
from adryad.storage.formats.csv.layout import Layout, folded
from adryad.storage.formats.schemas import Field, Schema
from adryad.storage.formats.values import times
from adryad.storage.formats.values.conventions import Conventions
from adryad.storage.formats.values.parsing import Spelling
from adryad.storage.paths import File

Rows = list[list[str]]
_USE_DEFAULT = object()
_NO_VALUE = frozenset({"n/a", "#n/a", "na", "null", "none", "nan", "\\n", "-"})
_TEXT = Field(str, False, False)


def written_by_us(file: File) -> dict[str, Any] | None:
    written = file.notes.written_as
    return written if written and "delimiter" in written else None


class Options(Protocol):
    """The reader's options that shape records."""

    @property
    def schema(self) -> Schema | None: ...

    @property
    def spelling(self) -> Spelling: ...

    @property
    def columns(self) -> tuple[str, ...] | None: ...

    @property
    def only(self) -> tuple[str, ...] | None: ...


class Converter:
    """Makes records of one file's rows."""

    def __init__(
        self,
        format: Options,
        layout: Layout,
        file: File,
        conventions: Callable[[dict[str, int]], Conventions] | None = None,
    ) -> None:
        """`conventions` are made from the places of the schema's fields."""
        written = written_by_us(file)
        self.keeps_blank_rows, self._guarded = bool(written), bool(written and written["guarded"])
        self._schema: Schema | None = format.schema
        self._spelling = format.spelling
        unguard = self._guarded and layout.lines_above
        names = [formulas.unguard(n) if unguard and isinstance(n, str) else n for n in layout.names]
        self._named, self._width = len(names), len(names) + layout.spare
        folders = {name: "" if value is None else str(value) for name, value in file.notes.fields.items()}
        folders = {name: text for name, text in folders.items() if name not in names}
        self._added = list(folders.values())
        self._places = _match([*names, *folders], format.columns, self._schema, layout.lines_above)
        stored = {name: place for name, place in self._places.items() if place < self._named}
        self._conventions = conventions(stored) if conventions and self._schema else None
        if format.only is not None:
            self._narrow(format.only)
        self._layout = layout
        self._build = builder(dict, tuple(self._places)) if self._places else _empty_records

    def _narrow(self, names: Sequence[str]) -> None:
        if self._schema:
            self._schema = self._schema.narrowed(names)
            names = list(self._schema.fields)
        elif not set(names) <= self._places.keys():
            return
        wanted = names or list(self._places)[:1]
        self._places = {name: place for name, place in self._places.items() if name in wanted}

    def dtype(self) -> DataType:
        if self._schema:
            return self._schema.dtype()
        return Row("dict", tuple((name, STR) for name in self._places))

    def from_folders(self) -> dict[str, Any]:
        cells = {
            name: self._added[at - self._named] for name, at in self._places.items() if at >= self._named
        }
        if not self._schema:
            return cells
        typed = {name: self._typed(name, [cell])[0] for name, cell in cells.items()}
        return {name: value for name, value in typed.items() if value is not _USE_DEFAULT}

    def plain_columns(self) -> dict[str, tuple[int, Field]] | None:
        """Each field's place and type, if usual cells need no more than parsing."""
        fields = self._schema.fields if self._schema else dict.fromkeys(self._places, _TEXT)
        dialect = self._layout.dialect
        regular = self._named == self._width and not (dialect.padded or dialect.escape)
        stored = list(fields) == list(self._places) and max(self._places.values(), default=0) < self._named
        if not (regular and stored and dialect.delimiter.isascii()) or not all(
            each.annotation in (str, int, datetime.date)
            or (each.annotation is float and self._spelling.has_points(self._conventions, name))
            for name, each in fields.items()
        ):
            return None
        return {name: (self._places[name], fields[name]) for name in fields}

    def may_unguard(self, text: str) -> bool:
        return self._guarded and "'" in text

    def of_text(self, lines: str) -> Records:
        dialect = self._layout.dialect
        rows = list(dialect.rows(io.StringIO(lines, newline="")))
        if dialect.may_swallow_rows(lines):
            dialect.refuse_swallowed(rows)
        return self(rows)

    def __call__(self, rows: Rows) -> Records:
        irregular = self._named < self._width or set(map(len, rows)) != {self._width}
        if irregular or (self._width and not all(map(str.strip, map(itemgetter(0), rows)))):
            rows = [self._checked(row) for row in rows if "".join(row).strip() or self._is_record(row)]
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

    def _is_record(self, blank: list[str]) -> bool:
        """A file of one column has `""` for an empty cell, which is no blank line."""
        return bool(blank) and (self.keeps_blank_rows or (blank == [""] and self._width == 1))

    def _checked(self, row: list[str]) -> list[str]:
        extra = "".join(row[self._named :]).strip()
        if extra or not self._named <= len(row) <= self._width:
            cure = "Quote cells that hold the delimiter, or pass `delimiter=` or `skip_rows=`"
            if len(row) > self._width and not extra:
                cure = (
                    "It ends with a delimiter, unlike the first rows. Quote any cell that holds one, or "
                    'allow for the empty cell with header=[*names, ""] and `skip_rows=`'
                )
            elif any(mark in "".join(row) for mark in f'"\\\n{self._layout.dialect.delimiter}'):
                cure += "; if its quotes are misread, pass `quote=` or `escape=`"
            raise ValueError(
                f"column {min(len(row), self._named) + 1}: the row has {len(row)} cells where the table has "
                f"{self._named}. {cure}"
            )
        return row[: self._named]

    def _typed(self, name: Any, cells: list[str]) -> Records:
        assert self._schema
        field = self._schema.fields[name]
        file = self._conventions if self._places[name] < self._named else None
        if (
            field.annotation in (int, float)
            and "_" not in (text := "".join(cells))
            and (field.annotation is int or "." not in text or self._spelling.has_points(file, name))
        ):
            try:
                return list(map(field.annotation, cells))
            except ValueError:
                pass
        if field.annotation in (datetime.date, datetime.datetime) and all(map(times.is_iso, set(cells))):
            with suppress(ValueError):
                return list(map(field.annotation.fromisoformat, cells))
        read, values = self._spelling.reader(field.annotation, file, name), []
        for cell in cells:
            try:
                values.append(read(cell) if cell.strip() else _blank(cell, field))
            except (ValueError, TypeError, ArithmeticError) as error:
                if field.optional and cell.strip().lower() in _NO_VALUE:
                    values.append(None)
                    continue
                cure = "; add `| None` to its type" if cell.strip().lower() in _NO_VALUE else ""
                kind = getattr(field.annotation, "__name__", field.annotation)
                raise ValueError(
                    f"column {self._places[name] + 1} ({name}): {cell!r:.60} as {kind}: {error}{cure}"
                ) from None
        return values


def _empty_records(rows: Iterable[Any]) -> Records:
    return [{} for _ in rows]


def _blank(cell: str, field: Field) -> Any:
    if field.annotation in (str, Any, object) and (cell or not field.optional):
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
    """The column of each field that is wanted."""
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
