"""Cluster-wide `concurrency=` and `rate=` limits: a worker's side, which asks the manager for permits."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable

from adryad.operators.calls.policy import DEFAULT_IN_FLIGHT, Policy
from adryad.runtime.attempt import current
from adryad.wire.messages import Slots, Tickets, WantSlots, WantTickets

SOON_SECONDS = 0.01
USUAL_SECONDS = 0.1
TICKETS_AHEAD_SECONDS = 0.05
LATEST_SECONDS = 0.025  # A ticket that is later than this would crowd those that follow it.


class ConcurrencyLimiter:
    """Holds calls in flight to this worker's share. That is a lease, which lapses unless it is renewed."""

    def __init__(self, policy: Policy, on_room: Callable[[], None]) -> None:
        self._policy, self._on_room = policy, on_room
        self.allowed = 0 if policy.concurrency else DEFAULT_IN_FLIGHT
        self._lapses = math.inf
        self._in_flight = self._peak = 0
        self._hungry = False
        self._waiting: deque[asyncio.Future[None]] = deque()

    def try_enter(self) -> bool:
        if self._waiting or not self._has_room():
            self._hungry = True
            return False
        self._take()
        return True

    def _has_room(self) -> bool:
        return self._in_flight < self.allowed and time.monotonic() < self._lapses

    def _take(self) -> None:
        self._in_flight += 1
        self._peak = max(self._peak, self._in_flight)

    async def enter(self) -> None:
        if not self.try_enter():
            self._waiting.append(turn := asyncio.get_running_loop().create_future())
            await turn

    def leave(self) -> None:
        self._in_flight -= 1
        self._admit()

    def _admit(self) -> None:
        while self._waiting and self._has_room():
            if not (turn := self._waiting.popleft()).done():
                self._take()
                turn.set_result(None)
        self._on_room()

    async def renew(self) -> None:
        link, total = current().link, self._policy.concurrency
        serial = 0
        while total:
            serial += 1
            self._on_room()
            wanted = total if self._hungry or self._waiting else self._peak + (self._peak + 3) // 4
            self._hungry, self._peak, asked = False, self._in_flight, time.monotonic()
            answer = await link.ask(
                WantSlots(
                    link.attempt, self._policy.name, total, self._in_flight, self.allowed, wanted, serial
                )
            )
            if isinstance(answer, Slots) and answer.serial != serial:
                await asyncio.sleep(USUAL_SECONDS)  # A late answer: the manager has changed its mind since.
            elif isinstance(answer, Slots):
                is_steady = self.allowed == answer.count == answer.due and self._in_flight <= answer.count
                self.allowed, self._lapses = answer.count, asked + answer.seconds
                self._admit()
                await asyncio.sleep(USUAL_SECONDS if is_steady and wanted else SOON_SECONDS)


class RateLimiter:
    """Starts calls at the times that the manager hands out, from one even schedule for all workers."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._times: deque[float] = deque()
        self._changed = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    async def wait(self) -> None:
        self._waiting.append(turn := asyncio.get_running_loop().create_future())
        self._changed.set()
        await turn

    def _let_through(self) -> None:
        now = time.monotonic()
        while self._times and self._times[0] <= now:
            if (
                now - self._times.popleft() < LATEST_SECONDS
                and self._waiting
                and not (turn := self._waiting.popleft()).done()
            ):
                turn.set_result(None)
        if self._timer:
            self._timer.cancel()
        # The loop's timers count whole milliseconds.
        self._timer = (
            asyncio.get_running_loop().call_later(max(self._times[0] - now, 0.001), self._let_through)
            if self._times
            else None
        )
        self._changed.set()

    async def renew(self) -> None:
        link, rate = current().link, self._policy.rate
        batch = math.ceil((rate or 0) * TICKETS_AHEAD_SECONDS)
        while rate:
            count = min(batch, len(self._waiting) - len(self._times))
            if count <= 0 or len(self._times) >= batch:
                self._changed.clear()
                await self._changed.wait()
            elif isinstance(
                answer := await link.ask(WantTickets(link.attempt, self._policy.name, rate, count)),
                Tickets,
            ):
                first = time.monotonic() + answer.delay
                self._times += [first + place / rate for place in range(answer.count)]
                self._let_through()
