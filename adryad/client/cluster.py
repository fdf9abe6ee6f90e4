"""A local cluster: a manager and a daemon on one background event loop, and the script's way onto it."""

import asyncio
import concurrent.futures
import os
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import uvloop

from adryad.client import terminal
from adryad.client.stats import StatsFile, stats_file
from adryad.daemon import Daemon
from adryad.errors import AdryadError, JobFailed
from adryad.manager.server import Server
from adryad.settings import Settings
from adryad.wire.messages import Ended, Logged, Message, Notice, Printed, Produced

if TYPE_CHECKING:  # Loaded later, while the workers start.
    from adryad.client.job import Job

T = TypeVar("T")


def _report_unless_abandoned(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """An action that was interrupted has nobody left to hear that it failed."""
    if not isinstance(context.get("exception"), JobFailed):
        loop.default_exception_handler(context)


def _fill_standard_descriptors() -> None:
    """One that was closed, as by `<&-`, would be taken by a pipe or by the event loop, which then aborts."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


class Cluster:
    def __init__(self, settings: Settings) -> None:
        _fill_standard_descriptors()
        self.settings = settings
        self.stats: StatsFile | None = stats_file(settings.stats) if settings.stats else None
        self.running: dict[int, Job] = {}
        self._owner = os.getpid()
        self._closed = False
        self._actions: set[asyncio.Task[Any]] = set()
        self._loop = uvloop.new_event_loop()
        self._loop.set_exception_handler(_report_unless_abandoned)
        self._thread = threading.Thread(target=self._loop.run_forever, name="adryad", daemon=True)
        self._thread.start()
        try:
            self.wait(self._start())
        except BaseException:
            self.close()
            raise

    @property
    def is_open(self) -> bool:
        """A forked child has a copy of this object, but none of its threads."""
        return not self._closed and self._owner == os.getpid()

    async def _start(self) -> None:
        server = Server()
        self._to_manager = server.attach(self._receive)
        self._daemon = Daemon(self.settings, server.attach(lambda message: self._daemon.receive(message)))

    def send(self, message: Message) -> None:
        """Send to the manager, from any thread, or from a finalizer."""
        if self.is_open:
            with suppress(RuntimeError):  # Closed meanwhile.
                self._loop.call_soon_threadsafe(self._to_manager, message)

    def _receive(self, message: Message) -> None:
        match message:
            case Printed() | Logged():
                terminal.relay(message)
            case Notice() if not self.settings.quiet:
                terminal.say(message.text)
            case Produced() | Ended() if message.job in self.running:
                self.running[message.job].receive(message)

    def _begin(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        if not self.is_open:
            work.close()
            raise JobFailed("the job's cluster has been closed; use its results inside the `with` block")
        return asyncio.run_coroutine_threadsafe(self._track(work), self._loop)

    async def _track(self, work: Coroutine[Any, Any, T]) -> T:
        task = asyncio.current_task()
        assert task
        self._actions.add(task)
        try:
            return await work
        except asyncio.CancelledError:
            if self._closed:
                raise JobFailed("the cluster was closed while the job ran") from None
            raise
        except AdryadError as error:
            raise error.with_traceback(None) from error.__cause__  # The message says it all.
        finally:
            self._actions.discard(task)

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        """Run `work` on the cluster's loop, if that is still open, without waiting."""
        with suppress(JobFailed, RuntimeError):
            self._begin(work)

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` on the cluster's loop, and block. An interruption cancels it."""
        future = self._begin(work)
        try:
            return future.result()
        finally:
            future.cancel()
            del future  # It holds the exception, whose traceback holds this frame.

    async def call(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` on the cluster's loop, from another loop. Cancelling this cancels it."""
        return await asyncio.wrap_future(self._begin(work))

    def close(self) -> None:
        if self.is_open:
            self._closed = True
            asyncio.run_coroutine_threadsafe(self._shut_down(), self._loop)
            self._thread.join()
            self._loop.close()

    async def _shut_down(self) -> None:
        try:
            for task in self._actions:
                task.cancel()
            stopping = [self._daemon.close()] if hasattr(self, "_daemon") else []
            await asyncio.gather(*stopping, *self._actions, return_exceptions=True)
            await self._loop.shutdown_asyncgens()
        finally:
            self._loop.call_soon(self._loop.stop)
