"""`Storage`, which opens files on a local disk or at any URL that fsspec knows."""

import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING, Any, BinaryIO, cast

from adryad.errors import AdryadError, UsageError
from adryad.runtime import secrets
from adryad.storage.filesystems import compression, disk_files
from adryad.storage.filesystems.listed import Listed, pinned
from adryad.storage.filesystems.urls import (
    SECRET,
    is_url,
    links,
    own_name,
    reason_without_secrets,
    without_secrets,
)

if TYPE_CHECKING:
    from adryad.storage.filesystems.web_files import WebFile


READ_AHEAD_BYTES = 8 << 20  # s3fs would fetch 50 MB to find the end of one line.
MOST_WEB_FILES = 4  # Each may hold a copy on disk.
REUSE_SECONDS = 60  # So that a change to a file of credentials still comes to be seen.
OPTIONS_VARIABLE = "ADRYAD_STORAGE_OPTIONS"  # For a replay.
_PUBLIC_OPTIONS = ("endpoint_url", "region_name", "anon")  # Without them, a replay would ask another server.

# An S3 client takes longer to make than a small job to run, so the next job may have the same one.
_recent: dict[str, tuple[Any, Any]] = {}


@contextmanager
def explaining_errors(verb: str, url: str) -> Iterator[None]:
    """Turns a filesystem's own errors into a UsageError that names the path and the cure."""
    try:
        yield
    except AdryadError:
        raise
    except Exception as error:
        _recent.clear()
        raise UsageError(
            f"cannot {verb} {without_secrets(url)} ({reason_without_secrets(error, url)}); check the "
            "address, that its bucket exists, and the credentials in the environment or `storage_options=`"
        ) from None


@contextmanager
def keeping_secrets(path: str) -> Iterator[None]:
    """Removes a URL's password and signature from errors, which stay worth a retry."""
    try:
        yield
    except Exception as error:
        if isinstance(error, AdryadError) or without_secrets(path) == path:
            raise
        kind = type(error) if type(error) in (FileNotFoundError, PermissionError) else ConnectionError
        raise kind(reason_without_secrets(error, path)) from None


def _is_streamed(path: str) -> bool:
    """Whether it is a web address that is not wrapped in a cache or an archive."""
    return path.startswith(("http://", "https://"))


def _connect(url: str, options: dict[str, Any]) -> Any:
    from fsspec.core import url_to_fs

    if not url.startswith("s3://") or "::" in url:
        return url_to_fs(url, **options)[0]
    setting = options, dict(os.environ), os.getpid(), time.monotonic() // REUSE_SECONDS
    if not (known := _recent.get("s3")) or known[0] != setting:
        known = _recent["s3"] = setting, url_to_fs(url, **options)[0]
    return known[1]


def _note_secrets(options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if isinstance(value, Mapping):
            _note_secrets(value)
        elif isinstance(value, str) and secrets.NAME.search(str(name)):
            secrets.note(value, f"the `{name}` of `storage_options`")


def _public(options: Mapping[str, Any]) -> dict[str, Any]:
    inner = {name: _public(value) for name, value in options.items() if isinstance(value, Mapping)}
    return {name: each for name, each in inner.items() if each} | {
        name: without_secrets(value) if isinstance(value, str) else value
        for name, value in options.items()
        if name in _PUBLIC_OPTIONS and isinstance(value, (str, bool))
    }


def _unpickled(public: dict[str, Any], options: dict[str, Any] | secrets.Withheld) -> Storage:
    if not isinstance(options, secrets.Withheld):
        return Storage(options)
    if not options.text:
        return Storage(public)
    with suppress(ValueError):
        if isinstance(given := json.loads(options.text), dict):
            return Storage(given if _public(given) else public | given)
    raise UsageError(
        f"""{options.variable} must be a JSON object, such as {{"key": "...", "secret": "..."}}"""
    )


class Storage:
    """Opens paths and URLs. It holds connections, and no listings, for as long as one job runs."""

    stays_open = True  # Whether a file can be opened again once its records have been read.

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        if not isinstance(options, Mapping | None):
            raise UsageError(f"`storage_options` must be a dict, not {type(options).__name__}")
        self._options = dict(options or {})
        self._connected: dict[str, Any] = {}
        self._web_files: dict[tuple[str, Any], WebFile] = {}
        _note_secrets(self._options)

    def __reduce__(self) -> tuple[Any, ...]:
        if (public := _public(self._options)) == self._options:
            return Storage, (public,)
        what = "the `storage_options`, as JSON. The filesystem's own, such as AWS_ACCESS_KEY_ID, serve too"
        return _unpickled, (public, secrets.Secret(self._options, OPTIONS_VARIABLE, what))

    def __repr__(self) -> str:
        return "Storage()"  # The options may hold keys.

    def as_fingerprinted(self) -> object:
        """Nothing for a checkpoint: the options are credentials, which change no record."""
        return None

    def fresh(self) -> Storage:
        return Storage(self._options)

    def filesystem(self, url: str) -> Any:
        """The fsspec filesystem, whose methods take the URL's own link as it is."""
        for secret in SECRET.findall(url) if "?" in url or "@" in url else ():
            kind = "query" if secret.startswith("?") else "login"
            secrets.note(secret if kind == "query" else secret[:-1], f"the {kind} of {without_secrets(url)}")
        before, own, after = links(url)
        server = before + "/".join(own.split("/")[: 1 if after else 3]) + after
        if server not in self._connected:
            # fsspec would take a `::` in a name for a link.
            address = before + re.sub(r"::(?![^/]*\])", "", own) + after
            protocols = re.findall(r"(?:^|::)([\w+.-]+)(?=://|::)", address)
            if "memory" in protocols:
                raise UsageError(
                    "workers cannot see the script's memory://; use a folder or `ad.from_iterable`"
                )
            uncached = {"skip_instance_cache": True, "use_listings_cache": False}
            options = {"skip_instance_cache": True} if before else uncached
            chained = {name: uncached | self._options.get(name, {}) for name in protocols[1:]}
            try:
                self._connected[server] = _connect(address, options | self._options | chained)
            except (ImportError, ValueError) as error:
                raise UsageError(
                    f"cannot use {without_secrets(url)} ({reason_without_secrets(error, url)}). "
                    "URLs need fsspec and its package for the protocol, such as adryad's extra [s3]"
                ) from None
        return self._connected[server]

    def make_folder(self, path: str) -> None:
        if not is_url(path):
            os.makedirs(path, exist_ok=True)
        # Object stores, whose clients are async, have no folders, and would create a misspelt bucket.
        elif not (filesystem := self.filesystem(path)).async_impl:
            filesystem.makedirs(path, exist_ok=True)

    def open(self, path: str, mode: str) -> BinaryIO:
        """The bytes as they are stored. A file that is opened for reading can seek."""
        if not is_url(path):
            return open(path, "rb", buffering=0) if mode == "rb" else open(path, "wb")
        if mode == "rb":
            return self._seeking_at(path, None)
        with keeping_secrets(path):
            return cast(BinaryIO, self.filesystem(path).open(links(path)[1], mode))

    def names_in(self, folder: str) -> list[str]:
        if not is_url(folder):
            return os.listdir(folder)
        from adryad.storage.filesystems.server_faults import fetch_with_retries

        filesystem = self.filesystem(folder)
        path = filesystem._strip_protocol(links(folder)[1])
        return [
            each.rpartition("/")[2]
            for each in fetch_with_retries(folder, lambda: filesystem.ls(path, detail=False))
        ]

    def describe(self, url: str) -> tuple[int, Any]:
        """One file's size and version, from one try."""
        from adryad.storage.filesystems import store_files, web_requests

        if _is_streamed(url):
            version = web_requests.described(self.filesystem(url), url).version
            return version.length or 0, version
        info = self.filesystem(url).info(links(url)[1])
        return info["size"] or 0, store_files.version_of(info)

    def seeking(self, file: Listed) -> BinaryIO:
        """A listed file's bytes as they are stored, in any order. Reading fails if it has changed."""
        return self._seeking_at(file.path, pinned(file)) if is_url(file.path) else disk_files.opened(file)

    def has_ranges(self, file: Listed) -> bool:
        """Whether a part of it can be had without the rest."""
        with suppress(OSError):  # Reading it will say what is wrong.
            return not _is_streamed(file.path) or self._web_file(file.path, pinned(file)).has_ranges()
        return False

    def _seeking_at(self, url: str, version: Any) -> BinaryIO:
        from adryad.storage.filesystems.server_faults import fetch_with_retries
        from adryad.storage.filesystems.store_files import StoreFile

        if _is_streamed(url):
            return self._web_file(url, version).seeking(READ_AHEAD_BYTES)
        options = {} if "default_block_size" in self._options else {"block_size": READ_AHEAD_BYTES}
        filesystem = fetch_with_retries(url, lambda: self.filesystem(url))  # That of an archive opens it.
        return cast(BinaryIO, StoreFile(filesystem, url, version, options))

    def _web_file(self, url: str, version: Any) -> WebFile:
        from adryad.storage.filesystems.web_files import WebFile

        if not (file := self._web_files.get((url, version))):
            if len(self._web_files) >= MOST_WEB_FILES:
                self._web_files = {}
            file = self._web_files[url, version] = WebFile(self.filesystem(url), url, version)
        return file

    @contextmanager
    def reading(self, source: Listed | str) -> Iterator[BinaryIO]:
        """Opens a file to stream it, decompressed if its name says so."""
        path, version = (source, None) if isinstance(source, str) else (source.path, pinned(source))
        stored: AbstractContextManager[BinaryIO]
        if _is_streamed(path):
            stored = self._web_file(path, version).streamed()
        else:
            stored = self.open(source, "rb") if isinstance(source, str) else self.seeking(source)
        with stored as raw, compression.decompressing(raw, own_name(path)) as file:
            yield file

    @contextmanager
    def writing(self, path: str) -> Iterator[BinaryIO]:
        with self.open(path, "wb") as raw:
            try:
                with compression.compressing(raw, path) as file:
                    yield file
            except BaseException:
                if hasattr(raw, "discard"):  # Closing an upload would publish what it has so far.
                    with suppress(Exception):
                        raw.discard()
                    cast(Any, raw).closed = True
                raise
