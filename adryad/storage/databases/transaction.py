"""The transaction that holds all of one action's writes to a database."""

import os
import pickle
import shutil
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import sqlalchemy as sa
import xxhash

from adryad.errors import UsageError
from adryad.storage.commit.log import Note
from adryad.storage.databases import snapshots
from adryad.storage.databases.address import LOCK_SECONDS, Database
from adryad.storage.databases.dialect import Sql, quoted
from adryad.storage.databases.dialects import dialect_of
from adryad.storage.databases.values import FieldStats
from adryad.storage.databases.writing import Spool, Target

POLL_SECONDS = 0.05


class Transaction:
    """A participant in the commit protocol. Given a `commit`'s name, it leaves proof of its outcome."""

    def __init__(self, database: Database, loads: Sequence[tuple[Target, Spool]], commit: str | None) -> None:
        self._database, self._loads, self._commit = database, list(loads), commit
        self._stack = ExitStack()
        self._connection: Any = None
        self._tables: list[Sql] = []
        self._proof: str | None = None
        self._made: list[list[str | None]] = []  # Tables that a rollback does not take back.
        self._stored: str | None = None
        self._is_new_file = False
        self._has_committed = False

    @classmethod
    def resumed(cls, database: Database, note: Note, commit: str, folder: str) -> Transaction:
        made = cls(database, [], commit)
        made._proof, made._made, made._stored = note["proof"], note["made"], folder
        return made

    def note(self) -> Note:
        return {
            "kind": "database",
            "name": snapshots.identity(self._database),
            "file": self._database.file,
            "proof": self._proof,
            "made": list(self._made),
        }

    def _connected(self) -> Any:
        names = " and ".join(repr(target.name) for target, _ in self._loads)
        return self._database.connected(f"write {names} in" if names else "write in", writes=True)

    @contextmanager
    def _going_on(self) -> Iterator[None]:
        """A block in which an error ends the transaction, and is translated by its connection."""
        with self._stack:
            yield
            kept = self._stack.pop_all()
        self._stack = kept

    def _wait(self, since: float) -> None:
        if any(spool.is_abandoned for _, spool in self._loads):
            raise CancelledError
        streams = any(each.streams for each in snapshots.holders(self._database))
        if streams and time.monotonic() - since > LOCK_SECONDS:
            raise UsageError(
                f"the script is still iterating over a table of {self._database} that it would replace; "
                "end the loop first, or `collect` the rows"
            )
        time.sleep(POLL_SECONDS)

    def begin(self) -> None:
        since, file = time.monotonic(), self._database.file
        with self._going_on():
            if self._stored:
                self._loads = self._read_back(self._stored)
            self._stack.enter_context(snapshots.writing(self._database))
            while file and snapshots.holders(self._database):
                self._wait(since)
            self._is_new_file = bool(file and not os.path.exists(file))
            connection = self._connection = self._stack.enter_context(self._connected())
            (dialect := dialect_of(connection)).begin(connection, must_commit=bool(self._commit))
            snapshots.holders(self._database)  # Those that need it no more give way.
            for target, spool in self._loads:
                table, is_new = target.made_ready(connection, spool.fields, lambda: self._wait(since))
                self._tables.append(table)
                if is_new and not dialect.undoes_definitions:
                    self._made.append([table.schema, table.name])
            if self._commit:
                self._proof = dialect.begin_proof(connection, self._commit)
            if not dialect.undoes_definitions:
                connection.commit()

    def prepare(self) -> None:
        with self._going_on():
            dialect = dialect_of(self._connection)
            for (target, spool), table in zip(self._loads, self._tables, strict=True):
                target.load(self._connection, table, spool)
            dialect.prepare(self._connection, self._proof)
            for target, _ in self._loads:
                target.after_load(self._connection)

    def _path(self, folder: str) -> str:
        return f"{folder}/{xxhash.xxh3_64_hexdigest(os.fsencode(snapshots.identity(self._database)))}"

    def keep_for_later(self, folder: str) -> None:
        plain = []
        for place, (target, spool) in enumerate(self._loads):
            spool.file.seek(0)
            with open(f"{self._path(folder)}-{place}", "wb") as file:
                shutil.copyfileobj(spool.file, file)
            fields = {name: vars(found) for name, found in spool.fields.items()}
            plain.append((target.name, target.if_exists, target.declared, target.maker, fields, spool.count))
        with open(self._path(folder), "wb") as file:
            pickle.dump(plain, file)

    def _read_back(self, folder: str) -> list[tuple[Target, Spool]]:
        with open(self._path(folder), "rb") as file:
            plain = pickle.load(file)
        loads = []
        for place, (name, if_exists, declared, maker, fields, count) in enumerate(plain):
            spool = Spool(self._stack.enter_context(open(f"{self._path(folder)}-{place}", "rb")))  # noqa: SIM115
            spool.fields, spool.count = {name: FieldStats(**each) for name, each in fields.items()}, count
            # Where CREATE cannot be rolled back, the new table is there already.
            how: Any = "overwrite" if if_exists == "fail" and self._made else if_exists
            loads.append((Target(self._database, name, how, declared, maker), spool))
        return loads

    def publish(self) -> None:
        with self._stack:
            self._connection.commit()
            self._has_committed = True

    def is_published(self) -> bool:
        if self._has_committed or ((file := self._database.file) and not os.path.exists(file)):
            return self._has_committed
        with self._connected() as connection:
            found = dialect_of(connection).has_committed(connection, self._proof) if self._proof else None
        if found is None:
            raise UsageError(f"{self._database} cannot tell whether it has committed the rows")
        return found

    def retract(self) -> bool:
        return False

    def tidy(self) -> None:
        if self._commit and not ((file := self._database.file) and not os.path.exists(file)):
            with self._connected() as connection:
                dialect_of(connection).drop_proof(connection, self._commit)
                connection.commit()

    def leave(self) -> None:
        with suppress(Exception):
            self._stack.close()

    def discard(self) -> None:
        self.leave()
        for schema, name in self._made:
            with self._connected() as connection:
                table = sa.Table(quoted(name or ""), sa.MetaData(), schema=schema and quoted(schema))
                if not connection.execute(
                    sa.select(sa.literal_column("1")).select_from(table).limit(1)
                ).all():
                    table.drop(connection)
                    connection.commit()
        if not (file := self._database.file):
            self.tidy()
        elif self._is_new_file and not os.path.getsize(file):
            os.remove(file)
