"""`partition_by=`: Hive-style folders, and the fields that they stand for."""

import enum
import os
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from support import files_in

import adryad as ad

NOON = datetime(2026, 1, 2, 12, tzinfo=UTC)
AWKWARD = [
    "..",
    ".",
    "../../x",
    "/x",
    "a\\b",
    "",
    " ",
    "a=b",
    "%2F",
    "*",
    "é\n\0",
    "_x",
    "上 é",
    "007",
    "a::b",
    "__HIVE_DEFAULT_PARTITION__",
    None,
]


def round_trip(out, values, kind="jsonl", partitions=2):
    rows = ad.from_iterable([{"k": k, "n": n} for n, k in enumerate(values)], partitions=partitions)
    getattr(rows, f"write_{kind}")(out, partition_by="k")
    return [row["k"] for row in sorted(getattr(ad, f"read_{kind}")(out).collect(), key=lambda r: int(r["n"]))]


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_no_value_leaves_its_folder(tmp_path, kind):
    assert round_trip(out := tmp_path / "a" / "b" / "out", AWKWARD, kind) == AWKWARD
    parts = [Path(path) for path in files_in(tmp_path) if "part-" in os.path.basename(path)]
    assert {part.parent.parent for part in parts} == {out}
    assert len({part.parent for part in parts}) == len(AWKWARD) - 1  # Spark has no name for "".


@pytest.mark.parametrize(
    "values",
    [
        [1, -1, 10**30, None],
        [True, False, None],
        [1.0, 0.0, -0.0, float("nan"), float("inf"), 1e-9],
        [Decimal("1.0"), Decimal("1.00")],
        [date(2026, 1, 2), None],
        [NOON, NOON.astimezone(timezone(timedelta(hours=2)))],
        [None],
        list(range(1200)),
    ],
    ids=lambda values: repr(values[0]),
)
def test_values_come_back_with_their_types(tmp_path, values):
    assert repr(round_trip(tmp_path / "out", values, partitions=1)) == repr(values)


def test_enums_and_numpy_values_are_their_plain_values(tmp_path):
    class Size(int, enum.Enum):
        BIG = 3

    assert repr(round_trip(tmp_path / "a", [Size.BIG, np.int8(4), 5])) == "[3, 4, 5]"
    assert repr(round_trip(tmp_path / "b", [np.True_, False])) == "[True, False]"


@pytest.mark.parametrize("partitions", [1, 2])
@pytest.mark.parametrize(
    "values", [[1, True], [1, 1.0], [1, "1"], [[1]], [b"a"], ["x" * 300]], ids=lambda v: repr(v)[:12]
)
def test_values_that_would_not_come_back_are_refused(tmp_path, values, partitions):
    with pytest.raises(ad.AdryadError, match="'k'"):
        round_trip(tmp_path / "out", values, partitions=partitions)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("kind", ["jsonl", "csv", "parquet"])
def test_no_records_read_back_as_none(tmp_path, kind):
    assert round_trip(tmp_path / "out", [], kind) == []


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_table_needs_a_column_of_its_own(tmp_path, kind):
    with pytest.raises(ad.JobFailed, match="every field"):
        getattr(ad.from_iterable([{"k": 1}]), f"write_{kind}")(tmp_path / "out", partition_by="k")


def test_any_part_of_the_tree_reads_with_all_its_fields_and_in_order(tmp_path):
    rows = [{"n": n, "a": n % 2, "b": str(n % 3)} for n in range(5000)]
    ad.from_iterable(rows, partitions=3).write_jsonl(out := tmp_path / "a=x" / "out", partition_by=["a", "b"])
    expected = [row for row in rows if (row["a"], row["b"]) == (1, "2")]
    for path in ("a=1/b=2", "a=1/*=2", "a=1/b=2/*.jsonl"):
        assert ad.read_jsonl(out / path).collect() == expected
    assert ad.read_jsonl(tmp_path).collect() == sorted(rows, key=lambda row: (row["a"], row["b"]))
