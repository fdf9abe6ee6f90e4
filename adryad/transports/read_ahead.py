"""Reading the file channels of one request on another thread, so that a slow disk holds up no message."""

from collections import deque

from adryad.errors import ChannelLost
from adryad.transports.disk_thread import DiskThread
from adryad.transports.file import BATCH_BYTES, FileReader
from adryad.transports.interface import Reader
from adryad.wire.frames import HEADER_BYTES, Frame


class ReadAhead:
    """Channels are read in the order that they were added. One batch may cover many small ones."""

    def __init__(self, skip: int, disk: DiskThread) -> None:
        self.skip, self._disk = skip, disk
        self._unread: deque[_Channel] = deque()

    def add(self, path: str, port: int) -> _Channel:
        self._unread.append(channel := _Channel(self, path, port))
        return channel

    async def fill(self) -> None:
        await self._disk.run(self._read_batch)

    def _read_batch(self) -> None:
        size = 0
        while self._unread and size < BATCH_BYTES:
            result = self._unread[0].read_from_disk()
            self._unread[0].results.append(result)
            if isinstance(result, Frame):
                size += HEADER_BYTES + result.size
            else:
                self._unread.popleft()


class _Channel(Reader):
    def __init__(self, ahead: ReadAhead, path: str, port: int) -> None:
        self._ahead, self._path, self._port = ahead, path, port
        self._file: FileReader | None = None
        self._skipped = 0
        self.results: deque[Frame | Exception | None] = deque()

    def read_from_disk(self) -> Frame | Exception | None:
        try:
            if not self._file:
                self._file = FileReader(self._path, self._port)
                self._skipped = self._file.pass_over(self._ahead.skip)
            return self._file.take()
        except (OSError, ChannelLost) as error:
            return error

    async def open(self) -> Reader:
        while not self.results:
            await self._ahead.fill()
        return self

    async def skip(self, records: int) -> int:
        return self._skipped

    async def read(self) -> Frame | None:
        await self.open()
        if isinstance(result := self.results.popleft(), Exception):
            raise result
        return result

    def close(self) -> None:
        """Nothing is open between reads."""
