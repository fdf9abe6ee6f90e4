"""`@ad.per_worker`: clients and models that are made once in each worker process."""

import asyncio
import atexit
import functools
import inspect
import sys
import threading
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any, overload

from adryad.errors import UsageError
from adryad.introspection import describe
from adryad.records.pickling.annotations import signature_of
from adryad.runtime import process


@dataclass
class _Made:
    value: Any = None  # Of an async function, the task that makes it.
    manager: Any = None  # To leave, for a generator.


_made: dict[Any, _Made] = {}
_locks: dict[Any, threading.RLock] = {}
on_first: Callable[[], None] = lambda: None  # noqa: E731


class _PerWorker:
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._function, self._identity = function, b""

    def __reduce__(self) -> Any:
        found = getattr(sys.modules.get(self.__module__), getattr(self, "__qualname__", ""), None)
        if found is self and self.__module__ != "__main__":
            return self.__qualname__
        return _PerWorker, (self._function,)

    def as_fingerprinted(self) -> object:
        return self._function

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def _key(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if not self._identity:
            from adryad.udf.fingerprints import Fingerprint

            # Each step and each job has a copy of the function. They share a value unless they differ.
            self._signature = signature_of(self._function)  # First, as other threads go by `_identity`.
            self._identity = Fingerprint(self._function).of_value()
        given: Any = ()
        if self._signature.parameters or arguments or keywords:
            (bound := self._signature.bind(*arguments, **keywords)).apply_defaults()
            given = bound.args, frozenset(bound.kwargs.items())
        try:
            hash(given)
        except TypeError as error:
            raise UsageError(
                f"the arguments of {describe(self._function)} must be hashable, such as text or tuples: "
                f"{error}"
            ) from None
        return self._identity, given

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        key, function = self._key(arguments, keywords), self._function
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            return _get_async(key, functools.partial(function, *arguments, **keywords))
        if key not in _made:
            with _locks.setdefault(key, threading.RLock()):
                if key not in _made:
                    _keep(key, _make(functools.partial(function, *arguments, **keywords)))
        return _made[key].value


def _keep(key: Any, made: _Made) -> None:
    if not _made:
        on_first()
    _made[key] = made


def _make(function: Callable[[], Any]) -> _Made:
    if not inspect.isgeneratorfunction(function):
        return _Made(function())
    manager = contextmanager(function)()
    return _Made(manager.__enter__(), manager)


async def _get_async(key: Any, function: Callable[[], Any]) -> Any:
    key = key, asyncio.get_running_loop()  # What is made on one loop does not work on another.

    async def make(made: _Made) -> Any:
        try:
            if inspect.isasyncgenfunction(function):
                value = await (manager := asynccontextmanager(function)()).__aenter__()
                made.manager = manager
            else:
                value = await function()
            _made[key] = _made.pop(key, made)  # After all that it has used, for the order of cleaning up.
            return value
        except BaseException:
            _made.pop(key, None)  # The next call tries again.
            raise

    if key not in _made:
        for other in list(_made):  # Each `asyncio.run` in a plain function would leave one more.
            if isinstance(other[1], asyncio.AbstractEventLoop) and other[1].is_closed():
                _made.pop(other, None)
        _keep(key, made := _Made())
        made.value = asyncio.create_task(make(made))
    task = _made[key].value
    return task.result() if task.done() else await asyncio.shield(task)


def is_in_use() -> bool:
    return bool(_made)


async def clean_up() -> None:
    """The latest first, since it may use the earlier ones."""
    while _made:
        key, made = _made.popitem()
        try:
            if hasattr(made.manager, "__exit__"):
                made.manager.__exit__(None, None, None)
            elif made.manager and key[1] is asyncio.get_running_loop():
                await made.manager.__aexit__(None, None, None)
        except Exception:
            traceback.print_exc()


@atexit.register
def _clean_up_script() -> None:
    if _made and not process.is_worker:
        asyncio.run(clean_up())


@overload
def per_worker[**P, T](function: Callable[P, AsyncIterator[T]]) -> Callable[P, Awaitable[T]]: ...
@overload
def per_worker[**P, T](function: Callable[P, Iterator[T]]) -> Callable[P, T]: ...
@overload
def per_worker[**P, T](function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Awaitable[T]]: ...
@overload
def per_worker[**P, T](function: Callable[P, T]) -> Callable[P, T]: ...
def per_worker(function: Callable[..., Any]) -> Callable[..., Any]:
    """Run the function once for each worker process and set of arguments, and keep its result in memory.

    It may be `async def`, and is then awaited. A generator yields its value, and cleans up after that when
    the worker ends, or has had no work for five minutes.

    >>> import re
    >>> @ad.per_worker
    ... def pattern():
    ...     return re.compile("[a-z]+")
    >>> ad.from_iterable(["to be, or"]).flat_map(lambda line: pattern().findall(line)).collect()
    ['to', 'be', 'or']
    """
    if not callable(function):
        raise UsageError(f"`per_worker` decorates a function, not {type(function).__name__}")
    return _PerWorker(function)
