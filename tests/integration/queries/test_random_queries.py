"""Random chains of operators against plain Python, on random partitions, awkward keys and tiny budgets."""

import itertools
import math
import random
from fractions import Fraction
from functools import reduce

import pytest
from refining import COSTLY, SIZE, TREE, eager_cluster, stop_short

import adryad as ad

KEYS = [None, 0, 1, 1.0, True, -1, -2, 2**70, "a", "", b"a", (1, None), (1.0, None), frozenset({None})]
KEYS += [Fraction(1, 2), 0.5, math.nan, float("nan"), (0, float("nan")), int, *range(2, 9)]


def same_key(key):
    if isinstance(key, tuple):
        return tuple(map(same_key, key))
    return "NaN" if key != key else key


def groups(records, key=lambda record: record[0]):
    found = {}
    for record in records:
        found.setdefault(same_key(key(record)), (key(record), []))[1].append(record)
    return found


def join(left, right, how, match_none):
    def matches(a, b):
        has_none = a[0] is None or (isinstance(a[0], tuple) and None in a[0])
        return same_key(a[0]) == same_key(b[0]) and (match_none or not has_none)

    found = [(a, [b for b in right if matches(a, b)]) for a in left]
    if how in ("semi", "anti"):
        return [a for a, rights in found if bool(rights) == (how == "semi")]
    pairs = [(a, b) for a, rights in found for b in rights or [None] * (how in ("left", "outer"))]
    lone = [(None, b) for b in right if how in ("right", "outer") and not any(matches(a, b) for a in left)]
    return found if how == "group" else pairs + lone


def flatten_pair(pair):
    left, right = pair
    rights = right if isinstance(right, list) else [right or (0, 0)]
    return (left or right)[0], digest([(left or (0, 1))[1], *(each[1] for each in rights)])


def digest(numbers):
    return reduce(lambda total, n: (total * 31 + n) % 1009, numbers, 7)


def total_order(record):
    return record[1], repr(record[0])


def residue(record):
    return record[1] % 5


def source(chance):
    keys = KEYS if chance.random() < 0.7 else range(chance.choice([2, 40, 400]))
    size = chance.choice([0, 1, 7, 60, 300])
    records = [(chance.choice(keys), chance.randrange(50)) for _ in range(size)]
    if chance.random() < 0.25:
        return ad.from_iterable(records).map(stop_short), records
    return ad.from_iterable(records, partitions=chance.choice([None, 1, 2, 3, 9])), records


def ordered_step(chance, ds, xs):
    n, down = chance.choice([0, 1, 3, 20, 1000]), chance.random() < 0.5
    other, ys = source(chance) if chance.random() < 0.7 else (ds, xs)
    steps = [
        lambda: (ds.map(lambda r: (r[0], r[1] + n)), [(k, v + n) for k, v in xs]),
        lambda: (ds.filter(residue), list(filter(residue, xs))),
        lambda: (ds.flat_map(lambda r: [r] * (r[1] % 3)), [r for r in xs for _ in range(r[1] % 3)]),
        lambda: (ds.map_values(lambda v: v // 2), [(k, v // 2) for k, v in xs]),
        lambda: (ds.map_batches(lambda rs: [r for r in rs if r[1] % 2], n + 1), [r for r in xs if r[1] % 2]),
        lambda: (ds.enumerate().map(lambda r: (r[1][0], r[0])), [(r[0], i) for i, r in enumerate(xs)]),
        lambda: (ds.limit(n), xs[:n]),
        lambda: (ds.skip(n), xs[n:]),
        lambda: (ds.take_while(lambda r: r[1] != n), list(itertools.takewhile(lambda r: r[1] != n, xs))),
        lambda: (ds.skip_while(lambda r: r[1] != n), list(itertools.dropwhile(lambda r: r[1] != n, xs))),
        lambda: (ds.reverse(), xs[::-1]),
        lambda: (ds.sliding_window(2).map(flatten_pair), list(map(flatten_pair, itertools.pairwise(xs)))),
        lambda: (ds.zip(other).map(flatten_pair), list(map(flatten_pair, zip(xs, ys, strict=False)))),
        lambda: (ds.concat(other), xs + ys),
        lambda: (ds.sort(1, reverse=down), sorted(xs, key=lambda r: r[1], reverse=down)),
        lambda: (ds.sort(residue).limit(n), sorted(xs, key=residue)[:n]),
        lambda: (ds.sort((residue, ad.desc(1))), sorted(xs, key=lambda r: (residue(r), -r[1]))),
        lambda: (ds.sort(1).assume_sorted(1), sorted(xs, key=lambda r: r[1])),
        lambda: (ds.repartition(n % 7 + 1), xs),
        lambda: (ds.persist(), xs),
        lambda: (ds.hint(records=n, bytes=chance.choice([1, 10**7])), xs),
        lambda: (ds.apply(lambda a, b: itertools.chain(b, a), other), ys + xs),
        lambda: (
            ds.apply_partitions(lambda rs, whole: ((k, v + len(whole)) for k, v in rs), broadcast=[other]),
            [(k, v + len(ys)) for k, v in xs],
        ),
        lambda: (
            reduce(ad.Dataset.concat, ds.fork(lambda rs: ((r[1] % 3, r) for r in rs), 3)[::-2]),
            [r for branch in (2, 0) for r in xs if r[1] % 3 == branch],
        ),
        lambda: (ad.from_graph(ds.to_graph()), xs),
        lambda: (
            ad.iterate(ds, lambda d: d.map_values(lambda v: v + 1), rounds=2),
            [(k, v + 2) for k, v in xs],
        ),
    ]
    return chance.choice(steps)()


def unordered_step(chance, ds, xs):
    """These leave the order of keys open."""
    other, ys = source(chance) if chance.random() < 0.8 else (ds, xs)
    how = chance.choice(["inner", "left", "right", "outer", "semi", "anti", "group"])
    options = {"match_none": chance.random() < 0.7, "broadcast": chance.choice([None, True, False])}
    key = chance.choice([0, lambda r: r[0]])
    ds, other = (each.hash_partition(key, 3) if chance.random() < 0.2 else each for each in (ds, other))
    values = [(k, [r[1] for r in rs]) for k, rs in groups(xs).values()]

    def joined(left, lefts, right, rights):
        made = (
            left.group_join(right, key, **options)
            if how == "group"
            else left.join(right, key, how=how, **options)
        )
        expected = join(lefts, rights, how, options["match_none"])
        return (
            (made, expected)
            if how in ("semi", "anti")
            else (made.map(flatten_pair), list(map(flatten_pair, expected)))
        )

    def sorted_side(side, records, down):
        records = sorted(((v % 20, v) for _, v in records), key=lambda r: r[0], reverse=down)
        made = ad.from_iterable(records, partitions=chance.choice([1, 4]))
        in_order = made.assume_sorted if chance.random() < 0.5 else made.sort
        return in_order(key, reverse=down), records

    down = chance.random() < 0.5
    named = {
        "n": ad.Count(),
        "low": ad.Min(1),
        "last": ad.Last(1),
        "kinds": ad.CountDistinct(1),
        "sum": ad.Sum(1),
    }
    steps = [
        lambda: (ds.count_by(key), [(k, len(vs)) for k, vs in values]),
        lambda: (
            ds.group_by(key, value=lambda r: [r[1]]).reduce(lambda a, b: a + b).map_values(digest),
            [(k, digest(vs)) for k, vs in values],
        ),
        lambda: (
            ds.group_by(key, value=1).aggregate(ad.Collect()).map_values(digest),
            [(k, digest(v)) for k, v in values],
        ),
        lambda: (
            ds.group_by(key).aggregate(**named).map(lambda r: (r["key"], digest(r[name] for name in named))),
            [(k, digest([len(vs), min(vs), vs[-1], len(set(vs)), sum(vs)])) for k, vs in values],
        ),
        lambda: (ds.group_by(key, value=1).map_groups(digest), [(k, digest(vs)) for k, vs in values]),
        lambda: (
            ds.group_by(key, value=1, order_by=ad.desc(residue)).flat_map_groups(
                lambda k, vs: [(k, digest(vs))]
            ),
            [(k, digest(sorted(vs, key=lambda v: -(v % 5)))) for k, vs in values],
        ),
        lambda: (
            ds.group_by(key, order_by=residue).aggregate(ad.First(1)),
            [(k, min(vs, key=lambda v: v % 5)) for k, vs in values],
        ),
        lambda: (ds.distinct(key), [rs[0] for _, rs in groups(xs).values()]),
        lambda: (ds.set_union(other), [rs[0] for _, rs in groups(xs + ys, lambda r: r).values()]),
        lambda: (
            ds.set_difference(other),
            [rs[0] for k, (_, rs) in groups(xs, lambda r: r).items() if k not in set(map(same_key, ys))],
        ),
        lambda: (ds.range_partition(1, n=chance.choice([None, 3])), xs),
        lambda: (
            ds.cross(other.limit(0).concat(ad.from_iterable(ys[:3]))).map(flatten_pair),
            [flatten_pair((a, b)) for a in xs for b in ys[:3]],
        ),
        *[lambda: joined(ds, xs, other, ys)] * 5,
        *[lambda: joined(*sorted_side(ds, xs, down), *sorted_side(other, ys, down))] * 2,
    ]
    made, expected = chance.choice(steps)()
    return made.sort(total_order), sorted(expected, key=total_order)


def check(seed):
    chance = random.Random(seed)
    ds, expected = source(chance)
    for _ in range(chance.randint(1, 5)):
        ds, expected = chance.choice([ordered_step, unordered_step])(chance, ds, expected)
        if len(expected) > 600:
            ds, expected = ds.limit(600), expected[:600]
    found, count, total = ad.run(ds.later.collect(), ds.later.count(), ds.later.sum(1))
    assert repr(found) == repr(expected), f"seed {seed}\n{ds.explain()}"
    assert (count, total) == (len(expected), sum(v for _, v in expected))
    assert repr(ds.take(4)) == repr(expected[:4]), f"seed {seed}"


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(("workers", "memory"), [(2, None), (3, "64KiB")])
def test_random_chains_equal_plain_python(workers, memory, optimize):
    first = 1000 * workers + 500 * optimize
    with ad.local(workers=workers, memory=memory, optimize=optimize):
        for seed in range(first, first + (20 if memory else 50)):
            check(seed)


@pytest.mark.parametrize(("workers", "daemons"), [(1, None), (2, None), (3, 3)])
def test_random_chains_with_every_rewrite_forced(tmp_path, workers, daemons):
    with eager_cluster(tmp_path, workers=workers, daemons=daemons) as rewrites:
        for seed in range(100 * workers, 100 * workers + 10):
            check(seed)
        assert rewrites().keys() >= {SIZE, COSTLY, *([TREE] if daemons else [])}
