"""The hint for another library's method is code that does what that method does."""

import random
from collections import Counter

import pytest

import adryad as ad

PAIRS = [("b", 2), ("a", 1), ("b", 2), ("c", 0), ("a", 3)]
OTHERS = [("a", 1), ("d", 7), ("d", 8)]
GROUPED = {"a": ([1, 3], [1]), "b": ([2, 2], []), "c": ([0], []), "d": ([], [7, 8])}
# Each with what its hint's variables are, what makes the result comparable, and the method's own answer.
MEANINGS = {
    "cogroup": ({}, dict, GROUPED),
    "subtract": ({}, sorted, [("a", 3), ("b", 2), ("b", 2), ("c", 0)]),
    "Except": ({}, sorted, [("a", 3), ("b", 2), ("c", 0)]),
    "subtractByKey": ({}, sorted, [("b", 2), ("b", 2), ("c", 0)]),
    "groupByKey": ({}, dict, {"a": [1, 3], "b": [2, 2], "c": [0]}),
    "reduceByKey": ({"f": max}, dict, {"a": 3, "b": 2, "c": 0}),
    "countByKey": ({}, dict, {"a": 2, "b": 2, "c": 1}),
    "countByValue": ({}, dict, Counter(PAIRS)),
    "zipWithIndex": ({}, list, [(pair, place) for place, pair in enumerate(PAIRS)]),
    "glom": ({}, list, [PAIRS[:2], PAIRS[2:]]),
    "mapPartitionsWithIndex": ({"f": lambda n, part: [(n, len(list(part)))]}, list, [(0, 2), (1, 3)]),
    "keyBy": ({"f": len}, list, [(2, pair) for pair in PAIRS]),
    "remove": ({"f": lambda pair: pair[1]}, list, [("c", 0)]),
    "starmap": ({"f": lambda text, n: text * n}, list, ["bb", "a", "bb", "", "aaa"]),
    "ThenBy": ({"first_key": 0, "key": 1}, list, sorted(PAIRS)),
    "ThenByDescending": ({"first_key": 0, "key": 1}, list, sorted(PAIRS, key=lambda p: (p[0], -p[1]))),
    "takeSample": ({"n": 9}, sorted, sorted(PAIRS)),
    "Contains": ({"value": ("c", 0)}, bool, True),
}


def follow_hint(dataset, name, **variables):
    with pytest.raises(AttributeError, match="in adryad that is") as caught:
        getattr(dataset, name)
    code = str(caught.value).partition("in adryad that is ")[2]
    known = {"ad": ad, "random": random, "dataset": dataset, "other": ad.from_iterable(OTHERS)}
    return eval(f"dataset.{code}", known | variables)


@pytest.mark.parametrize("name", MEANINGS)
def test_a_hint_has_the_meaning_of_the_method(name):
    variables, comparable, expected = MEANINGS[name]
    assert comparable(follow_hint(ad.from_iterable(PAIRS, 2), name, **variables)) == expected


def test_the_hint_for_is_empty_counts_false_records():
    assert [follow_hint(ad.range(n), "isEmpty") for n in (0, 1)] == [True, False]


def test_the_hint_for_take_sample_draws_evenly_from_uneven_partitions():
    drawn = follow_hint(ad.range(200).concat(ad.range(200, 20_000, partitions=1)), "takeSample", n=200)
    assert len(set(drawn)) == 200 and drawn != sorted(drawn)
    assert sum(n < 200 for n in drawn) < 25


def test_sparks_arguments_to_sample_are_refused():
    with pytest.raises(ad.UsageError, match="fraction first"):
        ad.range(9).sample(False, 0.5)
