"""Join operators: hash join, which spills, broadcast join, merge join and cross join."""

from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, replace
from itertools import chain, compress, product, repeat
from operator import not_
from typing import Any

from adryad.operators.interpreted.join_table import JoinTable, Rules
from adryad.operators.spilling import HashedSpill, Spill, preceded_by
from adryad.records.batches import Pacer, Records, weigh_batch
from adryad.records.keys import canonical, is_immutable
from adryad.runtime.attempt import current
from adryad.runtime.inputs import Inputs
from adryad.runtime.memory import holds_records
from adryad.runtime.merging import Run
from adryad.udf.ordering import Order, comparing, count_before
from adryad.udf.selectors import Selector

ENTRY_BYTES = 90
Pick = tuple[Selector, Selector]  # A side's key, and the record that it contributes.
_OF_PAIRS = (Selector(0), Selector(1))


@dataclass
class _Side:
    batches: AsyncIterator[Records]
    pick: Pick

    async def columns(self) -> AsyncIterator[tuple[Records, Records]]:
        key, value = self.pick
        async for batch in self.batches:
            yield canonical(key(batch)), value(batch)


class _Load:
    """As much of the build side as fits in memory."""

    def __init__(self) -> None:
        self.keys: Records = []
        self.values: Records = []
        self.weight = 0
        self.complete = False

    async def fill(self, side: _Side, memory: float) -> _Load:
        async for keys, values in side.columns():
            self.keys += keys
            self.values += values
            self.weight += weigh_batch(values) + ENTRY_BYTES * len(keys)
            if side.pick[0].calls_user_code or side.pick == _OF_PAIRS:  # Otherwise keys are parts of records.
                self.weight += weigh_batch(keys)
            if self.weight > memory:
                return self
        self.complete = True
        return self

    def table(self, rules: Rules) -> JoinTable:
        keys, values, self.keys, self.values = self.keys, self.values, [], []
        return JoinTable(keys, values, rules.match_none)


async def _probe(table: JoinTable, probe: _Side, rules: Rules) -> AsyncIterator[Iterable[Any]]:
    matched: set[Any] = set()
    key, value = probe.pick
    async for batch in probe.batches:
        keys, values = key(batch), value(batch)  # The table checks the keys in its own way.
        if rules.lone_builds:
            matched.update(compress(canonical(keys), table.holds(keys)))
        yield table.probe(keys, values, rules)
    if rules.lone_builds:
        yield table.lone_builds(matched, rules)


async def _join(
    probe: _Side, build: _Side, rules: Rules, depth: int = 0, load: _Load | None = None
) -> AsyncIterator[Iterable[Any]]:
    """Grace hash join: one table if the build side fits, or else both sides spilled by hash."""
    load = load or await _Load().fill(build, current().memory)
    if load.complete:
        async for results in _probe(load.table(rules), probe, rules):
            yield results
        return
    probes, builds = HashedSpill(_OF_PAIRS[0], depth), HashedSpill(_OF_PAIRS[0], depth)
    for pairs in Pacer().batches(zip(load.keys, load.values, strict=True)):
        builds.add(pairs)
    load.keys, load.values = [], []
    for side, spill in ((build, builds), (probe, probes)):
        async for keys, values in side.columns():
            spill.add(list(zip(keys, values, strict=True)))
    for probe_part, build_part in zip(probes.parts(), builds.parts(), strict=True):
        if len(build_part) > 0.9 * len(builds):  # Hashing does not split it: one key has nearly all.
            joined = _join_in_loads(probe_part, build_part, rules)
        else:
            sides = _Side(probe_part.batches(), _OF_PAIRS), _Side(build_part.batches(), _OF_PAIRS)
            joined = _join(*sides, rules, depth + 1)
        async for results in joined:
            yield results


async def _join_in_loads(probes: Spill, builds: Spill, rules: Rules) -> AsyncIterator[Iterable[Any]]:
    """Block nested loops: read the probe side for each load of the other, then for the unmatched."""
    build = _Side(builds.batches(), _OF_PAIRS)
    in_one_pass = rules.output == "group"  # Its lists must fit in memory anyway.
    known: set[Any] = set()
    complete = False
    while not complete:
        load = await _Load().fill(build, float("inf") if in_one_pass else current().memory)
        table, complete = load.table(rules), load.complete
        known.update(table.keys())
        if rules.output in ("pairs", "group"):
            async for results in _probe(
                table, _Side(probes.batches(), _OF_PAIRS), replace(rules, lone_probes=False)
            ):
                yield results
        del table
    if rules.lone_probes or rules.output in ("semi", "anti"):
        async for keys, values in _Side(probes.batches(), _OF_PAIRS).columns():
            found = map(known.__contains__, keys)
            kept = compress(values, found if rules.output == "semi" else map(not_, found))
            yield rules.pairs(kept, repeat(None)) if rules.lone_probes else kept


def _sides(inputs: Inputs, picks: tuple[Pick, Pick]) -> tuple[_Side, _Side]:
    probe, build = (_Side(side.batches(), pick) for side, pick in zip(inputs.sides(), picks, strict=True))
    return probe, build


@holds_records
async def hash_join(
    inputs: Inputs, *, picks: tuple[Pick, Pick], rules: Rules
) -> AsyncIterator[Iterable[Any]]:
    """Join by probing a table of the second input with the first."""
    async for batch in _join(*_sides(inputs, picks), rules):
        yield batch


@holds_records
async def broadcast_join(
    inputs: Inputs, *, picks: tuple[Pick, Pick], rules: Rules, table_name: int, join_name: int
) -> AsyncIterator[Iterable[Any]]:
    """Join with a small second input, which every vertex gets whole.

    A worker keeps the table for the join's other vertices; if it is immutable, for other joins too.
    """
    attempt = current()
    probe, build = _sides(inputs, picks)
    cache, names = attempt.job_cache, (("table", table_name), ("join", join_name))
    table, _ = cache.get(names[0]) or cache.get(names[1]) or (None, 0)
    if table is None:
        load = await _Load().fill(build, attempt.memory)
        if load.complete:
            name = names[0] if is_immutable(load.values) else names[1]
            table = load.table(rules)
            while cache and sum(size for _, size in cache.values()) > attempt.memory:
                del cache[next(iter(cache))]
            cache[name] = table, load.weight
    async for batch in _probe(table, probe, rules) if table else _join(probe, build, rules, 0, load):
        yield batch


async def _merge(probe: _Side, build: _Side, rules: Rules, reverse: bool) -> AsyncIterator[Iterable[Any]]:
    """Join two sorted sides, one range of keys at a time."""
    sides = probe, build
    runs = [Run(side.batches, Order(side.pick[0], reverse)) for side in sides]
    while True:
        for run in runs:
            await run.top_up()
        unfinished = [run for run in runs if not run.ended]
        if not unfinished or sum(weigh_batch(run.records) for run in runs) > current().memory:
            break
        with comparing(lasts := [run.keys[-1] for run in unfinished]):
            bound = (max if reverse else min)(lasts)
        taken = [run.take(count_before(run.keys, bound, reverse, ties=False))[0] for run in runs]
        if any(taken):
            async for results in _join(
                _Side(preceded_by(taken[0]), probe.pick), _Side(preceded_by(taken[1]), build.pick), rules
            ):
                yield results
        else:  # All that is held has the bound's key, and there may be more.
            await next(run for run in unfinished if run.keys[-1] is bound).extend()
    last = [
        _Side(preceded_by(run.records, side.batches), side.pick)
        for run, side in zip(runs, sides, strict=True)
    ]
    async for results in _join(last[0], last[1], rules):
        yield results


@holds_records
async def merge_join(
    inputs: Inputs, *, picks: tuple[Pick, Pick], rules: Rules, reverse: bool
) -> AsyncIterator[Iterable[Any]]:
    async for batch in _merge(*_sides(inputs, picks), rules, reverse):
        yield batch


@holds_records
async def cross(inputs: Inputs) -> AsyncIterator[Iterable[Any]]:
    left, right = inputs.sides()
    held: Records = []
    overflow: Spill | None = None
    async for batch in right.batches():
        if overflow is None and weigh_batch(held) < current().memory:
            held += batch
        else:
            overflow = Spill() if overflow is None else overflow
            overflow.add(batch)
    async for lefts in left.batches():
        if overflow is None:
            yield product(lefts, held)
        else:
            for record in lefts:
                yield zip(repeat(record), chain(held, overflow))
