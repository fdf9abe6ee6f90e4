"""A thread that does an event loop's file I/O, so that a slow disk holds up no message."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any


class DiskThread:
    """Unlike an executor, it still takes calls while Python exits and cleans up, and each costs less."""

    def __init__(self, name: str, threads: int = 1) -> None:
        """With one thread, calls run in order."""
        self._calls: SimpleQueue[tuple[Callable[..., object], tuple[Any, ...]] | None] = SimpleQueue()
        for _ in range(threads):
            threading.Thread(target=self._work, name=name, daemon=True).start()

    def submit[*A](self, function: Callable[[*A], object], *arguments: *A) -> None:
        """For cleaning up: nobody waits for the call, or hears of its failure."""
        self._calls.put((function, arguments))

    def run[*A, R](self, function: Callable[[*A], R], *arguments: *A) -> asyncio.Future[R]:
        """The call is made even if its future is cancelled."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[R] = loop.create_future()

        def call() -> None:
            try:
                result = function(*arguments)
            except Exception as error:
                loop.call_soon_threadsafe(_unless_cancelled, future, future.set_exception, error)
            else:
                loop.call_soon_threadsafe(_unless_cancelled, future, future.set_result, result)

        self.submit(call)
        return future

    def stop(self) -> None:
        """Once the calls so far are done."""
        self._calls.put(None)

    def _work(self) -> None:
        while call := self._calls.get():
            with suppress(Exception):
                call[0](*call[1])
            del call  # Its arguments may be large.
        self.stop()  # The next thread.


def _unless_cancelled(future: asyncio.Future[Any], give: Callable[[Any], None], value: object) -> None:
    if not future.cancelled():
        give(value)
