"""The shared-memory transport: each channel is a ring buffer.

Python has no memory fence, so the counts of bytes written and read go over a socket, whose system calls
order the memory too. The ring is a file without a name, passed over that socket: it needs no /dev/shm,
no stranger can open it, and no kill can leave it behind. Where the system gives no such file,
the bytes go over the socket itself.
"""

import mmap
import os
import socket
import struct
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress

from adryad import platform
from adryad.records.codec import Buffer
from adryad.transports import sockets
from adryad.transports.pipes import PipeTransport, Receiver, Sender

RING_BYTES = 4 << 20  # For all of a writer's ports together.
LEAST_RING_BYTES = 256 << 10
_STEPS = 4  # Each end reports this many times a lap, so that both can copy at once.
_COUNT = struct.Struct("<Q")


class SharedMemoryTransport(PipeTransport):
    family = socket.AF_UNIX

    def bind(self, path: str) -> tuple[socket.socket, Callable[[], None]]:
        return platform.listen_locally(path)

    def sender(self, sock: socket.socket, ports: int) -> Sender:
        return _RingSender(sock, max(LEAST_RING_BYTES, RING_BYTES // ports))

    def receiver(self, sock: socket.socket, proof: bytes) -> Receiver:
        return _RingReceiver(sock, proof)


async def _next_count(sock: socket.socket) -> int:
    data = await sockets.receive(sock, _COUNT.size)
    if len(data) < _COUNT.size:
        raise ConnectionResetError("the other end of the ring has gone")
    return int(_COUNT.unpack(data)[0])


class _RingSender(Sender):
    _written = _announced = _read = 0

    def __init__(self, sock: socket.socket, size: int) -> None:
        super().__init__(sock)
        self._ring: memoryview | None = None
        with ExitStack() as files:
            descriptors = []
            with suppress(OSError):
                file = files.enter_context(platform.anonymous_file(size))
                self._ring, descriptors = memoryview(mmap.mmap(file.fileno(), size)), [file.fileno()]
            with suppress(ConnectionError):  # The first `send` will meet it again.
                socket.send_fds(sock, [b"R" if self._ring else b"S"], descriptors)

    async def _announce(self) -> None:
        if self._announced < self._written:
            self._announced = self._written
            await sockets.send_all(self.socket, [_COUNT.pack(self._written)])

    async def send(self, parts: Iterable[Buffer]) -> None:
        if not (ring := self._ring):
            return await super().send(parts)
        lap, step = len(ring), len(ring) // _STEPS
        for part in parts:
            rest = memoryview(part)
            while rest:
                if self._written - self._read == lap:
                    await self._announce()
                    self._read = await _next_count(self.socket)
                start = self._written % lap
                size = min(len(rest), step, lap - start, lap - self._written + self._read)
                ring[start : start + size] = rest[:size]
                rest = rest[size:]
                self._written += size
                if self._written - self._announced >= 2 * step:
                    await self._announce()
        await self._announce()

    def close(self) -> None:
        self._ring = None
        super().close()


class _RingReceiver(Receiver):
    _ring: memoryview | None = None
    _offered = False
    _written = _read = _credited = 0

    async def _take_ring(self) -> memoryview | None:
        offer, descriptors, _, _ = await sockets.when_ready(
            self.socket, lambda: socket.recv_fds(self.socket, 1, 1)
        )
        if offer == b"S":
            return None
        if not descriptors:
            raise ConnectionResetError("the writer's ring did not arrive")
        try:
            return memoryview(mmap.mmap(descriptors[0], 0, access=mmap.ACCESS_READ))
        finally:
            os.close(descriptors[0])

    async def receive(self, size: int) -> Buffer:
        if not self._offered:
            self._ring, self._offered = await self._take_ring(), True
        if not (ring := self._ring):
            return await super().receive(size)
        lap, step = len(ring), len(ring) // _STEPS
        whole = rest = memoryview(bytearray(size))
        while rest:
            if self._read == self._written:
                self._written = await _next_count(self.socket)
            start = self._read % lap
            count = min(len(rest), step, lap - start, self._written - self._read)
            rest[:count] = ring[start : start + count]
            rest = rest[count:]
            self._read += count
            if self._read - self._credited >= step:
                self._credited = self._read
                with suppress(ConnectionError):  # The writer may be done while its bytes are still here.
                    await sockets.send_all(self.socket, [_COUNT.pack(self._read)])
        return whole

    def close(self) -> None:
        self._ring = None
        super().close()
