"""Aggregation in two halves: `combine` before the shuffle, and `merge` after it.

Between them go rows of a key and a state for each fold, or bare keys if there are no folds.
"""

import math
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from adryad.records.batches import Records
from adryad.records.builders import builder
from adryad.records.keys import originals
from adryad.records.selectors import Selector
from adryad.vertex.attempt import current
from adryad.vertex.inputs import Inputs
from adryad.vertex.memory import holds_records
from adryad.vertex.operators.fold_table import FoldTable, as_rows, table_for
from adryad.vertex.operators.folds import ABSENT, FoldSpecs, make_folds
from adryad.vertex.operators.spilling import HashedSpill

TRIAL_KEYS = 50_000
REST_RECORDS = 2_000_000  # How long combining stays off before another trial: the data may change.
DEEPEST_SPILL = 6


@holds_records
async def combine(
    inputs: Inputs,
    *,
    key: Selector,
    folds: FoldSpecs,
    eager: bool,
    make_table: Callable[[FoldSpecs, Selector], FoldTable] = table_for,
) -> AsyncIterator[Records]:
    table = make_table(folds, key)
    attempt = current()
    resting = 0 if eager else math.inf
    on_trial = True
    async for records in inputs.streams():
        feed = table.feed(records, key)
        while True:
            await attempt.breathe()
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
async def merge_early(inputs: Inputs, *, folds: FoldSpecs) -> AsyncIterator[Records]:
    """Rows in and fewer rows out, for a tree between the halves."""
    table = FoldTable(folds)
    async for rows in inputs.batches():
        table.merge(rows)
        for merged in table.rows() if table.is_full(rows) else ():
            yield merged
    for merged in table.rows():
        yield merged


@holds_records
async def merge(inputs: Inputs, *, folds: FoldSpecs, shape: Shape) -> AsyncIterator[Records]:
    table = FoldTable(folds)
    async for keys, columns in _merged(inputs.batches(), table, 0):
        results = [fold.finish(column) for (_, fold), column in zip(table.folds, columns, strict=True)]
        yield shape(originals(keys), results)


@dataclass(frozen=True)
class Shape:
    """What an aggregation gives for each key: a dict if there are `names`, else a pair if `keyed`."""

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
        if depth < DEEPEST_SPILL and len(table) > 2 and table.is_full(rows):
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


async def fold_partition(inputs: Inputs, *, folds: FoldSpecs) -> AsyncIterator[Records]:
    """Yields one record, of each fold's state, unless the partition is empty."""
    made = make_folds(folds)
    states = None
    async for batch in inputs.batches():
        states = states or [fold.start() for _, fold in made]
        states = [
            fold.add_all(state, value(batch)) for (value, fold), state in zip(made, states, strict=True)
        ]
    if states:
        yield [states]


async def fold_states(inputs: Inputs, *, folds: FoldSpecs) -> AsyncIterator[Records]:
    """Yields one record, of each fold's result."""
    made = [fold for _, fold in make_folds(folds)]
    states = None
    async for later in inputs:
        pairs = zip(made, states or later, later, strict=True)
        states = [fold.merge_all(state, [new]) for fold, state, new in pairs] if states else later
    states = states or [fold.start() for fold in made]
    yield [
        [
            state if state is ABSENT else fold.finish([state])[0]
            for fold, state in zip(made, states, strict=True)
        ]
    ]
