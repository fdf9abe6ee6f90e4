"""Sequential calls of a plain function, on the worker's own thread."""

import asyncio
import signal
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from types import FrameType

from adryad.operators.calls.guard import Call, Guard
from adryad.runtime import event_loop
from adryad.udf.awaitables import is_awaitable, refuse

CHUNK_SECONDS = 0.01
MOST_IN_CHUNK = 256


class _Expired(BaseException):
    """The function's own `except Exception` must not swallow it."""


def _expire(number: int, frame: FrameType | None) -> None:
    raise _Expired


def _try(guard: Guard, call: Call) -> None:
    timeout = guard.policy.timeout
    argument, slot, began = guard.argument(call), guard.enter(call), time.perf_counter()
    try:
        try:
            if timeout:
                signal.signal(signal.SIGALRM, _expire)
                signal.setitimer(signal.ITIMER_REAL, timeout)
            if is_awaitable(result := guard.function(argument)):
                refuse(result, guard.step)
            results = guard.records(call, result)
        finally:
            if timeout:
                signal.setitimer(signal.ITIMER_REAL, 0)
    except _Expired as expiry:
        raise guard.timed_out().with_traceback(expiry.__traceback__) from None
    finally:
        guard.leave(slot)
    guard.succeed(call, results, time.perf_counter() - began)


def _complete(guard: Guard, call: Call) -> Iterator[float]:
    """Yields the seconds to wait, so that the worker hears from its daemon meanwhile."""
    guard.begin(call)
    while call.results is None and not (guard.has_killed(call) and guard.can_split(call)):
        while seconds := guard.pausing.seconds_left():
            yield seconds
        try:
            return _try(guard, call)
        except Exception as error:
            if (pause := guard.pause_after(call, error)) is not None:
                yield pause
            elif guard.can_split(call):
                break
            else:
                return guard.give_up(call, error)
    if call.results is None:
        for half in (halves := guard.halves(call)):
            yield from _complete(guard, half)
        call.join(halves)


def _chunks(guard: Guard, calls: list[Call], most: int) -> Iterator[list[Call] | float]:
    done, until = [], time.monotonic() + CHUNK_SECONDS
    for call in calls:
        yield from _complete(guard, call)
        done.append(call)
        if len(done) >= most or len(call.results or ()) > MOST_IN_CHUNK or time.monotonic() > until:
            yield done
            done, until = [], time.monotonic() + CHUNK_SECONDS
    if done:
        yield done


async def one_by_one(
    guard: Guard, batches: AsyncIterator[list[Call]], demand: int | None
) -> AsyncGenerator[list[Call]]:
    async for batch in batches:
        chunks = _chunks(guard, batch, 1 if demand else MOST_IN_CHUNK)
        while (done_or_wait := event_loop.call_hidden(next, chunks, None)) is not None:
            if isinstance(done_or_wait, list):
                yield done_or_wait
                await event_loop.breathe()
            else:
                await asyncio.sleep(done_or_wait)
