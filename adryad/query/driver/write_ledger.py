"""The write ledger: the writes that earlier runs finished, so that a resumed run applies none twice.

Most writes are simply done again. Two kinds are skipped: an append whose rows are there already, and a write
whose input has since been changed by itself or by a later write of the same run. `resuming.py` decides which.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from adryad.client.checkpoint import CheckpointFolder
from adryad.errors import DataError
from adryad.query.driver.plan_fingerprints import Reader
from adryad.storage.commit import log
from adryad.storage.commit.log import Note

_NAME = re.compile(rf"{log.NAME}\.json")


class Entry(msgspec.Struct):
    """One output of one commit."""

    name: str
    appends: bool
    code: str
    inputs: dict[str, str | None]  # The version of each, where that can be told.
    runs: dict[str, int]  # Its place in the run that made it, and then in those that skipped it.
    steps: dict[str, int]  # How often its jobs used each name, which the checkpoint counts.
    run_number: int = 0  # The checkpoint's.
    was_seen: bool = False  # The script had been given records of this output, so it may have used them.
    rows: int | None = None  # Their digest.
    # Digests that leave out volatile values.
    steady_code: str | None = None
    steady_rows: int | None = None
    stamp: Any = None
    commit: str = ""

    def follows(self, other: Entry) -> bool:
        """Whether it was made with, or after, the other."""
        run, place = next(iter(self.runs.items()))
        return run in other.runs and place >= other.runs[run]


class Ledger:
    """With no folder, it holds only the interrupted commits that this process has finished."""

    def __init__(self, folder: str | None, run: str) -> None:
        self.folder, self.run = folder, run
        self.places = count()
        self.read: set[str] = set()  # The inputs of this run's writes.
        self.seen: set[str] = set()  # The inputs of its other actions,
        self.readers: set[Reader] = set()  # and the readers of those that have yet to be named.
        self._entries: defaultdict[str, list[Entry]] = defaultdict(list)
        self._commits: dict[str, list[Entry]] = {}
        names = [each for each in log.names_in(folder) if _NAME.fullmatch(each)] if folder else []
        self._last = max((int(each[:16], 16) for each in names), default=0)
        for name in names:
            self._take(name.removesuffix(".json"), log.load(f"{folder}/{name}"))

    def name_commit(self, now: int) -> str:
        """Names sort in the order of their commits, whatever the clock does."""
        self._last = max(self._last + 1, now)
        return f"{self._last:016x}{os.urandom(4).hex()}"

    def _take(self, commit: str, note: Note) -> None:
        try:
            entries = self._commits[commit] = msgspec.convert(note.get("entries"), list[Entry])
        except msgspec.ValidationError:
            raise DataError(
                f"{self.folder}/{commit}.json is damaged; check its outputs, and delete it"
            ) from None
        for entry in list(entries):
            entry.commit, run = commit, next(iter(entry.runs))
            if not entry.appends:
                self.forget(each for each in self.of(entry.name) if run not in each.runs)
            self._entries[entry.name].append(entry)

    def add(self, note: Note) -> None:
        if (commit := note["name"]) not in self._commits:
            self._last = max(self._last, int(commit[:16], 16))
            if self.folder:
                log.save(f"{self.folder}/{commit}.json", {"entries": note["entries"]})
            self._take(commit, note)

    def add_interrupted(self, note: Note) -> None:
        """One that this very run began is as good as an earlier run's, since its action failed."""
        for entry in note["entries"]:
            entry["runs"] = {note["name"] if run == self.run else run: x for run, x in entry["runs"].items()}
        self.add(note)

    def _save(self, commit: str) -> None:
        if self.folder and self._commits[commit]:
            log.save(f"{self.folder}/{commit}.json", {"entries": msgspec.to_builtins(self._commits[commit])})
        elif self.folder:
            with suppress(FileNotFoundError):
                os.remove(f"{self.folder}/{commit}.json")

    def forget(self, entries: Iterable[Entry]) -> None:
        for each in list(entries):
            self._entries[each.name].remove(each)
            self._commits[each.commit].remove(each)
            self._save(each.commit)

    def of(self, name: str) -> list[Entry]:
        return self._entries.get(name, [])

    def unclaimed(self, name: str) -> list[Entry]:
        """Those that this run has not come to yet."""
        return [each for each in self.of(name) if self.run not in each.runs]

    def claim(self, entry: Entry, place: int) -> None:
        entry.runs[self.run] = place
        self._save(entry.commit)

    def overtaken(self, entry: Entry, inputs: Iterable[str]) -> set[str]:
        """Those of the inputs that are no longer as the entry found them, by the run's own writes."""
        return {name for name in inputs if any(each.follows(entry) for each in self.of(name))}


_ledgers: WeakKeyDictionary[CheckpointFolder, Ledger] = WeakKeyDictionary()
_without_checkpoint = Ledger(None, os.urandom(8).hex())


def ledger_of(checkpoint: CheckpointFolder | None) -> Ledger:
    if checkpoint is None:
        return _without_checkpoint
    if checkpoint not in _ledgers:
        _ledgers[checkpoint] = Ledger(f"{checkpoint.path}/commits", checkpoint.run)
    return _ledgers[checkpoint]
