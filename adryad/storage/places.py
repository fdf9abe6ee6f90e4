"""Where files are: on a local disk, or at any URL that fsspec knows."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO

from adryad.errors import UsageError
from adryad.storage import archives

_URL = re.compile(r"[A-Za-z][\w+.-]*(://|::)")


def is_url(path: str) -> bool:
    return bool(_URL.match(path))


def without_secrets(path: str) -> str:
    """For messages: a URL without its password, or the query string that may sign it."""
    return (
        re.sub(r"(?<=://)([^/@:]*):[^/@]*@|\?\S*=.*", lambda m: f"{m[1]}@" if m[1] else "", path)
        if is_url(path)
        else path
    )


class Storage:
    """Opens paths and URLs. It holds connections, and no listings, for as long as one job runs."""

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        self._options = dict(options or {})
        self._connected: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, (self._options,)

    def __repr__(self) -> str:
        return "Storage()"  # The options may hold keys.

    def fresh(self) -> "Storage":
        return Storage(self._options)

    def filesystem(self, url: str) -> Any:
        """The fsspec filesystem, whose methods take `url` as it is."""
        server = "/".join(url.split("/")[:3]) + "".join(url.split("::")[1:])
        if server not in self._connected:
            if url.startswith("memory:"):
                raise UsageError(
                    "workers cannot see the script's memory://; use a folder or `ad.from_iterable`"
                )
            try:
                from fsspec.core import url_to_fs

                options = {"skip_instance_cache": True, "use_listings_cache": False} | self._options
                self._connected[server] = url_to_fs(url, **options)[0]
            except (ImportError, ValueError) as error:
                raise UsageError(
                    f"cannot use {without_secrets(url)}: {error}. URLs need fsspec and its package for "
                    "the protocol, such as adryad's extra [s3]"
                ) from None
        return self._connected[server]

    def open(self, path: str, mode: str) -> BinaryIO:
        """The bytes as they are stored."""
        if is_url(path):
            # A web server need not serve ranges, so its files are streamed.
            options = {"block_size": 0} if path.startswith(("http:", "https:")) else {}
            file: BinaryIO = self.filesystem(path).open(path.split("::")[0], mode, **options)
            return file
        return open(path, "rb", buffering=0) if mode == "rb" else open(path, "wb")

    @contextmanager
    def reading(self, path: str) -> Iterator[BinaryIO]:
        """Decompressed, if the name says so."""
        with self.open(path, "rb") as raw, archives.decompressing(raw, without_secrets(path)) as file:
            yield file

    @contextmanager
    def writing(self, path: str) -> Iterator[BinaryIO]:
        with self.open(path, "wb") as raw, archives.compressing(raw, path) as file:
            yield file
