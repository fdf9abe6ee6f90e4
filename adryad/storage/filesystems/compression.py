"""Compression codecs, chosen by suffix. Every member is read, and one that is cut off is an error."""

import importlib
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, BinaryIO

from adryad.errors import DataError, UsageError

_MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "zstandard"}
_TARS = {".tgz": "gzip", ".tbz": "bz2", ".tbz2": "bz2", ".txz": "lzma", ".tzst": "zstandard"}
_ARCHIVES = (".zip", ".tar", *_TARS, *(f".tar{suffix}" for suffix in _MODULES))
_MODULES |= _TARS
_SUFFIXES = {None: "", "gzip": ".gz", "bz2": ".bz2", "xz": ".xz", "zstd": ".zst"}
_STEP_BYTES = 1 << 16


def _module(path: str) -> Any:
    name = _MODULES.get(path[path.rfind(".") :].lower())
    return name and importlib.import_module(name)


def is_compressed(path: str) -> bool:
    return path[path.rfind(".") :].lower() in _MODULES


def is_archive(path: str) -> bool:
    """Whether the name is that of a tar or zip archive."""
    return path[-8:].lower().endswith(_ARCHIVES)


def damaged(path: str, why: object) -> DataError:
    return DataError(f"{path} is cut off, damaged, or misnamed ({why}). Fetch it again, or rename it")


def suffix_for(compression: str | None) -> str:
    if compression not in _SUFFIXES:
        raise UsageError(f"compression must be 'gzip', 'bz2', 'xz', 'zstd' or None, not {compression!r}")
    return _SUFFIXES[compression]


@contextmanager
def decompressing(raw: BinaryIO, path: str) -> Iterator[BinaryIO]:
    module = _module(path)
    yield io.BufferedReader(_Members(raw, path, *_decompressors(module)), _STEP_BYTES) if module else raw


def _decompressors(module: Any) -> tuple[Callable[[], Any], type[Exception]]:
    """What makes a decompressor for one member, and what that raises."""
    match module.__name__:
        case "gzip":
            return partial(zlib.decompressobj, 16 + zlib.MAX_WBITS), zlib.error
        case "bz2":
            return module.BZ2Decompressor, OSError
        case "lzma":
            return module.LZMADecompressor, module.LZMAError
    return module.ZstdDecompressor(max_window_size=1 << 31).decompressobj, module.ZstdError


def compressing(raw: BinaryIO, path: str) -> AbstractContextManager[BinaryIO]:
    module = _module(path)
    how = {"compresslevel": 6} if path.endswith(".gz") else {}  # gzip's own default, and far faster than 9.
    if path.endswith(".zst"):  # The one format whose checksum is optional.
        how = {"cctx": module.ZstdCompressor(write_checksum=True)}
    file: AbstractContextManager[BinaryIO] = module.open(raw, "wb", **how) if module else nullcontext(raw)
    return file


class _Members(io.RawIOBase):
    """Decompresses every member of a file, since the libraries' own readers each lose data in silence.

    gzip accepts a file of no bytes, zstandard one that ends in mid-frame, and bz2 and lzma stop at padding
    or at a later member that is damaged.
    """

    def __init__(self, raw: BinaryIO, path: str, start: Callable[[], Any], fault: type[Exception]) -> None:
        self._raw, self._path, self._start, self._fault = raw, path, start, fault
        self._member: Any = start()
        self._input, self._output = b"", memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._output:
            if not self._advance():
                return 0
        count = min(len(buffer), len(self._output))
        buffer[:count], self._output = self._output[:count], self._output[count:]
        return count

    def _advance(self) -> bool:
        data = b""
        if getattr(self._member, "needs_input", True):
            data, self._input = self._input or self._raw.read(1 << 13), b""
            if not data:
                if self._member:
                    raise damaged(self._path, "it ends too soon")
                return False
        if not self._member:
            if not (data := data.lstrip(b"\0")):  # Zeros may pad a member.
                return True
            self._member = self._start()
        # A few bytes of bz2 or xz can stand for very many, so those are taken a step at a time.
        limit = [_STEP_BYTES] if hasattr(self._member, "needs_input") else []
        try:
            self._output = memoryview(self._member.decompress(data, *limit))
        except self._fault as error:
            raise damaged(self._path, error) from None
        if self._member.eof:
            self._input, self._member = self._member.unused_data, None
        return True
