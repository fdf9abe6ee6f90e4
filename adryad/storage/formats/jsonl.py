"""Reading JSON Lines."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, compress, islice
from typing import Any, Self

import msgspec

from adryad.errors import DataError
from adryad.expressions.datatypes import DataType, Row
from adryad.records.batches import Records
from adryad.storage.filesystems.access import Storage
from adryad.storage.filesystems.urls import own_name, without_secrets
from adryad.storage.formats.interface import InputFormat, Numbered, Reject
from adryad.storage.formats.schemas import Declared
from adryad.storage.formats.text import TextFormat, Unreadable
from adryad.storage.formats.values.conventions import (
    LOOK_AHEAD_BYTES,
    TOP_RECORDS,
    Cells,
    Conventions,
    may_have_decimal_commas,
)
from adryad.storage.formats.values.json_fields import JsonFields
from adryad.storage.formats.values.parsing import Spelling
from adryad.storage.paths import File
from adryad.storage.splits import Piece
from adryad.udf.capture import Captured

_decode = msgspec.json.Decoder().decode
# Finds where a value ends, and is spared building it.
scan = json.JSONDecoder(object_pairs_hook=len, parse_float=len, parse_int=len).raw_decode
_NAMED_AS_LINES = re.compile(r"\.(jsonl|ndjson|jsonlines)(\.\w+)?$", re.IGNORECASE)
_ARRAY = re.compile(r"\s*\[.*]\s*")
_OBJECTS = re.compile(r"\s*\[\s*\{.*}\s*]\s*")
LINES_TO_JUDGE = 50


@dataclass(frozen=True)
class JsonLines(InputFormat):
    text: TextFormat
    columns: tuple[str, ...] | None
    schema: Any
    spelling: Spelling

    name = "read_jsonl"
    samples_cheaply = True
    unpacks = True
    unit = "line"

    def load(self, vertex: int) -> Self:
        return replace(self, schema=self.schema and self.schema.load(vertex))

    def dtype(self, storage: Storage, file: File) -> DataType:
        if self.schema:
            dtype: DataType = self.schema.schema.dtype()
            return dtype
        return Row("dict", tuple((name, None) for name in self.columns)) if self.columns else None

    def narrowed(self, names: Sequence[str]) -> Self:
        if not self.schema or (schema := self.schema.schema.narrowed(names)) is self.schema.schema:
            return self
        return replace(self, schema=Declared(schema, Captured(schema, "the schema")))

    def from_folders(self, file: File) -> dict[str, Any]:
        fields = {
            name: value for name, value in file.notes.fields.items() if name in (self.columns or (name,))
        }
        if not self.schema:
            return fields
        schema = self.schema.schema.of_fields(fields)
        return JsonFields(schema, self.spelling).typed(fields) if schema else {}

    def can_split(self, path: str) -> bool:
        return self.text.can_split(path)

    def survey(self, storage: Storage, file: File) -> tuple[float, int]:
        return self.text.survey(storage, file)

    def read(self, storage: Storage, piece: Piece) -> Iterator[Records]:
        return (records for records, _ in self.numbered(storage, piece, None))

    def numbered(self, storage: Storage, piece: Piece, reject: Reject | None) -> Numbered:
        fields = piece.file.notes.fields
        typing = self.schema and JsonFields(
            self.schema, self.spelling, _TextFields(self, storage, piece.file)
        )
        for lines, numbers in self._texts(storage, piece, reject):
            try:
                records = self._records(lines, fields, typing)
            except ValueError, RecursionError:
                records, good = [], []
                for number, line in zip(numbers, lines, strict=True):
                    try:
                        records += (found := self._records([line], fields, typing))
                        good += [number] * len(found)
                    except (ValueError, RecursionError) as error:
                        if not reject:
                            where = (
                                f"{without_secrets(piece.file.path)}, line "
                                f"{(number or 0) + self.lines_before(storage, piece)}"
                            )
                            raise DataError(
                                f"{where}: {_explained(error)}. The {self.unit} is {line[:100]!r:.100}"
                            ) from None
                        reject(line, ValueError(_explained(error)), number or 0)
                yield records, good
            else:
                yield (
                    records,
                    numbers if len(records) == len(lines) else list(compress(numbers, map(str.strip, lines))),
                )

    def lines_before(self, storage: Storage, piece: Piece) -> int:
        return self.text.lines_before(storage, piece)

    def _texts(self, storage: Storage, piece: Piece, reject: Reject | None) -> Numbered:
        """The JSON of each record, with its line."""
        first = None
        for lines, numbers in self.text.numbered(storage, piece, reject):
            if not first and (first := next(filter(None, map(str.strip, lines)), None)):
                may_open_one = first[0] == "[" or (first[0] == "{" and first[-1] != "}")
                if may_open_one and piece.file.notes.written_as is None:
                    self._refuse_document(storage, piece.file)
            yield lines, numbers

    def _refuse_document(self, storage: Storage, file: File) -> None:
        """Raises if the file is one JSON document, which would read as one record or as stray pieces."""
        batches = self.text.with_any_bytes().read(storage, Piece(file, 0, None))
        lines = filter(str.strip, chain.from_iterable(batches))
        head = list(islice(lines, 2))
        if len(head) == 1:
            shape = _OBJECTS if _NAMED_AS_LINES.search(own_name(file.path)) else _ARRAY
            is_document = bool(shape.fullmatch(head[0]))
        else:
            is_document = _goes_on(head[0], chain(head[1:], lines))
        if is_document:
            what = "array" if head[0].lstrip()[0] == "[" else "document"
            raise Unreadable(f"it is a JSON {what}, not a value on each line; use `ad.read_json`").of(file)

    def _records(self, lines: list[str], fields: dict[str, Any], typing: JsonFields | None) -> Records:
        try:
            values = list(map(_decode, lines))
        except ValueError:  # Blank lines, or what only Python's own parser takes, such as NaN.
            values = [_parse(line) for line in lines if line.strip()]
        if not (self.schema or self.columns):
            return [fields | each if type(each) is dict else each for each in values] if fields else values
        if any(type(each) is not dict for each in values):
            raise ValueError("it is not a JSON object, which `schema=` and `columns=` need")
        rows = [fields | each for each in values] if fields else values
        if self.columns:
            rows = [{name: row.get(name) for name in self.columns} for row in rows]
        if typing:
            texts = lines if len(lines) == len(rows) else filter(str.strip, lines)
            rows = self.schema.records(list(map(typing.typed, rows, texts)))
        return rows


class _TextFields(Conventions):
    """A file's text fields, as evidence for their decimal mark and date order. Faults are passed over."""

    def __init__(self, format: JsonLines, storage: Storage, file: File) -> None:
        super().__init__({name: field.annotation for name, field in format.schema.fields.items()}, True)
        self._format, self._storage, self._file = format, storage, file

    def identity(self) -> object:
        return self._file.path, self._format.name, self._format.text

    def _texts(self) -> Iterator[tuple[Any, str]]:
        format = replace(self._format, text=self._format.text.with_any_bytes())
        with suppress(DataError):
            for texts, lines in format._texts(self._storage, Piece(self._file, 0, None), None):
                yield from zip(lines, texts, strict=True)

    @cached_property
    def _first_texts(self) -> list[tuple[Any, str]]:
        return list(islice(self._texts(), TOP_RECORDS))

    def top(self, name: str) -> Cells:
        return _text_in(self._first_texts, name)

    def cells(self, name: str) -> Cells:
        return _text_in(self._texts(), name)

    def near_commas(self, names: Collection[str]) -> Iterator[str]:
        left = LOOK_AHEAD_BYTES
        for line, text in self._texts():
            if may_have_decimal_commas(text, '"'):
                yield from (cell for name in names for _, cell in _text_in([(line, text)], name))
            if (left := left - len(text)) < 0:
                return


def _text_in(texts: Cells, name: str) -> Cells:
    for line, text in texts:
        with suppress(ValueError, RecursionError):
            if type(record := _parse(text)) is dict and type(cell := record.get(name)) is str:
                yield line, cell


def _goes_on(first: str, rest: Iterator[str]) -> bool:
    """Whether a file's first line starts a JSON value that the next ones continue."""
    with suppress(ValueError, RecursionError):
        scan(first.strip())
        return False
    more = list(islice(rest, LINES_TO_JUDGE))
    try:
        scan(text := "\n".join([first, *more]).strip())
    except json.JSONDecodeError as error:
        return error.pos == len(text) and len(more) == LINES_TO_JUDGE
    except RecursionError:
        return False
    return True


def _parse(line: str) -> Any:
    try:
        return _decode(line)
    except ValueError:
        return json.loads(line)


def _explained(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON at column {error.colno} ({error.msg}); each line must be one whole JSON value"
    return str(error)
