"""The script's side of `--checkpoint`: owns the folder, and labels work as an earlier run did."""

import fcntl
import json
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import xxhash

from adryad import platform
from adryad.checkpoint.folder import MANIFEST, REUSING, VERSION, Checkpoint, without_places
from adryad.errors import UsageError
from adryad.settings import CHECKPOINT_SCRATCH, Settings

_SUCCESSES = "successes"
_OWN_FILES = {MANIFEST, f"{MANIFEST}.new", CHECKPOINT_SCRATCH, "vertices", "calls", "commits", _SUCCESSES}
_open: dict[str, CheckpointFolder] = {}


def use(path: str) -> CheckpointFolder:
    """A process's clusters share one. Each must `give_up` its use."""
    folder = _open[path] = _open.get(path) or CheckpointFolder(path)
    folder.users += 1
    return folder


class CheckpointFolder:
    def __init__(self, path: str) -> None:
        self.path, self.run = path, os.urandom(8).hex()
        self.users = 0
        self.uses: Counter[str] = Counter()  # Of each name of a stage or a function.
        try:
            os.makedirs(path, 0o700, exist_ok=True)
            self._lock = os.open(path, os.O_RDONLY)
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._manifest = self._read()
                os.fchmod(self._lock, 0o700)  # It holds records, and pickles that workers will load.
                self._write()
            except BaseException:
                os.close(self._lock)
                raise
        except BlockingIOError:
            raise UsageError(
                f"another run is using the checkpoint {path}; wait for it, or choose another folder"
            ) from None
        except OSError as error:
            raise UsageError(
                f"cannot keep a checkpoint in {path}: {error.strerror}; choose another folder"
            ) from None
        self.name: str = self._manifest["name"]
        self._successes = self._read_successes()
        self.number = max([time.time_ns(), *(number + 1 for number, _ in self._successes)])
        self._has_failed = self._has_said_reusing = False
        self._earlier_error = getattr(sys, "last_exc", None)  # Such as a notebook's.

    def _read_successes(self) -> list[tuple[int, str]]:
        with suppress(OSError), open(f"{self.path}/{_SUCCESSES}", errors="replace") as file:
            return [
                (int(number), date) for number, date in re.findall(r"(?m)^(\d{1,20}) (.+)\n", file.read())
            ]
        return []

    def _read(self) -> dict[str, Any]:
        manifest: Any = None
        with suppress(FileNotFoundError, ValueError), open(f"{self.path}/{MANIFEST}", "rb") as file:
            manifest = json.load(file)
        if self._is_users(manifest):
            raise UsageError(
                f"{self.path} holds other files, and is not a checkpoint; choose a new or empty folder"
            )
        match manifest:
            case {"version": int(version)} if version > VERSION:
                raise UsageError(
                    f"{self.path} is a checkpoint of version {version}; "
                    "upgrade adryad, or choose another folder"
                )
            case {
                "version": 1,
                "name": str(name),
                "planned_for": {"workers": int(workers), "memory": int(memory)},
            } if min(workers, memory) > 0:
                planned_for = {"workers": workers, "memory": memory}
                return {"version": VERSION, "name": name, "planned_for": planned_for}
            case {"version": 1, "name": str(name)}:
                return {"version": VERSION, "name": name}
        return {"version": VERSION, "name": os.urandom(8).hex()}  # Each entry can be checked without the old.

    def _is_users(self, manifest: Any) -> bool:
        """Other programs write a `checkpoint.json` too. A damaged one of ours has entries beside it."""
        match manifest:
            case {"version": int(version)} if version > VERSION:
                return False
            case {"version": 1, "name": str(name)} if re.fullmatch("[0-9a-f]{16}", name):
                return False
        names = set(os.listdir(self.path))
        is_filled = MANIFEST in names and os.path.getsize(f"{self.path}/{MANIFEST}") > 0
        return bool(names - _OWN_FILES) or (is_filled and not names & {"vertices", "calls"})

    def _write(self) -> None:
        with open(f"{self.path}/{MANIFEST}.new", "w") as file:
            json.dump(self._manifest, file)
            file.flush()
            platform.sync(file.fileno())
        os.rename(f"{self.path}/{MANIFEST}.new", f"{self.path}/{MANIFEST}")

    def as_first_planned(self, settings: Settings) -> Settings:
        """Partitions follow from workers and memory, and work is found again only in the same ones."""
        if "planned_for" not in self._manifest:
            self._manifest["planned_for"] = {"workers": settings.workers, "memory": settings.memory}
            self._write()
        return replace(settings, **self._manifest["planned_for"])

    def _labels(self, kind: str, names: Iterable[str]) -> list[str]:
        """Each action computes afresh, so the nth use of a name matches only the nth of an earlier run."""
        labels = []
        for name in names:
            bare = kind + without_places(name)
            self.uses[bare] += 1
            labels.append(f"{xxhash.xxh3_64_hexdigest(ascii(bare).encode())}-{self.uses[bare]}")
        return labels

    def for_job(self, stages: Iterable[str], functions: Iterable[str]) -> Checkpoint:
        labels = self._labels("stage ", stages), self._labels("function ", functions)
        return Checkpoint(self.path, *labels, self.name, self.number, self._successes)

    def has_succeeded_since(self, number: int) -> bool:
        """Whether the run of this number succeeded, or a later one."""
        return any(each >= number for each, _ in self._successes)

    def has_said(self, notice: str) -> bool:
        """Each job that reuses a finished run's work tells of it, and the user is told once."""
        if not notice.startswith(REUSING):
            return False
        said, self._has_said_reusing = self._has_said_reusing, True
        return said

    def note_outcome(self, error: BaseException | None) -> None:
        self._has_failed |= error is not None and not (isinstance(error, SystemExit) and not error.code)

    def give_up(self) -> None:
        self.users -= 1
        self.note_outcome(sys.exception())
        if (uncaught := getattr(sys, "last_exc", None)) is not self._earlier_error:
            self.note_outcome(uncaught)
        if not self.users:
            if self.uses and not self._has_failed:
                with suppress(OSError), open(f"{self.path}/{_SUCCESSES}", "a") as file:
                    file.write(f"{self.number} {time.strftime('%Y-%m-%d at %H:%M %Z')}\n")
            del _open[self.path]
            os.close(self._lock)
