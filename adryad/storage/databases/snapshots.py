"""Database snapshots: all the vertices of an action read one state, which the script's transaction holds.

A database that cannot share its state is read in one piece.
"""

import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakSet

import xxhash

from adryad.errors import DataError
from adryad.storage.databases.address import Database

_PASSWORD = re.compile(r"(?i)\w*(pass|pwd|secret|token)\w*=[^&;]*")


@dataclass(frozen=True)
class Snapshot:
    name: Any  # As its dialect knows it.
    # Persisted records may be made again after the action. The manager then compares them with the first.
    may_lapse: bool = False


class _Held(NamedTuple):
    database: Database
    connection: Any
    closing: ExitStack


def identity(database: Database) -> str:
    """A name that two URLs share if one connection serves both. It holds no password."""
    if database.file:
        return os.path.realpath(database.file)
    url = database._url
    options = _PASSWORD.sub("", "&".join(f"{name}={each}" for name, each in sorted(url.query.items())))
    return f"{database} {xxhash.xxh3_64_hexdigest(ascii((url.username, options)).encode())}"


def lapsed(database: Database) -> DataError:
    return DataError(
        f"the snapshot of {database} that the job was reading has ended, so its rows might not agree; "
        "run it again"
    )


class Snapshots:
    """The snapshots that one action holds, if it `shares` any. With `may_lock`, one may make writers wait."""

    def __init__(self, *, shares: bool = True, may_lock: bool = False, streams: bool = False) -> None:
        self.shares, self.may_lock, self.streams = shares, may_lock, streams
        self.keeps = False  # Whether the job that is being planned will outlive the action.
        self.is_needed: Callable[[], bool] = lambda: True
        self._held: dict[str, _Held] = {}
        self._names: dict[str, Any] = {}

    @contextmanager
    def connected(self, database: Database) -> Iterator[Any]:
        """A connection for planning. It is the snapshot's own, so that it locks the tables that it sees."""
        key = identity(database)
        held = self._held.pop(key, None)
        with held.closing if held else ExitStack() as stack:
            connection = held.connection if held else _open(stack, database)
            yield connection
            if self.shares and (key in self._names or _dialect_of(connection).exports_snapshots):
                with _lock:
                    _holders.add(self)
                self._held[key] = _Held(database, connection, stack.pop_all())

    def of(self, database: Database) -> Snapshot | None:
        if self.shares and (key := identity(database)) not in self._names:
            with self.connected(database) as connection:
                may_lock = self.may_lock and not _writers[key]
                if name := _dialect_of(connection).export_snapshot(connection, database, may_lock):
                    self._names[key] = name
        return self.taken(database)

    def taken(self, database: Database) -> Snapshot | None:
        name = self._names.get(identity(database))
        return Snapshot(name, self.keeps) if name else None

    def check(self) -> None:
        """Raises DataError unless every snapshot has lasted until now."""
        for key, name in self._names.items():
            database, connection, _ = self._held[key]
            if not _dialect_of(connection).has_lasted(connection, database, name):
                raise lapsed(database)

    def close(self) -> None:
        self.shares = False
        self._names.clear()
        while self._held:
            with suppress(Exception):  # It has only read.
                self._held.popitem()[1].closing.close()


def _dialect_of(connection: Any) -> Any:
    from adryad.storage.databases.dialects import dialect_of  # It needs the extra `sql`.

    return dialect_of(connection)


def _open(stack: ExitStack, database: Database) -> Any:
    connection = stack.enter_context(database.connected("read"))
    _dialect_of(connection).begin_planning(connection)
    return connection


current: ContextVar[Snapshots | None] = ContextVar("snapshots", default=None)


def connected(database: Database) -> Any:
    """A connection for planning, within the current action's snapshot if there is one."""
    return (current.get() or Snapshots(shares=False)).connected(database)


# This process's own readers and writers of each database, which must not wait for each other in a circle.
_holders: WeakSet[Snapshots] = WeakSet()
_writers: Counter[str] = Counter()
_lock = threading.Lock()


@contextmanager
def writing(database: Database) -> Iterator[None]:
    with _lock:
        _writers[key := identity(database)] += 1
    try:
        yield
    finally:
        with _lock:
            _writers[key] -= 1


def holders(database: Database) -> list[Snapshots]:
    """This process's snapshots of a database that are still needed. The others are closed."""
    with _lock:
        found = [each for each in _holders if identity(database) in each._held]
    for each in found:
        if not each.is_needed():
            each.close()
    return [each for each in found if each.shares]
