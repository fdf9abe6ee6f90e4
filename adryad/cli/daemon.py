"""`adryad daemon`: runs a daemon, and keeps it connected to its manager."""

import asyncio
import math
import signal
import time
from collections.abc import Callable
from typing import Any

import uvloop
from msgspec.structs import replace

from adryad.cli.services import prepare
from adryad.daemon import Daemon
from adryad.daemon_core.protocol import Disconnected, DrainRequested, Exit
from adryad.errors import ClusterError, UsageError, reason
from adryad.launch import status_file
from adryad.settings import Settings
from adryad.transports.disk_thread import DiskThread
from adryad.transports.serving import ChannelServer
from adryad.wire import security
from adryad.wire.addresses import LOOPBACK, Address, is_everywhere, is_loopback
from adryad.wire.connection import Connection, bind, dial
from adryad.wire.messages import Trust, Welcome

RETRY_SECONDS = 0.1, 2.0  # At first, and at most.
LAST_FETCHES_SECONDS = 5.0


def daemon(options: dict[str, Any]) -> int:
    uvloop.run(_Member(*prepare(options)).run())
    return 0


class _StatusWriter:
    def __init__(self, path: str | None) -> None:
        self._path, self._status = path, status_file.Status()
        if path:
            try:
                status_file.write(path, self._status)
            except OSError as error:
                raise UsageError(
                    f"cannot write {path}: {reason(error)}; choose another --status-file"
                ) from None
            self._disk = DiskThread("adryad-status")  # The file may be on a shared filesystem.

    def update(self, **changes: Any) -> None:
        self._status = replace(self._status, **changes)
        if self._path:
            self._disk.submit(status_file.write, self._path, self._status)


class _Member:
    """A daemon that stays joined to its manager, whichever of them starts first or starts again."""

    def __init__(self, settings: Settings, say: Callable[[str], None]) -> None:
        self._settings, self._say, self._status = settings, say, _StatusWriter(settings.status_file)
        self._manager = Address.parse(settings.join or LOOPBACK, "--join")
        self._socket = bind(Address.parse(settings.listen, "--listen", 0)) if settings.listen else None
        self._connection: Connection | None = None
        self._dismissed, self._why_refused = False, ""

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        self._done = asyncio.Event()
        loop.add_signal_handler(signal.SIGTERM, self._drain)
        loop.add_signal_handler(signal.SIGINT, self._done.set)
        self._daemon = Daemon(self._settings, self._exit)
        self._daemon.send_gauges()
        self._channels = ChannelServer(self._daemon.to_serve)
        tasks = [asyncio.create_task(work) for work in (self._stay_joined(), self._done.wait())]
        try:
            for ended in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
                ended.result()
        finally:
            for task in tasks:
                task.cancel()
            if self._connection:
                self._connection.abort()
            if self._daemon.core.offer.place:
                await self._channels.close()
            await self._daemon.close()

    def _drain(self) -> None:
        self._daemon.handle(DrainRequested())
        if not self._done.is_set():
            self._status.update(draining=True)
            self._say(
                "draining: finishing what runs here, and handing over its files. "
                "Send the signal again to end now"
            )

    def _exit(self, order: Exit) -> None:
        if (order.dismissed or order.error) and self._connection:
            self._dismissed, self._why_refused = order.dismissed, order.error
            self._connection.abort()
        else:
            self._done.set()

    async def _stay_joined(self) -> None:
        while not self._dismissed:
            self._connection, welcome, credentials = await self._reach()
            if not self._daemon.core.offer.place:
                await self._listen(self._connection, welcome, credentials)
            self._daemon.trust(Trust(credentials, self._manager.host, welcome.patience))
            self._connection.receive = self._daemon.handle
            self._daemon.connect(self._connection.send)
            self._status.update(joined=True, waiting="")
            self._say(f"joined the manager at {self._manager}, with {self._settings.workers} worker(s)")
            await asyncio.wait([self._connection.closed])
            self._status.update(joined=False)
            if self._why_refused:
                raise ClusterError(f"cannot join the manager at {self._manager}: {self._why_refused}")
            if not self._dismissed:
                self._daemon.handle(Disconnected())
            await asyncio.sleep(RETRY_SECONDS[0])  # Lest a manager that hangs up at once be hammered.
        for _ in range(int(LAST_FETCHES_SECONDS / RETRY_SECONDS[0])):
            if self._channels.is_busy:
                await asyncio.sleep(RETRY_SECONDS[0])

    async def _reach(self) -> tuple[Connection, Welcome, bytes]:
        pause, said = RETRY_SECONDS[0], ""
        deadline = time.monotonic() + (self._settings.give_up or math.inf)
        while True:
            why = security.missing_token()
            if token := security.find_token():
                credentials = security.credentials_from(token)
                try:
                    return *await dial(self._manager, credentials), credentials
                except OSError as error:
                    why = reason(error)
            if time.monotonic() > deadline:
                raise ClusterError(f"gave up on the manager at {self._manager}: {why}")
            if why != said:
                waiting, said = f"waiting for the manager at {self._manager}: {why}", why
                self._status.update(waiting=waiting)
                self._say(waiting)
            await asyncio.sleep(pause)
            pause = min(pause * 1.2, RETRY_SECONDS[1])

    async def _listen(self, connection: Connection, welcome: Welcome, credentials: bytes) -> None:
        """Where the cluster can reach this daemon, and nowhere else."""
        outward = connection.transport.get_extra_info("sockname")[0]
        # Beside a manager that other machines can reach, it is found wherever they find the manager.
        beside_manager = is_loopback(outward) and is_everywhere(welcome.listens_on)
        sock = self._socket or bind(Address(welcome.listens_on if beside_manager else outward, 0))
        host, port = sock.getsockname()[:2]
        if is_everywhere(host):
            host = "" if is_loopback(outward) else outward
        await self._channels.start(sock, credentials)
        self._daemon.core.offer.place = str(Address(host, port))
