"""Types and values that pass from Parquet or Arrow to Parquet or Arrow."""

import copy
import operator
import os
import pickle
import subprocess
import sys
import uuid
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import adryad as ad
from adryad import col

FINE = pa.timestamp("ns", "Europe/Oslo")
COLUMNS = [
    (pa.int8(), -128),
    (pa.uint64(), 2**64 - 1),
    (pa.float16(), 1.5),
    (pa.float32(), 0.1),
    (pa.decimal128(18, 2), Decimal("1.50")),
    (pa.decimal256(50, 2), Decimal("9" * 45)),
    (pa.string(), None),
    (pa.large_string(), "é"),
    (pa.dictionary(pa.int32(), pa.string()), "a"),
    (pa.binary(2), b"ab"),
    (pa.uuid(), uuid.UUID(int=5).bytes),
    (pa.json_(), "{}"),
    (pa.timestamp("ms", "+02:00"), 1),
    (pa.timestamp("ns"), 1000),
    (FINE, -1),
    (pa.time32("ms"), 1),
    (pa.time64("ns"), 1),
    (pa.duration("ns"), -1001),
    (pa.list_(pa.float32()), [0.1, None]),
    (pa.list_(pa.float32(), 2), [0.1, 2]),
    (pa.large_list(pa.decimal128(9, 3)), []),
    (pa.map_(pa.string(), pa.string()), [("a", "b"), ("a", None)]),
    (pa.map_(pa.int32(), pa.list_(FINE)), [(1, [1, None]), (2, None)]),
    (pa.map_(pa.string(), pa.int16()), []),
    (pa.struct({"a": pa.int16(), "b": pa.struct({"t": FINE}), "c": pa.date32()}), {"a": 1, "b": {"t": 7}}),
    (pa.map_(pa.int8(), pa.large_list(pa.map_(pa.int8(), pa.null()))), [(1, [[(2, None), (3, None)]])]),
    (pa.timestamp("us", "+00:00"), 1),
    (pa.null(), None),
]
TABLE = pa.table({f"c{n}": pa.array([None, x, x], kind) for n, (kind, x) in enumerate(COLUMNS)})
TABLE = TABLE.append_column(pa.field("n", pa.int32(), False), pa.array(range(3), "int32"))


@pytest.fixture
def source(tmp_path):
    pq.write_table(TABLE, tmp_path / "in.parquet", row_group_size=1)
    return ad.read_parquet(tmp_path / "in.parquet", split_size=1000)


def written(records, folder, **options):
    records.write_parquet(folder, **options)
    assert len({pq.read_schema(path) for path in folder.glob("*.parquet")}) == 1
    return pq.read_table(folder)


def is_the_table(table):
    """Arrow would also compare the chunks' dictionaries."""
    others = [name for name in TABLE.column_names if name != "c8"]
    return (
        table.schema == TABLE.schema
        and table.select(others) == TABLE.select(others)
        and table["c8"].to_pylist() == TABLE["c8"].to_pylist()
    )


def test_a_copy_is_the_same(source, tmp_path):
    assert is_the_table(written(source, tmp_path / "a"))
    assert is_the_table(written(source.map(dict).sort("n"), tmp_path / "b"))
    assert is_the_table(written(source, tmp_path / "c", schema=TABLE.schema))
    assert is_the_table(written(ad.from_arrow(TABLE), tmp_path / "d"))
    assert is_the_table(source.to_arrow())
    assert is_the_table(source.map_batches(lambda table: table, format="arrow").to_arrow())


def test_an_empty_result_keeps_its_columns(source, tmp_path):
    none = source.filter(lambda row: row["n"] > 9)
    assert written(none, tmp_path / "a").schema == TABLE.schema
    assert none.to_arrow().schema == TABLE.schema
    picked = none.select("c0", moved="c3", part=col("c24", "a"))
    assert written(picked, tmp_path / "b").schema.types == [pa.int8(), pa.float32(), pa.int16()]
    totals = (
        ad.range(0).select(k=col(), half=col() / 2).group_by("k").aggregate(n=ad.Count(), top=ad.Max("half"))
    )
    assert written(totals, tmp_path / "c").schema == pa.schema({"k": "int64", "n": "int64", "top": "double"})


def test_values_that_no_longer_fit_widen_their_column(source, tmp_path):
    changes = {"c0": 1000, "c1": -1, "c3": 0.1, "c4": Decimal("0.125"), "c6": [1], "c9": b"abc", "c19": [1.0]}
    changes |= {"c13": datetime(9999, 1, 1), "c20": [{"a": 1}], "n": None}
    rows = source.filter(col("n") != 1).map(lambda row: changes if row["n"] else {x: row[x] for x in changes})
    rows = rows.concat(ad.from_iterable([{"c0": 1, "c1": 1, "c3": 0.5, "c13": datetime(2000, 1, 1), "n": 1}]))
    table = written(rows, tmp_path / "a")
    assert table.to_pylist() == [dict.fromkeys(changes) | row for row in rows.collect()]
    assert table.schema.field("c4").type == pa.decimal128(38, 3)


def test_daily_outputs_can_be_read_together(tmp_path):
    for day, price in enumerate([Decimal("1.50"), Decimal("12345.25")]):
        ad.from_iterable([{"price": price, "id": 2**63 + day}]).write_parquet(tmp_path / f"{day}")
    assert duckdb.sql(f"select sum(price) from '{tmp_path}/*/*.parquet'").fetchall() == [
        (Decimal("12346.75"),)
    ]
    assert pq.read_table(tmp_path)["id"].to_pylist() == [2**63, 2**63 + 1]


def test_a_schema_of_pyarrows(tmp_path):
    fields = [
        pa.field("n", pa.int8(), False),
        ("m", pa.map_(pa.int8(), pa.float32())),
        ("d", pa.decimal128(5, 2)),
    ]
    schema = pa.schema([*fields, ("k", pa.string())], {"source": "till"})
    table = written(ad.from_iterable([(1, {2: 3}, 4, None)]), tmp_path / "a", schema=schema)
    assert table.schema == schema and table.schema.metadata == schema.metadata
    assert table.to_pylist() == [{"n": 1, "m": [(2, 3.0)], "d": 4, "k": None}]
    for row in ({"n": 128}, {"d": 1}, {"n": 1, "d": Decimal("0.001")}):
        with pytest.raises(ad.JobFailed, match=r"'[nd]' does not fit"):
            ad.from_iterable([row]).write_parquet(tmp_path / "b", schema=schema)


@pytest.mark.parametrize("partitions", [1, 2])
def test_times_in_several_zones_keep_their_instants(tmp_path, partitions):
    rows = [{"t": datetime(2026, 1, 1, tzinfo=timezone(timedelta(hours=n)))} for n in (1, 2)]
    table = written(ad.from_iterable(rows, partitions), tmp_path / "a")
    assert table.to_pylist() == rows and table.schema.types == [pa.timestamp("us", "UTC")]


@pytest.mark.parametrize(
    ("value", "schema"),
    [
        ([time(1, tzinfo=UTC)], None),
        (datetime(2026, 1, 1, tzinfo=UTC), {"t": pa.timestamp("us")}),
        (pd.Timestamp(1), {"t": pa.timestamp("us")}),
        ([date(2026, 1, 1), datetime(2026, 1, 1, 1)], None),
    ],
)
def test_a_zone_or_nanoseconds_are_never_dropped(tmp_path, value, schema):
    with pytest.raises(ad.JobFailed, match="'t' does not fit"):
        ad.from_iterable([{"t": value}]).write_parquet(tmp_path / "a", schema=schema)


def test_nanoseconds_in_a_job(tmp_path):
    times = pa.array([1002, 1001, 1000, 1001], pa.timestamp("ns"))
    pq.write_table(pa.table({"t": times, "n": range(4)}), tmp_path / "a.parquet")
    source = ad.read_parquet(tmp_path / "a.parquet")
    rows = source.collect()
    assert type(rows[2]["t"]) is datetime
    assert [row["n"] for row in source.sort("t").distinct("t")] == [2, 1, 0]
    assert source.filter(col("t") < source.max("t")).count() == 3
    assert source.to_pandas()["t"].tolist() == times.to_pylist()
    batches = source.map_batches(lambda table: table["t"].cast(pa.int64()), 1, "arrow", retries=1)
    assert batches.collect() == [1002, 1001, 1000, 1001]
    ad.run(
        source.later.write_table(tmp_path / "table"),
        source.later.write_jsonl(tmp_path / "jsonl"),
        source.later.write_parquet(tmp_path / "folders", partition_by="t"),
    )
    assert ad.read_table(tmp_path / "table").collect() == rows
    assert ad.read_parquet(tmp_path / "folders").sort("n").collect() == rows
    assert ad.read_jsonl(tmp_path / "jsonl").first()["t"] == "1970-01-01T00:00:00.000001002"


def test_nanoseconds_compute_as_pandas_does():
    def pairs(kind):
        array = pa.array([-1001, 0, 1, 999, 10**15 + 5], kind)
        return list(zip(ad.from_iterable(array).collect(), array.to_pylist(), strict=True))

    times, spans = pairs(pa.timestamp("ns", "UTC")), pairs(pa.duration("ns"))
    cases = [(x, times, times) for x in (operator.sub, operator.lt, operator.eq)]
    cases += [(x, spans, spans) for x in (operator.add, operator.sub, operator.ge)]
    cases += [(x, times[2:], spans) for x in (operator.add, operator.sub)]
    cases += [(operator.floordiv, spans, spans[2:]), (operator.mul, spans, [(3, 3)])]
    for apply, left, right in cases:
        ours, theirs = ([apply(x[side], y[side]) for x in left for y in right] for side in (0, 1))
        assert ad.from_iterable(ours).to_arrow() == ad.from_iterable(theirs).to_arrow()
    zone = timezone(timedelta(hours=1))
    for ours, theirs in times:
        assert ours.astimezone(zone).isoformat() == theirs.astimezone(zone).isoformat()
        assert {ours} == {pickle.loads(pickle.dumps(ours)), copy.deepcopy(ours), ours.replace(fold=0)}


def test_records_are_the_same_without_pandas(source, tmp_path):
    (tmp_path / "pandas.py").write_text("raise ImportError")
    script = "import adryad as ad; rows = ad.read_parquet('in.parquet'); "
    script += "rows.write_parquet('out'); print(rows.collect())"
    paths = os.pathsep.join([str(tmp_path), *sys.path])
    variables = os.environ | {"PYTHONPATH": paths, "ADRYAD_WORKERS": "1"}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=variables, text=True)
    assert printed.strip() == repr(source.collect())
    assert is_the_table(pq.read_table(tmp_path / "out"))
