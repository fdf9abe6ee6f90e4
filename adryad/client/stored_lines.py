"""Temporary storage for dead letters in the script: a nameless database that ends with the process."""

import os
import sqlite3
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache

import xxhash
import zstandard

PIECE_BYTES = 256 << 10


@contextmanager
def as_os_errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise OSError(f"{error}, in the temporary folder; free some room, or set TMPDIR") from None


def temporary_database(table: str) -> sqlite3.Connection:
    database = sqlite3.connect("", autocommit=True, check_same_thread=False)
    database.executescript(f"PRAGMA temp_store = FILE; PRAGMA journal_mode = OFF; CREATE TABLE {table}")
    return database


class _Store:
    def __init__(self) -> None:
        self._database = temporary_database("pieces (id INTEGER PRIMARY KEY, packed BLOB)")
        self._lock = threading.Lock()
        self.unused: deque[list[int]] = deque()  # A finalizer may run while the lock is held.
        weakref.finalize(self, self._database.close).atexit = False  # Jobs may still run at exit.

    def add(self, packed: bytes) -> int:
        with self._lock:
            while self.unused:
                self._database.executemany("DELETE FROM pieces WHERE id = ?", zip(self.unused.pop()))
            return self._database.execute("INSERT INTO pieces (packed) VALUES (?)", [packed]).lastrowid or 0

    def get(self, piece: int) -> bytes:
        with self._lock:
            [(packed,)] = self._database.execute("SELECT packed FROM pieces WHERE id = ?", [piece])
        return zstandard.decompress(packed)


@cache
def _store_of(_process: int) -> _Store:
    return _Store()


class StoredLines:
    """Their room is used again once this object is gone."""

    def __init__(self, lines: Iterable[bytes] = ()) -> None:
        self._pieces: list[int] = []
        self.digest = 0
        with as_os_errors():
            self._store = _store_of(os.getpid())
        weakref.finalize(self, self._store.unused.append, self._pieces)
        piece = bytearray()
        for line in lines:
            piece += line
            if len(piece) >= PIECE_BYTES:
                self.add(zstandard.compress(piece, 1))
                piece.clear()
        if piece:
            self.add(zstandard.compress(piece, 1))

    def __bool__(self) -> bool:
        return bool(self._pieces)

    def add(self, packed: bytes) -> None:
        """Whole lines, compressed."""
        with as_os_errors():
            self._pieces.append(self._store.add(packed))
        self.digest = xxhash.xxh3_64_intdigest(packed, self.digest)

    def pieces(self) -> Iterator[bytes]:
        with as_os_errors():
            yield from map(self._store.get, self._pieces)
