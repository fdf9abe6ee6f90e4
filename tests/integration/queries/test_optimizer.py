"""What each rule saves, seen in the jobs' stats and counters. test_random_queries.py checks the answers."""

import itertools
import operator
import random

import pytest

import adryad as ad


def counted(name):
    def passes(record):
        ad.context().counter(name).add(1)
        return record

    return passes


def total(jobs, figure):
    return sum(job.get(figure, job["counters"].get(figure, 0)) for job in jobs())


PAIRS = ad.range(10_000, partitions=4).map(lambda n: (n % 10, n))


def test_steps_in_a_row_are_one_loop_in_one_vertex(jobs):
    query = ad.range(100, partitions=3).map(abs).filter(bool).flat_map(range)
    assert query.collect() == [n for top in range(100) for n in range(top)]
    assert jobs()[0]["vertices"] == 3
    assert "map(abs).filter(bool).flat_map(range) <- #1" in query.explain()


def test_aggregation_happens_before_the_shuffle(jobs):
    assert PAIRS.group_by(0).aggregate(n=ad.Count(), low=ad.Min(1), mean=ad.Mean(1)).count() == 10
    assert PAIRS.map(operator.itemgetter(0)).distinct().count() == 10
    assert [(job["shuffles"], job["shuffled_records"]) for job in jobs()] == [(1, 40), (1, 40)]


def test_combining_that_does_not_shrink_turns_itself_off(jobs):
    keys = ad.range(70_000, partitions=1).concat(ad.from_iterable([0] * 30_000)).repartition(1)
    assert keys.count_by().top(1, key=1) == [(0, 30_001)]
    assert jobs()[0]["shuffled_records"] > 90_000


@pytest.mark.parametrize(
    ("query", "shuffles"),
    [
        (PAIRS.hash_partition(0).filter(bool).map_values(abs).group_by(0).map_groups(len), 1),
        (PAIRS.hash_partition(0).group_by((0, 1)).aggregate(ad.Count()), 1),
        (PAIRS.count_by(0).distinct(0).group_by(0, value=1).reduce(max), 1),
        (PAIRS.hash_partition(0, 3).join(PAIRS.limit(9).hash_partition(0, 3), 0), 2),
        (PAIRS.hash_partition(0).map(tuple).count_by(0), 2),
        (PAIRS.hash_partition(0).map(tuple).assume_hash_partitioned(0).count_by(0), 1),
        (PAIRS.sort((0, 1)).sort(0), 1),
        (PAIRS.sort(0).count_by(0), 1),
        (PAIRS.sort(0).sort(0, reverse=True), 2),
        (PAIRS.assume_sorted(1).sort(1), 0),
        (PAIRS.sort(0).limit(5), 0),
        (PAIRS.join(ad.range(10), 0, None), 0),
        (ad.range(10).join(PAIRS, None, 0), 0),
        (PAIRS.join(ad.range(10), 0, None, broadcast=False), 2),
        (PAIRS.join(ad.range(10).hint(bytes="1TB"), 0, None, how="semi"), 2),
    ],
)
def test_records_move_only_where_they_must(query, shuffles, jobs):
    query.count()
    assert jobs()[0]["shuffles"] == shuffles == query.explain().count("shuffle <- ")


def test_a_persisted_dataset_remembers_its_layout(jobs):
    kept = PAIRS.hash_partition(0).persist()
    assert kept.count_by(0).count() == kept.distinct(0).count() == 10
    assert [job["shuffles"] for job in jobs()] == [1, 0, 0]


def test_sorted_inputs_merge():
    joined = PAIRS.sort(1).join(ad.range(0, 10_000, 3), 1, None)
    assert "by merge" in joined.explain()
    assert sorted(joined) == sorted(((n % 10, n), n) for n in range(0, 10_000, 3))


def test_filters_go_ahead_of_sorts(jobs):
    assert PAIRS.sort(1, reverse=True).filter(lambda r: r[1] < 3).collect() == [(2, 2), (1, 1), (0, 0)]
    assert jobs()[0]["shuffled_records"] == 3


def test_a_filter_does_not_reach_into_a_sort_that_others_read():
    ordered = PAIRS.sort(1)
    assert ad.run(ordered.filter(lambda r: r[1] < 3).later.count(), ordered.later.count()) == (3, 10_000)


def test_a_limit_stops_upstream_work(jobs):
    endless = ad.range(10**15).flat_map(itertools.count).map(counted("calls"))
    assert endless.limit(5).map(str).collect() == list("01234")
    assert total(jobs, "calls") <= 40


def test_errors_past_a_limit_do_not_matter():
    risky = ad.range(100, partitions=10).map(lambda n: 1 // (n < 3))
    assert risky.take(3) == [1, 1, 1]
    with pytest.raises(ad.JobFailed, match="ZeroDivisionError"):
        risky.take(4)


def test_a_shared_query_is_computed_once(jobs):
    shared = ad.range(1000).map(counted("shared"))
    even, odd = shared.fork(lambda part: ((counted("forked")(n) % 2, n) for n in part), 2)
    results = ad.run(
        shared.sort(operator.neg).later.first(), even.later.sum(), odd.join(shared, None).later.count()
    )
    assert results == (999, 249_500, 500)
    assert (len(jobs()), total(jobs, "shared"), total(jobs, "forked")) == (1, 1000, 1000)


def test_a_sort_runs_upstream_functions_once(jobs):
    assert ad.range(5000).map(counted("calls")).sort(operator.neg).collect() == list(range(4999, -1, -1))
    assert total(jobs, "calls") == 5000


def test_explain_shows_both_plans_and_why_records_move(jobs):
    text = PAIRS.count_by(0).sort(1).explain()
    assert text.index("As written:") < text.index("As it will run:") < text.index("Stages:")
    assert "because count_by(0) needs equal keys in one partition" in text
    assert "because sort needs each partition to hold a range of keys" in text
    assert jobs() == []


@pytest.mark.parametrize("inside", [False, True])
def test_what_a_loop_does_not_change_is_computed_and_partitioned_once(inside, jobs):
    numbers, count = ad.range(1000), counted("links")
    links = numbers.map(count).map(lambda n: (n, (n + 1) % 1000))

    def step(tokens):
        edges = numbers.map(count).map(lambda n: (n, (n + 1) % 1000)) if inside else links
        return tokens.join(edges, None, 0, broadcast=False).map(lambda pair: pair[1][1])

    assert ad.iterate(ad.from_iterable([998]), step, rounds=5).collect() == [3]
    assert (total(jobs, "links"), total(jobs, "shuffled_records")) == (1000, 1000 + 5)


def test_an_aggregation_that_a_loops_step_writes_anew_is_computed_once(jobs):
    numbers, count = ad.range(100), counted("numbers")

    def step(keys):
        sums = numbers.map(count).group_by(ad.col() % 10).aggregate(ad.Sum())
        return keys.join(sums, None, 0).map(lambda pair: pair[1][1] // 100)

    assert ad.iterate(ad.from_iterable([9]), step, rounds=4).collect() == [5]
    assert total(jobs, "numbers") == 100


def test_a_loops_start_shares_work_with_its_step(jobs):
    base = ad.range(100).map(counted("base"))
    assert ad.iterate(base.filter(bool), lambda ds: ds.set_intersection(base), rounds=3).count() == 99
    assert total(jobs, "base") == 100


def test_a_step_draws_its_random_numbers_afresh():
    numbers = ad.range(1)
    drawn = ad.iterate(ad.range(0), lambda ds: ds.concat(numbers.map(lambda _: random.random())), rounds=4)
    assert len(set(drawn)) == 4


def test_until_sees_both_rounds():
    seen = []

    def settled(before, after):
        seen.append((before.sum(), after.sum()))
        return seen[-1][0] == seen[-1][1]

    halving = ad.iterate(ad.from_iterable([4, 1]), lambda ds: ds.map(lambda n: n // 2), until=settled)
    assert seen == []
    assert halving.collect() == [0, 0]
    assert seen == [(5, 2), (2, 1), (1, 0), (0, 0)]
    with pytest.raises(ad.JobFailed, match="did not hold within 2 rounds"):
        ad.iterate(ad.from_iterable([4, 1]), lambda ds: ds.map(lambda n: n // 2), 2, settled).collect()


def test_loops_built_in_a_loop_keep_their_values():
    built = []
    for amount in (1, 10):
        built.append(ad.iterate(ad.range(1), lambda ds: ds.map(lambda n: n + amount), rounds=3))  # noqa: B023
    assert [ds.first() for ds in built] == [3, 30]


def test_nested_loops_and_steps_that_run_actions():
    def add_the_total(ds):
        amount = ds.sum()
        return ad.iterate(ds, lambda inner: inner.map(lambda n: n + amount), rounds=2)

    assert ad.iterate(ad.range(2), add_the_total, rounds=2).collect() == [12, 13]


def test_a_long_loop_keeps_only_its_last_rounds(tmp_path):
    with ad.local(workers=2, scratch=tmp_path):
        files = []

        def watch(before, after):
            files.append(sum(path.is_file() for path in tmp_path.rglob("*")))
            return len(files) == 60

        assert ad.iterate(ad.range(2), lambda ds: ds.map(lambda n: n + 1), until=watch).collect() == [60, 61]
    assert min(files[30:]) <= 10  # They are deleted in batches, so a few rounds may pile up for a moment.


def test_a_limit_reaches_past_operators_that_go_by_position():
    endless = ad.range(1, partitions=1).flat_map(itertools.count)
    assert endless.skip(2).map(str).enumerate().take(2) == [(0, "2"), (1, "3")]
    assert endless.repartition(3).sliding_window(2).zip(ad.range(9)).first() == ((0, 1), 0)


def test_partitions_that_are_lined_up_stay_as_written():
    low = ad.range(8).repartition(2).filter(lambda n: n < 4)
    assert low.apply_partitions(lambda part: [list(part)]).collect() == [[0, 1, 2, 3], []]


def test_a_step_reads_its_files_afresh(tmp_path):
    one, path = ad.range(1), tmp_path / "model"

    def step(ds):
        path.write_text(str(ds.count()))
        return ds.concat(one.map(lambda _: path.read_text()))

    assert ad.iterate(ad.range(0), step, rounds=3).collect() == ["0", "1", "2"]


def test_a_loop_that_concatenates_does_not_multiply_its_partitions(jobs):
    assert ad.iterate(ad.range(9), lambda ds: ds.concat(ds.filter(callable)), rounds=20).sum() == 36
    assert max(job["vertices"] for job in jobs()) < 200


def test_until_must_run_its_action():
    with pytest.raises(ad.UsageError, match="has not run"):
        ad.iterate(ad.range(1), lambda ds: ds, until=lambda _, after: after.later.any()).collect()
