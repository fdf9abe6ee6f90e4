"""Gathers what a user's program yields, record by record, into batches."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import reduce
from itertools import islice
from operator import iadd
from typing import Any

from adryad.errors import GraphError
from adryad.graph.markers import Batch, To
from adryad.records.batches import Pacer, Records
from adryad.runtime.attempt import current, local
from adryad.runtime.context import Programs, Running

Routed = dict[int, Records]

PIPE_DELAY_SECONDS = 0.02  # About the longest that a record waits for others when a pipe is downstream.
_MARKERS = frozenset({To, Batch})


class _Gatherer:
    """Runs the program in a task of its own, so that what it has yielded can go on while it waits."""

    def __init__(self, ports: int, prompt: bool) -> None:
        self.ports, self.prompt = ports, prompt
        # All that is routed was yielded before all that is for every port.
        self.routed: defaultdict[int, Records] = defaultdict(list)
        self.for_all: Records = []
        self.room = 1  # How long `for_all` may grow.
        self.pacer = Pacer()
        self.due, self.resumed = asyncio.Event(), asyncio.Event()
        self.paused = self.ended = self.unwanted = False
        self.error: BaseException | None = None
        self.since = time.monotonic()

    async def fill(self, generator: AsyncGenerator[Any]) -> None:
        for_all = self.for_all
        try:
            async for item in generator:
                if type(item) in _MARKERS:
                    try:
                        if type(item) is To and type(item.record) not in _MARKERS:
                            self._target(item.port, 1).append(item.record)
                        else:
                            await self._add(item)
                    except GraphError as error:
                        with suppress(StopAsyncIteration):
                            await generator.athrow(error)  # So that the traceback shows the `yield`.
                        raise
                else:
                    for_all.append(item)
                if len(for_all) >= self.room:
                    await self._pause()
        except BaseException as error:  # Left alone, a SystemExit would stop the event loop.
            self.error = error
        self.ended = True
        self.due.set()

    async def _add(self, item: Any, to: To | None = None) -> None:
        """Take anything that can be yielded; `to` is the marker that it came in, if any."""
        if type(item) is To:
            if to:
                raise GraphError("a record goes to one port or to all: do not put a `To` inside another")
            self._target(item.port, 0)
            await self._add(item.record, item)
            return
        records = iter(item.records if type(item) is Batch else [item])
        while piece := list(islice(records, max(1, self.room - len(self.for_all)))):
            if _MARKERS.isdisjoint(map(type, piece)):
                (self._target(to.port, len(piece)) if to else self.for_all).extend(piece)
            else:
                for each in piece:
                    await self._add(each, to)
            if len(self.for_all) >= self.room:
                await self._pause()

    def _target(self, port: Any, count: int) -> Records:
        if (type(port) is not int and not hasattr(port, "__index__")) or not 0 <= port < self.ports:
            raise GraphError(
                f"there is no output {port!r}: this vertex has {self.ports}, counted from 0. "
                "`ad.context().outputs` gives their number"
            )
        if self.ports == 1:
            return self.for_all
        if self.for_all:
            for each in range(self.ports):
                self.routed[each] += self.for_all
            self.room -= len(self.for_all)
            self.for_all.clear()
        self.room -= count
        return self.routed[port]

    async def _pause(self) -> None:
        if self.unwanted:  # The program swallowed its cancellation, and nobody is left to resume it.
            raise asyncio.CancelledError
        self.paused = True
        self.resumed.clear()
        self.due.set()
        await self.resumed.wait()

    def take(self) -> list[Records | Routed]:
        taken: list[Any] = [each for each in (dict(self.routed), self.for_all.copy()) if each]
        if records := reduce(iadd, self.routed.values(), self.for_all):
            self.pacer.observe(records)
        self.room = self.pacer.count
        if self.prompt and records:
            rate = len(records) / max(time.monotonic() - self.since, 1e-6)
            self.room = max(1, min(self.room, int(rate * PIPE_DELAY_SECONDS)))
        self.routed.clear()
        self.for_all.clear()
        return taken


async def gather(program: Running, *, prompt: bool) -> AsyncGenerator[Any]:
    """Yield as a stock program does. With `prompt`, for a pipe downstream, a batch is also cut by time."""
    loop, attempt = asyncio.get_running_loop(), current()
    gatherer = _Gatherer(program.context.outputs, prompt)
    filling: Any = gatherer.fill(program.generator)
    local(Programs)[filling.cr_frame] = program  # The code of a lazy `Batch` runs under this frame.
    task = loop.create_task(filling)
    try:
        while True:
            timer = loop.call_later(PIPE_DELAY_SECONDS, gatherer.due.set) if prompt else None
            await gatherer.due.wait()
            gatherer.due.clear()
            if timer:
                timer.cancel()
            paused, ended = gatherer.paused, gatherer.ended
            for batch in gatherer.take():
                yield batch
            if ended:
                if gatherer.error:
                    attempt.fault = attempt.fault or gatherer.error  # Even a SystemExit that is caught.
                    raise gatherer.error
                return
            if paused:
                gatherer.paused, gatherer.since = False, time.monotonic()
                gatherer.resumed.set()
    finally:
        gatherer.unwanted, gatherer.room = True, 0
        if task.cancel():
            await asyncio.wait([task])
