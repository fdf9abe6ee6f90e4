"""The file transport: one scratch file for each writer, with an index of its ports.

The file starts with a signature and, for each port, the offset of that port's index. Frames follow, then
the indexes: frames that list the offsets and record counts of a port's frames. The offsets at the start
are written last, so an unfinished file cannot be read.
"""

import os
import struct
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

import msgpack

from adryad.errors import ChannelLost
from adryad.transports.compression import Compression
from adryad.transports.interface import Reader, Transport, Writer
from adryad.transports.scratch import append_frame, explaining_full_disk, read_frame
from adryad.wire.frames import HEADER_BYTES, Frame

_SIGNATURE = b"adryad\x00\x01"  # The last byte is the version.
_OFFSET = struct.Struct("<Q")
_EMPTY = 0xE3C1_9A57_D6B8_4F2D  # Less its port, in place of an offset. Damage is unlikely to give this.
BATCH_BYTES = 1 << 20  # What a daemon reads or writes in one call to another thread.


class FileTransport(Transport):
    async def create(self, path: str, ports: int) -> Writer:
        return FileWriter(path, ports)

    async def open(self, address: str, port: int) -> Reader:
        return FileReader(address, port)

    async def discard(self, address: str) -> None:
        import aiofiles.os

        await aiofiles.os.remove(address)


class FileWriter(Writer):
    """It never waits, so code that is not async may use `put` and `complete`."""

    def __init__(self, path: str, ports: int) -> None:
        self.address = path
        self._indexes: list[list[tuple[int, int]]] = [[] for _ in range(ports)]
        self._compression = Compression()
        self._size = len(_SIGNATURE) + ports * _OFFSET.size
        with explaining_full_disk(path):
            self._file = open(path, "xb", buffering=1 << 16)  # noqa: SIM115
            self._file.write(bytes(self._size))

    def _append(self, frame: Frame) -> int:
        offset = self._size
        append_frame(self._file, frame)
        self._size += HEADER_BYTES + frame.size
        return offset

    async def write(self, ports: Sequence[int], frame: Frame) -> None:
        self.put(ports, frame)

    def put(self, ports: Sequence[int], frame: Frame) -> None:
        frame = self._compression.prepare(frame)
        began = time.perf_counter()
        with explaining_full_disk(self.address):
            entry = self._append(frame), frame.records
        self._compression.wrote(frame.size, time.perf_counter() - began)
        for port in ports:
            self._indexes[port].append(entry)

    async def finish(self) -> None:
        self.complete()

    def complete(self) -> None:
        with explaining_full_disk(self.address):
            offsets = [
                _OFFSET.pack(
                    self._append(Frame(0, [msgpack.packb((port, index))])) if index else _EMPTY - port
                )
                for port, index in enumerate(self._indexes)
            ]
            self._file.flush()
            os.pwrite(self._file.fileno(), b"".join([_SIGNATURE, *offsets]), 0)

    def close(self) -> None:
        with suppress(OSError):  # Only an unfinished file has anything left to flush.
            self._file.close()


class FileReader(Reader):
    """Holds no descriptor between reads, so a vertex can merge more channels than it may open files."""

    def __init__(self, path: str, port: int) -> None:
        self._path = path
        descriptor = os.open(path, os.O_RDONLY)
        try:
            entry = os.pread(descriptor, _OFFSET.size, len(_SIGNATURE) + port * _OFFSET.size)
            if os.pread(descriptor, len(_SIGNATURE), 0) != _SIGNATURE or len(entry) < _OFFSET.size:
                raise ChannelLost("the file is unfinished or damaged")
            self._frames: deque[tuple[int, int]] = deque()
            if (offset := _OFFSET.unpack(entry)[0]) == _EMPTY - port:
                return
            index = read_frame(descriptor, offset % (1 << 62))
        finally:
            os.close(descriptor)
        owner, frames = (None, []) if index.records else msgpack.unpackb(index.parts[0])
        if owner != port:
            raise ChannelLost("the file's index is damaged")
        self._frames += frames

    async def read(self) -> Frame | None:
        return self.take()

    def take(self) -> Frame | None:
        if not self._frames:
            return None
        descriptor = os.open(self._path, os.O_RDONLY)
        try:
            return read_frame(descriptor, self._frames.popleft()[0])
        finally:
            os.close(descriptor)

    async def skip(self, records: int) -> int:
        return self.pass_over(records)

    def pass_over(self, records: int) -> int:
        skipped = 0
        while self._frames and skipped + self._frames[0][1] <= records:
            skipped += self._frames.popleft()[1]
        return skipped

    def close(self) -> None:
        self._frames.clear()
