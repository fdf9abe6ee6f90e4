"""Cluster-wide call limits: `concurrency=`, `rate=` and pauses. Any answer may safely be lost."""

from collections.abc import Iterable
from dataclasses import dataclass

from adryad.manager.model.pool import Machine, Pool
from adryad.wire.messages import Pause, Slots, Tickets, WantPause, WantSlots, WantTickets

LEASE_SECONDS = 2.0
AFTER_LEASE_SECONDS = 0.5  # For calls that a lost daemon's workers began just before it lapsed.
NEVER = 1e9
SPARE_SECONDS = 0.05  # Added to a pause, so that refusals that come together are announced once.


@dataclass
class _Holder:
    machine: Machine
    wanted: int
    held: int  # The most calls that it can have in flight, whichever answers have reached it.
    until: float


class Limits:
    def __init__(self, closed_until: float = 0.0) -> None:
        self._closed_until = closed_until  # An earlier manager's leases may last this long.
        self.holders: dict[str, dict[int, _Holder]] = {}
        self.next_ticket: dict[str, float] = {}
        self.paused_until: dict[str, float] = {}

    def slots(self, ask: WantSlots, machine: Machine, expected: int, pool: Pool, now: float) -> Slots:
        """`expected` attempts run the step, some of which may not have asked yet."""
        others = {
            number: each
            for number, each in self.holders.get(ask.step, {}).items()
            if number != ask.attempt and _holds(number, each, pool, now)
        }
        wishes = [each.wanted for each in others.values()] + [ask.limit] * (expected - len(others) - 1)
        due = _fair_share(ask.wanted, wishes, ask.limit)
        count = max(0, min(due, ask.limit - sum(each.held for each in others.values()))) * (
            now >= self._closed_until
        )
        # In the script's own process the manager may pause for any time, and its daemon cannot be cut off.
        lease = LEASE_SECONDS if machine.offer.place else NEVER
        others[ask.attempt] = _Holder(
            machine, ask.wanted, max(ask.in_flight, ask.allowed, count), now + lease + AFTER_LEASE_SECONDS
        )
        self.holders[ask.step] = others
        return Slots(ask.attempt, ask.step, count, due, lease, ask.serial)

    def tickets(self, ask: WantTickets, now: float) -> Tickets:
        first = max(now, self.next_ticket.get(ask.step, now))
        self.next_ticket[ask.step] = first + ask.count / ask.rate
        return Tickets(ask.attempt, ask.step, ask.count, first - now)

    def pauses(self, ask: WantPause, running: Iterable[int], now: float) -> list[Pause]:
        """A longer pause goes to every attempt, since only they know which steps they run."""
        left = max(0.0, self.paused_until.get(ask.step, now) - now)
        if ask.seconds <= left:
            return [Pause(ask.attempt, ask.step, left)]
        left = ask.seconds + SPARE_SECONDS
        self.paused_until[ask.step] = now + left
        return [Pause(attempt, ask.step, left) for attempt in running]

    def tidy(self, pool: Pool, now: float) -> None:
        self.paused_until = {step: when for step, when in self.paused_until.items() if when > now}
        self.next_ticket = {step: when for step, when in self.next_ticket.items() if when > now}
        self.holders = {
            step: held
            for step, held in self.holders.items()
            if any(_holds(number, each, pool, now) for number, each in held.items())
        }


def _holds(attempt: int, holder: _Holder, pool: Pool, now: float) -> bool:
    return attempt in holder.machine.busy if holder.machine.peer in pool.machines else now < holder.until


def _fair_share(wanted: int, wishes: list[int], total: int) -> int:
    """Equal shares, except that what some do not want goes to the rest."""
    left = len(wishes) + 1
    for wish in sorted(wishes):
        if wish * left >= total:
            break
        total, left = total - wish, left - 1
    return min(wanted, -(-total // left))
