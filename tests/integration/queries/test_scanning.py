"""Files that are scanned for DuckDB give the records, or the error, of their Python readers."""

import datetime
import gzip
import json
import random
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import adryad as ad
from adryad import col

ALL = ~col().is_none()


@pytest.fixture(scope="module")
def stats(tmp_path_factory):
    return tmp_path_factory.mktemp("scanning") / "stats.json"


@pytest.fixture(scope="module")
def columnar(stats):
    with ad.local(workers=1, columnar=True, stats=stats):
        yield


@pytest.fixture
def scan(columnar, stats):
    """Checks a source's records, and that no retry or fall-back hid a fault."""

    def check(source, *, in_sql=True, falls_back=False):
        expected, query = source.collect(), source.filter(ALL)
        assert ("SQL for" in query.explain()) == in_sql
        assert repr(query.collect()) == repr(expected)
        job = json.loads(stats.read_text())[-1]
        assert job["attempts"] - job["backups"] <= job["vertices"]
        assert falls_back or not job["counters"]
        return expected

    return check


def error_of(query):
    with pytest.raises(ad.JobFailed) as caught:
        query.collect()
    return repr(caught.value.__cause__)


def test_text_at_every_split_size(tmp_path, scan):
    (path := tmp_path / "a.txt").write_bytes("\ufeffa\r\n\ré\x85\0\n\n\ufeff\r\r\nz".encode())
    for size in range(1, 20):
        assert scan(ad.read_text(path, split_size=size)) == ["a", "", "é\x85\0", "", "\ufeff", "", "z"]


def test_text_that_is_compressed_long_or_not_utf8(tmp_path, scan):
    lines = ["x" * ((1 << 21) - 1), "é" * (1 << 21), "", "end"]
    (tmp_path / "a.gz").write_bytes(gzip.compress("\r\n".join(lines).encode(), 1))
    assert scan(ad.read_text(tmp_path / "a.gz")) == lines
    (tmp_path / "b").write_text("é\r\nb\n", encoding="utf-16")
    assert scan(ad.read_text(tmp_path / "b", encoding="utf-16")) == ["é", "b"]
    (tmp_path / "c").write_bytes(b"a\n\xff\n")
    assert scan(ad.read_text(tmp_path / "c", errors="surrogateescape"), falls_back=True) == ["a", "\udcff"]
    assert "c, line 2" in error_of(ad.read_text(tmp_path / "c").filter(ALL))


CELLS = {
    str: [
        "",
        " ",
        "x",
        "N/A",
        "\x1c",
        "\ufeff",
        '5"',
        '""',
        '"a,\r\nb"',
        '"\r"',
        '"a""b"',
        "'=1",
        "\0",
        "\\",
    ],
    int: ["1", "-0", "+5", " 7 ", "007", '"3"', '"1,000"', "(5)", "1e3", "٣", "5.0", "\t2", "$5"],
    float: ["1", "-0", "1.", ".5", " 2.5", "1E-400", "1e400", "nan", "-inf", "12%", "0.1", "+1e+2"],
    datetime.date: ["2020-02-29", " 2020-01-02", "20200102", "0001-01-01", "2020-01-02 00:00", "2 May 2020"],
}


@pytest.mark.parametrize("seed", range(8))
def test_random_csv_files(tmp_path, scan, seed):
    rng = random.Random(seed)
    kinds = rng.choices(list(CELLS), k=2 + seed % 2)
    schema = {f"c{n}": kind | None if seed % 4 else kind for n, kind in enumerate(kinds)}
    for number in range(60):  # Files are short, so that one odd cell does not leave all the others to Python.
        rows = [",".join(rng.choice(CELLS[kind] + [""] * (seed % 4)) for kind in kinds) for _ in range(2)]
        rows.insert(rng.randrange(3), rng.choice(["", "", " ", "," * (len(kinds) - 1)]))
        top, end = rng.choice(["", "\ufeff", "Sales\n\n"]), rng.choice(["\n", "\r\n", "\r"])
        text = top + end.join([",".join(schema), *rows]) + rng.choice([end, ""])
        (tmp_path / f"{number:02}.csv").write_bytes(text.encode())
    assert scan(ad.read_csv(tmp_path, ",", schema=schema))
    assert scan(ad.read_csv(tmp_path, ",", split_size=9001))


def test_csv_at_every_split_size(tmp_path, scan):
    (path := tmp_path / "a.csv").write_bytes(b'T\r\na;b\r\n"x\r\n;""";1\r\r;\n5";2')
    for size in range(1, 28, 2):
        found = scan(ad.read_csv(path, schema={"a": str, "b": int}, split_size=size))
        assert found == [{"a": 'x\r\n;"', "b": 1}, {"a": '5"', "b": 2}]


def test_a_csv_cell_that_is_longer_than_a_passage(tmp_path, scan):
    cell = "line\r\n" * 400_000
    (path := tmp_path / "a.csv").write_bytes(f'a,b\n1,x\n2,"{cell}"\n3,y\n'.encode())
    assert [row["b"] for row in scan(ad.read_csv(path, split_size="1GB"))] == ["x", cell, "y"]


@pytest.mark.parametrize(
    "row",
    [
        b"0x1F,1,",
        b"1,nan(1),",
        b"1,1,0000-01-01",
        b"1,1,2021-02-29",
        b",1,",
        b"1",
        b'1,"1"1,',
        b'1,"',
        b"\xff,,",
    ],
)
def test_csv_errors_name_the_file_and_line(tmp_path, columnar, row):
    (path := tmp_path / "a.csv").write_bytes(b"a,b,c\n" + b"1,1,\n" * 300 + row + b"\n")
    source = ad.read_csv(path, schema={"a": int, "b": float, "c": datetime.date | None})
    assert error_of(source.filter(ALL)) == (message := error_of(source))
    assert "a.csv, line 302" in message


TIMES = [datetime.datetime.min, datetime.datetime(1969, 12, 31, 23, 59, 59), datetime.datetime(9999, 1, 1)]
DAYS = [each.date() for each in TIMES]
HELD = [
    (pa.bool_(), [True, False]),
    (pa.int8(), [-128]),
    (pa.uint32(), [2**32 - 1]),
    (pa.int64(), [-(2**63), 2**63 - 1]),
    (pa.float32(), [0.1, -0.0, float("nan")]),
    (pa.float64(), [5e-324, float("inf"), -0.0]),
    (pa.large_string(), ["", "\0😀"]),
    (pa.string_view(), ["x" * 20]),
    (pa.dictionary(pa.int8(), pa.string()), ["a", "b"]),
    (pa.date32(), DAYS),
    (pa.date64(), DAYS),
    *[(pa.timestamp(unit), TIMES) for unit in ("s", "ms", "us")],
    (pa.decimal128(5, 2), [Decimal("-1.50"), Decimal("0.00")]),
    (pa.decimal256(50, 2), [Decimal("12345678901234567.89")]),
]
TOO_LARGE = [(pa.uint64(), [2**64 - 1]), (pa.decimal256(50, 2), [Decimal("9" * 45 + ".25")])]
UNTYPED = [
    (pa.timestamp("us", "UTC"), TIMES[1:2]),
    (pa.timestamp("ns"), TIMES[1:2]),
    (pa.binary(), [b"\xff"]),
    (pa.duration("s"), [datetime.timedelta(1)]),
    (pa.time64("us"), [datetime.time(1)]),
    (pa.list_(pa.int8()), [[1]]),
    (pa.struct({"a": pa.int8()}), [{"a": 1}]),
    (pa.null(), []),
]
SIZES = [6, 4200]  # Small files go through Arrow, and DuckDB opens large ones itself.


def table_of(columns, rows):
    arrays = [pa.array(([*values, None] * rows)[:rows], kind) for kind, values in columns]
    return pa.table(arrays, [f"c{n}" for n in range(len(arrays))])


@pytest.mark.parametrize("rows", SIZES)
def test_parquet_types(tmp_path, scan, rows):
    path = tmp_path / "a.parquet"
    for columns in (HELD[:-1], HELD[-1:], *([each] for each in TOO_LARGE), UNTYPED):
        pq.write_table(table_of(columns, rows), path, row_group_size=rows // 3)
        source = ad.read_parquet(path, split_size=path.stat().st_size // 2)
        scan(source, in_sql=columns is not UNTYPED, falls_back=columns[0] in TOO_LARGE)


@pytest.mark.parametrize("kind", [pa.float32(), pa.float64()])
def test_a_nan_that_the_statistics_leave_out(tmp_path, columnar, kind):
    pq.write_table(pa.table({"x": pa.array([1.0, float("nan")] * 2100, kind)}), tmp_path / "a.parquet")
    for test in (col("x") != 1.0, col("x") == 1.0, col("x") < 2.0, ~(col("x") < 2.0), col("x") > 0.0):
        assert ad.read_parquet(tmp_path).filter(test).count() == 2100, test


@pytest.mark.parametrize("rows", SIZES)
def test_odd_names_of_files_and_columns(tmp_path, scan, rows):
    names = [['a"b', "select", "é ?", "a.b"], ["a", "A"], ["file_row_number", "filename"], ["", "c0"]]
    for number, (file, columns) in enumerate(zip(["it's {0}", "é", "x%20y", "z"], names, strict=True)):
        (folder := tmp_path / str(number)).mkdir()
        table = pa.table([range(n, rows + n) for n in range(len(columns))], columns)
        for name in (file, "a[1]", "a1", "a*"):
            pq.write_table(table, folder / f"{name}.parquet")
        assert len(scan(ad.read_parquet(folder))) == 4 * rows


@pytest.mark.parametrize("rows", SIZES)
def test_parquet_files_with_different_schemas(tmp_path, scan, rows):
    tables = [
        {"a": 1, "b": "x" * 999},
        {"b": "y", "a": 2},
        {"a": 1.5, "b": "z"},
        {"a": 3},
        {"a": None, "b": ""},
    ]
    for number, row in enumerate(tables):
        pq.write_table(pa.Table.from_pylist([row] * rows), tmp_path / f"{number}.parquet")
    assert scan(ad.read_parquet(tmp_path), falls_back=True)[::rows] == [{"b": None} | row for row in tables]


@pytest.mark.parametrize("rows", SIZES)
@pytest.mark.parametrize(
    ("values", "falls_back"),
    [
        (["it's", None], False),
        ([Decimal("1.50"), Decimal("-2.25")], False),
        ([-0.0, float("inf"), 1e-7], False),
        ([True, False], False),
        ([TIMES[1], TIMES[1].replace(tzinfo=datetime.timezone(datetime.timedelta(hours=2)))], True),
        ([1, 2**70], True),
    ],
)
def test_values_from_folders(tmp_path, scan, rows, values, falls_back):
    records = [{"n": n * (value is not None), "key": value} for value in values for n in range(rows)]
    ad.from_iterable(records, partitions=1).write_parquet(tmp_path / "out", partition_by="key")
    found = scan(ad.read_parquet(tmp_path / "out"), falls_back=falls_back)
    assert sorted(map(repr, found)) == sorted(map(repr, records))
