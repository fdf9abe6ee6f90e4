"""Hash and range partitioning of typed batches. Each row goes where its plain record would."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from adryad.expressions import sql
from adryad.expressions.datatypes import INT, DataType, Row
from adryad.operators.columnar.batches import ColumnBatch, RowBatch, values_of
from adryad.operators.interpreted import partitioning, sorting
from adryad.records.batches import Records, TypedBatch
from adryad.records.keys import hashes
from adryad.runtime.context import context
from adryad.runtime.gathering import Routed
from adryad.runtime.inputs import Inputs
from adryad.udf.ordering import Order
from adryad.udf.selectors import Selector

_MODULUS = (1 << 61) - 1
# CPython's, for the hash of a tuple.
_PRIME_1, _PRIME_2, _PRIME_5 = 11400714785074694791, 14029467366897019727, 2870177450012600261


def _key_columns(batch: TypedBatch, key: Selector) -> tuple[DataType, list[Any]] | None:
    """The key's type and columns, if it is only picked from the record."""
    if isinstance(batch, ColumnBatch):
        try:
            value = sql.value_of(key.term, sql.in_columns(batch.dtype, sql.column_names()))
            return value.dtype, [batch.table[each.sql] for each in value.leaves()]
        except sql.Inexact, KeyError:
            pass
    return None


def _keys(batch: TypedBatch, key: Selector) -> Records:
    if found := _key_columns(batch, key):
        return values_of(found[0], iter(found[1]))
    return [each for records in batch.records() for each in key(records)]


def _tuple_hashes(parts: list[Any]) -> Any:
    state = np.full(len(parts[0]), _PRIME_5, np.uint64)
    for part in parts:
        state += part.view(np.uint64) * np.uint64(_PRIME_2)
        state = (state << np.uint64(31) | state >> np.uint64(33)) * np.uint64(_PRIME_1)
    state = (state + np.uint64(len(parts) ^ _PRIME_5 ^ 3527539)).view(np.int64)
    return np.where(state == -1, 1546275796, state)


def _hashes(batch: TypedBatch, key: Selector) -> Any:
    """As `records.keys.hashes`. Small integers, which are their own hash, need no Python objects."""
    key_dtype, columns = _key_columns(batch, key) or (None, [])
    is_tuple = (
        isinstance(key_dtype, Row) and key_dtype.form == "tuple" and {k for _, k in key_dtype.fields} == {INT}
    )
    if (key_dtype == INT or is_tuple) and not any(
        each.null_count or each.type != pa.int64() for each in columns
    ):
        arrays = [each.combine_chunks() for each in columns]
        parts = [np.frombuffer(each.buffers()[1], np.int64, len(each), 8 * each.offset) for each in arrays]
        if all(each.min() > -_MODULUS and each.max() < _MODULUS for each in parts):
            parts = [each - (each == -1) for each in parts]
            return _tuple_hashes([_tuple_hashes(parts)] if is_tuple else parts)
    return np.fromiter(hashes(_keys(batch, key)), np.int64, len(batch))


def _routed(batch: TypedBatch, ports: Any) -> Routed:
    order = np.argsort(ports.astype(np.uint16 if context().outputs < 1 << 16 else np.int64), kind="stable")
    counts = np.bincount(ports)
    spans = [
        (port, int(end - counts[port]), int(end))
        for port, end in enumerate(np.cumsum(counts))
        if counts[port]
    ]
    if isinstance(batch, RowBatch):
        rows = [batch.rows[n] for n in order]
        return {port: [RowBatch(rows[start:end], batch.dtype)] for port, start, end in spans}
    assert isinstance(batch, ColumnBatch)
    # `pa.array` would import pandas.
    table = batch.table.take(pa.Array.from_buffers(pa.int64(), len(order), [None, pa.py_buffer(order)]))
    return {port: [ColumnBatch(table[start:end], batch.dtype)] for port, start, end in spans}


async def partition_by_hash(inputs: Inputs, *, key: Selector, buckets: int) -> AsyncIterator[Routed]:
    port_of = np.array(partitioning.ports_by_hash(buckets))
    async for batch in inputs:
        yield _routed(batch, port_of[_hashes(batch, key) % len(port_of)])


async def partition_by_range(inputs: Inputs, *, order: Order, bounds: Any) -> AsyncIterator[Routed]:
    data, *chosen = inputs.sides()
    places_of = await sorting.ranges_of(chosen, order, bounds)
    of_keys = replace(order, selector=Selector.of(tuple(range(len(order.turned))) or None))
    async for batch in data:
        places = np.array(places_of(of_keys(_keys(batch, order.selector))))
        yield _routed(batch, context().outputs - 1 - places if order.reverse else places)


@dataclass
class _Indexed:
    """A batch as a sequence, which makes records only of the rows that a sample picks."""

    batch: TypedBatch

    def __len__(self) -> int:
        return len(self.batch)

    def __getitem__(self, place: int) -> Any:
        if isinstance(self.batch, RowBatch):
            return self.batch.rows[place]
        assert isinstance(self.batch, ColumnBatch)
        columns: Iterator[Any] = iter(self.batch.table[place : place + 1].columns)
        return values_of(self.batch.dtype, columns)[0]


async def sample_keys(inputs: Inputs, **arguments: Any) -> AsyncIterator[Records]:
    """The batches go on through branch 0."""
    async for ((branch, made),) in sorting.sampled((_Indexed(each) async for each in inputs), **arguments):
        yield [(branch, made if branch else [made.batch])]
