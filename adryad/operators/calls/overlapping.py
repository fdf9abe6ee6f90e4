"""Concurrent calls: async functions on the worker's loop, and blocking ones on threads."""

import asyncio
import inspect
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any

from adryad.operators.calls.guard import Call, Guard
from adryad.operators.calls.permits import ConcurrencyLimiter, RateLimiter
from adryad.operators.calls.threads import Threads
from adryad.records.batches import Records, weigh
from adryad.runtime.attempt import current

CALL_BYTES = 200  # What a call takes, beyond its record and results.
LATE_SECONDS = 0.05
LEAST_AHEAD = 4


class Overlapping:
    """Calls go on past a slow one for as long as the results that wait behind it fit in memory."""

    def __init__(self, guard: Guard, demand: int | None) -> None:
        self._guard, self._demand, self._memory = guard, demand, current().memory // 2
        self._slots, self._rate = ConcurrencyLimiter(guard.policy, self._launch), RateLimiter(guard.policy)
        self._threads = Threads()
        self._unstarted: deque[Call] = deque()
        self._begun: Call | None = None  # The first of those, once the guard has seen it.
        self._started: deque[Call] = deque()
        self._tasks: set[asyncio.Task[None]] = set()
        self._unfinished = self._finished = self._delivered = 0
        self._call_bytes = float(CALL_BYTES)
        self._alone = self._closing = self._gives_way = False
        self._failure: BaseException | None = None
        self._changed = asyncio.Event()

    async def run(self, batches: AsyncIterator[list[Call]]) -> AsyncGenerator[list[Call]]:
        more = True
        self._spawn(self._keep_up(self._slots.renew))
        self._spawn(self._keep_up(self._rate.renew))
        try:
            while more or self._unstarted or self._started:
                if self._failure:
                    raise self._failure
                may_leave = not (self._guard.takes_turns and self._unfinished)
                if may_leave and (done := self._take_done()):
                    self._gives_way = self._guard.takes_turns
                    yield done
                    self._gives_way = False
                    self._delivered += len(done)
                elif may_leave and more and not self._unstarted and self._may_start():
                    self._guard.has_the_worker(False)
                    batch = await anext(batches, None)
                    self._guard.has_the_worker(True)
                    more = batch is not None
                    self._unstarted += batch or ()
                else:
                    self._changed.clear()
                    await self._changed.wait()
                self._launch()
        finally:
            self._closing = True
            # Calls that a `take` no longer needs are no reason to replace the worker and its models.
            self._threads.are_suspect = bool(self._failure)
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            self._threads.close()

    def _take_done(self) -> list[Call]:
        done: list[Call] = []
        while self._started and self._started[0].results is not None:
            done.append(self._started.popleft())
        return done

    def _may_start(self) -> bool:
        ahead = len(self._started)
        if self._demand and self._undelivered() >= max(self._demand, LEAST_AHEAD, self._delivered // 2):
            return False
        # Calls that wait to be tried again hold no slot. An outage must not use up every record's tries.
        has_room = (
            self._unfinished < 2 * max(1, self._slots.allowed) and ahead * self._call_bytes < self._memory
        )
        return not (self._alone or self._gives_way) and (has_room or not ahead)

    def _undelivered(self) -> int:
        return self._finished + self._unfinished - self._delivered

    def _launch(self) -> None:
        try:
            while self._unstarted and not (self._closing or self._failure) and self._may_start():
                if (call := self._unstarted[0]) is not self._begun:
                    self._guard.begin(call)
                    self._begun = call
                if call.results is None:
                    alone = self._guard.must_run_alone(call)
                    if (alone and self._unfinished) or not self._slots.try_enter():
                        return
                    self._alone = alone
                    self._unfinished += 1
                    self._spawn(self._see_through(call))
                else:
                    self._count(call)
                self._started.append(self._unstarted.popleft())
        except Exception as error:
            self._fail(error)
        if not self._unstarted and self._may_start():
            self._changed.set()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _keep_up(self, renew: Callable[[], Awaitable[None]]) -> None:
        try:
            await renew()
        except Exception as error:  # Calls would otherwise wait for ever.
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._changed.set()

    def _count(self, call: Call) -> None:
        self._finished += 1
        if self._finished < 16 or not self._finished % 16:
            size = CALL_BYTES + weigh(call.record) + weigh(call.results)
            self._call_bytes = max(size, 0.9 * self._call_bytes + 0.1 * size)
        if not self._started or self._started[0].results is not None:
            self._changed.set()

    async def _see_through(self, call: Call) -> None:
        try:
            await self._complete(call)
        except BaseException as error:  # Left alone, a SystemExit would stop the event loop.
            return self._fail(error)
        self._unfinished -= 1
        self._alone = False
        self._count(call)
        self._launch()

    async def _complete(self, call: Call) -> None:
        """It holds a slot already."""
        guard = self._guard
        while True:
            try:
                try:
                    if guard.has_killed(call) and guard.can_split(call):
                        break
                    return await self._try(call)
                finally:
                    self._slots.leave()
            except (Exception, asyncio.CancelledError) as raised:
                if self._closing:
                    raise
                error = raised if isinstance(raised, Exception) else _was_cancelled(raised)
                if (pause := guard.pause_after(call, error)) is None:
                    if guard.can_split(call):
                        break
                    return guard.give_up(call, error)
            await asyncio.sleep(pause)
            await self._slots.enter()
        for half in (halves := guard.halves(call)):
            guard.begin(half)
            if half.results is None:
                await self._slots.enter()
                await self._complete(half)
        call.join(halves)

    async def _try(self, call: Call) -> None:
        guard = self._guard
        while True:
            while seconds := guard.pausing.seconds_left():
                await asyncio.sleep(seconds)
            if guard.policy.rate:
                await self._rate.wait()
            if not guard.pausing.seconds_left():  # One may have begun during that wait.
                break
        argument, slot, began = guard.argument(call), guard.enter(call), time.perf_counter()
        try:
            work = self._call(call, argument)
            results = await (self._within_time(work) if guard.policy.timeout else work)
        finally:
            guard.leave(slot)
        guard.succeed(call, results, time.perf_counter() - began)

    async def _call(self, call: Call, argument: Any) -> Records:
        guard = self._guard

        def blocking() -> Any:
            result = guard.function(argument)
            if inspect.isawaitable(result) or hasattr(result, "__aiter__"):
                return result
            return _Ready(guard.records(call, result))

        if guard.policy.is_async:
            result = guard.function(argument)
        else:
            result, error = await self._threads.call(blocking)
            if error:
                raise error
        if type(result) is _Ready:
            return list(result)
        while inspect.isawaitable(result):
            result = await result
        if hasattr(result, "__aiter__") and guard.kind in ("flat_map", "map_batches"):
            result = [each async for each in result]
        return guard.records(call, result)

    async def _within_time(self, work: Coroutine[Any, Any, Records]) -> Records:
        loop = asyncio.get_running_loop()

        def expire(due: float, forgiving: bool) -> None:
            if forgiving and loop.time() > due + LATE_SECONDS:
                # Something held up the loop, so the answer may be waiting to be read.
                timers.append(loop.call_later(2 * LATE_SECONDS, expire, due, False))
            else:
                limit.reschedule(loop.time())

        seconds = self._guard.policy.timeout or 0
        limit = asyncio.timeout(None)
        timers = [loop.call_later(seconds, expire, loop.time() + seconds, True)]
        try:
            async with limit:
                try:
                    return await work
                finally:
                    timers[-1].cancel()
        except TimeoutError:
            if limit.expired():
                raise self._guard.timed_out() from None
            raise


def _was_cancelled(cause: asyncio.CancelledError) -> Exception:
    """Something that the function awaited was cancelled. That is this call's failure, like any other."""
    error = RuntimeError("the function raised CancelledError")
    error.__cause__ = cause
    return error


class _Ready(list[Any]):
    """Records that a thread has made."""
