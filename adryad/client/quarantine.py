"""Writes quarantine files: the dead letters of this process's jobs, once for each step."""

import json
import os
import re
import shutil
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress

from adryad.client.stored_lines import StoredLines, as_os_errors, temporary_database
from adryad.errors import OutputExists, UsageError

_FIELDS = {"record", "step", "error", "source"}
_held: defaultdict[str, dict[str, list[StoredLines]]] = defaultdict(dict)  # By path and step.
_turn = threading.Lock()
os.register_at_fork(after_in_child=_held.clear)  # A database cannot be shared with a child.


def check(path: str) -> None:
    """Before any work: the file can be written, and is nobody else's."""
    from adryad.storage.manifest import write_stamp

    if os.path.exists(path) and not os.path.isfile(path):
        raise UsageError(f"cannot write failed records to {path}: it is not a regular file; choose another")
    if write_stamp(os.path.dirname(path)) is not None:
        raise UsageError(f"{path} is inside a job's output, which is replaced whole; choose a file beside it")
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "a+b") as file:
            file.seek(0)
            first = file.readline()
        ours = not first or json.loads(first).keys() == _FIELDS
    except OSError as error:
        raise UsageError(
            f"cannot write failed records to {path}: {error.strerror}; choose another file"
        ) from None
    except ValueError, AttributeError:
        ours = False
    if not ours:
        raise OutputExists(f"{path} exists, and is not a quarantine file; choose another name or remove it")


def write(path: str, steps: Mapping[str, list[StoredLines]]) -> None:
    """Add a job's records, by step, to those of this process's earlier jobs."""
    with _turn:
        check(path)  # The script may have put something there since.
        held = _held[path]
        for step, piles in steps.items():
            held[step] = piles + _not_among(piles, held.get(step, []))
        _replace(os.path.realpath(path), [pile for piles in held.values() for pile in piles])


def _lines(piles: Iterable[StoredLines]) -> Iterator[bytes]:
    return (line for pile in piles for piece in pile.pieces() for line in piece.splitlines(keepends=True))


def _identity(line: bytes) -> int:
    entry = json.loads(line)
    return hash(re.sub(r" at 0x[0-9a-f]+", "", repr((entry["record"], entry["source"]))))


def _not_among(latest: list[StoredLines], earlier: list[StoredLines]) -> list[StoredLines]:
    """A `show` after a `write_jsonl` meets only some of the failed records, and must not drop the rest."""
    if not earlier or [each.digest for each in earlier] == [each.digest for each in latest]:
        return []
    table = "unmatched (identity INTEGER PRIMARY KEY, count INTEGER)"
    with as_os_errors(), closing(temporary_database(table)) as database:
        database.execute("BEGIN")
        count = "INSERT INTO unmatched VALUES (?, 1) ON CONFLICT (identity) DO UPDATE SET count = count + 1"
        database.executemany(count, zip(map(_identity, _lines(latest))))
        match = "UPDATE unmatched SET count = count - 1 WHERE identity = ? AND count > 0"
        others = StoredLines(
            line for line in _lines(earlier) if not database.execute(match, [_identity(line)]).rowcount
        )
    return [others] if others else []


def _replace(path: str, piles: list[StoredLines]) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=os.path.dirname(path), prefix=".")
    try:
        with open(descriptor, "wb") as file, open(path, "ab"):
            file.writelines(piece for pile in piles for piece in pile.pieces())
        shutil.copymode(path, draft)
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.remove(draft)
