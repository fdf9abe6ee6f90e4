"""Typed batches of rows and of Arrow columns, and the exact conversions between records and columns.

There is a column for each leaf of the data type, named c0, c1 and so on.
"""

import datetime
import pickle
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from operator import countOf, itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from adryad.expressions.datatypes import BOOL, FLOAT, INT, STR, DataType, Many, Row, Scalar
from adryad.expressions.sql import DIGITS, has_more_than_a_column_holds
from adryad.records.arrow_datatypes import to_arrow
from adryad.records.batches import BATCH_BYTES, BATCH_RECORDS, Records, TypedBatch, cut
from adryad.records.builders import builder

COLUMN_BATCH_ROWS, COLUMN_BATCH_BYTES = 1 << 17, 8 << 20


@dataclass
class RowBatch(TypedBatch):
    """Records that columns of their type cannot hold, such as integers past 64 bits."""

    rows: Records
    dtype: DataType

    def __len__(self) -> int:
        return len(self.rows)

    def records(self) -> Iterator[Records]:
        return cut(self.rows)


@dataclass(eq=False)
class ColumnBatch(TypedBatch):
    """Records as an Arrow table."""

    table: Any
    dtype: DataType

    def __len__(self) -> int:
        return len(self.table)

    @property
    def nbytes(self) -> int:
        return int(self.table.nbytes)

    def __reduce__(self) -> tuple[Any, ...]:
        sink = pa.BufferOutputStream()  # Arrow's own pickle of a slice holds all that it was cut from.
        with pa.ipc.new_stream(sink, self.table.schema) as stream:
            stream.write(self.table)
        return _restored, (pickle.PickleBuffer(sink.getvalue()), self.dtype)

    def records(self) -> Iterator[Records]:
        size = max(1, min(BATCH_RECORDS, BATCH_BYTES * len(self) // max(1, self.nbytes)))
        for batch in self.table.to_batches(size):
            yield values_of(self.dtype, iter(batch.columns))


def _restored(stream: Any, dtype: DataType) -> ColumnBatch:
    return ColumnBatch(pa.ipc.open_stream(pa.py_buffer(stream)).read_all(), dtype)


def column_batch(arrays: list[Any], dtype: DataType) -> ColumnBatch:
    return ColumnBatch(pa.Table.from_arrays(arrays, [f"c{place}" for place in range(len(arrays))]), dtype)


def concatenated(pieces: list[list[Any]], dtype: DataType) -> ColumnBatch:
    """One batch of several results of `arrays_of`, which are not copied."""
    return column_batch([pa.chunked_array(each) for each in zip(*pieces, strict=True)], dtype)


def values_of(dtype: DataType, columns: Iterator[Any]) -> Records:
    """The values of this data type, whose leaves are the next of these columns."""
    if not isinstance(dtype, Row):
        values: Records = next(columns).to_pylist()
        return list(map(set, values)) if isinstance(dtype, Many) and dtype.type is set else values
    present = values_of(BOOL, columns) if dtype.optional else None
    names, parts = zip(*dtype.fields, strict=True)
    rows = zip(*[values_of(each, columns) for each in parts], strict=True)
    made = (
        builder(dict, names)(rows)
        if dtype.form == "dict"
        else list(map(list, rows) if dtype.form == "list" else rows)
    )
    return (
        made
        if present is None
        else [row if there else None for row, there in zip(made, present, strict=True)]
    )


def batch_of(records: Records, dtype: DataType) -> ColumnBatch | RowBatch:
    """Columns, if they would give back just these records."""
    arrays = arrays_of(records, dtype)
    return column_batch(arrays, dtype) if arrays else RowBatch(records, dtype)


def arrays_of(records: Records, dtype: DataType) -> list[Any] | None:
    """An array for each leaf, or None if some record does not fit the type."""
    try:
        return list(_arrays(records, dtype))
    except TypeError, ValueError, OverflowError, pa.ArrowException:
        return None


def _plain_array(values: Records, exactly: type) -> Any:
    """Text or numbers with no None, else None. `pa.array` is slower, and imports pandas."""
    if countOf(map(type, values), exactly) < len(values):
        return None
    if exactly is not str:
        code, arrow_type = ("q", pa.int64()) if exactly is int else ("d", pa.float64())
        return pa.Array.from_buffers(arrow_type, len(values), [None, pa.py_buffer(array(code, values))])
    marked = "\0".join(values).encode()
    marks = np.flatnonzero(np.frombuffer(marked, np.uint8) == 0)
    if len(marks) != len(values) - 1 or len(marked) >> 31:  # Arrow's offsets have 32 bits.
        return None
    offsets = np.zeros(len(values) + 1, np.int32)
    offsets[1:-1], offsets[-1] = marks - np.arange(len(marks)), len(marked) - len(marks)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(marked.translate(None, b"\0"))]
    return pa.Array.from_buffers(pa.string(), len(values), buffers)


def _arrays(values: Records, dtype: DataType) -> Iterator[Any]:
    assert dtype
    if (
        isinstance(dtype, Scalar)
        and dtype in (STR, INT, FLOAT)
        and (plain := _plain_array(values, dtype.type))
    ):
        yield plain
        return
    there = [each for each in values if each is not None]
    if not isinstance(dtype, Row):
        if isinstance(dtype, Many):
            _require(set(map(type, there)) <= {dtype.type})
            _require_fit([item for each in there for item in each], dtype.of)
        else:
            _require_fit(there, dtype)
        yield pa.array(values, column_type(dtype))
        return
    names = [name for name, _ in dtype.fields]
    _require({type(each).__name__ for each in there} <= {dtype.form})
    _require(all(list(each) == names if dtype.form == "dict" else len(each) == len(names) for each in there))
    _require(dtype.optional or len(there) == len(values))
    if dtype.optional:
        yield pa.array([each is not None for each in values])
    for name, part in dtype.fields:
        picked = (
            [each and each[name] for each in values]
            if dtype.optional
            else list(map(itemgetter(name), values))
        )
        yield from _arrays(picked, part)


def column_type(dtype: DataType) -> Any:
    """The Arrow type of a leaf's column."""
    return to_arrow(dtype, digits=DIGITS)


def _require_fit(values: Iterable[Any], dtype: DataType) -> None:
    assert isinstance(dtype, Scalar)
    there = [each for each in values if each is not None]
    _require(set(map(type, there)) <= {dtype.type})
    if dtype.type in (Decimal, datetime.datetime):
        _require(not any(map(has_more_than_a_column_holds, there)))
    if dtype.type is Decimal:
        _require({each.as_tuple().exponent for each in there} <= {-(dtype.scale or 0)})


def _require(condition: bool) -> None:
    if not condition:
        raise TypeError
