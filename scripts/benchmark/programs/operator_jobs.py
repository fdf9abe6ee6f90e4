"""A job for each operator, in adryad, in plain Python, and in the peers that have it.

Each takes the engine's records, as many more with one for each key, and their shape. It gives a number.
"""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from functools import reduce
from itertools import accumulate, chain, dropwhile, islice, pairwise, takewhile
from operator import add
from typing import Any, NamedTuple

import adryad as ad

Form = Callable[[Any, Any, Any], Any]


class Job(NamedTuple):
    adryad: Form
    python: Form
    spark: Form | None = None
    dask: Form | None = None
    is_keyed: bool = False


def count(records: Iterable[Any]) -> int:
    return sum(1 for _ in records)


def last(records: Iterable[Any]) -> Any:
    return deque(records, 1)[0]


def groups(records: Iterable[Any], key: Callable[[Any], Any]) -> dict[Any, list[Any]]:
    found = defaultdict(list)
    for record in records:
        found[key(record)].append(record)
    return found


def totals(records: Iterable[Any], shape: Any) -> dict[Any, int]:
    found: dict[Any, int] = defaultdict(int)
    key, number = shape.key, shape.number
    for record in records:
        found[key(record)] += number(record)
    return found


def statistics(records: Iterable[Any], shape: Any) -> dict[Any, list[int]]:
    found: dict[Any, list[int]] = {}
    for record in records:
        state, number = found.setdefault(shape.key(record), [0, 0, 0]), shape.number(record)
        state[:] = state[0] + 1, state[1] + number, max(state[2], number)
    return found


def firsts(records: Iterable[Any], key: Callable[[Any], Any]) -> Iterable[Any]:
    found: dict[Any, Any] = {}
    for record in records:
        found.setdefault(key(record), record)
    return found.values()


def matches(records: Iterable[Any], others: Iterable[Any], key: Callable[[Any], Any]) -> Iterable[Any]:
    table = {key(each): each for each in others}
    return ((each, table.get(key(each))) for each in records)


def halves(records: Iterable[Any], number: Callable[[Any], int]) -> Iterable[tuple[int, Any]]:
    return ((number(each) % 2, each) for each in records)


def twice(record: Any) -> tuple[Any, Any]:
    return record, record


def reused(dataset: Any, shape: Any) -> int:
    return int(sum(dataset.sum(shape.number) for _ in range(3)))


JOBS = {
    "map, sum": Job(
        lambda a, _, s: a.map(s.number).sum(),
        lambda a, _, s: sum(map(s.number, a)),
        lambda a, _, s: a.map(s.number).sum(),
        lambda a, _, s: a.map(s.number).sum().compute(),
    ),
    "filter, count": Job(
        lambda a, _, s: a.filter(lambda r: s.number(r) % 3).count(),
        lambda a, _, s: count(filter(lambda r: s.number(r) % 3, a)),
        lambda a, _, s: a.filter(lambda r: s.number(r) % 3).count(),
        lambda a, _, s: a.filter(lambda r: s.number(r) % 3).count().compute(),
    ),
    "flat_map": Job(
        lambda a, _, s: a.flat_map(twice).count(),
        lambda a, _, s: count(chain.from_iterable(map(twice, a))),
        lambda a, _, s: a.flatMap(twice).count(),
        lambda a, _, s: a.map(twice).flatten().count().compute(),
    ),
    "map_values": Job(
        lambda a, _, s: a.map(twice).map_values(s.number).sum(1),
        lambda a, _, s: sum(s.number(value) for _, value in map(twice, a)),
        lambda a, _, s: a.map(twice).mapValues(s.number).values().sum(),
    ),
    "map_batches": Job(
        lambda a, _, s: a.map_batches(lambda batch: list(map(s.number, batch))).sum(),
        lambda a, _, s: sum(map(s.number, a)),
    ),
    "select": Job(
        lambda a, _, s: a.select(key=s.key, number=s.number).sum("number"),
        lambda a, _, s: sum({"key": s.key(r), "number": s.number(r)}["number"] for r in a),
    ),
    "collect": Job(
        lambda a, _, s: len(a.collect()),
        lambda a, _, s: len(list(a)),
        lambda a, _, s: len(a.collect()),
        lambda a, _, s: len(a.compute()),
    ),
    "iteration": Job(
        lambda a, _, s: count(a), lambda a, _, s: count(a), lambda a, _, s: count(a.toLocalIterator())
    ),
    "top": Job(
        lambda a, _, s: sum(map(s.number, a.top(10, s.key))),
        lambda a, _, s: sum(map(s.number, heapq.nlargest(10, a, s.key))),
    ),
    "reduce": Job(
        lambda a, _, s: a.map(s.number).reduce(add),
        lambda a, _, s: reduce(add, map(s.number, a)),
        lambda a, _, s: a.map(s.number).reduce(add),
        lambda a, _, s: a.map(s.number).fold(add).compute(),
    ),
    "max": Job(lambda a, _, s: a.max(s.number), lambda a, _, s: max(map(s.number, a))),
    "all": Job(
        lambda a, _, s: a.all(lambda r: s.number(r) >= 0), lambda a, _, s: all(s.number(r) >= 0 for r in a)
    ),
    "enumerate": Job(
        lambda a, _, s: a.enumerate().sum(0),
        lambda a, _, s: sum(place for place, _ in enumerate(a)),
        lambda a, _, s: a.zipWithIndex().values().sum(),
    ),
    "skip": Job(
        lambda a, _, s: a.skip(10).sum(s.number), lambda a, _, s: sum(map(s.number, islice(a, 10, None)))
    ),
    "take_while": Job(
        lambda a, _, s: a.take_while(lambda r: s.number(r) >= 0).count(),
        lambda a, _, s: count(takewhile(lambda r: s.number(r) >= 0, a)),
    ),
    "skip_while": Job(
        lambda a, _, s: a.skip_while(lambda r: s.number(r) < 10).count(),
        lambda a, _, s: count(dropwhile(lambda r: s.number(r) < 10, a)),
    ),
    "reverse": Job(
        lambda a, _, s: s.number(a.reverse().last()), lambda a, _, s: s.number(last(reversed(list(a))))
    ),
    "sliding_window": Job(lambda a, _, s: a.sliding_window(2).count(), lambda a, _, s: count(pairwise(a))),
    "zip": Job(lambda a, b, s: a.zip(b).count(), lambda a, b, s: count(zip(a, b, strict=False))),
    "concat": Job(
        lambda a, b, s: a.concat(b).count(),
        lambda a, b, s: count(chain(a, b)),
        lambda a, b, s: a.union(b).count(),
    ),
    "sample": Job(lambda a, _, s: a.sample(1.0, seed=1).count(), lambda a, _, s: count(a)),
    "repartition": Job(
        lambda a, _, s: a.repartition(6).count(),
        lambda a, _, s: count(list(a)),
        lambda a, _, s: a.repartition(6).count(),
    ),
    "persist": Job(
        lambda a, _, s: reused(a.persist(), s),
        lambda a, _, s: (lambda held: sum(sum(map(s.number, held)) for _ in range(3)))(list(a)),
        lambda a, _, s: (lambda held: sum(held.map(s.number).sum() for _ in range(3)))(a.cache()),
    ),
    "apply": Job(
        lambda a, _, s: a.map(s.number).apply(accumulate).last(),
        lambda a, _, s: last(accumulate(map(s.number, a))),
    ),
    "apply_partitions": Job(
        lambda a, _, s: a.apply_partitions(lambda part: map(s.number, part)).sum(),
        lambda a, _, s: sum(map(s.number, a)),
        lambda a, _, s: a.mapPartitions(lambda part: map(s.number, part)).sum(),
    ),
    "fork": Job(
        lambda a, _, s: max(
            ad.run(*[x.later.count() for x in a.fork(lambda part: halves(part, s.number), 2)])
        ),
        lambda a, _, s: max(Counter(branch for branch, _ in halves(a, s.number)).values()),
    ),
    "cross": Job(
        lambda a, _, s: a.cross(ad.range(3)).count(),
        lambda a, _, s: count((r, n) for r in a for n in range(3)),
    ),
    "count_by": Job(
        lambda a, _, s: a.count_by(s.key).max(1),
        lambda a, _, s: max(Counter(map(s.key, a)).values()),
        lambda a, _, s: a.map(lambda r: (s.key(r), 1)).reduceByKey(add).values().max(),
        lambda a, _, s: a.map(s.key).frequencies().pluck(1).max().compute(),
        True,
    ),
    "group reduce": Job(
        lambda a, _, s: a.group_by(s.key, value=s.number).reduce(add).max(1),
        lambda a, _, s: max(totals(a, s).values()),
        lambda a, _, s: a.map(lambda r: (s.key(r), s.number(r))).reduceByKey(add).values().max(),
        lambda a, _, s: a.foldby(s.key, lambda n, r: n + s.number(r), 0, add, 0).pluck(1).max().compute(),
        True,
    ),
    "group aggregate": Job(
        lambda a, _, s: (
            a.group_by(s.key).aggregate(n=ad.Count(), all=ad.Sum(s.number), most=ad.Max(s.number)).sum("most")
        ),
        lambda a, _, s: sum(most for _, _, most in statistics(a, s).values()),
        is_keyed=True,
    ),
    "map_groups": Job(
        lambda a, _, s: a.group_by(s.key).map_groups(len).max(1),
        lambda a, _, s: max(map(len, groups(a, s.key).values())),
        lambda a, _, s: a.groupBy(s.key).values().map(len).max(),
        is_keyed=True,
    ),
    "distinct": Job(
        lambda a, _, s: a.distinct(s.key).sum(s.number),
        lambda a, _, s: sum(map(s.number, firsts(a, s.key))),
        is_keyed=True,
    ),
    "set_difference": Job(
        lambda a, b, s: b.map(s.key).set_difference(a.map(s.key)).count(),
        lambda a, b, s: len(set(map(s.key, b)).difference(map(s.key, a))),
        lambda a, b, s: b.map(s.key).subtract(a.map(s.key)).count(),
        is_keyed=True,
    ),
    "sort": Job(
        lambda a, _, s: s.key(a.sort(s.key).last()),
        lambda a, _, s: s.key(sorted(a, key=s.key)[-1]),
        lambda a, _, s: max(a.sortBy(s.key).mapPartitions(lambda part: map(s.key, deque(part, 1))).collect()),
        is_keyed=True,
    ),
    "join": Job(
        lambda a, b, s: a.join(b, s.key).sum(lambda pair: s.number(pair[1])),
        lambda a, b, s: sum(s.number(pair[1]) for pair in matches(a, b, s.key)),
        lambda a, b, s: a.keyBy(s.key).join(b.keyBy(s.key)).map(lambda pair: s.number(pair[1][1])).sum(),
        is_keyed=True,
    ),
    "group_join": Job(
        lambda a, b, s: b.group_join(a, s.key).max(lambda pair: len(pair[1])),
        lambda a, b, s: (lambda found: max(len(found.get(s.key(r), ())) for r in b))(groups(a, s.key)),
        is_keyed=True,
    ),
    "hash_partition": Job(
        lambda a, _, s: a.hash_partition(s.key, 6).count(),
        lambda a, _, s: sum(map(len, groups(a, lambda r: hash(s.key(r)) % 6).values())),
        lambda a, _, s: a.keyBy(s.key).partitionBy(6).count(),
        is_keyed=True,
    ),
    "mapreduce": Job(
        lambda a, _, s: ad.mapreduce(a, lambda r: [(s.key(r), 1)], lambda _, ones: [sum(ones)]).max(),
        lambda a, _, s: max(
            len(found) for _, found in sorted(groups(((s.key(r), 1) for r in a), lambda x: x[0]).items())
        ),
        is_keyed=True,
    ),
}
