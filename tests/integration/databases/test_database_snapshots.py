"""An action reads one state of a table, while others change it."""

# ruff: noqa: F811

import os
import sqlite3
from contextlib import closing, suppress

import pytest
from database_support import any_url, execute, mariadb, postgres, sqlite, url  # noqa: F401

import adryad as ad

TRANSFER = "UPDATE t SET v = v + CASE id WHEN 0 THEN -1 ELSE 1 END WHERE id IN (0, 11)"


def accounts(url):
    """Its balances add up to 120, before and after any transfer."""
    if url.startswith("sqlite"):
        execute(url, "PRAGMA journal_mode = wal")
    values = ", ".join(f"({n}, 10)" for n in range(12))
    execute(url, "CREATE TABLE t (id INT PRIMARY KEY, v INT)", f"INSERT INTO t VALUES {values}")
    return ad.read_sql(url, "t", partitions=6)


def transferring(url, dies=False):
    def balance(row):
        if row["id"] == 0:
            execute(url, TRANSFER)
        if dies and row["id"] == 11 and ad.context().attempt == 1:
            execute(url, TRANSFER)
            os._exit(1)
        return row["v"]

    return balance


def test_a_total_is_one_that_the_table_had(any_url):
    assert accounts(any_url).map(transferring(any_url, dies=True)).sum() == 120
    assert execute(any_url, "SELECT v FROM t WHERE id = 0")[0][0] < 9


def test_every_job_of_an_action_sees_the_same_rows(url):
    rows = accounts(url)
    first = rows.map(transferring(url)).persist()
    before, after = ad.run(first.later.collect(), rows.map(ad.col("v")).later.collect())
    assert before == after == [10] * 12

    def step(seen):
        execute(url, TRANSFER)
        return seen.concat(rows.filter(ad.col("id") == 0))

    looped = ad.iterate(rows.filter(ad.col("id") == 0), step, rounds=2)
    assert looped.map(ad.col("v")).collect() == [9, 9, 9]


def test_sqlite_without_a_log_is_locked_and_read_in_ranges(sqlite, tmp_path):
    rows = accounts(sqlite)
    execute(sqlite, "PRAGMA journal_mode = delete")

    def balance(row):
        with (
            suppress(sqlite3.OperationalError),
            closing(sqlite3.connect(tmp_path / "test.db", 0)) as other,
            other,
        ):
            other.execute(TRANSFER)
        return row["v"]

    assert "repartition" not in rows.explain()
    assert rows.map(balance).collect() == [10] * 12
    for _ in rows:  # The script's own loop may write.
        execute(sqlite, TRANSFER)
    assert rows.map(ad.col("v")).take(1) == [-2]


def test_a_snapshot_that_is_lost_fails_the_job(postgres):
    holders = "pg_stat_activity WHERE state = 'idle in transaction' AND query LIKE '%min(%'"

    def cut(row):
        if row["id"] == 0:
            execute(postgres, f"SELECT pg_terminate_backend(pid, 5000) FROM {holders}")
        return row

    with pytest.raises(ad.AdryadError, match="snapshot"):
        accounts(postgres).map(cut).collect()


def test_a_table_is_replaced_inside_a_loop_over_its_rows(postgres):
    found = []
    for row in accounts(postgres):
        if not found:
            ad.from_iterable([row]).write_sql(postgres, "t", overwrite=True)
        found.append(row["v"])
    assert (found, execute(postgres, "SELECT * FROM t")) == ([10] * 12, [(0, 10)])
