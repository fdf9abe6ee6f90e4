"""The edges between rows and columns: operators that convert batches from one form to the other.

Rows become columns only where that pays. A hash table of many keys waits for memory at nearly every lookup
in Python, while DuckDB looks up thousands at a time. Until then, neither DuckDB nor Arrow is imported.
"""

from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import chain, islice
from types import NoneType
from typing import Any

from adryad.expressions.datatypes import DataType, Scalar
from adryad.operators import columnar
from adryad.operators.interpreted.aggregation.by_key import TRIAL_KEYS
from adryad.records.batches import RECORD_OVERHEAD_BYTES, Pacer, Records, is_typed
from adryad.runtime import event_loop
from adryad.runtime.attempt import current
from adryad.runtime.inputs import Inputs
from adryad.udf.selectors import Selector

ROWS_AT_ONCE = 4096
MOST_HELD = 1 << 19
MOST_MEAN_BYTES = 64  # Columns are copies, so Python is quicker and smaller for longer keys.
LEAST_FOR_A_MEAN = 256
LEAST_NEW_SHARE, MOST_NEW_SHARE = 0.02, 0.98
SHORT_REST, LONG_REST = 32, 2048  # How many input batches pass unseen before the next trial.


async def columns_to_rows(inputs: Inputs) -> AsyncIterator[Iterable[Any]]:
    async for batch in inputs.streams():
        for records in chain.from_iterable(x.records() for x in batch) if is_typed(batch) else [batch]:
            yield records


async def rows_to_columns(inputs: Inputs, *, key: Selector, dtype: Scalar) -> AsyncIterator[Iterable[Any]]:
    """Each record's key, in order: as columns while keys are many and fit `dtype`, else as plain rows."""
    streams = (key.lazily(records) async for records in inputs.streams())
    trial, resting = _Trial(dtype), 0
    async for keys in streams:
        if resting:
            resting -= 1
            yield keys
        elif resting := await trial.read(keys):
            yield chain(trial.release(), keys)
        elif trial.has_passed:
            async for batch in _while_they_fit(chain(trial.release(), keys), streams, dtype):
                yield batch
            trial = _Trial(dtype)
    yield iter(trial.release())


def _are_long(size: int, count: int) -> bool:
    return size > MOST_MEAN_BYTES * max(count, LEAST_FOR_A_MEAN)


class _Trial:
    """Finds whether there are enough distinct keys to repay columns, and holds the keys meanwhile."""

    def __init__(self, dtype: Scalar) -> None:
        self.has_passed = False
        self._types = {dtype.type, NoneType}
        self._pacer = Pacer()
        self._most_held = min(MOST_HELD, current().memory // 4 // RECORD_OVERHEAD_BYTES)
        self._held: Records = []
        self._distinct: set[Any] = set()
        self._rows = 0
        self._mark = 0, 0  # The rows and the distinct keys when their growth was last judged.

    async def read(self, keys: Iterator[Any]) -> int:
        """Reads until the keys end, or it passes, or it gives up. Then it returns how long to rest."""
        for batch in self._pacer.batches(keys):
            await event_loop.breathe()
            self._held += batch
            if not set(map(type, batch)) <= self._types:
                return LONG_REST
            if _are_long(sum(map(len, filter(None, batch))), len(batch)):
                return LONG_REST
            self._distinct.update(batch)
            self._rows += len(batch)
            if len(self._distinct) >= TRIAL_KEYS:
                return self._verdict()
            if len(self._held) > self._most_held or self._has_stalled():
                return SHORT_REST
        return 0

    def _has_stalled(self) -> bool:
        rows, distinct = self._mark
        if self._rows - rows < ROWS_AT_ONCE:
            return False
        self._mark = self._rows, len(self._distinct)
        return len(self._distinct) - distinct < LEAST_NEW_SHARE * (self._rows - rows)

    def _verdict(self) -> int:
        """Keys that hardly repeat gain nothing from being aggregated early, in either form."""
        self.has_passed = len(self._distinct) <= MOST_NEW_SHARE * self._rows and columnar.is_installed()
        self._distinct, self._rows, self._mark = set(), 0, (0, 0)
        return 0 if self.has_passed else LONG_REST

    def release(self) -> Records:
        held, self._held = self._held, []
        return held


async def _while_they_fit(
    first: Iterator[Any], later: AsyncIterator[Iterator[Any]], dtype: DataType
) -> AsyncIterator[Iterable[Any]]:
    """Yields columns. It ends with the rest of the first input batch that does not fit, as plain rows."""
    from adryad.operators.columnar.batches import COLUMN_BATCH_ROWS, arrays_of, concatenated

    keys: Iterator[Any] | None = first
    pieces: list[list[Any]] = []
    count, unfit = 0, None
    while keys is not None and unfit is None:
        if not (rows := list(islice(keys, ROWS_AT_ONCE))):
            keys = await anext(later, None)
            continue
        arrays = arrays_of(rows, dtype)
        if not arrays or _are_long(sum(each.get_total_buffer_size() for each in arrays), len(rows)):
            unfit = chain(rows, keys)
            continue
        pieces.append(arrays)
        if (count := count + len(rows)) >= COLUMN_BATCH_ROWS:
            yield [concatenated(pieces, dtype)]
            pieces, count = [], 0
        await event_loop.breathe()
    if pieces:
        yield [concatenated(pieces, dtype)]
    if unfit:
        yield unfit
