import datetime
from dataclasses import dataclass
from decimal import Decimal

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import adryad as ad

ROWS = [
    {
        "n": n,
        "text": f"é{n}" if n % 5 else None,
        "day": datetime.date(2020, 1, 1 + n % 28),
        "at": datetime.datetime(2020, 1, 1, n % 24, tzinfo=datetime.UTC),
        "price": Decimal(n**3) / 4,
        "tags": ["a"] * (n % 3),
        "inner": {"x": n / 2},
    }
    for n in range(60)
]


def schemas(folder):
    return {pq.read_schema(path) for path in folder.rglob("*.parquet")}


def test_round_trip(tmp_path):
    ad.from_iterable(ROWS, partitions=30).write_parquet(tmp_path / "out")
    assert ad.read_parquet(tmp_path / "out").collect() == ROWS
    assert len(schemas(tmp_path / "out")) == 1


@pytest.mark.parametrize("split_size", [None, 7, 100, 1000, 10**6])
def test_files_are_split_by_row_group(split_size, tmp_path):
    pq.write_table(pa.table({"n": range(100), "s": ["x"] * 100}), tmp_path / "a.parquet", row_group_size=7)
    rows = ad.read_parquet(tmp_path, columns=["n"], split_size=split_size)
    assert rows.collect() == [{"n": n} for n in range(100)]
    sizes = rows.apply_partitions(lambda part: [sum(1 for _ in part)]).filter(bool).collect()
    assert all(size % 7 == 0 for size in sizes[:-1]) and (len(sizes) > 1) == (split_size != 10**6)


def test_a_large_file_that_is_written_again_is_read_afresh(tmp_path):
    path, sizes = tmp_path / "a.parquet", set()
    for name, first in (("a", 1), ("b", 5)):
        table = pa.table({name: [first, first + 1], "filler": [bytes(17 << 20)] * 2})
        pq.write_table(table, path, row_group_size=1, compression="none", use_dictionary=False)
        sizes.add(path.stat().st_size)
        assert ad.read_parquet(path, columns=[name]).collect() == [{name: first}, {name: first + 1}]
    assert len(sizes) == 1


def test_only_the_wanted_columns_are_read(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"n": [1, 2], "other": ["x", "y"]}), path, use_dictionary=False)
    other = pq.read_metadata(path).row_group(0).column(1)
    with path.open("r+b") as file:
        file.seek(other.data_page_offset)
        file.write(b"\xff" * other.total_compressed_size)
    assert ad.read_parquet(path, columns="n").sum("n") == 3
    with pytest.raises(ad.JobFailed, match="not a whole Parquet file"):
        ad.read_parquet(path).collect()
    with pytest.raises(ad.JobFailed, match=r"named 'm'; it has \['n', 'other'\]"):
        ad.read_parquet(path, columns="m").count()


def test_parts_share_the_schema_of_all_records(tmp_path):
    rows = [{"a": None}] * 3000 + [{"a": 1}] * 3000 + [{"a": 1.5, "late": "x"}]
    ad.from_iterable(rows, partitions=2).concat(ad.range(0)).write_parquet(tmp_path / "out")
    assert schemas(tmp_path / "out") == {pa.schema({"a": pa.float64(), "late": pa.string()})}
    assert ad.read_parquet(tmp_path / "out").collect() == [{"late": None} | row for row in rows]


@dataclass
class Point:
    x: float
    label: str | None = None


def test_a_schema_names_and_types_the_columns(tmp_path):
    ad.from_iterable([Point(1), Point(2.5, "b")]).write_parquet(tmp_path / "a", schema=Point)
    ad.from_iterable([(1, None), (2.5, "b")]).write_parquet(tmp_path / "b", schema=Point)
    ad.range(0).write_parquet(tmp_path / "c", schema=Point)
    assert schemas(tmp_path) == {pa.schema({"x": pa.float64(), "label": pa.string()})}
    assert ad.read_parquet(tmp_path).collect() == [{"x": 1.0, "label": None}, {"x": 2.5, "label": "b"}] * 2


@pytest.mark.parametrize(
    ("rows", "schema", "message"),
    [
        ([{"x": 1, "y": 2}], {"x": int}, "'y', which is not in the schema"),
        ([{"p": {"x": 1, "z": 2}}], {"p": Point}, "z is not in the schema"),
        ([{"x": 1.5}], {"x": int}, "'x' does not fit"),
        ([{"x": "007"}], {"x": int}, "'x' does not fit"),
        ([{"x": 2}], {"x": bool}, "'x' does not fit"),
        ([{"x": datetime.datetime(2020, 1, 1, 5)}], {"x": datetime.date}, "'x' does not fit"),
        ([{"x": 2**70}], None, "'x' does not fit"),
        ([{"x": 1}, {"x": "a"}], None, "one (type|Parquet column)"),
        ([{"x": b"a"}, {"x": "a"}], None, "one (type|Parquet column)"),
        ([{"x": Decimal("0.1")}, {"x": 0.5}], None, "one (type|Parquet column)"),
        ([{"x": 2**60 + 1}, {"x": 0.5}], None, "one (type|Parquet column)"),
        ([{"x": ROWS[0]["at"]}, {"x": datetime.datetime(2020, 1, 1)}], None, "one (type|Parquet column)"),
        ([{}], None, "no fields"),
        ([1], None, "no named fields"),
    ],
)
@pytest.mark.parametrize("partitions", [1, 2])
def test_what_would_be_lost_is_refused(rows, schema, message, partitions, tmp_path):
    with pytest.raises(ad.JobFailed, match=message):
        ad.from_iterable(rows, partitions=partitions).write_parquet(tmp_path / "out", schema=schema)
    assert list(tmp_path.iterdir()) == []


def test_a_file_that_is_not_parquet_is_named(tmp_path):
    (tmp_path / "a.parquet").write_text("n\n1\n")
    with pytest.raises(ad.AdryadError, match=r"a\.parquet is not a whole Parquet file"):
        ad.read_parquet(tmp_path).count()


def test_frames_and_tables_go_in_and_out():
    frame = pd.DataFrame({"n": [1, 2], "s": ["a", "b"]})
    assert ad.from_pandas(frame).to_pandas().equals(frame)
    assert ad.from_pandas(frame.set_index("s")).first() == {"s": "a", "n": 1}
    assert ad.from_arrow(pa.Table.from_pylist(ROWS)).to_arrow().to_pylist() == ROWS


PLAIN = [{"n": n, "s": f'a, "{n}"', "k": "xy"[n % 2]} for n in range(20)]


@pytest.mark.parametrize("partition_by", [None, "k"])
@pytest.mark.parametrize(("format", "theirs"), [("parquet", "parquet"), ("csv", "csv"), ("jsonl", "json")])
def test_duckdb_reads_our_folders_and_we_read_its(format, theirs, partition_by, tmp_path):
    getattr(ad.from_iterable(PLAIN), f"write_{format}")(tmp_path / "ours", partition_by=partition_by)
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    table = database.sql(f"select n, s, k from read_{theirs}('{tmp_path}/ours/**/*.{format}') order by n")
    assert table.fetchall() == [tuple(row.values()) for row in PLAIN]
    layout = "partition_by (k)" if partition_by else "per_thread_output true"
    database.sql(f"copy ({table.sql_query()}) to '{tmp_path}/theirs' (format {theirs}, {layout})")
    options = {} if format == "parquet" else {"schema": {"n": int, "s": str, "k": str}}
    assert getattr(ad, f"read_{format}")(tmp_path / "theirs", **options).sort("n").collect() == PLAIN


@pytest.mark.parametrize("partition_by", [None, ["k"]])
def test_pandas_reads_our_folders_and_we_read_its(partition_by, tmp_path):
    ad.from_iterable(PLAIN).write_parquet(tmp_path / "ours", partition_by=partition_by)
    assert pd.read_parquet(tmp_path / "ours").sort_values("n").to_dict("records") == PLAIN
    pd.DataFrame(PLAIN).to_parquet(tmp_path / "theirs", partition_cols=partition_by)
    assert ad.read_parquet(tmp_path / "theirs").sort("n").collect() == PLAIN
    ad.from_iterable(PLAIN).write_csv(tmp_path / "csv")
    parts = sorted((tmp_path / "csv").glob("*.csv"))
    assert pd.concat(map(pd.read_csv, parts)).to_dict("records") == PLAIN
