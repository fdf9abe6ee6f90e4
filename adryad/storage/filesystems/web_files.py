"""Reading a file as it was listed from a web server, which may not serve ranges."""

import io
import os
import shutil
import tempfile
import threading
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any, BinaryIO

from adryad.errors import ServerUnavailable
from adryad.storage.filesystems import compression
from adryad.storage.filesystems.listed import changed
from adryad.storage.filesystems.server_faults import fetch_with_retries, status_of
from adryad.storage.filesystems.urls import own_name, without_secrets
from adryad.storage.filesystems.web_requests import Response, Version, described

STEP_BYTES = 1 << 20
_GZIP_MARK = b"\x1f\x8b\x08"
_SUFFIXES = {"gzip": (".gz", ".tgz"), "x-gzip": (".gz", ".tgz"), "zstd": (".zst",)}
_LEFT_TO_AIOHTTP = ("deflate", "br")


class WebFile:
    """A file on a web server. With no `version`, it is whichever is there."""

    def __init__(self, filesystem: Any, url: str, version: Version | None) -> None:
        self.filesystem, self.url, self.version = filesystem, url, version
        self._length: int | None = None  # If the server serves ranges; 0 if it does not.
        self._copy: Any = None
        self._copying = threading.Lock()

    def get(self, span: str | None = None, *, decoded: bool = False) -> Response:
        with ExitStack() as on_failure:
            answer = on_failure.enter_context(
                closing(Response(self.filesystem, "GET", self.url, span, decoded))
            )
            if self.version and self.version.differs(answer.version):
                # A server's HEAD need not agree with its GET. And a page that is made for each request is
                # never the same twice, but one answer holds all of it.
                now = described(self.filesystem, self.url).version
                is_generated = now.differs(answer.version) and not answer.is_partial
                if now.differs(self.version) and not is_generated:
                    raise changed(without_secrets(self.url))
            on_failure.pop_all()
            return answer

    def has_ranges(self) -> bool:
        if self._length is None:
            self._probe().close()
        return bool(self._length)

    def _probe(self) -> Response:
        is_empty = self.version and self.version.length == 0
        answer = fetch_with_retries(self.url, lambda: self.get(None if is_empty else "0-0"))
        self._length = (answer.is_partial and not answer.encoding and answer.version.length) or 0
        return answer

    def seeking(self, read_ahead: int) -> BinaryIO:
        """Opens it for random access. Without ranges, the whole file is fetched once, and kept."""
        with self._copying:
            probe = self._probe() if self._length is None else None
            if probe and probe.is_partial:
                probe.close()
                probe = None
            if self._length:
                return io.BufferedReader(_Ranges(self, self._length), read_ahead)
            if self._copy is None:
                with ExitStack() as on_failure, self.streamed(probe) as stream:
                    copy = on_failure.enter_context(tempfile.NamedTemporaryFile(prefix="adryad-"))
                    shutil.copyfileobj(stream, copy, STEP_BYTES)
                    copy.flush()
                    on_failure.pop_all()
                self._copy = copy
            return open(self._copy.name, "rb")

    @contextmanager
    def streamed(self, answer: Response | None = None) -> Iterator[BinaryIO]:
        """The bytes that its name promises, whatever `Content-Encoding` they came in."""
        answer = answer or fetch_with_retries(self.url, self.get)
        if decoded := answer.encoding in _LEFT_TO_AIOHTTP:
            answer.close()
            answer = fetch_with_retries(self.url, lambda: self.get(decoded=True))
        name, suffixes = own_name(self.url), _SUFFIXES.get(answer.encoding)
        with io.BufferedReader(_Body(self, answer, 0, None, decoded), STEP_BYTES) as body:
            if not suffixes or (name.lower().endswith(suffixes) and not _is_packed_twice(body)):
                yield body
            else:
                with compression.decompressing(body, name + suffixes[0]) as stream:
                    yield stream


def _is_packed_twice(body: io.BufferedReader[Any]) -> bool:
    """Whether the server has gzipped a `.gz` again, rather than described it as it is stored."""
    try:
        return zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(body.peek(), 3) == _GZIP_MARK
    except zlib.error:
        return False


class _Body(io.RawIOBase):
    """The bytes from `start` to `stop`. If their connection breaks, another goes on from there."""

    def __init__(
        self, file: WebFile, answer: Response | None, start: int, stop: int | None, decoded: bool = False
    ) -> None:
        self._file, self._answer, self._position, self._stop = file, answer, start, stop
        self._version = answer.version if answer else None
        self._arrived = 0  # How far into the file the answer has come.
        # A whole file that has no version might be another by the time of a second request.
        self._can_resume = not answer or (
            bool(answer.version.etag or answer.version.modified) and not decoded
        )

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        view, start = memoryview(buffer), self._position
        wanted = len(view) if self._stop is None else min(len(view), self._stop - start)
        while (count := self._position - start) < wanted:
            if not (
                data := fetch_with_retries(
                    self._file.url, lambda: self._next(wanted - self._position + start)
                )
            ):
                break
            view[count : count + len(data)] = data
            self._position += len(data)
        return self._position - start

    def _next(self, size: int) -> bytes:
        try:
            answer = self._answer = self._answer or self._resumed()
            while (behind := self._position - self._arrived) and (data := answer.read(behind)):
                self._arrived += len(data)  # The server has ignored the range.
            self._arrived += len(data := answer.read(size))
            if not data and answer.is_partial and self._position < (answer.version.length or 0):
                if self._position == answer.start:
                    raise ConnectionError("the server sent none of the range that was asked for")
                self._drop()  # It may send less of a range than was asked for.
                return self._next(size)
        except Exception:
            self._drop()
            raise
        return data

    def _resumed(self) -> Response:
        url = without_secrets(self._file.url)
        if not self._can_resume:
            raise ServerUnavailable(f"the server of {url} broke off its answer; run the job again")
        try:
            answer = self._file.get(f"{self._position}-{'' if self._stop is None else self._stop - 1}")
        except Exception as error:
            if status_of(error) == 416:
                raise changed(url) from None
            raise
        if (self._version and self._version.differs(answer.version)) or answer.start > self._position:
            answer.close()
            raise changed(url)
        self._version, self._arrived = answer.version, answer.start
        return answer

    def _drop(self) -> None:
        if self._answer:
            self._answer.close()
        self._answer = None

    def close(self) -> None:
        self._drop()
        super().close()


class _Ranges(io.RawIOBase):
    def __init__(self, file: WebFile, length: int) -> None:
        self._file, self._length, self._position = file, length, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._position = max(0, offset + (0, self._position, self._length)[whence])
        return self._position

    def readinto(self, buffer: Any, /) -> int:
        stop = min(self._position + len(buffer), self._length)
        with _Body(self._file, None, self._position, stop) as body:
            count = body.readinto(buffer)
        self._position += count
        return count

    def readall(self) -> bytes:
        buffer = bytearray(max(0, self._length - self._position))
        return bytes(memoryview(buffer)[: self.readinto(buffer)])
