"""The reading end of a connection to a daemon. It copies each byte once; asyncio's streams do thrice."""

import asyncio
from typing import cast

from adryad.wire.connection import keep_alive

READ_AHEAD_BYTES = 512 << 10


class Line(asyncio.BufferedProtocol):
    def __init__(self) -> None:
        self.is_open = True
        self._buffer = memoryview(bytearray(READ_AHEAD_BYTES))
        self._taken = self._filled = 0
        self._changed = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        keep_alive(transport)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer[self._filled :]

    def buffer_updated(self, nbytes: int) -> None:
        self._filled += nbytes
        if self._filled == READ_AHEAD_BYTES:
            self._transport.pause_reading()
        self._changed.set()

    def connection_lost(self, error: Exception | None) -> None:
        self.is_open = False
        self._changed.set()

    def write(self, data: bytes) -> None:
        if not self.is_open or self._transport.is_closing():
            raise ConnectionResetError(0, "the connection broke off")
        self._transport.write(data)

    async def read_into(self, target: memoryview) -> int:
        """Says how many bytes it read, which is none only once the connection has ended."""
        while not self._filled and self.is_open:
            self._changed.clear()
            await self._changed.wait()
        count = min(len(target), self._filled - self._taken)
        target[:count] = self._buffer[self._taken : self._taken + count]
        self._taken += count
        if self._taken == self._filled:
            paused, self._taken, self._filled = self._filled == READ_AHEAD_BYTES, 0, 0
            if paused and self.is_open:
                self._transport.resume_reading()
        return count

    def abort(self) -> None:
        if self.is_open:
            self._transport.abort()
            self.connection_lost(None)
