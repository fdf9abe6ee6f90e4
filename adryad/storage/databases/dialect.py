"""The base SQL dialect, which does only what is safe on every database."""

import datetime
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, ClassVar
from uuid import UUID

import sqlalchemy as sa

from adryad.records.batches import Records
from adryad.storage.databases.address import Database, TableName
from adryad.storage.databases.limits import Limit, measured
from adryad.storage.databases.values import Column, FieldStats, Instant, Json

Sql = Any  # One of SQLAlchemy's expressions.
_PROOF = "adryad_commit_"


class _AsGiven(sa.types.UserDefinedType[Any]):
    """The type of a parameter that is sent with no cast, so that the database gives it the column's type."""

    cache_ok = True


def bound(value: Any) -> Sql:
    return sa.bindparam("bound", value, _AsGiven(), unique=True)


def quoted(name: str) -> str:
    return sa.quoted_name(name, True)


def located(connection: Any, name: TableName) -> tuple[str | None, str]:
    """A name's schema and table. A dot divides them only after a schema's name."""
    if isinstance(name, tuple):
        return quoted(name[0]), quoted(name[1])
    (schema, _, rest), inspector = name.partition("."), sa.inspect(connection)
    if rest and not inspector.has_table(quoted(name)) and schema in inspector.get_schema_names():
        return quoted(schema), quoted(rest)
    return None, quoted(name)


def description(connection: Any, source: Sql) -> Sequence[Any]:
    nothing: Sql = sa.select(sa.literal_column("*")).select_from(source).where(sa.false())
    with connection.execute(nothing) as result:
        return list(result.cursor.description)


def leaving_strays(read: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Wrap a value's reader, so that a value which it cannot convert is given as it is."""

    def tried(value: Any) -> Any:
        try:
            return None if value is None else read(value)
        except ValueError, TypeError, LookupError, ArithmeticError, AttributeError:
            return value

    return tried


def _proof_table(name: str) -> sa.Table:
    done = sa.Column("done", sa.Integer, primary_key=True, autoincrement=False)
    return sa.Table(name, sa.MetaData(), done)


class Dialect:
    """All that differs between databases. A dialect has no state, and is pickled to workers."""

    undoes_definitions = False  # Whether a rollback takes back CREATE and DROP.
    keeps_inner_order = False  # Whether a subquery's ORDER BY holds for a plain SELECT from it.
    has_nan = sorts_null_first = False
    exports_snapshots = False  # Whether it can always share one, and make no writer of rows wait.
    column_types: ClassVar[Mapping[type, Any]] = {
        bool: sa.Boolean(),
        int: sa.BigInteger(),
        float: sa.Double(),
        str: sa.UnicodeText(),
        bytes: sa.LargeBinary(),
        UUID: sa.Uuid(),
        Json: sa.JSON(none_as_null=True),
        datetime.date: sa.Date(),
        datetime.time: sa.Time(),
        datetime.datetime: sa.DateTime(),
        datetime.timedelta: sa.Interval(),
        Instant: sa.DateTime(timezone=True),
    }

    def table_columns(self, connection: Any, table: Sql) -> list[tuple[str, Column]]:
        return [(each[0], Column()) for each in description(connection, table)]

    def query_columns(self, connection: Any, query: Sql) -> list[tuple[str, Column]]:
        return Dialect.table_columns(self, connection, query.columns().subquery("given"))

    def primary_key(self, connection: Any, table: Sql) -> list[str]:
        return list(sa.inspect(connection).get_pk_constraint(table.name, table.schema)["constrained_columns"])

    def row_address(self, connection: Any, table: Sql, columns: list[str]) -> tuple[str, bool] | None:
        """A hidden column that tells a table's rows apart, and whether reading in its order is free."""
        return None

    def begin_planning(self, connection: Any) -> None:
        """Start the script's transaction."""

    def can_share_snapshot(self, connection: Any) -> bool:
        return self.exports_snapshots

    def export_snapshot(self, connection: Any, database: Database, may_lock: bool) -> Any:
        """A name for the database's present state, which lasts as long as the transaction; or None."""
        return None

    def has_lasted(self, connection: Any, database: Database, snapshot: Any) -> bool:
        return False

    def at_snapshot(self, database: Database, snapshot: Any) -> Database:
        """What a worker connects to."""
        return database

    def begin_reading(self, connection: Any, snapshot: Any) -> bool:
        """Start a worker's transaction. False if the snapshot has ended."""
        return snapshot is None

    def reader(self, column: Column) -> Callable[[Any], Any] | None:
        """What turns the driver's value into the record's, if they differ."""
        return None

    def stored(self, value: Any) -> Any:
        """The driver's value for a record's."""
        return value

    def compares(self, column: Column) -> bool:
        """Whether the database compares values of this type as Python does, NaN and None aside."""
        return False

    def is_stray(self, value: Sql, column: Column) -> Sql:
        """A test of whether a value lacks its column's type, for a column that does not enforce it."""
        return sa.true()

    def computed(self, value: Sql) -> Sql:
        """A column of a view or query, such that all its values compare by one rule."""
        return value

    def as_bound(self, key: Sql) -> Sql:
        """A key in a form that can be sent back, to compare others with."""
        return key

    def by_code_point(self, text: Sql) -> Sql:
        return text

    def position(self, text: Sql, part: Sql) -> Sql:
        """Where `part` starts in the text, from 1; or 0 if it is not there."""
        return sa.func.instr(text, part)

    def sum_in_parts(self, value: Sql, cls: type | None) -> list[tuple[Sql, Any]]:
        """Sums that cannot overflow, each with the factor by which it counts."""
        return [(sa.func.sum(value), 1)]

    def column_type(self, cls: type, found: FieldStats) -> Any:
        if cls is Decimal or (cls is int and found.bits > 63):
            return sa.Numeric(38, found.places)
        return self.column_types[cls]

    def column(self, name: str, cls: type, found: FieldStats) -> Sql:
        return sa.Column(quoted(name), self.column_type(cls, found))

    def limits(self, connection: Any, table: Sql, fields: Mapping[str, FieldStats]) -> dict[str, Limit]:
        """The limits of a table's columns, beyond what their types tell."""
        return {}

    def measured(self, values: Records, found: FieldStats) -> FieldStats:
        """A field's statistics, with those added that `limits` need."""
        return measured(values, found)

    def check_name(self, name: str) -> None:
        """Raises UsageError for a name that the database would change."""

    def begin(self, connection: Any, *, must_commit: bool) -> None:
        """Start the transaction that writes. With `must_commit`, others may commit before it."""

    def begin_proof(self, connection: Any, commit: str) -> str | None:
        """Name a proof of whether this transaction commits: here, a table that it puts a row in."""
        try:
            _proof_table(name := _PROOF + commit).create(connection, checkfirst=True)
        except sa.exc.DBAPIError:  # The right to insert is enough to append.
            if self.undoes_definitions:
                raise
            return None
        return name

    def prepare(self, connection: Any, proof: str | None) -> None:
        """Finish the work after the last row, so that nothing is left for COMMIT to refuse."""
        if proof:
            connection.execute(_proof_table(proof).insert().values(done=1))

    def has_committed(self, connection: Any, proof: str) -> bool | None:
        if not sa.inspect(connection).has_table(proof):
            return False
        # This waits for a transaction whose client has died, but which the server has not ended yet.
        return bool(connection.execute(_proof_table(proof).select().with_for_update()).all())

    def drop_proof(self, connection: Any, commit: str) -> None:
        _proof_table(_PROOF + commit).drop(connection, checkfirst=True)

    def try_to_drop(self, connection: Any, table: Sql) -> bool:
        """Drop a table. False if a reader has it locked."""
        sa.Table(table.name, sa.MetaData(), schema=table.schema).drop(connection)
        return True

    def written(self, values: Records, found: FieldStats) -> Records:
        """A field's values, ready to pack. Raises ValueError for one that the database cannot hold."""
        return values

    def packed(self, rows: Iterable[tuple[Any, ...]]) -> bytes:
        return pickle.dumps(list(rows))

    def insert(self, connection: Any, table: Sql, names: Sequence[str], packs: Iterable[bytes]) -> None:
        for pack in packs:
            rows = [dict(zip(names, row, strict=True)) for row in pickle.loads(pack)]
            connection.execute(table.insert(), rows)


def insertion_target(connection: Any, table: Sql, names: Sequence[str]) -> str:
    preparer = connection.dialect.identifier_preparer
    return f"{preparer.format_table(table)} ({', '.join(map(preparer.quote_identifier, names))})"
