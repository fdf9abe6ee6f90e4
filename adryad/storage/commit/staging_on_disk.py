"""Staging on a disk: the winners' files move to a folder, which takes the target's name in one step."""

import os
import shutil
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from adryad import platform
from adryad.errors import DataError, OutputExists, UsageError
from adryad.storage.commit.staging import Staging, is_from_commit
from adryad.storage.manifest import (
    write_manifest,
    write_stamp,
)
from adryad.transports.scratch import LockedFolder


class OnDisk(Staging):
    def start(self) -> None:
        self._check_target(self._contents())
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
            if not folder and write_stamp(self._target) is None:  # It may be anything, and huge.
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
        self._check_target(self._contents())
        self._before = write_stamp(self._target)
        with suppress(FileNotFoundError):
            shutil.copymode(self._target, whole)

    def publish(self) -> None:
        whole = f"{self.drafts}/whole"
        if self._is_resumed and not (
            is_from_commit(self._storage, whole, self.commit)
            and write_stamp(self._target) in (self._before, None)
        ):
            return  # A later write has taken its place.
        (_exchange if self._check_target(self._contents()) else os.rename)(whole, self._target)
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
    """Syncs a tree's files and folders side by side, so that the filesystem commits many at once."""
    paths = [os.path.join(folder, name) for folder, _, names in os.walk(top) for name in (*names, "")]
    try:
        with ThreadPoolExecutor(32) as syncing:
            list(syncing.map(platform.sync_path, paths))
    except OSError as error:
        raise DataError(
            f"the disk could not store the new output ({error.strerror}); any old one is as it was"
        ) from None


def _make_folders(parent: str, names: set[str]) -> None:
    """Makes partition folders, and refuses two that a disk which ignores case would take for one."""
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
