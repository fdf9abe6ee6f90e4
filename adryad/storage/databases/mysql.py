"""The dialect for MySQL and MariaDB. A column's comment names a type that they lack."""

import datetime
import json
import math
import pickle
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, ClassVar
from uuid import UUID

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from adryad.errors import DataError
from adryad.records.batches import Records
from adryad.storage.databases.dialect import Dialect, Sql, leaving_strays, quoted
from adryad.storage.databases.limits import NUMBERS, SECOND, SINGLE_DIGITS, Limit
from adryad.storage.databases.values import Column, FieldStats, Instant, Json, as_json

MOST_DIGITS, MOST_PLACES, MOST_HOURS = 65, 30, 839
PATIENCE_SECONDS = 7 * 24 * 3600
_COMMENTS: dict[type, str] = {
    bool: "adryad: bool",
    UUID: "adryad: UUID",
    Json: "adryad: JSON",
    datetime.time: "adryad: time of day",
    Instant: "adryad: UTC",
}
_COMMENTED = {comment: cls for cls, comment in _COMMENTS.items()}
_READERS: dict[type | None, Callable[[Any], Any]] = {
    bool: {0: False, 1: True}.__getitem__,
    UUID: UUID,
    Json: json.loads,
    datetime.time: lambda span: (datetime.datetime.min + span).time(),
    Instant: lambda time: time.replace(tzinfo=datetime.UTC),
}
_TAKEN: dict[str, set[type]] = {
    r"\w*int|bit|year": {int, bool},
    "decimal": set(NUMBERS),
    "float|double": {int, float},
    r"\w*char|\w*text|json|uuid": {str, Json, UUID},
    "enum|set": {str},
    r"\w*binary|\w*blob": {bytes},
    "date": {datetime.date},
    "datetime|timestamp": {datetime.datetime},
    "time": {datetime.time, datetime.timedelta},
}


def _span(span: datetime.timedelta) -> str:
    """A duration as text, since drivers misspell negative ones."""
    if abs(span) >= datetime.timedelta(hours=MOST_HOURS):
        raise ValueError(f"MySQL's TIME holds less than {MOST_HOURS} hours; make it a number")
    minutes, seconds = divmod(abs(span) // datetime.timedelta(seconds=1), 60)
    return f"{'-' * (span.days < 0)}{minutes // 60}:{minutes % 60}:{seconds}.{abs(span).microseconds:06}"


def _finite(number: Any) -> Any:
    if not (number.is_finite() if type(number) is Decimal else math.isfinite(number)):
        raise ValueError(f"MySQL has no {number}; make it None first")
    return number


_WRITERS: dict[type, Callable[[Any], Any]] = {
    float: _finite,
    Decimal: _finite,
    UUID: str,
    dict: as_json,
    list: as_json,
    datetime.timedelta: _span,
    datetime.datetime: lambda time: (
        time.astimezone(datetime.UTC).replace(tzinfo=None) if time.tzinfo else time
    ),
}


def _limit(declared: str, comment: str) -> Limit:
    name, sizes = re.split(r"\W", declared)[0], list(map(int, re.findall(r"[(,](\d+)", declared)))
    types = next((frozenset(each) for names, each in _TAKEN.items() if re.fullmatch(names, name)), None)
    if cls := _COMMENTED.get(comment):
        types = frozenset({cls, str} if cls in (UUID, Json) else {cls})
    is_time = name in ("datetime", "timestamp", "time")
    return Limit(
        declared,
        types,
        grain=SECOND // 10 ** (sizes or [0])[0] if is_time else 1,
        places=sizes[1] if name in ("decimal", "float", "double") and sizes[1:] else None,
        float_digits=SINGLE_DIGITS if name == "float" else None,
        length=0 if name in ("char", "enum") else sizes[0] if name == "varchar" else None,
        size={"tinytext": 2**8 - 1, "text": 2**16 - 1, "mediumtext": 2**24 - 1}.get(name),
        exact_size=sizes[0] if name == "binary" else None,
    )


class MySql(Dialect):
    sorts_null_first = True
    column_types: ClassVar[Mapping[type, Any]] = {
        **Dialect.column_types,
        str: mysql.LONGTEXT(charset="utf8mb4"),
        bytes: mysql.LONGBLOB(),
        UUID: sa.CHAR(36),
        Json: mysql.LONGTEXT(charset="utf8mb4"),
        datetime.time: mysql.TIME(fsp=6),
        datetime.timedelta: mysql.TIME(fsp=6),
        datetime.datetime: mysql.DATETIME(fsp=6),
        Instant: mysql.DATETIME(fsp=6),
    }

    def _declared(self, connection: Any, table: Sql) -> list[tuple[str, str, str]]:
        name = connection.dialect.identifier_preparer.format_table(table)
        rows = connection.exec_driver_sql(f"SHOW FULL COLUMNS FROM {name}", ()).mappings()
        return [(each["Field"], each["Type"], each["Comment"]) for each in rows]

    def table_columns(self, connection: Any, table: Sql) -> list[tuple[str, Column]]:
        classes = {name: _COMMENTED.get(comment) for name, _, comment in self._declared(connection, table)}
        return [(name, Column(classes.get(name))) for name, _ in super().table_columns(connection, table)]

    def limits(self, connection: Any, table: Sql, fields: Mapping[str, FieldStats]) -> dict[str, Limit]:
        limits = {}
        for name, declared, comment in self._declared(connection, table):
            if declared.startswith("double") and fields.get(name, FieldStats()).bits > 53:
                limits[name] = Limit(declared, frozenset({float}))
            else:
                limits[name] = _limit(declared, comment)
        return limits

    def reader(self, column: Column) -> Callable[[Any], Any] | None:
        read = _READERS.get(column.type)
        return read and leaving_strays(read)

    def begin_reading(self, connection: Any, snapshot: Any) -> bool:
        # The server hangs up on a reader whose functions take a minute over one batch.
        connection.exec_driver_sql(f"SET SESSION net_write_timeout = {PATIENCE_SECONDS}")
        return super().begin_reading(connection, snapshot)

    def column(self, name: str, cls: type, found: FieldStats) -> Sql:
        if found.places > MOST_PLACES:
            raise DataError(f"the field {name!r} holds a number with over {MOST_PLACES} places; round it")
        is_wide = cls is Decimal or (cls is int and found.bits > 63)
        declared = sa.Numeric(MOST_DIGITS, found.places) if is_wide else self.column_types[cls]
        return sa.Column(quoted(name), declared, comment=_COMMENTS.get(cls))

    def begin(self, connection: Any, *, must_commit: bool) -> None:
        """Turn on strict mode. Without it, a value that does not fit is cut with only a warning."""
        modes = "CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES', 'NO_AUTO_VALUE_ON_ZERO')"
        connection.exec_driver_sql(f"SET SESSION sql_mode = {modes}")

    def written(self, values: Records, found: FieldStats) -> Records:
        return [write(each) if (write := _WRITERS.get(type(each))) else each for each in values]

    def insert(self, connection: Any, table: Sql, names: Sequence[str], packs: Iterable[bytes]) -> None:
        """Insert through columns with no types, so that SQLAlchemy converts nothing."""
        columns: list[Sql] = [sa.column(quoted(name)) for name in names]
        keys = [f"value{number}" for number in range(len(names))]
        parameters: dict[Sql, Sql] = {
            column: sa.bindparam(key) for column, key in zip(columns, keys, strict=True)
        }
        statement = sa.table(table.name, *columns, schema=table.schema).insert().values(parameters)
        for pack in packs:
            connection.execute(statement, [dict(zip(keys, row, strict=True)) for row in pickle.loads(pack)])
