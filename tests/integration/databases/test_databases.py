"""`read_sql` and `write_sql`, on SQLite and on a real PostgreSQL."""

# ruff: noqa: F811

import asyncio
import json
import math
import operator
import os
import random
import signal
import traceback
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest
import sqlalchemy as sa
from database_support import execute, postgres, sqlite, tables, url  # noqa: F401
from postgres_server import PASSWORD
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite
from support import eventually, files_in, run_script

import adryad as ad
from adryad import col

TEXTS = ["a", "A", "a ", "", "b", "B", "é", "z", "%", "10", "9", "'; --", "\U0001f600", "\uffff"]
POOLS = {
    "n": [0, 1, -1, 7, -7, 2**53 + 1, 2**63 - 1, 2**63 - 2, -(2**63)],
    "x": [0.5, -1.25, 7.0, 2.0**40, math.inf],
    "price": [Decimal(each) for each in ("0.10", "7.00", "-1.25", "99999.99")],
    "name": TEXTS,
    "day": [date(1, 1, 1), date(2020, 2, 29), date(2020, 3, 1), date(9999, 12, 31)],
    "at": [datetime(2020, 1, 1), datetime(2020, 1, 1, 0, 0, 0, 1), datetime(2021, 6, 1, 12)],
    "flag": [True, False],
}


def planned(dataset):
    return dataset.explain().split("As it will run:")[1].split("Stages:")[0]


def awkward_table(url):
    """Its text ignores case, and each column has a twin with no NULLs."""
    chance, is_sqlite = random.Random(1), url.startswith("sqlite")
    if not is_sqlite:
        execute(url, "CREATE COLLATION nocase (provider=icu, locale='und-u-ks-level2', deterministic=false)")
    types = [
        "BIGINT",
        "DOUBLE PRECISION",
        "NUMERIC(10,2)",
        "TEXT COLLATE nocase",
        "DATE",
        "TIMESTAMP",
        "BOOL",
    ]
    columns = [f"{name}{twin} {kind}" for name, kind in zip(POOLS, types, strict=True) for twin in ("", "2")]
    execute(url, f"CREATE TABLE t (id INTEGER PRIMARY KEY, {', '.join(columns)})", "CREATE INDEX i ON t (n)")
    pools = POOLS if is_sqlite else POOLS | {"x": [*POOLS["x"], math.nan]}
    rows = [
        {"id": n}
        | {name: chance.choice([*pool, None]) for name, pool in pools.items()}
        | {f"{name}2": chance.choice(pool) for name, pool in pools.items()}
        for n in range(120)
    ]
    ad.from_iterable(rows).write_sql(url, "t", append=True)
    return rows


def random_condition(chance, depth=2):
    if depth and chance.random() < 0.5:
        a, b = random_condition(chance, depth - 1), random_condition(chance, depth - 1)
        return chance.choice([a & b, a | b, ~a])
    name = chance.choice(list(POOLS))
    numbers = [7, 0.5, 0.1, 2.0**53, 2**63, math.nan] if name in ("n", "x") else []
    numbers += [Decimal("0.1")] * (name == "n")
    pool = POOLS[name] + ([7, 0.1] if name == "price" else numbers)
    compare = chance.choice([operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge])
    choices = [compare(col(name), each) for each in (*chance.choices(pool, k=4), col(f"{name}2"))]
    choices += [col(name).is_none(), col(name).is_in([*chance.sample(POOLS[name], 2), None][: depth + 2])]
    special = {
        "n": [col("n") % 3 == 2, col("n") // 2 > 0],
        "name": [col("name").startswith("a"), col("name").contains("%"), col("name").lower() == "a"],
        "flag": [col("flag")],
    }
    return chance.choice(choices + special.get(name, []))


def random_query(chance, url):
    how = chance.choice([{}, {"partitions": 2}, {"partition_by": chance.choice(list(POOLS))}])
    rows = ad.read_sql(url, "t", **how)
    for _ in range(chance.choice([0, 1, 1, 2])):
        rows = rows.filter(random_condition(chance))
    key, name = chance.choice(list(POOLS)), chance.choice(list(POOLS))
    number = chance.choice(["n2", "x2", "price2"])
    folds = {"c": ad.Count(), "s": ad.Sum(number), "m": ad.Mean(number), "d": ad.CountDistinct(name)}
    folds |= {"low": ad.Min(f"{name}2"), "high": ad.Max(f"{name}2")}
    grouped = rows.group_by(chance.choice([key, (key, "flag")]))
    return chance.choice(
        [
            (rows.select("id", name), list),
            (rows.select(other=col(name)).limit(chance.randrange(30)), list),
            (rows.count_by(key), sorted),
            (grouped.aggregate(**dict(chance.sample(sorted(folds.items()), 2))), sorted),
        ]
    )


def test_pushed_queries_give_what_python_gives(url):
    rows = awkward_table(url)
    assert repr(ad.read_sql(url, "t").map(sorted_items).collect()) == repr(list(map(sorted_items, rows)))
    chance = random.Random(int(os.environ.get("SEED", 0)))
    queries = [random_query(chance, url) for _ in range(int(os.environ.get("QUERIES", 14)))]

    def answers():
        found = []
        for (query, arrange), records in zip(
            queries, ad.run(*[query.later.collect() for query, _ in queries]), strict=True
        ):
            found.append((query, arrange(map(repr, records))))
        return found

    pushed = answers()
    with ad.local(workers=2, optimize=False):
        for (query, ours), (_, pythons) in zip(pushed, answers(), strict=True):
            assert ours == pythons, query.explain()


def sorted_items(record):
    return sorted(record.items())


def test_the_database_does_the_work(url, jobs):
    rows, table = awkward_table(url), ad.read_sql(url, "t")
    query = table.filter((col("n") > 0) & (col("name") != "'; --")).group_by("name").aggregate(ad.Sum("n"))
    totals = Counter()
    for row in rows:
        if (row["n"] or 0) > 0 and row["name"] != "'; --":
            totals[row["name"]] += row["n"]
    assert dict(query.collect()) == totals
    plan = planned(query)
    statement = plan[plan.index("SELECT") :].split("  -- ")[0]
    assert "GROUP BY" in statement and "WHERE" in statement and "filter(" not in plan
    assert "'; --" not in statement and '"price"' not in statement
    assert "LIMIT" in planned(table.select("n").limit(3))
    assert "LIMIT" not in planned(table.filter(lambda row: row["flag"]).limit(3))
    joined = table.join(ad.read_sql(url, "t"), "id").filter(col(1, "n") == 7).map(col(0, "id"))
    assert '"n" IN' in planned(joined)
    assert sorted(joined) == [row["id"] for row in rows if row["n"] == 7]
    some = table.filter(col("id") < 50)
    assert ad.run(some.later.count(), some.later.max("id"), table.later.count()) == (50, 49, 120)


def test_floats_are_added_exactly(url):
    ad.from_iterable([1e100, 1.0, -1e100, 1.0] * 50).enumerate().select(id=0, x=1).write_sql(url, "t")
    table = ad.read_sql(url, "t", partition_by="id", partitions=3)
    assert table.aggregate(total=ad.Sum("x"), mean=ad.Mean("x")) == {"total": 100.0, "mean": 0.5}


def test_aggregates_meet_none_and_emptiness_as_python_does(url):
    ad.from_iterable([{"k": 1, "v": 1, "x": 1e308}, {"k": 2, "v": None, "x": 1e308}]).write_sql(url, "t")
    table = ad.read_sql(url, "t")
    assert dict(table.group_by("k").aggregate(ad.Min("v"))) == {1: 1, 2: None}
    assert table.sum("x") == math.inf
    for action in (table.sum, table.mean, table.max):
        with pytest.raises(ad.JobFailed) as failed:
            action("v")
        assert isinstance(failed.value.__cause__, TypeError)
    nothing = table.filter(col("k") > 5)
    assert nothing.aggregate(n=ad.Count(), total=ad.Sum("v")) == {"n": 0, "total": 0}
    with pytest.raises(ad.EmptyDataset):
        nothing.min("v")


def test_sqlite_keeps_values_of_other_types(sqlite):
    execute(
        sqlite,
        "CREATE TABLE t (n INT, day DATE, price DECIMAL(8,2), at DATETIME)",
        "INSERT INTO t VALUES (1, '2020-01-02', 0.1, '2020-01-02T01:00'),"
        "('x', 'soon', 0.2, '2020-01-02 03:00'), (2.5, NULL, 1, NULL), (NULL, NULL, 0.125, NULL)",
    )
    table = ad.read_sql(sqlite, "t")
    assert table.map(col("day")).take(2) == [date(2020, 1, 2), "soon"]
    assert table.sum("price") == Decimal("1.425")
    assert table.filter(col("n") != 1).map(col("n")).collect() == ["x", 2.5, None]
    assert table.filter(col("at") > datetime(2020, 1, 2, 2)).map(col("n")).collect() == ["x"]
    assert ad.read_sql(sqlite, "t", partition_by="n", partitions=3).map(col("n")).collect() == [
        None,
        1,
        2.5,
        "x",
    ]
    with pytest.raises(ad.JobFailed, match="TypeError"):
        table.filter(col("n") < 2).count()


def test_partitions_of_an_sqlite_union_of_numbers_and_text_hold_each_row_once(sqlite):
    ad.range(20).select(n=col(), s=col().cast(str)).write_sql(sqlite, "t")
    assert ad.read_sql(sqlite, "T", partitions=2).count() == 20
    for query in (
        "SELECT n AS k FROM t UNION ALL SELECT s FROM t",
        "SELECT s AS k FROM t UNION ALL SELECT n FROM t",
    ):
        rows = ad.read_sql(sqlite, query, partition_by="k", partitions=5)
        assert rows.map(col("k")).collect() == [*range(20), *sorted(map(str, range(20)))]


def test_partitions_lose_nothing_and_keep_one_order(url):
    rows = awkward_table(url)
    reads = [ad.read_sql(url, "t", partition_by=key, partitions=4).map(col("id")) for key in POOLS]
    for key, ids in zip(POOLS, ad.run(*[each.later.collect() for each in reads]), strict=True):
        assert ids == [n for (n,) in execute(url, f"SELECT id FROM t ORDER BY {key} NULLS FIRST, id")]
    graph = ad.read_sql(url, "t", partitions=3).to_graph()
    execute(url, "INSERT INTO t (id) VALUES (-5), (5000)")  # After its bounds were found.

    async def run():
        return (await ad.run_graph(graph)).records

    assert [row["id"] for row in asyncio.run(run())] == [-5, *range(len(rows)), 5000]


def test_a_large_table_is_divided_by_its_primary_key(url):
    execute(url, "CREATE TABLE t (id INTEGER PRIMARY KEY)")
    ad.range(60_000).select(id=col()).write_sql(url, "t", append=True)
    ids = ad.read_sql(url, "t").map(col("id"))
    assert "8 partitions" in planned(ids)
    assert ids.collect() == list(range(60_000))


def test_queries_take_parameters_and_keep_their_order(url):
    ad.range(9).map(lambda n: {"n": n, "day": date(2020, 1, 1 + n)}).write_sql(url, "t")
    query = "select n, day, ' :day:x 5%' AS s from t where day > :day order by n desc; -- latest first"
    rows = ad.read_sql(url, query, params={"day": date(2020, 1, 6)})
    assert rows.collect() == [{"n": n, "day": date(2020, 1, 1 + n), "s": " :day:x 5%"} for n in (8, 7, 6)]
    assert rows.filter(col("n") < 8).map(col("n")).take(1) == [7]
    assert ad.read_sql(url, "SELECT n FROM t -- all", partition_by="n", partitions=20).sum("n") == 36
    with pytest.raises(ad.UsageError, match="two columns named 'n'"):
        ad.read_sql(url, "SELECT n, n FROM t").count()
    with pytest.raises(ad.UsageError, match="missing"):
        ad.read_sql(url, "SELECT missing FROM t").count()


def test_reading_changes_nothing(postgres):
    execute(postgres, "CREATE SEQUENCE s", "CREATE TABLE t AS SELECT 1 AS n")
    with pytest.raises(ad.UsageError, match="after a semicolon"):
        ad.read_sql(postgres, "SELECT 1) AS a; DELETE FROM t; COMMIT; SELECT * FROM (SELECT 1").count()
    with pytest.raises(ad.JobFailed, match="read-only"):
        ad.read_sql(postgres, "SELECT nextval('s')").collect()
    query = "SELECT n, ';' AS a, $x$; :b$x$ AS \";\" /* ; */ FROM t; /* it's all */ ;"
    assert ad.read_sql(postgres, query).collect() == [{"n": 1, "a": ";", ";": "; :b"}]


def test_postgres_is_divided_by_keys_that_python_cannot_send_back(postgres):
    keys = "ARRAY[n] AS a, jsonb_build_object('n', n) AS j, CASE WHEN n > 2 THEN 'infinity'::date END AS d"
    execute(postgres, f"CREATE TABLE t AS SELECT n, {keys} FROM generate_series(0, 8) AS n")
    reads = [ad.read_sql(postgres, "t", partition_by=key, partitions=3).map(col("n")) for key in "ajd"]
    assert ad.run(*[each.later.collect() for each in reads]) == (list(range(9)),) * 3


def test_a_column_named_like_sqlites_rowid_does_not_set_the_order(sqlite):
    rows = [{"_ROWID_": n, "rowid": n} for n in (3, None, 1, 2)]
    ad.from_iterable(rows).write_sql(sqlite, "t")
    assert ad.read_sql(sqlite, "t", partitions=2).collect() == rows


def test_values_and_names_come_back_exactly(url):
    record = {
        'a "b"; --': "tab\t \\N new\nline é",
        "100% :x ?": -(2**63),
        "select": 0.1 + 0.2,
        "Bytes": b"\0\\\xff",
        "exact": Decimal("12345678901234567890.123456789012345678900"),
        "flag": False,
        "day": date(33, 1, 2),
        "at": datetime(2020, 1, 2, 3, 4, 5, 6),
        "time": time(1, 2, 3, 4),
        "span": timedelta(-2, 3, 4),
        "id": UUID(int=7),
        "nested": {"z": [1, 2.5, None, "\\\n"], "a": {}},
    }
    rows, name = [dict.fromkeys(record), record], 'my "table" 5%; x.y'
    ad.from_iterable(rows, partitions=2).write_sql(url, name)
    assert repr(ad.read_sql(url, name).collect()) == repr(rows)
    assert ad.read_sql(url, name).filter(col("100% :x ?") < 0).count() == 1
    mixed = [{"x": 1}, {"x": 2.5, "at": datetime(2020, 1, 1, tzinfo=UTC)}]
    ad.from_iterable(mixed).write_sql(url, "mixed")
    assert ad.read_sql(url, "mixed").collect() == [{"x": 1.0, "at": None}, mixed[1]]
    assert tables(url) == ["mixed", name]


def test_postgres_has_schemas_and_its_own_types(postgres):
    rows = [{"n": 2**80, "x": -math.inf, "d": Decimal("NaN")}]
    ad.from_iterable(rows).write_sql(postgres, "public.t")
    assert ad.read_sql(postgres, ("public", "t")).select("n", "x").collect() == [{"n": 2**80, "x": -math.inf}]
    with pytest.raises(ad.JobFailed, match="InvalidOperation"):
        ad.read_sql(postgres, "t").filter(col("d") < 1).count()
    assert ad.read_sql(postgres, "SELECT :n::int AS n", params={"n": "3"}).collect() == [{"n": 3}]
    execute(
        postgres,
        "CREATE TYPE mood AS ENUM ('sad', 'happy')",
        "CREATE TABLE u (m mood, r real, c char(3), j json)",
        "INSERT INTO u VALUES ('happy', 0.1, 'a', 'null'), ('sad', 0.2, 'b', '1')",
    )
    table = ad.read_sql(postgres, "u", partition_by="m")
    assert table.map(col("m")).collect() == ["sad", "happy"]
    holds = (col("m") < "i") & (col("r") == 0.1) & (col("c") != "a") & col("j").is_none()
    assert table.filter(holds).count() == 1


def test_an_untested_driver_gets_only_what_is_safe(sqlite):
    url = sqlite.replace("sqlite", "sqlite+plain", 1)
    sa.dialects.registry.register("sqlite.plain", __name__, "PlainDriver")
    ad.range(5).select(n=col()).write_sql(url, "t")
    ad.range(3).select(n=col()).write_sql(url, "t", overwrite=True)
    assert execute(sqlite, "SELECT n FROM t") == [(0,), (1,), (2,)]
    assert "WHERE" not in planned(ad.read_sql(url, "t").filter(col("n") > 1))


class PlainDriver(SQLiteDialect_pysqlite):
    driver, supports_statement_cache = "plain", True


@dataclass
class Sale:
    shop: str
    price: float | None


async def test_a_table_is_replaced_or_added_to_only_if_asked(url):
    await ad.from_iterable([]).later.write_sql(url, "t", schema=Sale)
    sales, table = ad.from_iterable([Sale("a", 1.5), Sale("b", None)]), ad.read_sql(url, "t")
    with pytest.raises(ad.OutputExists, match="append=True"):
        sales.write_sql(url, "t")
    assert ad.run(sales.later.write_sql(url, "t", append=True), sales.later.count()) == (None, 2)
    ad.from_iterable([("c", 2)]).write_sql(url, "t", schema=Sale, append=True)
    table.select("price").write_sql(url, "t", overwrite=True)
    assert table.collect() == [{"price": 1.5}, {"price": None}, {"price": 2.0}]


def test_a_write_appears_once_though_a_worker_dies(url, tmp_path):
    def dying(n):
        if n == 4000 and not (mark := tmp_path / "died").exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return {"n": n}

    ad.range(6000, partitions=2).map(dying).write_sql(url, "t", append=True)
    assert (tmp_path / "died").exists() and tables(url) == ["t"]
    assert execute(url, "SELECT n FROM t ORDER BY n") == [(n,) for n in range(6000)]


def test_a_failed_write_changes_nothing(url, tmp_path):
    execute(url, "CREATE TABLE t (n INTEGER PRIMARY KEY, d NUMERIC(8,2))", "INSERT INTO t (n) VALUES (2999)")
    rows = ad.range(3000).select(n=col())
    with pytest.raises(ad.JobFailed):
        rows.select(n=1 // (col("n") - 2000)).write_sql(url, "t", overwrite=True)
    with pytest.raises(ad.DataError, match=r"(?i)unique"):
        ad.run(rows.later.write_jsonl(tmp_path / "out"), rows.later.write_sql(url, "t", append=True))
    for records, how, message in [
        ([{"n": 1}, {"n": "1"}], "overwrite", "int and str"),
        ([{"n": 0.5}, {"n": 2**53 + 1}], "overwrite", "would round"),
        ([], "overwrite", "schema="),
        ([{"n": 1.5}], "append", "holds float"),
        ([{"n": 1, "d": Decimal("0.125")}], "append", "3 places"),
        ([{"m": 1}], "append", "no column 'm'"),
        ([{"n": {1}}], "append", "no column holds a set"),
        ([{"n": [(1,)]}], "overwrite", "JSON would not"),
    ]:
        with pytest.raises(ad.AdryadError, match=message):
            ad.from_iterable(records, partitions=1).write_sql(url, "t", **{how: True})
    assert execute(url, "SELECT n FROM t") == [(2999,)] and tables(url) == ["t"]
    assert not (tmp_path / "out").exists()


async def test_a_write_that_is_cancelled_while_it_loads_is_rolled_back(postgres):
    execute(postgres, "CREATE TABLE t (n INTEGER)")
    with sa.create_engine(postgres, poolclass=sa.NullPool).connect() as other:
        other.execute(sa.text("LOCK TABLE t"))
        writing = asyncio.ensure_future(
            ad.range(5).select(n=col()).later.write_sql(postgres, "t", append=True)
        )
        await asyncio.to_thread(
            eventually, lambda: execute(postgres, "SELECT 1 FROM pg_locks WHERE NOT granted")
        )
        writing.cancel()
        await asyncio.wait([writing])
    busy = "SELECT 1 FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid != pg_backend_pid()"
    eventually(lambda: not execute(postgres, busy))
    assert execute(postgres, "SELECT n FROM t") == []


def test_mistakes_are_named_and_make_no_file(sqlite, tmp_path):
    with pytest.raises(ad.InputNotFound, match="no SQLite file"):
        ad.read_sql(sqlite, "t").count()
    with pytest.raises(ad.JobFailed, match="NaN"):
        ad.from_iterable([{"x": math.nan}]).write_sql(sqlite, "t")
    with pytest.raises(ad.DataError):
        ad.from_iterable([]).write_sql(sqlite, "t")
    assert not os.listdir(tmp_path)
    execute(sqlite, "CREATE TABLE orders (price INT)")
    write = ad.range(1).later.write_sql(sqlite, "t")
    for mistake, message in [
        (ad.read_sql(sqlite, "order").count, "nearest is 'orders'"),
        (ad.read_sql(sqlite, "orders").filter(col("prise") > 1).count, "nearest is 'price'"),
        (ad.read_sql(sqlite, "orders", partition_by="prise").count, "nearest is 'price'"),
        (ad.read_sql(sqlite, "SELECT 1", partitions=2).collect, "partition_by"),
        (ad.read_sql(sqlite, "SELECT :x").count, "params="),
        (lambda: ad.read_sql(sqlite, "SELECT 1 IN :x", params={"x": (1, 2)}), "is_in"),
        (ad.read_sql("nothing://", "t").count, "install its driver"),
        (lambda: ad.read_sql("sqlite://", "t"), "in memory"),
        (lambda: ad.read_sql("shop.db", "t"), "sqlite:///shop.db"),
        (lambda: ad.run(write, write), "two actions"),
    ]:
        with pytest.raises(ad.AdryadError, match=message):
            mistake()


def test_passwords_are_never_shown(postgres, tmp_path):
    wrong = postgres.replace(PASSWORD, f"{PASSWORD}x")
    in_query = postgres.replace(f":{PASSWORD}", "") + f"?password={PASSWORD}x"
    for each in (wrong, in_query, postgres.replace(PASSWORD, f"x@{PASSWORD}"), postgres.replace("://", " ")):
        with pytest.raises(ad.UsageError) as refused:
            ad.read_sql(each, "t").count()
        assert PASSWORD not in "".join(traceback.format_exception(refused.value))
        assert refused.value.__context__ is None
    script = """
        import os
        url = os.environ["DATABASE"]
        ad.range(9).select(n=ad.col()).write_sql(url, "t")
        print(ad.read_sql(url, "t").explain())
        ad.read_sql(url, "SELECT 1 / n FROM t").collect()
    """
    kept = {"ADRYAD_STATS": "stats.json", "ADRYAD_REPORT": "report.html", "ADRYAD_CHECKPOINT": "kept"}
    done = run_script(tmp_path, script, status=1, env={"DATABASE": postgres, **kept})
    assert "division by zero" in done.stderr and "SELECT" in done.stdout
    assert json.loads((tmp_path / "stats.json").read_text()) and (tmp_path / "report.html").exists()
    assert PASSWORD not in done.stdout + done.stderr
    assert not [path for path in files_in(tmp_path) if PASSWORD.encode() in Path(path).read_bytes()]


def test_a_checkpoint_reads_the_database_again_and_resumes_past_its_own_table(url, tmp_path):
    execute(url, "CREATE TABLE t (n INTEGER)", "INSERT INTO t VALUES (1), (2)")
    for total in (3, 5):
        with ad.local(workers=1, checkpoint=tmp_path / "kept"):
            copy = ad.read_sql(url, "t").map(dict)
            copy.write_sql(url, "copy")  # The second run replaces what the first wrote, and nothing else.
            for name in ("copy", "t"):
                with pytest.raises(ad.OutputExists):
                    copy.write_sql(url, name)
        assert execute(url, "SELECT sum(n) FROM copy") == [(total,)]
        execute(url, "UPDATE t SET n = n + 1")


def test_an_sqlite_path_is_relative_to_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ad.range(3).select(n=col()).write_sql("sqlite:///a #1.db", "t")
    table = ad.read_sql("sqlite:///a #1.db", "t")
    monkeypatch.chdir("/")
    assert table.count() == 3 and os.listdir(tmp_path) == ["a #1.db"]
