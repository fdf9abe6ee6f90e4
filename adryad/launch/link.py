"""The launchers' interface, and the client's link that starts, watches and stops a launched cluster."""

import asyncio
import os
import signal
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any, BinaryIO

from adryad.client.choice import Block
from adryad.client.links import Owner
from adryad.client.remote import RemoteManager
from adryad.errors import ClusterError, UsageError
from adryad.runtime import process
from adryad.settings import Settings
from adryad.wire import security
from adryad.wire.addresses import LOOPBACK, Address, is_everywhere
from adryad.wire.connection import bind

GIVE_UP_SECONDS = 60  # A daemon whose manager has gone ends by itself, since its script's machine may have.
START_SECONDS = 60  # Python starts slowly from a shared filesystem.
LOOK_SECONDS = 0.2, 10.0  # At first, and at most: a scheduler serves many people.
TAIL_BYTES = 2000
_OPTIONS = (
    "manager",
    "listen",
    "give_up",
    "report",
    "profile",
    "checkpoint",
    "stats",
    "quiet",
    "optimize",
    "columnar",
)


class Launcher(ABC):
    """Its methods block, and are called one at a time. They raise ClusterError in the scheduler's words."""

    has_worked = False  # Until a daemon has joined, more of them would only fail in the same way.
    is_stopping = False  # Set from another thread, to cut a long `start` short.
    say: Callable[[str], None]  # For the loss of a daemon that was not the last.

    @abstractmethod
    def own_host(self) -> str:
        """Where to listen so that the scheduler's machines can reach this one."""

    @abstractmethod
    def start(self, words: list[str], token: str) -> None:
        """Have daemons run `adryad` with these words."""

    @abstractmethod
    def look(self) -> str:
        """Tend the daemons, and say what they wait for, if anything. Raises if none can run."""

    @abstractmethod
    def stop(self) -> None:
        """Leave nothing behind, however far `start` got."""


class Launched(RemoteManager):
    def __init__(self, settings: Settings, launcher: Launcher) -> None:
        super().__init__(settings)
        if settings.manager and settings.listen:
            raise UsageError("`listen` is for a manager that starts here; leave out either it or `manager`")
        self._launcher = launcher
        self._thread = ThreadPoolExecutor(1, "adryad-launch")
        self._own_manager = ExitStack()
        self._manager_process: subprocess.Popen[bytes] | None = None
        self._tending: asyncio.Task[None] | None = None

    def how_to_add_a_daemon(self) -> str:
        return ""  # The scheduler will, and `_tend` says what holds it up.

    async def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._thread, method, *arguments)

    async def open(self, owner: Owner) -> None:
        if join := self.settings.manager:
            await super().open(owner)
        else:
            join = await self._start_manager(owner)
        self._launcher.say = owner.say
        words = ["daemon", f"--join={join}", f"--give-up={self.settings.give_up or GIVE_UP_SECONDS}"]
        await self._call(self._launcher.start, words, self.token or security.find_token())
        staffed = asyncio.create_task(owner.has_workers.wait())
        self._tending = asyncio.create_task(self._tend(owner))
        try:
            await asyncio.wait([staffed, self._tending], return_when=asyncio.FIRST_COMPLETED)
        finally:
            staffed.cancel()
        if self._tending.done():
            self._tending.result()
        self._launcher.has_worked = True

    async def _start_manager(self, owner: Owner) -> str:
        """In a process of its own, so that a busy script does not hold it up. Returns where to join it."""
        given = self.settings.listen or await self._call(self._launcher.own_host)
        with bind(Address.parse(given, "`listen`", 0)) as probe:
            address = Address(*probe.getsockname()[:2])
        self.token = os.environ.get(security.TOKEN_VARIABLE) or security.new_token()
        words = ["manager", f"--listen={address}", "--quiet", "--dashboard-at=off"]
        manager, lifeline = process.spawn_command(words, {security.TOKEN_VARIABLE: self.token})
        self._manager_process = manager
        self._own_manager.callback(_end, manager, lifeline)
        hosts = (LOOPBACK, socket.gethostname()) if is_everywhere(address.host) else (address.host,) * 2
        self.settings = replace(self.settings, manager=str(address._replace(host=hosts[0])))
        deadline = time.monotonic() + START_SECONDS
        while manager.poll() is None and time.monotonic() < deadline:
            with suppress(ClusterError):
                await super().open(owner)
                return str(address._replace(host=hosts[1]))
        raise ClusterError(f"the manager did not start on {address}; choose another address with `listen`")

    async def _tend(self, owner: Owner) -> None:
        pause, said = LOOK_SECONDS[0], ""
        while True:
            await asyncio.sleep(pause)
            pause = min(pause * 1.2, LOOK_SECONDS[1])
            is_headless = self._manager_process is not None and self._manager_process.poll() is not None
            try:
                if is_headless:  # Nothing will start another, so there is no use in waiting for one.
                    raise ClusterError("the manager that was started for these daemons has died")
                hold_up = await self._call(self._launcher.look)
            except ClusterError as error:
                if not (self._launcher.has_worked or owner.has_workers.is_set()):
                    raise
                if is_headless or not owner.has_workers.is_set():
                    owner.give_up(str(error))
                elif said != str(error):  # The manager has other daemons, or the scheduler is away.
                    owner.say(said := str(error))
                continue
            if hold_up and hold_up != said and not owner.has_workers.is_set():
                owner.say(said := hold_up)

    async def close(self) -> None:
        self._launcher.is_stopping = True
        if self._tending:
            self._tending.cancel()
            await asyncio.gather(self._tending, return_exceptions=True)
        await super().close()
        with self._own_manager:
            self._thread.shutdown(cancel_futures=True)
            self._launcher.stop()  # Not on the thread: none can be given work while Python exits.


def log_tail(log: BinaryIO) -> str:
    """The end of a failed daemon's log, to show. The position stays, since the daemon may share it."""
    start = max(0, os.fstat(log.fileno()).st_size - TAIL_BYTES)
    return os.pread(log.fileno(), TAIL_BYTES, start).decode(errors="replace").strip()


def _end(manager: subprocess.Popen[bytes], lifeline: int) -> None:
    manager.send_signal(signal.SIGKILL)
    manager.wait()
    process.cut(lifeline)


def block(make: Callable[[], Launcher], options: dict[str, Any]) -> Block:
    if unknown := options.keys() - _OPTIONS:
        raise UsageError(f"there is no keyword `{min(unknown)}`; the others are {', '.join(_OPTIONS)}")
    return Block(options, lambda settings: Launched(settings, make()))
