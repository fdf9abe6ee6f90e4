import datetime
import enum
import json
import math
import shutil
import sys
import uuid
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from support import FIXTURES

import adryad as ad

VERSION_1 = FIXTURES / "table-v1"


@dataclass(frozen=True)
class Visit:
    user: str
    pages: tuple


class Pair(NamedTuple):
    left: object
    right: object


class Level(enum.IntEnum):
    HIGH = 2


# The fixture holds these, so they must never change.
VALUES = [
    *(None, True, -(2**63), 2**64, -(10**40), 1.5, math.inf, math.nan, -0.0, 1j, "é\udc80", b"\0"),
    *((), (1, [2, (3,)]), {1}, frozenset({(1, 2)}), {(1, None): {2: []}}, range(1, 9, 2), deque([1], 3)),
    *(Counter(a=2), OrderedDict(b=1, a=2), Decimal("1.10"), Fraction(1, 3), uuid.UUID(int=5)),
    *(datetime.date(1, 2, 3), datetime.time(4, 5, tzinfo=datetime.UTC), datetime.timedelta(-1, 2, 3)),
    datetime.datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    datetime.datetime(2020, 1, 1, tzinfo=datetime.timezone(datetime.timedelta(hours=1), "CET")),
    *(np.arange(6, dtype=">i2").reshape(2, 3).T, np.array([], "f4"), np.float64(2), np.datetime64("2020-01")),
    *(np.str_("a"), np.str_(""), Visit("a", (Pair(1, Level.HIGH),))),
]


def test_exact_types_are_kept(tmp_path):
    ad.from_iterable(VALUES).write_table(tmp_path / "t")
    assert repr(ad.read_table(tmp_path / "t").collect()) == repr(VALUES)


def test_a_table_of_version_1_opens_whole(jobs):
    table = ad.read_table(VERSION_1, types=[Visit, Pair, Level])
    assert repr(table.sort(0).collect()) == repr(list(enumerate(VALUES)))
    assert jobs()[0]["shuffles"] == 0


def with_extra():
    visit = Visit("a", ())
    vars(visit)["extra"] = 1
    return visit


def containing_itself():
    records = []
    records.append(records)
    return records


@pytest.mark.parametrize(
    "record",
    [
        Path("a"),
        [(bytearray(1),)],
        {"a": defaultdict(list)},
        np.array([{}]),
        with_extra(),
        len,
        containing_itself(),
    ],
    ids=lambda record: type(record).__name__,
)
def test_what_cannot_be_kept_is_refused(record, tmp_path):
    with pytest.raises(ad.JobFailed, match="a table cannot keep"):
        ad.from_iterable([record]).write_table(tmp_path / "t")
    assert list(tmp_path.iterdir()) == []


def test_a_class_defined_in_a_function_is_found_and_not_initialised_again(tmp_path):
    @dataclass
    class Price:
        cents: int

        def __post_init__(self):
            self.cents *= 100

    ad.range(3).map(Price).write_table(tmp_path / "t")
    assert ad.read_table(tmp_path / "t").collect() == [Price(0), Price(1), Price(2)]


def test_opening_a_table_imports_nothing(tmp_path, monkeypatch):
    (tmp_path / "named_by_table.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    manifest = shutil.copytree(VERSION_1, tmp_path / "t") / "_adryad.json"
    manifest.write_text(manifest.read_text().replace("test_tables", "named_by_table"))
    with pytest.raises(ad.DataError, match=r"named_by_table\.Level.*types=\[Level\]"):
        ad.read_table(tmp_path / "t").count()
    assert "named_by_table" not in sys.modules


def test_tables_partitioned_alike_join_without_a_shuffle(tmp_path, jobs):
    for name, size in (("a", 1000), ("b", 300)):
        rows = ad.range(size).map(lambda n: {"user": f"u{n}" if n else None, "n": n})
        rows.hash_partition("user", 5).write_table(tmp_path / name)

    def joined():
        pairs = ad.read_table(tmp_path / "a").join(ad.read_table(tmp_path / "b"), "user", broadcast=False)
        assert sorted((a["n"], b["n"]) for a, b in pairs.collect()) == [(n, n) for n in range(300)]
        return jobs()[-1]["shuffles"]

    assert joined() == 0
    manifest = tmp_path / "b" / "_adryad.json"
    manifest.write_text(manifest.read_text().replace("cpython", "another"))
    assert joined() == 1


def test_every_kind_of_damage_is_an_error(tmp_path):
    ad.range(50, partitions=2).write_table(table := tmp_path / "t")
    part = table / "part-00001.table"
    whole = part.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, len(whole), 3)]
    for damaged in [*flipped, *(whole[:at] for at in range(0, len(whole), 8)), whole + b"x"]:
        part.write_bytes(damaged)
        with pytest.raises(ad.JobFailed, match=r"part-00001\.table is damaged"):
            ad.read_table(table).count()
    part.unlink()
    with pytest.raises(ad.DataError, match="lacks its part part-00001"):
        ad.read_table(table).count()


def test_other_folders_and_later_versions_are_refused(tmp_path):
    ad.range(3).write_text(tmp_path / "text")
    with pytest.raises(ad.InputNotFound, match="no table"):
        ad.read_table(tmp_path / "text").count()
    path = shutil.copytree(VERSION_1, tmp_path / "t") / "_adryad.json"
    manifest = json.loads(path.read_text())
    manifest["written_as"]["table"] = 3
    path.write_text(json.dumps(manifest))
    with pytest.raises(ad.DataError, match="upgrade adryad"):
        ad.read_table(tmp_path / "t").count()
