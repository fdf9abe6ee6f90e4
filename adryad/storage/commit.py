"""Output that appears whole or not at all.

Attempts write drafts in a hidden folder. On a disk, the winners' files then move to a folder of their own,
which takes the target's name in one step. An object store cannot rename, so there they are copied to names
that no other write uses, and readers go by the manifest, which is written last.
"""

import errno
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from typing import Any

from adryad.errors import DataError, OutputExists, UsageError
from adryad.storage.manifest import MANIFEST, STORED_PART, UNDERWAY, Manifest, read_manifest, write_manifest
from adryad.storage.places import Storage, is_url, without_secrets
from adryad.storage.writing import Draft
from adryad.transports.scratch import LockedFolder


class Staging(ABC):
    """In the script: an output on its way to `target`. Whatever is in the way is refused here, up front."""

    drafts: str
    _tag = ""

    def __init__(self, storage: Storage, target: str, overwrite: bool) -> None:
        self._storage, self._target, self._overwrite = storage, target, overwrite
        self._check_target()

    @abstractmethod
    def _contents(self) -> tuple[bool, bool]:
        """Whether the target holds anything, and whether it holds a manifest."""

    @abstractmethod
    def _publish(self, drafts: dict[str, str], manifest: Manifest) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def _check_target(self) -> bool:
        """Whether there is earlier output to replace."""
        (occupied, ours), target = self._contents(), without_secrets(self._target)
        if occupied and not ours:
            raise OutputExists(
                f"{target} exists, and adryad did not write it; choose a new folder or remove it"
            )
        if occupied and not self._overwrite:
            raise OutputExists(f"{target} holds earlier output; pass overwrite=True or choose a new folder")
        return occupied

    def commit(self, drafts: Sequence[Draft], suffix: str, notes: dict[str, Any]) -> None:
        named = {f"{each.folder}/{each.stem}{self._tag}{suffix}".lstrip("/"): each for each in drafts}
        types = sorted({pair for draft in drafts for pair in draft.partition_types})
        for (name, one), (other_name, other) in pairwise(types):
            if name == other_name:
                raise DataError(
                    f"cannot partition by {name!r}, which is both {one} and {other}; convert it first"
                )
        parts = {name: draft.records for name, draft in named.items()}
        manifest = {"parts": parts, "partition_types": dict(types), "written_as": notes}
        self._publish({name: draft.path for name, draft in named.items()}, manifest)


def stage(storage: Storage, target: str, overwrite: bool) -> Staging:
    return (_InObjectStore if is_url(target) else _OnDisk)(storage, target, overwrite)


class _OnDisk(Staging):
    def __init__(self, storage: Storage, target: str, overwrite: bool) -> None:
        super().__init__(storage, os.path.realpath(target), overwrite)
        parent, name = os.path.split(self._target)
        if os.path.ismount(self._target) or f"{os.getcwd()}/".startswith(f"{self._target}/"):
            raise OutputExists(f"{self._target} is in use as it is; write to a new folder inside it")
        try:
            self._folder = LockedFolder(parent, f".{name[:50]}.adryad-")
        except OSError as error:
            raise UsageError(f"cannot write in {parent}: {error.strerror}; choose another folder") from None
        self.drafts = self._folder.path

    def _contents(self) -> tuple[bool, bool]:
        occupied = (
            bool(os.listdir(self._target)) if os.path.isdir(self._target) else os.path.exists(self._target)
        )
        return occupied, os.path.isfile(f"{self._target}/{MANIFEST}")

    def _publish(self, drafts: dict[str, str], manifest: Manifest) -> None:
        whole = f"{self.drafts}/whole"
        os.mkdir(whole)
        for name, path in drafts.items():
            os.makedirs(os.path.dirname(f"{whole}/{name}"), exist_ok=True)
            os.rename(path, f"{whole}/{name}")
        write_manifest(self._storage, whole, manifest)
        replacing = self._check_target()
        with suppress(FileNotFoundError):
            shutil.copymode(self._target, whole)
        (_exchange if replacing else os.rename)(whole, self._target)

    def close(self) -> None:
        self._folder.remove()


def _exchange(new: str, target: str) -> None:
    import ctypes

    working_folder, exchange = -100, 2  # AT_FDCWD and RENAME_EXCHANGE.
    libc = ctypes.CDLL(None, use_errno=True)
    if hasattr(libc, "renameat2"):
        if not libc.renameat2(
            working_folder, os.fsencode(new), working_folder, os.fsencode(target), exchange
        ):
            return
        if (number := ctypes.get_errno()) not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
            raise OSError(number, os.strerror(number), target)
    # Without an atomic swap, the old output waits under a name that no sweep removes.
    aside = f"{target}.replaced-{os.urandom(4).hex()}"
    os.rename(target, aside)
    os.rename(new, target)
    os.rename(aside, new)


class _InObjectStore(Staging):
    def __init__(self, storage: Storage, target: str, overwrite: bool) -> None:
        self._filesystem = storage.filesystem(target)
        super().__init__(storage, target, overwrite)
        self._tag = f".{os.urandom(6).hex()}"
        self.drafts = f"{target}/_adryad.drafts{self._tag}"
        self._filesystem.makedirs(self.drafts, exist_ok=True)

    def _names(self) -> list[str]:
        root = self._filesystem._strip_protocol(self._target)
        return [
            path.removeprefix(root).lstrip("/") or "."
            for path in self._filesystem.find(root)
            if path[-1] != "/"
        ]

    def _contents(self) -> tuple[bool, bool]:
        names = self._names()
        # What a killed first write left behind is in nobody's way.
        return MANIFEST in names or not all(
            _is_leftover(name, UNDERWAY in names) for name in names
        ), MANIFEST in names

    def _publish(self, drafts: dict[str, str], manifest: Manifest) -> None:
        self._check_target()
        earlier = self._names()
        self._filesystem.pipe_file(f"{self._target}/{UNDERWAY}", b"")
        finals = [f"{self._target}/{name}" for name in drafts]
        for folder in {final.rpartition("/")[0] for final in finals}:
            self._filesystem.makedirs(folder, exist_ok=True)
        with ThreadPoolExecutor(16) as copying:
            list(copying.map(self._filesystem.cp_file, drafts.values(), finals))
        write_manifest(self._storage, self._target, manifest)
        self._remove([name for name in earlier if name not in (MANIFEST, UNDERWAY)])
        self._remove([UNDERWAY])

    def _remove(self, names: list[str]) -> None:
        # One at a time, since `rm` would take a name for a pattern.
        def remove(name: str) -> None:
            with suppress(FileNotFoundError):
                self._filesystem.rm_file(f"{self._target}/{name}")

        with ThreadPoolExecutor(16) as removing:
            list(removing.map(remove, names))

    def close(self) -> None:
        with suppress(OSError, RuntimeError):  # The next write tidies up what this one cannot.
            committed = (read_manifest(self._storage, self._target) or {}).get("parts", ())
            self._remove([name for name in self._names() if self._tag in name and name not in committed])


def _is_leftover(name: str, underway: bool) -> bool:
    return name.startswith("_adryad.") or (underway and bool(STORED_PART.fullmatch(name.rpartition("/")[2])))
