"""Operators that go by a record's position: `skip`, `enumerate`, `zip`, `sample` and the like.

Their input is broadcast and stored, so each vertex knows how many records every partition has, and can read
just the span of positions that is its share.
"""

import random
from collections.abc import AsyncIterator, Callable
from itertools import compress, islice
from typing import Any

from adryad.records.batches import Pacer, Records
from adryad.runtime import event_loop
from adryad.runtime.channels import StoredChannel, read_frames
from adryad.runtime.context import context
from adryad.runtime.inputs import Inputs

SAMPLE_BLOCK = 4096  # Positions that draw from one generator.
REVERSE_BYTES = 4 << 20


class _Stored:
    """A stored input, which can be read by a range of positions."""

    def __init__(self, inputs: Inputs) -> None:
        self._parts = [channel.part for channel in inputs.channels if isinstance(channel, StoredChannel)]
        self.count = sum(part.records for part in self._parts)
        self.size = sum(part.size for part in self._parts)

    async def read(self, span: range) -> AsyncIterator[Records]:
        start, stop = span.start, span.stop  # From the start of the part in hand.
        for part in self._parts:
            if max(start, 0) < min(stop, part.records):
                async for position, frame in read_frames(part, 0, max(start, 0)):
                    await event_loop.breathe()
                    if batch := frame.decode()[max(start - position, 0) : stop - position]:
                        yield batch
                    if position + frame.records >= stop:
                        return
            start, stop = start - part.records, stop - part.records


def _share(whole: range) -> range:
    """The part of these positions that is this vertex's."""
    where = context()
    return whole[len(whole) * where.index // where.count : len(whole) * (where.index + 1) // where.count]


async def between(inputs: Inputs, *, start: int, stop: int | None) -> AsyncIterator[Records]:
    stored = _Stored(inputs)
    async for batch in stored.read(_share(range(stored.count)[start:stop])):
        yield batch


async def number(inputs: Inputs, *, start: int) -> AsyncIterator[Records]:
    """The operator behind `enumerate`."""
    stored = _Stored(inputs)
    span = _share(range(stored.count))
    position = start + span.start
    async for batch in stored.read(span):
        yield list(enumerate(batch, position))
        position += len(batch)


async def backwards(inputs: Inputs) -> AsyncIterator[Records]:
    stored = _Stored(inputs)
    span = _share(range(stored.count)[::-1])
    step = max(1, REVERSE_BYTES * stored.count // (stored.size + 8 * stored.count + 1))
    while span:
        batches = [batch async for batch in stored.read(range(span[:step][-1], span[0] + 1))]
        while batches:
            yield batches.pop()[::-1]
        span = span[step:]


async def slide(inputs: Inputs, *, size: int) -> AsyncIterator[Records]:
    """The sliding windows of `size` records."""
    stored, pacer = _Stored(inputs), Pacer()
    if starts := _share(range(stored.count - size + 1)):
        held: Records = []
        async for batch in stored.read(range(starts.start, starts.stop + size - 1)):
            held += batch
            whole = max(0, len(held) - size + 1)
            for windows in pacer.batches(tuple(held[first : first + size]) for first in range(whole)):
                yield windows
            del held[:whole]


async def pair_up(inputs: Inputs) -> AsyncIterator[Records]:
    """The operator behind `zip`."""
    left, right = map(_Stored, inputs.sides())
    span = _share(range(min(left.count, right.count)))
    rights: Records = []
    more_rights = right.read(span)
    async for lefts in left.read(span):
        while lefts:
            rights = rights or await anext(more_rights)
            yield list(zip(lefts, rights, strict=False))
            lefts, rights = lefts[len(rights) :], rights[len(lefts) :]


async def sample_by_position(inputs: Inputs, *, fraction: float, seed: Any) -> AsyncIterator[Records]:
    """A seeded sample. Each position has its own draw, so the partitions make no difference."""
    stored = _Stored(inputs)
    span = _share(range(stored.count))
    blocks = range(span.start // SAMPLE_BLOCK, span.stop // SAMPLE_BLOCK + 1)
    generators = (random.Random(f"{seed!r}/{block}").random for block in blocks)
    draws = (draw() < fraction for draw in generators for _ in range(SAMPLE_BLOCK))
    chosen = islice(draws, span.start % SAMPLE_BLOCK, None)
    async for batch in stored.read(span):
        yield list(compress(batch, chosen))


async def sample_afresh(inputs: Inputs, *, fraction: float) -> AsyncIterator[Records]:
    draw = random.Random().random
    async for batch in inputs.batches():
        yield [record for record in batch if draw() < fraction]


async def _count_passing(batches: AsyncIterator[Records], test: Callable[[Any], Any]) -> int:
    passed = 0
    async for batch in batches:
        for record in batch:
            if not test(record):
                return passed
            passed += 1
    return passed


async def scan_while(
    inputs: Inputs, *, test: Callable[[Any], Any], keep_rest: bool, is_only: bool
) -> AsyncIterator[Records]:
    """The first pass of `take_while` and `skip_while`.

    Branch 0 gets the records, and branch 1 how many at the start passed, and how the scan ended.
    """
    passed, outcome = 0, "passed"
    async for batch in inputs.batches():
        if outcome == "passed":
            try:
                for record in batch:
                    if not test(record):
                        outcome = "stopped"
                        break
                    passed += 1
            except Exception:
                if is_only:
                    raise
                outcome = "raised"  # That matters only if no earlier partition stops.
        yield [(0, batch)]
        if outcome == "stopped" and not keep_rest:
            break
    yield [(1, [(passed, outcome)])]


async def cut_where_scan_stopped(
    inputs: Inputs, *, test: Callable[[Any], Any], keep_rest: bool
) -> AsyncIterator[Records]:
    """The second pass: the records before the first that failed the test, or those from it on."""
    records, scans = inputs.sides()
    stored, cut = _Stored(records), 0
    async for passed, outcome in scans:
        cut += passed
        if outcome == "raised":
            cut += await _count_passing(stored.read(range(cut, stored.count)), test)
        if outcome != "passed":
            break
    async for batch in stored.read(_share(range(cut, stored.count) if keep_rest else range(cut))):
        yield batch
