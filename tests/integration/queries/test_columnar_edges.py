"""Rows that functions make become columns where that pays, and the answer stays plain Python's."""

import math
import sys
from collections import Counter, defaultdict

import numpy as np
import pytest

import adryad as ad
from adryad import col

KEYS = 70_000


@pytest.fixture(scope="module", autouse=True)
def with_sql():
    with ad.local(workers=2, columnar=True):
        yield


def words(n):
    return [f"é{n % KEYS}", ("", "a b", "😀")[n % 3]]


def counted(function, count=2 * KEYS):
    found = ad.range(count, partitions=1).flat_map(function).count_by().collect()
    expected = Counter(word for n in range(count) for word in function(n))
    assert Counter(map(repr, found)) == Counter(map(repr, expected.items()))


def test_plain_text():
    counted(words)
    assert ad.range(3 * KEYS, partitions=2).flat_map(words).distinct().count() == KEYS + 3


@pytest.mark.parametrize(
    ("odd", "place"),
    [
        *((each, KEYS) for each in ("a\0b", None, "\ud83d\ude00", np.str_("late"), float("nan"))),
        (np.str_("é5"), 0),
    ],
    ids=ascii,
)
def test_one_key_that_is_not_plain_text(odd, place):
    counted(lambda n: [odd] if n == place else [*words(n), "late"] if n > KEYS else words(n))


@pytest.mark.parametrize("odd", [1 << 70, (1 << 63) - 1, True])
def test_numbers_by_key_with_one_that_is_odd(odd):
    def sale(n):
        return {"shop": str(n // 2), "count": odd if n == 2 * KEYS - 9 else n % 9, "price": n / 10}

    found = (
        ad.range(2 * KEYS, partitions=1)
        .map(sale)
        .group_by("shop")
        .aggregate(n=ad.Count(), all=ad.Sum("count"), most=ad.Max("count"), paid=ad.Sum(col("price") * 2))
    )
    groups = defaultdict(list)
    for each in map(sale, range(2 * KEYS)):
        groups[each["shop"]].append(each)
    expected = []
    for shop, sales in groups.items():
        counts, paid = [x["count"] for x in sales], math.fsum(x["price"] * 2 for x in sales)
        expected.append(
            {"shop": shop, "n": len(sales), "all": sum(counts), "most": max(counts), "paid": paid}
        )
    assert "rows to columns" in found.explain()
    assert sorted(map(repr, found.collect())) == sorted(map(repr, expected))


def test_keys_that_grow_long():
    counted(lambda n: [f"{n % 500:900}"] if KEYS < n < KEYS + 3000 else words(n))


def test_with_little_memory():
    with ad.local(workers=1, columnar=True, memory="160MiB"):
        counted(words, 8 * KEYS)


@pytest.mark.parametrize(
    ("bad", "message"), [(lambda: [], "cannot be hashed"), (lambda: 1 / 0, "The record was 130000")]
)
def test_a_bad_key_among_columns(bad, message):
    numbers = ad.range(2 * KEYS, partitions=1)
    with pytest.raises(ad.JobFailed, match=message):
        numbers.count_by(lambda n: bad() if n == 130_000 else str(n // 2)).count()


def test_duckdb_is_loaded_only_for_many_short_keys_that_repeat():
    def has_duckdb(key):
        counts = ad.range(4 * KEYS, partitions=2).count_by(key)
        return counts.any(lambda _: bool({"duckdb", "pyarrow"} & sys.modules.keys()))

    with ad.local(workers=1, columnar=True):
        assert not has_duckdb(lambda n: str(n % 1000))
        assert not has_duckdb(lambda n: str(n // 2).ljust(150))
        assert not has_duckdb(lambda n: n // 2)
        assert not has_duckdb(str)
        assert has_duckdb(lambda n: str(n // 2))


def test_explain_shows_each_edge_and_the_type_of_the_columns(tmp_path):
    (tmp_path / "a.txt").write_text("a b A\n")
    counts = ad.read_text(tmp_path / "a.txt").flat_map(col().split()).map(lambda x: x.lower()).count_by()
    planned = counts.explain().partition("As it will run:")[2]
    lines = [line.split(maxsplit=1)[1] for line in planned.splitlines() if line.startswith("  #")]
    assert [(line.split()[0], line.partition("as columns of ")[2]) for line in lines[:6]] == [
        ("SQL", "str]"),
        ("columns", ""),
        (lines[2].split()[0], ""),
        ("rows", "tuple[str]]"),
        ("SQL", "tuple[str, Any]]"),
        ("columns", ""),
    ]
    assert sorted(counts.collect()) == [("a", 2), ("b", 1)]
