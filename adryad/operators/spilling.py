"""Spill files: records set aside in scratch, by operators whose input does not fit in memory."""

from collections.abc import AsyncIterator, Callable, Iterator
from itertools import chain, islice
from typing import Any

from adryad.records.batches import BATCH_BYTES, BATCH_RECORDS, Records, cut, weigh_batch
from adryad.records.keys import deal
from adryad.runtime import event_loop
from adryad.runtime.attempt import current
from adryad.transports.spool import Spool
from adryad.udf.selectors import Selector
from adryad.wire.frames import frame_of

FAN_OUT = 16
DEEPEST_SPILL = 6
SET_SLOT_BYTES = 64  # A set's table is mostly empty, and is there twice while it grows.


class Spill:
    """A sized sequence of records on disk, which can be read many times."""

    def __init__(self, spool: Spool | None = None, batch_bytes: int = BATCH_BYTES) -> None:
        self.spool = spool or current().scratch.spool()
        self.weight = 0
        self._batch_bytes = batch_bytes
        self._count = 0
        self._tickets: list[int] = []

    def add(self, records: Records) -> None:
        for batch in cut(records, self._batch_bytes):
            self._count += len(batch)
            self.weight += weigh_batch(batch)
            self._tickets.append(self.spool.put(frame_of(batch)))

    def __len__(self) -> int:
        return self._count

    def read(self) -> Iterator[Records]:
        return (self.spool.get(ticket).decode() for ticket in self._tickets)

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self.read())

    def __getitem__(self, place: int | slice) -> Any:
        """Slow, but it lets code that was tried on small groups, which are lists, work on large ones."""
        wanted = range(self._count)[place]
        if isinstance(wanted, int):
            return next(islice(self, wanted, None))
        forwards = wanted if wanted.step > 0 else wanted[::-1]
        found = list(islice(self, forwards.start, forwards.stop, forwards.step)) if wanted else []
        return found if wanted.step > 0 else found[::-1]

    def __reversed__(self) -> Iterator[Any]:
        return chain.from_iterable(self.spool.get(each).decode()[::-1] for each in reversed(self._tickets))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)

    async def batches(self) -> AsyncIterator[Records]:
        for batch in self.read():
            await event_loop.breathe()
            yield batch


class HashedSpill:
    """Records split by key into parts that keep their order. Each depth splits by a hash of its own."""

    def __init__(self, key: Callable[[Records], Records], depth: int) -> None:
        self._key, self._salt = key, depth + 1
        self._spool = current().scratch.spool()
        self._parts = [Spill(self._spool) for _ in range(FAN_OUT)]

    def add(self, records: Records) -> None:
        for start in range(0, len(records), step := FAN_OUT * BATCH_RECORDS):  # A batch for each part.
            batch = records[start : start + step]
            for part, bucket in zip(
                self._parts, deal(batch, self._key(batch), FAN_OUT, self._salt), strict=True
            ):
                part.add(bucket)

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def parts(self) -> Iterator[Spill]:
        """The disk space is freed after the last."""
        yield from self._parts
        self._spool.close()


def count_distinct(values: Spill, depth: int = 0) -> int:
    """The number of different values. It holds a third of the memory, since its caller holds a table."""
    room = current().memory // 3
    value_bytes = values.weight // max(1, len(values)) + SET_SLOT_BYTES
    seen: set[Any] = set()
    split = None
    for batch in values.read():
        seen.update(batch)
        if len(seen) > max(2, room // value_bytes) and depth < DEEPEST_SPILL:
            split = HashedSpill(Selector(), depth) if split is None else split
            split.add(list(seen))
            seen.clear()
    if split is None:
        return len(seen)
    split.add(list(seen))
    seen.clear()
    return sum(count_distinct(part, depth + 1) for part in split.parts())


async def preceded_by(first: Records, rest: AsyncIterator[Records] | None = None) -> AsyncIterator[Records]:
    """Puts records that were read ahead back before the rest of their stream."""
    for batch in cut(first):
        yield batch
    del first
    if rest:
        async for batch in rest:
            yield batch
