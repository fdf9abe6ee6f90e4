"""Threads for blocking calls. Unlike an executor's, one that is stuck can be left behind."""

import asyncio
import contextvars
import ctypes
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from adryad.errors import UsageError
from adryad.runtime import process


class _Abandoned(BaseException):
    pass


class _Thread(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="adryad-call", daemon=True)
        self.work: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.start()

    def run(self) -> None:
        with suppress(_Abandoned):
            while work := self.work.get():
                work()


class Threads:
    def __init__(self) -> None:
        self._idle: list[_Thread] = []
        self.are_suspect = True  # That a call is cancelled may mean that it is stuck.

    async def call(self, function: Callable[[], Any]) -> tuple[Any, BaseException | None]:
        """Its result or its error, since a future cannot carry a `StopIteration`."""
        loop, variables = asyncio.get_running_loop(), contextvars.copy_context()
        outcome: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

        def work() -> None:
            result = error = None
            try:
                result = variables.run(function)
            except BaseException as raised:
                error = raised
            loop.call_soon_threadsafe(lambda: None if outcome.done() else outcome.set_result((result, error)))

        try:
            thread = self._idle.pop() if self._idle else _Thread()
        except RuntimeError:
            raise UsageError(
                "the system allows no more threads; lower `concurrency=`, or use an async function"
            ) from None
        thread.work.put(work)
        try:
            found = await outcome
        except asyncio.CancelledError:
            # This ends it as soon as it runs Python again. Until then it is a reason to replace the worker.
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(thread.ident or 0), ctypes.py_object(_Abandoned)
            )
            thread.work.put(None)  # Only now, since a thread that has ended gives its number to another.
            if self.are_suspect:
                process.abandoned_threads.append(thread)
            raise
        self._idle.append(thread)
        return found

    def close(self) -> None:
        while self._idle:
            self._idle.pop().work.put(None)
