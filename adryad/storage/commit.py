"""Output that appears whole or not at all.

Attempts write drafts in a hidden folder. On a disk, the winners' files then move to a folder of their own,
which takes the target's name in one step. An object store cannot rename, so there they are copied to names
that no other write uses, and readers go by the manifest, which is written last.
"""

import os
import shutil
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from adryad import platform
from adryad.errors import OutputExists, UsageError
from adryad.storage import hive
from adryad.storage.manifest import MANIFEST, STORED_PART, UNDERWAY, Manifest, read_manifest, write_manifest
from adryad.storage.places import Storage, explaining, is_url, is_web, links, without_secrets
from adryad.storage.writing import Draft
from adryad.transports.scratch import LockedFolder

DRAFTS = "_adryad.drafts"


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
        # Beside drafts in folders, the one that stands for no records is not needed.
        drafts = [each for each in drafts if each.folder] or drafts
        writers = dict.fromkeys(each.writer for each in drafts)
        digits = max(5, len(str(len(writers) - 1)))
        starts = {writer: f"part-{number:0{digits}}" for number, writer in enumerate(writers)}
        named = {
            os.path.join(each.folder, f"{starts[each.writer]}{each.stem}{self._tag}{suffix}"): each
            for each in drafts
        }
        types = hive.one_type_each({pair for draft in drafts for pair in draft.partition_types})
        parts = {name: draft.records for name, draft in named.items()}
        manifest = {"parts": parts, "partition_types": types, "written_as": notes}
        self._publish({name: f"{self.drafts}/{draft.name}" for name, draft in named.items()}, manifest)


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
        _make_folders(whole, {os.path.dirname(name) for name in drafts})
        for name, path in drafts.items():
            os.rename(path, f"{whole}/{name}")
        write_manifest(self._storage, whole, manifest)
        replacing = self._check_target()
        with suppress(FileNotFoundError):
            shutil.copymode(self._target, whole)
        (_exchange if replacing else os.rename)(whole, self._target)

    def close(self) -> None:
        self._folder.remove()


def _make_folders(parent: str, names: set[str]) -> None:
    """A disk that ignores case, as a Mac's does, would let one partition's files replace another's."""
    made: dict[str, str] = {}
    for name in sorted(names):
        is_taken = os.path.isdir(f"{parent}/{name}")
        twin = made.setdefault(unicodedata.normalize("NFD", name).casefold(), name)
        if is_taken and twin != name:
            raise UsageError(
                f"this disk takes the folders {twin} and {name} for one; spell the values of "
                "`partition_by` one way, as with `str.lower`, or write to a disk that tells them apart"
            )
        os.makedirs(f"{parent}/{name}", exist_ok=True)


def _exchange(new: str, target: str) -> None:
    if platform.swap_paths(new, target):
        return
    # Without an atomic swap, the old output waits under a name that no sweep removes.
    aside = f"{target}.replaced-{os.urandom(4).hex()}"
    os.rename(target, aside)
    os.rename(new, target)
    os.rename(aside, new)


class _InObjectStore(Staging):
    def __init__(self, storage: Storage, target: str, overwrite: bool) -> None:
        if is_web(target) or links(target)[1] != target:
            raise UsageError(
                f"{without_secrets(target)} can only be read; write to a folder, or a URL such as s3://bucket/out"
            )
        self._tag = f".{os.urandom(6).hex()}"
        self.drafts = f"{target}/{DRAFTS}{self._tag}"
        with explaining("write in", target):
            self._filesystem = storage.filesystem(target)
            super().__init__(storage, target, overwrite)
            self._make_folder(self.drafts)
            # A missing bucket, or no right to write, shows now and not after the work.
            self._filesystem.pipe_file(f"{self.drafts}/started", b"")

    def _make_folder(self, url: str) -> None:
        # Object stores, whose clients are async, have no folders, and would create a misspelt bucket.
        if not self._filesystem.async_impl:
            self._filesystem.makedirs(url, exist_ok=True)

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
        ours, underway = MANIFEST in names, UNDERWAY in names
        return ours or not all(_is_leftover(name, underway) for name in names), ours

    def _publish(self, drafts: dict[str, str], manifest: Manifest) -> None:
        with explaining("write in", self._target):
            self._check_target()
            earlier = self._names()
            self._filesystem.pipe_file(f"{self._target}/{UNDERWAY}", b"")
            finals = [f"{self._target}/{name}" for name in drafts]
            for folder in {final.rpartition("/")[0] for final in finals}:
                self._make_folder(folder)
            with ThreadPoolExecutor(16) as copying:
                list(copying.map(self._filesystem.cp_file, drafts.values(), finals))
            write_manifest(self._storage, self._target, manifest)
        # The output stands, so the job has not failed; the next write tidies up what this one cannot.
        with suppress(Exception):
            if self._committed() == drafts.keys():  # Else another job has committed since.
                self._remove([name for name in earlier if name not in (MANIFEST, UNDERWAY)])
                self._abort_uploads(f"{self._target}/{DRAFTS}")

    def _committed(self) -> set[str]:
        return set((read_manifest(self._storage, self._target) or {}).get("parts", ()))

    def _abort_uploads(self, start: str) -> None:
        """S3 keeps, and bills for, the pieces of a killed attempt's upload, which no listing shows."""
        if "s3" in self._filesystem.protocol:
            bucket, key, _ = self._filesystem.split_path(start)
            found = self._filesystem.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=key)
            for upload in found.get("Uploads", ()):
                if upload["Key"].startswith(key):
                    self._filesystem.abort_mpu(bucket, upload["Key"], upload["UploadId"])

    def _remove(self, names: list[str]) -> None:
        # One at a time, since `rm` would take a name for a pattern.
        def remove(name: str) -> None:
            with suppress(FileNotFoundError):
                self._filesystem.rm_file(f"{self._target}/{name}")

        with ThreadPoolExecutor(16) as removing:
            list(removing.map(remove, names))

    def close(self) -> None:
        with suppress(Exception):  # The next write tidies up what this one cannot.
            names = set(self._names())
            # Only parts need the manifest, which may be the damaged one that this write was to replace.
            parts = {name for name in names if self._tag in name and not name.startswith(DRAFTS)}
            drafts = {name for name in names if name.startswith(DRAFTS + self._tag)}
            self._remove(sorted(drafts))
            self._remove(sorted(parts and parts - self._committed()))
            others = [name for name in names - parts if not name.startswith("_adryad.")]
            if UNDERWAY in names and (MANIFEST in names or not others):
                self._remove([UNDERWAY])
            self._abort_uploads(self.drafts)
            if not self._filesystem.async_impl:
                self._filesystem.rmdir(self.drafts)


def _is_leftover(name: str, underway: bool) -> bool:
    return name.startswith("_adryad.") or (underway and bool(STORED_PART.fullmatch(name.rpartition("/")[2])))
