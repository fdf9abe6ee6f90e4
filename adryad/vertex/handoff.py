"""Lets a fused program loop straight over its producer's generator, as if they were chained by hand.

Nothing then stands between them to unpack a `To` or a `Batch`, or to notice that the consumer swallowed
the producer's exception. So this is done only where their code shows neither, and should a marker be made
all the same, by a library say, the attempt starts again with every record checked.
"""

import dis
import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from types import FrameType, FunctionType
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from adryad.graph import markers
from adryad.records.batches import Records
from adryad.udf.functions import is_user_file, names_in, nested_code, variables
from adryad.vertex.attempt import current
from adryad.vertex.channels import ShieldedChannel

_MARKERS = (markers.To, markers.Batch)
_HANDLES_EXCEPTION = dis.opmap["PUSH_EXC_INFO"]
_STARTS_LOOP = dis.opmap["GET_AITER"]
_verdicts: WeakKeyDictionary[FunctionType, bool] = WeakKeyDictionary()


class NeedsChecks(BaseException):
    """While records were being handed over unchecked, a marker was made or a batch was asked for."""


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


def _trip() -> NoReturn:
    current().fault = fault = NeedsChecks()
    raise fault


class HandoffChannel(ShieldedChannel):
    """Gives the generator itself to an `async for` in the consumer's own code, and batches to all else."""

    def __init__(self, generator: AsyncGenerator[Any], batches: AsyncIterator[Any]) -> None:
        super().__init__(batches)
        self._generator = generator
        self._lent = self._batched = False

    def direct(self, caller: FrameType) -> AsyncIterator[Any] | None:
        # Code elsewhere has not been looked at: it could swallow an exception, or cancel a read.
        own_loop = caller in current().programs and caller.f_code.co_code[caller.f_lasti] == _STARTS_LOOP
        if self._batched or not own_loop:
            return None
        self._lent = True
        watch_markers(_trip)
        return self._generator

    async def _pull(self) -> Records | None:
        if self._lent and getattr(self._generator, "ag_frame", None):
            _trip()  # The loop may go on, and would miss the records that a batch takes ahead.
        self._batched = True
        return await super()._pull()


def watch_markers(watcher: Callable[[], None] | None) -> None:
    markers.on_creation = watcher
