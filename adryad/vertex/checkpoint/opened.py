"""The files that user code reads by itself, such as word lists. A change to one outdates what read it."""

import os
import sys
from itertools import islice
from typing import Any

from adryad.records.functions import is_user_file

MOST_REMEMBERED = 64  # A function may keep what it read in an earlier vertex, so the first few always count.
_NOT_DATA = (".py", ".pyc", ".so", ".pth")

Stamps = dict[str, tuple[int, int, int] | None]

_earliest: Stamps = {}
_in_attempt: Stamps = {}
_ignored: tuple[str, ...] = ()
_known: set[str] = set()


def stamp(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    reads = event == "sqlite3.connect" or (event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR))
    if reads and isinstance(arguments[0], (str, bytes, os.PathLike)):
        path = os.path.abspath(os.fsdecode(arguments[0]))
        if (
            not (
                path in _in_attempt or path in _known or path.startswith(_ignored) or path.endswith(_NOT_DATA)
            )
            and is_user_file.__wrapped__(path)
            and not os.path.isdir(path)
        ):
            _in_attempt[path] = stamp(path)
            if len(_earliest) < MOST_REMEMBERED:
                _earliest.setdefault(path, _in_attempt[path])


def watch(folders: list[str], known: set[str]) -> None:
    """For a new attempt. `folders` are adryad's own, and `known` are files that its readers answer for."""
    global _ignored, _known
    if not _ignored:
        sys.addaudithook(_audit)
    _ignored, _known = ("/proc/", "/sys/", "/dev/", "/etc/", *(f"{each}/" for each in folders)), known
    _in_attempt.clear()


def so_far() -> Stamps:
    return _earliest | _in_attempt


def count() -> int:
    return len(_in_attempt)


def since(count: int | None) -> Stamps:
    """Those opened since `count` was asked; or all."""
    return (
        so_far() if count is None else dict(islice(reversed(_in_attempt.items()), len(_in_attempt) - count))
    )


def first_changed(stamps: dict[str, Any]) -> str | None:
    return next((path for path, then in stamps.items() if stamp(path) != (then and tuple(then))), None)
