"""The in-memory half of a join: a table of one side, probed with batches of the other."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, compress, repeat
from operator import not_
from typing import Any, Literal

from adryad.records.batches import Records

_NO_MATCH = object()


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


class JoinTable:
    def __init__(self, keys: Records, values: Records, match_none: bool) -> None:
        self._unmatchable: Records = []
        if not match_none:
            barred = list(map(_has_none, keys))
            self._unmatchable = list(compress(values, barred))
            keys, values = (list(compress(each, map(not_, barred))) for each in (keys, values))
        self.entries: dict[Any, Any] = dict(zip(keys, values, strict=True))
        # Where no key repeats, entries are bare records, which saves a list and a loop for each.
        self._unique = len(self.entries) == len(keys)
        if not self._unique:
            self.entries = defaultdict(list)
            for group, value in zip(map(self.entries.__getitem__, keys), values, strict=True):
                group.append(value)
            self.entries.default_factory = None

    def probe(self, keys: Records, values: Records, rules: Rules) -> Iterable[Any]:
        entries = self.entries
        if rules.output in ("semi", "anti"):
            found = map(entries.__contains__, keys)
            return compress(values, found if rules.output == "semi" else map(not_, found))
        if rules.output == "group":
            groups: Iterable[Records] = map(list, map(entries.get, keys, repeat(())))
            if self._unique:
                groups = ([entries[key]] if key in entries else [] for key in keys)
            return zip(values, groups, strict=True)
        if not self._unique:
            matches = map(entries.get, keys, repeat((None,) if rules.lone_probes else ()))
            return chain.from_iterable(map(rules.pairs, map(repeat, values), matches))
        if rules.lone_probes:
            return rules.pairs(values, map(entries.get, keys))
        side = 0 if rules.build_is_left else 1
        pairs = rules.pairs(values, map(entries.get, keys, repeat(_NO_MATCH)))
        return (pair for pair in pairs if pair[side] is not _NO_MATCH)

    def lone_builds(self, matched: set[Any], rules: Rules) -> Iterable[Any]:
        lone = (value for key, value in self.entries.items() if key not in matched)
        return rules.pairs(
            repeat(None), chain(self._unmatchable, lone if self._unique else chain.from_iterable(lone))
        )
