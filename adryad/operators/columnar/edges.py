"""The edges between rows and columns: operators that convert batches from one form to the other.

Rows become columns only where that pays. A hash table of many keys waits for memory at nearly every lookup
in Python, while DuckDB looks up thousands at a time. Until then, neither DuckDB nor Arrow is imported.
"""

from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from itertools import chain, islice
from types import NoneType
from typing import Any

from adryad.expressions.datatypes import STR, Row, Scalar, tuple_of
from adryad.operators import columnar
from adryad.operators.interpreted.aggregation.by_key import TRIAL_KEYS
from adryad.records.batches import BATCH_BYTES, Pacer, Records, is_typed, weigh_batch
from adryad.runtime import event_loop
from adryad.runtime.attempt import current
from adryad.runtime.inputs import Inputs
from adryad.udf.selectors import Selector

ROWS_AT_ONCE = 4096
MOST_HELD_BYTES = 64 << 20
MOST_MEAN_LENGTH = 64  # Columns are copies, so Python is quicker and smaller for longer keys.
LEAST_FOR_A_MEAN = 256
GROWTH_ROWS = 4096  # How often a trial asks whether new keys still come.
LEAST_NEW_SHARE, MOST_NEW_SHARE = 0.02, 0.98
SHORT_REST, LONG_REST = 32, 2048  # How many input batches pass unseen before the next trial.


async def columns_to_rows(inputs: Inputs) -> AsyncIterator[Iterable[Any]]:
    async for batch in inputs.streams():
        for records in chain.from_iterable(x.records() for x in batch) if is_typed(batch) else [batch]:
            yield records


async def rows_to_columns(
    inputs: Inputs, *, row: Selector, columns: Sequence[Selector], dtypes: Sequence[Row]
) -> AsyncIterator[Iterable[Any]]:
    """Picks a `row` from each record, and passes the rows on in order: as they are, or as these `columns`.

    The first column is a key, which must be text. A row shows which of `dtypes` the columns have.
    """
    streams = (row.lazily(records) async for records in inputs.streams())
    trial, resting = _Trial(columns[0]), 0
    async for rows in streams:
        if resting:
            resting -= 1
            yield rows
        elif resting := await trial.read(rows):
            yield chain(trial.release(), rows)
        elif trial.has_passed:
            held, trial, resting = trial.release(), _Trial(columns[0]), LONG_REST
            dtype, rows = _observed_type(held[0], columns), chain(held, rows)
            del held
            if dtype not in dtypes:
                yield rows
                continue
            async for batch in _while_they_fit(rows, streams, columns, dtype):
                yield batch
    yield iter(trial.release())


def _observed_type(row: Any, columns: Sequence[Selector]) -> Row:
    return tuple_of(STR, *[Scalar(type(each([row])[0])) for each in columns[1:]])


def _are_long(length: int, keys: int) -> bool:
    return length > MOST_MEAN_LENGTH * max(keys, LEAST_FOR_A_MEAN)


class _Trial:
    """Finds whether there are enough distinct keys to repay columns, and holds the rows meanwhile."""

    def __init__(self, key: Selector) -> None:
        self.has_passed = False
        self._key = key
        self._pacer = Pacer()
        self._held: Records = []
        self._held_bytes = 0
        self._distinct: set[Any] = set()
        self._rows = 0
        self._mark = 0, 0  # The rows and the distinct keys when their growth was last judged.

    async def read(self, rows: Iterator[Any]) -> int:
        """Reads until the rows end, or it passes, or it gives up. Only then does it return a rest."""
        room = min(MOST_HELD_BYTES, current().memory // 4)
        for batch in self._pacer.batches(rows):
            await event_loop.breathe()
            self._held += batch
            self._held_bytes += weigh_batch(batch)
            keys = self._key(batch)
            if not set(map(type, keys)) <= {str, NoneType}:
                return LONG_REST
            if _are_long(sum(map(len, filter(None, keys))), len(keys)):
                return LONG_REST
            self._distinct.update(keys)
            self._rows += len(keys)
            if len(self._distinct) >= TRIAL_KEYS:
                return self._verdict()
            if self._held_bytes > room or self._has_stalled():
                return SHORT_REST
        return 0

    def _has_stalled(self) -> bool:
        rows, distinct = self._mark
        if self._rows - rows < GROWTH_ROWS:
            return False
        self._mark = self._rows, len(self._distinct)
        return len(self._distinct) - distinct < LEAST_NEW_SHARE * (self._rows - rows)

    def _verdict(self) -> int:
        """Keys that hardly repeat gain nothing from being aggregated early, in either form."""
        self.has_passed = len(self._distinct) <= MOST_NEW_SHARE * self._rows and columnar.is_installed()
        self._distinct, self._rows, self._mark = set(), 0, (0, 0)
        return 0 if self.has_passed else LONG_REST

    def release(self) -> Records:
        held, self._held, self._held_bytes = self._held, [], 0
        return held


async def _while_they_fit(
    rows: Iterator[Any], later: AsyncIterator[Iterator[Any]], columns: Sequence[Selector], dtype: Row
) -> AsyncIterator[Iterable[Any]]:
    """Yields columns. It ends with the rest of the first input batch that does not fit, as plain rows."""
    from adryad.operators.columnar.batches import COLUMN_BATCH_ROWS, arrays_of, concatenated

    pieces: list[list[Any]] = []
    count, at_once, unfit = 0, 1, None
    while unfit is None:
        if not (batch := list(islice(rows, at_once))):
            if (following := await anext(later, None)) is None:
                break
            rows = following
            continue
        at_once = min(ROWS_AT_ONCE, 4 * BATCH_BYTES * len(batch) // weigh_batch(batch) + 1)
        pairs = zip(columns, dtype.fields, strict=True)
        arrays = [x for pick, (_, each) in pairs for x in arrays_of(pick(batch), each) or ()]
        if len(arrays) < len(columns) or _are_long(arrays[0].get_total_buffer_size(), len(batch)):
            unfit = chain(batch, rows)
            continue
        pieces.append(arrays)
        if (count := count + len(batch)) >= COLUMN_BATCH_ROWS:
            yield [concatenated(pieces, dtype)]
            pieces, count = [], 0
        await event_loop.breathe()
    if pieces:
        yield [concatenated(pieces, dtype)]
    if unfit:
        yield unfit
