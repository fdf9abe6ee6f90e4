"""Parquet is read as it was written, by Python's reader and by DuckDB's alike."""

import json
import subprocess
import sys
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pandas as pd
import parquet_by_hand as by_hand
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from parquet_by_hand import Long
from pyarrow.parquet import encryption

import adryad as ad
from adryad import col

ROWS = 5000  # Enough for DuckDB to open a file itself.
NUMBERS = [n.to_bytes(4, "little") for n in range(ROWS)]


@pytest.fixture(scope="module", autouse=True)
def columnar():
    with ad.local(workers=1, columnar=True):
        yield


def both_ways(source):
    """Its records, which must be the same through SQL."""
    query = source.filter(~col().is_none())
    assert "SQL for" in query.explain()
    records = source.collect()
    assert repr(query.collect()) == repr(records)
    return records


def fails_both_ways(source, name, message):
    for query in (source.map(lambda row: row[name]), source.filter(~col(name).is_none())):
        with pytest.raises(ad.JobFailed, match=message):
            query.count()


def put(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def test_int96_keeps_far_years_nanoseconds_and_zones(tmp_path):
    far = [datetime(9999, 12, 31), datetime(1, 1, 1), None, datetime(2026, 1, 1)]
    zoned = datetime(2026, 7, 1, tzinfo=ZoneInfo("Europe/Oslo"))
    fine = pa.array([-1, 1001, None, 2000], pa.timestamp("ns"))
    columns = {"far": far, "in": [[{"t": each}] for each in far], "zoned": [zoned] * 4, "fine": fine}
    source = ad.read_parquet(put(tmp_path / "a.parquet", columns, use_deprecated_int96_timestamps=True))
    rows = source.collect()
    assert [(row["far"], row["in"][0]["t"]) for row in rows] == list(zip(far, far, strict=True))
    assert repr(rows[0]["zoned"]) == repr(zoned)
    assert str(rows[0]["fine"]) == "1969-12-31 23:59:59.999999999"
    assert source.filter(col("far") > datetime(2030, 1, 1)).count() == 1
    assert source.to_arrow()["fine"].chunk(0) == fine


def test_a_page_index_is_not_believed(tmp_path):
    index = {1: [True], 2: [b""], 3: [b""], 4: 1, 5: [Long(-1)]}
    source = ad.read_parquet(by_hand.write(tmp_path / "a.parquet", NUMBERS, index=index))
    assert source.filter(col("v") > 0).count() == ROWS - 1


DECIMALS = {1: by_hand.FIXED_BYTES, 2: 2, 6: 5, 7: 0, 8: 4}


@pytest.mark.parametrize(
    ("column", "cells", "least", "writer"),
    [
        (DECIMALS, [b"\0\xc8", b"\0\x64", b"\1\x2c"], 100, "parquet-mr version 1.8.2 (build 0)"),
        (DECIMALS, [b"\0\xc8", b"\0\x64", b"\1\x2c"], 100, "parquet-cpp version 1.5.1-SNAPSHOT"),
        ({6: 13}, [b"\xff" * 4, NUMBERS[1], NUMBERS[2]], 1, "parquet-mr version 1.8.2 (build 0)"),
        ({}, [NUMBERS[9], NUMBERS[1], NUMBERS[2]], 1, "some writer"),
    ],
)
def test_bounds_in_the_wrong_order_are_not_believed(tmp_path, column, cells, least, writer):
    statistics = {1: cells[2], 2: cells[0], 3: Long(0)}
    path = by_hand.write(tmp_path / "a", cells * ROWS, column=column, writer=writer, statistics=statistics)
    assert ad.read_parquet(path).filter(col("v") <= least).count() == ROWS


def test_a_footer_that_contradicts_itself_ends_no_process(tmp_path):
    statistics = {3: Long(0), 5: NUMBERS[-1], 6: NUMBERS[0]}
    data = by_hand.write(path := tmp_path / "a", NUMBERS, statistics=statistics).read_bytes()
    path.write_bytes(data.replace(b"\x1c\x15\x02\x19", b"\x1c\x15\x08\x19"))  # The chunk's type is now float.
    assert path.read_bytes() != data
    assert ad.read_parquet(path).filter(col("v") > 0).count() == ROWS - 1


def test_counts_in_a_footer(tmp_path):
    for total in (0, ROWS - 1, 2 * ROWS):
        source = ad.read_parquet(by_hand.write(tmp_path / f"{total}", NUMBERS, total=total))
        assert both_ways(source) == [{"v": n} for n in range(ROWS)] and source.count() == ROWS
    source = ad.read_parquet(by_hand.write(tmp_path / "a", NUMBERS, total=4500, rows=4500))
    fails_both_ways(source, "v", "'v' is damaged.*5,000 values for 4,500 rows")


def test_our_own_pages_have_checksums_and_they_are_checked(tmp_path):
    numbers = ad.range(ROWS, partitions=1).select(a=col(), b=col() + 0x1111111111110000)
    numbers.write_parquet(tmp_path / "out", compression=None)
    (part,) = (tmp_path / "out").glob("*.parquet")
    assert both_ways(ad.read_parquet(part)) == numbers.collect()
    (tmp_path / "a").write_bytes(part.read_bytes().replace(b"\x11" * 6, b"\x12" * 6, 1))
    fails_both_ways(ad.read_parquet(tmp_path / "a"), "b", "'b' is damaged.*checksum")
    assert ad.read_parquet(tmp_path / "a").sum("a") == sum(range(ROWS))


@pytest.mark.parametrize(
    "bad",
    [
        pa.array([2**31 - 1] * ROWS, pa.int32()).view(pa.date32()),
        pa.array([-(2**62)] * 2, pa.int64()).view(pa.timestamp("us")),
        pa.array([b"\xff"] * 2).view(pa.string()),
    ],
)
def test_a_value_that_python_cannot_hold_is_named(tmp_path, bad):
    source = ad.read_parquet(put(tmp_path / "a.parquet", {"n": range(len(bad)), "until": bad}))
    fails_both_ways(source, "until", r"a\.parquet: the column 'until' has a value")


class KeysAsTheyAre(encryption.KmsClient):
    def __init__(self, connection):
        super().__init__()

    def wrap_key(self, key, name):
        return key.hex()


def test_an_encrypted_column_is_named_and_can_be_left_out(tmp_path):
    wanted = encryption.EncryptionConfiguration("a", column_keys={"b": ["secret"]}, plaintext_footer=True)
    keys = encryption.CryptoFactory(KeysAsTheyAre).file_encryption_properties(
        encryption.KmsConnectionConfig(), wanted
    )
    path = put(tmp_path / "a", {"secret": range(ROWS), "n": range(ROWS)}, encryption_properties=keys)
    fails_both_ways(ad.read_parquet(path), "secret", "'secret' is damaged or encrypted")
    assert both_ways(ad.read_parquet(path, columns="n")) == [{"n": n} for n in range(ROWS)]


def test_a_named_index_of_pandas(tmp_path):
    frame = pd.DataFrame({"a": range(ROWS)}, pd.RangeIndex(3 * ROWS, 0, -3, name="id"))
    frame.to_parquet(path := tmp_path / "a.parquet", row_group_size=999)
    assert both_ways(ad.read_parquet(path, split_size=9999)) == frame.reset_index().to_dict("records")
    assert ad.read_parquet(path).filter(col("id") < 7).sum("id") == 9
    pq.write_table(pq.read_table(path).slice(1, 1), path)  # Its note now tells of other rows.
    assert ad.read_parquet(path).collect() == [{"a": 1}]


@pytest.mark.parametrize("newer", [1, 3 * ROWS])
def test_a_column_that_older_files_lack(tmp_path, newer):
    put(tmp_path / "a.parquet", {"x": range(ROWS)})
    put(tmp_path / "b.parquet", {"y": range(newer), "x": range(newer)})
    expected = [{"x": n, "y": None} for n in range(ROWS)] + [{"x": n, "y": n} for n in range(newer)]
    for options in ({}, {"columns": ["x", "y"]}, {"schema": {"x": int, "y": int | None}}):
        source = ad.read_parquet(tmp_path, **options)
        assert both_ways(source) == expected
        assert source.filter(col("y").is_none()).count() == ROWS
    with pytest.raises(ad.JobFailed, match=r"named 'z'; it has \['x', 'y'\]"):
        ad.read_parquet(tmp_path, columns=["x", "z"]).collect()


@dataclass
class Sale:
    year: int
    price: float
    day: date
    shop: str = "none"


def test_a_schema_picks_and_converts(tmp_path):
    columns = {"price": [Decimal("1.50"), None], "day": ["2026-03-01"] * 2, "other": [1, 2]}
    put(tmp_path / "in/year=2026/a.parquet", columns)
    bad = ad.Quarantine(tmp_path / "bad.jsonl")
    found = ad.read_parquet(tmp_path / "in", schema=Sale, on_error=bad).collect()
    assert repr(found) == repr([Sale(2026, 1.5, date(2026, 3, 1))])
    assert "'price' cannot be None" in (tmp_path / "bad.jsonl").read_text()
    source = ad.read_parquet(tmp_path / "in", schema={"year": int, "other": str})
    assert source.filter((col("year") == 2026) & (col("other") == "2")).collect() == [
        {"year": 2026, "other": "2"}
    ]
    source = ad.read_parquet(put(tmp_path / "b", {"n": [*range(ROWS), None]}), schema={"n": int})
    fails_both_ways(source, "n", "row 5001: the field 'n' cannot be None")


def test_a_folders_field_has_one_type(tmp_path):
    ad.from_iterable([{"k": 1, "n": 1}]).write_parquet(tmp_path / "a", partition_by="k")
    put(tmp_path / "b/k=02/a.parquet", {"n": [2]})
    put(tmp_path / "c/k=x/a.parquet", {"n": [3], "more": [0]})
    put(tmp_path / "d/k=4/a.parquet", {"n": [4], "k": [4]})
    for names, expected in {"ab": [1, 2], "abc": ["1", "02", "x"], "bd": [2, 4]}.items():
        assert [row["k"] for row in both_ways(ad.read_parquet([tmp_path / x for x in names]))] == expected
    assert ad.read_parquet([tmp_path / "b", tmp_path / "d"]).filter(col("k") == 2).count() == 1
    with pytest.raises(ad.UsageError, match="compares str with int"):
        ad.read_parquet([tmp_path / "b", tmp_path / "c"]).filter(col("k") == 2).count()


def test_a_day_that_is_added_to_an_output_has_its_type(tmp_path):
    ad.from_iterable([{"day": date(2026, 3, 1), "n": 1}]).write_parquet(tmp_path / "a", partition_by="day")
    ad.from_iterable([{"n": 2}]).write_parquet(tmp_path / "a/day=2026-03-02")
    assert both_ways(ad.read_parquet(tmp_path / "a")) == [{"n": n, "day": date(2026, 3, n)} for n in (1, 2)]


PEAK = """
import json, sys, pyarrow as pa, adryad as ad

def peak(row):
    return pa.default_memory_pool().max_memory()

with ad.local(workers=1, columnar=True, memory="256MiB"):
    rows = ad.read_parquet(sys.argv[1])
    texts = ad.read_parquet(sys.argv[1], columns="v").filter(ad.col("v") != "")
    print(json.dumps([texts.map(peak).count(), rows.map(peak).max()]))
"""


def test_batches_are_sized_as_they_are_decoded(tmp_path):
    long = pa.DictionaryArray.from_arrays([None, *[0] * ROWS, *[1] * 1000], ["", "x" * 100_000])
    put(tmp_path / "a", {"v": long})
    put(tmp_path / "b", {"v": long}, store_schema=False)
    put(tmp_path / "c", {"in": pa.ListArray.from_arrays(range(len(long) + 1), long)}, store_schema=False)
    shared = {"v": pa.array(["x" * 100_000] * 1000)}
    put(
        tmp_path / "d",
        shared,
        use_dictionary=False,
        column_encoding="DELTA_BYTE_ARRAY",
        data_page_size=1 << 30,
    )
    done = subprocess.run([sys.executable, "-c", PEAK, tmp_path], capture_output=True, text=True, check=True)
    count, peak = json.loads(done.stdout)
    assert count == 3000 + 2 + len(long) and peak < 90 << 20


@pytest.mark.parametrize("bound", [b"", b"\0", b"\0\0\0"])
def test_bounds_of_the_wrong_length_are_not_believed(tmp_path, bound):
    statistics = {3: Long(0), 5: bound, 6: bound}
    path = by_hand.write(tmp_path / "a", [b"\0\xc8"] * ROWS, column=DECIMALS, statistics=statistics)
    assert ad.read_parquet(path).filter(col("v") > 1).count() == ROWS


def test_short_bounds_that_pyarrow_cannot_read_past_are_named(tmp_path):
    path = by_hand.write(tmp_path / "a", NUMBERS, statistics={3: Long(0), 5: b"\1", 6: b"\0"})
    with pytest.raises(ad.JobFailed, match="column 'v' is damaged"):
        ad.read_parquet(path).filter(col("v") > 1).count()


@pytest.mark.parametrize(
    ("kind", "cells", "values"),
    [
        (float, ["1.234", None, "2,5"], [1234.0, None, 2.5]),
        (float, ["1.234", None, "2"], [1.234, None, 2.0]),
        (date, ["01/02/2026", None, "12/25/2026"], [date(2026, 1, 2), None, date(2026, 12, 25)]),
    ],
)
def test_text_is_converted_by_its_column(tmp_path, kind, cells, values):
    path = put(tmp_path / "a", {"v": cells[:2] * 100 + cells[2:]}, row_group_size=50)
    found = ad.read_parquet(path, schema={"v": kind | None}, split_size=200).collect()
    assert [row["v"] for row in found] == values[:2] * 100 + values[2:]


@pytest.mark.parametrize(
    ("kind", "cells", "message"),
    [
        (date, ["13/02/2026", "12/25/2026"], "row 2.*contradicts itself.*in row 1"),
        (float, ["1.5", "2,5"], "contradicts itself"),
        (int, [float(2**53 + 2)], "rounded away"),
    ],
)
def test_a_conversion_that_would_be_a_guess(tmp_path, kind, cells, message):
    with pytest.raises(ad.JobFailed, match=message):
        ad.read_parquet(put(tmp_path / "a", {"v": cells}), schema={"v": kind}).collect()
