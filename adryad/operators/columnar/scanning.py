"""Scans files into typed batches. Unusual input goes through the format's own reader, which defines it."""

import csv
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa

from adryad.errors import DataError
from adryad.expressions import sql
from adryad.expressions.datatypes import STR, DataType, Many, Row
from adryad.operators.columnar.batches import batch_of, column_batch
from adryad.operators.io import file_reading
from adryad.records.batches import TypedBatch
from adryad.runtime.attempt import current
from adryad.storage.filesystems.access import Storage
from adryad.storage.formats.interface import unpacked
from adryad.storage.splits import Piece


async def scan_files(
    dtype: DataType, result: DataType, *, storage: Storage, format: Any, item: list[Piece], **_: Any
) -> AsyncIterator[TypedBatch]:
    scan: Any = {"read_text": _text, "read_csv": _csv, "read_parquet": partial(_parquet, result=result)}[
        format.name
    ]
    async for pieces in file_reading.own_share(item, format):
        for piece in pieces:
            try:
                for batch in unpacked(storage, format, lambda on, each: scan(on, format, each, dtype), piece):
                    current().metrics.records_read += len(batch)
                    if batch:
                        yield batch
            except ValueError, OSError, DataError, csv.Error:
                # The format's own reader raises an error that says where, and what to do.
                for _records in file_reading.batches(storage, format, [piece]):
                    pass
                raise


def _text(storage: Storage, format: Any, piece: Piece, dtype: DataType) -> Iterator[TypedBatch]:
    import pyarrow.compute as pc  # A scan of Parquet does without it.

    for passage in format.read_passages(storage, piece):
        try:
            data = passage.encode()
        except UnicodeError:
            yield batch_of(passage.removesuffix("\n").split("\n"), dtype)
            continue
        ends = (0).to_bytes(4, "little") + (len(data) - data.endswith(b"\n")).to_bytes(4, "little")
        whole = pa.Array.from_buffers(pa.string(), 1, [None, pa.py_buffer(ends), pa.py_buffer(data)])
        yield column_batch([pc.split_pattern(whole, "\n").values], dtype)


def _csv(storage: Storage, format: Any, piece: Piece, dtype: Row) -> Iterator[TypedBatch]:
    from adryad.operators.columnar.plain_csv import parsed

    for passage, layout, converter in format.read_passages(storage, piece):
        arrays = None
        with suppress(pa.ArrowException, UnicodeError):
            arrays = parsed(passage, layout, converter, dtype)
        yield column_batch(arrays, dtype) if arrays else batch_of(converter.of_text(passage), dtype)


def _parquet(
    storage: Storage, format: Any, piece: Piece, dtype: Row, result: DataType
) -> Iterator[TypedBatch]:
    from adryad.operators.columnar import parquet_scans

    leaves = sql.in_columns(result, sql.column_names()).leaves()
    gives_text = any(each.dtype == STR or isinstance(each.dtype, Many) for each in leaves)
    return parquet_scans.scan(storage, format, piece, dtype, gives_text)
