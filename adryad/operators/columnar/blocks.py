"""Rows as Arrow columns, one for each leaf of their data type, and the way to and from records."""

import datetime
import pickle
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from operator import itemgetter
from typing import Any

import pyarrow as pa

from adryad.expressions.datatypes import BOOL, DataType, Many, Row, Scalar
from adryad.expressions.sql import DIGITS, has_more_than_a_column_holds
from adryad.records.batches import BATCH_BYTES, BATCH_RECORDS, Block, Records, cut
from adryad.records.builders import builder
from adryad.runtime.inputs import Inputs

TYPES = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    datetime.date: pa.date32(),
    datetime.datetime: pa.timestamp("us"),
}


@dataclass
class Listed(Block):
    """Records that columns cannot hold, such as integers past 64 bits."""

    rows: Records

    def __len__(self) -> int:
        return len(self.rows)

    def records(self, dtype: DataType) -> Iterator[Records]:
        return cut(self.rows)


class Columns(Block):
    def __init__(self, table: Any) -> None:
        self.table = table

    def __len__(self) -> int:
        return len(self.table)

    @property
    def nbytes(self) -> int:
        return int(self.table.nbytes)

    def __reduce__(self) -> tuple[Any, ...]:
        sink = pa.BufferOutputStream()  # Arrow's own pickle of a slice holds all that it was cut from.
        with pa.ipc.new_stream(sink, self.table.schema) as stream:
            stream.write(self.table)
        return _restored, (pickle.PickleBuffer(sink.getvalue()),)

    def records(self, dtype: DataType) -> Iterator[Records]:
        size = max(1, min(BATCH_RECORDS, BATCH_BYTES * len(self) // max(1, self.nbytes)))
        for batch in self.table.to_batches(size):
            yield built(dtype, iter(batch.columns))


def _restored(stream: Any) -> Columns:
    return Columns(pa.ipc.open_stream(pa.py_buffer(stream)).read_all())


def in_order(arrays: list[Any]) -> Columns:
    return Columns(pa.Table.from_arrays(arrays, [f"c{place}" for place in range(len(arrays))]))


def built(dtype: DataType, columns: Iterator[Any]) -> Records:
    """The values of this data type, whose leaves are the next of these columns."""
    if not isinstance(dtype, Row):
        values: Records = next(columns).to_pylist()
        return list(map(set, values)) if isinstance(dtype, Many) and dtype.type is set else values
    present = built(BOOL, columns) if dtype.optional else None
    names, parts = zip(*dtype.fields, strict=True)
    rows = zip(*[built(each, columns) for each in parts], strict=True)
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


def block_of(records: Records, dtype: DataType) -> Block:
    """Columns, if they would give back just these records."""
    try:
        return in_order(list(_arrays(records, dtype)))
    except TypeError, ValueError, OverflowError, pa.ArrowException:
        return Listed(records)


def _arrays(values: Records, dtype: DataType) -> Iterator[Any]:
    assert dtype
    there = [each for each in values if each is not None]
    if not isinstance(dtype, Row):
        if isinstance(dtype, Many):
            _require(set(map(type, there)) <= {dtype.type})
            yield pa.array(values, pa.list_(_type_of([item for each in there for item in each], dtype.of)))
        else:
            yield pa.array(values, _type_of(there, dtype))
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


def _type_of(values: Iterable[Any], dtype: Scalar) -> Any:
    there = [each for each in values if each is not None]
    _require(set(map(type, there)) <= {dtype.type})
    if dtype.type in (Decimal, datetime.datetime):
        _require(not any(map(has_more_than_a_column_holds, there)))
    if dtype.type is not Decimal:
        return TYPES[dtype.type]
    _require({each.as_tuple().exponent for each in there} <= {-(dtype.scale or 0)})
    return pa.decimal128(DIGITS, dtype.scale)


def _require(condition: bool) -> None:
    if not condition:
        raise TypeError


async def to_records(inputs: Inputs, *, dtype: DataType) -> AsyncIterator[Records]:
    async for block in inputs:
        for records in block.records(dtype):
            yield records
