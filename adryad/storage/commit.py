"""Output that appears whole or not at all.

Attempts write drafts in a hidden folder. On a disk, the winners' files then move to a folder of their own,
which takes the target's name in one step. An object store cannot rename, so there they are copied to names
that no other write uses, and readers go by the manifest, which is written last.
"""

import os
import re
import shutil
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import xxhash

from adryad import platform
from adryad.errors import DataError, OutputExists, UsageError
from adryad.storage import hive
from adryad.storage.commit_log import Note
from adryad.storage.manifest import (
    IN_FILE,
    IN_NAMES,
    STORED_PART,
    UNDERWAY,
    VERSION_IN_FILE,
    Manifest,
    edition,
    is_of_manifest,
    is_table,
    read_manifest,
    write_file,
    write_manifest,
)
from adryad.storage.places import Storage, explaining, is_url, is_web, links, without_secrets
from adryad.storage.writing import Draft
from adryad.transports.scratch import LockedFolder

DRAFTS = "_adryad.drafts"
_PART = re.compile(r"part-[\d_]+(\.\w+)+")
_MARKERS = (".DS_Store", "_$folder$")  # Finder and Hadoop leave these in folders that they look at.


def folder_name(path: str) -> str:
    """The same however the path is spelled, and with no password."""
    return without_secrets(path) if is_url(path) else os.path.realpath(path)


def is_from_commit(storage: Storage, folder: str, commit: str | None) -> bool:
    with explaining("read", folder), suppress(DataError):
        return bool(commit) and (read_manifest(storage, folder) or {}).get("commit") == commit
    return False


class Staging(ABC):
    """In the script: an output on its way to `target`, as a participant of a commit."""

    drafts: str
    _tag = ""

    def __init__(self, storage: Storage, target: str, overwrite: bool) -> None:
        self._storage, self._target, self._overwrite = storage, target, overwrite
        self.commit: str | None = None  # Its name, if it is logged.
        self.has_options = False
        self.is_kept = False  # It has been committed, or is left for a later run to commit.
        self._is_left = False
        self._is_resumed = False
        self._named: dict[str, str] = {}
        self._manifest: Manifest = {}
        self._before: Any = None  # Tells the output that it replaces from any later one.

    @abstractmethod
    def start(self) -> None:
        """Whatever is in the way is refused here, up front."""

    @abstractmethod
    def _contents(self) -> list[str]:
        """The paths within the target, but for what unfinished writes have left there."""

    @abstractmethod
    def _prepare(self) -> None: ...

    @abstractmethod
    def publish(self) -> None: ...

    @abstractmethod
    def retract(self) -> bool: ...

    @abstractmethod
    def _remove_drafts(self) -> None: ...

    def begin(self) -> None:  # noqa: B027
        pass

    def prepare(self) -> None:
        if not self._is_resumed:
            self._prepare()

    def keep_for_later(self, folder: str) -> None:  # noqa: B027
        """Its parts are beside the target already."""

    def note(self) -> Note:
        name = folder_name(self._target)
        return {
            "kind": "folder",
            "name": name,
            "needs_secrets": is_url(name) and (self.has_options or name != self._target),
            "drafts": self.drafts.rpartition("/")[2],
            "commit": self.commit,
            "before": self._before,
        }

    def is_published(self) -> bool:
        return is_from_commit(self._storage, self._target, self.commit)

    def leave(self) -> None:
        self.is_kept = self._is_left = True

    def tidy(self) -> None:
        self.is_kept = True
        if self._is_resumed:
            self._remove_drafts()

    def discard(self) -> None:
        self.is_kept = self._is_left = False
        if self._is_resumed:
            self._remove_drafts()

    def close(self) -> None:
        if not self._is_left:
            self._remove_drafts()

    def _check_target(self) -> bool:
        """Whether there is earlier output to replace."""
        names, target = self._contents(), without_secrets(self._target)
        if names and not any(map(is_of_manifest, names)):
            raise OutputExists(
                f"{target} exists, and adryad did not write it; choose a new folder or remove it"
            )
        if names and not self._overwrite:
            raise OutputExists(f"{target} holds earlier output; pass overwrite=True or choose a new folder")
        if foreign := self._unlisted(names):
            more = f" and {len(foreign) - 1:,} more" * (len(foreign) > 1)
            raise OutputExists(
                f"{target} holds {foreign[0]}{more}, which adryad did not write there and would delete; "
                "move that out of the folder, or choose a new one"
            )
        return bool(names)

    def _unlisted(self, names: list[str]) -> list[str]:
        others = [name for name in names if not (is_of_manifest(name) or name.endswith(_MARKERS))]
        try:
            listed = self._committed() if others else set()
        except DataError:  # Writing again is the cure for a damaged manifest.
            levels = {name: name.split("/") for name in others}
            listed = {
                name
                for name, (*folders, last) in levels.items()
                if _PART.fullmatch(last) and all("=" in each for each in folders)
            }
        folders = {name[: place + 1] for name in listed for place, sign in enumerate(name) if sign == "/"}
        return sorted(set(others) - listed - folders - {f"{IN_NAMES}/"})

    def _committed(self) -> set[str]:
        return set((read_manifest(self._storage, self._target) or {}).get("parts", ()))

    def _with_sizes(self, size_of: Callable[[str], int]) -> Manifest:
        """A table's parts have checksums of their own."""
        sizes = {} if is_table(self._manifest) else {"sizes": list(map(size_of, self._named.values()))}
        return self._manifest | sizes

    def take(self, drafts: Sequence[Draft], suffix: str, notes: dict[str, Any]) -> None:
        # Beside drafts in folders, the one that stands for no records is not needed.
        drafts = [each for each in drafts if each.folder] or drafts
        writers = dict.fromkeys(each.writer for each in drafts)
        digits = max(5, len(str(len(writers) - 1)))
        starts = {writer: f"part-{number:0{digits}}" for number, writer in enumerate(writers)}
        named: dict[str, Draft] = {}
        moved: dict[str, str] = {}
        for place, each in enumerate(drafts):
            folder = hive.as_others_read(each.folder)
            stem = each.stem if folder == each.folder else f"_0_{place:06}"  # It may share that with `None`.
            named[name := os.path.join(folder, f"{starts[each.writer]}{stem}{self._tag}{suffix}")] = each
            moved |= {name: each.folder} if folder != each.folder else {}
        types = hive.one_type_each({pair for draft in drafts for pair in draft.partition_types})
        parts = {name: draft.records for name, draft in named.items()}
        self._manifest = {"parts": parts, "partition_types": types, "written_as": notes}
        self._manifest |= {"folders": moved} if moved else {}
        self._manifest |= {"commit": self.commit} if self.commit else {}
        self._named = {name: f"{self.drafts}/{draft.name}" for name, draft in named.items()}


def _staging(storage: Storage, target: str, overwrite: bool) -> Staging:
    if is_url(target):
        return _InObjectStore(storage, target, overwrite)
    return _OnDisk(storage, os.path.realpath(target), overwrite)


def stage(storage: Storage, target: str, overwrite: bool) -> Staging:
    (staging := _staging(storage, target, overwrite)).start()
    return staging


def resumed(storage: Storage, target: str, note: Note) -> Staging:
    """One that an earlier run has prepared."""
    staging = _staging(storage, target, True)
    staging.drafts = f"{target if is_url(target) else os.path.dirname(target)}/{note['drafts']}"
    staging._tag = note["drafts"].removeprefix(DRAFTS) if is_url(target) else ""
    staging.commit, staging._before, staging._is_resumed = note["commit"], note["before"], True
    staging.has_options = note["needs_secrets"]
    return staging


class _OnDisk(Staging):
    def start(self) -> None:
        self._check_target()
        parent, name = os.path.split(self._target)
        if os.path.ismount(self._target) or f"{os.getcwd()}/".startswith(f"{self._target}/"):
            raise OutputExists(f"{self._target} is in use as it is; write to a new folder inside it")
        try:
            self._folder = LockedFolder(parent, f".{name[:50]}.adryad-")
        except OSError as error:
            raise UsageError(f"cannot write in {parent}: {error.strerror}; choose another folder") from None
        self.drafts = self._folder.path

    def _contents(self) -> list[str]:
        if not os.path.isdir(self._target):
            return ["."] * os.path.exists(self._target)
        names, folders = [], [""]
        for folder in folders:
            entries = list(os.scandir(f"{self._target}/{folder}"))
            names += [folder] * bool(folder and not entries)
            for each in entries:
                is_folder = each.is_dir(follow_symlinks=False)
                (folders if is_folder else names).append(folder + each.name + "/" * is_folder)
            if not folder and edition(self._target) is None:  # It may be anything, and huge.
                return [each.name for each in entries]
        return names

    def _prepare(self) -> None:
        whole = f"{self.drafts}/whole"
        os.mkdir(whole)
        _make_folders(whole, {os.path.dirname(name) for name in self._named})
        write_manifest(self._storage, whole, self._with_sizes(os.path.getsize))
        for name, path in self._named.items():
            os.rename(path, f"{whole}/{name}")
        _sync_tree(whole)
        self._check_target()
        self._before = edition(self._target)
        with suppress(FileNotFoundError):
            shutil.copymode(self._target, whole)

    def publish(self) -> None:
        whole = f"{self.drafts}/whole"
        if self._is_resumed and not (
            is_from_commit(self._storage, whole, self.commit)
            and edition(self._target) in (self._before, None)
        ):
            return  # A later write has taken its place.
        (_exchange if self._check_target() else os.rename)(whole, self._target)
        platform.sync_path(os.path.dirname(self._target))  # Before the old output is deleted.

    def retract(self) -> bool:
        whole = f"{self.drafts}/whole"
        if os.path.exists(whole):
            _exchange(whole, self._target)
        else:
            os.rename(self._target, whole)
        return True

    def _remove_drafts(self) -> None:
        if self._is_resumed:
            shutil.rmtree(self.drafts, ignore_errors=True)
        else:
            self._folder.remove()


def _sync_tree(top: str) -> None:
    """Side by side, since the filesystem can then commit many at once."""
    paths = [os.path.join(folder, name) for folder, _, names in os.walk(top) for name in (*names, "")]
    try:
        with ThreadPoolExecutor(32) as syncing:
            list(syncing.map(platform.sync_path, paths))
    except OSError as error:
        raise DataError(
            f"the disk could not store the new output ({error.strerror}); any old one is as it was"
        ) from None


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
    @property
    def _filesystem(self) -> Any:
        return self._storage.filesystem(self._target)

    def start(self) -> None:
        target = self._target
        if is_web(target) or links(target)[1] != target:
            raise UsageError(
                f"{without_secrets(target)} can only be read; write to a folder, or a URL such as s3://bucket/out"
            )
        self._tag = f".{os.urandom(6).hex()}"
        self.drafts = f"{target}/{DRAFTS}{self._tag}"
        with explaining("write in", target):
            self._check_target()
            self._storage.make_folder(self.drafts)
            # A missing bucket, or no right to write, shows now and not after the work.
            self._filesystem.pipe_file(f"{self.drafts}/started", b"")

    def _sizes(self) -> dict[str, int]:
        root = self._filesystem._strip_protocol(self._target)
        return {
            path.removeprefix(root).lstrip("/") or ".": found["size"]
            for path, found in self._filesystem.find(root, detail=True).items()
            if path[-1] != "/"
        }

    def _contents(self) -> list[str]:
        """What a killed write left behind is in nobody's way."""
        names = self._sizes().keys()
        if not (UNDERWAY in names or any(map(is_of_manifest, names))):
            return [name for name in names if not name.startswith(DRAFTS)]
        is_first = UNDERWAY in names and self._standing() is None
        kept = [name for name in names if not _is_leftover(name)]
        return [name for name in kept if not (is_first and is_of_manifest(name))]

    def _standing(self) -> Manifest | None:
        """The manifest that readers go by. A damaged one is empty."""
        with suppress(DataError):
            return read_manifest(self._storage, self._target)
        return {}

    def _prepare(self) -> None:
        with explaining("write in", self._target):
            self._check_target()
            self._earlier = sizes = self._sizes()
            self._manifest = self._with_sizes(lambda path: sizes[path.removeprefix(f"{self._target}/")])
            self._filesystem.pipe_file(f"{self._target}/{UNDERWAY}", b"")
            finals = [f"{self._target}/{name}" for name in self._named]
            for folder in {final.rpartition("/")[0] for final in finals}:
                self._storage.make_folder(folder)
            with ThreadPoolExecutor(16) as copying:
                list(copying.map(self._filesystem.cp_file, self._named.values(), finals))
            self._before = _digest(self._standing()) if self.commit else None

    def keep_for_later(self, folder: str) -> None:
        with explaining("write in", self._target):
            write_manifest(self._storage, self.drafts, self._manifest)

    def publish(self) -> None:
        with explaining("write in", self._target):
            self._replaced = self._standing()
            if self._is_resumed:
                self._manifest = read_manifest(self._storage, self.drafts) or {}
                if not self._manifest or (self._replaced and _digest(self._replaced) != self._before):
                    return  # A later write has taken its place.
            if self._replaced == {}:  # Readers would stop at it, whatever lay beside it.
                self._remove([name for name in self._sizes() if is_of_manifest(name)])
            generation = (self._replaced or {}).get("generation", 0) + 1
            write_manifest(
                self._storage, self._target, self._manifest | {"generation": generation}, self._tag
            )

    def retract(self) -> bool:
        if not is_table(self._manifest):
            self._remove([name for name in self._sizes() if is_of_manifest(name) and self._tag in name])
        elif self._replaced and self._replaced["version"] == VERSION_IN_FILE:
            write_file(self._storage, self._target, self._replaced)
        else:
            self._remove([IN_FILE])
        return True

    def tidy(self) -> None:
        """The next write tidies up what this one cannot."""
        self.is_kept = True
        if self._is_resumed and self.is_published():
            self._earlier = {name: size for name, size in self._sizes().items() if self._tag not in name}
        # Else another job has committed since.
        if self.is_published() if self.commit else self._committed() == self._named.keys():
            own = (UNDERWAY, IN_FILE) if is_table(self._standing() or {}) else (UNDERWAY,)
            old = [name for name in self._earlier if name not in own and _is_adryads(name)]
            self._remove(old)
            self._abort_uploads(f"{self._target}/{DRAFTS}")
        super().tidy()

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

    def _remove_drafts(self) -> None:
        with suppress(Exception):  # The next write tidies up what this one cannot.
            names = set(self._sizes())
            # Only these need the manifest, which may be the damaged one that this write was to replace.
            own = {name for name in names if self._tag in name and not name.startswith(DRAFTS)}
            self._remove(sorted(name for name in names if name.startswith(DRAFTS + self._tag)))
            if own and own.isdisjoint(self._committed()):
                self._remove(sorted(own))
                names -= own
            others = [name for name in names if name != UNDERWAY and not name.startswith(DRAFTS)]
            if UNDERWAY in names and (not others or self._standing() is not None):
                self._remove([UNDERWAY])
            self._abort_uploads(self.drafts)
            if not self._filesystem.async_impl:
                with suppress(OSError):
                    self._filesystem.rmdir(f"{self.drafts}/{IN_NAMES}")
                self._filesystem.rmdir(self.drafts)


def _digest(manifest: Manifest | None) -> str:
    return xxhash.xxh3_64_hexdigest(ascii(manifest).encode())


def _is_leftover(name: str) -> bool:
    """Whether it is a file that a write may leave in an object store with no manifest to list it."""
    return name.startswith((DRAFTS, UNDERWAY)) or bool(STORED_PART.fullmatch(name.rpartition("/")[2]))


def _is_adryads(name: str) -> bool:
    return _is_leftover(name) or is_of_manifest(name) or bool(_PART.fullmatch(name.rpartition("/")[2]))
