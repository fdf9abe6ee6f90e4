"""Hides the worker's event loop from plain functions, which may then run one of their own.

Many client libraries call `asyncio.run` inside a blocking method, and that refuses to start under another
loop. Switching for each call would cost more than most functions do, so it is done for each batch: stock
programs run with the loop hidden, and it shows again wherever they wait for a channel.
"""

import asyncio
import time
import types
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Any

_BREATH_SECONDS = 0.01

_next_breath = 0.0
_hidden: tuple[asyncio.AbstractEventLoop, asyncio.Task[Any]] | None = None


def start_attempt() -> None:
    global _next_breath
    _next_breath = time.monotonic() + _BREATH_SECONDS


async def breathe() -> None:
    """Let the event loop run now and then, so that pipes move and a request to stop is heard."""
    global _next_breath
    if (now := time.monotonic()) > _next_breath:
        await asyncio.sleep(0)
        await asyncio.sleep(0)  # One turn of the loop reads a request, and the next acts on it.
        _next_breath = now + _BREATH_SECONDS


def is_hidden() -> bool:
    return _hidden is not None


def _set_hidden(hide: bool) -> bool:
    """Returns the earlier state. These calls are documented, under Extending asyncio."""
    global _hidden
    before = _hidden
    if hide and not before and (task := asyncio.current_task()):
        _hidden = task.get_loop(), task
        asyncio._leave_task(*_hidden)
        asyncio._set_running_loop(None)
    elif before and not hide:
        _hidden = None
        asyncio._set_running_loop(before[0])
        asyncio._enter_task(*before)
    return before is not None


def call_hidden[T](function: Callable[..., T], *arguments: Any) -> T:
    before = _set_hidden(True)
    try:
        return function(*arguments)
    finally:
        _set_hidden(before)


@types.coroutine
def _stepping[T](work: Awaitable[T], hide: bool) -> Generator[Any, Any, T]:
    """Await `work`, switching around each of its steps, so that other tasks never notice."""
    steps = work.__await__()
    resume: Callable[[Any], Any] = steps.send
    value = None
    while True:
        before = _set_hidden(hide)
        try:
            waiting_on = resume(value)
        except StopIteration as done:
            result: T = done.value
            return result
        finally:
            _set_hidden(before)
        try:
            resume, value = steps.send, (yield waiting_on)
        except BaseException as error:
            resume, value = steps.throw, error


def shown[T](work: Awaitable[T]) -> Awaitable[T]:
    """`work`, with the loop in sight whoever awaits it."""
    return _stepping(work, False) if _hidden else work


def uses_the_loop[T](operator: T) -> T:
    """Marks a stock program that keeps the loop in sight, and so must run plain functions on threads."""
    operator.uses_the_loop = True  # type: ignore[attr-defined]
    return operator


def is_needed_by(stock_program: Any) -> bool:
    return hasattr(stock_program, "uses_the_loop")


class Batches:
    """A program's batches, made with the loop hidden or in sight."""

    def __init__(self, generator: AsyncGenerator[Any], *, hide: bool) -> None:
        self._generator, self._hide = generator, hide

    def __aiter__(self) -> Batches:
        return self

    def __anext__(self) -> Awaitable[Any]:
        return _stepping(anext(self._generator), self._hide)

    def aclose(self) -> Awaitable[None]:
        return _stepping(self._generator.aclose(), self._hide)
