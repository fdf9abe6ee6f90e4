"""Reading Parquet. A piece of a file is the row groups whose middles are in its share of rows."""

import datetime
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from itertools import accumulate, repeat
from typing import Any, BinaryIO, Self

import pyarrow as pa
import pyarrow.parquet as pq

from adryad.errors import DataError
from adryad.expressions.kinds import BOOL, DATE, FLOAT, INT, Kind, Row, Scalar, of_value
from adryad.expressions.terms import Term, comparison
from adryad.records.batches import BATCH_BYTES, BATCH_RECORDS, Records
from adryad.records.builders import builder
from adryad.storage.formats import InputFormat
from adryad.storage.paths import File
from adryad.storage.places import Storage, is_url, without_secrets
from adryad.storage.row_groups import that_may_match
from adryad.storage.splits import Piece

LARGE_FILE_BYTES = 32 << 20
MOST_FOOTERS = 4
_is = pa.types
_READ_AS = {
    bool: (_is.is_boolean,),
    int: (_is.is_integer,),
    float: (_is.is_float32, _is.is_float64),
    str: (_is.is_string, _is.is_large_string, _is.is_string_view),
    datetime.date: (_is.is_date,),
}


_large_footers: dict[tuple[int, ...], Any] = {}  # They are slow to parse, and wanted for each piece.


def _parquet_file(file: BinaryIO, path: str) -> Any:
    parsed = partial(pq.ParquetFile, file, buffer_size=1 << 20, pre_buffer=False)
    if is_url(path) or (status := os.fstat(file.fileno())).st_size < LARGE_FILE_BYTES:
        return parsed()
    stamp = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    parquet = parsed(metadata=_large_footers.get(stamp))
    if stamp not in _large_footers and len(_large_footers) >= MOST_FOOTERS:
        _large_footers.clear()
    _large_footers[stamp] = parquet.metadata
    return parquet


@contextmanager
def opened(storage: Storage, file: File) -> Iterator[Any]:
    try:
        with storage.seeking(file) as stream:
            yield _parquet_file(stream, file.path)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise DataError(
            f"{without_secrets(file.path)} is not a whole Parquet file ({error}); check the path"
        ) from None


@dataclass(frozen=True)
class ParquetFormat(InputFormat):
    columns: tuple[str, ...] | None
    only: tuple[str, ...] | None = None  # The fields that the query uses.
    conditions: tuple[Term, ...] = ()

    name = "read_parquet"
    record_type = dict
    kind_varies = True

    def kind(self, storage: Storage, file: File) -> Kind:
        with opened(storage, file) as parquet:
            return self.kind_in(parquet, file) if parquet.metadata.num_rows else None

    def kind_in(self, parquet: Any, file: File) -> Kind:
        stored = {each.name: _kind_of(each.type) for each in parquet.schema_arrow}
        known = {name: of_value(value) for name, value in file.notes.fields.items()} | stored
        return Row("dict", tuple((name, known.get(name)) for name in self._names(parquet, file)))

    def narrowed(self, names: Sequence[str]) -> Self:
        return replace(self, only=tuple(names))

    def filtered(self, conditions: tuple[Term, ...]) -> Self:
        return replace(self, conditions=conditions)

    def from_folders(self, file: File) -> dict[str, Any]:
        return {name: value for name, value in file.notes.fields.items() if name in (self.columns or (name,))}

    def may_store(self, storage: Storage, file: File, names: Collection[str]) -> bool:
        with opened(storage, file) as parquet:
            return any(name in names for name in parquet.schema_arrow.names)

    def can_split(self, path: str) -> bool:
        return True

    def survey(self, storage: Storage, file: File) -> tuple[float, int]:
        with opened(storage, file) as parquet:
            return max(0.1, file.size / max(1, parquet.metadata.num_rows)), parquet.num_row_groups

    def share_read(self, storage: Storage, file: File) -> float:
        if self.only is None and self.columns is None:
            return 1
        with opened(storage, file) as parquet:
            if not parquet.num_row_groups:
                return 1
            names, group = self._names(parquet, file), parquet.metadata.row_group(0)
            chunks = list(map(group.column, range(group.num_columns)))
            read = [x for x in chunks if x.path_in_schema in names or x.path_in_schema.split(".")[0] in names]
            whole, part = (sum(x.total_compressed_size for x in each) + 1 for each in (chunks, read))
            return float(part / whole)

    def _names(self, parquet: Any, file: File) -> tuple[str, ...]:
        stored = parquet.schema_arrow.names
        names = self.columns or (*stored, *(name for name in file.notes.fields if name not in stored))
        if self.only is None or not set(self.only) <= set(names):
            return names
        if self.only:
            return tuple(name for name in names if name in self.only)
        # Only the number of rows matters, which a column of numbers tells soonest.
        narrow = {x.name for x in parquet.schema_arrow if _kind_of(x.type) in (BOOL, INT, FLOAT, DATE)}
        return (*(name for name in names if name in narrow), *names)[:1]

    def row_groups(self, parquet: Any, piece: Piece) -> list[int]:
        """Those of the piece that may have a record which meets the conditions."""
        tests = list(filter(None, map(comparison, self.conditions)))
        numbers = _row_groups(parquet.metadata, piece)
        return that_may_match(parquet, numbers, tests) if tests else numbers

    def read(self, storage: Storage, piece: Piece, groups: list[int] | None = None) -> Iterator[Records]:
        with opened(storage, piece.file) as parquet:
            if not parquet.metadata.num_rows:
                return
            stored, names = parquet.schema_arrow.names, self._names(parquet, piece.file)
            added = {name: value for name, value in piece.file.notes.fields.items() if name not in stored}
            if missing := [name for name in names if stored.count(name) + (name in added) != 1]:
                raise DataError(
                    f"{without_secrets(piece.file.path)} needs just one column named {missing[0]!r}; "
                    f"it has {[*stored, *added]!r:.300}. Pick from these with `columns=`"
                )
            build, wanted = builder(dict, names), [name for name in names if name not in added]
            for number in groups or self.row_groups(parquet, piece):
                group = parquet.metadata.row_group(number)
                size = max(
                    1, min(2 * BATCH_RECORDS, BATCH_BYTES * group.num_rows // max(1, group.total_byte_size))
                )
                for batch in parquet.iter_batches(size, [number], wanted, use_threads=False):
                    columns = [
                        repeat(added[n], len(batch)) if n in added else batch[n].to_pylist() for n in names
                    ]
                    yield build(zip(*columns, strict=True))


def _kind_of(stored: Any) -> Kind:
    if _is.is_dictionary(stored):
        return _kind_of(stored.value_type)
    if _is.is_decimal(stored):
        return Scalar(Decimal, stored.scale)
    if _is.is_timestamp(stored):
        return None if stored.tz or stored.unit == "ns" else Scalar(datetime.datetime)
    return next(
        (Scalar(kind) for kind, tests in _READ_AS.items() if any(test(stored) for test in tests)), None
    )


def _row_groups(metadata: Any, piece: Piece) -> list[int]:
    sizes = [metadata.row_group(number).num_rows for number in range(metadata.num_row_groups)]
    middles = [
        (2 * end - size) * piece.file.size // max(1, 2 * sum(sizes))
        for end, size in zip(accumulate(sizes), sizes, strict=True)
    ]
    stop = float("inf") if piece.stop is None else piece.stop
    return [number for number, middle in enumerate(middles) if sizes[number] and piece.start <= middle < stop]
