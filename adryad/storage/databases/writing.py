"""Writing a database table. Workers check and pack the rows, and the script loads them in one transaction.

No attempt touches the database, so retries and backups can add nothing, and failures leave nothing.
"""

import datetime
import os
import pickle
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from itertools import groupby, repeat
from operator import itemgetter
from typing import IO, Any, Literal, NamedTuple

import sqlalchemy as sa
import xxhash

from adryad.errors import DataError, OutputExists, UsageError
from adryad.records.batches import Records
from adryad.records.fields import dict_columns
from adryad.runtime.inputs import Inputs
from adryad.storage.databases import contents, values
from adryad.storage.databases.address import Database, TableName
from adryad.storage.databases.dialect import Dialect, Sql, located
from adryad.storage.databases.dialects import dialect_of
from adryad.storage.databases.sqlite import Sqlite
from adryad.storage.databases.values import Column, FieldStats, Instant
from adryad.storage.databases.volatile import is_volatile
from adryad.storage.formats.schemas import Schema, field_of, named_by

MOST_SAMPLES = 8

Fields = dict[str, FieldStats]


class Pack(NamedTuple):
    """A batch of rows, encoded for one dialect, with its fields' statistics."""

    fields: Fields
    rows: bytes
    count_of_rows: int
    digest: int = 0
    field_digests: Mapping[str, int] = {}
    samples: Sequence[dict[str, Any]] = ()


async def pack_rows(
    inputs: Inputs, *, dialect: Dialect, names: tuple[str, ...] | None, measures: bool, digests: bool
) -> AsyncIterator[Records]:
    """The operator that checks and encodes rows. `measures` is for columns that may exist already."""
    schema = Schema(dict.fromkeys(names, field_of(object)), None) if names else None
    async for batch in inputs.batches():
        # A record that lacks a field gets the column's default, whichever records are beside it.
        rows = named_by(schema, batch)
        is_even = set(map(len, rows)) == {len(set().union(*rows))}
        runs = [rows] if is_even else [list(run) for _, run in groupby(rows, dict.keys)]
        yield [_pack(dialect, run, measures, digests) for run in runs]


def _pack(dialect: Dialect, rows: Records, measures: bool, digests: bool) -> Pack:
    fields, columns = {}, []
    first, last = {}, {}
    for name, given in dict_columns(rows).items():
        if not isinstance(name, str) or not name or "\0" in name:
            raise DataError(f"a column cannot be named {name!r}; rename the field with `select`")
        plain, fields[name] = values.surveyed(name, given)
        first[name], last[name] = plain[0], plain[-1]
        try:
            columns.append(dialect.written(plain, fields[name]))
            if measures:
                fields[name] = dialect.measured(plain, fields[name])
        except ValueError as error:
            raise DataError(f"the field {name!r} cannot be written: {error}") from None
    if not fields:
        raise DataError("a record has no fields, so it makes no row; filter such records out")
    pack = Pack(fields, dialect.packed(zip(*columns, strict=True)), len(rows))
    if not digests:
        return pack
    names, ordered = zip(*sorted(zip(fields, columns, strict=True)), strict=True)
    return pack._replace(
        digest=contents.digest(zip(repeat(contents.digest([names])), *ordered, strict=False)),
        field_digests=dict(zip(names, map(contents.digest, ordered), strict=True)),
        samples=[first, last],
    )


def _mark(*names: str) -> str:
    return "adryad" + "".join(f"_{xxhash.xxh3_64_hexdigest(each.encode())}" for each in names)


class Spool:
    """A temporary file of packs.

    All are fetched before the transaction starts, since making a lost one again could mean reading the very
    table that it locks.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.count = file, 0
        self.fields: Fields = {}
        self.rows = self.digest = 0
        self.samples: list[dict[str, Any]] = []
        self._field_digests: Counter[str] = Counter()
        self.is_abandoned = False

    def add(self, packs: Sequence[Pack]) -> None:
        for pack in packs:
            self.fields |= {name: self.fields.get(name, FieldStats()) | x for name, x in pack.fields.items()}
            pickle.dump((tuple(pack.fields), pack.rows), self.file)
            self.rows, self.digest = self.rows + pack.count_of_rows, (self.digest + pack.digest) % 2**64
            self._field_digests.update(pack.field_digests)
            self.samples[MOST_SAMPLES - 2 :] = pack.samples
        self.count += len(packs)

    def steady_digest(self) -> int | None:
        """A hash of the rows without their volatile fields. None unless the others tell rows apart."""
        steady = [name for name in self.fields if not all(is_volatile(x.get(name)) for x in self.samples)]
        if len({ascii([row.get(name) for name in steady]) for row in self.samples}) < 2:
            return None
        return contents.digest((name, self._field_digests[name] % 2**64) for name in steady)

    def __iter__(self) -> Iterator[tuple[tuple[str, ...], bytes]]:
        self.file.seek(0)
        for _ in range(self.count):
            yield pickle.load(self.file)
            if self.is_abandoned:
                raise CancelledError


@dataclass(frozen=True)
class Target:
    """A table to write, and what to do if it exists."""

    database: Database
    name: TableName
    if_exists: Literal["fail", "append", "overwrite"]
    declared: Mapping[str, type]
    # A checkpoint and its run, which a new table's one constraint is named after. With that, the same
    # command can resume past a table that it has written already.
    maker: tuple[str, str] | None = None
    after_load: Callable[[Any], None] = lambda connection: None

    def _connected(self) -> Any:
        return self.database.connected(f"write {self.name!r} in", writes=True)

    def _find(self, connection: Any) -> tuple[Sql, bool]:
        """The table, and whether it exists."""
        schema, name = located(connection, self.name)
        dialect_of(connection).check_name(name)
        exists = sa.inspect(connection).has_table(name, schema)
        if exists and self.if_exists == "fail" and not self._is_from_earlier_run(connection, schema, name):
            raise OutputExists(
                f"the table {self.name!r} exists in {self.database}; pass append=True or overwrite=True"
            )
        return sa.table(name, schema=schema), exists

    def _is_from_earlier_run(self, connection: Any, schema: str | None, name: str) -> bool:
        if not (self.maker and dialect_of(connection).undoes_definitions):
            return False
        marks = [each["name"] or "" for each in sa.inspect(connection).get_check_constraints(name, schema)]
        return any(each.startswith(_mark(self.maker[0])) and each != _mark(*self.maker) for each in marks)

    def check(self) -> Dialect:
        """Check, before any work is done, that the table may be written. This changes nothing."""
        if (file := self.database.file) and not os.path.exists(file):
            if not os.path.isdir(os.path.dirname(file)):
                raise UsageError(f"there is no folder for the SQLite file {file}; make it first")
            return Sqlite()
        with self._connected() as connection:
            self._find(connection)
            return dialect_of(connection)

    def _new_types(self, fields: Fields) -> dict[str, type]:
        if not (self.declared or fields):
            raise DataError(f"there are no records to tell the columns of {self.name!r}; give `schema=`")
        types = dict(self.declared or {name: values.type_for(name, each) for name, each in fields.items()})
        for name, found in fields.items():
            if types[name] is datetime.datetime and found.types == {Instant}:
                types[name] = Instant
            values.check_fits(name, found, Column(types[name]))
        return types

    def _defined(self, table: Sql, dialect: Dialect, fields: Fields) -> Sql:
        columns: list[Sql] = []
        for name, cls in self._new_types(fields).items():
            dialect.check_name(name)
            columns.append(dialect.column(name, cls, fields.get(name, FieldStats())))
        if self.maker and dialect.undoes_definitions:
            columns.append(sa.CheckConstraint("1 = 1", _mark(*self.maker)))
        return sa.Table(table.name, sa.MetaData(), *columns, schema=table.schema)

    def _existing(self, connection: Any, table: Sql, dialect: Dialect, fields: Fields) -> Sql:
        columns = dict(dialect.table_columns(connection, table))
        narrow = dialect.limits(connection, table, fields)
        for name, found in fields.items():
            if name not in columns:
                raise DataError(
                    f"the table {self.name!r} has no column {name!r}, only {[*columns]!r:.300}; "
                    "drop or rename the field with `select`"
                )
            values.check_fits(name, found, columns[name])
            if name in narrow:
                narrow[name].check(name, found)
        if type(dialect) is not Dialect:
            return table
        return sa.Table(table.name, sa.MetaData(), schema=table.schema, autoload_with=connection)

    def made_ready(self, connection: Any, fields: Fields, wait: Callable[[], None]) -> tuple[Sql, bool]:
        """The table to insert in, and whether it is new."""
        dialect, (table, exists) = dialect_of(connection), self._find(connection)
        if exists and self.if_exists != "append" and dialect.undoes_definitions:
            while not dialect.try_to_drop(connection, table):
                wait()
            exists = False
        if exists:
            return self._existing(connection, table, dialect, fields), False
        (table := self._defined(table, dialect, fields)).create(connection)
        return table, True

    def load(self, connection: Any, table: Sql, spool: Spool) -> None:
        dialect = dialect_of(connection)
        if self.if_exists == "overwrite" and not dialect.undoes_definitions:
            connection.execute(table.delete())
        for names, run in groupby(spool, itemgetter(0)):
            dialect.insert(connection, table, names, map(itemgetter(1), run))
