"""The hash table of a join: built from one side, and probed with batches of the other."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, compress, repeat
from operator import countOf, is_, is_not, itemgetter, not_, setitem
from typing import Any, Literal, NamedTuple

from adryad.records.batches import Records
from adryad.records.keys import canonical

MOST_SLOTS_PER_KEY = 8  # Up to here a list is no larger than a dict.
LOOKUPS_AT_ONCE = 64
_NO_MATCH: Any = object()


@dataclass(frozen=True)
class Rules:
    """What a join gives, in terms of the side that probes and the side that is built into a table."""

    output: Literal["pairs", "semi", "anti", "group"]
    match_none: bool
    lone_probes: bool = False  # Whether records without a match are kept.
    lone_builds: bool = False
    build_is_left: bool = False

    def pairs(self, probes: Iterable[Any], builds: Iterable[Any]) -> Iterable[Any]:
        return zip(builds, probes, strict=False) if self.build_is_left else zip(probes, builds, strict=False)


def _has_none(key: Any) -> bool:
    return key is None or (isinstance(key, tuple) and any(part is None for part in key))


def _span_of(keys: Records) -> range | None:
    """The range from the least key to the greatest, if all could index a list."""
    if keys and countOf(map(type, keys), int) == len(keys) and (least := min(keys)) >= 0:
        return range(least, max(keys) + 1)
    return None


class _Found(NamedTuple):
    entries: Iterator[Any]  # For each key, its entry or _NO_MATCH.
    complete: bool = False  # Whether all are known to match.


class _Index:
    """A dict from key to entry."""

    def __init__(self, entries: dict[Any, Any]) -> None:
        self._entries = entries

    def __len__(self) -> int:
        return len(self._entries)

    def find(self, keys: Records) -> _Found:
        return _Found(map(self._entries.get, canonical(keys), repeat(_NO_MATCH)))

    def items(self) -> Iterable[tuple[Any, Any]]:
        return self._entries.items()


class _DenseIndex:
    """An index in a list, for keys that are serial numbers: lookups miss the cache once, not thrice."""

    def __init__(self, keys: Records, values: Records, span: range) -> None:
        self._slots, self._span = [_NO_MATCH] * span.stop, span
        deque(map(setitem, repeat(self._slots), keys, values), 0)
        used = bytearray(span.stop)
        deque(map(setitem, repeat(used), keys, repeat(1)), 0)
        self._count = used.count(1)

    def __len__(self) -> int:
        return self._count

    def find(self, keys: Records) -> _Found:
        slots, span = self._slots, _span_of(keys)
        if span and span.start >= self._span.start and span.stop <= self._span.stop:
            # In so tight a loop the misses overlap, and so few records are still in the cache when used.
            chunks = (keys[first : first + LOOKUPS_AT_ONCE] for first in range(0, len(keys), LOOKUPS_AT_ONCE))
            found = (itemgetter(*each)(slots) if len(each) > 1 else [slots[each[0]]] for each in chunks)
            return _Found(chain.from_iterable(found), self._count == len(self._span))
        # Whatever equals a small whole number also has it as its hash.
        places = zip(keys := canonical(keys), map(hash, keys), strict=True)
        return _Found(slots[at] if 0 <= at < len(slots) and key == at else _NO_MATCH for key, at in places)

    def items(self) -> Iterable[tuple[Any, Any]]:
        return (item for item in enumerate(self._slots) if item[1] is not _NO_MATCH)


def _index(keys: Records, values: Records) -> _Index | _DenseIndex:
    if (span := _span_of(keys)) and span.stop <= MOST_SLOTS_PER_KEY * len(keys):
        return _DenseIndex(keys, values, span)
    return _Index(dict(zip(keys, values, strict=True)))


class JoinTable:
    """The build side of a join, by key."""

    def __init__(self, keys: Records, values: Records, match_none: bool) -> None:
        self._unmatchable: Records = []
        if not match_none:
            barred = list(map(_has_none, keys))
            self._unmatchable = list(compress(values, barred))
            keys, values = (list(compress(each, map(not_, barred))) for each in (keys, values))
        self._index = _index(keys, values)
        # Where no key repeats, entries are bare records, which saves a list and a loop for each.
        self._unique = len(self._index) == len(keys)
        if not self._unique:
            groups: defaultdict[Any, Records] = defaultdict(list)
            self._index = _Index(groups)
            for group, value in zip(map(groups.__getitem__, keys), values, strict=True):
                group.append(value)

    def keys(self) -> Iterator[Any]:
        return (key for key, _ in self._index.items())

    def holds(self, keys: Records) -> Iterator[bool]:
        return map(is_not, self._index.find(keys).entries, repeat(_NO_MATCH))

    def probe(self, keys: Records, values: Records, rules: Rules) -> Iterable[Any]:
        found, complete = self._index.find(keys)
        if rules.output in ("semi", "anti"):
            return compress(values, map(is_not if rules.output == "semi" else is_, found, repeat(_NO_MATCH)))
        if rules.output == "group":
            groups = ([] if each is _NO_MATCH else [each] if self._unique else each.copy() for each in found)
            return zip(values, groups, strict=True)
        if not self._unique:
            lone = (None,) if rules.lone_probes else ()
            matches = (lone if each is _NO_MATCH else each for each in found)
            return chain.from_iterable(map(rules.pairs, map(repeat, values), matches))
        if rules.lone_probes:
            return rules.pairs(values, (None if each is _NO_MATCH else each for each in found))
        if complete:
            return rules.pairs(values, found)
        side = 0 if rules.build_is_left else 1
        return (pair for pair in rules.pairs(values, found) if pair[side] is not _NO_MATCH)

    def lone_builds(self, matched: set[Any], rules: Rules) -> Iterable[Any]:
        """The results for the build side's records that nothing matched, as in an outer join."""
        lone = (entry for key, entry in self._index.items() if key not in matched)
        records = lone if self._unique else chain.from_iterable(lone)
        return rules.pairs(repeat(None), chain(self._unmatchable, records))
