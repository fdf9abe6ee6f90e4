"""Operators that route records: hash partitioning, a fork's branches, and passing them on."""

from collections.abc import AsyncIterator, Iterable
from itertools import compress
from typing import Any

from adryad.records.batches import Pacer, Records
from adryad.records.keys import deal
from adryad.runtime.context import context
from adryad.runtime.gathering import Routed
from adryad.runtime.inputs import Inputs
from adryad.udf.selectors import Selector


async def relay(inputs: Inputs) -> AsyncIterator[Records]:
    async for batch in inputs.batches():
        yield batch


async def keep_whole(inputs: Inputs) -> AsyncIterator[Records]:
    """A relay that the manager may not divide."""
    async for batch in inputs.batches():
        yield batch


def ports_by_hash(buckets: int) -> list[int]:
    """The output port for each hash, modulo the number of ports.

    A key's partition is its hash modulo their number. More of the hash picks one of its `buckets`.
    """
    ports = context().outputs
    partitions = ports // buckets
    return [code % partitions * buckets + code // partitions for code in range(ports)]


async def partition_by_hash(inputs: Inputs, *, key: Selector, buckets: int = 1) -> AsyncIterator[Routed]:
    port_of = ports_by_hash(buckets)
    async for batch in inputs.batches():
        parts = deal(batch, key(batch), len(port_of))
        yield dict(compress(zip(port_of, parts, strict=True), parts))


async def route_branches(inputs: Inputs, *, ports: list[list[int]]) -> AsyncIterator[Any]:
    """Takes (branch, records) pairs, and gives the records to the ports of those who read that branch."""
    async for batch in inputs.batches():
        for branch, records in batch:
            yield dict.fromkeys(ports[branch], records)


async def pick_branch(inputs: Inputs, *, number: int) -> AsyncIterator[Records]:
    async for branch, records in inputs:
        if branch == number:
            yield records


async def pick(inputs: Inputs, *, selector: Selector) -> AsyncIterator[Iterable[Any]]:
    pacer = Pacer()
    async for batch in inputs.batches():
        for picked in pacer.batches(selector.lazily(batch)):
            yield picked
