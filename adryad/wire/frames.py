"""Frames: one batch of records, with the length and checksums that show it is whole."""

import struct
from typing import NamedTuple

import xxhash

from adryad.errors import ChannelDamaged, ChannelLost, UsageError
from adryad.records import codec
from adryad.records.batches import Records, count_of
from adryad.records.codec import Buffer

# Payload length, payload checksum, records, flags; then a checksum of these, so a length is never trusted.
_FIELDS = struct.Struct("<QQII")
HEADER_BYTES = _FIELDS.size + 8
MOST_FRAME_BYTES = 16 << 30
_COMPRESSED, _END, _DAMAGED = 1, 2, 4


class Frame(NamedTuple):
    records: int
    parts: list[Buffer]
    compressed: bool = False
    checksum: int | None = None  # If it has been worked out already.

    @property
    def size(self) -> int:
        return sum(map(len, self.parts))

    def payload(self) -> Buffer:
        """Joined, and not compressed."""
        payload = self.parts[0] if len(self.parts) == 1 else bytearray().join(self.parts)
        if self.compressed:
            import zstandard

            payload = bytearray(zstandard.decompress(payload))
        return payload

    def decode(self) -> Records:
        return codec.decode(self.payload())

    def compress(self) -> Frame:
        import zstandard

        return Frame(self.records, [zstandard.compress(b"".join(self.parts), 1)], compressed=True)

    def sealed(self) -> list[Buffer]:
        """The header, then the payload."""
        checksum = _checksum(self.parts) if self.checksum is None else self.checksum
        flags = _COMPRESSED if self.compressed else 0
        return [_header(self.size, checksum, self.records, flags), *self.parts]


def frame_of(records: Records) -> Frame:
    frame = Frame(count_of(records), parts := codec.encode(records), False, _checksum(parts))
    if frame.size > MOST_FRAME_BYTES:
        raise UsageError(
            f"a record takes {frame.size >> 30} GiB, and the limit is {MOST_FRAME_BYTES >> 30}; "
            "yield it in pieces"
        )
    return frame


def _checksum(parts: list[Buffer]) -> int:
    checksum = xxhash.xxh3_64()
    for part in parts:
        checksum.update(part)
    return checksum.intdigest()


def _header(size: int, checksum: int, records: int, flags: int) -> bytes:
    fields = _FIELDS.pack(size, checksum, records, flags)
    return fields + xxhash.xxh3_64_digest(fields)


def end_of_stream(frames: int) -> bytes:
    """The header that closes a stream. It counts the frames before it, so that none can go missing."""
    return _header(0, frames, 0, _END)


def damaged_stream() -> bytes:
    """Closes a stream whose source has turned out to be unreadable."""
    return _header(0, 0, 0, _DAMAGED)


class Header(NamedTuple):
    size: int
    checksum: int
    records: int
    flags: int

    @classmethod
    def parse(cls, data: Buffer) -> Header:
        fields = bytes(data[: _FIELDS.size])
        if len(data) != HEADER_BYTES or xxhash.xxh3_64_digest(fields) != data[_FIELDS.size :]:
            raise ChannelLost("a frame's header is damaged or cut short")
        header = cls(*_FIELDS.unpack(fields))
        if header.size > MOST_FRAME_BYTES:
            raise ChannelLost(f"a frame of {header.size:,} bytes is over the limit")
        return header

    def ends_stream(self, frames: int) -> bool:
        if self.flags & _DAMAGED:
            raise ChannelDamaged("it is missing or damaged there")
        if self.flags & _END and self.checksum != frames:
            raise ChannelLost(f"{frames} of its {self.checksum} frames arrived")
        return bool(self.flags & _END)

    def frame(self, payload: Buffer) -> Frame:
        if len(payload) != self.size or xxhash.xxh3_64_intdigest(payload) != self.checksum:
            raise ChannelLost("a frame is damaged or cut short")
        return Frame(self.records, [payload], bool(self.flags & _COMPRESSED), self.checksum)
