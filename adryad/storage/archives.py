"""Compressed files, known by their suffix. Every member is read, and one that is cut off is an error."""

import importlib
import io
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, BinaryIO

from adryad.errors import DataError, UsageError

_MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "zstandard"}
_SUFFIXES = {None: "", "gzip": ".gz", "bz2": ".bz2", "xz": ".xz", "zstd": ".zst"}


def _module(path: str) -> Any:
    name = _MODULES.get(path[path.rfind(".") :].lower())
    return name and importlib.import_module(name)


def is_compressed(path: str) -> bool:
    return path[path.rfind(".") :].lower() in _MODULES


def suffix_for(compression: str | None) -> str:
    if compression not in _SUFFIXES:
        raise UsageError(f"compression must be 'gzip', 'bz2', 'xz', 'zstd' or None, not {compression!r}")
    return _SUFFIXES[compression]


@contextmanager
def decompressing(raw: BinaryIO, path: str) -> Iterator[BinaryIO]:
    if not (module := _module(path)):
        yield raw
        return
    own_error = getattr(module, "LZMAError", None) or getattr(module, "ZstdError", EOFError)
    try:
        yield (
            io.BufferedReader(_ZstdMembers(raw, module))
            if module.__name__ == "zstandard"
            else module.open(raw)
        )
    except (EOFError, OSError, zlib.error, own_error) as error:
        if isinstance(error, OSError) and error.errno:  # The disk's or the network's, and worth a retry.
            raise
        raise DataError(
            f"{path} is cut off, damaged, or misnamed ({error}). Fetch it again, or rename it"
        ) from None


def compressing(raw: BinaryIO, path: str) -> AbstractContextManager[BinaryIO]:
    module = _module(path)
    level = {"compresslevel": 6} if path.endswith(".gz") else {}  # gzip's own default, and far faster than 9.
    file: AbstractContextManager[BinaryIO] = module.open(raw, "wb", **level) if module else nullcontext(raw)
    return file


class _ZstdMembers(io.RawIOBase):
    """zstandard's own reader takes a file that ends in mid-frame for a whole one."""

    def __init__(self, raw: BinaryIO, zstandard: Any) -> None:
        self._raw = raw
        self._decompressor = zstandard.ZstdDecompressor(max_window_size=1 << 31)
        self._member: Any = None
        self._input, self._output = b"", memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._output:
            data, self._input = self._input or self._raw.read(1 << 13), b""
            if not data:
                if self._member:
                    raise EOFError("it ends inside a frame")
                return 0
            self._member = self._member or self._decompressor.decompressobj()
            self._output = memoryview(self._member.decompress(data))
            if self._member.eof:
                self._input, self._member = self._member.unused_data, None
        count = min(len(buffer), len(self._output))
        buffer[:count], self._output = self._output[:count], self._output[count:]
        return count
