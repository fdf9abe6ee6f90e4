"""Fault injection. Each run draws a few kinds, so that one which is harmless alone is often tried alone."""

from collections.abc import Callable
from typing import Literal

from adryad.daemon_core.protocol import DrainRequested
from adryad.manager.faults.failures import MOST_LOSSES
from adryad.wire import messages as m
from simulation.client import Client
from simulation.daemon import Daemon
from simulation.graphs import PYTHON
from simulation.network import Server
from simulation.world import PATIENCE

_WORKER_ENDS: list[Literal["died", "stopped", "misplaced"]] = ["died", "stopped", "misplaced"]
_AFTER_REWRITES = ["torn journal", "torn journal", "restart", "delete", "crash", "partition"]
_KILLED = "its worker was killed"


class Faults:
    def __init__(self, server: Server) -> None:
        self.server, self.world, self.chance = server, server.world, server.world.chance
        self.clients: list[Client] = []
        self._due: list[tuple[int, str]] = []  # The last comes first.
        self._awaits_cut_off = self._awaits_pipe = False
        self._after_rewrites: list[str] = []  # Kinds of fault that wait for one.
        self._rewrites = self._messages = self._daemons = self._damages = 0
        self._kinds: dict[str, Callable[[Daemon], object]] = {
            "crash": self._crash,
            "new daemon": lambda daemon: self.add_daemon(),
            "pause": lambda daemon: self._pause(daemon, self.chance.uniform(0.1, PATIENCE - 1)),
            "long pause": lambda daemon: self._pause(daemon, self.chance.uniform(PATIENCE, 20)),
            "partition": self._partition,
            "cut": self._cut,
            "corrupt": lambda daemon: self._damage(daemon, 1),
            "delete": self._delete,
            "worker killed": self._kill_worker,
            "slow": lambda daemon: setattr(daemon, "slowness", 10),
            "broken": self._add_broken,
            "unfit": lambda daemon: self.world.after(0.05, self._add_unfit),
            "drain": self._drain,
            "late": lambda daemon: None,  # Connections look for these two among the causes.
            "repeat": lambda daemon: None,
            "disconnect": lambda daemon: self._client().disconnect(self.chance.choice([0, 1, 8])),
            "interrupt": lambda daemon: self._client().interrupt(),
            "kill client": lambda daemon: self._client().exit(killed=True),
            "cancel": self._cancel,
            "restart": lambda daemon: self._restart(),
            "torn journal": lambda daemon: self._restart(
                self.chance.randint(1, self.chance.choice([300, 2000]))
            ),
            "no journal": lambda daemon: self._restart(keep_journal=False),
        }

    def plan(self, messages: int) -> None:
        """Faults are timed by the manager's messages, so that they fall while there is work."""
        chance = self.chance
        messages *= chance.choice([1, 1, 2])  # Recovery takes messages too, and is to be disturbed.
        likelier = ["crash", "crash", "corrupt", "delete", "partition", "restart", "restart"]
        for kind in chance.choices([*self._kinds, *likelier], k=chance.choice([1, 1, 2, 3, 4, 6, 12])):
            lasting = kind in ("broken", "unfit", "late", "repeat")
            for _ in range(1 if lasting else chance.randint(1, 3)):
                self._due.append((chance.randint(1, messages // 4 + 1 if lasting else messages), kind))
        self._due.sort(reverse=True)
        self._awaits_cut_off = chance.random() < 0.5
        self._awaits_pipe = chance.random() < 0.3
        self._after_rewrites = chance.choices(_AFTER_REWRITES, k=chance.choice([0, 0, 1, 2]))

    def after_message(self) -> None:
        self._messages += 1
        rewrites, self._rewrites = self._rewrites, self.server.rewrites
        if self._after_rewrites and rewrites < self._rewrites and self.chance.random() < 0.5:
            self.world.after(self.chance.choice([0, 0.01, 0.3, 1]), self._strike, self._after_rewrites.pop())
        if self._awaits_cut_off and self.server.core and self.server.core.state.tally["cut off"]:
            self._awaits_cut_off = False  # Blind chance seldom hits the moment when recovery has no lineage.
            for _ in range(3):
                self.world.after(self.chance.random() * 0.3, self._strike, "delete")
        if (
            self._awaits_pipe
            and len({pipe.place for pipe in self.world.pipes.values() if not pipe.ports}) > 1
        ):
            self._awaits_pipe = False
            self.world.after(0, self._strike, "cut")
        while self._due and self._due[-1][0] <= self._messages:
            self.world.after(self.chance.choice([0, 0.003, 0.1]), self._strike, self._due.pop()[1])

    def _strike(self, kind: str) -> None:
        if daemons := list(self.world.daemons.values()):
            daemon = self.chance.choice(daemons)
            self.world.trace("FAULT", kind, daemon.name)
            self.world.causes.add(kind)
            self._kinds[kind](daemon)

    def _client(self) -> Client:
        return self.chance.choice(self.clients)

    def add_daemon(self, disk: str = "") -> Daemon:
        self._daemons += 1
        name, host = f"d{self._daemons}", self.chance.randrange(4)
        workers = self.chance.randint(1, 3)
        offer = m.Offer(
            name,
            f"host {host}",
            workers,
            1 << 30,
            name,
            f"rack {host % 2}",
            disk or name,
            PYTHON,
            1 + host % 2,
        )
        return Daemon(self.server, offer)

    def _add_broken(self, _: Daemon) -> None:
        self.add_daemon().broken = True

    def _add_unfit(self) -> None:
        daemon = self.add_daemon()
        if self.chance.random() < 0.5:
            daemon.lacks_packages = True
        else:
            daemon.offer.python = "3.99"

    def _sound_besides(self, daemon: Daemon) -> list[Daemon]:
        return [
            each
            for each in self.world.daemons.values()
            if each is not daemon
            and not (each.core.draining or each.broken or each.lacks_packages or each.offer.python != PYTHON)
        ]

    def _replace(self, daemon: Daemon) -> None:
        if not self._sound_besides(daemon) or self.chance.random() < 0.6:
            self.world.after(self.chance.choice([0.05, 1, 4]), self.add_daemon, daemon.offer.disk)

    def _crash(self, daemon: Daemon) -> None:
        daemon.exit(noticed_after=self.chance.choice([0, 0, PATIENCE]))
        self._replace(daemon)

    def _drain(self, daemon: Daemon) -> None:
        if daemon.core.draining or not daemon.connection or not self._sound_besides(daemon):
            self.world.causes.add("last drain")
        daemon.handle(DrainRequested())
        self._replace(daemon)

    def _pause(self, daemon: Daemon, seconds: float) -> None:
        if not daemon.paused_until:
            daemon.paused_until = self.world.now + seconds
            self.world.after(seconds, daemon.resume)
            if seconds > PATIENCE and daemon.connection:
                self.world.after(PATIENCE, daemon.connection.close)

    def _partition(self, daemon: Daemon) -> None:
        daemon.apart_until = self.world.now + self.chance.choice([0, 0, 1, 12])
        if daemon.connection:
            daemon.connection.close(self.chance.choice([0, 0.5, PATIENCE]))

    def _cut(self, daemon: Daemon) -> None:
        others = [place for place in self.world.daemons if place != daemon.name]
        seconds = self.chance.choice([0.5, 3, 30])
        for other in others[: self.chance.choice([1, len(others)])]:
            self.world.cuts.append(pair := {daemon.name, other})
            self.world.after(seconds, self.world.cuts.remove, pair)

    def _damage(self, daemon: Daemon, files: int) -> None:
        self._damages += 1
        if self._damages >= MOST_LOSSES:
            self.world.causes.add("much damage")
        for path in self.chance.sample(list(daemon.files), min(files, len(daemon.files))):
            daemon.files[path] = None

    def _delete(self, daemon: Daemon) -> None:
        self._damage(daemon, len(daemon.files))
        if self.chance.random() < 0.3:
            daemon.delete_scratch()

    def _kill_worker(self, daemon: Daemon) -> None:
        if daemon.attempts:
            kind = self.chance.choice(_WORKER_ENDS)
            daemon.fail(self.chance.choice(list(daemon.attempts.values())), m.Failure(kind, summary=_KILLED))

    def _cancel(self, _: Daemon) -> None:
        if self.server.core and (jobs := list(self._client().jobs)):
            self.server.handle(0, m.Cancel(self.chance.choice(jobs)))

    def _restart(self, torn_bytes: int = 0, *, keep_journal: bool = True) -> None:
        if self.server.core:
            self.server.stop(torn_bytes, keep_journal=keep_journal)
            self.world.after(self.chance.choice([0.01, 0.5, 3]), self.server.start)
