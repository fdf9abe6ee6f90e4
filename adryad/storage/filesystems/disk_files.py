"""Reading a file on a disk as it was listed. It may have grown since, as a log does."""

import io
import os
from typing import Any, BinaryIO

import msgspec
import xxhash

from adryad.storage.filesystems.listed import Listed, changed, pinned

EDGE_BYTES = 1 << 14
_HOST = os.uname().nodename


class Version(msgspec.Struct, frozen=True, gc=False):
    modified: int
    status_changed: int
    inode: int
    host: str  # Another may number the same files otherwise.
    edges: int | None = None  # A digest of its first and last bytes, which tells an append from a rewrite.


def version_of(status: os.stat_result, edges: int | None = None) -> Version:
    return Version(status.st_mtime_ns, status.st_ctime_ns, status.st_ino, _HOST, edges)


def with_edges(path: str) -> tuple[int, Version]:
    """A file's size now, and a version that lets it grow."""
    with open(path, "rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        return status.st_size, version_of(status, _edges(file.fileno(), status.st_size))


def _edges(descriptor: int, size: int) -> int:
    length = min(size, EDGE_BYTES)
    return xxhash.xxh3_64_intdigest(b"".join(os.pread(descriptor, length, at) for at in (0, size - length)))


def _is_as_listed(file: Listed, descriptor: int, status: os.stat_result) -> bool:
    version: Version = file.version
    if status.st_size < file.size:
        return False
    if version.edges is not None:
        if version.edges != _edges(descriptor, file.size):
            return False
        if file.size <= 2 * EDGE_BYTES:  # The edges are all of it.
            return True
    # A link or a chmod changes only the status, and some mounts renumber their files.
    if (
        version.host == _HOST
        and status.st_ino != version.inode
        and status.st_ctime_ns != version.status_changed
    ):
        return False
    if status.st_size > file.size:
        return version.edges is not None
    return status.st_mtime_ns == version.modified


def opened(file: Listed) -> BinaryIO:
    """Opens a file as it was listed. The kernel's own files have no size, and are read to their end."""
    if pinned(file) is None or not (file.size or os.stat(file.path).st_size):
        return open(file.path, "rb", buffering=0)
    return _AsListed(file)


def check(file: Listed) -> None:
    """Raises if a file that a library has read by its path is no longer as it was listed."""
    try:
        with opened(file) as stream:
            stream.read(0)
    except FileNotFoundError:
        raise changed(file.path) from None


class _AsListed(io.FileIO):
    """A file that ends at its listed size, and checks its version before it gives each read's bytes."""

    def __init__(self, file: Listed) -> None:
        super().__init__(file.path)
        version: Version = file.version
        self._file, self._position = file, 0
        self._accepted = file.size, version.modified, version.status_changed, version.inode

    def _check(self) -> None:
        status = os.fstat(self.fileno())
        if (now := (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)) != self._accepted:
            if not _is_as_listed(self._file, self.fileno(), status):
                raise changed(self._file.path)
            self._accepted = now

    def _left(self) -> int:
        return max(0, self._file.size - self._position)

    def read(self, size: int | None = -1, /) -> bytes:
        left = self._left()
        wanted = left if size is None or size < 0 else min(size, left)
        data = super().read(wanted)
        while len(data) < wanted and (more := super().read(wanted - len(data))):  # Each gives at most 2 GB.
            data += more
        self._position += len(data)
        self._check()
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any, /) -> int:
        count = super().readinto(memoryview(buffer).cast("B")[: self._left()])
        self._position += count
        self._check()
        return count

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if whence == os.SEEK_END:
            offset, whence = self._file.size + offset, os.SEEK_SET
        self._position = super().seek(offset, whence)
        return self._position
