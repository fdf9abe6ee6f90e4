"""Keys are equal as in a dict, and records keep their exact types."""

import copy
import enum
import json
import random
import tracemalloc
import uuid
from collections import Counter, OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest

import adryad as ad


class Colour(enum.StrEnum):
    RED = "red"


@dataclass(frozen=True)
class Place:
    name: object
    note: object = field(default=None, compare=False)


class Caseless:
    def __init__(self, text, tag=None):
        self.text, self.tag = text, tag

    def __eq__(self, other):
        return isinstance(other, Caseless) and (self.text.lower(), self.tag) == (
            other.text.lower(),
            other.tag,
        )

    def __hash__(self):
        return hash((self.text.lower(), self.tag))


Point = namedtuple("Point", "x y")

KEYS = [
    1,
    1.0,
    True,
    np.int64(1),
    Decimal(1),
    Fraction(1),
    None,
    (None, 1),
    Point(None, 1.0),
    "red",
    Colour.RED,
]
KEYS += [
    Place(None),
    Place(None, "other"),
    Place((None, int)),
    Caseless("A"),
    Caseless("a"),
    str,
    frozenset([None]),
]
KEYS += [uuid.UUID(int=3), PurePosixPath("a"), date(2020, 1, 1), datetime(2020, 1, 1, tzinfo=UTC), -1, -2]


def test_keys_are_equal_as_in_a_dict():
    keys, expected = ad.from_iterable(KEYS * 20, partitions=13), Counter(KEYS * 20)
    for counts in (
        keys.count_by(),
        keys.group_by(None).map_groups(len),
        keys.group_by(None, value=lambda _: 1).reduce(lambda a, b: a + b),
        keys.distinct().group_join(keys, None, broadcast=False).map_values(len),
    ):
        found = counts.collect()
        assert len(found) == len(expected) and dict(found) == expected
        assert Counter(type(key) for key, _ in found) == Counter(map(type, expected))


def test_all_nans_are_one_key():
    def nans(_):
        return [
            each
            for nan in (float("nan"), np.float32("nan"), Decimal("NaN"))
            for each in (nan, (1, nan), Place(nan))
        ]

    keys = ad.range(10).flat_map(nans)
    for counts in (keys.count_by(), keys.group_by(None).map_groups(len)):
        assert sorted((type(key).__name__, n) for key, n in counts) == [
            ("Place", 30),
            ("float", 30),
            ("tuple", 30),
        ]
    assert keys.join(keys.distinct(), None).count() == 90


class Plain:
    pass


@pytest.mark.parametrize(
    ("key", "named"),
    [
        (Plain, "Plain"),
        (lambda: (1, Plain()), "Plain"),
        (lambda: Place(Plain()), "Plain"),
        (lambda: [1], "list"),
        (lambda: (1, {}), "dict"),
    ],
)
@pytest.mark.parametrize(
    "use",
    [
        lambda ds: ds.count_by(),
        lambda ds: ds.distinct(),
        lambda ds: ds.group_by(None).reduce(max),
        lambda ds: ds.group_by(None).map_groups(len),
        lambda ds: ds.join(ad.range(3), None),
    ],
)
def test_keys_without_a_value_are_refused_by_type(key, named, use):
    with pytest.raises(ad.JobFailed, match=named) as failure:
        use(ad.range(1).map(lambda _: key())).collect()
    assert isinstance(failure.value.__cause__, ad.BadKeyError)


def round_trip(records):
    return ad.from_iterable(records, partitions=1).repartition(1).collect()


def test_exact_types_cross_channels():
    records = [
        (1,),
        [1],
        {1},
        frozenset({1}),
        2**100,
        True,
        bytearray(b"a"),
        np.int64(1),
        Decimal("1.0"),
        "\udc80",
    ]
    records += [OrderedDict(a=1), defaultdict(list), Colour.RED, Point(1, 2), range(3), 1j]
    assert repr(round_trip(records)) == repr(records)


@pytest.mark.parametrize(
    "options", [{}, {"frozen": True}, {"slots": True}, {"frozen": True, "slots": True}], ids=str
)
def test_dataclasses_are_not_initialised_again(options):
    @dataclass(**options)
    class Price:
        cents: int
        tags: list

        def __post_init__(self):
            object.__setattr__(self, "cents", self.cents * 100)

    records = [Price(n, ["a"]) for n in range(100)]
    assert round_trip(records) == records


def test_batches_that_only_look_regular():
    @dataclass
    class Node:
        value: object

    @dataclass
    class Secretive:
        value: int

        def __getstate__(self):
            return {"value": 0}

    class Pair(NamedTuple):
        a: int
        b: object

    nodes = [Node(n) for n in range(50)]
    nodes[30].extra = "kept"
    assert [vars(node) for node in round_trip(nodes)] == [vars(node) for node in nodes]
    for node in nodes:
        node.value = [node]
    assert all(node.value[0] is node for node in round_trip([copy.deepcopy(nodes[0]) for _ in range(50)]))
    assert round_trip([Secretive(1)] * 50) == [Secretive(0)] * 50
    for records in (
        [Pair(n, None) for n in range(50)],
        [*[{"red": 1, "b": 2}] * 50, {Colour.RED: 1, "b": 2}],
        [*[{"a": 1, "b": 2}] * 50, {"b": 2, "a": 1}],
        [*[{"a": 1, "b": 2}] * 50, {"a": 1}, {"b": 2}],
        [{"it's }": n, "class": True} for n in range(50)],
        [{}] * 50,
    ):
        assert repr(round_trip(records)) == repr(records)


@dataclass
class Box:
    content: object


def described(value):
    """All that can be told of a value, with the types of its parts."""
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.dtype.metadata, value.shape, value.flags.fnc, value.tolist()
    if isinstance(value, (Box, dict)):
        return type(value), described(list((value if isinstance(value, dict) else vars(value)).items()))
    return type(value), list(map(described, value)) if isinstance(value, (tuple, list)) else repr(value)


PARTS = [
    lambda n: n,
    lambda n: (n, "a"),
    lambda n: [n] * (n % 3),
    lambda n: Point(n, None),
    lambda n: json.loads(f'{{"one": {n}, "two": [1]}}'),
    lambda n: datetime(2020, 1, 1, n % 24, fold=n % 2, tzinfo=UTC if n % 3 else None),
    lambda n: date(2020, 1, 1) - date(2000 + n, 1, 1),
    lambda n: Decimal(n).scaleb(-(n % 3)).copy_negate(),
    lambda n: np.float32(n / 3),
    lambda n: np.bool_(n % 2),
    lambda n: np.arange(n % 4, dtype="i2"),
    lambda n: np.ones((n % 3 + 1, 2)),
    lambda n: np.ones((2, n % 3 + 1)),
    lambda n: np.ones((2, 3)).T,
    lambda n: np.array(n),
    lambda n: np.array([n, None]),
    lambda n: np.ones(2, np.dtype(float, metadata={"unit": n}) if n == 20 else float),
    lambda n: bytes([n]) * 70_000,
]
WRAPPERS = [Box, lambda part: (1, part), lambda part: Point(part, date.min), lambda part: {"part": part}]


@pytest.mark.parametrize("part", PARTS)
def test_nested_records_cross_channels_exactly(part):
    chance = random.Random(PARTS.index(part))
    batches = []
    for depth in range(7):
        records = [part(n) for n in range(40)]
        if depth % 2:
            records[chance.randrange(1, 39)] = chance.choice(PARTS)(1)
        for wrap in chance.choices(WRAPPERS, k=depth):
            records = list(map(wrap, records))
        batches.append(records)
    found = ad.run(*[ad.from_iterable(each, partitions=1).later.collect() for each in batches])
    assert described(list(found)) == described(batches)


@pytest.mark.parametrize("make", [Box, lambda n: np.array([n]), lambda n: {"n": n}, lambda n: [n]])
def test_what_a_record_holds_twice_stays_one_object(make):
    records = [(part := make(n), Box(part)) for n in range(40)]
    assert all(part is box.content for part, box in round_trip(records))


@pytest.mark.parametrize(
    "query", [ad.Dataset.max, lambda keys: keys.sort().count(), lambda keys: keys.top(1)]
)
def test_sets_have_no_order(query):
    with pytest.raises(ad.JobFailed, match="cannot be put in order"):
        query(ad.range(50).map(lambda n: (0, frozenset({n % 7}))))


def test_arrays_arrive_writable_and_aligned():
    def double(array):
        array *= 2
        return array

    arrays = [np.arange(n, dtype="f8") for n in (*range(40), 1001, 300_001)] + [
        np.arange(6000).reshape(60, 100).T
    ]
    found = ad.from_iterable(arrays, partitions=1).repartition(2).map(double).collect()
    for array, original in zip(found, arrays, strict=True):
        assert array.flags.writeable and array.flags.aligned and np.array_equal(array, original * 2)
    table = pa.table({"n": range(10_000)})
    assert round_trip([table]) == [table]


@pytest.mark.parametrize("first", [None, np.zeros(1)])
def test_an_array_that_many_records_share_travels_once(first):
    shared = np.zeros(500 if first is None else 1000)
    found = round_trip([shared if first is None else first, *[shared] * 39])
    assert len(set(map(id, found))) <= 2


def test_iterating_holds_few_of_the_rare_huge_records():
    records = ad.range(20_000, partitions=1).map(lambda n: bytes(2 << 20) if n % 1024 == 100 else None)
    ad.range(1).count()  # Starting the workers takes memory too.
    tracemalloc.start()
    try:
        assert sum(map(bool, records)) == 20
        assert tracemalloc.get_traced_memory()[1] < 24 << 20
    finally:
        tracemalloc.stop()


def test_a_record_that_cannot_travel_says_so():
    with pytest.raises(ad.JobFailed, match=r"cannot travel between processes.*generator"):
        ad.range(3).map(lambda n: (n for _ in "a")).collect()
