"""The output committer's base class: names the winning drafts as parts, and checks the target."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from adryad.errors import DataError, OutputExists
from adryad.storage import hive
from adryad.storage.commit.drafts import Draft
from adryad.storage.commit.log import Note
from adryad.storage.filesystems.access import Storage, explaining_errors
from adryad.storage.filesystems.urls import is_url, without_secrets
from adryad.storage.manifest import (
    IN_NAMES,
    Manifest,
    is_of_manifest,
    is_table,
    read_manifest,
)
from adryad.storage.matching import FOLDER_MARKER

PART = re.compile(r"part-[\d_]+(\.\w+)+")
_MARKERS = (".DS_Store", FOLDER_MARKER)  # Finder and Hadoop leave these in folders that they look at.


def folder_name(path: str) -> str:
    """A folder's name in logs: the same however the path is spelled, and with no password."""
    return without_secrets(path) if is_url(path) else os.path.realpath(path)


def is_from_commit(storage: Storage, folder: str, commit: str | None) -> bool:
    with explaining_errors("read", folder), suppress(DataError):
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
        """Makes the folder of drafts, after refusing whatever is in the way."""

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
        """Stores what a later run needs to publish it. On a disk, that is beside the target already."""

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

    def _check_target(self, names: list[str]) -> bool:
        """Whether there is earlier output to replace, given the target's paths but for writes' leftovers."""
        target = without_secrets(self._target)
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
                if PART.fullmatch(last) and all("=" in each for each in folders)
            }
        folders = {name[: place + 1] for name in listed for place, sign in enumerate(name) if sign == "/"}
        return sorted(set(others) - listed - folders - {f"{IN_NAMES}/"})

    def _committed(self) -> set[str]:
        return set((read_manifest(self._storage, self._target) or {}).get("parts", ()))

    def _with_sizes(self, size_of: Callable[[str], int]) -> Manifest:
        """The manifest with its parts' sizes. A table needs none, since its parts have checksums."""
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
