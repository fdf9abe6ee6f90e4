import itertools
import math
import operator
import random
import re
import statistics
import subprocess
import sys
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

import adryad as ad

SALES = [{"shop": shop, "item": n % 3, "price": n} for n, shop in enumerate("abcabcaab")]


def by_shop(value):
    return {shop: value([r for r in SALES if r["shop"] == shop]) for shop in "abc"}


def prices(rows):
    return [row["price"] for row in rows]


@pytest.mark.parametrize(
    ("aggregator", "plain"),
    [
        (ad.Count(), len),
        (ad.Sum("price"), lambda rows: sum(prices(rows))),
        (ad.Min("price"), lambda rows: min(prices(rows))),
        (ad.Max(lambda r: -r["price"]), lambda rows: -min(prices(rows))),
        (ad.Mean("price"), lambda rows: statistics.fmean(prices(rows))),
        (ad.First(), lambda rows: rows[0]),
        (ad.Last("price"), lambda rows: rows[-1]["price"]),
        (ad.Collect("price"), prices),
        (ad.CountDistinct("item"), lambda rows: len({r["item"] for r in rows})),
        (ad.Top(2, "item"), lambda rows: sorted(rows, key=lambda r: -r["item"])[:2]),
        (
            ad.Aggregator(start=str, add=lambda s, r: s + str(r["price"]), merge=operator.add, finish=list),
            lambda rows: list(map(str, prices(rows))),
        ),
    ],
    ids=lambda each: getattr(each, "__name__", None) or repr(each),
)
def test_each_aggregator(aggregator, plain):
    sales = ad.from_iterable(SALES, partitions=4)
    assert sales.aggregate(aggregator) == plain(SALES)
    assert dict(sales.group_by("shop").aggregate(aggregator).collect()) == by_shop(plain)
    assert dict(sales.reverse().group_by("shop", order_by="price").aggregate(aggregator)) == by_shop(plain)


def test_an_aggregator_may_be_subclassed_and_used_twice():
    class Longest(ad.Aggregator):
        def __init__(self):
            super().__init__(start=int, add=lambda n, word: max(n, len(word)), merge=max)

    words, longest, gathered = ad.from_iterable(["to", "be", "not"]), Longest(), ad.Collect()
    assert words.aggregate(a=longest, b=longest) == {"a": 3, "b": 3}
    assert words.group_by(len).aggregate(gathered).sort().collect() == [(2, ["to", "be"]), (3, ["not"])]
    assert words.aggregate(gathered) == ["to", "be", "not"]


def test_named_aggregators_give_dicts_with_the_key_fields():
    sales = ad.from_iterable(SALES)
    rows = sales.group_by(("shop", "item"), value="price").aggregate(n=ad.Count(), most=ad.Max())
    assert rows.sort(("shop", "item")).take(2) == [
        {"shop": "a", "item": 0, "n": 3, "most": 6},
        {"shop": "a", "item": 1, "n": 1, "most": 7},
    ]
    assert sales.group_by(len).aggregate(n=ad.Count()).collect() == [{"key": 3, "n": 9}]
    assert sales.group_by(("shop",)).aggregate(n=ad.Count()).sort("shop").first() == {"shop": "a", "n": 4}
    with pytest.raises(ad.UsageError, match="`shop` names both"):
        sales.group_by("shop").aggregate(shop=ad.Count())


def test_actions_on_an_empty_dataset():
    empty = ad.from_iterable([])
    assert (empty.count(), empty.sum(), empty.collect(), empty.top(2), list(empty)) == (0, 0, [], [], [])
    assert (empty.any(), empty.all(), empty.aggregate(ad.Collect())) == (False, True, [])
    assert empty.sort().concat(empty.count_by()).take(1) == []
    assert len(empty.to_pandas()) == empty.to_arrow().num_rows == 0
    for action in (empty.first, empty.last, empty.min, empty.max, empty.mean, lambda: empty.reduce(max)):
        with pytest.raises(ad.EmptyDataset):
            action()


def test_actions_give_plain_pythons_answers():
    words = [f"{n * 7919 % 1000:x}" for n in range(5000)]
    ds = ad.from_iterable(words)
    assert ds.top(50, key=len) == sorted(words, key=len, reverse=True)[:50]
    assert ds.reduce(operator.add) == "".join(words)
    assert (ds.min(), ds.max(), ds.first(), ds.last()) == (min(words), max(words), words[0], words[-1])
    assert ds.mean(len) == statistics.fmean(map(len, words))
    assert ds.any(str.isalpha) and not ds.all(str.isalpha) and ds.all(str.isalnum) and not ds.any(str.isspace)
    assert repr(ad.from_iterable([1.0, 1, True], partitions=3).max()) == "1.0"


def test_fields_are_items_or_attributes():
    @dataclass
    class Row:
        name: str

    assert ad.from_iterable([Row("a"), {"name": "b"}], partitions=1).select("name").collect() == [
        {"name": "a"},
        {"name": "b"},
    ]


def test_nan_sorts_after_every_number():
    values = [3, math.nan, 1.5, np.float32("nan"), -math.inf, math.inf] * 40
    found = ad.from_iterable(values).sort().collect()
    assert found[:160] == sorted(v for v in values if v == v)
    assert list(map(type, found[160:])) == [float, np.float32] * 40
    assert ad.from_iterable(values).min() == -math.inf
    assert ad.from_iterable([(1, math.nan), (1, 2), (0, 5)]).sort().take(2) == [(0, 5), (1, 2)]


def test_descending_parts_of_any_type():
    rows = [(name, n) for n in (1, 2.5, 3) for name in "bca"]
    assert ad.from_iterable(rows).sort((ad.desc(0), 1)).collect() == sorted(
        rows, key=lambda r: (-ord(r[0]), r[1])
    )
    assert ad.from_iterable(rows).top(1, (1, ad.desc(0))) == [("a", 3)]


@pytest.mark.parametrize(
    "query",
    [
        lambda ds: ds.sort().collect(),
        lambda ds: ds.sort().take(1),
        lambda ds: ds.top(2),
        lambda ds: ds.min(),
        lambda ds: ds.group_by(bool).aggregate(ad.Max()).collect(),
    ],
)
@pytest.mark.parametrize("partitions", [1, 3])
def test_keys_that_do_not_compare_are_named(query, partitions):
    with pytest.raises(
        ad.JobFailed, match=r"(?s)failed.*keys ('x' and [17]|[17] and 'x') cannot be compared"
    ):
        query(ad.from_iterable([1, "x", 7], partitions=partitions))


def test_a_seeded_sample_does_not_depend_on_partitions():
    samples = [ad.range(20_000, partitions=n).sample(0.1, seed=5).collect() for n in (1, 7, 30)]
    assert samples[0] == samples[1] == samples[2] == sorted(set(samples[0]))
    assert 1800 < len(samples[0]) < 2200
    assert samples[0] != ad.range(20_000).sample(0.1, seed=6).collect()
    assert 1700 < ad.range(20_000).sample(0.1).count() < 2300


def test_positions_across_many_batches():
    numbers, plain = (
        ad.range(50_000, partitions=5).filter(lambda n: n % 7),
        [n for n in range(50_000) if n % 7],
    )
    assert numbers.reverse().collect() == plain[::-1]
    assert numbers.skip(9000).limit(30_000).enumerate(1).collect() == list(enumerate(plain[9000:39_000], 1))
    assert numbers.zip(ad.range(10**5).map(str)).collect() == list(
        zip(plain, map(str, range(10**5)), strict=False)
    )
    assert numbers.sliding_window(3).collect() == list(zip(plain, plain[1:], plain[2:], strict=False))


def partitions_of(ds):
    return ds.apply_partitions(lambda records: [list(records)]).collect()


def test_layouts():
    numbers = ad.range(1000)
    assert partitions_of(ad.range(7).repartition(3)) == [[0, 1], [2, 3], [4, 5, 6]]
    assert partitions_of(ad.range(6).range_partition(None, bounds=[2, 5])) == [[0, 1], [2, 3, 4], [5]]
    hashed = partitions_of(numbers.map(lambda n: 8 * n).hash_partition(None, 8))
    assert sorted(itertools.chain(*hashed)) == list(range(0, 8000, 8))
    assert min(map(len, hashed)) > 60


@pytest.mark.parametrize("stored", [False, True])
def test_ranges_are_even_though_partitions_are_not(stored, tmp_path):
    lines = [f"{n:07}" + "x" * (200 if n < 5000 else 1) for n in range(200_000)]
    if stored:
        (tmp_path / "lines").write_text("\n".join(lines[5000:]))
        ds = ad.read_text(tmp_path / "lines")
    else:
        ds = ad.from_iterable(lines[:100], partitions=9).concat(ad.from_iterable(lines[100:], partitions=1))
    sizes = ds.range_partition(None, n=4).apply_partitions(lambda part: [sum(1 for _ in part)]).collect()
    assert len(sizes) == 4 and max(sizes) < 1.5 * min(sizes)


def test_assumptions_are_checked():
    pairs = ad.range(100).map(lambda n: (n % 10, n))
    assert pairs.hash_partition(0).map(list).assume_hash_partitioned(0).count() == 100
    assert pairs.range_partition(0).map(list).assume_range_partitioned(0).count() == 100
    across = ad.from_iterable([2, 3, 0, 1], partitions=2)
    for wrong, message in [
        (pairs.assume_hash_partitioned(0), "not hash partitioned"),
        (pairs.assume_sorted(0), "the key 0 follows 9"),
        (across.assume_sorted(), "the key 0 follows 3"),
        (across.assume_range_partitioned(None), "reaches 3"),
    ]:
        with pytest.raises(ad.JobFailed, match=message):
            wrong.collect()


def test_batch_formats():
    rows = ad.from_iterable(SALES, partitions=1)
    assert rows.map_batches(lambda batch: [len(batch)], size=4).collect() == [4, 4, 1]
    dear = [row for row in SALES if row["price"] > 5]
    assert rows.map_batches(lambda frame: frame[frame.price > 5], format="pandas").collect() == dear
    assert rows.map_batches(lambda table: table.slice(6), size=9, format="arrow").collect() == dear
    doubled = rows.map_batches(lambda columns: {"twice": columns["price"] * 2}, format="numpy")
    assert doubled.collect() == [{"twice": 2 * price} for price in prices(SALES)]
    points = ad.range(6).map(lambda n: np.array([n, 1.0]))
    assert points.map_batches(lambda array: array.sum(axis=1), format="numpy").collect() == [1, 2, 3, 4, 5, 6]
    assert rows.to_pandas().to_dict("records") == rows.to_arrow().to_pylist() == SALES


def test_apply_partitions_needs_matching_partitions():
    left = ad.range(6, partitions=2)
    assert left.apply_partitions(zip, ad.range(6, 12, partitions=2)).collect() == [
        (n, n + 6) for n in range(6)
    ]
    with pytest.raises(ad.UsageError, match=r"equally many partitions, not \[2, 3\]"):
        left.apply_partitions(zip, ad.range(6, partitions=3)).collect()


def test_errors_in_whole_partition_functions_name_their_step():
    def stops(records):
        raise StopIteration

    with pytest.raises(ad.JobFailed, match=r"apply\(stops") as failure:
        ad.range(5).apply(stops).collect()
    assert isinstance(failure.value.__cause__, StopIteration)
    with pytest.raises(ad.JobFailed, match=r"^map\("):
        ad.range(5).map(lambda n: 1 / n).apply_partitions(list).collect()
    with pytest.raises(ad.JobFailed, match="fork has no branch 2"):
        ad.range(5).fork(lambda part: ((2, n) for n in part), 2)[0].collect()


@pytest.mark.parametrize(
    "share", [lambda ds: ds, lambda ds: ds.persist(), lambda ds: ds.fork(lambda p: ((0, r) for r in p), 1)[0]]
)
def test_each_consumer_gets_its_own_records(share):
    shared = share(ad.range(5).map(lambda n: [n]))
    changed, untouched = ad.run(
        shared.map(lambda r: r.append(1) or r).later.collect(), shared.later.collect()
    )
    assert (changed, untouched) == ([[n, 1] for n in range(5)], [[n] for n in range(5)])


def test_joins_that_share_a_side_do_not_see_each_others_changes():
    side = ad.range(5).map(lambda n: [n])
    first = (
        ad.range(5).join(side, None, 0, broadcast=True).map(lambda pair: pair[1].append("changed") or pair[0])
    )
    assert sorted(first.join(side, None, 0, broadcast=True)) == [(n, [n]) for n in range(5)]


def test_serial_number_keys_match_whatever_equals_them():
    probes = ad.from_iterable([1.0, True, np.int64(2), -1, 2.5, "1", None, 9, 2**61, 3], partitions=1)
    found = probes.join(ad.range(4), None, broadcast=True).collect()
    assert [right for _, right in found] == [1, 1, 2, 3]


def test_random_keys_count_each_record_once():
    def anywhere(_):
        return random.randrange(20)

    numbers = ad.range(3000)
    sizes = numbers.group_by(anywhere).map_groups(len).collect()
    assert (len(sizes), sum(size for _, size in sizes)) == (20, 3000)
    assert sorted(numbers.sort(lambda _: random.random())) == list(range(3000))
    assert numbers.join(ad.range(20), anywhere, None, broadcast=False).count() == 3000
    drawn = numbers.map(anywhere)
    assert drawn.zip(drawn).all(lambda pair: pair[0] == pair[1])


def test_persist_is_lazy_and_can_be_undone(jobs):
    kept = ad.range(50).map(lambda _: random.random()).persist()
    assert jobs() == []
    first = kept.collect()
    assert first == kept.collect() == list(kept.map(float))
    assert kept.unpersist().collect() != first


def test_very_long_chains():
    ds = ad.range(3)
    for _ in range(1500):
        ds = ds.map(lambda n: n + 1)
    assert ds.collect() == [1500, 1501, 1502]
    for _ in range(30):
        ds = ds.flat_map(lambda n: [n])
    assert ds.sum() == 4503


@pytest.mark.parametrize(
    ("name", "ours"),
    [("reduceByKey", ".reduce(f)"), ("SelectMany", "flat_map"), ("union", "concat"), ("flatMap", "flat_map")],
)
def test_other_engines_names_point_to_ours(name, ours):
    with pytest.raises(AttributeError, match=re.escape(ours)):
        getattr(ad.range(3), name)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda ds: ds.map("name"),
        lambda ds: ds.limit(-1),
        lambda ds: ds.sample(5),
        lambda ds: ds.zip([1]),
        lambda ds: ds.join(ds, 0, how="full"),
        lambda ds: ds.count_by(["a"]),
        lambda ds: ds.aggregate(ad.Count),
        lambda ds: ds.map_batches(list, format="polars"),
        lambda ds: ad.run(ds),
        bool,
        lambda ds: ad.iterate(ds, list),
    ],
)
def test_mistakes_are_refused_where_they_are_written(mistake):
    with pytest.raises(ad.UsageError):
        mistake(ad.range(3))


def test_type_checkers_follow_the_record_type(tmp_path):
    (tmp_path / "job.py").write_text("""
from typing import Any, assert_type
import adryad as ad

lines = ad.read_text("x")
counts = lines.flat_map(lambda line: line.split()).count_by()
assert_type(counts.collect(), list[tuple[str, int]])
assert_type(counts.map_values(float).sort(1).first(), tuple[str, float])
assert_type(lines.group_by(len).map_groups(len), ad.Dataset[tuple[int, int]])
assert_type(lines.join(ad.range(3), len, None, how="left").take(1), list[tuple[str, int | None]])
assert_type(ad.run(lines.later.count(), lines.enumerate().later.last()), tuple[int, tuple[int, str]])
assert_type(lines.later.top(n=2, key=len), ad.Action[list[str]])
assert_type(lines.write_csv("y", header=False), None)
assert_type(lines.aggregate(ad.Count()), int)
assert_type(lines.aggregate(n=ad.Count()), dict[str, Any])
assert_type(lines.later.aggregate(ad.Count()), ad.Action[int])
assert_type(lines.later.aggregate(n=ad.Count()), ad.Action[dict[str, Any]])
lines.write_csv("y", header=None)  # type: ignore[arg-type]
lines.later.take()  # type: ignore[call-arg]
lines.any(lambda line: line.real)  # type: ignore[attr-defined]
ad.range(3).map(lambda n: n.upper())

flags, counting = lines.map(str.isupper), lines.later.any()
numbers: ad.Dataset[int] = flags
later, some = ad.range(3).later, ad.range(3).later.first()
later, some = flags.later, counting
longest = ad.Aggregator(start=int, add=max, merge=max, finish=bool)
wider: ad.Aggregator[int] = longest
wider = ad.Count()
""")
    root = str(next(iter(ad.__path__))).removesuffix("adryad")
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--follow-imports=silent",
        "--no-site-packages",
        "job.py",
    ]
    checked = subprocess.run(command, cwd=tmp_path, env={"MYPYPATH": root}, capture_output=True, text=True)
    assert re.findall(r"error: (.*?)  \[", checked.stdout) == ['"int" has no attribute "upper"']


def test_jobs_of_one_action_agree_on_what_they_share():
    left, right = ad.range(1000).fork(lambda part: ((random.randrange(2), n) for n in part), 2)
    assert sorted(left.persist().concat(right.persist())) == list(range(1000))
    assert sorted(ad.iterate(ad.range(0), lambda ds: ds.concat(left, right), rounds=1)) == list(range(1000))
    drawn = ad.range(100).map(lambda _: random.randrange(10**9))
    assert len(set(ad.run(drawn.later.sum(), drawn.persist().later.sum()))) == 1


def test_means_of_flags_and_durations():
    flags = ad.range(10).map(lambda n: np.float64(n) > 4)
    assert flags.mean() == flags.group_by(lambda _: 0).aggregate(ad.Mean()).first()[1] == 0.5
    assert ad.range(3).mean(timedelta) == timedelta(1)


def test_descending_ranges_are_checked_their_own_way():
    ranged = ad.range(8).range_partition(ad.desc(), n=2).map(int)
    assert ranged.assume_range_partitioned(ad.desc()).sort(reverse=True).collect() == list(range(7, -1, -1))
    with pytest.raises(ad.JobFailed, match="not range partitioned"):
        ad.range(8, partitions=2).assume_range_partitioned(ad.desc()).collect()


def test_a_filter_may_change_its_record():
    def fold_up(row):
        row["k"] = -(row["k"] % 2)
        return True

    rows = ad.range(4).map(lambda n: {"k": n})
    assert sorted(rows.hash_partition("k", 4).persist().filter(fold_up).count_by("k")) == [(-1, 2), (0, 2)]
    assert [row["k"] for row in rows.sort("k").filter(lambda row: fold_up(row))] == [0, -1, 0, -1]


def test_while_tests_matter_only_up_to_the_first_that_fails():
    lines = ad.from_iterable(["#a", "b", "", "c"], partitions=2)
    assert lines.skip_while(lambda line: line[0] == "#").collect() == ["b", "", "c"]
    assert lines.take_while(lambda line: line[0] == "#").collect() == ["#a"]
    with pytest.raises(ad.JobFailed, match="IndexError"):
        lines.take_while(lambda line: line[0]).collect()


def test_sorted_sides_whose_keys_do_not_compare_still_join():
    joined = ad.range(3).join(ad.from_iterable("ab").sort(), None, how="left")
    assert sorted(joined.collect()) == sorted(joined) == [(0, None), (1, None), (2, None)]


def test_a_random_key_is_not_trusted_as_a_layout():
    def anywhere(_):
        return random.randrange(5)

    assert ad.range(1000).hash_partition(anywhere, 4).count_by(anywhere).count() == 5


def test_missing_values_of_pandas():
    counts = ad.from_iterable([pd.NA, pd.NaT, math.nan] * 2).count_by()
    assert sorted(map(str, counts)) == ["(<NA>, 2)", "(NaT, 2)", "(nan, 2)"]
    times = [pd.Timestamp(3), pd.NaT, pd.Timestamp(1), pd.Timestamp(2)]
    assert ad.from_iterable(times, partitions=1).sort().collect() == [*times[2:], *times[:2]]


def test_batch_formats_lose_nothing():
    rows = [{"k": "a", "v": 2**60 + 1, "tags": [1]}, {"k": "a", "v": None, "tags": [1, 2]}]
    ds = ad.from_iterable(rows, partitions=1)
    for format in ("numpy", "pandas", "arrow"):
        assert ds.map_batches(lambda batch: batch, format=format).collect() == rows
    counted = ds.map_batches(lambda frame: frame.groupby("k").count(), format="pandas")
    assert counted.collect() == [{"k": "a", "v": 1, "tags": 2}]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (lambda ds: ds.group_by("b").map_groups(list), "no field 'b': {'a': 1}"),
        (lambda ds: ds.distinct(), "the key {'a': 1} of type dict"),
        (lambda ds: ds.map_batches(lambda _: None), "must return or yield records"),
        (lambda ds: ds.apply(any), "must return or yield records"),
        (lambda ds: ds.fork(iter, 2)[0], "must yield (branch, record)"),
    ],
)
def test_common_mistakes_name_their_cause(query, message):
    with pytest.raises(ad.JobFailed, match=re.escape(message)):
        query(ad.from_iterable([{"a": 1}])).collect()


def test_an_iterator_that_escapes_its_function_is_refused():
    with pytest.raises(ad.JobFailed, match="can be read only inside"):
        ad.range(9000).apply(lambda records: [records]).map(list).collect()


def test_a_sort_key_may_change_its_record():
    rows = ad.range(50).map(lambda n: {"k": -n, "v": n})
    assert rows.sort(lambda row: row.pop("k")).collect() == [{"v": n} for n in range(49, -1, -1)]
