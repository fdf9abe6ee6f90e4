"""Writing JSON Lines."""

import datetime
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, BinaryIO, Self

import msgspec

from adryad import nanoseconds
from adryad.errors import DataError
from adryad.records.batches import Records
from adryad.storage.formats.interface import OutputFormat, PartWriter
from adryad.storage.formats.schemas import named_by

_TIMES = (datetime.datetime, datetime.time, datetime.timedelta)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, _TIMES) and value == value:  # pandas' too, but for its NaT.
        own = nanoseconds.joined(*nanoseconds.split(value))
        return own.isoformat() if type(own) in nanoseconds.TYPES else own
    if hasattr(value, "tolist"):
        return value.tolist()
    raise DataError(
        f"JSON has no form for the {type(value).__name__} {value!r:.60}; convert it, or use `write_table`"
    )


_encoder = msgspec.json.Encoder(enc_hook=_plain)


@dataclass(frozen=True)
class JsonLinesOutput(OutputFormat):
    suffix: str
    schema: Any

    name = "write_jsonl"

    def load(self, vertex: int) -> Self:
        return replace(self, schema=self.schema and self.schema.load(vertex))

    def prepare(self, records: Records, schema: Any) -> tuple[Any, Any]:
        if self.schema:
            records = named_by(self.schema, records)
        elif named := {kind for kind in set(map(type, records)) if hasattr(kind, "_asdict")}:
            records = [each._asdict() if type(each) in named else each for each in records]
        return records, schema

    @contextmanager
    def part(self, file: BinaryIO, schema: Any) -> Iterator[PartWriter]:
        def write(records: Records) -> None:
            try:
                lines = _lines(records)
            except TypeError as error:  # Such as a tuple for a key.
                raise DataError(
                    f"JSON cannot hold a record ({error}); convert it, or use `write_table`"
                ) from None
            file.write(lines)

        yield write


def _lines(records: Records) -> bytes:
    """Encodes records. Python's `json` does those with NaN or lone surrogates, which msgspec would lose."""
    try:
        encoded = _encoder.encode_lines(records)
    except UnicodeEncodeError:
        return b"".join(map(_exact_line, records))
    if b"null" not in encoded:
        return encoded
    lines = zip(encoded.splitlines(keepends=True), records, strict=True)
    return b"".join(
        [_exact_line(record) if _has_other_nulls(line, record) else line for line, record in lines]
    )


def _has_other_nulls(line: bytes, record: Any) -> bool:
    nones = sum([value is None for value in record.values()]) if type(record) is dict else 0
    return line.count(b"null") > nones


def _exact_line(record: Any) -> bytes:
    text = json.dumps(msgspec.to_builtins(record, enc_hook=_plain), ensure_ascii=False, separators=(",", ":"))
    return f"{text}\n".encode(errors="backslashreplace")
