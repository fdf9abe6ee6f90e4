"""Fingerprints of database tables, by which a checkpoint tells whether one has changed."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
import xxhash

from adryad.storage.databases import samples, snapshots
from adryad.storage.databases.address import Database, TableName
from adryad.storage.databases.dialect import Sql, located

MOST_COUNTED = 1_000_000  # Beyond the rows that were added, so that a huge table costs no full scan.

Stamp = dict[str, Any]  # A digest of its `contents`, or a count of its `rows`; and an append's `samples`.


def full_name(database: Database, table: TableName) -> str:
    name = re.sub(r"^(public|main)\.", "", table if isinstance(table, str) else ".".join(table))
    return f"{name.lower() if database.file else name!r} in {snapshots.identity(database)}"


def digest(rows: Iterable[Any]) -> int:
    """A hash of rows that does not depend on their order."""
    return sum(map(xxhash.xxh3_64_intdigest, map(str.encode, map(ascii, rows)))) % 2**64


def tables_behind(database: Database, given: TableName) -> list[TableName]:
    """The tables and views that a name or a query mentions, and those that these views mention in turn."""
    texts = [given.lower() if isinstance(given, str) else ".".join(given).lower()]
    found: dict[TableName, None] = {}
    with database.connected("read") as connection:
        inspector = sa.inspect(connection)
        for text in texts:

            def is_in(name: str, text: str = text) -> bool:
                return name.lower() in text and bool(
                    re.search(rf"(?<!\w){re.escape(name.lower())}(?!\w)", text)
                )

            for schema in (None, *filter(is_in, inspector.get_schema_names())):
                views = inspector.get_view_names(schema)
                for name in filter(is_in, [*inspector.get_table_names(schema), *views]):
                    if name in views and ((schema, name) if schema else name) not in found:
                        texts.append(inspector.get_view_definition(name, schema).lower())
                    found[(schema, name) if schema else name] = None
    return list(found)


def _table(connection: Any, given: TableName) -> Sql:
    schema, name = located(connection, given)
    return sa.table(name, schema=schema) if sa.inspect(connection).has_table(name, schema) else None


def _count(connection: Any, table: Sql, most: int) -> int:
    some = sa.select(sa.literal_column("1").label("one")).select_from(table).limit(most).subquery("some_rows")
    return int(connection.scalar(sa.select(sa.func.count()).select_from(some)))


def _contents(connection: Any, table: Sql) -> int:
    everything: Sql = sa.select(sa.literal_column("*")).select_from(table)
    with connection.execute(everything, execution_options={"stream_results": True}) as rows:
        return digest(map(tuple, rows))


def stamp(connection: Any, name: TableName, added: int, *, exact: bool) -> Stamp:
    table = _table(connection, name)
    if exact:
        return {"contents": _contents(connection, table)}
    return {"rows": _count(connection, table, added + MOST_COUNTED)}


def version(database: Database, name: TableName, *, at_any_size: bool) -> str | None:
    """A hash of a table's rows, or None if it is too large to scan."""
    with database.connected("read") as connection:
        table = _table(connection, name)
        if at_any_size or _count(connection, table, MOST_COUNTED) < MOST_COUNTED:
            return str(_contents(connection, table))
    return None


@contextmanager
def _opened(database: Database, name: TableName) -> Iterator[tuple[Any, Sql]]:
    """A connection, and the table or None."""
    if database.file and not os.path.exists(database.file):
        yield None, None
    else:
        with database.connected("read") as connection:
            yield connection, _table(connection, name)


def still_has(database: Database, name: TableName, then: Stamp) -> bool:
    """Whether a table is as it was or, if only its rows were counted, still has those that were written."""
    with _opened(database, name) as (connection, table):
        if table is None:
            return False
        if "contents" in then:
            return bool(_contents(connection, table) == then["contents"])
        rows = then.get("rows", 0)
        has_enough = _count(connection, table, rows) == rows
        return has_enough or samples.is_any_in(connection, table, then.get("samples", ()))


def has_appended(database: Database, name: TableName, appended: Stamp, latest: Stamp) -> bool:
    """Whether an append's rows are there. `latest` is of the last write that is known to have kept them."""
    with _opened(database, name) as (connection, table):
        if table is None:
            return False
        if "contents" in latest and _contents(connection, table) == latest["contents"]:
            return True
        wanted = appended["samples"]
        if "rows" in latest and _count(connection, table, latest["rows"] + 1) == latest["rows"]:
            # None seems to have been deleted, so some may have been updated. Keys seldom are.
            wanted = [{name: x for name, x in each.items() if type(x) is int} for each in wanted]
        return not any(wanted) or samples.is_any_in(connection, table, list(filter(None, wanted)))
