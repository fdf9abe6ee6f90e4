"""Where files are: on a local disk, or at any URL that fsspec knows."""

import io
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, BinaryIO, cast
from urllib.parse import unquote

from adryad.errors import AdryadError, UsageError
from adryad.storage import archives
from adryad.storage.listed import Listed
from adryad.vertex import secrets

READ_AHEAD_BYTES = 8 << 20  # s3fs would fetch 50 MB to find the end of one line.
REUSE_SECONDS = 60  # So that a change to a file of credentials still comes to be seen.
OPTIONS_VARIABLE = "ADRYAD_STORAGE_OPTIONS"  # For a replay.
_PUBLIC_OPTIONS = ("endpoint_url", "region_name", "anon")  # Without them, a replay would ask another server.

# A chain such as `simplecache::zip://a.txt::s3://bucket/b.zip`: wrappers, the file, and what holds it.
_URL = re.compile(r"((?:\w+::)*)([A-Za-z][\w+.-]*://(?:\[[^]/]*\])?.*?)(::.*)?", re.DOTALL)
# A web address's login, any other's password, and a query string, which may sign it.
SECRET = re.compile(
    r"(?:(?<=http://)|(?<=https://))[^/\s]*@|(?<=://)[^/\s:]*:[^/\s]*@|\?[^\s/=]*=(?:(?!::)[^\s'\"])*"
)

# An S3 client takes longer to make than a small job to run, so the next job may have the same one.
_recent: dict[str, tuple[Any, Any]] = {}


def is_url(path: str) -> bool:
    return "://" in path and bool(_URL.fullmatch(path))


def links(path: str) -> tuple[str, str, str]:
    """The link of a chain that names the file, with what comes before and after it."""
    found = _URL.fullmatch(path) if "::" in path else None
    return (found[1], found[2], found[3] or "") if found else ("", path, "")


def is_web(path: str) -> bool:
    return links(path)[1].startswith(("http://", "https://"))


def inside(folder: str, name: str) -> str:
    before, own, after = links(folder)
    return f"{before}{own}{'' if own.endswith('://') else '/'}{name}{after}"


def parent_and_name(path: str) -> tuple[str, str]:
    before, own, after = links(path)
    parent, _, name = own.rpartition("/")
    return f"{before}{parent}{'/' if parent.endswith(':/') else ''}{after}", name


def without_secrets(path: str) -> str:
    """For messages: a URL without its password, or the query string that may sign it."""
    return SECRET.sub("", path) if is_url(path) else path


def own_name(path: str) -> str:
    """The part of a path or URL that ends with the file's suffix."""
    return without_secrets(links(path)[1]) if "://" in path else path


def reason_without_secrets(error: BaseException, url: str) -> str:
    """What a library says went wrong. It may quote the URL in a spelling of its own."""
    text = SECRET.sub("", str(error))
    for secret in SECRET.findall(url):
        text = text.replace(secret, "").replace(unquote(secret), "")
    return f"{type(error).__name__}: {text}"


@contextmanager
def explaining(verb: str, url: str) -> Iterator[None]:
    """In the script: each filesystem has errors of its own, which seldom name the path or the cure."""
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
    """A failure to reach `path` stays one that is worth a retry, but no longer quotes what signs it."""
    try:
        yield
    except Exception as error:
        if isinstance(error, AdryadError) or without_secrets(path) == path:
            raise
        kind = type(error) if type(error) in (FileNotFoundError, PermissionError) else ConnectionError
        raise kind(reason_without_secrets(error, path)) from None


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

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        if not isinstance(options, Mapping | None):
            raise UsageError(f"`storage_options` must be a dict, not {type(options).__name__}")
        self._options = dict(options or {})
        self._connected: dict[str, Any] = {}
        _note_secrets(self._options)

    def __reduce__(self) -> tuple[Any, ...]:
        if (public := _public(self._options)) == self._options:
            return Storage, (public,)
        what = "the `storage_options`, as JSON. The filesystem's own, such as AWS_ACCESS_KEY_ID, serve too"
        return _unpickled, (public, secrets.Secret(self._options, OPTIONS_VARIABLE, what))

    def __repr__(self) -> str:
        return "Storage()"  # The options may hold keys.

    def as_fingerprinted(self) -> object:
        """Its options are credentials, which change no record."""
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
            protocols = re.findall(r"(?:^|::)([\w+.-]+)(?=://|::)", url)
            if "memory" in protocols:
                raise UsageError(
                    "workers cannot see the script's memory://; use a folder or `ad.from_iterable`"
                )
            uncached = {"skip_instance_cache": True, "use_listings_cache": False}
            options = {"skip_instance_cache": True} if before else uncached
            chained = {name: uncached | self._options.get(name, {}) for name in protocols[1:]}
            try:
                self._connected[server] = _connect(url, options | self._options | chained)
            except (ImportError, ValueError) as error:
                raise UsageError(
                    f"cannot use {without_secrets(url)} ({reason_without_secrets(error, url)}). "
                    "URLs need fsspec and its package for the protocol, such as adryad's extra [s3]"
                ) from None
        return self._connected[server]

    def open(self, path: str, mode: str) -> BinaryIO:
        """The bytes as they are stored. A file that is opened for reading can seek."""
        if not is_url(path):
            return open(path, "rb", buffering=0) if mode == "rb" else open(path, "wb")
        with keeping_secrets(path):
            if path.startswith(("http:", "https:")) and not self._serves_ranges(path):
                return self._downloaded(path)
            tuned = mode == "rb" and "default_block_size" not in self._options
            options = {"block_size": READ_AHEAD_BYTES} if tuned else {}
            return cast(BinaryIO, self.filesystem(path).open(links(path)[1], mode, **options))

    def seeking(self, file: Listed) -> BinaryIO:
        """A listed file's bytes as they are stored, in any order."""
        return self.open(file.path, "rb")

    def _streamed(self, url: str, **options: Any) -> BinaryIO:
        with keeping_secrets(url):
            return io.BufferedReader(_Download(self.filesystem(url).open(url, block_size=0, **options), url))

    def _serves_ranges(self, url: str) -> bool:
        with self._streamed(url, headers=self._options.get("headers", {}) | {"Range": "bytes=0-0"}) as file:
            return len(file.read(2)) == 1

    def _downloaded(self, url: str) -> BinaryIO:
        with ExitStack() as on_failure, self._streamed(url) as file:
            copy = on_failure.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(file, copy)
            copy.seek(0)
            on_failure.pop_all()
            return copy

    @contextmanager
    def reading(self, source: Listed | str) -> Iterator[BinaryIO]:
        """Decompressed, if the name says so. Web servers need not serve ranges, so files are streamed."""
        path = source if isinstance(source, str) else source.path
        raw = self._streamed(path) if path.startswith(("http:", "https:")) else self.open(path, "rb")
        with raw, archives.decompressing(raw, own_name(path)) as file:
            yield file

    @contextmanager
    def writing(self, path: str) -> Iterator[BinaryIO]:
        with self.open(path, "wb") as raw:
            try:
                with archives.compressing(raw, path) as file:
                    yield file
            except BaseException:
                if hasattr(raw, "discard"):  # Closing an upload would publish what it has so far.
                    with suppress(Exception):
                        raw.discard()
                    cast(Any, raw).closed = True
                raise


class _Download(io.RawIOBase):
    """fsspec's stream gives what has arrived, which may be less than was asked for."""

    def __init__(self, stream: Any, url: str) -> None:
        self._stream, self._url = stream, url

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with keeping_secrets(self._url):
            data = self._stream.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._stream.close()
        super().close()
