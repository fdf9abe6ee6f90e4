"""The dialect for PostgreSQL, through psycopg."""

import datetime
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any
from uuid import UUID

import sqlalchemy as sa

from adryad.errors import UsageError
from adryad.records.batches import Records
from adryad.storage.databases.address import Database
from adryad.storage.databases.dialect import Dialect, Sql, description, insertion_target
from adryad.storage.databases.limits import NUMBERS, SECOND, SHORTEST_SINGLE, Limit
from adryad.storage.databases.values import Column, FieldStats, Instant, Json, as_json

LONGEST_NAME = 63
# A worker waits for a lock only behind a change that itself waits for the script, so the wait has no end.
READER_LOCK_SECONDS = 10
_INVALID_SNAPSHOT, _LOCK_NOT_AVAILABLE = ("22023", "42704", "55000"), "55P03"
# For each bit of an interval's declared fields, its microseconds. No timedelta is a number of months.
_INTERVAL_FIELDS = {12: 1, 11: 60 * SECOND, 10: 3600 * SECOND, 3: 86400 * SECOND}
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


def _limit(declared: str, type_id: int, modifier: int, money_places: int) -> Limit:
    match type_id:
        case 1083 | 1114 | 1184 if modifier >= 0:
            return Limit(declared, grain=SECOND // 10**modifier)
        case 1186 if modifier >= 0:
            finest = (grain for bit, grain in _INTERVAL_FIELDS.items() if modifier >> 16 >> bit & 1)
            return Limit(declared, grain=max(next(finest, 10**30), SECOND // 10 ** min(modifier & 0xFFFF, 6)))
        case 1700 if modifier >= 0:  # Its places are a signed number of 11 bits.
            return Limit(declared, places=((modifier - 4) & 0x7FF ^ 0x400) - 0x400)
        case 700:
            return Limit(declared, NUMBERS, float_digits=SHORTEST_SINGLE)
        case 790:
            return Limit(declared, places=money_places)
        case 1042 | 1043 if modifier >= 0:
            return Limit(declared, frozenset({str}), length=modifier - 4)
        case 18 | 19:
            return Limit(declared, frozenset({str}), size=1 if type_id == 18 else LONGEST_NAME)
        case 1266:  # It would give a time the session's zone.
            return Limit(declared, frozenset({str}))
    return Limit(declared)


def _state(error: sa.exc.DBAPIError) -> str | None:
    return getattr(error.orig, "sqlstate", None)


class PostgreSql(Dialect):
    undoes_definitions = keeps_inner_order = has_nan = exports_snapshots = True

    def table_columns(self, connection: Any, table: Sql) -> list[tuple[str, Column]]:
        status = connection.connection.driver_connection.info.parameter_status
        is_unicode = status("server_encoding") == "UTF8"  # Only then do bytes sort as characters do.

        def column(each: Any) -> Column:
            cls = _TYPES.get(each.type_code)
            if cls is Decimal:
                return Column(cls, each.precision, each.scale)
            return Column(cls if is_unicode or cls is not str else None)

        return [(each.name, column(each)) for each in description(connection, table)]

    def query_columns(self, connection: Any, query: Sql) -> list[tuple[str, Column]]:
        return self.table_columns(connection, query.columns().subquery("given"))

    def limits(self, connection: Any, table: Sql, fields: Mapping[str, FieldStats]) -> dict[str, Limit]:
        money_places = connection.exec_driver_sql("SELECT scale(0::money::numeric)").scalar()
        name = connection.dialect.identifier_preparer.format_table(table).replace("%%", "%")
        # A result has the types behind domains.
        with connection.connection.cursor() as cursor:
            result = cursor.execute(f"SELECT * FROM {name} WHERE false").pgresult
            return {
                each.name: _limit(each.type_display, each.type_code, result.fmod(place), money_places)
                for place, each in enumerate(cursor.description)
            }

    def begin_planning(self, connection: Any) -> None:
        """Set the isolation level so that the snapshot dates from its export, when its tables are locked."""
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")

    def export_snapshot(self, connection: Any, database: Database, may_lock: bool) -> Any:
        return connection.exec_driver_sql("SELECT pg_export_snapshot()").scalar()

    def has_lasted(self, connection: Any, database: Database, snapshot: Any) -> bool:
        try:
            return bool(connection.exec_driver_sql("SELECT true").scalar())
        except sa.exc.SQLAlchemyError:
            return False

    def begin_reading(self, connection: Any, snapshot: Any) -> bool:
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        if snapshot is None:
            return True
        try:
            connection.exec_driver_sql(f"SET TRANSACTION SNAPSHOT '{snapshot}'")
        except sa.exc.DBAPIError as error:
            if _state(error) not in _INVALID_SNAPSHOT:
                raise
            connection.rollback()
            return False
        connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{READER_LOCK_SECONDS}s'")
        return True

    def row_address(self, connection: Any, table: Sql, columns: list[str]) -> tuple[str, bool] | None:
        name = connection.dialect.identifier_preparer.format_table(table).replace("%%", "%")
        listing = sa.text("SELECT relkind = 'r' FROM pg_class WHERE oid = to_regclass(:name)")
        return ("ctid", False) if connection.scalar(listing, {"name": name}) else None

    def compares(self, column: Column) -> bool:
        return column.type in (bool, int, float, Decimal, str, datetime.date, datetime.datetime, Instant)

    def as_bound(self, key: Sql) -> Sql:
        """A key as text, which is taken for the column's type. Python's arrays and infinities are not."""
        return sa.cast(key, sa.Text)

    def by_code_point(self, text: Sql) -> Sql:
        return sa.collate(text, "C")

    def position(self, text: Sql, part: Sql) -> Sql:
        return sa.func.strpos(text, part)

    def column_type(self, cls: type, found: FieldStats) -> Any:
        is_wide = cls is Decimal or (cls is int and found.bits > 63)
        return sa.Numeric() if is_wide else self.column_types[cls]

    def check_name(self, name: str) -> None:
        if len(name.encode()) > LONGEST_NAME:
            raise UsageError(f"PostgreSQL would cut the name {name!r} to {LONGEST_NAME} bytes; shorten it")

    def begin(self, connection: Any, *, must_commit: bool) -> None:
        connection.exec_driver_sql("SET LOCAL client_encoding = 'UTF8'")
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")

    def begin_proof(self, connection: Any, commit: str) -> str | None:
        return str(connection.exec_driver_sql("SELECT txid_current()").scalar())

    def prepare(self, connection: Any, proof: str | None) -> None:
        connection.exec_driver_sql("SET CONSTRAINTS ALL IMMEDIATE")

    def has_committed(self, connection: Any, proof: str) -> bool | None:
        for _ in range(100):  # The server may not have seen yet that its client has died.
            status = connection.exec_driver_sql(f"SELECT txid_status({int(proof)})").scalar()
            if status != "in progress":
                return None if status is None else bool(status == "committed")
            time.sleep(0.1)
        return None

    def drop_proof(self, connection: Any, commit: str) -> None:
        pass

    def try_to_drop(self, connection: Any, table: Sql) -> bool:
        """Drop a table without a long wait for its lock, behind which the job's own readers would queue."""
        try:
            with connection.begin_nested():
                connection.exec_driver_sql("SET LOCAL lock_timeout = '200ms'")
                super().try_to_drop(connection, table)
                connection.exec_driver_sql("SET LOCAL lock_timeout TO DEFAULT")
        except sa.exc.DBAPIError as error:
            if _state(error) != _LOCK_NOT_AVAILABLE:
                raise
            return False
        return True

    def written(self, values: Records, found: FieldStats) -> Records:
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
