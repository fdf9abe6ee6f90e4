"""`ad.mapreduce` against plain Python."""

import json
import random
from collections import defaultdict

import pytest

import adryad as ad

chance = random.Random(1)
PAIRS = [(int(chance.paretovariate(0.6)) % 300, number) for number in range(6000)]


def same(record):
    yield record


def listed(key, values):
    yield key, list(values)


def by_remainder(key, n):
    return key % n


def grouped(pairs):
    found = defaultdict(list)
    for key, value in pairs:
        found[key].append(value)
    return sorted(found.items())


def parts_of(dataset):
    return dataset.apply_partitions(lambda part: [list(part)]).collect()


@pytest.mark.parametrize("partitions", [None, 1, 5])
@pytest.mark.parametrize("combiner", [None, lambda key, values: values], ids=["plain", "combined"])
def test_keys_are_sorted_and_values_keep_their_order(combiner, partitions):
    result = ad.mapreduce(ad.from_iterable(PAIRS), same, listed, combiner, partitions=partitions)
    parts = parts_of(result)
    assert [record for part in parts for record in part] == grouped(PAIRS)
    assert partitions in (None, len(parts))


@pytest.mark.parametrize("partitions", [None, 1, 7])
@pytest.mark.parametrize("combiner", [None, lambda key, values: values], ids=["plain", "combined"])
def test_a_partitioner_places_each_key(combiner, partitions):
    result = ad.mapreduce(ad.from_iterable(PAIRS), same, listed, combiner, by_remainder, partitions)
    count = partitions or 16
    assert parts_of(result) == [grouped(p for p in PAIRS if p[0] % count == part) for part in range(count)]


def test_a_partition_that_gets_no_key_keeps_its_place():
    result = ad.mapreduce(ad.from_iterable([(1, 1)]), same, listed, None, lambda key, n: 2, 4)
    assert parts_of(result) == [[], [], [(1, [1])], []]


def test_a_combiner_gets_its_key_and_shrinks_the_shuffle(jobs):
    def joined(key, texts):
        assert all(text.startswith(f"{key}:") for text in texts)
        yield "".join(texts)

    pairs = [(n % 5, f"{n % 5}:{n} ") for n in range(6000)]
    result = ad.mapreduce(ad.from_iterable(pairs), same, lambda key, texts: ["".join(texts)], joined)
    assert result.collect() == ["".join(texts) for _, texts in grouped(pairs)]
    assert jobs()[-1]["shuffled_records"] < 200


def test_a_combiner_that_drops_values_is_never_given_none():
    def largest_if_high(key, values):
        return [max(values)] if max(values) >= 5900 else []

    result = ad.mapreduce(ad.from_iterable(PAIRS), same, listed, largest_if_high)
    assert result.collect() == [(key, [max(values)]) for key, values in grouped(PAIRS[5900:])]


@pytest.mark.parametrize("partitioner", [None, lambda key, n: 1], ids=["ranged", "placed"])
@pytest.mark.parametrize(
    ("keys", "counts"),
    [
        ([], []),
        ([None] * 40, [(None, 40)]),
        ([1, 0, 1.0, True], [(0, 1), (1, 3)]),
        ([("b", 1), ("a", 2), ("b", 1)], [(("a", 2), 1), (("b", 1), 2)]),
        ([float("nan"), 2.0, float("nan")], [(2.0, 1), (float("nan"), 2)]),
    ],
    ids=["empty", "none", "equal", "tuples", "nan"],
)
def test_keys_are_equal_as_in_a_dict(keys, counts, partitioner):
    result = ad.mapreduce(
        ad.from_iterable(keys),
        lambda key: [[key, 1]],
        lambda key, ones: [(key, len(ones))],
        None,
        partitioner,
    )
    assert repr(result.collect()) == repr(counts)


def test_an_async_mapper():
    async def mapper(record):
        yield record

    assert ad.mapreduce(ad.from_iterable(PAIRS[:50]), mapper, listed).collect() == grouped(PAIRS[:50])


def test_one_key_with_more_values_than_memory(tmp_path):
    def mapper(n):
        yield min(n % 10, 2), f"{n:01000}"

    def reducer(key, texts):
        yield key, len(texts), sum(map(int, texts)), hash(tuple(map(int, texts)))

    expected = [next(reducer(*group)) for group in grouped(next(mapper(n)) for n in range(6000))]
    with ad.local(workers=2, memory="4MiB", stats=tmp_path / "stats.json"):
        for partitioner in (None, by_remainder):
            assert ad.mapreduce(ad.range(6000), mapper, reducer, None, partitioner, 3).collect() == expected
    stats = json.loads((tmp_path / "stats.json").read_text())
    assert all(job["spilled_bytes"] for job in stats)


async def waiting(key, values):
    yield key


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dataset": [1]}, "from_iterable"),
        ({"mapper": None}, "the mapper must be a function"),
        ({"reducer": None}, "the reducer must be a function"),
        ({"reducer": waiting, "partitioner": by_remainder}, "the reducer .* not an async one"),
        ({"combiner": waiting}, "the combiner .* not an async one"),
        ({"combiner": 0}, "the combiner must be a function"),
        ({"partitioner": 4}, "the partitioner must be a function"),
        ({"partitions": 0}, "`partitions` must be a whole number"),
        ({"partitions": "3", "partitioner": by_remainder}, "`partitions` must be a whole number"),
    ],
)
def test_bad_arguments_are_refused_at_once(arguments, message):
    with pytest.raises(ad.UsageError, match=message):
        ad.mapreduce(**{"dataset": ad.range(3), "mapper": same, "reducer": listed} | arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mapper": lambda pair: ("ab", "cd")}, r"the mapper must yield \(key, value\) pairs, not '"),
        ({"mapper": lambda pair: [(pair[1] or "a", 1)]}, "cannot be compared"),
        ({"mapper": lambda pair: [((1, frozenset(pair)), 1)]}, "cannot be put in order"),
        ({"reducer": lambda key, values: sum(values)}, "the reducer must yield"),
        ({"reducer": lambda key, values: f"key {key}"}, "the reducer must yield"),
        ({"combiner": lambda key, values: None}, "the combiner must yield"),
        ({"partitioner": lambda key, n: n}, "gave 16 .* 0 to 15"),
        ({"partitioner": lambda key, n: -1}, "gave -1 .* 0 to 15"),
        ({"partitioner": lambda key, n: 0.5}, "gave 0.5 .* 0 to 15"),
    ],
)
def test_bad_results_name_the_function(arguments, message):
    usual = {"dataset": ad.from_iterable(PAIRS[:9]), "mapper": same, "reducer": listed}
    with pytest.raises(ad.JobFailed, match=message):
        ad.mapreduce(**usual | arguments).collect()
