"""Output that appears whole or not at all.

Attempts write drafts in a hidden folder beside the target. The winners' files are then moved to a folder
of their own, which takes the target's name in one step.
"""

import errno
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from adryad.errors import OutputExists, UsageError
from adryad.storage import archives
from adryad.transports.scratch import LockedFolder
from adryad.vertex.attempt import context

MANIFEST = "_adryad.json"
MANIFEST_VERSION = 1


@contextmanager
def draft_part(drafts: str, suffix: str) -> Iterator[tuple[str, BinaryIO]]:
    """In a worker: this attempt's name for its part, and the open file."""
    where = context()
    digits = max(5, len(str(where.count - 1)))
    name = f"{os.urandom(6).hex()}-part-{where.index:0{digits}}{suffix}"
    with archives.open_to_write(os.path.join(drafts, name)) as file:
        yield name, file


class Staging:
    """In the script: an output on its way to `target`. Whatever is in the way is refused here, up front."""

    def __init__(self, target: str, overwrite: bool) -> None:
        self._target, self._overwrite = os.path.realpath(target), overwrite
        self._check_target()
        parent, name = os.path.split(self._target)
        try:
            self._folder = LockedFolder(parent, f".{name[:100]}.adryad-")
        except OSError as error:
            raise UsageError(f"cannot write in {parent}: {error.strerror}; choose another folder") from None
        self.drafts = self._folder.path

    def _check_target(self) -> bool:
        """Whether there is earlier output to replace."""
        target = self._target
        if not os.path.exists(target) or (os.path.isdir(target) and not os.listdir(target)):
            if os.path.ismount(target) or target == os.getcwd():
                raise OutputExists(f"{target} is in use as it is; write to a new folder inside it")
            return False
        if not os.path.isfile(os.path.join(target, MANIFEST)):
            raise OutputExists(
                f"{target} exists, and adryad did not write it; choose a new folder or remove it"
            )
        if not self._overwrite:
            raise OutputExists(f"{target} holds earlier output; pass overwrite=True or choose a new folder")
        return True

    def commit(self, drafts: list[str]) -> None:
        whole = os.path.join(self.drafts, "whole")
        os.mkdir(whole)
        names = [draft.partition("-")[2] for draft in drafts]
        for draft, name in zip(drafts, names, strict=True):
            os.rename(os.path.join(self.drafts, draft), os.path.join(whole, name))
        with open(os.path.join(whole, MANIFEST), "w") as file:
            json.dump({"version": MANIFEST_VERSION, "parts": names}, file)
        if self._check_target():
            shutil.copymode(self._target, whole)
            _exchange(whole, self._target)
        else:
            if os.path.isdir(self._target):
                shutil.copymode(self._target, whole)
            os.rename(whole, self._target)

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
