"""Connections between machines, and the one that carries control messages to and from the manager."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import adryad
from adryad import platform
from adryad.errors import ClusterError, ProtocolError, UsageError
from adryad.wire import encoding
from adryad.wire.addresses import Address
from adryad.wire.messages import Beat, Message, Welcome
from adryad.wire.security import HANDSHAKE_SECONDS, TOKEN_VARIABLE, tls, token_path

BEATS = 8  # In the time that a peer may be silent.


def bind(address: Address, option: str = "--listen") -> socket.socket:
    try:
        family, *_, place = socket.getaddrinfo(
            address.host or "0.0.0.0", address.port, type=socket.SOCK_STREAM
        )[0]
        return socket.create_server(place, family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        why = (error.strerror or "").partition(" (while")[0]
        raise UsageError(f"cannot listen on {address}: {why}; choose another address with {option}") from None


def secured(credentials: bytes, *, serving: bool) -> dict[str, Any]:
    """The keywords that put one of asyncio's connections or servers under TLS."""
    context = tls(credentials, serving=serving)
    more = {"backlog": socket.SOMAXCONN} if serving else {}
    return {"ssl": context, "ssl_handshake_timeout": HANDSHAKE_SECONDS, **more}


def keep_alive(transport: asyncio.BaseTransport) -> None:
    """The kernel then notices a cut link, even while the peer's process is too busy to speak."""
    with suppress(OSError, AttributeError):  # Closed already.
        platform.keep_alive(transport.get_extra_info("socket"), idle=5, interval=2, probes=5)


class Watchdog:
    """Counts silence in turns of a timer and not by the clock, so that its own pauses are no fault."""

    def __init__(
        self, patience: float, expired: Callable[[], None], each_turn: Callable[[], None] = lambda: None
    ) -> None:
        self.silent_turns = 0
        self._seconds, self._expired, self._each_turn = patience / BEATS, expired, each_turn
        self._loop = asyncio.get_running_loop()
        self._timer = self._loop.call_later(self._seconds, self._turn)

    def _turn(self) -> None:
        self._timer = self._loop.call_later(self._seconds, self._turn)
        self.silent_turns += 1
        self._each_turn()
        if self.silent_turns > BEATS:
            self.cancel()
            self._expired()

    def cancel(self) -> None:
        self._timer.cancel()


class Connection(asyncio.Protocol):
    """Messages both ways. Those sent in one turn of the loop go out together."""

    def __init__(self, receive: Callable[[Message], None], opened: Callable[[], None] = lambda: None) -> None:
        self.receive = receive
        self.closed: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()
        self.watched = True  # Whether the peer's silence ends the connection.
        self.lingers = False  # Whether that leaves the socket open until `abort`.
        self._opened = opened
        self._parser = encoding.Parser()
        self._unsent: list[bytes] = []
        self._watchdog: Watchdog | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        keep_alive(transport)
        self._opened()

    def watch(self, patience: float) -> None:
        if patience:
            self._watchdog = Watchdog(patience, self._give_up, self._beat)

    def _give_up(self) -> None:
        if self.lingers:
            self.connection_lost(TimeoutError())
        else:
            self.abort()

    def _beat(self) -> None:
        if self._watchdog and not self.watched:
            self._watchdog.silent_turns = 0
        if not self.backlog:
            self.send(Beat())

    @property
    def backlog(self) -> int:
        return 0 if self.transport.is_closing() else self.transport.get_write_buffer_size()

    def data_received(self, data: bytes) -> None:
        if self._watchdog:
            self._watchdog.silent_turns = 0
        try:
            received = self._parser.feed(data)
        except ProtocolError:
            return self.abort()
        for message in received:
            if not isinstance(message, Beat) and not self.closed.done():
                self.receive(message)

    def send(self, message: Message) -> None:
        if not self._unsent:
            self.closed.get_loop().call_soon(self.flush)
        self._unsent.append(encoding.encode(message))

    def flush(self) -> None:
        unsent, self._unsent = self._unsent, []
        if unsent and not self.closed.done() and not self.transport.is_closing():
            self.transport.write(b"".join(unsent))

    async def close(self) -> None:
        """Let what has been sent arrive, if the peer is there to take it."""
        self.flush()
        self.transport.close()
        await asyncio.wait([self.closed], timeout=1)
        self.abort()

    def abort(self) -> None:
        self.transport.abort()
        self.connection_lost(TimeoutError())

    def connection_lost(self, error: Exception | None) -> None:
        if self._watchdog:
            self._watchdog.cancel()
        if not self.closed.done():
            self.closed.set_result(error)


async def dial(manager: Address, credentials: bytes) -> tuple[Connection, Welcome]:
    """Raises `OSError` where trying again may help. Set `receive` before sending anything."""
    loop = asyncio.get_running_loop()
    first: asyncio.Future[Any] = loop.create_future()
    connection = Connection(lambda message: None if first.done() else first.set_result(message))
    try:
        async with asyncio.timeout(HANDSHAKE_SECONDS):
            await loop.create_connection(
                lambda: connection,
                manager.host or "localhost",
                manager.port,
                **secured(credentials, serving=False),
            )
            try:
                await asyncio.wait([first, connection.closed], return_when=asyncio.FIRST_COMPLETED)
            except asyncio.CancelledError:
                connection.abort()
                raise
    except ssl.SSLCertVerificationError:
        raise ClusterError(
            f"the manager at {manager} has another token; copy {token_path()} from its machine, "
            f"or set {TOKEN_VARIABLE} to the same on both"
        ) from None
    if not first.done() or not isinstance(welcome := first.result(), Welcome):
        connection.abort()
        raise ConnectionError(0, "what answers there is not a manager")
    if welcome.version != adryad.__version__:
        connection.abort()
        raise ClusterError(
            f"the manager at {manager} has adryad {welcome.version}, and {socket.gethostname()} has "
            f"{adryad.__version__}; install the same on both"
        )
    connection.watch(welcome.patience)
    return connection, welcome
