"""Scans Parquet into columns: by DuckDB where that surely agrees with the format's reader, else by Arrow."""

import datetime
import os
from collections.abc import Collection, Iterator
from typing import Any

import pyarrow as pa

from adryad.expressions import sql
from adryad.expressions.datatypes import DataType, Row
from adryad.operators.columnar.batches import ColumnBatch, batch_of, column_batch, column_type
from adryad.operators.columnar.row_groups import RowGroup
from adryad.records.arrow_datatypes import ARROW_TYPES
from adryad.records.batches import TypedBatch
from adryad.records.builders import builder
from adryad.storage.filesystems.access import Storage
from adryad.storage.filesystems.urls import is_url
from adryad.storage.formats.parquet import row_groups
from adryad.storage.formats.parquet.files import Batch, ParquetFile, opened
from adryad.storage.formats.parquet.reading import ParquetFormat
from adryad.storage.splits import Piece

CELL_BYTES = 16
LEAST_ROWS_TO_SCAN = 4096  # Below this, a file costs more in a query than in pyarrow.
WIDEST_TO_SCAN = 10_000  # DuckDB hands over thousands of rows at once, however wide.
READ_ROWS, READ_BYTES = 1 << 16, 8 << 20


def scan(
    storage: Storage, format: ParquetFormat, piece: Piece, dtype: Row, gives_text: bool
) -> Iterator[TypedBatch]:
    """`gives_text` is whether the query's result has any. Only then does DuckDB spell out a dictionary."""
    with opened(storage, piece.file) as parquet:
        if not (numbers := format.row_groups(parquet, piece)):
            return
        given = format.constants(parquet, piece.file)
        scalars, wanted = _as_scalars(given, dtype), [name for name, _ in dtype.fields if name not in given]
        is_alike = scalars is not None and _is_like(format.dtype_in(parquet, piece.file), dtype, given)
        fields = format.declared.fields if format.declared else {}
        needed = [name for name in wanted if name in fields and not fields[name].optional]
        select = None
        if is_alike and wanted and _suits_duckdb(parquet, wanted):
            select = _select(piece.file.path, parquet.schema.names, given, dtype)
        for number in numbers:
            records = format.read(storage, piece, [number])
            if select and (width := _width_if_sound(parquet, number, wanted, needed, gives_text)):
                rows = range(start := parquet.starts[number], start + parquet.sizes[number])
                yield RowGroup(select, rows, width * len(rows), dtype, records)
            elif is_alike and scalars is not None:
                for batch in parquet.batches(number, wanted, READ_ROWS, READ_BYTES):
                    if any(batch.arrays[name].null_count for name in needed if name in batch.arrays):
                        raise ValueError("a field is None")  # The format's own reader says which.
                    yield _converted(parquet, batch, scalars, dtype)
            else:
                yield from (batch_of(each, dtype) for each in records)


def _suits_duckdb(parquet: ParquetFile, names: list[str]) -> bool:
    """It believes the footer's total, knows nothing of pandas, and reads the widest decimals as floats."""
    return (
        LEAST_ROWS_TO_SCAN <= parquet.rows == parquet.metadata.num_rows
        and parquet.index.keys().isdisjoint(names)
        and all(getattr(parquet.schema.field(name).type, "precision", 0) <= sql.DIGITS for name in names)
    )


def _width_if_sound(
    parquet: ParquetFile, number: int, names: list[str], needed: list[str], gives_text: bool
) -> int | None:
    """The bytes of a row, if DuckDB may read the group. It believes statistics, and checks no checksum."""
    is_sound = (
        max(parquet.widths(number, names, spelled_out=gives_text)) <= WIDEST_TO_SCAN
        and not parquet.shares_prefixes(number, names)
        and all(row_groups.others_may_trust(parquet, number, name) for name in names)
        and all(row_groups.has_no_none(parquet, number, name) for name in needed)
        and parquet.checksums_hold(number, names)
    )
    stored = sum(chunk.total_uncompressed_size for chunk in parquet.chunks(number, names))
    return CELL_BYTES * len(names) + stored // parquet.sizes[number] if is_sound else None


def _as_scalars(given: dict[str, Any], dtype: Row) -> dict[str, Any] | None:
    """None unless columns can hold them."""
    found = {}
    for name, each in dtype.fields:
        if name in given:
            batch = batch_of([given[name]], each)
            if not isinstance(batch, ColumnBatch):
                return None
            found[name] = batch.table.column(0)[0]
    return found


def _is_like(own: Row, dtype: Row, given: Collection[str]) -> bool:
    """A None that the file does not store has no type of its own, and fits any."""
    planned = dict(dtype.fields)
    return (
        tuple((name, planned.get(name) if name in given else each) for name, each in own.fields)
        == dtype.fields
    )


def _converted(parquet: ParquetFile, batch: Batch, scalars: dict[str, Any], dtype: Row) -> TypedBatch:
    def column(name: str, each: DataType) -> Any:
        if name in scalars:
            return pa.repeat(scalars[name], len(batch.rows))
        if name not in batch.arrays:
            return pa.array(parquet.values(batch, name), column_type(each))
        return _checked(batch.arrays[name].cast(column_type(each)))

    try:
        return column_batch([column(name, each) for name, each in dtype.fields], dtype)
    except pa.ArrowException, OverflowError:  # Such as an unsigned integer past 63 bits.
        names = tuple(name for name, _ in dtype.fields)
        cells = [
            [scalars[x].as_py()] * len(batch.rows) if x in scalars else parquet.values(batch, x)
            for x in names
        ]
        return batch_of(builder(dict, names)(zip(*cells, strict=True)), dtype)


def _checked(array: Any) -> Any:
    """Raises for what Arrow holds and Python does not: bytes that are no text, and years past 9999."""
    import pyarrow.compute as pc

    if array.type == ARROW_TYPES[str]:
        array.validate(full=True)
    elif array.type in (ARROW_TYPES[datetime.date], ARROW_TYPES[datetime.datetime]):
        pc.min_max(array).as_py()
    return array


def _cast_to(dtype: DataType) -> str:
    """Decimals are left as narrow as they are stored."""
    return "" if getattr(dtype, "scale", None) is not None else f"::{sql.type_name(dtype)}"


def _select(path: str, stored: list[str], given: dict[str, Any], dtype: Row) -> str | None:
    """None where DuckDB would take the path for a pattern, or two names for one."""
    names = [*stored, "file_row_number"]
    if is_url(path) or set(path) & set("*?[\\") or len(set(map(str.casefold, names))) < len(names):
        return None
    if not all(name.isprintable() and name for name in names):
        return None
    try:
        cells = [
            '"' + name.replace('"', '""') + '"' if name not in given else sql.literal(given[name])
            for name, _ in dtype.fields
        ]
        file = sql.literal(os.path.abspath(path))
    except sql.Inexact:
        return None
    columns = ", ".join(
        f"{cell}{_cast_to(each)} AS c{place}"
        for place, (cell, (_, each)) in enumerate(zip(cells, dtype.fields, strict=True))
    )
    # Statistics leave NaNs out, so DuckDB would otherwise skip rows that hold them, or take them for others.
    options = "file_row_number = true, hive_partitioning = false, can_have_nan = true"
    return f"SELECT {columns} FROM read_parquet({file}, {options})"
