"""The channel server: a daemon's one port, which serves its stored channels and its workers' pipes."""

import asyncio
import socket
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from adryad.errors import ChannelLost, ProtocolError
from adryad.graph.layout import FILE
from adryad.transports.compression import Compression
from adryad.transports.disk_thread import DiskThread
from adryad.transports.interface import Reader, transport
from adryad.transports.read_ahead import ReadAhead
from adryad.wire import encoding
from adryad.wire.connection import keep_alive, secured
from adryad.wire.frames import Frame, damaged_stream, end_of_stream
from adryad.wire.messages import Fetch, Part

COMPRESSION_WINDOW_BYTES = 8 << 20  # More than the kernel's buffers, which take anything at first.
BUFFERED_BYTES = 1 << 20
READING_THREADS = 4
KEEP_TALKING_SECONDS = 0.2  # While what is to be passed on has yet to arrive.

_Opener = Callable[[], Awaitable[Reader]]


def _openers(request: Fetch, parts: list[Part | None], disk: DiskThread) -> list[_Opener | None]:
    openers: list[_Opener | None] = []
    files = ReadAhead(request.skip, disk)
    for part, (_, asked) in zip(parts, request.channels, strict=True):
        if not part or asked < 0:
            openers.append(None)
            continue
        channel = part.copy or part.address, asked if part.port is None else part.port
        is_file = part.transport == FILE
        openers.append(
            files.add(*channel).open if is_file else partial(transport(part.transport).open, *channel)
        )
    return openers


class ChannelServer:
    """A request names channels, never files: `find` knows only what this daemon holds."""

    def __init__(self, find: Callable[[Fetch], Awaitable[list[Part | None]]]) -> None:
        self._find = find
        self._lines: dict[asyncio.Task[None], asyncio.StreamWriter] = {}
        self._compression: dict[str, Compression] = {}  # For each host: what pays depends on the link.
        self._answering = 0

    @property
    def is_busy(self) -> bool:
        """Whether closing now would cut an answer short."""
        open_lines = [each.transport for each in self._lines.values() if not each.is_closing()]
        return bool(self._answering) or any(each.get_write_buffer_size() for each in open_lines)

    async def start(self, sock: socket.socket, credentials: bytes) -> None:
        self._disk = DiskThread("adryad-serve", READING_THREADS)
        self._server = await asyncio.start_server(
            self._accept, sock=sock, **secured(credentials, serving=True)
        )

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._lines[task := asyncio.create_task(self._serve(reader, writer))] = writer
        task.add_done_callback(lambda _: self._lines.pop(task).transport.abort())

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        keep_alive(writer.transport)
        writer.transport.set_write_buffer_limits(BUFFERED_BYTES)
        host, own = ((writer.get_extra_info(end) or ("",))[0] for end in ("peername", "sockname"))
        compression = self._compression.setdefault(host, Compression(COMPRESSION_WINDOW_BYTES))
        if host == own:  # There is no link. Any wait is for a busy reader, whom compression would only slow.
            compression = Compression(sys.maxsize)
        parser = encoding.Parser()
        answer: asyncio.Task[None] | None = None
        try:
            # Reading on during an answer is how a reader's early close reaches a pipe's writer.
            with suppress(OSError, ProtocolError):
                while data := await reader.read(1 << 16):
                    for request in parser.feed(data):
                        if not isinstance(request, Fetch):
                            return
                        if answer:
                            await answer
                        answer = asyncio.create_task(self._answer(request, writer, compression))
        finally:
            if answer:
                answer.cancel()

    async def _answer(self, request: Fetch, writer: asyncio.StreamWriter, compression: Compression) -> None:
        self._answering += 1
        try:
            parts, padding = await self._locate(request, writer)
            for opener in _openers(request, parts, self._disk):
                await self._send_channel(opener, request.skip, padding, writer, compression)
                padding = 0
                if writer.is_closing():
                    break
        except Exception:
            writer.transport.abort()
        finally:
            self._answering -= 1

    async def _locate(self, request: Fetch, writer: asyncio.StreamWriter) -> tuple[list[Part | None], int]:
        """Also returns how many empty frames kept the reader patient while a relay waited."""
        if not request.relay_of:
            return await self._find(request), 0
        arriving, padding = asyncio.ensure_future(self._find(request)), 0
        while not (await asyncio.wait([arriving], timeout=KEEP_TALKING_SECONDS))[0]:
            writer.writelines(Frame(0, []).sealed())
            padding += 1
        return arriving.result(), padding

    async def _send_channel(
        self,
        opener: _Opener | None,
        skip: int,
        padding: int,
        writer: asyncio.StreamWriter,
        compression: Compression,
    ) -> None:
        channel: Reader | None = None
        opening: Frame | None = None
        frames = 1 + padding
        with suppress(OSError, ChannelLost):
            if opener:
                channel = await opener()
                opening = Frame(await channel.skip(skip), [])
        ending = damaged_stream()
        try:
            if writer.is_closing():
                return
            writer.writelines((opening or Frame(0, [])).sealed())
            while channel and opening:
                try:
                    frame = await channel.read()
                except OSError, ChannelLost:
                    break
                if not frame:
                    ending = end_of_stream(frames)
                    break
                if writer.is_closing():  # Writing on would only be logged as a fault.
                    return
                frames += 1
                frame = compression.prepare(frame)
                writer.writelines(frame.sealed())
                began = time.perf_counter()
                await writer.drain()
                compression.wrote(frame.size, time.perf_counter() - began)
                await asyncio.sleep(0)
        finally:
            if channel:
                channel.close()
        if not writer.is_closing():
            writer.write(ending)

    async def close(self) -> None:
        self._server.close()
        for task in self._lines:
            task.cancel()
        await asyncio.gather(*self._lines, return_exceptions=True)
        self._disk.stop()
