"""Sort operators: external merge sort of a partition, top-k, and range partitioning by samples."""

import random
from bisect import bisect_right
from collections.abc import AsyncIterator, Callable
from itertools import accumulate, repeat
from operator import itemgetter
from typing import Any

from adryad.operators.aggregators.selecting import Top
from adryad.operators.spilling import Spill, preceded_by
from adryad.records.batches import Records, cut, weigh_batch
from adryad.runtime.attempt import current, local
from adryad.runtime.context import context
from adryad.runtime.gathering import Routed
from adryad.runtime.inputs import Inputs
from adryad.runtime.memory import holds_records
from adryad.runtime.merging import merge_sorted
from adryad.runtime.side_outputs import SideOutputs
from adryad.udf.ordering import Order, comparing, orderable, sort_by
from adryad.udf.selectors import Selector

FAN_IN = 48
SORT_BYTES_PER_RECORD = 24  # list.sort's own arrays.


async def sorted_batches(batches: AsyncIterator[Records], order: Order) -> AsyncIterator[Records]:
    memory = current().memory
    runs: list[Spill] = []
    records: Records = []
    keys: Records = []
    weight = 0

    def new_run() -> Spill:
        return Spill(runs[0].spool if runs else None, min(memory // (4 * FAN_IN), 1 << 20))

    def spill() -> None:
        sort_by(records, keys, order.reverse)
        keys.clear()
        runs.append(new_run())
        runs[-1].add(records)
        records.clear()

    async for batch in batches:
        batch_keys = order(batch)
        records += batch
        keys += batch_keys
        weight += weigh_batch(batch) + SORT_BYTES_PER_RECORD * len(batch)
        weight += 0 if batch_keys is batch else weigh_batch(batch_keys)
        if weight > memory:
            spill()
            weight = 0
    if not runs:
        sort_by(records, keys, order.reverse)
        keys.clear()
        for batch in cut(records):
            yield batch
        return
    spill()
    while len(runs) > FAN_IN:
        longer = []
        for first in range(0, len(runs), FAN_IN):
            longer.append(new_run())
            async for batch in merge_sorted([run.batches() for run in runs[first : first + FAN_IN]], order):
                longer[-1].add(batch)
        runs = longer
    async for batch in merge_sorted([run.batches() for run in runs], order):
        yield batch
    runs[0].spool.close()


@holds_records
async def sort_partition(inputs: Inputs, *, order: Order) -> AsyncIterator[Records]:
    async for batch in sorted_batches(inputs.batches(), order):
        yield batch


@holds_records
async def keep_best(inputs: Inputs, *, order: Order, count: int) -> AsyncIterator[Records]:
    """Top-k: the first `count` records of the partition in this order."""
    top, batches, memory = Top.of(Selector(), count, order), inputs.batches(), current().memory
    state = top.start()
    async for batch in batches:
        state = top.add_all(state, batch)
        if weigh_batch(state) > memory // 2:  # Even the best are too many to hold.
            rest = sorted_batches(preceded_by([record for _, record in state], batches), order)
            state.clear()
            async for best in rest:
                yield best[:count]
                if (count := count - len(best)) <= 0:
                    return
    for batch in cut(top.finish([state])[0]):
        yield batch


async def sample_keys(inputs: Inputs, **arguments: Any) -> AsyncIterator[Records]:
    async for batch in sampled(inputs.batches(), **arguments):
        yield batch


async def sampled(batches: AsyncIterator[Any], order: Order, size: int, tee: bool) -> AsyncIterator[Records]:
    """Yields from `size` to twice that many (key, weight), where a weight is the records that it stands for.

    With `tee` they go to branch 1, and the records themselves to branch 0.
    """
    chance = random.Random(context().index)
    keys: Records = []
    stride = skip = 1
    async for batch in batches:
        while len(keys) + len(batch) // stride > 2 * size:
            keys, stride = chance.sample(keys, len(keys) // 2), stride * 2
        # One record from each stride, at a random place, so that no period in the data can fool it.
        places = range(skip - 1, len(batch), stride)
        if places:
            keys += order([batch[(place + chance.randrange(stride)) % len(batch)] for place in places])
        skip = (skip - 1 - len(batch)) % stride + 1
        if tee:
            yield [(0, batch)]
    weighted = list(zip(keys, repeat(stride)))
    yield [(1, weighted)] if tee else weighted


async def choose_bounds(inputs: Inputs, *, count: int) -> AsyncIterator[Records]:
    """Yields ascending keys that cut the sampled records into `count` parts of equal weight."""
    samples = [sample async for batch in inputs.batches() for sample in batch]
    sort_by(samples, list(map(itemgetter(0), samples)))
    if below := list(accumulate(map(itemgetter(1), samples))):
        yield [samples[bisect_right(below, below[-1] * part // count)][0] for part in range(1, count)]


async def ranges_of(chosen: list[Inputs], order: Order, bounds: Any) -> Callable[[Records], list[int]]:
    """A function from keys to their places among the ascending ranges. A bound goes with those above it.

    A key that the samples made several bounds gets a port to itself, which can then be read in pieces.
    """
    edges = [bound async for bound in chosen[0]] if chosen else orderable(list(bounds))
    ports = context().outputs
    heavy = [
        port
        for port in range(1, len(edges))
        if chosen
        and not edges[port - 1] < edges[port]
        and (port + 1 == len(edges) or edges[port] < edges[port + 1])
    ]
    above = {port + 1 for port in heavy}
    local(SideOutputs).uniform_ports = tuple([ports - 1 - port if order.reverse else port for port in heavy])

    def places_of(keys: Records) -> list[int]:
        with comparing(keys, edges):
            places = list(map(bisect_right, repeat(edges), keys))
            if not heavy:
                return places
            return [
                place - 1 if place in above and not edges[place - 1] < key else place
                for place, key in zip(places, keys, strict=True)
            ]

    return places_of


async def partition_by_range(inputs: Inputs, *, order: Order, bounds: Any) -> AsyncIterator[Routed]:
    """Route records by ranges of their key. Without `bounds`, those are the second input."""
    data, *chosen = inputs.sides()
    places_of, ports = await ranges_of(chosen, order, bounds), context().outputs
    async for batch in data.batches():
        buckets: list[Records] = [[] for _ in range(ports)]
        for record, port in zip(batch, places_of(order(batch)), strict=True):
            buckets[port].append(record)
        yield dict(enumerate(reversed(buckets) if order.reverse else buckets))
