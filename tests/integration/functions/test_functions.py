"""Functions that change records, keep state or return coroutines give Python's answer, or are refused."""

import asyncio
import collections
import itertools
import json
import operator
import os

import numpy
import pandas
import pydantic
import pytest
from support import PYTHON, run, run_script, sign, signatures

import adryad as ad


async def is_even(n):
    return n % 2 == 0


@ad.per_worker
def client():
    return collections.namedtuple("Client", "ask")(is_even)


class TestCoroutines:
    def test_any_function_that_visibly_returns_one_is_awaited(self):
        def ask(run_id):
            return is_even(run_id) if run_id < 4 else False

        async def twice_removed(n):
            return is_even(n)

        for test in (lambda run_id: is_even(run_id), ask, twice_removed):
            assert ad.range(4).filter(test).collect() == [0, 2]
        assert ad.range(4).filter(lambda n: asyncio.run(is_even(n))).collect() == [0, 2]

    @pytest.mark.parametrize(
        "query",
        [
            lambda ds: ds.filter(lambda n: client().ask(n)),
            lambda ds: ds.map(lambda n: client().ask(n)),
            lambda ds: ds.filter(lambda n: client().ask(n), retries=1),
            lambda ds: ds.take_while(lambda n: is_even(n)),
            lambda ds: ds.flat_map(lambda n: [is_even(n)]),
            lambda ds: ds.flat_map(lambda n: (client().ask(m) for m in [n])),
            lambda ds: ds.map_batches(lambda ns: list(map(is_even, ns)), retries=1),
            lambda ds: ds.select(even=lambda n: is_even(n)),
            lambda ds: ds.group_by(bool).map_groups(lambda ns: is_even(len(ns))),
        ],
    )
    def test_any_other_is_refused(self, query):
        with pytest.raises(ad.JobFailed, match="returned a coroutine, which must be awaited"):
            query(ad.range(4)).count()


class TestChangedRecords:
    @pytest.mark.parametrize("change", [operator.iadd, lambda a, b: operator.methodcaller("extend", b)(a)])
    def test_each_try_and_the_quarantine_get_the_record_as_it_was(self, tmp_path, change):
        def extend(numbers):
            change(numbers, [1])
            sign(tmp_path)
            if len(signatures(tmp_path)) < 3 or numbers[0]:
                raise OSError("not now")
            return numbers

        bad = ad.Quarantine(tmp_path / "bad.jsonl")
        retry = ad.Retry(2, backoff=0)
        numbers = ad.from_iterable([[0], [5]], partitions=1)
        assert numbers.map(extend, retries=retry, on_error=bad).collect() == [[0, 1]]
        assert json.loads((tmp_path / "bad.jsonl").read_text())["record"] == [5]

    def test_a_record_that_cannot_be_copied_is_not_tried_again(self):
        streams = ad.range(1).map(lambda n: (each for each in [n]))
        assert streams.map(next, retries=1).collect() == [0]
        with pytest.raises(ad.JobFailed, match="cannot be tried again"):
            streams.map(lambda stream: 1 / next(stream), retries=1).collect()

    @pytest.mark.parametrize(
        "change", [list.reverse, operator.methodcaller("reverse"), lambda r: r.__imul__(0)]
    )
    def test_a_filter_that_changes_its_record_stays_behind_a_sort(self, change):
        def keep(record):
            change(record[1])
            return True

        records = [(n, [n % 7, n]) for n in range(50)]
        ours = ad.from_iterable(records).sort(1).filter(keep).collect()
        assert ours == list(filter(keep, sorted(records, key=operator.itemgetter(1))))

    def test_a_filter_stays_behind_a_key_that_changes_its_record(self):
        placed = ad.from_iterable([[1, 2], [3, 4]]).hash_partition(lambda r: r.pop(), 2)
        assert placed.filter(lambda r: len(r) == 1).count() == 2


def numberer():
    ids = itertools.count(5, 2)
    return lambda _: next(ids)


def deduplicator():
    seen = set()
    return lambda x: x not in seen and not seen.add(x)


def lazy_histogram():
    counts = None

    def count(x):
        nonlocal counts
        if counts is None:
            counts = numpy.zeros(3)
        numpy.add.at(counts, x % 3, 1)
        return float(counts[x % 3])

    return count


def shrinking_frame():
    frame = pandas.DataFrame([range(20)])
    return lambda x: len(frame.pop(x)) + len(frame.columns)


def model_with_numbers():
    ids = itertools.count()

    class Row(pydantic.BaseModel):
        id: int = pydantic.Field(default_factory=lambda: next(ids))

    return lambda _: Row().id


def many_numberers():
    numberers = [numberer() for _ in range(40)]
    return lambda x: numberers[x % 2](x)


def lazy_weights():
    weights = None

    async def weigh(x):
        nonlocal weights
        if weights is None:
            weights = numpy.ones(3)
        return x + float(numpy.median(weights))

    return weigh


def on_a_selection():
    frame = pandas.DataFrame({"n": range(20)})

    def total(x):
        rows = frame[frame.n >= x]
        rows["m"] = rows.n.add(1)
        return int(rows.m.min() + frame.n.add(0).min())

    return total


class TestState:
    @pytest.mark.parametrize("make", [lazy_histogram, shrinking_frame, model_with_numbers, many_numberers])
    def test_a_change_that_a_library_makes_is_noticed(self, make):
        ours = ad.from_iterable(range(20), partitions=4).map(make())
        assert ours.collect() == list(map(make(), range(20)))

    @pytest.mark.parametrize("make", [lazy_weights, on_a_selection])
    def test_reading_through_a_library_stays_parallel(self, make, capsys):
        assert ad.from_iterable(range(20), partitions=4).map(make()).collect() == list(range(1, 21))
        assert "one vertex" not in capsys.readouterr().err

    words = tuple(f"w{n * n % 37}" for n in range(3000))

    @pytest.mark.parametrize(
        ("ours", "plain"),
        [
            (lambda ds: ds.filter(deduplicator()), lambda xs: filter(deduplicator(), xs)),
            (lambda ds: ds.map(numberer()).map(str), lambda xs: map(str, map(numberer(), xs))),
            (lambda ds: ds.map(numberer(), retries=1), lambda xs: map(numberer(), xs)),
            (lambda ds: ds.select(n=numberer()).map(lambda r: r["n"]), lambda xs: map(numberer(), xs)),
            (lambda ds: ds.skip_while(deduplicator()), lambda xs: itertools.dropwhile(deduplicator(), xs)),
            (lambda ds: ds.sort(deduplicator()), lambda xs: sorted(xs, key=deduplicator())),
            (
                lambda ds: ds.sort((len, ad.desc(numberer()))),
                lambda xs: sorted(xs, key=len, reverse=True)[::-1],
            ),
            (lambda ds: ds.sort().filter(deduplicator()), lambda xs: sorted(set(xs))),
            (lambda ds: ds.distinct(numberer()).sort(), sorted),
            (lambda ds: ds.count_by(deduplicator()).sort(), lambda xs: [(False, len(xs) - 19), (True, 19)]),
            (
                lambda ds: ds.group_by(deduplicator(), value=len).map_groups(sum).filter(lambda kv: kv[0]),
                lambda xs: [(True, sum(map(len, set(xs))))],
            ),
            (
                lambda ds: ds.group_by(len).map_groups(numberer()).map(lambda kv: kv[1]).sort(),
                lambda _: [5, 7],
            ),
        ],
    )
    def test_a_step_with_state_runs_in_order(self, ours, plain):
        query = ours(ad.from_iterable(self.words, partitions=7))
        assert query.collect() == query.collect() == list(plain(self.words))

    def test_an_async_one_awaits_each_call_in_turn(self):
        total = 0

        async def add(n):
            nonlocal total
            await asyncio.sleep(0.002 * (n % 2))
            total += n
            return total

        assert ad.range(8).map(add).collect() == list(itertools.accumulate(range(8)))

    def test_it_says_so_once_and_its_neighbours_stay_parallel(self, tmp_path):
        script = """
            import support
            seen = set()
            def is_new(n):
                return n not in seen and not seen.add(n)
            before = ad.range(8).map(lambda n: (support.meet("before"), n % 4)[1])
            fresh = before.filter(is_new)
            print(fresh.map(lambda n: (support.meet("after"), n)[1]).collect(), fresh.count())
        """
        for name in ("before", "after"):
            (tmp_path / name).mkdir()
        done = run_script(tmp_path, script)
        assert done.stdout == "[0, 1, 2, 3] 4\n"
        assert done.stderr.count("is_new at job.py:5 changes `seen`") == 1 and "`distinct`" in done.stderr

    def test_state_in_a_module_starts_afresh_in_each_action(self, tmp_path):
        (tmp_path / "ids.py").write_text(
            "import itertools\nIDS = itertools.count()\ndef take(_): return next(IDS)"
        )
        script = "import ids\nprint(*(ad.range(100).map(ids.take).sum() for _ in range(3)))"
        assert run_script(tmp_path, script).stdout == "4950 4950 4950\n"

    def test_a_change_that_the_code_does_not_show_is_found_as_it_runs(self, tmp_path):
        script = """if True:
            import adryad as ad
            seen, total, table = set(), 0, {1: [2]}
            def add(n):
                global total
                total += n
                return total
            digits = ad.range(100).map(lambda n: n % 10)
            print(digits.filter(lambda n: n not in seen and not seen.add(n)).count())
            print(ad.range(100).map(add).max(), ad.range(100).filter(lambda n: n in table).collect())
        """
        done = run(tmp_path, *PYTHON, "-", stdin=script)  # Python keeps no source of this.
        assert done.stdout == "10\n4950 [1]\n" and done.stderr.count("the job starts again") == 2

    def test_a_cache_stays_parallel(self, tmp_path):
        memo = {}

        def square(n):
            if n not in memo:
                memo[n] = n * n
            return memo[n]

        squares = ad.range(100).map(square)
        assert squares.sum() == sum(n * n for n in range(100)) and "in order" not in squares.explain()

    def test_a_change_for_the_script_is_refused(self):
        found = []
        with pytest.raises(ad.UsageError, match=r"changes `found`.*`collect`.*counter"):
            ad.range(3).map(lambda n: found.append(n))

    def test_state_that_one_vertex_cannot_keep_is_refused(self):
        is_new, numbers = deduplicator(), ad.range(5)
        with pytest.raises(ad.UsageError, match=r"two steps.*share `seen`"):
            numbers.filter(is_new).persist().concat(numbers.filter(is_new)).count()
        with pytest.raises(ad.UsageError, match="the next round would not see that"):
            ad.iterate(numbers, lambda ds: ds.filter(is_new), rounds=2).count()
        with pytest.raises(ad.UsageError, match="earlier `map`"):
            numbers.join(numbers, numberer(), None).count()
        assert ad.iterate(numbers, lambda ds: ds.filter(deduplicator()), rounds=2).count() == 5

    def test_a_resumed_step_with_state_makes_all_its_calls_again(self, tmp_path):
        script = """
            import os, time
            total = 0
            def add(n):
                global total
                time.sleep(0.005)
                total += n
                return total if n < 15 or os.path.exists("mended") else 1 / 0
            print(ad.range(20).map(add, retries=0, timeout=60).last())
        """
        run_script(tmp_path, script, env={"ADRYAD_CHECKPOINT": "kept"}, status=1)
        (tmp_path / "mended").touch()
        assert run_script(tmp_path, script, env={"ADRYAD_CHECKPOINT": "kept"}).stdout == "190\n"


@pytest.mark.parametrize("is_inside", [False, True])
def test_a_step_that_lists_a_folder_runs_in_each_round(tmp_path, is_inside):
    def listed():
        return ad.range(1).map(lambda _: len(os.listdir(tmp_path)))

    def add(pair):
        sign(tmp_path)
        return sum(pair)

    outside = listed()
    step = lambda sums: sums.cross(listed() if is_inside else outside).map(add)  # noqa: E731
    assert ad.iterate(ad.range(1), step, rounds=4).first() == 0 + 1 + 2 + 3


def test_a_job_that_starts_again_says_so(capsys):
    assert ad.range(3).assume_sorted().join(ad.from_iterable("ab").sort(), None).collect() == []
    assert "the job starts again without the optimizer" in capsys.readouterr().err


def test_a_counter_in_the_environment():
    def numbered(_):
        os.environ["NUMBERED"] = str(int(os.environ.get("NUMBERED", 0)) + 1)
        return int(os.environ["NUMBERED"])

    for _ in range(2):
        assert ad.range(8, partitions=4).map(numbered).collect() == list(range(1, 9))


class TestGrowth:
    def test_splitting_and_joining_again_costs_the_same_each_time(self, jobs):
        for rounds in (10, 20):
            numbers = ad.range(100)
            for _ in range(rounds):
                numbers = numbers.filter(lambda n: n % 2).concat(numbers.filter(lambda n: not n % 2))
            assert numbers.collect() == [*range(1, 100, 2), *range(0, 100, 2)]
        small, large = (job["vertices"] for job in jobs())
        assert large < 2.5 * small

    def test_so_does_joining_a_part_that_was_shuffled(self, jobs):
        for rounds in (8, 16):
            numbers = ad.range(100)
            for _ in range(rounds):
                numbers = numbers.filter(lambda n: n % 2).concat(numbers.filter(lambda n: not n % 2).sort())
            assert numbers.collect() == [*range(1, 100, 2), *range(0, 100, 2)]
        small, large = (job["vertices"] for job in jobs())
        assert large < 2.5 * small

    def test_a_chain_of_concat_is_planned_as_one(self):
        numbers = ad.range(0)
        for n in range(30):
            numbers = ad.from_iterable([-n]).concat(numbers).concat(ad.from_iterable([n]))
        assert numbers.collect() == [*range(-29, 1), *range(30)]
        assert numbers.explain().count("concat") == 60 + 1  # As written, and as run.


def test_a_stateful_group_key_leaves_values_and_orders_as_they_were():
    rows = [(n % 4, n % 5, (n, -n)) for n in range(40)]
    data, halves = ad.from_iterable(rows, partitions=3), dict(enumerate([rows[::2], rows[1::2]]))

    def by_turns(**options):
        turns = itertools.count()
        return data.group_by(lambda _: next(turns) % 2, **options)

    sums = by_turns(value=2).aggregate(ad.Sum(1))
    assert dict(sums) == {key: sum(row[2][1] for row in half) for key, half in halves.items()}
    ordered = {key: sorted(half, key=lambda row: (row[0], -row[1])) for key, half in halves.items()}
    assert dict(by_turns(order_by=(0, ad.desc(1))).map_groups(list)) == ordered
    assert dict(by_turns(order_by=(0, ad.desc(1))).aggregate(ad.Collect())) == ordered


def test_an_aggregators_expression_sees_what_the_value_function_returns():
    groups = ad.range(9).group_by(lambda n: n % 2, value=lambda n: {"n": n})
    assert dict(groups.aggregate(ad.Sum(ad.col("n")))) == {0: 20, 1: 16}
    assert dict(groups.aggregate(ad.Top(1, ad.col("n")))) == {0: [{"n": 8}], 1: [{"n": 7}]}
