"""Equal keys meet, however their class hashes them, or else they are refused."""

import collections.abc
import dataclasses
import datetime
import functools
import ipaddress
import math
import operator
import os.path
import re
import typing
import weakref
import zoneinfo
from collections import Counter
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePosixPath

import attrs
import msgspec
import numpy as np
import pandas as pd
import pydantic
import pytest
from support import PYTHON, meet, run_script

import adryad as ad
from adryad.records.keys import hashes


class Frozen(msgspec.Struct, frozen=True):
    part: object


@attrs.frozen(cache_hash=True)
class Cached:
    part: object


class Model(pydantic.BaseModel, frozen=True):
    part: object


@dataclasses.dataclass(frozen=True)
class Base:
    part: object


class Delegating(Base):
    def __hash__(self):
        return super().__hash__() ^ 1


class WithKeywords(Base):
    def __hash__(self, *, salt=7):
        return hash((salt, self.part))


class Members(collections.abc.Set):
    def __init__(self, *members):
        self.members = members

    def __contains__(self, member):
        return member in self.members

    def __iter__(self):
        return iter(self.members)

    def __len__(self):
        return len(self.members)

    def __hash__(self):
        return self._hash()


def keys_of_every_kind():
    parts = (int, str, None, 1, 1.0, "a", len)
    holders = (Frozen, Cached, Delegating, WithKeywords, Members, slice, lambda part: Model(part=part))
    return [
        *(hold(part) for hold in holders for part in parts),
        *(len, max, math.sin, operator.add, str.lower, int.__add__, dict.fromkeys, np.add, os.path.join),
        *(list[int], dict[str, list[int]], int | None, None | int, typing.Literal["a"], typing.Any),
        *(Fraction.from_float, Fraction(1, 3), ..., math, range(3), range(0), re.compile("a")),
        *(datetime.time(1), datetime.time(1, tzinfo=datetime.UTC), datetime.UTC, zoneinfo.ZoneInfo("UTC")),
        *(np.dtype(int), np.datetime64("2020-01-01"), pd.Timestamp(5), pd.Interval(0, 1), pd.Period("2020")),
        *(PurePosixPath("a"), ipaddress.ip_address("10.0.0.1"), (Frozen(list[int]), None)),
    ]


def test_equal_keys_from_different_workers_are_one_key(tmp_path):
    expected = Counter(keys_of_every_kind() * 2)
    keys = ad.range(2, partitions=2).flat_map(lambda _: meet(tmp_path) and keys_of_every_kind())
    spread = keys.hash_partition(None, 7)
    found = ad.run(
        spread.count_by().later.collect(),
        keys.group_by(None).map_groups(len).later.collect(),
        spread.distinct().group_join(keys, None, broadcast=False).map_values(len).later.collect(),
    )
    for counts in found:
        assert len(counts) == len(expected) and dict(counts) == expected


def test_a_hash_that_the_script_has_cached_does_not_part_equal_keys(tmp_path):
    script = """
        import collections, functools

        class Named:
            def __eq__(self, other):
                return type(other) is type(self) and self.name.lower() == other.name.lower()

        class Eager(Named):
            def __init__(self, name):
                self.name, self._code = name, hash(name.lower())
            def __hash__(self):
                return self._code

        class Hasty(Eager):
            __hash__ = Eager.__hash__
            def __eq__(self, other):
                return type(other) is Hasty and self._code == other._code and Named.__eq__(self, other)

        class Lazy:
            __slots__ = ("name", "code")
            def __init__(self, name):
                self.name, self.code = name, None
            def __eq__(self, other):
                return type(other) is Lazy and str(self.name).lower() == str(other.name).lower()
            def __hash__(self):
                if self.code is None:
                    self.code = hash((Lazy, self.name.lower()))
                return self.code

        class Remembering(Named):
            def __init__(self, name):
                self.name = name
            @functools.cached_property
            def code(self):
                return hash(self.name.lower())
            def __hash__(self):
                return self.code

        def keys(names):
            made = [kind(name) for kind in (Eager, Hasty, Lazy, Remembering) for name in names]
            return made + [(key, 1) for key in made]

        assert len(set(mine := keys("abc"))) == 24
        ours, theirs = ad.from_iterable(mine), ad.from_iterable(["ABC"]).flat_map(keys)
        both = ours.concat(theirs)
        counts, groups, pairs = ad.run(
            both.count_by().map(lambda pair: pair[1]).later.collect(),
            both.group_by(None).map_groups(len).map(lambda pair: pair[1]).later.collect(),
            ours.join(theirs, None).later.count(),
        )
        assert counts == groups == [2] * 24 and pairs == 24, (counts, groups, pairs)
    """
    run_script(tmp_path, script, command=PYTHON, env={"PYTHONHASHSEED": "random"})


def test_keys_do_not_meet_those_of_an_earlier_job():
    numbers = ad.range(12, partitions=4)
    for kind in (Decimal, np.int64):
        keys = numbers.map(lambda n, kind=kind: (kind(n % 3), None))
        assert sorted(keys.hash_partition(None, 3).count_by().map(lambda pair: pair[1])) == [4, 4, 4]


class Unfollowable:
    def __eq__(self, other):
        return str(self) == str(other)

    def __hash__(self):
        return id(type(self))


@pytest.mark.parametrize(
    ("key", "why"),
    [
        (lambda: weakref.ref(int), "native hash"),
        (lambda: "text".upper, "bound to an object"),
        (lambda: functools.partial(max, 1), "by identity"),
        (Unfollowable, "cannot be followed"),
    ],
)
def test_a_key_with_no_stable_form_is_refused(key, why):
    with pytest.raises(ad.JobFailed, match=why) as failure:
        ad.range(1).map(lambda _: key()).count_by().count()
    assert isinstance(failure.value.__cause__, ad.BadKeyError)


def test_keys_that_tables_hold_keep_their_partitions():
    keys = [1, 2.5, (1, (2, 3)), Decimal("1.5"), Fraction(1, 3), range(4), np.int8(3), Base(1), 1j]
    assert list(hashes(keys)) == [hash((key,)) for key in keys]


def test_a_built_in_class_that_an_earlier_job_captured_on_one_worker(tmp_path):
    (first := tmp_path / "first").mkdir()
    (second := tmp_path / "second").mkdir()
    alias, both = type(list[int]), ad.range(2, partitions=2)
    with ad.local(workers=2):
        assert ad.range(1).map(lambda _: alias.__name__).collect() == ["GenericAlias"]
        made = both.map(lambda _: meet(first) and list[int])
        read = both.map(lambda _: meet(second) and 0).cross(made)
        assert read.collect() == [(0, list[int])] * 4
