"""Feeds the manager's core with real messages, and delivers those that it returns."""

import asyncio
from collections.abc import Callable

from adryad.manager.core import Manager
from adryad.manager.state import Peer
from adryad.wire.messages import Message

Deliver = Callable[[Message], None]


class Server:
    def __init__(self) -> None:
        self.core = Manager()
        self._peers: list[Deliver] = []
        self._loop = asyncio.get_running_loop()

    def attach(self, deliver: Deliver) -> Deliver:
        """Connect a client or daemon on this event loop. Returns the function with which it sends."""
        peer = len(self._peers)
        self._peers.append(deliver)

        def send(message: Message) -> None:
            self._loop.call_soon(self._handle, peer, message)

        return send

    def _handle(self, sender: Peer, message: Message) -> None:
        for recipient, reply in self.core.handle(sender, message):
            self._peers[recipient](reply)
