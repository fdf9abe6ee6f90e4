"""`ParquetFile`, which decodes one file's columns as they were written, in batches of a bounded size."""

import base64
import io
import json
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import accumulate
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from adryad.errors import DataError
from adryad.records.arrow_casts import cast
from adryad.records.arrow_values import UNREADABLE, has_part, values_of
from adryad.records.batches import Records
from adryad.storage.filesystems.access import Storage
from adryad.storage.filesystems.listed import Listed
from adryad.storage.filesystems.urls import is_url, without_secrets
from adryad.storage.formats.parquet import pages

LARGE_FILE_BYTES = 32 << 20
MOST_FOOTERS = 4
DECODED_BYTES = 16 << 20  # The most that one column of a batch may take, were all its values the longest.
SMALL_DICTIONARY_BYTES = 1 << 13
_DAMAGE = (pa.ArrowException, OSError)
_is = pa.types

_large_footers: dict[tuple[int, ...], Any] = {}  # They are slow to parse, and wanted for each piece.


class Batch(NamedTuple):
    rows: range  # In the file.
    arrays: dict[str, Any]
    wrapped: dict[str, Any]  # As `values_of` takes them.


class _PageWanted(Exception):
    pass


class _NoPages(io.RawIOBase):
    """A file of any length that cannot be read."""

    def seek(self, offset: int, whence: int = 0) -> int:
        return 0

    def tell(self) -> int:
        return sys.maxsize

    def read(self, size: int = -1) -> bytes:
        raise _PageWanted

    def readable(self) -> bool:
        return True


def _is_damage(error: BaseException) -> bool:
    return not isinstance(error, MemoryError) and not (isinstance(error, OSError) and error.errno)


@contextmanager
def opened(storage: Storage, listed: Listed) -> Iterator[ParquetFile]:
    try:
        with storage.seeking(listed) as file:
            stamp = None
            if listed.size >= LARGE_FILE_BYTES and not is_url(listed.path):
                status = os.fstat(file.fileno())
                stamp = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            parquet = ParquetFile(file, listed.path, stamp and _large_footers.get(stamp))
            if stamp and stamp not in _large_footers:
                if len(_large_footers) >= MOST_FOOTERS:
                    _large_footers.clear()
                _large_footers[stamp] = parquet.metadata
            yield parquet
    except _DAMAGE as error:
        if not _is_damage(error):
            raise
        raise DataError(
            f"{without_secrets(listed.path)} is not a whole Parquet file ({error}); check the path"
        ) from None


class ParquetFile:
    def __init__(self, file: BinaryIO, path: str, metadata: Any = None) -> None:
        self._vetted: set[tuple[int, str]] = set()
        self.file, self._path, self.metadata = file, path, metadata
        # Spark's timestamps would wrap round as nanoseconds, which reach only from 1677 to 2262.
        self._reader = self._open(coerce_int96_timestamp_unit="us")
        self.metadata = self._reader.metadata
        # The footer's own total is not always theirs.
        self.sizes: list[int] = [self._size(number) for number in range(self.metadata.num_row_groups)]
        *self.starts, self.rows = accumulate(self.sizes, initial=0)

    def _open(self, **options: Any) -> Any:
        options |= {"buffer_size": 1 << 20, "pre_buffer": False, "page_checksum_verification": True}
        return pq.ParquetFile(self.file, metadata=self.metadata, **options).reader

    def _size(self, number: int) -> int:
        if (group := self.metadata.row_group(number)).num_columns != self.metadata.num_columns:
            raise pa.ArrowInvalid("a row group has other columns than its file")
        if group.num_rows <= 0:
            self._check_counts(number, list(self.leaves))
        return max(0, int(group.num_rows))

    def _check_counts(self, number: int, names: Sequence[str]) -> None:
        rows = self.metadata.row_group(number).num_rows
        for leaf, chunk in zip(self.leaves_of(names), self.chunks(number, names), strict=True):
            if (count := chunk.num_values) != rows:
                column = self.metadata.schema.column(leaf)
                if not (column.max_repetition_level and count > rows > 0):
                    raise self._damaged(column.path, f"it has {count:,} values for {rows:,} rows")

    def _damaged(self, name: str, why: object) -> DataError:
        return DataError(
            f"{without_secrets(self._path)} is not a whole Parquet file: its column {name!r} is damaged or "
            f"encrypted ({why}). Restore the file, or leave that column out with `columns=`"
        )

    @cached_property
    def notes(self) -> dict[bytes, bytes]:
        return self.metadata.metadata or {}

    @cached_property
    def raw_footer(self) -> bytes:
        self.file.seek(-8, os.SEEK_END)
        size = int.from_bytes(self.file.read(4), "little")
        self.file.seek(-8 - size, os.SEEK_END)
        return self.file.read(size)

    @cached_property
    def leaves(self) -> dict[str, list[int]]:
        """Where each column's parts are among a row group's chunks."""
        found = defaultdict(list)
        for place, path in enumerate(self._reader.column_paths):
            found[path[0]].append(place)
        return dict(found)

    @cached_property
    def _int96(self) -> set[str]:
        """The columns with timestamps in the form that Spark, Hive and Impala write."""
        timed = [x.name for x in self._reader.schema_arrow if has_part(x.type, _is.is_timestamp)]
        column = self.metadata.schema.column
        return {name for name in timed if any(column(x).physical_type == "INT96" for x in self.leaves[name])}

    def is_int96(self, name: str) -> bool:
        return name in self._int96

    @cached_property
    def schema(self) -> Any:
        """The Arrow schema, with pandas' index first if that is in no column."""
        schema, written = self._reader.schema_arrow, None
        if not (self._int96 or self.index):
            return schema.remove_metadata()
        if self._int96 and (encoded := self.notes.get(b"ARROW:schema")):  # Only this has their zones.
            written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded)))
        if written and written.names == schema.names:
            schema = [
                _zoned(x, y) if x.name in self._int96 else x for x, y in zip(schema, written, strict=True)
            ]
        return pa.schema([*(pa.field(name, pa.int64()) for name in self.index), *schema])

    @cached_property
    def index(self) -> dict[str, range]:
        """pandas' named index of evenly spaced numbers, which it keeps only as metadata."""
        with suppress(ValueError, LookupError, TypeError):
            (noted,) = json.loads(self.notes[b"pandas"])["index_columns"]
            name, numbers = noted["name"], range(noted["start"], noted["stop"], noted["step"])
            # A program that picks some of the rows may pass the note on as it was.
            if name is not None and str(name) not in self.leaves and len(numbers) == self.rows:
                return {str(name): numbers}
        return {}

    def values(self, batch: Batch, name: str) -> Records:
        if name in self.index:
            return list(self.index[name][batch.rows.start : batch.rows.stop])
        try:
            return values_of(batch.arrays[name], batch.wrapped.get(name))
        except UNREADABLE as error:
            raise DataError(
                f"{without_secrets(self._path)}: the column {name!r} has a value that Python cannot hold "
                f"({error}); correct the file, or leave that column out with `columns=`"
            ) from None

    def batches(self, number: int, names: Sequence[str], most_rows: int, most_bytes: int) -> Iterator[Batch]:
        """The batches of a row group. The index is left to `values`."""
        names, start = [name for name in names if name not in self.index], self.starts[number]
        stop = start + self.sizes[number]
        if not names:
            for first in range(start, stop, most_rows):
                yield Batch(range(first, min(first + most_rows, stop)), {}, {})
            return
        casts = {name: plain for name in names if (plain := self._given_as.get(name))}
        for decoded, wrapped, resize in self._decoded(number, names, most_rows):
            arrays = dict(zip(decoded.schema.names, decoded.columns, strict=True))
            arrays |= {name: cast(arrays[name], kind) for name, kind in casts.items()}
            size = sum(each.get_total_buffer_size() for each in arrays.values())
            resize(fitting := max(1, most_bytes * len(decoded) // max(1, size)))
            step = fitting if 2 * fitting < len(decoded) else max(1, len(decoded))
            for at in range(0, len(decoded), step):
                rows = range(start + at, start + min(at + step, len(decoded)))
                yield Batch(rows, _sliced(arrays, at, step), _sliced(wrapped, at, step))
            start += len(decoded)
        if start != stop:
            raise self._damaged(names[0], f"it lacks {stop - start:,} of its rows")

    @cached_property
    def _given_as(self) -> dict[str, Any]:
        """The columns to cast. Dictionaries are decoded, since they hide their size and are slow."""
        return {
            x.name: _spelled_out(x).type
            for x in self.schema
            if x.name in self._int96 or has_part(x.type, _is.is_dictionary)
        }

    def _decoded(self, number: int, names: list[str], most_rows: int) -> Iterator[tuple[Any, Any, Any]]:
        """Each batch, its `wrapped` columns, and a function to ask for the next one's size."""
        size, readers = most_rows, [(self._reader, names)]
        if not (is_tiny := self._is_tiny(number)):
            widths = self.widths(number, names)
            most_rows = max(1, min(most_rows, DECODED_BYTES // max(widths)))
            size = (
                1
                if self.shares_prefixes(number, names)
                else max(1, min(most_rows, DECODED_BYTES // sum(widths)))
            )
        fine = [name for name in names if name in self._int96]
        # Spark has no nanoseconds to lose.
        if fine and not any(key.startswith(b"org.apache.spark.") for key in self.notes):
            readers.append((self._open(), fine))

        def resize(fitting: int) -> None:
            nonlocal size
            size = min(most_rows, 8 * size, fitting)
            for reader, _ in readers:
                reader.set_batch_size(size)

        try:
            for decoded, *more in zip(*[self._read(*each, number, size) for each in readers], strict=True):
                yield decoded, {name: x[name] for x in more for name in x.schema.names}, resize
        except _DAMAGE as error:
            if not _is_damage(error):
                raise
            raise self._damaged(self._culprit(number, names, size), error) from None
        if is_tiny:
            self._vetted.update((number, name) for name in names)
            self._check_counts(number, names)

    def _is_tiny(self, number: int) -> bool:
        """Whether the group fits in a batch even if each row is as large as all that it stores."""
        most = self.sizes[number] * self.metadata.row_group(number).total_byte_size
        return 0 < most <= DECODED_BYTES and not any(each.type.num_fields for each in self.schema)

    def _read(self, reader: Any, names: Sequence[str], number: int, size: int) -> Iterator[Any]:
        batches: Iterator[Any] = reader.iter_batches(size, [number], self.leaves_of(names), False)
        return batches

    def _culprit(self, number: int, names: list[str], size: int) -> str:
        for name in names[:-1]:
            try:
                for _ in self._read(self._reader, [name], number, size):
                    pass
            except _DAMAGE:
                return name
        return names[-1]

    def leaves_of(self, names: Sequence[str]) -> list[int]:
        return [leaf for name in names for leaf in self.leaves.get(name, ())]

    def chunks(self, number: int, names: Sequence[str]) -> list[Any]:
        """The metadata of column chunks, once vetted: pyarrow aborts the process on any that is damaged."""
        group = self.metadata.row_group(number)
        if unsure := [name for name in names if name in self.leaves and (number, name) not in self._vetted]:
            if self._fault_in(number, unsure):
                raise next(self._damaged(x, why) for x in unsure if (why := self._fault_in(number, [x])))
            self._vetted.update((number, name) for name in unsure)
        return list(map(group.column, self.leaves_of(names)))

    def _fault_in(self, number: int, names: Sequence[str]) -> Exception | None:
        """The error of damaged or encrypted metadata, which a reader raises before it asks for any page."""
        reader = pq.ParquetReader()
        reader.open(_NoPages(), metadata=self.metadata, buffer_size=16, pre_buffer=False)
        try:
            next(self._read(reader, names, number, 1), None)
        except _PageWanted:
            pass
        except _DAMAGE as error:
            return error
        return None

    def shares_prefixes(self, number: int, names: Sequence[str]) -> bool:
        """Whether values are stored as changes to the one before, so that only decoding tells their size."""
        return any("DELTA_BYTE_ARRAY" in chunk.encodings for chunk in self.chunks(number, names))

    def widths(self, number: int, names: Sequence[str], *, spelled_out: bool = True) -> list[int]:
        """The bytes that a row may take in each leaf, once decoded. The stored size says little of that.

        Unless text is `spelled_out`, rows only point into its dictionary.
        """
        self._check_counts(number, names)
        widths = []
        for leaf, chunk in zip(self.leaves_of(names), self.chunks(number, names), strict=True):
            longest = max(8, self.metadata.schema.column(leaf).length or 0)
            if spelled_out and chunk.physical_type == "BYTE_ARRAY" and "DICTIONARY" in str(chunk.encodings):
                longest = self._longest(number, leaf, chunk)
            size = max(chunk.total_uncompressed_size, chunk.num_values * longest)
            widths.append(1 + size // self.sizes[number])
        return widths or [1]

    def _longest(self, number: int, leaf: int, chunk: Any) -> int:
        """A bound on the values in a chunk's dictionary."""
        if (bound := chunk.total_uncompressed_size) > SMALL_DICTIONARY_BYTES:
            bound = pages.dictionary_bytes(self.file, chunk)
        if bound <= SMALL_DICTIONARY_BYTES:
            return int(bound)
        with suppress(pa.ArrowException, OSError):  # Reading it will say what is wrong.
            for batch in self._dictionaries.iter_batches(16, [number], [leaf], False):
                if (longest := _longest_in(batch.column(0))) is not None:
                    return longest
                self._dictionaries.set_batch_size(1024)
        return 0

    @cached_property
    def _dictionaries(self) -> Any:
        return self._open(read_dictionary=range(self.metadata.num_columns), arrow_extensions_enabled=False)

    def checksums_hold(self, number: int, names: Sequence[str]) -> bool:
        return all(pages.checksums_hold(self.file, chunk) for chunk in self.chunks(number, names))


def _sliced(arrays: dict[str, Any], start: int, count: int) -> dict[str, Any]:
    return {name: x if count >= len(x) else x.slice(start, count) for name, x in arrays.items()}


def _longest_in(array: Any) -> int | None:
    """The longest value in the one leaf of an array. None while it has had no value."""
    import pyarrow.compute as pc

    while array.type.num_fields or isinstance(array, pa.ExtensionArray):
        is_struct = _is.is_struct(array.type)
        array = array.field(0) if is_struct else getattr(array, "storage", None) or array.values
    values = array.dictionary if _is.is_dictionary(array.type) else array
    longest: int | None = pc.max(pc.binary_length(values)).as_py()
    return longest


def _rebuilt(field: Any, parts: list[Any]) -> Any:
    """A nested field with other parts."""
    if _is.is_struct(kind := field.type):
        return field.with_type(pa.struct(parts))
    if _is.is_map(kind):
        return field.with_type(pa.map_(*parts[0].type))
    is_large = _is.is_large_list(kind)
    return field.with_type(
        pa.large_list(*parts) if is_large else pa.list_(*parts, getattr(kind, "list_size", -1))
    )


def _parts(field: Any) -> list[Any]:
    return list(map(field.type.field, range(field.type.num_fields)))


def _spelled_out(field: Any) -> Any:
    if _is.is_dictionary(field.type):
        return field.with_type(field.type.value_type)
    return _rebuilt(field, list(map(_spelled_out, _parts(field)))) if field.type.num_fields else field


def _zoned(field: Any, written: Any) -> Any:
    if _is.is_timestamp(field.type):
        return field.with_type(pa.timestamp(field.type.unit, getattr(written.type, "tz", None)))
    if not field.type.num_fields or field.type.num_fields != written.type.num_fields:
        return field
    return _rebuilt(field, list(map(_zoned, _parts(field), _parts(written))))
