"""Requests to web servers, on fsspec's session. Its own methods hide statuses and headers."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from adryad.storage.filesystems.server_faults import status_of
from adryad.storage.filesystems.urls import links


class Version(NamedTuple):
    """A web file's validators. Each is None if the server does not give it."""

    etag: str | None
    modified: str | None
    length: int | None

    def differs(self, other: Version) -> bool:
        pairs = zip(self, other, strict=True)
        return any(ours != theirs for ours, theirs in pairs if ours is not None and theirs is not None)


class Response:
    """A response whose body is still to be read, and is not decoded unless that is asked for."""

    def __init__(
        self, filesystem: Any, method: str, url: str, span: str | None = None, decoded: bool = False
    ) -> None:
        self._loop, options = filesystem.loop, filesystem.kwargs
        # Sizes and ranges are then those of the file itself.
        headers = dict(options.get("headers") or {}) | {"Accept-Encoding": "identity"}
        headers |= {"Range": f"bytes={span}"} if span else {}
        options = options | {"headers": headers, "auto_decompress": decoded, "raise_for_status": True}

        async def request() -> Any:
            session = await filesystem.set_session()
            return await session.request(method, filesystem.encode_url(links(url)[1]), **options)

        self._response = self._wait(request)
        self.headers: Mapping[str, str] = self._response.headers
        self.encoding = self.headers.get("Content-Encoding", "").strip().lower().replace("identity", "")
        self.is_partial: bool = self._response.status == 206
        given, _, length = self.headers.get("Content-Range", "").removeprefix("bytes ").partition("/")
        self.start = int(given.partition("-")[0]) if self.is_partial else 0
        length = length if self.is_partial else self.headers.get("Content-Length", "")
        self.version = Version(
            self.headers.get("ETag", "").removeprefix("W/") or None,
            self.headers.get("Last-Modified"),
            int(length) if length.isdigit() else None,
        )

    def _wait(self, function: Any, *arguments: Any) -> Any:
        from fsspec.asyn import sync

        return sync(self._loop, function, *arguments)

    def read(self, size: int) -> bytes:
        """What has arrived, which may be less than was asked for."""
        data: bytes = self._wait(self._response.content.read, size)
        return data

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._response.close)


def described(filesystem: Any, url: str) -> Response:
    """A response with a URL's headers. It tries GET where HEAD is refused, as it is for a signed URL."""
    try:
        (answer := Response(filesystem, "HEAD", url)).close()
        if answer.version.length or answer.encoding:
            return answer
    except Exception as error:
        if status_of(error) in (429, 503):
            raise
    (answer := Response(filesystem, "GET", url)).close()
    return answer
