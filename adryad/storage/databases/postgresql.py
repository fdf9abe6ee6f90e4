"""PostgreSQL, through psycopg."""

import datetime
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import Any
from uuid import UUID

import sqlalchemy as sa

from adryad.errors import UsageError
from adryad.records.batches import Records
from adryad.storage.databases.dialect import Dialect, Sql, description, insertion_target
from adryad.storage.databases.values import Column, Found, Instant, Json, as_json

LONGEST_NAME = 63
# By the type's id. `real` and `char(n)` are missing, since they do not compare as the values that they give.
_TYPES: dict[int, type] = {
    16: bool,
    17: bytes,
    **dict.fromkeys((20, 21, 23), int),
    **dict.fromkeys((25, 1043), str),
    **dict.fromkeys((114, 3802), Json),
    701: float,
    1082: datetime.date,
    1083: datetime.time,
    1114: datetime.datetime,
    1184: Instant,
    1186: datetime.timedelta,
    1700: Decimal,
    2950: UUID,
}


def _escaped(text: str) -> str:
    if "\0" in text:
        raise ValueError("PostgreSQL's text cannot hold the character NUL; make it bytes")
    return text.replace("\\", "\\\\").replace("\t", "\\t").replace("\n", "\\n").replace("\r", "\\r")


# As COPY reads them. For the other types, that is as `str` gives them.
_SPELLINGS: dict[type, Callable[[Any], str]] = {
    type(None): lambda _: "\\N",
    str: _escaped,
    bytes: lambda value: f"\\\\x{value.hex()}",
    dict: lambda value: _escaped(as_json(value)),
    list: lambda value: _escaped(as_json(value)),
    datetime.timedelta: lambda x: f"{x.days:+} days {x.seconds:+} seconds {x.microseconds:+} microseconds",
}


class PostgreSql(Dialect):
    undoes_definitions = keeps_inner_order = has_nan = True

    def table_columns(self, connection: Any, table: Sql) -> list[tuple[str, Column]]:
        status = connection.connection.driver_connection.info.parameter_status
        is_unicode = status("server_encoding") == "UTF8"  # Only then do bytes sort as characters do.

        def column(each: Any) -> Column:
            kind = _TYPES.get(each.type_code)
            if kind is Decimal:
                return Column(kind, each.precision, each.scale)
            return Column(kind if is_unicode or kind is not str else None)

        return [(each.name, column(each)) for each in description(connection, table)]

    def row_address(self, connection: Any, table: Sql, columns: list[str]) -> tuple[str, bool] | None:
        name = connection.dialect.identifier_preparer.format_table(table).replace("%%", "%")
        listing = sa.text("SELECT relkind = 'r' FROM pg_class WHERE oid = to_regclass(:name)")
        return ("ctid", False) if connection.scalar(listing, {"name": name}) else None

    def compares(self, column: Column) -> bool:
        return column.type in (bool, int, float, Decimal, str, datetime.date, datetime.datetime, Instant)

    def as_bound(self, key: Sql) -> Sql:
        """Text is taken for the column's own type. Python's values are not, for arrays or 'infinity'."""
        return sa.cast(key, sa.Text)

    def by_code_point(self, text: Sql) -> Sql:
        return sa.collate(text, "C")

    def position(self, text: Sql, part: Sql) -> Sql:
        return sa.func.strpos(text, part)

    def column_type(self, kind: type, found: Found) -> Any:
        is_wide = kind is Decimal or (kind is int and found.bits > 63)
        return sa.Numeric() if is_wide else self.column_types[kind]

    def check_name(self, name: str) -> None:
        if len(name.encode()) > LONGEST_NAME:
            raise UsageError(f"PostgreSQL would cut the name {name!r} to {LONGEST_NAME} bytes; shorten it")

    def begin(self, connection: Any) -> None:
        connection.exec_driver_sql("SET LOCAL client_encoding = 'UTF8'")

    def written(self, values: Records, found: Found) -> Records:
        types = set(map(type, values))
        if not types & _SPELLINGS.keys():
            return list(map(str, values))
        if types == {str} and _escaped(whole := "".join(values)) == whole:
            whole.encode()
            return values
        spelled = [_SPELLINGS.get(type(each), str)(each) for each in values]
        "".join(spelled).encode()
        return spelled

    def packed(self, rows: Iterable[tuple[Any, ...]]) -> bytes:
        return ("\n".join(map("\t".join, rows)) + "\n").encode()

    def insert(self, connection: Any, table: Sql, names: Sequence[str], packs: Iterable[bytes]) -> None:
        # SQLAlchemy doubles each % for statements with parameters, and this has none.
        target = insertion_target(connection, table, names).replace("%%", "%")
        with connection.connection.cursor() as cursor, cursor.copy(f"COPY {target} FROM STDIN") as copy:
            for pack in packs:
                copy.write(pack)
