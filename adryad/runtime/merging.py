"""A stable merge of sorted runs that works on whole batches, so that `list.sort` does the comparing."""

from collections.abc import AsyncIterator, Sequence

from adryad.records.batches import Records, cut, weigh_batch
from adryad.udf.ordering import Order, check_sorted, comparing, count_before, sort_by

_MANY_RUNS = 16
_SMALL_BYTES = 32 << 10


class Run:
    """The part of a sorted stream that is in memory, with its keys."""

    def __init__(self, batches: AsyncIterator[Records], order: Order, name: str = "") -> None:
        """A run with a `name` is checked for order."""
        self.records: Records = []
        self.keys: Records = []
        self.ended = False
        self._batches, self._order, self._name = batches, order, name
        self._low_water = 0
        self._last_key: Records = []

    async def top_up(self) -> None:
        # Keeping every run well filled lets each round take a good share of all that is held.
        if not self.ended and len(self.records) <= self._low_water:
            await self.extend()

    async def hold_at_least(self, count: int) -> None:
        """Unless that takes more than a little memory."""
        while not self.ended and len(self.records) < count and weigh_batch(self.records) < _SMALL_BYTES:
            await self.extend()

    async def extend(self) -> None:
        batch = await anext(self._batches, None)
        if batch is None:
            self.ended = True
            return
        keys = self._order(batch)
        if self._name:
            check_sorted(self._last_key + keys, self._order.reverse, self._name)
        self._last_key = keys[-1:]
        self._low_water = len(batch) // 2
        self.records += batch
        self.keys += keys

    def take(self, count: int) -> tuple[Records, Records]:
        taken = self.records[:count], self.keys[:count]
        del self.records[:count], self.keys[:count]
        return taken


async def merge_sorted(
    streams: Sequence[AsyncIterator[Records]], order: Order, *, check: bool = False
) -> AsyncIterator[Records]:
    """Holds up to a batch and a half of each stream. Equal keys keep the order of the streams."""
    reverse = order.reverse
    runs = [Run(each, order, f"input {port}" if check else "") for port, each in enumerate(streams)]
    while runs:
        for run in runs:
            await run.top_up()
            if len(runs) > _MANY_RUNS:  # A round visits every run, which is too dear for a few records.
                await run.hold_at_least(len(runs))
        runs = [run for run in runs if run.records]
        # What is yet to come cannot precede the last key held of the run that is furthest behind.
        lasts = [run.keys[-1] for run in runs if not run.ended]
        with comparing(lasts):
            bound = (max if reverse else min)(lasts, default=None)
        records: Records = []
        keys: Records = []
        ties = True
        for run in runs:
            count = count_before(run.keys, bound, reverse, ties=ties) if lasts else len(run.keys)
            if ties and not run.ended and run.keys[-1] is bound:
                count, ties = len(run.keys), False  # It may have more such keys, which go before later runs'.
            taken_records, taken_keys = run.take(count)
            records += taken_records
            keys += taken_keys
        sort_by(records, keys, reverse)
        for batch in cut(records):
            yield batch
