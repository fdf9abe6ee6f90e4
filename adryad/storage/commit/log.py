"""The commit log: the script's record of a commit under way, from which a later run can finish it.

It names outputs, and holds no password.
"""

import fcntl
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from adryad import platform
from adryad.errors import DataError

VERSION = 1
NAME = "[0-9a-f]{24}"  # Of a commit.
_NOTE = "commit.json"

Note = dict[str, Any]


def save(path: str, note: Note) -> None:
    with open(f"{path}.new", "w") as file:
        json.dump(note | {"version": VERSION}, file)
        file.flush()
        platform.sync(file.fileno())
    os.rename(f"{path}.new", path)


def load(path: str) -> Note:
    """Reads a note. A damaged one is an error, since a write might otherwise be applied twice."""
    try:
        with open(path, "rb") as file:
            note: Note = json.load(file)
        version = note["version"]
    except ValueError, KeyError, TypeError:
        raise DataError(f"{path} is damaged; check the outputs that it names, and delete it") from None
    if version != VERSION:
        raise DataError(f"{path} is in version {version} of adryad's format; upgrade adryad")
    return note


class CommitLog:
    """A folder that is locked for as long as its process lives."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.note: Note = {}
        self._lock = os.open(path, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(self._lock)
            raise

    @classmethod
    def start(cls, parent: str, name: str) -> CommitLog:
        os.makedirs(parent, 0o700, exist_ok=True)
        while True:
            with suppress(BlockingIOError, FileNotFoundError):  # Another run may take it for a dead one's.
                os.makedirs(path := f"{parent}/{name}", 0o700, exist_ok=True)
                log = cls(path)
                if os.path.isdir(path):
                    return log
                log.close()

    def save(self, **changes: Any) -> None:
        self.note |= changes
        save(f"{self.path}/{_NOTE}", self.note)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            os.remove(f"{self.path}/{_NOTE}")
        shutil.rmtree(self.path, ignore_errors=True)

    def close(self) -> None:
        os.close(self._lock)


def interrupted(parent: str) -> Iterator[CommitLog]:
    """The logs that no living process is working on. Each is locked until the next is asked for."""
    for name in filter(re.compile(NAME).fullmatch, names_in(parent)):
        try:
            log = CommitLog(f"{parent}/{name}")
        except OSError:
            continue
        try:
            if os.path.exists(path := f"{log.path}/{_NOTE}"):
                log.note = load(path)
                yield log
            else:
                log.remove()
        finally:
            log.close()


def names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []
