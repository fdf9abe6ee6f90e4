"""The manager's journal on disk: a signature and version, then each entry after its length and checksum.

Whatever may hold a secret is left out: code, arguments, records, and the text of errors.
"""

import fcntl
import os
import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Union

import msgspec
import xxhash
from msgspec.structs import replace

from adryad import platform
from adryad.errors import UsageError
from adryad.graph.layout import Layout
from adryad.manager.model.entries import Accepted, Archived, Concluded, Entry, Forgotten, Present, Won
from adryad.wire.messages import DeadLetters, Ended, Failure, Part, Stats

VERSION = 2
SIGNATURE = b"adryad journal\n"
SLACK_BYTES = 1 << 20  # It is rewritten at twice what it has to hold, plus this.
_UNHEARD = "the manager restarted before the script had heard why; run it again"
_RECORD = struct.Struct("<QQ")
_decoder: msgspec.msgpack.Decoder[Entry] = msgspec.msgpack.Decoder(Union[*Entry.__subclasses__()])


def _without_secrets(entry: Entry) -> Entry:
    match entry:
        case Accepted(submit=submit, weight=None):
            layout = Layout.decode(submit.layout)
            for task in layout.all_tasks():
                task.argument = b""
            bare = replace(submit, layout=layout.encode(), code=b"", archive=b"")
            return replace(entry, submit=bare, weight=len(submit.layout) + len(submit.code))
        case Won() if any(each.dead_letters for each in entry.members):
            members = [
                replace(each, dead_letters=list(map(_only_counted, each.dead_letters)))
                for each in entry.members
            ]
            return replace(entry, members=members)
        case Concluded(outcome=Ended(failure=Failure() as failure)):
            unheard = Failure(failure.kind, failure.step, _UNHEARD, host=failure.host)
            return replace(entry, outcome=replace(entry.outcome, failure=unheard))
    return entry


def _only_counted(letters: DeadLetters) -> DeadLetters:
    return replace(letters, last="", lines=letters.lines if isinstance(letters.lines, Part) else b"")


def _from_version_1(entries: Iterable[Entry]) -> Iterator[Entry]:
    """It held each job's code, and its modules in an entry of their own."""
    archives: dict[str, bytes] = {}
    for entry in entries:
        if isinstance(entry, Archived):
            archives[entry.modules] = entry.archive
            continue
        if isinstance(entry, Accepted):
            entry.submit.archive = archives.get(entry.submit.modules, b"")
        yield entry


def encode(entry: Entry) -> bytes:
    entry = _without_secrets(entry)
    try:
        body = msgspec.msgpack.encode(entry)
    except OverflowError:  # Only a job's figures are sums. The manager works them out again.
        assert isinstance(entry, Concluded)
        body = msgspec.msgpack.encode(replace(entry, outcome=replace(entry.outcome, stats=Stats())))
    return _RECORD.pack(len(body), xxhash.xxh3_64_intdigest(body)) + body


def decode(data: bytes) -> Iterator[Entry]:
    """Up to the first record that is torn or damaged. Any start of a journal is a state that once held."""
    view, start = memoryview(data), 0
    while start + _RECORD.size <= len(view):
        size, checksum = _RECORD.unpack_from(view, start)
        body = view[start + _RECORD.size :][:size]
        if not size or len(body) < size or xxhash.xxh3_64_intdigest(body) != checksum:
            return
        yield _decoder.decode(body)
        start += _RECORD.size + size


def compacted(entries: Iterable[Entry]) -> list[Entry]:
    """Without forgotten jobs, and daemons that have left."""
    entries = list(entries)
    forgotten_at = {each.job: place for place, each in enumerate(entries) if isinstance(each, Forgotten)}
    daemons = {each.daemon: each for each in entries if isinstance(each, Present)}
    of_jobs = [
        each
        for place, each in enumerate(entries)
        if not isinstance(each, Present) and place > forgotten_at.get(each.job, -1)
    ]
    return [*(each for each in daemons.values() if each.present), *of_jobs]


class Journal:
    def __init__(self, folder: str) -> None:
        self._folder, self._path = folder, os.path.join(folder, "journal")
        try:
            os.makedirs(folder, 0o700, exist_ok=True)
            self._lock = os.open(folder, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._recovered = self._rewrite()
        except BlockingIOError:
            raise UsageError(
                f"another manager is using {folder}; stop it, or choose another --state"
            ) from None
        except OSError as error:
            raise UsageError(
                f"cannot keep state in {folder}: {error.strerror}; choose another --state"
            ) from None

    def take_recovered(self) -> list[Entry]:
        entries, self._recovered = self._recovered, []
        return entries

    def _read(self) -> Iterator[Entry]:
        if not os.path.exists(self._path):
            return iter(())
        with open(self._path, "rb") as file:
            signature, version = file.read(len(SIGNATURE)), file.readline(16).strip()
            if signature != SIGNATURE:
                raise UsageError(f"{self._path} is not a manager's journal; choose another --state")
            if version == b"1":
                return _from_version_1(decode(file.read()))
            if version != b"%d" % VERSION:
                shown = version.decode(errors="replace")
                raise UsageError(f"{self._path} is a journal of version {shown}; upgrade adryad to use it")
            return decode(file.read())

    def _rewrite(self) -> list[Entry]:
        entries = compacted(self._read())
        self._bytes: Counter[int] = Counter()  # For each job.
        with suppress(FileNotFoundError), open(f"{self._path}.new", "rb") as left:
            if not SIGNATURE.startswith(left.read(len(SIGNATURE)).rstrip(b"\0")):
                raise UsageError(f"{self._path}.new is not a manager's journal; choose another --state")
        descriptor = os.open(f"{self._path}.new", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        self._file = open(descriptor, "wb")  # noqa: SIM115
        self._size = self._live = self._file.write(SIGNATURE + b"%d\n" % VERSION)
        self._write(entries)
        self._live = self._size
        self._unsynced = True
        self.sync()
        os.rename(f"{self._path}.new", self._path)
        platform.sync(self._lock)
        return entries

    def _write(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            size = self._file.write(encode(entry))
            self._size += size
            if isinstance(entry, Forgotten):
                self._live -= self._bytes.pop(entry.job, 0)
            elif not isinstance(entry, Present):
                self._bytes[entry.job] += size
                self._live += size
        self._file.flush()

    def append(self, entries: Iterable[Entry]) -> None:
        self._write(entries)
        self._unsynced = True
        if self._size > 2 * self._live + SLACK_BYTES:
            self._file.close()
            self._rewrite()

    def sync(self) -> None:
        """A power cut loses what came since, which costs only the work that it records."""
        if self._unsynced:
            platform.sync_data(self._file.fileno())
            self._unsynced = False
