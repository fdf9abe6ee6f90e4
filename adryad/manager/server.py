"""The manager's shell: feeds its core with real events, writes the journal, and sends the outbox."""

import asyncio
import itertools
import os
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING

import adryad
from adryad.manager.core import CLIENT_RETURN_SECONDS, Event, Left, Manager, Tick
from adryad.manager.model.pool import Peer
from adryad.manager.validation import makes_sense
from adryad.wire import messages as m
from adryad.wire.messages import Hello, Joined, Logged, Message, Notice, Printed, Welcome

if TYPE_CHECKING:
    from adryad.manager.journal import Journal
    from adryad.wire.connection import Connection

Deliver = Callable[[Message], None]

SYNC_SECONDS = 1.0
CLOSED_CLIENT_SECONDS = 3.0  # Its process has gone, unless it is about to connect again.
MOST_UNREAD_BYTES = 64 << 20  # Beyond this, a client that is not reading loses workers' prints.


class Server:
    def __init__(
        self,
        journal: Journal | None = None,
        say: Callable[[str], None] = lambda text: None,
        patience: float = 0.0,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._journal, self._say = journal, say
        epoch = int.from_bytes(os.urandom(4)) >> 2
        self.core = Manager(epoch, journal.take_recovered() if journal else (), self._loop.time(), patience)
        self.broken: asyncio.Future[None] = self._loop.create_future()
        self._peers: dict[Peer, Deliver] = {}
        self._numbers = itertools.count(1)
        self._connections: set[Connection] = set()
        self._listener: asyncio.Server | None = None
        self._synced_at = 0.0
        self._idle = False
        self._timer = self._loop.call_later(0, self._tick)

    def subscribe(self, hear: Callable[[m.JobEvent], None]) -> None:
        self._subscriber, self.core.state.events = hear, []

    def attach(self, deliver: Deliver) -> Deliver:
        """Connect a client or daemon on this event loop. Returns the function with which it sends."""
        self._peers[peer := next(self._numbers)] = deliver

        def send(message: Message) -> None:
            self._loop.call_soon(self._handle, peer, message)

        return send

    def _handle(self, sender: Peer, event: Event) -> None:
        if self.broken.done():
            return
        try:
            outbox = self.core.handle(sender, event, self._loop.time())
        except Exception as error:  # Its state can no longer be trusted.
            return self.broken.set_exception(error)
        if (entries := self.core.take_entries()) and self._journal:
            self._keep(lambda journal: journal.append(entries))
        if events := self.core.state.events:
            self.core.state.events = []
            for each in events:  # Apart, so that a fault in a view cannot hold up a job.
                self._loop.call_soon(self._subscriber, each)
        for recipient, reply in outbox if not self.broken.done() else ():
            if deliver := self._peers.get(recipient):
                deliver(reply)
        if self._idle and self.core.state.active:
            self._set_timer()

    def _keep(self, write: Callable[[Journal], None]) -> None:
        try:
            if self._journal and not self.broken.done():
                write(self._journal)
        except OSError as error:
            self.broken.set_exception(error)

    def _set_timer(self) -> None:
        self._timer.cancel()
        self._idle = not self.core.state.active
        self._timer = self._loop.call_later(self.core.tick_seconds, self._tick)

    def _tick(self) -> None:
        self._set_timer()
        self._handle(0, Tick())
        if self._loop.time() > self._synced_at + SYNC_SECONDS:
            self._keep(lambda journal: journal.sync())
            self._synced_at = self._loop.time()

    async def listen(self, sock: socket.socket, credentials: bytes, patience: float) -> None:
        from adryad.wire.connection import secured

        welcome = Welcome(adryad.__version__, patience, sock.getsockname()[0])
        options = secured(credentials, serving=True)
        self._listener = await self._loop.create_server(
            lambda: self._connection(welcome), sock=sock, **options
        )

    def _connection(self, welcome: Welcome) -> Connection:
        from adryad.wire.connection import Connection

        peer, muted = next(self._numbers), False

        def opened() -> None:
            self._peers[peer] = deliver
            self._connections.add(connection)
            connection.closed.add_done_callback(closed)
            connection.send(welcome)
            connection.watch(welcome.patience)

        def receive(message: Message) -> None:
            if connection.transport.is_closing():
                return
            if not makes_sense(self.core.state, peer, message):
                return refuse(message)
            if isinstance(message, Hello):
                connection.watched = False  # A script may hold the GIL for any time.
            elif isinstance(message, Joined):
                offer = message.offer
                self._say(
                    f"the daemon on {offer.host} ({offer.place}) has joined, with {offer.workers} worker(s)"
                )
            self._handle(peer, message)

        def refuse(message: Message) -> None:
            """Its sender must hear why, or its job must fail, lest it be sent again on each connection."""
            if isinstance(message, m.Submit):
                failure = m.Failure("hopeless", "submitting the job", "the manager cannot follow its plan")
                connection.send(m.Ended(message.job, m.Stats(), failure))
                return
            kind = type(message).__name__
            job, attempt = getattr(message, "job", 0), getattr(message, "attempt", 0)
            self._say(f"closed a connection whose {kind} message made no sense")
            self._handle(
                peer, m.Garbled(kind, job, attempt, f"a {kind} message made no sense to the manager")
            )
            connection.flush()
            connection.transport.close()

        def deliver(message: Message) -> None:
            nonlocal muted
            if isinstance(message, (Printed, Logged)):
                was_muted, muted = muted, connection.backlog > MOST_UNREAD_BYTES
                if muted and was_muted:
                    return
                if muted:
                    text = "some of the workers' output is left out: it was not read in time"
                    message = Notice(message.job, text)
            connection.send(message)

        def closed(outcome: asyncio.Future[Exception | None]) -> None:
            del self._peers[peer]
            self._connections.remove(connection)
            if machine := self.core.state.pool.machines.get(peer):
                self._say(f"the daemon on {machine} has left")
            gone = outcome.result() is None or isinstance(outcome.result(), ConnectionError)
            self._handle(peer, Left(CLOSED_CLIENT_SECONDS if gone else CLIENT_RETURN_SECONDS))

        connection = Connection(receive, opened)
        return connection

    def close(self) -> None:
        """Its peers are not recorded as gone: the next manager is to wait for them."""
        self._timer.cancel()
        self._keep(lambda journal: journal.sync())
        self._journal, self._say = None, lambda text: None
        self._peers = dict.fromkeys(self._peers, lambda message: None)
        if self._listener:
            self._listener.close()
        for connection in list(self._connections):
            connection.abort()
