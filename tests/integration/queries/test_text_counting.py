"""Counting many text keys gives Counter's answer, though DuckDB does the counting."""

import sys
from collections import Counter

import numpy as np
import pytest

import adryad as ad

KEYS = 70_000


@pytest.fixture(scope="module", autouse=True, params=["2GiB", "96MiB"])
def with_sql(request):
    with ad.local(workers=2, columnar=True, memory=request.param):
        yield


def words(n):
    return [f"é{n % KEYS}", ("", "\udc80", "\ud83d\ude00", "😀")[n % 4]]


def counted(function):
    found = ad.range(3 * KEYS, partitions=2).flat_map(function).count_by().collect()
    expected = Counter(word for n in range(3 * KEYS) for word in function(n))
    assert Counter(map(repr, found)) == Counter(map(repr, expected.items()))


def test_plain_text():
    counted(words)
    assert ad.range(3 * KEYS, partitions=2).flat_map(words).distinct().count() == KEYS + 4


@pytest.mark.parametrize(
    ("odd", "place"),
    [("a\0b", KEYS), (np.str_("late"), KEYS), (float("nan"), KEYS), (np.str_("é5"), 0)],
    ids=repr,
)
def test_one_key_that_is_not_plain_text(odd, place):
    counted(lambda n: [odd] if n == place else [*words(n), "late"] if n > KEYS else words(n))


def test_keys_that_grow_long():
    counted(lambda n: [f"{n % 500:900}"] if KEYS < n < KEYS + 3000 else words(n))


def test_a_key_that_cannot_be_hashed():
    with pytest.raises(ad.JobFailed, match="cannot be hashed"):
        ad.range(2 * KEYS, partitions=1).flat_map(
            lambda n: [[]] if n == KEYS else words(n)
        ).count_by().count()


def test_duckdb_is_loaded_only_for_many_short_keys():
    def has_duckdb(keys, width=1):
        counts = ad.range(4 * KEYS, partitions=2).count_by(lambda n: str(n // 2 % keys).ljust(width))
        return counts.any(lambda _: "duckdb" in sys.modules)

    with ad.local(workers=1, columnar=True):
        assert [has_duckdb(1000), has_duckdb(KEYS, 150), has_duckdb(KEYS)] == [False, False, True]
