"""`Collect` and `CountDistinct` where their values do not fit in memory."""

import json
import math

import pytest
from test_memory import peak_bytes

import adryad as ad

COUNT = 30_000
MIXED = {
    "n": ad.Count(),
    "different": ad.CountDistinct(1),
    "first": ad.First(1),
    "all": ad.Collect(1),
    "mean": ad.Mean(2),
    "total": ad.Sum(2),
    "last": ad.Last(1),
    "least": ad.Min(1),
    "own": ad.Aggregator(start=int, add=lambda n, _: n + 2, merge=int.__add__),
}


def row(n):
    """Two keys have most of the records, and come late. Thousands have a few."""
    return n % 4001 if n < 6000 or n % 5 == 0 else -1 - n % 2, f"{n % 21_001:0200}", n / 4


def in_python(rows):
    texts, numbers = [each[1] for each in rows], [each[2] for each in rows]
    found = len(rows), len(set(texts)), texts[0], texts, sum(numbers) / len(rows), sum(numbers), texts[-1]
    return dict(zip(MIXED, (*found, min(texts), 2 * len(rows)), strict=True))


@pytest.fixture(scope="module")
def spilled(tmp_path_factory):
    path = tmp_path_factory.mktemp("small") / "stats.json"
    with ad.local(workers=2, memory="8MiB", stats=path):
        yield lambda: json.loads(path.read_text())[-1]["spilled_bytes"]


def rows():
    return ad.range(COUNT, partitions=3).map(row).hint(records=1)


def test_over_the_whole_dataset(spilled):
    assert rows().aggregate(**MIXED) == in_python(list(map(row, range(COUNT))))
    assert spilled()


@pytest.mark.parametrize("order_by", [None, 2])
def test_by_key(order_by, spilled):
    groups = {}
    for each in map(row, range(COUNT)):
        groups.setdefault(each[0], []).append(each)
    found = rows().group_by(0, order_by=order_by).aggregate(**MIXED).collect()
    assert {each.pop("key"): each for each in found} == {key: in_python(each) for key, each in groups.items()}
    assert spilled()


def test_spilled_values_are_equal_as_keys_are(spilled):
    def values(n):
        return n, float(n), None, float("nan"), (None, math.nan)

    assert ad.range(COUNT).flat_map(values).aggregate(ad.CountDistinct()) == COUNT + 3
    assert spilled()


def test_a_worker_stays_within_its_memory():
    count, numbers = 120_000, ad.range(120_000, partitions=1).hint(records=1)

    def text(n):
        return f"{n:01000}"

    with ad.local(workers=1, memory="100MiB"):
        assert numbers.aggregate(ad.CountDistinct(text)) == count
        assert len(numbers.aggregate(ad.Collect(text))) == count
        beside = numbers.group_by(lambda n: 0).aggregate(n=ad.Count(), different=ad.CountDistinct(text))
        assert beside.collect() == [{"key": 0, "n": count, "different": count}]
        lists = numbers.group_by(lambda n: n % 12).aggregate(ad.Collect(text))
        assert lists.sum(lambda group: len(group[1])) == count
        assert ad.range(1).map(peak_bytes).first() < 120 << 20
