"""What the streaming transports share: a listening writer, and ends that prove who they are."""

import asyncio
import json
import os
import socket
import struct
from abc import abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from hmac import compare_digest
from typing import ClassVar

from adryad.errors import ChannelLost
from adryad.records.codec import Buffer
from adryad.transports import sockets
from adryad.transports.interface import Reader, StreamReader, StreamWriter, Transport, Writer
from adryad.wire.frames import Frame

HANDSHAKE_SECONDS = 10
_SECRET_BYTES = 32
_HELLO = struct.Struct(f"<{_SECRET_BYTES}sI")  # The readers' secret, and the port to read.


class Sender:
    """The writer's end of one connection."""

    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock

    async def send(self, parts: Iterable[Buffer]) -> None:
        await sockets.send_all(self.socket, parts)

    def close(self) -> None:
        self.socket.close()


class Receiver(StreamReader):
    """The reader's end of one connection."""

    def __init__(self, sock: socket.socket, proof: bytes) -> None:
        self.socket = sock
        self._proof = proof

    async def read(self) -> Frame | None:
        # If the writer has died, anybody may listen at its address, and frames are unpickled.
        if self._proof:
            if not compare_digest(await sockets.receive(self.socket, _SECRET_BYTES), self._proof):
                raise ChannelLost("its writer did not answer")
            self._proof = b""
        return await super().read()

    async def receive(self, size: int) -> Buffer:
        return await sockets.receive(self.socket, size)

    def close(self) -> None:
        self.socket.close()


class PipeTransport(Transport):
    streams = True
    family: ClassVar[socket.AddressFamily]

    @abstractmethod
    def bind(self, path: str) -> tuple[socket.socket, Callable[[], None]]:
        """The writer's socket, and how to give up its address."""

    @abstractmethod
    def sender(self, sock: socket.socket, ports: int) -> Sender: ...

    @abstractmethod
    def receiver(self, sock: socket.socket, proof: bytes) -> Receiver: ...

    async def create(self, path: str, ports: int) -> Writer:
        return _PipeWriter(self, path, ports)

    async def open(self, address: str, port: int) -> Reader:
        secret, proof, place = json.loads(address)
        sock = socket.socket(self.family)
        try:
            sock.connect(place if isinstance(place, str) else tuple(place))  # The backlog takes it at once.
            sock.sendall(_HELLO.pack(bytes.fromhex(secret), port))
            sock.setblocking(False)
        except BaseException:
            sock.close()
            raise
        return self.receiver(sock, bytes.fromhex(proof))


class _PipeWriter(StreamWriter):
    def __init__(self, transport: PipeTransport, path: str, ports: int) -> None:
        self._transport = transport
        self._secret, self._proof = os.urandom(_SECRET_BYTES), os.urandom(_SECRET_BYTES)
        self._senders: dict[int, Sender] = {}
        self._listener, self._unbind = transport.bind(path)
        self._listener.listen(socket.SOMAXCONN)
        self._listener.setblocking(False)
        place = self._listener.getsockname()
        address = json.dumps([self._secret.hex(), self._proof.hex(), place], default=bytes.decode)
        super().__init__(address, ports)

    async def connect(self) -> None:
        complete = asyncio.Event()
        # Greetings run side by side, so that a silent stranger holds nobody up.
        tasks: set[asyncio.Task[None]] = set()

        async def accept() -> None:
            while True:
                try:
                    sock, _ = await sockets.when_ready(self._listener, self._listener.accept)
                except OSError:  # Out of descriptors, until some greetings time out.
                    await asyncio.sleep(0.1)
                else:
                    tasks.add(greeting := asyncio.create_task(self._greet(sock, complete)))
                    greeting.add_done_callback(tasks.discard)
                    await asyncio.sleep(0)

        tasks.add(asyncio.create_task(accept()))
        try:
            await complete.wait()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            self._stop_listening()

    def _stop_listening(self) -> None:
        self._listener.close()
        self._unbind()

    async def _greet(self, sock: socket.socket, complete: asyncio.Event) -> None:
        with sock, suppress(OSError, struct.error):
            sock.setblocking(False)
            async with asyncio.timeout(HANDSHAKE_SECONDS):
                secret, port = _HELLO.unpack(await sockets.receive(sock, _HELLO.size))
            if (
                compare_digest(secret, self._secret)
                and port < len(self._frames)
                and port not in self._senders
            ):
                with suppress(ConnectionError):  # The reader may have closed already.
                    sock.send(self._proof)
                self._senders[port] = self._transport.sender(sock.dup(), len(self._frames))
                if len(self._senders) == len(self._frames):
                    complete.set()

    async def send(self, port: int, parts: list[Buffer]) -> None:
        if port in self._senders:
            try:
                await self._senders[port].send(parts)
            except ConnectionError:
                # Either the reader has had enough, or it lacks the end of the stream and fails by itself.
                self._senders.pop(port).close()
                self.wanted = bool(self._senders)

    def close(self) -> None:
        self._stop_listening()
        while self._senders:
            self._senders.popitem()[1].close()
