"""The script's side of `--checkpoint`: it owns the folder, and names work as an earlier run did."""

import fcntl
import json
import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import xxhash

from adryad import platform
from adryad.errors import UsageError
from adryad.settings import CHECKPOINT_SCRATCH, Settings
from adryad.vertex.checkpoint.folder import MANIFEST, VERSION, Checkpoint, without_places

_OWN_FILES = {MANIFEST, f"{MANIFEST}.new", CHECKPOINT_SCRATCH, "vertices", "calls", "commits"}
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
        self._seen: Counter[str] = Counter()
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

    def _read(self) -> dict[str, Any]:
        manifest: Any = None
        with suppress(FileNotFoundError, ValueError), open(f"{self.path}/{MANIFEST}", "rb") as file:
            manifest = json.load(file)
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
        if set(os.listdir(self.path)) - _OWN_FILES:
            raise UsageError(
                f"{self.path} holds other files, and is not a checkpoint; choose a new or empty folder"
            )
        return {"version": VERSION, "name": os.urandom(8).hex()}  # Each entry can be checked without the old.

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
            self._seen[bare] += 1
            labels.append(f"{xxhash.xxh3_64_hexdigest(ascii(bare).encode())}-{self._seen[bare]}")
        return labels

    def for_job(self, stages: Iterable[str], functions: Iterable[str]) -> Checkpoint:
        return Checkpoint(self.path, self._labels("stage ", stages), self._labels("function ", functions))

    def give_up(self) -> None:
        self.users -= 1
        if not self.users:
            del _open[self.path]
            os.close(self._lock)
