"""Reading a file as it was listed from an object store, or from any other of fsspec's filesystems."""

import io
import os
from collections.abc import Mapping
from typing import Any

from adryad.storage.filesystems.listed import changed
from adryad.storage.filesystems.server_faults import fetch_with_retries, status_of
from adryad.storage.filesystems.urls import links, without_secrets

Version = tuple[str, str]
_MARKS = ("ETag", "etag", "generation", "CRC", "mtime", "Last-Modified")


def version_of(info: Mapping[str, Any]) -> Version:
    """The best mark of an object's version that its filesystem gives. Azure sometimes quotes it."""
    name = next((name for name in _MARKS if info.get(name) is not None), "size")
    return name, str(info[name]).strip('"')


class StoreFile(io.RawIOBase):
    """An object that is read with retries. With no `version`, it is whichever is there when it is opened."""

    def __init__(self, filesystem: Any, url: str, version: Version | None, options: dict[str, Any]) -> None:
        self._filesystem, self._url, self._version, self._position = filesystem, url, version, 0
        self._options, self._has_failed = options, False
        self._file: Any = None
        fetch_with_retries(url, self._open)

    def _open(self) -> None:
        if self._file is not None:
            self._file.close()
        self._file = self._filesystem.open(links(self._url)[1], "rb", **self._options)
        # s3fs has each of its requests name the version that it opened.
        self._stays = "IfMatch" in getattr(self._file, "read_kw", ())
        if self._stays:
            self._version = self._version or version_of(self._file.details)
            self._check(self._file.details)

    def _check(self, info: Mapping[str, Any]) -> None:
        if self._version and (now := version_of(info))[0] == self._version[0] and now != self._version:
            raise changed(without_secrets(self._url))

    def __exit__(self, kind: Any, *_: object) -> None:
        try:
            # What looks like damage may be a change, too.
            if self._version and not self._stays and (kind is None or issubclass(kind, ValueError)):
                self._check(fetch_with_retries(self._url, lambda: self._filesystem.info(links(self._url)[1])))
        finally:
            self.close()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if whence == os.SEEK_CUR:
            offset, whence = self._position + offset, os.SEEK_SET
        self._file.seek(offset, whence)
        self._position = int(self._file.tell())
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, size: int | None = -1, /) -> bytes:
        data = fetch_with_retries(self._url, lambda: self._read(-1 if size is None else size))
        self._position += len(data)
        return data

    def _read(self, size: int) -> bytes:
        if self._has_failed:  # Its buffers may be in any state.
            self._open()
            self._file.seek(self._position)
        self._has_failed = True
        try:
            data: bytes = self._file.read(size)
        except OSError as error:
            if status_of(error) in (412, 416):
                raise changed(without_secrets(self._url)) from None
            raise
        self._has_failed = False
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any, /) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        super().close()
