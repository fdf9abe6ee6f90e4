"""A thread that does an event loop's file I/O, so that a slow disk holds up no message."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any


class DiskThread:
    """Calls run in order. Unlike an executor, it still takes them while Python exits and cleans up."""

    def __init__(self, name: str) -> None:
        self._calls: SimpleQueue[tuple[Callable[..., object], tuple[Any, ...]] | None] = SimpleQueue()
        threading.Thread(target=self._work, name=name, daemon=True).start()

    def submit[*A](self, function: Callable[[*A], object], *arguments: *A) -> None:
        """For cleaning up: nobody waits for the call, or hears of its failure."""
        self._calls.put((function, arguments))

    def run[*A, R](self, function: Callable[[*A], R], *arguments: *A) -> asyncio.Future[R]:
        result: Future[R] = Future()

        def call() -> None:
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(function(*arguments))
                except Exception as error:
                    result.set_exception(error)

        self.submit(call)
        return asyncio.wrap_future(result)

    def stop(self) -> None:
        """Once the calls so far are done."""
        self._calls.put(None)

    def _work(self) -> None:
        while call := self._calls.get():
            with suppress(Exception):
                call[0](*call[1])
            del call  # Its arguments may be large.
