"""The daemons that have joined, and which of them have a worker free."""

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from adryad.wire.messages import Gauges, Offer, Package

if TYPE_CHECKING:
    from adryad.manager.model.tasks import Product

Peer = int  # A connection to a client or a daemon.
Nearness = tuple[tuple[str, ...], ...]  # Names for a place: the daemon and its disk; its host; its rack.
LEVELS = 3


@dataclass(eq=False)
class Machine:
    """A daemon, as the manager sees it."""

    peer: Peer
    offer: Offer
    busy: set[int] = field(default_factory=set)  # Attempts sent to it and not yet reported on.
    products: dict[str, Product] = field(default_factory=dict)  # By address.
    incoming: set[str] = field(default_factory=set)  # Addresses that it is copying.
    packages: dict[Package, str] = field(default_factory=dict)  # Its own version of each.
    modules: list[str] = field(default_factory=list)  # The archives that it has, oldest first.
    gpus_in_use: dict[int, int] = field(default_factory=dict)  # By attempt.
    has_left: bool = False
    gauges: Gauges = field(default_factory=Gauges)
    strikes: int = 0
    times_aside: int = 0
    aside_until: float | None = None
    draining: bool = False
    handed_over_at: float | None = None  # Since then, readers are sent elsewhere for its files.
    slow: bool = False

    def __post_init__(self) -> None:
        offer = self.offer
        self.nearness: Nearness = (offer.identity, offer.disk), (offer.host,), (offer.rack,)

    @property
    def is_usable(self) -> bool:
        return not self.draining and self.aside_until is None

    @property
    def free(self) -> int:
        return self.offer.workers - len(self.busy)

    def __str__(self) -> str:
        return f"{self.offer.host} ({self.offer.place})" if self.offer.place else self.offer.host


class Pool:
    """The joined daemons. Its sets are dicts, whose order does not depend on addresses in memory."""

    def __init__(self) -> None:
        self.machines: dict[Peer, Machine] = {}
        self.by_disk: dict[str, list[Machine]] = {}
        self.usable: dict[Machine, None] = {}
        self.idle: dict[Machine, None] = {}
        self.idle_near: list[dict[str, dict[Machine, None]]] = [{} for _ in range(LEVELS)]
        self.workers = 0  # Of the usable machines.
        self.racks: Counter[str] = Counter()
        self._by_rack: list[Machine] | None = None
        self.last_heard: Machine | None = None

    def add(self, machine: Machine) -> None:
        self.machines[machine.peer] = machine
        self.racks[machine.offer.rack] += 1
        self.by_disk.setdefault(machine.offer.disk, []).append(machine)
        self.refresh(machine)

    def remove(self, machine: Machine) -> None:
        machine.draining = machine.has_left = True
        self.refresh(machine)
        del self.machines[machine.peer]
        self.racks -= Counter([machine.offer.rack])
        self.by_disk[machine.offer.disk].remove(machine)
        if not self.by_disk[machine.offer.disk]:
            del self.by_disk[machine.offer.disk]

    def by_rack(self) -> list[Machine]:
        """The usable machines, with those of one rack together."""
        if self._by_rack is None:
            self._by_rack = sorted(self.usable, key=lambda machine: machine.offer.rack)
        return self._by_rack

    def refresh(self, machine: Machine) -> None:
        """Call this after any change to what a machine runs or may run."""
        usable = machine.is_usable
        if usable != (machine in self.usable):
            self.workers += machine.offer.workers if usable else -machine.offer.workers
            _set_member(self.usable, machine, usable)
            self._by_rack = None
        idle = usable and machine.free > 0
        if idle != (machine in self.idle):
            _set_member(self.idle, machine, idle)
            for index, names in zip(self.idle_near, machine.nearness, strict=True):
                for name in names:
                    _set_member(index.setdefault(name, {}), machine, idle)
                    if not index[name]:
                        del index[name]
        elif idle:
            self.idle[machine] = self.idle.pop(machine)  # To the back, so that work is spread.


def _set_member(machines: dict[Machine, None], machine: Machine, member: bool) -> None:
    if member:
        machines[machine] = None
    else:
        machines.pop(machine, None)
