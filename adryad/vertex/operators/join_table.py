"""The in-memory half of a join: a table of one side, probed with batches of the other."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, compress, repeat
from operator import countOf, is_, is_not, itemgetter, not_, setitem
from typing import Any, Literal

from adryad.records.batches import Records

MOST_SLOTS_PER_KEY = 8  # Up to here a list is no larger than a dict.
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


def _index_limit(keys: Records) -> int | None:
    """One more than the largest key, if all could index a list."""
    if keys and countOf(map(type, keys), int) == len(keys) and min(keys) >= 0:
        return int(max(keys)) + 1
    return None


class _Index:
    def __init__(self, entries: dict[Any, Any]) -> None:
        self._entries = entries

    def __len__(self) -> int:
        return len(self._entries)

    def find(self, keys: Records) -> Iterator[Any]:
        return map(self._entries.get, keys, repeat(_NO_MATCH))

    def items(self) -> Iterable[tuple[Any, Any]]:
        return self._entries.items()


class _DenseIndex:
    """A list, for keys that are serial numbers: lookups then miss the cache once, not thrice."""

    def __init__(self, keys: Records, values: Records, size: int) -> None:
        self._slots = [_NO_MATCH] * size
        deque(map(setitem, repeat(self._slots), keys, values), 0)
        used = bytearray(size)
        deque(map(setitem, repeat(used), keys, repeat(1)), 0)
        self._count = used.count(1)

    def __len__(self) -> int:
        return self._count

    def find(self, keys: Records) -> Iterator[Any]:
        slots = self._slots
        with suppress(TypeError, IndexError, ArithmeticError):
            if len(keys) > 1 and min(keys) >= 0:
                found: tuple[Any, ...] = itemgetter(*keys)(slots)  # In so tight a loop, the misses overlap.
                return iter(found)
        # Whatever equals a small whole number also has it as its hash.
        places = zip(keys, map(hash, keys), strict=True)
        return (slots[at] if 0 <= at < len(slots) and key == at else _NO_MATCH for key, at in places)

    def items(self) -> Iterable[tuple[Any, Any]]:
        return (item for item in enumerate(self._slots) if item[1] is not _NO_MATCH)


def _index(keys: Records, values: Records) -> _Index | _DenseIndex:
    if (size := _index_limit(keys)) and size <= MOST_SLOTS_PER_KEY * len(keys):
        return _DenseIndex(keys, values, size)
    return _Index(dict(zip(keys, values, strict=True)))


class JoinTable:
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
        return map(is_not, self._index.find(keys), repeat(_NO_MATCH))

    def probe(self, keys: Records, values: Records, rules: Rules) -> Iterable[Any]:
        found = self._index.find(keys)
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
        side = 0 if rules.build_is_left else 1
        return (pair for pair in rules.pairs(values, found) if pair[side] is not _NO_MATCH)

    def lone_builds(self, matched: set[Any], rules: Rules) -> Iterable[Any]:
        lone = (entry for key, entry in self._index.items() if key not in matched)
        records = lone if self._unique else chain.from_iterable(lone)
        return rules.pairs(repeat(None), chain(self._unmatchable, records))
