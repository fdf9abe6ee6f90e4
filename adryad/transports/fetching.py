"""Reading channels that another daemon holds. `serving.py` is the other end.

The answer to a `Fetch` is, for each channel, an empty frame that counts the records skipped; then its frames;
then the end of the stream, or the news that it is damaged.
"""

import asyncio
from collections import defaultdict
from contextlib import suppress

from adryad.errors import ChannelDamaged, ChannelLost
from adryad.records.codec import Buffer
from adryad.transports.interface import StreamReader
from adryad.wire import messages
from adryad.wire.addresses import Address
from adryad.wire.connection import Watchdog, keep_alive, secured
from adryad.wire.frames import Frame
from adryad.wire.messages import Fetch, Trust

READ_AHEAD_BYTES = 1 << 20
MOST_IDLE = 4  # Connections to each daemon.
PATIENCE_SECONDS = 10.0

Line = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Fetcher:
    def __init__(self, trust: Trust) -> None:
        self._trust = trust
        self.patience = trust.patience or PATIENCE_SECONDS
        self._idle: defaultdict[str, list[Line]] = defaultdict(list)

    async def ask(self, place: str, request: Fetch, *, pipe: bool = False) -> "Answer":
        """A pipe's writer may be silent for any time. `OSError` means that the daemon cannot be reached."""
        while self._idle[place] and not pipe:
            with suppress(ConnectionError):  # It may have been closed while it lay idle.
                return await Answer(self, place, self._idle[place].pop(), request).begun(pipe)
        host, port = Address.parse(place, "a daemon's address")
        options = secured(self._trust.credentials, serving=False)
        connecting = asyncio.ensure_future(
            asyncio.open_connection(host or self._trust.manager_host, port, limit=READ_AHEAD_BYTES, **options)
        )
        watchdog = Watchdog(self.patience, lambda: connecting.cancel() and None)  # type: ignore[arg-type]
        try:
            await asyncio.wait([connecting])
        finally:
            watchdog.cancel()
            connecting.cancel()
        if connecting.cancelled():
            raise TimeoutError
        keep_alive(connecting.result()[1].transport)
        return await Answer(self, place, connecting.result(), request).begun(pipe)

    def put_by(self, place: str, line: Line) -> None:
        if len(self._idle[place]) < MOST_IDLE:
            self._idle[place].append(line)
        else:
            line[1].transport.abort()

    def close(self) -> None:
        for lines in self._idle.values():
            while lines:
                lines.pop()[1].transport.abort()


class Answer(StreamReader):
    """Reads the channels that were asked for, one after another. `next_channel` moves on."""

    def __init__(self, fetcher: Fetcher, place: str, line: Line, request: Fetch) -> None:
        self.bytes = self.skipped = 0
        self._fetcher, self._place, self._line = fetcher, place, line
        self._channels_left, self._request = len(request.channels), request
        self._waiting = self._timed_out = False
        self._watchdog = Watchdog(fetcher.patience, self._give_up, self._excuse)

    async def begun(self, pipe: bool) -> "Answer":
        try:
            if self._line[1].is_closing():
                raise ConnectionResetError
            self._line[1].write(messages.encode(self._request))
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
        self._line[1].transport.abort()

    async def next_channel(self) -> None:
        self._frames = 0
        opening = await super().read()
        self.skipped = opening.records if opening else 0

    async def skip(self, records: int) -> int:
        return self.skipped

    async def read(self) -> Frame | None:
        try:
            frame = await super().read()
        except ChannelDamaged:
            self._channels_left -= 1
            raise
        except ChannelLost as error:  # TLS lets no damage through, so the daemon is not in its right mind.
            raise ConnectionError(0, str(error)) from None
        self._channels_left -= frame is None
        return frame

    async def receive(self, size: int) -> Buffer:
        whole = rest = memoryview(bytearray(size))
        self._waiting = True
        try:
            while rest:
                if not (data := await self._line[0].read(len(rest))):
                    raise (
                        TimeoutError
                        if self._timed_out
                        else ConnectionResetError(0, "the connection broke off")
                    )
                rest[: len(data)] = data
                rest = rest[len(data) :]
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
            self._line[1].transport.abort()
        self._channels_left = -1
