"""The simulated world: the clock, the randomness, and the links between daemons."""

import itertools
from collections import Counter
from collections.abc import Callable
from heapq import heappop, heappush
from random import Random
from typing import TYPE_CHECKING, Any

from adryad.wire.messages import Fetch, Loss, Part
from simulation.computing import Records

if TYPE_CHECKING:
    from simulation.daemon import Daemon, Pipe

PATIENCE = 5.0  # Seconds of silence that end a connection.


class World:
    def __init__(self, seed: int, verbose: bool) -> None:
        self.chance = Random(seed)
        self.verbose = verbose
        self.now = 0.0
        self.causes: set[str] = set()  # The faults so far, and whatever else could excuse a failure.
        self.daemons: dict[str, Daemon] = {}  # The live ones, by place.
        self.pipes: dict[str, Pipe] = {}
        self.cuts: list[set[str]] = []  # Pairs of places that cannot reach each other.
        self.tally: Counter[str] = Counter()  # What daemons and clients have seen take place.
        self.numbers = itertools.count(1)
        self.events: list[tuple[float, int, Callable[..., object], tuple[Any, ...]]] = []

    def at(self, time: float, action: Callable[..., object], *arguments: Any) -> None:
        heappush(self.events, (time, next(self.numbers), action, arguments))

    def after(self, seconds: float, action: Callable[..., object], *arguments: Any) -> None:
        self.at(self.now + seconds, action, *arguments)

    def step(self) -> None:
        self.now, _, action, arguments = heappop(self.events)
        action(*arguments)

    def trace(self, *words: object) -> None:
        if self.verbose:
            print(f"{self.now:9.3f}", *words)

    def reach(self, origin: str, place: str) -> Daemon | None:
        daemon = self.daemons.get(place)
        if not daemon or daemon.paused_until > self.now + PATIENCE or {origin, place} in self.cuts:
            return None
        return daemon

    def fetch(self, origin: str, part: Part, port: int = 0) -> Records | Loss:
        if not part.records:
            return ()
        place = part.places[0]
        if not (holder := self.reach(origin, place)):
            return Loss(part.address, place, unreachable=True)
        (records,) = holder.serve(Fetch([(part.address, port)]))
        return Loss(part.address, place) if records is None else records
