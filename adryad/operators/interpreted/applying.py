"""The operators behind `apply`, `apply_partitions` and `fork`, whose functions run on a thread."""

import asyncio
import contextvars
import threading
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from typing import Any

from adryad.errors import UsageError
from adryad.operators.calls.batches import returned_records
from adryad.records.batches import Pacer, Records
from adryad.runtime.attempt import current
from adryad.runtime.event_loop import uses_the_loop
from adryad.runtime.inputs import Inputs


class _Bridge:
    """Runs a user's function on a thread, and feeds it iterators that the event loop fills."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._thread = ThreadPoolExecutor(1, "adryad-apply")
        self._variables = contextvars.copy_context()
        self._reads: set[Future[Any]] = set()
        self._closed = False
        current().cleanup.push_async_callback(self._close)

    def records(self, inputs: Inputs) -> Iterator[Any]:
        return chain.from_iterable(self._batches(inputs))

    def _batches(self, inputs: Inputs) -> Iterator[Records]:
        for channel in inputs.channels:
            while True:
                if threading.get_ident() == self._loop_thread:
                    raise UsageError(
                        "the iterator given to `apply`, `apply_partitions` or `fork` can be read only inside "
                        "that function; yield lists, not iterators that still draw from it"
                    )
                self._reads.add(read := asyncio.run_coroutine_threadsafe(channel.pull(), self._loop))
                if self._closed:
                    read.cancel()
                batch = read.result()
                self._reads.discard(read)
                if batch is None:
                    break
                yield batch

    async def results(
        self, function: Callable[..., Iterable[Any]], *arguments: Any
    ) -> AsyncIterator[Records]:
        def batches() -> Iterator[Records]:
            yield from Pacer().batches(returned_records(function(*arguments)))

        def next_batch() -> Records | None:
            return next(made, None)

        made = batches()
        while batch := await self._loop.run_in_executor(self._thread, self._variables.run, next_batch):
            yield batch

    async def _close(self) -> None:
        # A function that was stopped must be gone before the worker's next attempt begins.
        self._closed = True
        for read in list(self._reads):
            read.cancel()
        await self._loop.run_in_executor(self._thread, int)
        self._thread.shutdown()


@uses_the_loop
async def apply(
    inputs: Inputs, *, function: Callable[..., Iterable[Any]], lists: int
) -> AsyncIterator[Records]:
    """Call `function` on the inputs: the last `lists` of them as lists, and the others as iterators."""
    bridge, sides = _Bridge(), inputs.sides()
    streamed = [bridge.records(side) for side in sides[: len(sides) - lists]]
    held = [[record async for batch in side.batches() for record in batch] for side in sides[len(streamed) :]]
    async for batch in bridge.results(function, *streamed, *held):
        yield batch


@uses_the_loop
async def fork(
    inputs: Inputs, *, function: Callable[..., Iterable[Any]], count: int
) -> AsyncIterator[Records]:
    """Call `function` on the input, and gather what it yields into (branch, records) pairs."""
    bridge = _Bridge()
    async for batch in bridge.results(function, bridge.records(inputs)):
        branches: defaultdict[int, Records] = defaultdict(list)
        try:
            for branch, record in batch:
                branches[branch].append(record)
        except (TypeError, ValueError) as error:
            raise UsageError(f"fork's function must yield (branch, record) pairs: {error}") from None
        if wrong := [branch for branch in branches if branch not in range(count)]:
            raise UsageError(
                f"fork has no branch {wrong[0]!r}: yield (branch, record) with 0 <= branch < {count}"
            )
        yield [(int(branch), records) for branch, records in branches.items()]
