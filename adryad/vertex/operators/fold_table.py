"""The in-memory table of an aggregation by key.

It empties as rows of a key and a state for each fold, or as bare keys if there are no folds.
"""

import traceback
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, islice
from operator import itemgetter
from typing import Any

from adryad.errors import BadKeyError
from adryad.records.batches import BATCH_BYTES, BATCH_RECORDS, Pacer, Records, weigh, weigh_batch
from adryad.records.keys import USE_A_VALUE, canonical
from adryad.records.selectors import Selector
from adryad.vertex.attempt import current
from adryad.vertex.culprits import RECORD_NAMES
from adryad.vertex.operators.folds import (
    ABSENT,
    Count,
    FoldSpecs,
    Reduce,
    States,
    keep_first,
    keep_last,
    make_folds,
)

DICT_ENTRY_BYTES = 64


def key_of_row(folds: FoldSpecs) -> Selector:
    return Selector(0 if folds else None)


def as_rows(keys: Records, columns: list[Records]) -> Records:
    return list(zip(keys, *columns, strict=True)) if columns else keys


class FoldTable:
    """A dict for each fold. All have the same keys in the same order."""

    def __init__(self, specs: FoldSpecs) -> None:
        self.folds = make_folds(specs)
        self.key_of_row = key_of_row(specs)
        self._fixed_size = all(fold.fixed_size for _, fold in self.folds)
        self._memory = current().memory
        self._pacer = Pacer()
        self._clear()

    def _clear(self) -> None:
        self._states: list[States] = [{} for _ in self.folds] or [{}]
        self._records = self._most_bytes = self._weighed_keys = 0

    def __len__(self) -> int:
        return len(self._states[0])

    @property
    def records(self) -> int:
        """How many have been added since it was last emptied."""
        return self._records

    def feed(self, records: Iterable[Any], key: Selector) -> Iterator[Any]:
        """What `add_next` and `next_rows` draw from."""
        batches = [records] if type(records) is list else self._pacer.batches(records)
        return ((batch, canonical(key(batch))) for batch in batches if batch)

    def add_next(self, feed: Iterator[Any]) -> Records:
        """Add some records. Returns those or their like, or none at the end."""
        records: Records
        records, keys = next(feed, ([], []))
        self._records += len(records)
        for (value, fold), states in zip(self.folds, self._states, strict=True):
            fold.add_by_key(states, keys, value(records))
        return records

    def _portion(self, first: Records) -> int:
        """How many records like this one may go in before the table's size is looked at again."""
        return min(16 * BATCH_RECORDS, min(4 * BATCH_BYTES, self._memory // 4) // weigh_batch(first))

    def next_rows(self, feed: Iterator[Any]) -> Records:
        """A row for each of some records, bypassing the table."""
        records, keys = next(feed, ([], []))
        return as_rows(keys, [fold.lift(value(records)) for value, fold in self.folds])

    def merge(self, rows: Records) -> None:
        if not self.folds:
            self._states[0].update(dict.fromkeys(rows))
        for column, ((_, fold), states) in enumerate(zip(self.folds, self._states, strict=False), 1):
            fold.merge_by_key(states, rows if len(self.folds) == 1 else map(itemgetter(0, column), rows))

    def is_full(self, added: Records) -> bool:
        """It grows by no more than went in, so it is weighed only when that sum nears the limit."""
        growth, self._weighed_keys = len(self) - self._weighed_keys, len(self)
        if self._fixed_size and not growth:
            return False
        grown_by = weigh_batch(added) * (growth if self._fixed_size else len(added)) // len(added)
        self._most_bytes += grown_by + growth * DICT_ENTRY_BYTES * len(self._states)
        if self._most_bytes > self._memory:
            self._most_bytes = self._weigh()
            return self._most_bytes > self._memory * 0.8
        return False

    def _weigh(self) -> int:
        stride = max(1, len(self) // 64)
        total = (
            weigh_batch(sample := list(islice(self._states[0], 0, None, stride))) * len(self) // len(sample)
        )
        for states in self._states:
            sample = list(islice(states.values(), stride // 2, None, stride))
            total += len(self) * (sum(map(weigh, sample)) // len(sample) + DICT_ENTRY_BYTES)
            if not self._fixed_size:  # A hot key comes early, and a sample could miss it.
                total += sum(map(weigh, islice(states.values(), min(stride // 2, 64))))
        return total

    def columns(self) -> Iterator[tuple[Records, list[Records]]]:
        """Empty the table, as batches of keys with a list of states for each fold."""
        keys = iter(self._states[0])
        columns = [iter(states.values()) for states in self._states[: len(self.folds)]]
        self._clear()
        while batch := list(islice(keys, BATCH_RECORDS)):
            yield batch, [list(islice(column, len(batch))) for column in columns]

    def rows(self) -> Iterator[Records]:
        return (as_rows(keys, columns) for keys, columns in self.columns())


class CountingTable(FoldTable):
    """Counts, or just collects, keys in `Counter`'s C loop, straight from the steps that make them.

    Counts merge in any order, so keys are checked once each, on the way out.
    """

    @staticmethod
    def suits(specs: FoldSpecs, key: Selector) -> bool:
        return [make for _, make, _ in specs] in ([], [Count])

    def _clear(self) -> None:
        super()._clear()
        self._states = [Counter()]

    @property
    def records(self) -> int:
        return sum(self._states[0].values())

    def feed(self, records: Iterable[Any], key: Selector) -> Iterator[Any]:
        return key.lazily(records)

    def add_next(self, feed: Iterator[Any]) -> Records:
        if first := list(islice(feed, 1)):
            more = self._portion(first)
            canonical(first)  # Names a bad key by its value, which the C loop cannot.
            try:
                self._states[0].update(first)
                self._states[0].update(islice(feed, more))
            except TypeError as error:
                *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
                if innermost.f_code is not Counter.update.__code__:  # It is a user's function that failed.
                    raise
                raise BadKeyError(f"a key cannot be hashed ({error}). {USE_A_VALUE}") from None
        return first

    def next_rows(self, feed: Iterator[Any]) -> Records:
        keys = canonical(next(self._pacer.batches(feed), []))
        return as_rows(keys, [fold.lift(keys) for _, fold in self.folds])

    def rows(self) -> Iterator[Records]:
        return (as_rows(canonical(keys), columns) for keys, columns in self.columns())


_REDUCING_LOOP = """
def loop(records, states, key_of, value_of, merge):
    get, count = states.get, 0
    for count, record in enumerate(records, 1):
        key = {key}
        if type(key) is not {plain}:
            (key,) = canonical([key])
        earlier = get(key, ABSENT)
        states[key] = {value} if earlier is ABSENT else merge(earlier, {value})
    return count
"""
_KEY_LINE = _REDUCING_LOOP.splitlines().index("        key = {key}") + 1


@cache
def _reducing_loop(key: str, value: str, plain: str) -> Any:
    scope: dict[str, Any] = {"canonical": canonical, "ABSENT": ABSENT, RECORD_NAMES: {_KEY_LINE: "record"}}
    exec(compile(_REDUCING_LOOP.format(key=key, value=value, plain=plain), "<adryad reduce>", "exec"), scope)
    return scope["loop"]


class ReducingTable(FoldTable):
    """Reduces by text or integer keys in one loop with the steps that make the records."""

    @staticmethod
    def suits(specs: FoldSpecs, key: Selector) -> bool:
        if len(specs) != 1 or specs[0][1] is not Reduce or specs[0][2] in ((keep_first,), (keep_last,)):
            return False
        return bool(key.code("") and specs[0][0].code(""))

    def feed(self, records: Iterable[Any], key: Selector) -> Iterator[Any]:
        self._key = key
        return iter(records)

    def _batch(self, feed: Iterator[Any]) -> Iterator[Any]:
        return super().feed(next(self._pacer.batches(feed), []), self._key)

    def next_rows(self, feed: Iterator[Any]) -> Records:
        return super().next_rows(self._batch(feed))

    def add_next(self, feed: Iterator[Any]) -> Records:
        (value, fold), states = self.folds[0], self._states[0]
        plain = type(next(reversed(states), None))
        if plain not in (str, int):  # Other keys are checked far faster a batch at a time.
            return super().add_next(self._batch(feed))
        if not (first := list(islice(feed, 1))):
            return first
        loop = _reducing_loop(self._key.code("key_of"), value.code("value_of"), plain.__name__)
        count: int = loop(
            chain(first, islice(feed, self._portion(first))), states, self._key.part, value.part, fold.merge
        )
        self._records += count
        return first * count


def table_for(specs: FoldSpecs, key: Selector) -> FoldTable:
    if CountingTable.suits(specs, key):
        return CountingTable(specs)
    return ReducingTable(specs) if ReducingTable.suits(specs, key) else FoldTable(specs)
