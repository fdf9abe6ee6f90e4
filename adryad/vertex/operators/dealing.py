"""Operators that only move records."""

from collections.abc import AsyncIterator, Iterable
from typing import Any

from adryad.records.batches import Pacer, Records
from adryad.records.keys import deal
from adryad.records.selectors import Selector
from adryad.vertex.attempt import context
from adryad.vertex.gathering import Routed
from adryad.vertex.inputs import Inputs


async def relay(inputs: Inputs) -> AsyncIterator[Records]:
    async for batch in inputs.batches():
        yield batch


async def deal_by_hash(inputs: Inputs, *, key: Selector) -> AsyncIterator[Routed]:
    ports = context().outputs
    async for batch in inputs.batches():
        yield dict(enumerate(deal(batch, key(batch), ports)))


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
