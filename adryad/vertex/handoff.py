"""Lets a fused program loop straight over its producer's generator, as if they were chained by hand.

Nothing then stands between them to unpack a `To` or a `Batch`, or to notice that the consumer swallowed
the producer's exception. So this is done only where their code shows neither, and should a marker be made
all the same, by a library say, the attempt starts again with every record checked.
"""

import dis
import inspect
from collections.abc import AsyncIterator, Callable
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from adryad.graph import markers
from adryad.records.batches import Records
from adryad.records.functions import is_user_file, names_in, nested_code, variables
from adryad.vertex.attempt import current
from adryad.vertex.channels import BatchChannel

_MARKERS = (markers.To, markers.Batch)
_HANDLES_EXCEPTION = dis.opmap["PUSH_EXC_INFO"]
_verdicts: WeakKeyDictionary[FunctionType, bool] = WeakKeyDictionary()


class NeedsChecks(BaseException):
    """A marker was made while records were being handed over unchecked."""


def is_plain(function: Any) -> bool:
    if not isinstance(function, FunctionType):
        return False
    if function not in _verdicts:
        _verdicts[function] = _is_plain(function, set())
    return _verdicts[function]


def _is_plain(function: FunctionType, seen: set[FunctionType]) -> bool:
    seen.add(function)
    if names_in(function) & {"To", "Batch"}:
        return False
    awaits = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR  # Only such code can read a channel.
    for code in nested_code(function.__code__):
        if code.co_flags & awaits and _HANDLES_EXCEPTION in code.co_code[::2]:
            return False
    for value in variables(function).values():
        if isinstance(value, _MARKERS) or any(value is marker for marker in _MARKERS):
            return False
        helper = isinstance(value, FunctionType) and is_user_file(value.__code__.co_filename)
        if helper and value not in seen and not _is_plain(value, seen):
            return False
    return True


def _trip() -> None:
    current().fault = fault = NeedsChecks()
    raise fault


class HandoffChannel(BatchChannel):
    """Gives the generator itself, until the consumer first asks for a batch."""

    def __init__(self, generator: AsyncIterator[Any], batches: AsyncIterator[Any]) -> None:
        super().__init__(batches)
        self._generator: AsyncIterator[Any] | None = generator

    def direct(self) -> AsyncIterator[Any] | None:
        if self._generator:
            watch_markers(_trip)
        return self._generator

    async def _pull(self) -> Records | None:
        self._generator = None
        return await super()._pull()


def watch_markers(watcher: Callable[[], None] | None) -> None:
    markers.on_creation = watcher
