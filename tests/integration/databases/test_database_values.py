"""A value that is written to a database comes back equal, or is refused."""

# ruff: noqa: F811

import math
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pytest
from database_support import execute, mariadb, postgres, sqlite, tables  # noqa: F401

import adryad as ad

NOON = datetime(2026, 12, 31, 12)
MILLISECOND = timedelta(milliseconds=1)
# A column's type, a value that it keeps, and one that it would change.
POSTGRES = [
    ("timestamp(0)", NOON, NOON + 600 * MILLISECOND),
    ("timestamptz(3)", NOON.replace(tzinfo=UTC) + MILLISECOND, NOON.replace(microsecond=1, tzinfo=UTC)),
    ("whole_seconds", NOON, NOON + MILLISECOND),
    ("time(1)", time(1, 2, 3, 400_000), time(1, 2, 3, 450_000)),
    ("interval(2)", -10 * MILLISECOND, MILLISECOND),
    ("interval day to minute", timedelta(-1, 60), timedelta(seconds=61)),
    ("interval month", timedelta(0), timedelta(31)),
    ("real", 0.12345679, 0.123456789),
    ("real", 2**24, 2**24 + 1),
    ("numeric(5, -2)", 1200, 1250),
    ("varchar(3)", "ab ", "abc "),
    ("name", "é" * 31, "é" * 32),
]
MARIADB = [
    ("datetime", NOON, NOON + MILLISECOND),
    ("datetime(6)", NOON + MILLISECOND, NOON.replace(tzinfo=UTC)),
    ("time(3)", -MILLISECOND, MILLISECOND / 2),
    ("date", NOON.date(), NOON),
    ("float", 0.1, 1234567.0),
    ("double", 0.1, Decimal("0.12345678901234567890123")),
    ("tinytext", "a" * 255, "a" * 255 + " "),
    ("double", 2**53 - 1, 2**53 + 1),
    ("decimal(6, 2)", Decimal("1.25"), 0.125),
    ("int", 1, 1.5),
    ("char(3)", "ab", "ab "),
    ("binary(2)", b"ab", b"a"),
    ("tinyint", 100, 1000),
]


def check_columns(url, cases):
    execute(url, f"CREATE TABLE t ({', '.join(f'c{n} {each[0]}' for n, each in enumerate(cases))})")
    kept = {f"c{n}": each[1] for n, each in enumerate(cases)}
    ad.from_iterable([kept]).write_sql(url, "t", append=True)
    for n, (_, good, bad) in enumerate(cases):
        with pytest.raises(ad.DataError, match=f"'c{n}'"):
            ad.from_iterable([{f"c{n}": good}, {f"c{n}": bad}]).write_sql(url, "t", append=True)
    assert ad.read_sql(url, "t").collect() == [kept]


def test_postgres_rounds_nothing(postgres):
    execute(postgres, "CREATE DOMAIN whole_seconds AS timestamp(0)")
    check_columns(postgres, POSTGRES)


def test_sqlite_makes_no_number_of_text(sqlite):
    check_columns(sqlite, [("STRING", "007a", "007"), ("MONEY", Decimal("1.5"), 1 + Decimal("1e-20"))])


def test_mariadb_rounds_nothing(mariadb):
    check_columns(mariadb, MARIADB)


def test_mariadb_gives_every_type_back(mariadb):
    record = {
        "100% :x `y`": "é\U0001f600\\ " * 20_000,
        "n": 2**70,
        "x": 0.1 + 0.2,
        "flag": True,
        "bytes": b"\0\xff",
        "exact": Decimal("12345678901234567890.123456789"),
        "day": date(1033, 1, 2),
        "at": datetime(2020, 1, 2, 3, 4, 5, 6),
        "instant": datetime(2050, 1, 2, 3, 4, 5, 6, timezone(timedelta(hours=5))),
        "time": time(1, 2, 3, 4),
        "span": timedelta(-2, 3, 4),
        "id": UUID(int=7),
        "nested": {"z": [1, 2.5, None]},
    }
    rows, name = [dict.fromkeys(record), record], "5% `t`"
    for how in ({}, {"overwrite": True}, {"append": True}):
        ad.from_iterable(rows).write_sql(mariadb, name, **how)
    assert ad.read_sql(mariadb, name).collect() == rows * 2
    with pytest.raises(ad.JobFailed, match="no nan"):
        ad.from_iterable([{"x": math.nan}]).write_sql(mariadb, "u")
    with pytest.raises(ad.DataError, match="'n'"):
        ad.from_iterable([{"n": 10**70}]).write_sql(mariadb, "u")
    assert tables(mariadb) == [name]


def test_mariadb_is_read_by_an_enum_with_each_row_once(mariadb):
    sizes = ["small", "medium", "large", None]
    execute(mariadb, "CREATE TABLE t (id INT PRIMARY KEY, size ENUM('small', 'medium', 'large'))")
    ad.range(400).map(lambda n: {"id": n, "size": sizes[n % 4]}).write_sql(mariadb, "t", append=True)
    rows = ad.read_sql(mariadb, "t", partition_by="size", partitions=3)
    assert rows.map(ad.col("id")).collect() == [n for start in (3, 0, 1, 2) for n in range(start, 400, 4)]
    assert rows.count() == 400
