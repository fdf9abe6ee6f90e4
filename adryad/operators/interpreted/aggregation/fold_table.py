"""The hash table of an aggregation by key, with faster forms for counting and reducing.

It empties as rows of a key and a state for each fold, or as bare keys if there are no folds.
"""

import traceback
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, compress, islice, repeat
from operator import is_, itemgetter
from sys import getsizeof
from typing import Any

from adryad.errors import BadKeyError
from adryad.operators.aggregators.base import ABSENT, Aggregator, Folds, States, fresh_copies
from adryad.operators.aggregators.gathering import Gathering
from adryad.operators.aggregators.selecting import Reduce
from adryad.operators.aggregators.sums import Count
from adryad.records.batches import BATCH_BYTES, BATCH_RECORDS, Pacer, Records, weigh, weigh_batch
from adryad.records.keys import USE_A_VALUE, canonical
from adryad.runtime.attempt import current
from adryad.runtime.diagnostics.culprits import RECORD_NAMES
from adryad.udf.selectors import Selector

DICT_ENTRY_BYTES = 64
STATE_BYTES = 216  # An empty set.
LARGE_SHARE = 256  # A state is worth spilling by itself once it takes one in so many bytes of the memory.


def key_of_row(folds: Folds) -> Selector:
    return Selector(0 if folds else None)


def as_rows(keys: Records, columns: list[Records]) -> Records:
    return list(zip(keys, *columns, strict=True)) if columns else keys


def only(state: Any, place: int, folds: Folds) -> Records:
    """A row's states that add to the aggregator at this place, and to no other."""
    states = [fold.start() if isinstance(fold, Gathering) else ABSENT for fold in folds]
    states[place] = state
    return states


class FoldTable:
    """An aggregation's states: a dict for each aggregator, all with the same keys in the same order."""

    def __init__(self, folds: Folds) -> None:
        self.folds = fresh_copies(folds)
        self.key_of_row = key_of_row(folds)
        self._gathering = {n: fold for n, fold in enumerate(self.folds) if isinstance(fold, Gathering)}
        self._memory = current().memory
        self._pacer = Pacer()
        self._clear()

    def _clear(self) -> None:
        self._states: list[States] = [{} for _ in self.folds] or [{}]
        self._records = self._most_bytes = self._weighed_keys = 0
        self._gathered_bytes = self._bytes_added()
        self._has_gaps = False  # Whether a key may have come in a row with no state for some folds.

    def _bytes_added(self) -> int:
        return sum(fold.bytes_added for fold in self._gathering.values())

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
        for fold, states in zip(self.folds, self._states, strict=True):
            fold.add_by_key(states, keys, fold.selector(records))
        return records

    def _portion(self, first: Records) -> int:
        """How many records like this one may go in before the table's size is looked at again."""
        return min(16 * BATCH_RECORDS, min(4 * BATCH_BYTES, self._memory // 4) // weigh_batch(first))

    def next_rows(self, feed: Iterator[Any]) -> Records:
        """A row for each of some records, bypassing the table."""
        records, keys = next(feed, ([], []))
        return as_rows(keys, [fold.lift(fold.selector(records)) for fold in self.folds])

    def merge(self, rows: Records) -> None:
        if not self.folds:
            self._states[0].update(dict.fromkeys(rows))
        for place, (fold, states) in enumerate(zip(self.folds, self._states, strict=False)):
            pairs = rows if len(self.folds) == 1 else map(itemgetter(0, place + 1), rows)
            if self._gathering and place not in self._gathering:
                pairs = self._without_gaps(fold, states, list(pairs))
            fold.merge_by_key(states, pairs)

    def _without_gaps(self, fold: Aggregator[Any], states: States, pairs: Records) -> Records:
        """Merges the pairs itself if any state is absent, as in the later rows of a key with several."""
        if not (self._has_gaps or any(map(is_, map(itemgetter(1), pairs), repeat(ABSENT)))):
            return pairs
        for key, state in pairs:
            if state is ABSENT:
                self._has_gaps |= states.setdefault(key, ABSENT) is ABSENT
                continue
            known = {} if (earlier := states.get(key, ABSENT)) is ABSENT else {key: earlier}
            fold.merge_by_key(known, [(key, state)])
            states[key] = known[key]
        return []

    def is_full(self, added: Records) -> bool:
        """It grows by no more than went in, so it is weighed only when that sum nears the limit."""
        growth, self._weighed_keys = len(self) - self._weighed_keys, len(self)
        fixed_size = all(fold.fixed_size for fold in self.folds)
        if fixed_size and not growth:
            return False
        grown_by = weigh_batch(added) * (growth if fixed_size else len(added)) // len(added)
        if self._gathering:  # What is picked may be larger than its record, and each key has containers.
            before, self._gathered_bytes = self._gathered_bytes, self._bytes_added()
            grown_by += max(0, self._gathered_bytes - before) + growth * STATE_BYTES * len(self._gathering)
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
        may_vary = not all(fold.fixed_size for fold in self.folds)
        for place, states in enumerate(self._states):
            if fold := self._gathering.get(place):
                total += sum(map(len, states.values())) * fold.value_bytes
                total += len(self) * (getsizeof(fold.start()) + DICT_ENTRY_BYTES)
                continue
            sample = list(islice(states.values(), stride // 2, None, stride))
            total += len(self) * (sum(map(weigh, sample)) // len(sample) + DICT_ENTRY_BYTES)
            if may_vary:  # A hot key comes early, and a sample could miss it.
                total += sum(map(weigh, islice(states.values(), min(stride // 2, 64))))
        return total

    def spill_large_states(self, *, regardless: bool) -> bool:
        """Move the largest states to scratch, if that frees half of the table. Returns whether it does."""
        large = []
        for place, fold in self._gathering.items():
            states = self._states[place]
            least = 1 if regardless else max(1, self._memory // LARGE_SHARE // fold.value_bytes)
            large += [
                (fold, states, key) for key in compress(states, map(least.__le__, map(len, states.values())))
            ]
        freed = sum(len(states[key]) * fold.value_bytes for fold, states, key in large)
        if not regardless and freed < self._most_bytes / 2:
            return False
        for fold, states, key in large:
            states[key] = fold.spilled(states[key])
        self._most_bytes -= freed
        return True

    def columns(self) -> Iterator[tuple[Records, list[Records]]]:
        """Empty the table, as batches of keys with a list of states for each fold."""
        keys = iter(self._states[0])
        columns = [iter(states.values()) for states in self._states[: len(self.folds)]]
        self._clear()
        while batch := list(islice(keys, BATCH_RECORDS)):
            yield batch, [list(islice(column, len(batch))) for column in columns]

    def rows(self) -> Iterator[Records]:
        """Empty the table. A large state that holds values is cut up, over several rows of its key."""
        for keys, columns in self.columns():
            columns = [fold.shrink(each) for fold, each in zip(self.folds, columns, strict=True)]
            large = []
            for place, fold in self._gathering.items():
                if fold.has_spilled or fold.is_large(max(columns[place], key=len)):
                    for row in compress(range(len(keys)), map(fold.is_large, columns[place])):
                        large.append((keys[row], place, columns[place][row]))
                        columns[place][row] = fold.start()
            yield as_rows(keys, columns)
            for key, place, state in large:
                for piece in self._gathering[place].pieces(state):
                    yield [(key, *only(piece, place, self.folds))]


class CountingTable(FoldTable):
    """Counts, or just collects, keys in `Counter`'s C loop, straight from the steps that make them.

    Counts merge in any order, so keys are checked once each, on the way out.
    """

    @staticmethod
    def suits(folds: Folds, key: Selector) -> bool:
        return list(map(type, folds)) in ([], [Count])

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
        return as_rows(keys, [fold.lift(keys) for fold in self.folds])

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
    def suits(folds: Folds, key: Selector) -> bool:
        return list(map(type, folds)) == [Reduce] and bool(key.code("") and folds[0].selector.code(""))

    def feed(self, records: Iterable[Any], key: Selector) -> Iterator[Any]:
        self._key = key
        return iter(records)

    def _batch(self, feed: Iterator[Any]) -> Iterator[Any]:
        return super().feed(next(self._pacer.batches(feed), []), self._key)

    def next_rows(self, feed: Iterator[Any]) -> Records:
        return super().next_rows(self._batch(feed))

    def add_next(self, feed: Iterator[Any]) -> Records:
        fold, states = self.folds[0], self._states[0]
        plain = type(next(reversed(states), None))
        if plain not in (str, int):  # Other keys are checked far faster a batch at a time.
            return super().add_next(self._batch(feed))
        if not (first := list(islice(feed, 1))):
            return first
        value = fold.selector
        loop = _reducing_loop(self._key.code("key_of"), value.code("value_of"), plain.__name__)
        count: int = loop(
            chain(first, islice(feed, self._portion(first))), states, self._key.part, value.part, fold.merge
        )
        self._records += count
        return first * count


def table_for(folds: Folds, key: Selector) -> FoldTable:
    if CountingTable.suits(folds, key):
        return CountingTable(folds)
    return ReducingTable(folds) if ReducingTable.suits(folds, key) else FoldTable(folds)
