"""The headers of a Parquet column's pages, which pyarrow does not show. They are in Thrift's compact form."""

import zlib
from typing import Any, BinaryIO

HEADER_BYTES = 256
_KIND, _SIZE, _STORED_SIZE, _CHECKSUM = 1, 2, 3, 4
_DICTIONARY_PAGE = 2
_FLAGS, _INTEGERS, _BYTES, _STRUCT = (1, 2), (4, 5, 6), 8, 12


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value, at = value | (data[at] & 127) << shift, at + 1
        if data[at - 1] < 128:
            return value, at
    raise ValueError("a page's header has an endless number")


def _integers(data: bytes, at: int, depth: int = 0) -> tuple[dict[int, int], int]:
    """A struct's own whole numbers, by field, and where it ends."""
    found, field = {}, 0
    while head := data[at]:
        field, kind, at = field + (head >> 4), head & 15, at + 1
        if head < 16 or depth > 4 or kind not in (*_FLAGS, *_INTEGERS, _BYTES, _STRUCT):
            raise ValueError("a page's header has an unknown part")
        if kind == _STRUCT:
            _, at = _integers(data, at, depth + 1)
        elif kind not in _FLAGS:
            value, at = _varint(data, at)
            if kind == _BYTES:
                at += value
            else:
                found[field] = value >> 1 ^ -(value & 1)
    return found, at + 1


def _header(file: BinaryIO, start: int, stop: int) -> tuple[dict[int, int], int]:
    """With where the page's own bytes start. Raises ValueError if it makes no sense."""
    size = HEADER_BYTES
    if start < 0:
        raise ValueError("a page lies before the file's start")
    while True:
        file.seek(start)
        try:
            header, length = _integers(file.read(size), 0)
        except IndexError:  # Statistics can make it long.
            if start + size >= stop:
                raise ValueError("a page's header is cut short") from None
            size *= 16
            continue
        if min(header.get(each, -1) for each in (_KIND, _SIZE, _STORED_SIZE)) < 0:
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
    return header[_SIZE] if header[_KIND] == _DICTIONARY_PAGE else 0


def checksums_hold(file: BinaryIO, chunk: Any) -> bool:
    """False too if that cannot be told. A writer gives a checksum to all of a chunk's pages, or none."""
    at, stop = _span(chunk)
    while at < stop:
        try:
            header, at = _header(file, at, stop)
        except ValueError:
            return False
        if _CHECKSUM not in header and header[_KIND] != _DICTIONARY_PAGE:
            break
        if _CHECKSUM in header:
            file.seek(at)
            if zlib.crc32(file.read(header[_STORED_SIZE])) != header[_CHECKSUM] & 0xFFFFFFFF:
                return False
        at += header[_STORED_SIZE]
    return True
