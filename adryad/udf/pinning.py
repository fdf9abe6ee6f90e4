"""Pinned views: where a job's functions captured a class or module differently, each restores its own."""

import inspect
import threading
import types
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterator
from contextlib import aclosing
from typing import Any

Switch = Callable[[], Callable[[], None] | None]  # It may return a way to undo it.

_LAZY = (types.GeneratorType, map, filter, zip, enumerate)
_END = object()


class _Running(threading.local):
    switch: Switch | None = None


_running = _Running()


def stand(switch: Switch | None) -> None:
    """Keep a view in force on this thread whenever no pinned function runs, as while records are sorted."""
    _running.switch = switch
    if switch and (undo := switch()):
        undo()


def _run(switch: Switch, work: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    outer, _running.switch = _running.switch, switch
    undo = switch()
    try:
        return work(*arguments, **keywords)
    finally:
        _running.switch = outer
        if undo:
            undo()
        elif outer and outer is not switch:  # It stands, or draws its records from this function.
            outer()


def _iterate(switch: Switch, records: Iterator[Any]) -> Iterator[Any]:
    while (record := _run(switch, next, records, _END)) is not _END:
        yield record


@types.coroutine
def _step(switch: Switch, work: Awaitable[Any]) -> Generator[Any, Any, Any]:
    steps = work.__await__()
    resume: Callable[[Any], Any] = steps.send
    value = None
    while True:
        try:
            waiting_on = _run(switch, resume, value)
        except StopIteration as done:
            return done.value
        try:
            resume, value = steps.send, (yield waiting_on)
        except BaseException as error:
            resume, value = steps.throw, error


async def _await(switch: Switch, work: Awaitable[Any]) -> Any:
    return await _step(switch, work)


async def _iterate_async(switch: Switch, records: Any) -> AsyncGenerator[Any]:
    try:
        while (record := await _step(switch, anext(records, _END))) is not _END:
            yield record
    finally:
        await _step(switch, records.aclose())


def pinned(function: Any, switch: Switch, *, is_called: bool) -> Any:
    """The function, which first calls `switch` each time that it starts or goes on."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        result = _run(switch, function, *arguments, **keywords)
        if (kind := type(result)) in _LAZY:
            return _iterate(switch, result)
        if kind is types.CoroutineType:
            return _await(switch, result)
        return _iterate_async(switch, result) if kind is types.AsyncGeneratorType else result

    async def call_async(*arguments: Any, **keywords: Any) -> Any:
        return await _step(switch, function(*arguments, **keywords))

    async def generate_async(*arguments: Any, **keywords: Any) -> AsyncIterator[Any]:
        async with aclosing(_iterate_async(switch, function(*arguments, **keywords))) as records:
            async for record in records:
                yield record

    is_exception = isinstance(function, type) and issubclass(function, BaseException)
    if is_exception or not (is_called and callable(function)):
        return _run(switch, lambda: function)
    forms = (function, type(function).__call__)
    if any(map(inspect.iscoroutinefunction, forms)):
        return call_async
    return generate_async if any(map(inspect.isasyncgenfunction, forms)) else call
