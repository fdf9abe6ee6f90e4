"""Aggregation in two halves: `combine` before the shuffle, and `merge` after it.

Between them go rows of a key and a state for each fold, or bare keys if there are no folds.
"""

import math
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from adryad.operators.aggregators.base import ABSENT, Folds, fresh_copies
from adryad.operators.aggregators.gathering import Collect, Gathering, is_spilled
from adryad.operators.interpreted.aggregation.fold_table import FoldTable, as_rows, only, table_for
from adryad.operators.spilling import DEEPEST_SPILL, HashedSpill
from adryad.records.batches import BATCH_BYTES, Records
from adryad.records.builders import builder
from adryad.records.keys import originals
from adryad.runtime import event_loop
from adryad.runtime.attempt import current
from adryad.runtime.inputs import Inputs
from adryad.runtime.memory import holds_records
from adryad.udf.selectors import Selector

TRIAL_KEYS = 50_000
REST_RECORDS = 2_000_000  # How long combining stays off before another trial: the data may change.


@holds_records
async def combine(inputs: Inputs, *, key: Selector, folds: Folds, eager: bool) -> AsyncIterator[Records]:
    """Partial aggregation before the shuffle. It stops for a while if keys hardly repeat."""
    table = table_for(folds, key)
    resting = 0 if eager else math.inf
    on_trial = True
    async for records in inputs.streams():
        feed = table.feed(records, key)
        while True:
            await event_loop.breathe()
            if resting > 0:
                if not (rows := table.next_rows(feed)):
                    break
                resting -= len(rows)
                yield rows
                continue
            if not (added := table.add_next(feed)):
                break
            futile = False
            if on_trial and len(table) >= TRIAL_KEYS:
                # Early on, even keys that will repeat often are mostly new; only next to no repeats tell.
                on_trial, futile = False, len(table) > 0.98 * table.records
            if futile or table.is_full(added):
                if len(table) > 0.8 * table.records:
                    resting, on_trial = max(REST_RECORDS, 10 * len(table)), True
                for rows in table.rows():
                    yield rows
    for rows in table.rows():
        yield rows


@holds_records
async def merge_early(inputs: Inputs, *, folds: Folds) -> AsyncIterator[Records]:
    """Merge partial states in an aggregation tree: rows in, and fewer rows out."""
    table = FoldTable(folds)
    async for rows in inputs.batches():
        table.merge(rows)
        for merged in table.rows() if table.is_full(rows) else ():
            yield merged
    for merged in table.rows():
        yield merged


@holds_records
async def merge(inputs: Inputs, *, folds: Folds, shape: Shape) -> AsyncIterator[Records]:
    """Final aggregation after the shuffle, which spills."""
    table = FoldTable(folds)
    async for keys, columns in _merged(inputs.batches(), table, 0):
        for rows in _apart(table, columns, len(keys)):
            pairs = zip(table.folds, columns, strict=True)
            yield shape(originals(keys[rows]), [fold.finish(column[rows]) for fold, column in pairs])


def _apart(table: FoldTable, columns: list[Records], count: int) -> Iterator[slice]:
    """Cuts a batch so that states come back from scratch one at a time."""
    cuts = {0, count}
    for fold, states in zip(table.folds, columns, strict=True):
        if isinstance(fold, Gathering) and fold.has_spilled:
            cuts.update(
                row + side for row, state in enumerate(states) if is_spilled(state) for side in (0, 1)
            )
    return (slice(start, stop) for start, stop in pairwise(sorted(cuts)))


@dataclass(frozen=True)
class Shape:
    """The form of an aggregation's records: a dict if there are `names`, else a pair if `keyed`."""

    keyed: bool = True
    key_fields: str | tuple[str, ...] = "key"
    names: tuple[str, ...] = ()

    def __call__(self, keys: Records, results: list[Records]) -> Records:
        if not self.names:
            return as_rows(keys, results) if self.keyed or not results else results[0]
        if isinstance(self.key_fields, str):
            fields, columns = (self.key_fields, *self.names), [keys, *results]
        else:
            fields, columns = (*self.key_fields, *self.names), [*map(list, zip(*keys, strict=True)), *results]
        return builder(dict, fields)(zip(*columns, strict=True))


async def _merged(
    batches: AsyncIterator[Records], table: FoldTable, depth: int
) -> AsyncIterator[tuple[Records, list[Records]]]:
    spill = None
    async for rows in batches:
        table.merge(rows)
        if table.is_full(rows):
            cannot_split = depth >= DEEPEST_SPILL or len(table) <= 2
            if (spill is None or cannot_split) and table.spill_large_states(regardless=cannot_split):
                continue
            spill = HashedSpill(table.key_of_row, depth) if spill is None else spill
            for held in table.rows():
                spill.add(held)
    if spill is None:
        for columns in table.columns():
            yield columns
        return
    for held in table.rows():
        spill.add(held)
    for part in spill.parts():
        async for columns in _merged(part.batches(), table, depth + 1):
            yield columns


class Accumulator:
    """A state for each fold, over one sequence of records."""

    def __init__(self, folds: Folds) -> None:
        self.folds = folds
        self.states = [fold.start() for fold in folds]

    def add(self, records: Records) -> None:
        pairs = zip(self.folds, self.states, strict=True)
        self.states = [fold.add_all(state, fold.selector(records)) for fold, state in pairs]

    def too_large(self, room: int) -> Iterator[tuple[int, Gathering[Any]]]:
        """The places of the states that hold more than their share of this memory."""
        for place, fold in enumerate(self.folds):
            if (
                isinstance(fold, Gathering)
                and len(self.states[place]) * fold.value_bytes * len(self.folds) > room
            ):
                yield place, fold

    def spill(self, room: int) -> None:
        for place, fold in self.too_large(room):
            self.states[place] = fold.spilled(self.states[place])

    def results(self) -> Records:
        pairs = zip(self.folds, self.states, strict=True)
        return [state if state is ABSENT else fold.finish([state])[0] for fold, state in pairs]


async def fold_partition(inputs: Inputs, *, folds: Folds) -> AsyncIterator[Records]:
    """The partial aggregation of a whole partition, with no key.

    Yields lists of each fold's state: none for an empty partition, and several if the states are large.
    """
    made, so_far = fresh_copies(folds), None

    def in_pieces(so_far: Accumulator, room: int) -> Iterator[Records]:
        for place, fold in so_far.too_large(room):
            state, so_far.states[place] = so_far.states[place], fold.start()
            yield from ([only(piece, place, made)] for piece in fold.pieces(state))

    async for batch in inputs.batches():
        so_far = so_far or Accumulator(made)
        so_far.add(batch)
        for rows in in_pieces(so_far, current().memory // 2):
            yield rows
    if so_far:
        for rows in in_pieces(so_far, BATCH_BYTES):
            yield rows
        yield [so_far.states]


@holds_records
async def fold_states(inputs: Inputs, *, folds: Folds) -> AsyncIterator[Records]:
    """The final aggregation of a whole dataset.

    Yields what `results_of` reads. The values of `Collect` only pass through to the script.
    """
    so_far = Accumulator(fresh_copies(folds))
    states, is_first = so_far.states, [True] * len(folds)
    async for later in inputs:
        for place, (fold, state) in enumerate(zip(so_far.folds, later, strict=True)):
            if isinstance(fold, Collect):
                yield [(place, state)] if state else []
            elif isinstance(fold, Gathering):
                states[place] = fold.add_all(states[place], list(state))
            elif state is not ABSENT:
                states[place] = state if is_first[place] else fold.merge_all(states[place], [state])
                is_first[place] = False
        so_far.spill(current().memory // 2)
    yield [so_far.results()]


def results_of(records: Records) -> Records:
    """Each fold's result, from the records of `fold_states`."""
    results: Records = records.pop()
    for place, piece in records:
        results[place] += piece
    return results
