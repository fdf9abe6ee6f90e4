"""Keys given as separate arguments are refused, with the tuple to write."""

import pytest

import adryad as ad

ROWS = ad.from_iterable([{"day": 2, "page": "a"}, {"day": 1, "page": "b"}, {"day": 1, "page": "a"}])
OPERATORS = "group_by count_by distinct sort assume_sorted assume_hash_partitioned assume_range_partitioned"
ACTIONS = ["sum", "min", "max", "mean"]
TAKERS = [
    *((ROWS, name) for name in [*OPERATORS.split(), "hash_partition", "range_partition", *ACTIONS]),
    *((ROWS.later, name) for name in ACTIONS),
    *((ad, name) for name in ["Sum", "Min", "Max", "Mean", "First", "Last", "Collect", "CountDistinct"]),
    (ad, "desc"),
]


def refusal(taker, *arguments):
    with pytest.raises(ad.UsageError) as caught:
        taker(*arguments)
    return str(caught.value)


@pytest.mark.parametrize(("owner", "name"), TAKERS, ids=[name for _, name in TAKERS])
def test_separate_keys_are_refused(owner, name):
    assert f"{name}(('day', 'page'))" in refusal(getattr(owner, name), "day", "page")
    assert f"{name}((0, 1, 2))" in refusal(getattr(owner, name), 0, 1, 2)


def test_the_tuple_follows_the_arguments_before_the_key():
    assert "top(n, ('day', 'page'))" in refusal(ROWS.top, 2, "day", "page")
    assert "Top(n, ('day', 'page'))" in refusal(ad.Top, 2, "day", "page")
    assert "join(other, ('day', 'page'))" in refusal(ROWS.group_join, ROWS, "day", "page", "user")


def test_an_option_given_by_position_is_shown_as_a_keyword():
    assert "group_by(0, value=1, order_by=2)" in refusal(ROWS.group_by, 0, 1, 2)
    assert "sort(len, reverse=True)" in refusal(ROWS.sort, len, True)
    assert "join(other, 0, 1, how='left')" in refusal(ROWS.join, ROWS, 0, 1, "left")


def test_a_tuple_uses_every_key():
    counts = ROWS.group_by(("day", "page")).aggregate(n=ad.Count()).sort(("day", "page"))
    assert [tuple(row.values()) for row in counts] == [(1, "a", 1), (1, "b", 1), (2, "a", 1)]
