"""What a checkpoint notes of tables: which ones a reader reads, and enough to know one again."""

import os
import re
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
import xxhash

from adryad.storage.databases import snapshots
from adryad.storage.databases.address import Database, TableName
from adryad.storage.databases.dialect import Sql, located

MOST_COUNTED = 1_000_000  # Beyond the rows that were added, so that a huge table costs no full scan.

Stamp = dict[str, int]


def full_name(database: Database, table: TableName) -> str:
    name = re.sub(r"^(public|main)\.", "", table if isinstance(table, str) else ".".join(table))
    return f"{name.lower() if database.file else name!r} in {snapshots.identity(database)}"


def digest(rows: Iterable[Any]) -> int:
    """Their order does not count."""
    return sum(map(xxhash.xxh3_64_intdigest, map(str.encode, map(ascii, rows)))) % 2**64


def tables_behind(database: Database, given: TableName) -> list[TableName]:
    """All that a table's name or a query mentions, and the views among those in turn."""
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


def version(database: Database, name: TableName) -> str | None:
    """None if it is too large to look through."""
    with database.connected("read") as connection:
        table = _table(connection, name)
        return (
            str(_contents(connection, table))
            if _count(connection, table, MOST_COUNTED) < MOST_COUNTED
            else None
        )


def still_has(database: Database, name: TableName, then: Stamp | None) -> bool:
    """Whether it is as it was or, if only its rows were counted, has lost none."""
    if database.file and not os.path.exists(database.file):
        return False
    with database.connected("read") as connection:
        if (table := _table(connection, name)) is None:
            return False
        if not then:
            return True
        if "contents" in then:
            return _contents(connection, table) == then["contents"]
        return _count(connection, table, then["rows"]) == then["rows"]
