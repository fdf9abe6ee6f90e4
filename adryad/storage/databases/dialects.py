"""Picks the dialect for a database connection."""

from typing import Any

from adryad.storage.databases.dialect import Dialect
from adryad.storage.databases.postgresql import PostgreSql
from adryad.storage.databases.sqlite import Sqlite


def dialect_of(connection: Any) -> Dialect:
    if connection.dialect.name in ("mysql", "mariadb"):
        from adryad.storage.databases.mysql import MySql  # It loads SQLAlchemy's own dialect.

        return MySql()
    tested = {("sqlite", "pysqlite"): Sqlite, ("postgresql", "psycopg"): PostgreSql}
    return tested.get((connection.dialect.name, connection.dialect.driver), Dialect)()
