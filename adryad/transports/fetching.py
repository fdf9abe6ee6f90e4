"""Reading channels that another daemon holds. `serving.py` is the other end.

The answer to a `Fetch` is, for each channel, an empty frame that counts the records skipped; then its frames;
then the end of the stream, or a mark that it is damaged.
"""

import asyncio
from collections import defaultdict
from contextlib import suppress

from adryad.errors import ChannelDamaged, ChannelLost
from adryad.records.codec import Buffer
from adryad.transports.interface import StreamReader
from adryad.transports.line import Line
from adryad.wire import encoding
from adryad.wire.addresses import Address
from adryad.wire.connection import Watchdog, secured
from adryad.wire.frames import Frame
from adryad.wire.messages import Fetch, Trust

MOST_IDLE = 4  # Connections to each daemon.
PATIENCE_SECONDS = 10.0
NEVER_SECONDS = 1e6


class Fetcher:
    def __init__(self, trust: Trust) -> None:
        self._trust = trust
        self.patience = trust.patience or PATIENCE_SECONDS
        self._idle: defaultdict[str, list[Line]] = defaultdict(list)

    async def ask(self, place: str, request: Fetch, *, pipe: bool = False) -> Answer:
        """A pipe's writer may be silent for any time. `OSError` means that the daemon cannot be reached."""
        while self._idle[place] and not pipe:
            with suppress(ConnectionError):  # It may have been closed while it lay idle.
                return await Answer(self, place, self._idle[place].pop(), request).begun(pipe)
        return await Answer(self, place, await self._connect(place), request).begun(pipe)

    async def _connect(self, place: str) -> Line:
        host, port = Address.parse(place, "a daemon's address")
        options = secured(self._trust.credentials, serving=False)
        loop = asyncio.get_running_loop()
        # Only the watchdog gives up: by the clock, user code that holds up this loop looks like a fault.
        options["ssl_handshake_timeout"] = NEVER_SECONDS
        async with asyncio.timeout(None) as limit:
            watchdog = Watchdog(self.patience, lambda: limit.reschedule(loop.time()))
            try:
                _, line = await loop.create_connection(
                    Line, host or self._trust.manager_host, port, **options
                )
            finally:
                watchdog.cancel()
        return line

    def put_by(self, place: str, line: Line) -> None:
        if len(self._idle[place]) < MOST_IDLE:
            self._idle[place].append(line)
        else:
            line.abort()

    def close(self) -> None:
        for lines in self._idle.values():
            while lines:
                lines.pop().abort()


class Answer(StreamReader):
    """Reads the channels that were asked for, one after another. `next_channel` moves on."""

    def __init__(self, fetcher: Fetcher, place: str, line: Line, request: Fetch) -> None:
        self.bytes = self.skipped = 0
        self._fetcher, self._place, self._line = fetcher, place, line
        self._channels_left, self._request = len(request.channels), request
        self._waiting = self._timed_out = False
        self._watchdog = Watchdog(fetcher.patience, self._give_up, self._excuse)

    async def begun(self, pipe: bool) -> Answer:
        try:
            self._line.write(encoding.encode(self._request))
            await self.next_channel()
        except BaseException:
            self.close()
            raise
        if pipe:
            self._watchdog.cancel()
        return self

    def _excuse(self) -> None:
        self._watchdog.silent_turns *= self._waiting

    def _give_up(self) -> None:
        self._timed_out = True
        self._line.abort()

    async def next_channel(self) -> None:
        self._frames = 0
        opening = await self._next_frame()
        self.skipped = opening.records if opening else 0

    async def skip(self, records: int) -> int:
        return self.skipped

    async def read(self) -> Frame | None:
        frame = await self._next_frame()
        self._channels_left -= frame is None
        return frame

    async def _next_frame(self) -> Frame | None:
        try:
            return await super().read()
        except ChannelDamaged:
            self._channels_left -= 1
            raise
        except ChannelLost as error:  # TLS lets no damage through, so the daemon is not in its right mind.
            raise ConnectionError(0, str(error)) from None

    async def receive(self, size: int) -> Buffer:
        whole = rest = memoryview(bytearray(size))
        self._waiting = True
        try:
            while rest:
                if not (count := await self._line.read_into(rest)):
                    if self._timed_out:
                        raise TimeoutError
                    raise ConnectionResetError(0, "the connection broke off")
                rest = rest[count:]
                self._watchdog.silent_turns = 0
        finally:
            self._waiting = False
        self.bytes += size
        return whole

    def close(self) -> None:
        self._watchdog.cancel()
        if self._channels_left == 0:
            self._fetcher.put_by(self._place, self._line)
        elif self._channels_left > 0:
            self._line.abort()
        self._channels_left = -1
