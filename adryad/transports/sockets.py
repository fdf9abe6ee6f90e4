"""Non-blocking socket calls that wait on the event loop only when they have to."""

import asyncio
import socket
from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice

from adryad.records.codec import Buffer


async def when_ready[T](sock: socket.socket, call: Callable[[], T], *, writing: bool = False) -> T:
    loop = asyncio.get_running_loop()
    watch, unwatch = (
        (loop.add_writer, loop.remove_writer) if writing else (loop.add_reader, loop.remove_reader)
    )
    while True:
        try:
            return call()
        except BlockingIOError:
            ready = asyncio.Event()
            watch(sock, ready.set)
            try:
                await ready.wait()
            finally:
                unwatch(sock)


async def send_all(sock: socket.socket, parts: Iterable[Buffer]) -> None:
    left = deque(memoryview(part) for part in parts if len(part))
    while left:
        sent = await when_ready(sock, lambda: sock.sendmsg(islice(left, 512)), writing=True)
        while left and sent >= len(left[0]):
            sent -= len(left.popleft())
        if sent:
            left[0] = left[0][sent:]


async def receive(sock: socket.socket, size: int) -> memoryview:
    """`size` bytes, or fewer if the stream ends first."""
    whole = rest = memoryview(bytearray(size))
    while rest and (count := await when_ready(sock, lambda: sock.recv_into(rest))):  # noqa: B023
        rest = rest[count:]
    return whole[: size - len(rest)]
