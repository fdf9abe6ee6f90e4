"""The dialect for SQLite, where any column can hold any value, and most types are stored as text."""

import datetime
import json
import os
import pickle
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any, ClassVar
from uuid import UUID

import sqlalchemy as sa

from adryad.records.batches import Records
from adryad.storage.databases.address import Database
from adryad.storage.databases.dialect import Dialect, Sql, bound, insertion_target, leaving_strays
from adryad.storage.databases.limits import Limit
from adryad.storage.databases.values import (
    FLOAT_DIGITS,
    MICROSECOND,
    Column,
    FieldStats,
    Instant,
    Json,
    as_json,
)

# A name with TEXT in it stops SQLite from turning text into a float where it looks like one.
_NAMES: dict[type, str] = {
    bool: "BOOLEAN",
    int: "BIGINT",
    float: "DOUBLE",
    str: "TEXT",
    bytes: "BLOB",
    Decimal: "DECIMAL_TEXT",
    UUID: "UUID_TEXT",
    Json: "JSON",
    datetime.date: "DATE",
    datetime.time: "TIME",
    datetime.datetime: "DATETIME",
    datetime.timedelta: "MICROSECONDS",
}
_TYPES = {name: cls for cls, name in _NAMES.items() if cls is not bytes}
_TYPES |= {"BOOL": bool, "TIMESTAMP": datetime.datetime}
_AFFINITIES = {"INT": int, "CHAR|CLOB|TEXT": str, "REAL|FLOA|DOUB": float}
_NUMERAL = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*", re.ASCII)
_LISTING = "SELECT name, type FROM pragma_table_xinfo(?, ?) WHERE hidden != 1"
_WRITERS: dict[type, Callable[[Any], Any]] = {
    Decimal: str,
    UUID: str,
    dict: as_json,
    list: as_json,
    datetime.date: datetime.date.isoformat,
    datetime.time: lambda time: time.isoformat("microseconds"),
    datetime.datetime: lambda time: time.isoformat(" ", "microseconds"),
    datetime.timedelta: lambda span: span // MICROSECOND,
}
_READERS: dict[type | None, Callable[[Any], Any]] = {
    bool: {0: False, 1: True}.__getitem__,
    UUID: UUID,
    Json: json.loads,
    datetime.date: datetime.date.fromisoformat,
    datetime.time: datetime.time.fromisoformat,
    datetime.datetime: datetime.datetime.fromisoformat,
    datetime.timedelta: lambda count: count * MICROSECOND,
}


class _Named(sa.types.UserDefinedType[Any]):
    cache_ok = True

    def __init__(self, name: str) -> None:
        self.name = name

    def get_col_spec(self, **_: Any) -> str:
        return self.name


def _column(declared: str) -> Column:
    name = re.split(r"[\s(]", declared := declared.upper())[0]
    if name in ("DECIMAL", "NUMERIC"):
        places = re.search(r",\s*(\d+)", declared)
        return Column(Decimal, FLOAT_DIGITS, int(places[1]) if places else None, is_sure=False)
    by_affinity = (cls for words, cls in _AFFINITIES.items() if re.search(words, declared))
    return Column(_TYPES.get(name) or next(by_affinity, None), is_sure=False)


def _decimal(places: int | None, value: Any) -> Decimal:
    """A Decimal with its column's places, unless it has more: nothing is rounded."""
    number = Decimal(str(value))
    return padded if places and (padded := Decimal(f"{number:.{places}f}")) == number else number


def _stamp(database: Database) -> tuple[int, ...] | None:
    with suppress(OSError):
        status = os.stat(database.file or "")
        return status.st_size, status.st_mtime_ns
    return None


class Sqlite(Dialect):
    undoes_definitions = keeps_inner_order = sorts_null_first = True
    column_types: ClassVar[Mapping[type, Any]] = {
        cls: _Named(name) for cls, name in (_NAMES | {Instant: "DATETIME"}).items()
    }

    def _declared(self, connection: Any, name: str, schema: str | None) -> list[tuple[str, Column]]:
        found = [(row[0], _column(row[1])) for row in connection.exec_driver_sql(_LISTING, (name, schema))]
        if connection.exec_driver_sql("PRAGMA encoding").scalar() == "UTF-8":
            return found
        # The bytes of UTF-16 do not sort as their characters do.
        return [(name, Column() if column.type is str else column) for name, column in found]

    def table_columns(self, connection: Any, table: Sql) -> list[tuple[str, Column]]:
        return self._declared(connection, str(table.name), table.schema and str(table.schema))

    def query_columns(self, connection: Any, query: Sql) -> list[tuple[str, Column]]:
        """A query's columns. Only a view tells the declared types, and it can have no parameters."""
        blank = query.bindparams(*[sa.bindparam(name, None, sa.String()) for name in query.compile().params])
        text = blank.compile(connection, compile_kwargs={"literal_binds": True})
        connection.exec_driver_sql(f"CREATE TEMP VIEW adryad_query AS {text}")
        found = self._declared(connection, "adryad_query", "temp")
        connection.exec_driver_sql("DROP VIEW temp.adryad_query")
        names = {name for name, _ in found}
        # SQLite numbers the later ones of columns with the same name.
        firsts = [re.sub(r":\d+$", "", name) for name, _ in found]
        return [(x if x in names else name, cls) for x, (name, cls) in zip(firsts, found, strict=True)]

    def limits(self, connection: Any, table: Sql, fields: Mapping[str, FieldStats]) -> dict[str, Limit]:
        """Limits for columns of unknown types, such as STRING or MONEY, which turn text into numbers."""
        return {
            name: Limit(declared, digits=FLOAT_DIGITS, reads_numerals=True)
            for name, declared in connection.exec_driver_sql(_LISTING, (table.name, table.schema))
            if _column(declared).type is None and not re.search("(?i)^$|^ANY$|BLOB", declared)
        }

    def measured(self, values: Records, found: FieldStats) -> FieldStats:
        texts = [each for each in values if type(each) is str] if str in found.types else ()
        return replace(found, has_numeral=any(map(_NUMERAL.fullmatch, texts)))

    def primary_key(self, connection: Any, table: Sql) -> list[str]:
        listing = "SELECT name FROM pragma_table_info(?, ?) WHERE pk ORDER BY pk"
        return list(connection.exec_driver_sql(listing, (table.name, table.schema)).scalars())

    def row_address(self, connection: Any, table: Sql, columns: list[str]) -> tuple[str, bool] | None:
        views = sa.inspect(connection).get_view_names(table.schema)
        # A column of the same name would hide it.
        free = [each for each in ("_rowid_", "rowid", "oid") if each not in map(str.lower, columns)]
        return (free[0], True) if free and table.name.lower() not in map(str.lower, views) else None

    def can_share_snapshot(self, connection: Any) -> bool:
        """False with a write-ahead log: writers then go on, and no other process can join a snapshot."""
        return bool(connection.exec_driver_sql("PRAGMA journal_mode").scalar() != "wal")

    def export_snapshot(self, connection: Any, database: Database, may_lock: bool) -> Any:
        """Take a read lock, which keeps the file as it is, and give the file's size and time."""
        if not may_lock:
            return None
        connection.exec_driver_sql("BEGIN")
        connection.exec_driver_sql("SELECT count(*) FROM sqlite_master").all()
        return _stamp(database) if self.can_share_snapshot(connection) else None

    def has_lasted(self, connection: Any, database: Database, snapshot: Any) -> bool:
        """Whether the file is unchanged. A process loses its lock if any of its code closes the file."""
        return bool(_stamp(database) == snapshot)

    def at_snapshot(self, database: Database, snapshot: Any) -> Database:
        """The file, opened with no lock: a writer that waits for the script would keep workers out."""
        if _stamp(database) != snapshot:
            return database
        return Database(sa.URL.create("sqlite", database=database.file, query={"immutable": "1"}))

    def begin_reading(self, connection: Any, snapshot: Any) -> bool:
        return True  # The script checks that the file has stayed as it was.

    def reader(self, column: Column) -> Callable[[Any], Any] | None:
        read = partial(_decimal, column.places) if column.type is Decimal else _READERS.get(column.type)
        return read and leaving_strays(read)

    def stored(self, value: Any) -> Any:
        return write(value) if (write := _WRITERS.get(type(value))) else value

    def compares(self, column: Column) -> bool:
        return column.type in (bool, int, float, str, datetime.date, datetime.datetime)

    def is_stray(self, value: Sql, column: Column) -> Sql:
        storage = {float: "real", int: "integer", bool: "integer"}.get(column.type or str, "text")
        fits = [sa.func.typeof(value) == bound(storage)]
        if column.type is bool:
            fits.append(value.between(bound(0), bound(1)))
        elif column.type in (datetime.date, datetime.datetime):
            # Text sorts as time does only if it is all spelled alike.
            normal, start = sa.func.date, value
            if column.type is datetime.datetime:
                normal, start = sa.func.datetime, sa.func.substr(value, 1, 19)
                fits.append(sa.func.substr(value, 20).bool_op("GLOB")(bound("." + "[0-9]" * 6)))
            fits += [normal(start, "+0 days").is_(start), value >= bound("0001-")]
        return sa.and_(value.is_not(None), sa.not_(sa.and_(*fits)))

    def computed(self, value: Sql) -> Sql:
        """The value under a unary plus, which stops each arm of a UNION from converting constants."""
        return self.by_code_point(sa.UnaryExpression(value, operator=sa.sql.operators.custom_op("+")))

    def by_code_point(self, text: Sql) -> Sql:
        return sa.collate(text, "BINARY")

    def sum_in_parts(self, value: Sql, cls: type | None) -> list[tuple[Sql, Any]]:
        if cls is not int:
            return super().sum_in_parts(value, cls)
        low, high = value.op("&")(bound(2**32 - 1)), value.op(">>")(bound(32))
        return [(sa.func.sum(low), 1), (sa.func.sum(high), 2**32)]

    def column_type(self, cls: type, found: FieldStats) -> Any:
        return self.column_types[cls]

    def begin(self, connection: Any, *, must_commit: bool) -> None:
        """Lock now. The driver would wait for the first INSERT, and a reader could make COMMIT fail."""
        connection.exec_driver_sql("BEGIN EXCLUSIVE" if must_commit else "BEGIN IMMEDIATE")

    def written(self, values: Records, found: FieldStats) -> Records:
        if found.bits > 63:
            raise ValueError("SQLite's integers have 64 bits; make larger ones Decimals")
        if float in found.types and any(each != each for each in values):
            raise ValueError("SQLite would turn NaN into NULL; make it None first")
        if str in found.types:
            "".join([each for each in values if type(each) is str]).encode()
        return values if found.types <= {bool, int, float, str, bytes} else list(map(self.stored, values))

    def insert(self, connection: Any, table: Sql, names: Sequence[str], packs: Iterable[bytes]) -> None:
        target = insertion_target(connection, table, names)
        statement = f"INSERT INTO {target} VALUES ({', '.join('?' * len(names))})"
        for pack in packs:
            connection.connection.cursor().executemany(statement, pickle.loads(pack))
