"""Channels as rings in shared memory.

Python has no memory fence, so the counts of bytes written and read go over a socket, whose system calls
order the memory too. The ring is a file without a name, passed over that socket: it needs no /dev/shm,
no stranger can open it, and no kill can leave it behind.
"""

import mmap
import os
import socket
import struct
from collections.abc import Iterable
from contextlib import suppress

from adryad.records.codec import Buffer
from adryad.transports import sockets
from adryad.transports.pipes import PipeTransport, Receiver, Sender

RING_BYTES = 4 << 20
_STEP = RING_BYTES // 4  # Each end reports at least this often, so that both can copy at once.
_COUNT = struct.Struct("<Q")


class SharedMemoryTransport(PipeTransport):
    family = socket.AF_UNIX
    listen_at = ""  # Linux picks a name that is in no filesystem.

    def sender(self, sock: socket.socket) -> Sender:
        return _RingSender(sock)

    def receiver(self, sock: socket.socket) -> Receiver:
        return _RingReceiver(sock)


async def _next_count(sock: socket.socket) -> int:
    data = await sockets.receive(sock, _COUNT.size)
    if len(data) < _COUNT.size:
        raise ConnectionResetError("the other end of the ring has gone")
    return int(_COUNT.unpack(data)[0])


class _RingSender(Sender):
    _ring: memoryview | None = None
    _written = _announced = _read = 0

    def _share_ring(self) -> memoryview:
        descriptor = os.memfd_create("adryad-channel")
        try:
            os.ftruncate(descriptor, RING_BYTES)
            socket.send_fds(self.socket, [b"R"], [descriptor])
            return memoryview(mmap.mmap(descriptor, RING_BYTES))
        finally:
            os.close(descriptor)

    async def _announce(self) -> None:
        if self._announced < self._written:
            self._announced = self._written
            await sockets.send_all(self.socket, [_COUNT.pack(self._written)])

    async def send(self, parts: Iterable[Buffer]) -> None:
        ring = self._ring = self._ring or self._share_ring()
        for part in parts:
            rest = memoryview(part)
            while rest:
                if self._written - self._read == RING_BYTES:
                    await self._announce()
                    self._read = await _next_count(self.socket)
                start = self._written % RING_BYTES
                size = min(len(rest), _STEP, RING_BYTES - start, RING_BYTES - self._written + self._read)
                ring[start : start + size] = rest[:size]
                rest = rest[size:]
                self._written += size
                if self._written - self._announced >= 2 * _STEP:
                    await self._announce()
        await self._announce()


class _RingReceiver(Receiver):
    _ring: memoryview | None = None
    _written = _read = _credited = 0

    async def _take_ring(self) -> memoryview:
        _, descriptors, _, _ = await sockets.when_ready(
            self.socket, lambda: socket.recv_fds(self.socket, 1, 1)
        )
        if not descriptors:
            raise ConnectionResetError("the writer went before it shared its ring")
        try:
            return memoryview(mmap.mmap(descriptors[0], RING_BYTES, access=mmap.ACCESS_READ))
        finally:
            os.close(descriptors[0])

    async def receive(self, size: int) -> Buffer:
        ring = self._ring = self._ring or await self._take_ring()
        whole = rest = memoryview(bytearray(size))
        while rest:
            if self._read == self._written:
                self._written = await _next_count(self.socket)
            start = self._read % RING_BYTES
            count = min(len(rest), _STEP, RING_BYTES - start, self._written - self._read)
            rest[:count] = ring[start : start + count]
            rest = rest[count:]
            self._read += count
            if self._read - self._credited >= _STEP:
                self._credited = self._read
                with suppress(ConnectionError):  # The writer may be done while its bytes are still here.
                    await sockets.send_all(self.socket, [_COUNT.pack(self._read)])
        return whole
