"""Private folders for intermediate files, and reading and writing frames in them."""

import errno
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from adryad.errors import ScratchFull
from adryad.wire.frames import HEADER_BYTES, Frame, Header

MOST_BYTES_A_CALL = 1 << 30  # From 2 GiB on, Linux reads less and macOS refuses.


class LockedFolder:
    """A new private folder. Its lock ends with this process, which is how a later one knows it is stale."""

    def __init__(self, parent: str, prefix: str) -> None:
        os.makedirs(parent, exist_ok=True)
        _sweep(parent, prefix)
        while True:
            self.path = tempfile.mkdtemp(prefix=prefix, suffix=".tmp", dir=parent)
            with suppress(FileNotFoundError):  # Another process may sweep it before it is locked.
                self._lock = os.open(self.path, os.O_RDONLY)
                fcntl.flock(self._lock, fcntl.LOCK_EX)
                self._identity = os.fstat(self._lock)
                if os.path.isdir(self.path):
                    return
                os.close(self._lock)

    def is_intact(self) -> bool:
        """A folder that has taken its name is not trusted."""
        try:
            return os.path.samestat(os.lstat(self.path), self._identity)
        except OSError:
            return False

    def make_again(self) -> bool:
        """Says whether it had been deleted."""
        if self.is_intact():
            return False
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        os.mkdir(self.path, 0o700)
        lost, self._lock = self._lock, os.open(self.path, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self._identity = os.fstat(self._lock)
        os.close(lost)  # Until now, it kept another folder from getting the old identity.
        return True

    def remove(self) -> None:
        # Under another name, a writer that is still being stopped cannot add a file.
        doomed = self.path.removesuffix(".tmp") + "-old.tmp"
        with suppress(FileNotFoundError):
            os.rename(self.path, doomed)
        shutil.rmtree(doomed, ignore_errors=True)
        os.close(self._lock)


def _sweep(parent: str, prefix: str) -> None:
    for name in os.listdir(parent):
        if name.startswith(prefix) and name.endswith(".tmp"):
            with suppress(OSError):
                path = os.path.join(parent, name)
                lock = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if os.fstat(lock).st_uid == os.getuid():
                        shutil.rmtree(path)
                finally:
                    os.close(lock)


def remove_files(paths: list[str]) -> None:
    for path in paths:
        with suppress(OSError):
            os.remove(path)


@contextmanager
def explaining_full_disk(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise ScratchFull(
            f"no room is left in the scratch folder {os.path.dirname(path)} on {os.uname().nodename}. "
            "Free some, or choose a larger disk with --scratch (ADRYAD_SCRATCH, or `scratch=`)"
        ) from None


def append_frame(file: BinaryIO, frame: Frame) -> None:
    file.writelines(frame.sealed())


def read_frame(descriptor: int, offset: int) -> Frame:
    header = Header.parse(os.pread(descriptor, HEADER_BYTES, offset))
    payload = memoryview(bytearray(header.size))
    filled = 0
    while filled < header.size:
        rest = payload[filled : filled + MOST_BYTES_A_CALL]
        if not (count := os.preadv(descriptor, [rest], offset + HEADER_BYTES + filled)):
            break
        filled += count
    return header.frame(payload[:filled])
