"""Graphs that change while they run give plain Python's answers, and the stats show that they did change."""

import asyncio
import csv
import json
import os
import random
import time
from collections import Counter, defaultdict
from operator import add, itemgetter
from typing import ClassVar

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from refining import COSTLY, HOT_KEY, REAL_SIZE, SIZE, TREE, eager_cluster, stop_short

import adryad as ad
from adryad.runtime.attempt import local
from adryad.runtime.shares import Split

first = itemgetter(0)


def grouped(pairs):
    found = defaultdict(list)
    for key, value in pairs:
        found[key].append(value)
    return found


def skewed(count, hot=50):
    """Two in three records have the key `hot`."""
    return [(hot if n % 3 else n * 7 % 101, n) for n in range(count)]


def joined(lefts, rights, how):
    by_key, left_keys = grouped((each[0], each) for each in rights), set(map(first, lefts))
    if how in ("semi", "anti"):
        return [each for each in lefts if (each[0] in by_key) == (how == "semi")]
    if how == "group":
        return [(each, by_key.get(each[0], [])) for each in lefts]
    alone = [None] * (how in ("left", "outer"))
    pairs = [(left, right) for left in lefts for right in by_key.get(left[0], alone)]
    return pairs + [(None, each) for each in rights if how in ("right", "outer") and each[0] not in left_keys]


def join(left, right, how, **options):
    return left.group_join(right, 0, **options) if how == "group" else left.join(right, 0, how=how, **options)


def bag(records):
    return Counter(map(repr, records))


def records_of(graph):
    return asyncio.run(ad.run_graph(graph)).records


def logged(path):
    """A random step that leaves a byte in `path` for each call."""

    def step(n):
        with open(path, "ab") as file:
            file.write(b".")
        return n, random.random()

    return step


@ad.program
async def numbers(inputs):
    yield ad.Batch(range(500 * ad.context().index, 500 * (ad.context().index + 1)))


@ad.program
async def gather(inputs):
    yield ad.context().index, ad.context().count, [each async for each in inputs]


@ad.program
async def relay(inputs):
    async for each in inputs:
        yield each


@ad.program
async def own_index(inputs):
    yield [ad.context().index]


@ad.program
async def concatenate(inputs):
    yield [each async for part in inputs for each in part]


@pytest.fixture(scope="class")
def eager(tmp_path_factory, request):
    options = getattr(request.cls, "OPTIONS", {})
    with eager_cluster(tmp_path_factory.mktemp("eager"), **options) as rewrites:
        yield rewrites


@pytest.fixture
def rewrites(eager):
    eager()
    return eager


class TestDefaults:
    def test_an_explosion_gets_more_vertices(self, tmp_path):
        exploded = ad.range(40).flat_map(lambda n: ((key, str(n) * 500) for key in range(1000)))
        with ad.local(workers=2, memory="16MiB", stats=tmp_path / "stats.json"):
            found = exploded.group_by(0, value=1).map_groups(lambda texts: sum(map(len, texts))).collect()
        assert sorted(found) == [(key, 35_000) for key in range(1000)]
        (job,) = json.loads((tmp_path / "stats.json").read_text())
        assert sum(name.endswith(SIZE) for name in job["refinements"]) == 1

    def test_a_heavy_filter_gets_fewer_vertices_than_its_estimate(self, jobs):
        few = ad.range(10_000, partitions=2).hint(bytes=20 << 30).filter(lambda n: n < 9)
        lists = few.group_by(lambda n: n % 3).map_groups(list)
        assert dict(lists.collect()) == {key: [key, key + 3, key + 6] for key in range(3)}
        assert lists.apply_partitions(lambda groups: [None]).count() > 100  # This step cannot be divided.
        assert jobs()[0]["vertices"] <= 6

    def test_a_costly_split_is_shared_out(self, jobs):
        def costly(n):
            if (
                n < 50_000
                and not n % 1000
                and not local(Split).asked_to_stop_short
                and not local(Split).share.low
            ):
                time.sleep(0.1)
            return n

        assert ad.range(400_000).map(costly).collect() == list(range(400_000))
        assert any(name.endswith(COSTLY) for name in jobs()[0]["refinements"])

    def test_explain_says_what_is_left_to_run_time(self):
        pairs = ad.range(10**7).map(lambda n: (n, n))
        assert "a split is divided if its records prove costly" in pairs.explain()
        assert "by the size of its input" in pairs.count_by(0).explain()
        assert "by daemon and by rack, neighbours only" in pairs.group_by(0).reduce(add).explain()
        assert "a hot key is spread" in pairs.sort(0).explain()
        assert "a hot key is spread" in pairs.join(pairs, 0, broadcast=False).explain()
        assert "the right side will run first" in pairs.join(pairs.filter(any), 0, how="left").explain()
        assert "at run time" not in ad.range(9, partitions=2).hash_partition(None, 3).explain()

    def test_a_side_that_proves_small_is_broadcast(self, jobs):
        large = ad.range(3000).map(lambda n: (n % 100, n)).hint(bytes=8 << 30)
        small = ad.range(3000).hint(bytes=8 << 30).filter(lambda n: n < 3).map(lambda n: (n, n))
        assert "by hash" in large.join(small, 0, how="left").explain()
        expected = joined([(n % 100, n) for n in range(3000)], [(n, n) for n in range(3)], "left")
        assert bag(large.join(small, 0, how="left").collect()) == bag(expected)
        assert f"left join(0, 0) by broadcast: {REAL_SIZE}" in jobs()[-1]["refinements"]

    def test_a_side_that_proves_large_is_hashed(self, tmp_path):
        left = ad.range(100).map(lambda n: (n, n))
        right = ad.range(4).flat_map(lambda n: ((key, str(n) * 1000) for key in range(2000)))
        query = left.join(right, 0, how="left").map(lambda pair: (pair[0][0], pair[1][1][0]))
        with ad.local(workers=2, memory="16MiB", stats=tmp_path / "stats.json"):
            assert "by broadcast" in query.explain()
            assert sorted(query.collect()) == [(key, digit) for key in range(100) for digit in "0123"]
        job = json.loads((tmp_path / "stats.json").read_text())[-1]
        assert f"left join(0, 0) by hash: {REAL_SIZE}" in job["refinements"]

    def test_what_a_measured_side_shares_is_computed_once_for_each_action(self, tmp_path, jobs):
        shared = ad.range(50).map(logged(tmp_path / "calls"))
        query = shared.join(shared.flat_map(lambda pair: [pair]), 0, how="left")
        for runs in (1, 2):
            pairs, originals = ad.run(query.later.collect(), shared.later.collect())
            assert sorted(pairs) == [(each, each) for each in originals]
            assert (tmp_path / "calls").stat().st_size == 50 * runs
        assert any(name.endswith(REAL_SIZE) for name in jobs()[-1]["refinements"])


class TestShuffles:
    @pytest.mark.parametrize("how", ["inner", "left", "right", "outer", "semi", "anti", "group"])
    @pytest.mark.parametrize("hot_side", ["left", "right"])
    def test_joins_with_a_hot_key(self, rewrites, how, hot_side):
        hot, even = skewed(3000), [(n % 90 + 30, -n) for n in range(180)]
        lefts, rights = (hot, even) if hot_side == "left" else (even, hot)
        left, right = ad.from_iterable(lefts, partitions=6), ad.from_iterable(rights, partitions=5)
        assert bag(join(left, right, how, broadcast=False).collect()) == bag(joined(lefts, rights, how))
        # A side is cut only where no piece needs to know what the others matched.
        can_cut = ("inner", "left", "semi", "anti", "group") if hot_side == "left" else ("inner", "right")
        found = rewrites()
        assert found[SIZE] and bool(found[HOT_KEY]) == (how in can_cut)

    def test_groups_stay_whole_after_a_join_with_a_hot_key(self, rewrites):
        pairs, keys = skewed(3000), [(n, n) for n in range(0, 100, 2)]
        kept = ad.from_iterable(pairs, partitions=6).join(
            ad.from_iterable(keys), 0, how="semi", broadcast=False
        )
        lists = kept.group_by(0, value=1).map_groups(list)
        expected = sorted(grouped(joined(pairs, keys, "semi")).items())
        assert sorted(lists.collect()) == expected
        assert rewrites()[SIZE]
        assert sorted(ad.run(lists.later.collect(), kept.later.count())[0]) == expected
        assert rewrites()[HOT_KEY]

    @pytest.mark.parametrize("reverse", [False, True])
    @pytest.mark.parametrize("hot", [-1, 50, 200])
    def test_a_sort_spreads_equal_keys_and_stays_stable(self, rewrites, hot, reverse):
        pairs = skewed(3000, hot)
        ordered = ad.from_iterable(pairs, partitions=6).sort(0, reverse=reverse)
        assert ordered.collect() == list(ordered) == sorted(pairs, key=first, reverse=reverse)
        assert rewrites()[HOT_KEY]

    @pytest.mark.parametrize("reverse", [False, True])
    def test_what_follows_a_divided_sort_finds_its_keys_together(self, rewrites, tmp_path, reverse):
        pairs, others = skewed(3000), [(n % 60, -n) for n in range(120)]
        ordered = ad.from_iterable(pairs, partitions=6).sort(0, reverse=reverse)
        other = ad.from_iterable(others, partitions=3).sort(0, reverse=reverse)
        kept = ordered.persist()
        kept.count()
        assert rewrites()[HOT_KEY]
        ordered.write_table(tmp_path / "table")
        for each in (ordered, kept, ad.read_table(tmp_path / "table")):
            assert each.collect() == sorted(pairs, key=first, reverse=reverse)
            lists = each.group_by(0, value=1).map_groups(list)
            assert sorted(lists.collect()) == sorted(grouped(pairs).items())
            merged = each.join(other, 0, how="outer")
            assert "by merge" in merged.explain()
            assert bag(merged.collect()) == bag(joined(pairs, others, "outer"))
        assert rewrites()[SIZE]

    def test_ranges_are_sampled_without_running_functions_twice(self, rewrites, tmp_path):
        found = ad.range(300).map(logged(tmp_path / "calls")).sort(1).collect()
        assert found == sorted(found, key=itemgetter(1)) and sorted(map(first, found)) == list(range(300))
        assert (tmp_path / "calls").stat().st_size == 300
        assert rewrites()[SIZE]

    def test_each_piece_of_a_hot_key_meets_the_same_random_records(self, rewrites):
        drawn = ad.range(101).map(lambda n: (n, random.random()))
        pairs = ad.from_iterable(skewed(3000), partitions=6).join(drawn, 0, broadcast=False).collect()
        assert len(pairs) == 3000 and len({right for _, right in pairs}) == 101
        assert rewrites()[HOT_KEY]

    def test_a_piece_whose_worker_dies_counts_once(self, rewrites, tmp_path):
        def dies_once(pair):
            if pair[1] == 2999 and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os._exit(1)
            return pair

        ordered = ad.from_iterable(skewed(3000)).map(stop_short).sort(0).map(dies_once)
        assert ordered.collect() == sorted(skewed(3000), key=first)
        assert (tmp_path / "died").exists() and rewrites().keys() >= {HOT_KEY, COSTLY}

    def test_a_count_that_was_asked_for_is_kept(self, rewrites, tmp_path):
        counts = ad.range(3000, partitions=3).count_by()
        for name, each in {
            "dealt": counts.hash_partition(1, 2),
            "in place": counts.hash_partition(0, 2),
        }.items():
            each.write_jsonl(tmp_path / name)
            assert len(list((tmp_path / name).glob("part-*"))) == 2, name

    def test_a_merge_join_after_a_count_that_was_asked_for(self, rewrites):
        pairs, others = skewed(600), [(n, -n) for n in range(120)]
        ranged = ad.from_iterable(pairs).sort(0).range_partition(0, 8)
        merged = ranged.join(ad.from_iterable(others).sort(0), 0, how="outer")
        assert "keep partitions whole" in merged.explain()
        assert bag(merged.collect()) == bag(joined(pairs, others, "outer"))


class TestOneWorker:
    OPTIONS: ClassVar = {"workers": 1}

    def test_two_sorts_of_one_partition_each_are_cut_at_the_same_keys(self, rewrites):
        lefts, rights = [(n, n) for n in range(400)], [(n * n % 401, n) for n in range(20)]
        held = ad.from_iterable(lefts).hash_partition(1, 1).persist()
        merged = held.sort(0).join(ad.from_iterable(rights).sort(0), 0)
        assert bag(merged.collect()) == bag(joined(lefts, rights, "inner"))
        assert rewrites()[SIZE]


class TestShorterSplits:
    @pytest.fixture(params=["range", "from_iterable", "text", "small files", "csv", "parquet"])
    def source(self, request, tmp_path):
        """A dataset whose every split is divided, and its records."""
        values = list(range(3000))
        match request.param:
            case "range":
                dataset = ad.range(3000)
            case "from_iterable":
                dataset = ad.from_iterable(values)
            case "text":
                (tmp_path / "in").write_text("".join(f"{n:{n % 40}}\r\n" for n in values))
                dataset = ad.read_text(tmp_path / "in").map(int)
            case "small files":
                for start in range(0, 3000, 50):
                    (tmp_path / f"in{start:04}").write_text("\n".join(map(str, values[start : start + 50])))
                dataset = ad.read_text(f"{tmp_path}/in*").map(int)
            case "csv":
                with open(tmp_path / "in", "w", newline="") as file:
                    csv.writer(file).writerows([("n", "note"), *((n, '7,"\n' * (n % 9)) for n in values)])
                dataset = ad.read_csv(tmp_path / "in").map(lambda row: int(row["n"]))
            case "parquet":
                pq.write_table(pa.table({"n": values}), tmp_path / "in", row_group_size=70)
                dataset = ad.read_parquet(tmp_path / "in").map(itemgetter("n"))
        return dataset.map(stop_short), values

    def test_records_keep_their_order(self, rewrites, source, tmp_path):
        dataset, values = source

        def written():
            dataset.map(str).write_text(tmp_path / "out")
            parts = sorted((tmp_path / "out").glob("part-*"))
            return [int(line) for part in parts for line in part.read_text().splitlines()]

        for records in (dataset.collect, dataset.__iter__, dataset.persist().collect, written):
            assert list(records()) == values
            assert rewrites()[COSTLY]

    def test_writers_with_folders_and_one_schema(self, rewrites, tmp_path):
        def row(n):
            return {"folder": n // 400, "value": n if n > 500 else None}

        rows = ad.range(900).map(stop_short).filter(lambda n: n > 200).map(row)
        rows.write_parquet(tmp_path / "out", partition_by="folder")
        assert rewrites()[COSTLY]
        assert ad.read_parquet(tmp_path / "out").collect() == list(map(row, range(201, 900)))

    def test_positions_forks_and_folds(self, rewrites):
        dataset, values = ad.range(900).map(stop_short), list(range(900))
        even, odd = dataset.fork(lambda ns: ((n % 2, n) for n in ns), 2)
        cases = [
            (dataset.enumerate(), list(enumerate(values))),
            (dataset.reverse().skip(7), values[::-1][7:]),
            (dataset.zip(dataset.skip(1)), [(n, n + 1) for n in values[:-1]]),
            (odd.concat(even).concat(dataset), values[1::2] + values[::2] + values),
            (dataset.sort(lambda n: n % 3), sorted(values, key=lambda n: n % 3)),
            (dataset.group_by(lambda n: 0, value=lambda n: [n]).reduce(add), [(0, values)]),
        ]
        for query, expected in cases:
            assert ad.run(query.later.collect(), dataset.later.last()) == (expected, 899)
            assert rewrites()[COSTLY]

    def test_a_short_source_is_spread_where_a_seed_keeps_its_splits_whole(self, rewrites):
        chance = random.Random(1)
        for source in (ad.range(80), ad.from_iterable(list(range(80)))):
            placed = source.map(lambda _: ad.context().count)
            assert placed.map(lambda count: (count, chance.random())).max(0) == 8
            assert placed.distinct().map(lambda count: (count, chance.random())).max(0) == 8
            assert placed.max() == 2

    def test_partitions_that_user_code_sees_stay_whole(self, rewrites):
        dataset = ad.range(800).map(stop_short)
        assert dataset.apply_partitions(lambda ns: [len(list(ns))]).collect() == [100] * 8
        assert ad.range(800, partitions=2).map(stop_short).count() == 800
        assert not rewrites()

    @pytest.mark.parametrize("step", ["map", "call", "after a sort", "after a grouping"])
    def test_seeded_generators_do_not_depend_on_timing(self, rewrites, step):
        chance, dataset = random.Random(1), ad.range(2000).map(stop_short)
        if step == "after a sort":
            dataset = dataset.sort(lambda n: n * 7919 % 2003)
        if step == "after a grouping":
            dataset = dataset.distinct()
        dataset = dataset.map(lambda n: (n, chance.random()), **{"retries": 1} if step == "call" else {})
        found = dataset.collect()
        assert dataset.collect() == found and len({number for _, number in found}) == 2000
        assert not rewrites()[COSTLY]


class TestTrees:
    OPTIONS: ClassVar = {"daemons": 3, "workers": 3}

    def test_reductions_keep_their_order(self, rewrites):
        pairs = [(n % 20, n) for n in range(2400)]
        groups, expected = ad.from_iterable(pairs, partitions=24).group_by(0, value=1), grouped(pairs)
        assert dict(groups.aggregate(ad.Collect()).collect()) == expected
        assert rewrites()[TREE]
        assert dict(groups.reduce(lambda a, b: b).collect()) == {key: ns[-1] for key, ns in expected.items()}
        assert rewrites()[TREE]

    def test_a_commutative_aggregator(self, rewrites):
        total = ad.Aggregator(start=int, add=add, merge=add, commutative=True)
        sums = ad.range(2400, partitions=24).group_by(lambda n: n % 20).aggregate(total)
        assert "in any order" in sums.explain()
        assert dict(sums.collect()) == {key: sum(range(key, 2400, 20)) for key in range(20)}
        assert rewrites()[TREE]

    def test_the_first_of_equal_keys_stands_for_them(self, rewrites):
        def keys_in(part):
            return [*range(part), float(part)]

        keys = [key for part in range(24) for key in keys_in(part)]
        dataset = ad.range(24, partitions=24).flat_map(keys_in)
        assert bag(dataset.count_by().collect()) == bag(Counter(keys).items())
        assert rewrites()[TREE]
        assert bag(dataset.distinct().collect()) == bag(dict.fromkeys(keys))
        assert rewrites()[TREE]

    @pytest.mark.parametrize("commutative", [False, True])
    @pytest.mark.parametrize("merge", [concatenate, ad.encapsulate(relay >> concatenate * 1)])
    def test_merged_by(self, rewrites, merge, commutative):
        graph = (own_index * 24).merged_by(merge, commutative=commutative) >> concatenate * 2
        assert [sorted(each) if commutative else each for each in records_of(graph)] == [list(range(24))] * 2
        assert rewrites()[TREE]

    def test_only_what_leads_to_a_seeded_generator_goes_unmerged(self, rewrites):
        chance, dataset = random.Random(1), ad.range(2400, partitions=24)
        assert dataset.count_by(lambda _: chance.randrange(20)).sum(1) == 2400
        assert rewrites()[TREE]
        drawn = dataset.count_by(lambda n: n % 20).map_values(lambda _: chance.random())
        assert drawn.collect() == drawn.collect()
        assert not rewrites()[TREE]

    def test_merged_by_with_sized_readers(self, rewrites):
        writers = (numbers | ad.distribute(lambda n: n % 50)) * 12
        found = records_of(writers.merged_by(relay) >> gather.sized(8))
        values = grouped((n % 50, n) for _, _, ns in found for n in ns)
        assert values == {key: list(range(key, 6000, 50)) for key in range(50)}
        assert rewrites().keys() == {TREE, SIZE}


class TestSizedGraphs:
    @pytest.mark.parametrize(
        "reader",
        [
            gather.sized(8),
            (relay | gather).sized(8),
            gather.sized(4) * 2,
            (gather * 2).sized(4),
            gather.sized(8) | relay,
            ad.encapsulate(relay >> gather).sized(8),
        ],
    )
    def test_each_key_reaches_one_vertex(self, rewrites, reader):
        found = records_of((numbers | ad.distribute(lambda n: n % 50)) * 4 >> reader)
        assert sorted(n for _, _, ns in found for n in ns) == list(range(2000))
        assert sum(len({n % 50 for n in ns}) for _, _, ns in found) == 50
        indexes = list(map(first, found))
        assert indexes == sorted(set(indexes)) and {count for _, count, _ in found} == {8} and indexes[-1] < 8
        assert rewrites()[SIZE]

    def test_two_inputs_are_cut_alike(self, rewrites):
        reader = gather.sized(8)
        few, many = ((numbers | ad.distribute()) * count for count in (1, 3))
        found = records_of(ad.merge(few >> reader, many >> reader))
        assert all(Counter(ns)[n] == 1 + (n < 500) for _, _, ns in found for n in ns)
        assert sum(len(ns) for _, _, ns in found) == 2000
        assert rewrites()[SIZE]

    def test_inside_encapsulate_nothing_is_added(self, rewrites):
        writers = ((numbers | ad.distribute()) * 4).merged_by(relay)
        ((_, _, found),) = records_of(ad.encapsulate(writers >> gather.sized(8)))
        assert sorted(found) == list(range(2000))
        assert not rewrites()

    def test_an_encapsulated_query_reads_all_its_buckets(self, rewrites):
        query = ad.from_iterable(skewed(600)).map(stop_short).sort(0).count_by(0).to_graph()
        assert dict(records_of(ad.encapsulate(query))) == Counter(map(first, skewed(600)))
        assert not rewrites()

    def test_a_dataset_inside_a_sized_vertex_is_read_whole(self, rewrites):
        table = ad.encapsulate(ad.merge(relay, ad.range(-5, 0, partitions=1).to_graph()) >> gather)
        found = records_of((numbers | ad.distribute()) * 2 >> table.sized(4))
        assert [[n for n in ns if n < 0] for _, _, ns in found] == [list(range(-5, 0))] * len(found)
        assert rewrites()[SIZE]

    def test_explain(self):
        text = (((numbers | ad.distribute()) * 4).merged_by(relay) >> gather.sized(8)).explain()
        assert "each vertex becomes up to 8" in text and "neighbours only" in text

    @pytest.mark.parametrize(
        ("mistake", "words"),
        [
            (lambda: gather.sized(0), "up_to"),
            (lambda: gather.sized(memory="plenty"), "memory"),
            (lambda: gather.sized(memory=0), "memory"),
            (lambda: (relay * 2 >> gather).sized(), "encapsulate"),
            (lambda: numbers.merged_by(relay * 2), "encapsulate"),
            (lambda: numbers.merged_by(sum), "program"),
            (lambda: records_of(numbers.via("tcp") >> gather.sized()), "stored channels"),
            (lambda: records_of((numbers * 2).merged_by(relay).via("shm") >> gather), "stored channels"),
            (lambda: records_of(numbers >> ad.merge(gather.sized(), relay)), "sized alike"),
            (lambda: records_of(numbers >> ad.merge(gather.sized(2), gather.sized(3))), "sized alike"),
        ],
    )
    def test_mistakes_are_refused(self, mistake, words):
        with pytest.raises(ad.AdryadError, match=words):
            mistake()
