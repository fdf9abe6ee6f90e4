"""Downloading channels from another daemon into one scratch file, with a port for each."""

import os
from contextlib import closing

from adryad.errors import ChannelDamaged, ChannelLost, DiskFault, reason
from adryad.transports.disk_thread import DiskThread
from adryad.transports.fetching import Fetcher
from adryad.transports.file import BATCH_BYTES, FileWriter
from adryad.wire.frames import HEADER_BYTES, Frame
from adryad.wire.messages import Fetch, Loss


async def download(
    fetcher: Fetcher, place: str, request: Fetch, path: str, disk: DiskThread
) -> tuple[int, list[Loss], str]:
    """Returns the bytes received, the channels that were lost, and why. If it raises, no file is left."""
    file, size, losses, why, done = _File(path, len(request.channels), disk), 0, [], "", 0
    try:
        try:
            with closing(await fetcher.ask(place, request)) as answer:
                for address, _ in request.channels:
                    if done:
                        await answer.next_channel()
                    try:
                        while frame := await answer.read():
                            await file.write(done, frame)
                    except ChannelDamaged as error:
                        losses.append(Loss(address, place))
                        why = str(error)
                    done += 1
                size = answer.bytes
        except (OSError, ChannelLost) as error:
            losses += [Loss(address, place, unreachable=True) for address, _ in request.channels[done:]]
            why = reason(error)
        await file.flush(is_last=True)
    except BaseException:
        disk.submit(file.remove)
        raise
    return size, losses, why


class _File:
    """Frames go to the disk's thread in batches, so a small download goes there once."""

    def __init__(self, path: str, ports: int, disk: DiskThread) -> None:
        self._path, self._ports, self._disk = path, ports, disk
        self._writer: FileWriter | None = None
        self._batch: list[tuple[int, Frame]] = []
        self._size = 0

    async def write(self, port: int, frame: Frame) -> None:
        self._batch.append((port, frame))
        self._size += HEADER_BYTES + frame.size
        if self._size >= BATCH_BYTES:
            await self.flush()

    async def flush(self, *, is_last: bool = False) -> None:
        batch, self._batch, self._size = self._batch, [], 0
        try:
            await self._disk.run(self._put, batch, is_last)
        except OSError as error:  # It must not be blamed on the daemon that is read from.
            raise DiskFault(f"cannot write {self._path}: {reason(error)}") from None

    def _put(self, batch: list[tuple[int, Frame]], is_last: bool) -> None:
        self._writer = self._writer or FileWriter(self._path, self._ports)
        for port, frame in batch:
            self._writer.put((port,) if frame.records else (), frame)
        if is_last:
            self._writer.complete()
            self._writer.close()

    def remove(self) -> None:
        if self._writer:
            self._writer.close()
        os.remove(self._path)
