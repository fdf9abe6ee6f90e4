"""Queries that run as SQL give plain Python's answers.

Python takes over from a query that fails, and from a scan that is tried again, so each test also checks why.
"""

import asyncio
import json
import math
import os
import random
import signal
from collections import Counter
from contextlib import contextmanager, suppress
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from random_expressions import TAME, WILD, outcomes, random_expression, random_rows, write_rows
from random_tables import Queries, grouped, joined

import adryad as ad
from adryad import col

LEFT = "SQL left to Python: "
GUARD, UNHELD = "a value that SQL treats differently", "values that columns cannot hold"
FOR_THE_VALUES = {GUARD, UNHELD, "Out of Range Error", "Conversion Error"}
FOR_THE_MEMORY = {"more rows than fit", "Out of Memory Error"}
SEEDS = int(os.environ.get("SEEDS", 30))


class Watch:
    def __init__(self, path):
        self.path, self.seen = path, 0
        self.jobs()

    def jobs(self):
        """Those since the last call."""
        jobs = json.loads(self.path.read_text())
        fresh, self.seen = jobs[self.seen :], len(jobs)
        return fresh

    def reasons(self, jobs=None):
        """Why SQL was left to Python, in jobs where no attempt failed."""
        jobs = self.jobs() if jobs is None else jobs
        assert all(job["attempts"] - job["backups"] <= job["vertices"] for job in jobs)
        return {name.removeprefix(LEFT) for job in jobs for name in job["counters"] if name.startswith(LEFT)}

    def collect(self, dataset, allowed=()):
        assert "SELECT" in dataset.explain()
        self.jobs()
        records = dataset.collect()
        assert self.reasons() <= set(allowed)
        return records


@contextmanager
def watched(folder, **options):
    with ad.local(workers=2, columnar=True, stats=folder / "stats.json", **options):
        yield Watch(folder / "stats.json")


@pytest.fixture(scope="class")
def class_watch(tmp_path_factory, request):
    with watched(tmp_path_factory.mktemp("columnar"), **getattr(request.cls, "options", {})) as made:
        yield made


@pytest.fixture
def watch(class_watch):
    class_watch.jobs()
    return class_watch


def table(folder, *parts):
    """A Parquet file, and a partition, for each dict of columns."""
    folder.mkdir(exist_ok=True)
    for n, columns in enumerate(parts):
        pq.write_table(pa.table(columns), folder / f"{n:03}.parquet")
    first, *others = (ad.read_parquet(folder / f"{n:03}.parquet") for n in range(len(parts)))
    return first.concat(*others) if others else first


def bag(records):
    return Counter(map(repr, records))


def values_by_key(pairs):
    return {key: [value for _, value in rows] for key, rows in grouped(pairs, lambda pair: pair[0])}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder, chance = tmp_path_factory.mktemp("sources"), random.Random(0)
    made = []
    for n, values in enumerate((TAME, WILD)):
        tables = [(random_rows(chance, count, values), files) for count, files in ((90, 3), (25, 2))]
        made.append((values, [(write_rows(folder / f"{n}-{k}", rows, k), rows) for rows, k in tables]))
    return made


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Many vectors and row groups, in files that DuckDB scans and one between them that Arrow does."""
    folder = tmp_path_factory.mktemp("large")
    rows = [(n, 50 if n % 3 else n * 7919 % 1009) for n in range(300_000)]
    for n, part in enumerate((rows[:200_000], rows[200_000:201_000], rows[201_000:])):
        columns = dict(zip("nk", zip(*part, strict=True), strict=True))
        pq.write_table(pa.table(columns), folder / f"{n}.parquet", row_group_size=30_000)
    return ad.read_parquet(folder), rows


def check_order_is_kept(watch, large, allowed=()):
    dataset, rows = large
    n, k = col("n"), col("k")
    assert watch.collect(dataset.filter((n % 7 > 0) | (k == 3)).map(n), allowed) == [
        n for n, k in rows if n % 7 or k == 3
    ]
    by_key = values_by_key([(k, n) for n, k in rows])
    found = dataset.group_by(k, value=n).aggregate(a=ad.First(), z=ad.Last(), all=ad.Collect())
    assert {x["k"]: (x["a"], x["z"], x["all"]) for x in watch.collect(found, allowed)} == {
        k: (ns[0], ns[-1], ns) for k, ns in by_key.items()
    }
    assert sorted(watch.collect(dataset.distinct(k).map(n), allowed)) == sorted(x[0] for x in by_key.values())
    descending = [n for n, _ in sorted(rows, key=lambda row: -row[1])]
    assert watch.collect(dataset.sort(ad.desc(k)).map(n), allowed) == descending
    assert watch.collect(dataset.sort(ad.desc(k)).limit(500).map(n), allowed) == descending[:500]


def check_large_joins(watch, large, allowed=()):
    dataset, rows = large
    lefts = dataset.map(ad.constant((col("k"), col("n"))))
    rights = dataset.filter(col("n") < 3).map(ad.constant((col("n") * 2000, col("n"))))
    for how, broadcast in (("outer", None), ("anti", False)):
        expected = joined(
            [(k, n) for n, k in rows], [(0, 0), (2000, 1), (4000, 2)], *[lambda x: x[0]] * 2, how
        )
        found = watch.collect(lefts.join(rights, 0, how=how, broadcast=broadcast), allowed)
        if how == "anti":
            assert values_by_key(found) == values_by_key(expected)
        else:
            assert Counter(found) == Counter(expected)


class TestAnswers:
    @pytest.mark.parametrize("seed", range(SEEDS // 10))
    def test_random_expressions(self, watch, sources, seed):
        chance = random.Random(seed)
        values, ((path, rows), _) = sources[seed % 2]
        datasets, expected = [], []
        for kind in [*values, list, bool, bool] * 2:
            expression, function = random_expression(chance, kind, chance.randint(1, 3), values)
            # Few rows, since one that SQL cannot answer for takes the others with it to Python.
            results = outcomes(function, rows)
            places = sorted(chance.sample(list(results), min(len(results), 12)))
            datasets.append(ad.read_parquet(path).filter(col("id").is_in(places)).map(expression))
            expected.append([results[place] for place in places])
        assert sum("SQL for" in each.explain() for each in datasets) > len(datasets) // 2
        assert list(map(repr, ad.run(*[each.later.collect() for each in datasets]))) == list(
            map(repr, expected)
        )
        assert watch.reasons() <= FOR_THE_VALUES

    def test_random_queries(self, watch, sources):
        all_in_sql = 0
        for seed in range(SEEDS):
            print("seed", seed)
            queries = Queries(chance := random.Random(seed), *sources[seed % 2])
            tables = [queries.grow(chance.randint(1, steps)) for steps in (4, 2)]
            results = ad.run(*[each.dataset.later.collect() for each in tables])
            for each, records in zip(tables, results, strict=True):
                each.check(records)
            reasons = watch.reasons()
            assert reasons <= FOR_THE_VALUES
            all_in_sql += not reasons and "SELECT" in tables[0].dataset.explain()
        assert all_in_sql > SEEDS // 3

    def test_records_keep_their_order(self, watch, large):
        check_order_is_kept(watch, large)

    def test_the_mean_of_negative_zeros_is_that_of_their_sum(self, watch, tmp_path):
        dataset = table(tmp_path, *[{"k": [1], "x": [-0.0]}] * 2)
        assert repr(watch.collect(dataset.group_by("k").aggregate(ad.Mean("x")))) == "[(1, 0.0)]"
        for zero in (-0.0, Decimal("-0")):
            zeros, expected = ad.from_iterable([zero, zero]), sum([zero, zero]) / 2
            assert repr(zeros.mean()) == repr(expected)
            assert repr(zeros.group_by(bool).aggregate(ad.Mean()).collect()) == repr([(False, expected)])

    def test_a_nan_is_one_key_and_the_largest_value_wherever_the_halves_run(self, watch, tmp_path):
        nan = math.nan
        parts = [{"x": [nan, 1.0], "m": [Decimal(1)] * 2}, {"x": [2.0, nan], "m": [Decimal(2)] * 2}] * 2
        dataset = table(tmp_path, *parts, {"x": [3.0], "m": [Decimal(3)]})
        # A mean of Decimals is finished in Python.
        means = watch.collect(dataset.group_by("x").aggregate(ad.Mean("m")), FOR_THE_VALUES)
        assert bag(means) == bag([(nan, Decimal("1.5")), *((float(n), Decimal(n)) for n in (1, 2, 3))])
        for parts in ([[1.0], [nan], [2.0]], [[nan], [1.0]]):
            dataset = table(tmp_path / str(len(parts)), *({"x": each} for each in parts))
            assert repr(dataset.aggregate(low=ad.Min("x"), high=ad.Max("x"))) == "{'low': 1.0, 'high': nan}"

    def test_the_first_of_two_zeros_stands_for_both(self, watch, tmp_path):
        for n, zeros in enumerate(([0.0, -0.0], [-0.0, 0.0])):
            dataset = table(tmp_path / str(n), {"x": zeros * 3000}, {"x": zeros[::-1] * 3000})
            found = dataset.group_by("x").aggregate(low=ad.Min("x"), high=ad.Max("x"))
            assert repr(watch.collect(found)) == repr([dict.fromkeys(("x", "low", "high"), zeros[0])])
            assert repr(watch.collect(dataset.map(col("x")).sort())) == repr(
                zeros * 3000 + zeros[::-1] * 3000
            )
            assert repr(watch.collect(dataset.filter(col("x") == 0.0).map(col("x")))[:2]) == repr(zeros)

    def test_statistics_that_leave_out_nans_do_not_lose_them(self, watch, tmp_path):
        values = [1.0, math.nan] * 3000
        dataset = table(tmp_path, {"x": values}).map(col("x"))
        x = col()
        for condition in (x != 1.0, x == 1.0, ~(x <= 1.0), x >= 1.0, x < 2.0, x.is_in([1.0]), x == x):
            expected = [each for each in values if condition(each)]
            assert repr(watch.collect(dataset.filter(condition))) == repr(expected), condition
            assert watch.collect(dataset.map(condition)) == list(map(condition, values)), condition
        assert math.isnan(dataset.max())
        assert bag(watch.collect(dataset.count_by(), FOR_THE_VALUES)) == bag([(1.0, 3000), (math.nan, 3000)])
        assert math.isnan(dataset.top(1)[0])

    def test_a_decimal_zero_keeps_its_sign(self, watch, tmp_path):
        dataset = table(tmp_path, {"m": [Decimal("-1.50"), Decimal("2.00")]})
        for zero in (col("m") * 0, ad.when(col("m") < 0, Decimal("-0.00"), Decimal("0.00"))):
            assert list(map(str, dataset.map(zero).sort().collect())) == ["-0.00", "0.00"]
        watch.jobs()
        assert str(dataset.sum(col("m") * 0)) == "0.00"
        assert not watch.reasons()

    def test_a_character_of_a_cast(self, watch, tmp_path):
        dataset = table(tmp_path, {"n": [123, -45], "d": [date(2024, 2, 29)] * 2})
        found = dataset.select(a=col("n").cast(str)[0], z=col("d").cast(str)[-1])
        assert watch.collect(found) == [{"a": "1", "z": "9"}, {"a": "-", "z": "9"}]

    def test_empty_partitions_after_an_outer_join(self, watch, tmp_path):
        dataset = table(tmp_path, {"n": [1]}, {"n": [2]})
        pairs = dataset.join(dataset.filter(col("n") > 1), "n", how="left").hash_partition(col(0, "n"), n=5)
        assert watch.collect(pairs.sort(col(0, "n"))) == [({"n": 1}, None), ({"n": 2}, {"n": 2})]

    def test_integers_grow_past_64_bits(self, watch, tmp_path):
        values = [2**63 - 1, 2**62, -(2**63), 5]
        dataset = table(tmp_path, {"n": values[:2]}, {"n": values[2:]})
        assert dataset.sum(abs(col("n"))) == sum(map(abs, values))
        squares = dataset.map(col("n") * col("n")).sort()
        assert watch.collect(squares, FOR_THE_VALUES) == sorted(n * n for n in values)

    def test_small_constants_are_64_bits_wide(self, watch, tmp_path):
        dataset = table(tmp_path, {"n": [1, -1]})
        assert watch.collect(dataset.map(ad.when(col("n") > 0, 100_000, 1) * 100_000)) == [10**10, 10**5]

    @pytest.mark.parametrize(
        "key", ["a", ("a", "b"), ("b", "a", "b"), "s", ("a", "s"), col("a") % 5], ids=str
    )
    def test_rows_are_dealt_where_their_records_would_be(self, watch, tmp_path, key):
        small = [*range(-40, 40), 2**61 - 2, 2 - 2**61]
        edges = [2**61 - 1, -(2**61), 2**63 - 1, None]
        parts = [{"a": a, "b": a[::-1], "s": list(map(str, a))} for a in (small, edges)]
        dataset = table(tmp_path, *parts).filter(col("s") != "")

        def partitions(dataset):
            return dataset.apply_partitions(lambda rows: [list(rows)])

        dealt = dataset.hash_partition(key, n=7).filter(col("s") != "x").persist()
        in_python = ad.from_iterable(dataset.collect()).hash_partition(key, n=7)
        assert partitions(dealt).collect() == partitions(in_python).collect()
        assert dealt.join(in_python, key, how="semi", broadcast=False).count() == len(small + edges)
        assert not watch.reasons()

    def test_long_chains_and_long_conditions(self, watch, tmp_path):
        dataset, expected = table(tmp_path, {"n": [0, 1, 2]}).map(col("n")), [0, 1, 2]
        doubled = dataset
        for _ in range(40):
            doubled, expected = doubled.map(col() + col()), [n + n for n in expected]
        assert watch.collect(doubled.filter(col() > 0)) == expected[1:]
        any_of = col() == 2
        for n in range(3, 400):
            any_of |= col() == n
        assert watch.collect(dataset.filter(any_of)) == [2]
        nested = col()
        for _ in range(15):
            nested = ad.when(~(nested == 0), 0, 1)
        assert watch.collect(dataset.map(nested)) == [1, 0, 0]

    def test_text_and_csv(self, watch, tmp_path):
        lines = [each for each in WILD[str] if not set(each) & set("\r\n")]
        (tmp_path / "a.txt").write_text("\n".join(lines))
        counts = ad.read_text(tmp_path / "a.txt").flat_map(col().split()).count_by()
        assert dict(watch.collect(counts)) == Counter(" ".join(lines).split())
        (tmp_path / "a.csv").write_text("k,n\na,1\nb,-7\na,3\n")
        rows = ad.read_csv(tmp_path / "a.csv", schema={"k": str, "n": int})
        assert dict(watch.collect(rows.group_by("k").aggregate(ad.Sum(col("n") // 2)))) == {"a": 1, "b": -4}

    def test_every_way_to_read_a_result(self, watch, tmp_path):
        dataset = table(tmp_path / "in", {"n": range(50)}, {"n": range(50, 100)}).map(col("n") * 2)
        expected = list(range(0, 200, 2))
        for each in (dataset, dataset.persist()):
            assert list(each) == asyncio.run(ad.run_graph(each.to_graph())).records == expected
            assert (each.take(3), each.first(), each.last(), each.count()) == (expected[:3], 0, 198, 100)
            assert each.enumerate().skip(60).collect() == list(enumerate(expected))[60:]
            assert each.zip(each.map(-col())).collect() == [(n, -n) for n in expected]
            assert (each.any(col() == 6), each.all(col() > 0), each.top(2)) == (True, False, [198, 196])
            assert each.mean() == 99
            each.hash_partition(col() % 3, n=3).write_table(tmp_path / "out", overwrite=True)
            counts = ad.read_table(tmp_path / "out").count_by(col() % 3)
            assert dict(counts.collect()) == Counter(n % 3 for n in expected)
        halved = ad.iterate(dataset, lambda ds: ds.map(col() // 2).distinct(), rounds=3)
        assert sorted(halved.collect()) == list(range(25))
        assert not watch.reasons()

    def test_a_failure_names_the_record(self, watch, tmp_path):
        dataset = table(tmp_path, {"name": ["fine", "culprit"], "n": [1, 0]})
        with pytest.raises(ad.JobFailed, match="culprit") as caught:
            dataset.select("name", inverse=1 // col("n")).collect()
        assert isinstance(caught.value.__cause__, ZeroDivisionError)
        with pytest.raises(ad.JobFailed, match="division"):
            dataset.filter((1 // col("n")).is_in([])).collect()

    def test_none_is_neither_added_nor_ordered(self, watch, tmp_path):
        dataset = table(tmp_path, {"n": [1, None, 2]})
        for action in (dataset.later.sum("n"), dataset.later.max("n"), dataset.sort("n").later.collect()):
            with pytest.raises(ad.JobFailed, match="None"):
                ad.run(action)


class TestLittleMemoryOnTwoDaemons:
    options = {"memory": "256MiB", "daemons": 2}  # noqa: RUF012

    def test_records_keep_their_order(self, watch, large):
        check_order_is_kept(watch, large, FOR_THE_MEMORY)

    def test_joins_with_a_hot_key(self, watch, large):
        check_large_joins(watch, large, FOR_THE_MEMORY)

    def test_a_result_that_does_not_fit_is_spilled(self, watch, tmp_path):
        dataset = table(tmp_path, {"n": range(300)}).select("n", k=ad.constant(0))
        texts = dataset.join(dataset, "k", broadcast=True).map(
            (col(0, "n") * col(1, "n")).cast(str) + "x" * 500
        )
        total = texts.map(lambda text: int(text[:-500])).sum()
        assert total == sum(range(300)) ** 2
        jobs = watch.jobs()
        assert jobs[-1]["spilled_bytes"]
        assert not watch.reasons(jobs)

    def test_a_killed_worker(self, watch, large, tmp_path):
        def dying(pair):
            if not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return pair

        dataset, rows = large
        assert dict(dataset.count_by(col("k") + 1).map(dying).collect()) == Counter(k + 1 for _, k in rows)
        assert (tmp_path / "died").exists()


def test_a_checkpoint_is_reused_only_for_the_same_expression(tmp_path):
    dataset = table(tmp_path / "in", {"n": range(50)}, {"n": range(50, 100)})
    reused = []
    for divisor in (3, 3, 4):
        with suppress(InterruptedError), watched(tmp_path, checkpoint=tmp_path / "kept") as watch:
            counts = dataset.count_by(col("n") % divisor)
            assert dict(counts.collect()) == Counter(n % divisor for n in range(100))
            jobs = watch.jobs()
            reused.append(sum(job["reused"] for job in jobs))
            assert not watch.reasons(jobs)
            raise InterruptedError  # Success would delete what is kept.
    assert list(map(bool, reused)) == [False, True, False]


def test_a_declared_column_of_lists_or_tuples_is_left_to_python(tmp_path):
    table(tmp_path / "rows", {"n": [1, 2], "tags": [[3], [4, 5]], "pair": [[1, 2], [3, 4]]})
    rows = ad.read_parquet(tmp_path / "rows", schema={"n": int, "tags": list[int], "pair": tuple[int, int]})
    with watched(tmp_path) as watch:
        for query, expected in ((rows.flat_map(col("tags")), [3, 4, 5]), (rows.map(col("pair", 1)), [2, 4])):
            assert "SELECT" not in query.explain()
            assert query.collect() == expected
        assert watch.collect(rows.map(col("n") + 1)) == [2, 3]
