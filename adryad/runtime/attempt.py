"""What the programs of one running attempt share, and the part of it that users see as `context()`."""

import asyncio
import os
import sys
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field
from numbers import Integral, Real
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

from adryad.errors import UsageError
from adryad.introspection import printable
from adryad.transports.spool import Spool
from adryad.wire.counters import Packed, packed
from adryad.wire.messages import (
    Advanced,
    Message,
    Pause,
    Share,
    Slots,
    Suspect,
    Tickets,
    WantPause,
    WantSlots,
    WantTickets,
)

if TYPE_CHECKING:
    from adryad.checkpoint.call_log import CallLog

_BREATH_SECONDS = 0.01
_ANSWER_SECONDS = 1.0

# What the present call has counted, which a checkpoint counts again in place of making the call.
tally: ContextVar[dict[Counter, float] | None] = ContextVar("tally", default=None)


class Counter:
    """A sum over the job. Only the attempt that wins counts, so retries add nothing."""

    __slots__ = ("value",)

    def __init__(self) -> None:
        self.value: int | float = 0

    def add(self, amount: float = 1) -> None:
        if type(amount) is not int:
            if not isinstance(amount, Real):
                raise UsageError(f"a counter adds numbers, not {type(amount).__name__}")
            amount = int(amount) if isinstance(amount, Integral) else float(amount)
        self.value += amount
        if (of_call := tally.get()) is not None:
            of_call[self] = of_call.get(self, 0) + amount


@dataclass(frozen=True)
class Context:
    """Where a vertex stands: it is copy `index` of `count`, and has `outputs` channels to write.

    This is its `attempt`, counted from 1, and it runs on `host`. It holds no records.

    >>> @ad.program
    ... async def place(inputs):
    ...     yield ad.context().index, ad.context().count
    >>> ad.from_graph(place * 2).collect()
    [(0, 2), (1, 2)]
    """

    index: int
    count: int
    outputs: int
    attempt: int  # 1 at first, and one more after each failure.
    host: str

    def counter(self, name: str) -> Counter:
        """A sum over the job, with `add(amount=1)`. Retries add nothing. Holds a number for each name.

        >>> import asyncio
        >>> @ad.program
        ... async def work(inputs):
        ...     ad.context().counter("bad lines").add(3)
        ...     yield "done"
        >>> asyncio.run(ad.run_graph(work * 2)).counters
        {'bad lines': 6}
        """
        counters = current().counters
        if type(name) is not str:
            name = str(name)
        return counters.get(name) or counters.setdefault(name, Counter())


@dataclass
class Running:
    """One program of the attempt."""

    name: str
    context: Context
    generator: AsyncGenerator[Any]


@dataclass
class Attempt:
    path: str  # The start of the name of each scratch file that it makes.
    number: int
    memory: int  # What each operator that holds records may use.
    job_cache: dict[Any, tuple[Any, int]]  # Values and their sizes, which last until the job ends.
    host: str = field(default_factory=lambda: os.uname().nodename)
    cleanup: AsyncExitStack = field(default_factory=AsyncExitStack)
    counters: dict[str, Counter] = field(default_factory=dict)
    programs: dict[FrameType, Running] = field(default_factory=dict)  # Producers come before consumers.
    flattened: dict[CodeType, str] = field(default_factory=dict)  # Generators that C code drives, by step.
    fault: BaseException | None = None  # Fails the attempt even if user code catches it.
    remote_bytes: int = 0
    share: Share | None = None
    buckets: int = 1
    asked_to_stop_short: bool = False
    reached: int | None = None  # In its input split, if it did stop short.
    identity: int = 0
    records_read: int = 0
    records_written: int = 0
    share_done: float = 0.0  # Of its input split.
    expects_failure: bool = False  # It then keeps track of what a failure's message should say.
    # The reader's latest batches, each with a copy and its origins. Async steps read ahead.
    last_read: deque[tuple[list[Any], list[Any], list[Any]]] = field(default_factory=lambda: deque(maxlen=64))
    report: Callable[[Message], None] = print
    suspects: list[Suspect] | None = None
    piles: dict[Any, Any] = field(default_factory=dict)  # Of records for each quarantine.
    trails: dict[int, deque[Any]] = field(default_factory=dict)
    # The output files that it has written, or None if no checkpoint could keep them.
    drafts: list[str] | None = field(default_factory=list)
    open_log: Callable[[Any, str], CallLog | None] | None = None  # With a checkpoint.
    captures: dict[int, Any] = field(default_factory=dict)  # What each function, by its id, was loaded from.
    _questions: dict[tuple[type, str], asyncio.Future[Message]] = field(default_factory=dict)
    paused_until: dict[str, float] = field(default_factory=dict)  # By step.
    uniform_ports: tuple[int, ...] = ()
    feeds_pipe: bool = False
    unchecked_handoff: bool = True
    _spools: list[Spool] = field(default_factory=list)
    _next_breath: float = 0.0

    def spool(self) -> Spool:
        self._spools.append(spool := Spool(self.path))
        self.cleanup.callback(spool.close)
        return spool

    @property
    def spilled_bytes(self) -> int:
        return sum(spool.size for spool in self._spools)

    def call_log(self, function: Any, plain_kind: str = "") -> CallLog | None:
        captured = self.captures.get(id(function))
        # A call that is reused does not run, so it would leave no state for the next.
        is_logged = captured and not captured.checks.is_stateful
        return self.open_log(captured, plain_kind) if self.open_log and is_logged else None

    async def ask(self, question: WantSlots | WantTickets | WantPause) -> Message | None:
        """The manager's answer, unless it is slow to come."""
        kind = {WantSlots: Slots, WantTickets: Tickets, WantPause: Pause}[type(question)]
        answer = self._questions[kind, question.step] = asyncio.get_running_loop().create_future()
        self.report(question)
        await asyncio.wait([answer], timeout=_ANSWER_SECONDS)
        return answer.result() if answer.done() else None

    def pause(self, step: str, seconds: float) -> None:
        self.paused_until[step] = max(self.paused_until.get(step, 0.0), time.monotonic() + seconds)

    def answered(self, answer: Slots | Tickets | Pause) -> None:
        if isinstance(answer, Pause):
            self.pause(answer.step, answer.seconds)
        if answer.attempt == self.identity and (
            waiting := self._questions.pop((type(answer), answer.step), None)
        ):
            waiting.set_result(answer)

    def count_fetched(self, reader: Any) -> None:
        self.remote_bytes += reader.bytes

    def advanced(self) -> Advanced:
        return Advanced(
            self.identity, self.records_read or self.records_written, self.share_done, self.spilled_bytes
        )

    def counted(self) -> Packed:
        return packed({printable(name): counter.value for name, counter in self.counters.items()})

    async def breathe(self) -> None:
        """Let the event loop run now and then, so that pipes move and a request to stop is heard."""
        if (now := time.monotonic()) > self._next_breath:
            if self._next_breath:
                await asyncio.sleep(0)
                await asyncio.sleep(0)  # One turn of the loop reads a request, and the next acts on it.
            self._next_breath = now + _BREATH_SECONDS


# A worker runs one attempt at a time. A global, unlike a context variable, reaches user threads too.
running: Attempt | None = None


def current() -> Attempt:
    if running is None:
        raise UsageError("`ad.context()` works only inside a vertex, or a function that a job is running")
    return running


def context() -> Context:
    """The `Context` of the running vertex, in a program or in a dataset's function. It holds no records.

    >>> ad.range(4, partitions=2).map(lambda n: ad.context().index).collect()
    [0, 0, 1, 1]
    """
    programs = current().programs
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame in programs:
            return programs[frame].context
        frame = frame.f_back
    if not programs:
        raise UsageError("`ad.context()` is not ready while a job's modules are being imported")
    # A task or thread that a program started: that program is the innermost one that is waiting.
    waiting = [each for each in programs.values() if getattr(each.generator, "ag_running", False)]
    return (waiting[0] if waiting else [*programs.values()][-1]).context
