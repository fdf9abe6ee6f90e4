"""The script's connection to a manager: the interface, and the link to one in this process."""

import asyncio
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from adryad.daemon import Daemon
from adryad.manager.server import Server
from adryad.settings import Settings
from adryad.wire.messages import Message

if TYPE_CHECKING:
    from adryad.transports.fetching import Fetcher


class Owner(Protocol):
    """What a link tells of. All of it happens on the cluster's loop."""

    has_workers: asyncio.Event

    def connected(self) -> None: ...
    def receive(self, message: Message) -> None: ...
    def say(self, text: str) -> None: ...
    def give_up(self, why: str) -> None: ...


class Link(ABC):
    send: Callable[[Message], None]  # What is sent between connections is dropped.
    fetcher: Fetcher | None = None  # Only where daemons are other processes, and code has to travel.
    size_varies = False
    server: Server | None = None  # If the manager is in this process.

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def how_to_add_a_daemon(self) -> str:
        """Advice for a job that waits for one, if starting it is up to the user."""
        return ""

    @abstractmethod
    async def open(self, owner: Owner) -> None: ...

    @abstractmethod
    async def close(self) -> None:
        """This is called even if `open` failed."""


def own_manager(owner: Owner) -> Server:
    def broke(fault: asyncio.Future[None]) -> None:
        trace = "".join(traceback.format_exception(fault.exception()))
        owner.give_up(f"the manager has stopped, through a fault in adryad:\n{trace}")
        fault.get_loop().call_later(1, broke, fault)  # For jobs that come later.

    server = Server()
    server.broken.add_done_callback(broke)
    return server


class OwnDaemon(Link):
    """A manager and a daemon on the cluster's own loop."""

    _daemon: Daemon | None = None

    async def open(self, owner: Owner) -> None:
        self._daemon = daemon = Daemon(self.settings)
        self.server = own_manager(owner)
        self.send = self.server.attach(owner.receive)
        daemon.connect(self.server.attach(daemon.handle))
        if self.settings.report or self.settings.dashboard is not None:
            daemon.send_gauges()
        owner.connected()

    async def close(self) -> None:
        if self._daemon:
            await self._daemon.close()
        if self.server:
            self.server.close()
