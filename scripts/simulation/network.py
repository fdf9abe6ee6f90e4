"""The simulated manager process, and connections to it, which may lag, repeat themselves or break."""

from collections import Counter
from collections.abc import Callable
from typing import Protocol

from adryad.manager import journal
from adryad.manager.core import Event, Left, Manager, Tick
from adryad.manager.model.entries import Concluded, Divided, Merged
from adryad.wire import messages as m
from simulation import oracle
from simulation.tracing import shown
from simulation.world import PATIENCE, World

SHORTEST_TICK, LONGEST_TICK = 0.2, 30.0
REPEATED_LATE = (m.Finished, m.Failed, m.PipeOpened, m.Release, m.Drain)


class Process(Protocol):
    name: str

    def receive(self, message: m.Message) -> None: ...

    def disconnected(self) -> None: ...


class Connection:
    def __init__(self, server: Server, process: Process) -> None:
        self.server, self.process, self.world = server, process, server.world
        self.peer = next(self.world.numbers)
        self.is_open = True
        self._lossy = False
        self._arrivals = [0.0, 0.0]  # Of the latest message to the manager, and from it.
        server.connections[self.peer] = self

    def _arrival(self, way: int) -> float:
        world = self.world
        luck = world.chance.random()
        late = luck < 0.1 and self._arrivals[way] and "late" in world.causes
        self._arrivals[way] = max(self._arrivals[way], world.now + luck * (20 if late else 0.004))
        return self._arrivals[way]

    def send(self, message: m.Message) -> None:
        world = self.world
        if self.is_open:
            world.at(self._arrival(0), self._to_manager, message)
            if "repeat" in world.causes and world.chance.random() < 0.2:
                delay = world.chance.random() if isinstance(message, REPEATED_LATE) else 0
                world.at(self._arrivals[0] + delay, self._to_manager, message)

    def _to_manager(self, message: m.Message) -> None:
        if not self._lossy and self.peer in self.server.connections:
            self.server.handle(self.peer, message)

    def deliver(self, message: m.Message) -> None:
        self.world.at(self._arrival(1), self._to_process, message)

    def _to_process(self, message: m.Message) -> None:
        if self.is_open:
            self.process.receive(message)

    def close(self, noticed_after: float = 0.0, returns_within: float = 0.0) -> None:
        """What is on its way to the manager may still arrive, even after messages on a later connection."""
        if self.is_open:
            self.is_open, self._lossy = False, self.world.chance.random() < 0.5
            noticed = max(self._arrivals[0], self.world.now + noticed_after)
            self.world.at(noticed, self._noticed, Left(returns_within))
            self.process.disconnected()

    def _noticed(self, left: Left) -> None:
        if self.peer in self.server.connections:
            self.server.handle(self.peer, left)
            del self.server.connections[self.peer]


class Server:
    def __init__(self, world: World) -> None:
        self.world = world
        self.core: Manager | None = Manager(0)
        self.connections: dict[int, Connection] = {}
        self._tally: Counter[str] = Counter()  # Of the managers that have stopped.
        self.after_message: Callable[[], None] = lambda: None
        self.rewrites = 0
        self.is_checked = False  # Since the last event.
        self._journal = bytearray()
        self._synced = 0  # The bytes of the journal that no power cut can take.
        self._heard_at = self._tick_at = 0.0

    def handle(self, peer: int, event: Event) -> None:
        world, core = self.world, self.core
        assert core
        self.is_checked = False
        if world.verbose and peer:
            world.trace(self.connections[peer].process.name, "->", shown(event))
        if (
            isinstance(event, m.Finished)
            and event.reached
            and (attempt := core.state.attempts.get(event.attempt))
        ):
            world.tally["backup stopped short"] += attempt.within is not attempt.vertex.gang.tries[0]
        outbox = core.handle(peer, event, world.now)
        for entry in core.take_entries():
            if isinstance(entry, Concluded) and (failure := entry.outcome.failure):
                assert oracle.is_excused(failure, world.causes), f"no excuse: {failure.summary}"
            self._journal += journal.encode(entry)
            self.rewrites += isinstance(entry, (Divided, Merged))
            if isinstance(entry, Merged) and (job := core.state.jobs.get(entry.job)):
                world.tally[f"merged in {'any ' * job.bundles[entry.bundle].link.commutative}order"] += 1
        for recipient, message in outbox:
            if connection := self.connections.get(recipient):
                if world.verbose:
                    world.trace("    ", connection.process.name, "<-", shown(message))
                connection.deliver(message)
        if peer:
            self._heard_at = world.now
            if not world.now < self._tick_at <= world.now + SHORTEST_TICK:
                self._tick_after(SHORTEST_TICK)
            self.after_message()

    def _tick_after(self, seconds: float) -> None:
        self._tick_at = self.world.now + seconds
        self.world.at(self._tick_at, self._tick)

    def _tick(self) -> None:
        """Ticks thin out while nothing happens, and stop once the manager has nothing to wait for."""
        if self.core and self.world.now == self._tick_at:
            self.handle(0, Tick())
            state = self.core.state
            if state.jobs or state.clients or any(each.draining for each in state.pool.machines.values()):
                self._tick_after(min(LONGEST_TICK, SHORTEST_TICK + (self.world.now - self._heard_at) / 2))

    def whole_tally(self) -> Counter[str]:
        return self._tally + self.core.state.tally if self.core else self._tally

    def stop(self, torn_bytes: int = 0, *, keep_journal: bool = True) -> None:
        assert self.core
        self._tally += self.core.state.tally
        self.core = None
        del self._journal[max(self._synced, len(self._journal) - torn_bytes) if keep_journal else 0 :]
        connections, self.connections = self.connections, {}
        for connection in connections.values():
            connection.close()

    def start(self) -> None:
        entries = journal.compacted(journal.decode(bytes(self._journal)))
        self._journal = bytearray(b"".join(map(journal.encode, entries)))
        self._synced = len(self._journal)
        # Epochs are random, so a later manager's attempts need not have higher numbers.
        self.core = Manager(self.world.chance.getrandbits(30), entries, self.world.now, PATIENCE)
        self._heard_at = self.world.now
        self._tick_after(SHORTEST_TICK)
