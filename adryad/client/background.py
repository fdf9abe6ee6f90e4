"""The client's event loop, on a background thread, where the script's actions run."""

import asyncio
import concurrent.futures
import os
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import uvloop

from adryad.errors import AdryadError, JobFailed


class Quit(JobFailed):
    """The user has quit the debugger. `SystemExit` would stop the loop, so only the caller raises that."""


def _report_unless_abandoned(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """An action that was interrupted has nobody left to hear that it failed."""
    if not isinstance(context.get("exception"), JobFailed):
        loop.default_exception_handler(context)


def fill_standard_descriptors() -> None:
    """One that was closed, as by `<&-`, would be taken by a pipe or by the event loop, which then aborts."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


class BackgroundLoop:
    def __init__(self) -> None:
        self._owner = os.getpid()
        self._closed = False
        self._actions: set[asyncio.Task[Any]] = set()
        self._loop = uvloop.new_event_loop()
        self._loop.set_exception_handler(_report_unless_abandoned)
        self._thread = threading.Thread(target=self._loop.run_forever, name="adryad", daemon=True)
        self._thread.start()

    @property
    def is_open(self) -> bool:
        """A forked child has a copy of this object, but none of its threads."""
        return not self._closed and self._owner == os.getpid()

    def _begin[T](self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        if not self.is_open:
            work.close()
            raise JobFailed("the job's cluster has been closed; use its results inside the `with` block")
        return asyncio.run_coroutine_threadsafe(self._track(work), self._loop)

    async def _track[T](self, work: Coroutine[Any, Any, T]) -> T:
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

    def wait[T](self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` on the cluster's loop, and block. An interruption cancels it."""
        future = self._begin(work)
        try:
            return future.result()
        except Quit:
            raise SystemExit(1) from None
        finally:
            future.cancel()
            del future  # It holds the exception, whose traceback holds this frame.

    async def call[T](self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` on the cluster's loop, from another loop. Cancelling this cancels it."""
        try:
            return await asyncio.wrap_future(self._begin(work))
        except Quit:
            raise SystemExit(1) from None

    def _stop_after(self, last: Coroutine[Any, Any, None]) -> None:
        """Cancel the actions, run `last`, and end the thread."""

        async def finish() -> None:
            try:
                for task in self._actions:
                    task.cancel()
                await last
                await self._loop.shutdown_asyncgens()
            finally:
                self._loop.call_soon(self._loop.stop)

        self._closed = True
        asyncio.run_coroutine_threadsafe(finish(), self._loop)
        self._thread.join()
        self._loop.close()
