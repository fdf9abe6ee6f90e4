"""Input channels: the reading end of a stored file, a pipe, or a fused producer."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator
from functools import cache
from operator import length_hint
from types import FrameType
from typing import TYPE_CHECKING, Any

from adryad.errors import ChannelLost, reason
from adryad.records.batches import Pacer, Records
from adryad.runtime import attempt as attempts
from adryad.runtime import event_loop
from adryad.runtime.attempt import Attempt, current
from adryad.transports import Frame, Reader, transport
from adryad.transports.spool import Spool
from adryad.wire.messages import Fetch, Loss, Part, Trust

if TYPE_CHECKING:
    from adryad.transports.fetching import Fetcher

READ_AHEAD_BYTES = 1 << 20
STALL_SECONDS = 0.1

trust: Trust | None = None  # Set in the workers of a cluster.


@cache
def own_fetcher() -> Fetcher:
    from adryad.transports.fetching import Fetcher

    assert trust
    return Fetcher(trust)


class Channel(ABC):
    def __init__(self) -> None:
        self.unread: Iterator[Any] = iter(())  # What a loop that broke off left of its batch.
        self._ended = False
        self._turn = asyncio.Lock()  # A program may read from several tasks.

    @abstractmethod
    async def _pull(self) -> Records | None: ...

    def ready(self) -> bool:
        """Whether `pull` can go on without waiting for another process."""
        return True

    def direct(self, caller: FrameType) -> AsyncIterator[Any] | None:
        """The producer's own generator, if `caller` may take records straight from it."""
        return None

    def streams(self) -> AsyncIterator[Iterable[Any]]:
        """For stock programs: batches that may be iterators. Each must be used up before the next."""
        return self.batches()

    async def batches(self) -> AsyncIterator[Records]:
        while batch := await self.pull():
            yield batch

    async def pull(self) -> Records | None:
        """The next batch, which is never empty, or None at the end."""
        async with self._turn:
            return list(self.unread) or await self._next_batch()

    async def refill(self) -> bool:
        """See that `unread` has records. False at the end."""
        if not length_hint(self.unread):
            async with self._turn:
                if not length_hint(self.unread):
                    self.unread = iter(await self._next_batch() or ())
        return length_hint(self.unread) > 0

    async def _next_batch(self) -> Records | None:
        try:
            while not self._ended:
                await event_loop.breathe()
                if batch := await event_loop.shown(self._pull()):
                    return batch
                self._ended = batch is None
        except Exception as error:
            attempt = current()
            attempt.fault = attempt.fault or error
            raise
        return None


class BatchChannel(Channel):
    """Fed by a generator of batches in this process."""

    def __init__(self, batches: AsyncIterator[Any]) -> None:
        super().__init__()
        self._yielded = batches
        self._batches = cut_iterators(batches)

    async def _pull(self) -> Records | None:
        batch = await anext(self._batches, None)
        return batch.get(0, []) if type(batch) is dict else batch

    def streams(self) -> AsyncIterator[Iterable[Any]]:
        # An iterator runs plain functions wherever it is used up.
        return self._uncut() if event_loop.is_hidden() else self.batches()

    async def _uncut(self) -> AsyncIterator[Iterable[Any]]:
        async for batch in self._yielded:
            await event_loop.breathe()
            yield batch.get(0, []) if type(batch) is dict else batch


class ShieldedChannel(BatchChannel):
    """For user code, which may give up on a read. Cancelling the generator would end the channel early."""

    _pending: asyncio.Task[Records | BaseException | None] | None = None

    def __init__(self, batches: AsyncIterator[Any]) -> None:
        super().__init__(batches)
        current().cleanup.push_async_callback(self._stop)

    async def _step(self) -> Records | BaseException | None:
        try:
            return await super()._pull()
        except BaseException as error:  # Left alone, a SystemExit would stop the event loop.
            return error

    async def _pull(self) -> Records | None:
        self._pending = self._pending or asyncio.create_task(self._step())
        outcome = await asyncio.shield(self._pending)
        self._pending = None
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    async def _stop(self) -> None:
        if self._pending and self._pending.cancel():
            await asyncio.wait([self._pending])


async def cut_iterators(batches: AsyncIterator[Any]) -> AsyncIterator[Any]:
    """What a stock program yields, with each iterator cut into lists."""
    pacer = Pacer()
    async for batch in batches:
        if type(batch) in (list, dict):
            yield batch
        else:
            lists = pacer.batches(batch)
            while records := event_loop.call_hidden(next, lists, None):
                yield records


async def read_frames(
    part: Part, port: int, start: int = 0, fetcher: Fetcher | None = None
) -> AsyncIterator[tuple[int, Frame]]:
    """A stored channel's frames, with their positions in records. Those before `start` may be skipped."""
    if not part.records:
        return
    place = part.places[0] if part.places else ""
    reader: Reader
    try:
        if place:
            reader = await event_loop.shown(
                (fetcher or own_fetcher()).ask(place, Fetch([(part.address, port)], start))
            )
        else:
            reader = await transport(part.transport).open(part.copy or part.address, port)
        try:
            position = await reader.skip(start)
            while frame := await (event_loop.shown(reader.read()) if place else reader.read()):
                if attempts.running:
                    attempts.running.metrics.records_read += frame.records
                    attempts.running.metrics.remote_bytes += frame.size * bool(place)
                yield position, frame
                position += frame.records
        finally:
            reader.close()
    except (ChannelLost, OSError) as error:
        loss = Loss(part.address, place, bool(place) and isinstance(error, OSError))
        where = f" on the daemon at {place}" if place else ""
        raise ChannelLost(
            f"the {part.transport} channel {part.address}{where} is lost: {reason(error)}", [loss]
        ) from None


class StoredChannel(Channel):
    """Written in full before this vertex started."""

    def __init__(self, part: Part, port: int) -> None:
        super().__init__()
        self.part, self.port = part, port
        self._frames = read_frames(part, port)
        self._position = 0

    async def _pull(self) -> Records | None:
        try:
            async for position, frame in self._frames:
                if position >= self._position:
                    self._position += frame.records
                    return frame.decode()
        except asyncio.CancelledError:  # That ended the generator, but the program may read on.
            self._frames = read_frames(self.part, self.port, self._position)
            raise
        return None


class Intake:
    """All the pipes that one attempt reads.

    A full pipe blocks its writer. That can deadlock only if some reader is itself waiting on another pipe,
    so such a reader, and no other, lets its full pipes overflow to scratch. A slow reader never does.
    """

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.pipes: list[PipeChannel] = []
        self.stalls = 0
        self._waiters: set[asyncio.Future[None]] = set()

    def announce(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def wait_for_any(self, channels: list[Channel]) -> None:
        loop = asyncio.get_running_loop()
        stalled = False

        def stall() -> None:
            nonlocal stalled
            stalled = True
            self.stalls += 1
            for pipe in self.pipes:
                pipe.room.set()

        # While a pipe is overflowing, patience would let its writer on by only a few frames each time.
        patience = 0 if any(pipe.overflowed for pipe in self.pipes) else STALL_SECONDS
        timer = loop.call_later(patience, stall) if len(self.pipes) > 1 else None
        try:
            while not any(channel.ready() for channel in channels):
                self._waiters.add(waiter := loop.create_future())
                try:
                    await waiter
                finally:
                    self._waiters.discard(waiter)
        finally:
            self.stalls -= stalled
            if timer:
                timer.cancel()


class PipeChannel(Channel):
    """Written while this vertex runs."""

    def __init__(self, reader: Reader, intake: Intake) -> None:
        super().__init__()
        self.intake = intake
        self.room = asyncio.Event()
        self.overflowed = 0  # Frames that wait in scratch.
        self._reader = reader
        self._queue: deque[Frame | int | Exception | None] = deque()
        self._held = 0
        self._spool: Spool | None = None
        self._task = asyncio.create_task(self._read_ahead())
        intake.pipes.append(self)
        intake.attempt.cleanup.push_async_callback(self._close)

    async def _read_ahead(self) -> None:
        try:
            while frame := await self._reader.read():
                if self._held < READ_AHEAD_BYTES or not self.intake.stalls:
                    self._held += frame.size
                    self._queue.append(frame)
                else:
                    self._spool = self._spool or self.intake.attempt.scratch.spool()
                    self._queue.append(self._spool.put(frame))
                    self.overflowed += 1
                    await event_loop.breathe()
                del frame
                self.intake.announce()
                while self._held >= READ_AHEAD_BYTES and not self.intake.stalls:
                    self.room.clear()
                    await self.room.wait()
            self._queue.append(None)
        except (ChannelLost, OSError) as error:
            self._queue.append(ChannelLost(f"a pipe broke off before its end: {error}"))
        except Exception as error:
            self._queue.append(error)
        self.intake.announce()

    def ready(self) -> bool:
        return bool(self._queue) or self._ended or length_hint(self.unread) > 0

    async def _pull(self) -> Records | None:
        if not self._queue:
            await self.intake.wait_for_any([self])
        if isinstance(self._queue[0], Exception):
            raise self._queue[0]
        entry = self._queue.popleft()
        if isinstance(entry, Frame):
            self._held -= entry.size
            self.intake.attempt.metrics.records_read += entry.records
            self.room.set()
            return entry.decode()
        if self._spool and isinstance(entry, int):
            self.overflowed -= 1
            return self._spool.get(entry).decode()
        self.intake.announce()  # Another task may be waiting for this channel too.
        return None

    async def _close(self) -> None:
        self._task.cancel()
        try:
            await asyncio.wait([self._task])
        finally:
            self._reader.close()
