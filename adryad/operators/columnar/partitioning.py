"""Dealing blocks. Each row goes just where its record would, so all that a plan knows of a layout holds."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from adryad.expressions import sql
from adryad.expressions.datatypes import INT, DataType, Row
from adryad.operators.columnar.blocks import Columns, Listed, built
from adryad.operators.interpreted import partitioning, sorting
from adryad.records.batches import Block, Records
from adryad.records.keys import hashes
from adryad.runtime.context import context
from adryad.runtime.gathering import Routed
from adryad.runtime.inputs import Inputs
from adryad.udf.ordering import Order
from adryad.udf.selectors import Selector

_MODULUS = (1 << 61) - 1
# CPython's, for the hash of a tuple.
_PRIME_1, _PRIME_2, _PRIME_5 = 11400714785074694791, 14029467366897019727, 2870177450012600261


def _key_columns(block: Block, dtype: DataType, key: Selector) -> tuple[DataType, list[Any]] | None:
    """If the key is only picked from the record."""
    if isinstance(block, Columns):
        try:
            value = sql.value_of(key.term, sql.in_columns(dtype, sql.column_names()))
            return value.dtype, [block.table[each.sql] for each in value.leaves()]
        except sql.Inexact, KeyError:
            pass
    return None


def _keys(block: Block, dtype: DataType, key: Selector) -> Records:
    if found := _key_columns(block, dtype, key):
        return built(found[0], iter(found[1]))
    return [each for records in block.records(dtype) for each in key(records)]


def _tuple_hashes(parts: list[Any]) -> Any:
    state = np.full(len(parts[0]), _PRIME_5, np.uint64)
    for part in parts:
        state += part.view(np.uint64) * np.uint64(_PRIME_2)
        state = (state << np.uint64(31) | state >> np.uint64(33)) * np.uint64(_PRIME_1)
    state = (state + np.uint64(len(parts) ^ _PRIME_5 ^ 3527539)).view(np.int64)
    return np.where(state == -1, 1546275796, state)


def _hashes(block: Block, dtype: DataType, key: Selector) -> Any:
    """As `records.keys.hashes`. Small integers, which are their own hash, need no Python objects."""
    key_dtype, columns = _key_columns(block, dtype, key) or (None, [])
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
    return np.fromiter(hashes(_keys(block, dtype, key)), np.int64, len(block))


def _dealt(block: Block, ports: Any) -> Routed:
    order = np.argsort(ports.astype(np.uint16 if context().outputs < 1 << 16 else np.int64), kind="stable")
    counts = np.bincount(ports)
    spans = [
        (port, int(end - counts[port]), int(end))
        for port, end in enumerate(np.cumsum(counts))
        if counts[port]
    ]
    if isinstance(block, Listed):
        return {port: [Listed([block.rows[n] for n in order[start:end]])] for port, start, end in spans}
    assert isinstance(block, Columns)
    # `pa.array` would import pandas.
    table = block.table.take(pa.Array.from_buffers(pa.int64(), len(order), [None, pa.py_buffer(order)]))
    return {port: [Columns(table[start:end])] for port, start, end in spans}


async def partition_by_hash(
    inputs: Inputs, *, dtype: DataType, key: Selector, buckets: int
) -> AsyncIterator[Routed]:
    port_of = np.array(partitioning.ports_by_hash(buckets))
    async for block in inputs:
        yield _dealt(block, port_of[_hashes(block, dtype, key) % len(port_of)])


async def partition_by_range(
    inputs: Inputs, *, dtype: DataType, order: Order, bounds: Any
) -> AsyncIterator[Routed]:
    data, *chosen = inputs.sides()
    places_of = await sorting.ranges_of(chosen, order, bounds)
    of_keys = replace(order, selector=Selector.of(tuple(range(len(order.turned))) or None))
    async for block in data:
        places = np.array(places_of(of_keys(_keys(block, dtype, order.selector))))
        yield _dealt(block, context().outputs - 1 - places if order.reverse else places)


@dataclass
class _Indexed:
    block: Block
    dtype: DataType

    def __len__(self) -> int:
        return len(self.block)

    def __getitem__(self, place: int) -> Any:
        if isinstance(self.block, Listed):
            return self.block.rows[place]
        assert isinstance(self.block, Columns)
        columns: Iterator[Any] = iter(self.block.table[place : place + 1].columns)
        return built(self.dtype, columns)[0]


async def sample_keys(inputs: Inputs, *, dtype: DataType, **arguments: Any) -> AsyncIterator[Records]:
    """The blocks go on through branch 0."""
    async for ((branch, made),) in sorting.sampled(
        (_Indexed(each, dtype) async for each in inputs), **arguments
    ):
        yield [(branch, made if branch else [made.block])]
