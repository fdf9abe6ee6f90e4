"""The links to clusters whose daemons are processes of their own."""

import asyncio
import os
import signal
import subprocess
import time
from contextlib import suppress

from adryad.client.links import Link, Owner, own_manager
from adryad.errors import ClusterError, UsageError, reason
from adryad.pool import devices
from adryad.runtime import process
from adryad.settings import LEAST_MEMORY, Settings
from adryad.transports.fetching import Fetcher
from adryad.wire import security
from adryad.wire.addresses import LOOPBACK, Address
from adryad.wire.connection import Connection, bind, dial
from adryad.wire.messages import Trust, Welcome

FIRST_SECONDS = 3.0  # For a manager that was started just before the script.
RETURN_SECONDS = 300.0
RETRY_SECONDS = 0.2


async def reach(
    manager: Address, seconds: float, given: str | None = None
) -> tuple[Connection, Welcome, bytes]:
    deadline = time.monotonic() + seconds
    while True:
        why = security.missing_token()
        if token := given or security.find_token():
            credentials = security.credentials_from(token)
            try:
                return *await dial(manager, credentials), credentials
            except OSError as error:
                why = (
                    f"{reason(error)}. Check the address, "
                    "and that `adryad manager --listen` has made it reachable"
                )
        if time.monotonic() > deadline:
            raise ClusterError(f"cannot reach a manager at {manager}: {why}")
        await asyncio.sleep(RETRY_SECONDS)


class RemoteManager(Link):
    size_varies = True
    token: str | None = None  # If it is not the user's own.
    _connection: Connection | None = None
    _keeper: asyncio.Task[None] | None = None

    def how_to_add_a_daemon(self) -> str:
        return f"start one with `adryad daemon --join {self.settings.manager}`"

    async def open(self, owner: Owner) -> None:
        self._manager = Address.parse(self.settings.manager, "the manager's address")
        await self._connect(owner, FIRST_SECONDS)
        self._keeper = asyncio.create_task(self._keep_connected(owner))

    async def _connect(self, owner: Owner, seconds: float) -> None:
        connection, welcome, credentials = await reach(self._manager, seconds, self.token)
        earlier, self._connection = self._connection, connection
        # The manager takes a closed socket for the script's end, so a silent one stays until it is replaced.
        connection.lingers = True
        self.fetcher = self.fetcher or Fetcher(Trust(credentials, self._manager.host, welcome.patience))
        connection.receive, self.send = owner.receive, connection.send
        owner.connected()
        connection.flush()
        if earlier:
            earlier.abort()

    async def _keep_connected(self, owner: Owner) -> None:
        while self._connection:
            await asyncio.wait([self._connection.closed])
            owner.say(f"the manager at {self._manager} is not answering; trying again")
            while self._connection.closed.done():
                await asyncio.sleep(RETRY_SECONDS)
                try:
                    await self._connect(owner, RETURN_SECONDS)
                except ClusterError as error:
                    owner.give_up(str(error))

    async def close(self) -> None:
        if self._keeper:
            self._keeper.cancel()
            await asyncio.wait([self._keeper])
        if self._connection:
            await self._connection.close()
        if self.fetcher:
            self.fetcher.close()


def _daemon_command(settings: Settings, join: Address, number: int, count: int) -> list[str]:
    """For one of `count` daemons, with its share of the workers, memory and GPUs."""
    workers = (settings.workers + number) // count
    options = {
        "join": join,
        "workers": workers,
        "memory": max(LEAST_MEMORY, workers * settings.memory_per_worker),
        "scratch": settings.scratch,
        "data": os.path.join(settings.data, f"daemon-{number}"),
        "listen": Address(LOOPBACK, 0),
    }
    if settings.devices or settings.gpus is not None:
        options["gpus"] = "".join(f"{each}," for each in settings.devices[number::count]) or 0
    return ["daemon", "--quiet", *(f"--{name}={value}" for name, value in options.items())]


class OwnCluster(Link):
    """A manager on the cluster's own loop, and daemons that divide the workers and memory."""

    _watcher: asyncio.Task[None] | None = None

    async def open(self, owner: Owner) -> None:
        settings, token = self.settings, security.new_token()
        self._daemons: list[tuple[subprocess.Popen[bytes], int]] = []
        assert settings.daemons
        sock = bind(Address(LOOPBACK, 0))
        join = Address(LOOPBACK, sock.getsockname()[1])
        variables = {**devices.thread_limits(settings.workers), security.TOKEN_VARIABLE: token}
        for number in range(settings.daemons):
            words = _daemon_command(settings, join, number, settings.daemons)
            self._daemons.append(process.spawn_command(words, variables))
        credentials = security.credentials_from(token)
        self.server = own_manager(owner)
        # This loop shares the script's GIL, so its silence means nothing.
        await self.server.listen(sock, credentials, patience=0)
        self.fetcher = Fetcher(Trust(credentials, LOOPBACK, 0))
        while len(self.server.core.state.pool.machines) < settings.daemons:
            if any(daemon.poll() is not None for daemon, _ in self._daemons):
                raise UsageError("a daemon could not start, for the reason above")
            await asyncio.sleep(0.005)
        self.send = self.server.attach(owner.receive)
        owner.connected()
        self._watcher = asyncio.create_task(self._watch(owner))

    async def _watch(self, owner: Owner) -> None:
        while True:
            await asyncio.sleep(RETRY_SECONDS)
            if all(daemon.poll() is not None for daemon, _ in self._daemons):
                owner.give_up("all of this cluster's daemons have died")

    async def close(self) -> None:
        if self._watcher:
            self._watcher.cancel()
        for daemon, _ in self._daemons:
            daemon.send_signal(signal.SIGINT)
        for daemon, lifeline in self._daemons:
            with suppress(subprocess.TimeoutExpired):
                daemon.wait(5)
            daemon.kill()
            daemon.wait()
            process.cut(lifeline)
        if self.server:
            self.server.close()
        if self.fetcher:
            self.fetcher.close()
