"""Parses the page headers of a Parquet column, which pyarrow does not show, and checks their CRCs."""

import zlib
from typing import Any, BinaryIO

from adryad.storage.formats.parquet import thrift

HEADER_BYTES = 256
_KIND, _SIZE, _STORED_SIZE, _CHECKSUM = 1, 2, 3, 4
_DICTIONARY_PAGE = 2


def _header(file: BinaryIO, start: int, stop: int) -> tuple[dict[int, Any], int]:
    """A page's header, and where its own bytes start. Raises ValueError if it makes no sense."""
    size = HEADER_BYTES
    if start < 0:
        raise ValueError("a page lies before the file's start")
    while True:
        file.seek(start)
        try:
            header, length = thrift.read_struct(file.read(size), 0)
        except IndexError:  # Statistics can make it long.
            if start + size >= stop:
                raise ValueError("a page's header is cut short") from None
            size *= 16
            continue
        if not all(type(x) is int and x >= 0 for x in map(header.get, (_KIND, _SIZE, _STORED_SIZE))):
            raise ValueError("a page's header lacks its size")
        return header, start + length


def _span(chunk: Any) -> tuple[int, int]:
    start = min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)), default=0)
    return start, start + chunk.total_compressed_size


def dictionary_bytes(file: BinaryIO, chunk: Any) -> int:
    """The size of the column chunk's dictionary, unpacked, or a bound on it."""
    try:
        header, _ = _header(file, *_span(chunk))
    except ValueError:
        return int(chunk.total_uncompressed_size)
    return int(header[_SIZE]) if header[_KIND] == _DICTIONARY_PAGE else 0


def checksums_hold(file: BinaryIO, chunk: Any) -> bool:
    """Whether a chunk's page checksums surely match. A writer gives one to all of its pages, or to none."""
    at, stop = _span(chunk)
    while at < stop:
        try:
            header, at = _header(file, at, stop)
        except ValueError:
            return False
        if _CHECKSUM not in header and header[_KIND] != _DICTIONARY_PAGE:
            break
        if type(header.get(_CHECKSUM)) is int:
            file.seek(at)
            if zlib.crc32(file.read(header[_STORED_SIZE])) != header[_CHECKSUM] & 0xFFFFFFFF:
                return False
        at += header[_STORED_SIZE]
    return True
