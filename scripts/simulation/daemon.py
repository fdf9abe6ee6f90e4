"""A model of `adryad.daemon` and its workers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from adryad.graph.layout import FILE
from adryad.wire import messages as m
from simulation.computing import Ports, Program, Raised, Records, compute
from simulation.network import Connection, Server

_programs = msgspec.msgpack.Decoder(list[Program])


@dataclass
class Pipe:
    place: str
    ports: Ports | None = None
    broken: bool = False


@dataclass
class Attempt:
    start: m.Start
    program: Program
    listings: list[list[m.Part]]
    seconds: float
    announced: dict[tuple[int, int], str] = field(default_factory=dict)  # By bundle and position.
    awaits_pipes: bool = False


class Daemon:
    def __init__(self, server: Server, offer: m.Offer) -> None:
        self.server, self.world, self.offer, self.name = server, server.world, offer, offer.place
        self.connection: Connection | None = None
        self.held: dict[str, Ports | None] = {}  # None for a file that is corrupt or deleted.
        self.code: dict[int, list[Program]] = {}
        self.prefetched: dict[tuple[int, str, int], Ports | m.Loss] = {}  # By job, address and port.
        self.attempts: dict[int, Attempt] = {}
        self.draining = self.broken = self.lacks_packages = False
        self.slowness = 1.0
        self.paused_until = self.apart_until = 0.0
        self._finished: dict[str, m.Claim] = {}
        self._listings: dict[int, dict[int, bytes]] = {}
        self._modules: set[str] = set()
        self._backlog: list[tuple[Callable[..., None], tuple[Any, ...]]] = []
        self.world.daemons[self.name] = self
        self._later(self.world.chance.random() * 0.02, self._connect)

    @property
    def is_alive(self) -> bool:
        return self.name in self.world.daemons

    def _later(self, seconds: float, action: Callable[..., None], *arguments: Any) -> None:
        self.world.after(seconds, self._unless_paused, action, *arguments)

    def _unless_paused(self, action: Callable[..., None], *arguments: Any) -> None:
        if self.paused_until:
            self._backlog.append((action, arguments))
        elif self.is_alive:
            action(*arguments)

    def resume(self) -> None:
        backlog, self._backlog, self.paused_until = self._backlog, [], 0.0
        for action, arguments in backlog:
            self._unless_paused(action, *arguments)

    def exit(self, noticed_after: float = 0.0) -> None:
        if self.world.daemons.pop(self.name, None):
            self.world.trace(self.name, "exits")
            if self.connection:
                self.connection.close(noticed_after)
            self._wake_pipe_readers()

    def _connect(self) -> None:
        if not self.server.core or self.world.now < self.apart_until:
            return self._later(0.1 + self.world.chance.random(), self._connect)
        self.connection = Connection(self.server, self)
        claims = {claim.attempt: claim for claim in self._finished.values()}
        claims |= {number: _claim(each.start) for number, each in self.attempts.items()}
        in_order = [claims[number] for number in sorted(claims)]
        self.send(m.Joined(self.offer, list(self.code), in_order, list(self.held), self.draining))

    def disconnected(self) -> None:
        self.connection = None
        self._later(
            0.01 + self.world.chance.random() * 0.3, self._hang_up if self.draining else self._connect
        )

    def _hang_up(self) -> None:
        self.world.causes.add("last drain")  # It may not have handed over its files.
        self.exit()

    def send(self, message: m.Message) -> None:
        if self.connection:
            self.connection.send(message)

    def receive(self, message: m.Message) -> None:
        self._unless_paused(self._obey, message, self.connection)

    def _obey(self, message: m.Message, connection: Connection) -> None:
        match message:
            case _ if connection is not self.connection:
                pass
            case m.Start():
                self._start(message)
            case m.Discard():
                for address in message.addresses:
                    self._finished.pop(address, None)
                    self.held.pop(address, None)
            case m.Load():
                self._load(message)
            case m.Release():
                self.code.pop(message.job, None)
                self._listings.pop(message.job, None)
                self.prefetched = {
                    key: each for key, each in self.prefetched.items() if key[0] != message.job
                }
            case m.Stop() if attempt := self.attempts.get(message.attempt):
                self._later(self.world.chance.random() * 0.1, self.fail, attempt, m.Failure("stopped"))
            case m.PipeOpened() if attempt := self.attempts.get(message.attempt):
                attempt.announced[message.bundle, message.position] = message.address
                if attempt.awaits_pipes:
                    self._run(attempt)
            case m.Prefetch():
                for part in m.parts_in(message.listing):
                    for port in message.ports if part.address not in self.held else ():
                        key = message.job, part.address, port
                        self.prefetched.setdefault(key, self.world.fetch(self.name, part))
            case m.Copy():
                self._later(self.world.chance.random() * 0.2, self._copy, message.part)
            case m.Check():
                found = [(each, None if self.lacks_packages else each.version) for each in message.packages]
                self._later(0.01, self.send, m.Checked(message.job, found))
            case m.Dismissed():
                self.exit()

    def _load(self, load: m.Load) -> None:
        if load.modules:
            assert load.archive == load.modules.encode() or load.modules in self._modules, "no archive"
            self._modules = {load.modules} | self._modules.intersection(load.keep_modules)
        self.code[load.job], self._listings[load.job] = _programs.decode(load.code), {}

    def _copy(self, part: m.Part) -> None:
        if part.address not in self.held:
            if isinstance(ports := self.world.fetch(self.name, part), m.Loss):
                return self.send(m.Copied(part.address, False))
            self.held[part.address] = ports
        self.send(m.Copied(part.address, True))

    def _start(self, start: m.Start) -> None:
        sent, listings = self._listings[start.job], []
        for inlet in start.inlets:
            if inlet.shared:
                sent[inlet.bundle] = inlet.listing or sent[inlet.bundle]
            listings.append(m.parts_in(inlet.listing or sent[inlet.bundle]))
        program = self.code[start.job][start.stage]
        seconds = program.seconds * (0.7 + 0.6 * self.world.chance.random()) * self.slowness
        self.attempts[start.attempt] = attempt = Attempt(start, program, listings, seconds)
        for outlet in start.outlets:
            if outlet.transport != FILE:
                self.world.pipes[address := _address(start, outlet)] = Pipe(self.name)
                self.send(m.PipeOpened(start.attempt, outlet.bundle, 0, address))
        self._later(seconds * self.world.chance.random(), self._run, attempt)

    def _run(self, attempt: Attempt) -> None:
        start, attempt.awaits_pipes = attempt.start, False
        if start.attempt not in self.attempts:
            return
        if self.broken:
            return self.fail(attempt, m.Failure("died", summary="this daemon is broken"))
        inputs: list[Records] = []
        losses: list[m.Loss] = []
        for inlet, parts in zip(start.inlets, attempt.listings, strict=True):
            records: Records = ()
            for position, part in enumerate(parts):
                if part.address:
                    if isinstance(ports := self._read(start.job, part, inlet.port), m.Loss):
                        losses.append(ports)
                    else:
                        records += ports[inlet.port]
                    continue
                pipe = self.world.pipes.get(attempt.announced.get((inlet.bundle, position), ""))
                if pipe and (pipe.broken or not self.world.reach(self.name, pipe.place)):
                    return self.fail(attempt, m.Failure("lost", summary="a pipe could not be read"))
                if pipe and pipe.ports:
                    records += pipe.ports[inlet.port]
                else:
                    attempt.awaits_pipes = True
            inputs.append(records)
        if losses:
            self.fail(attempt, m.Failure("lost", summary="channels could not be read", losses=losses))
        elif not attempt.awaits_pipes:
            self._later(attempt.seconds / 2, self._finish, attempt, inputs)

    def _read(self, job: int, part: m.Part, port: int) -> Ports | m.Loss:
        prefetched = self.prefetched.pop((job, part.address, port), None)
        if part.address in self.held:
            return self.held[part.address] or m.Loss(part.address)
        return prefetched or self.world.fetch(self.name, part)

    def _finish(self, attempt: Attempt, inputs: list[Records]) -> None:
        start = attempt.start
        if start.attempt not in self.attempts:
            return
        try:
            results = compute(attempt.program, start, inputs, self.world.chance)
        except Raised:
            return self.fail(attempt, m.Failure("raised", summary="user code raised"))
        del self.attempts[start.attempt]
        finished = m.Finished(start.attempt, [], attempt.seconds)
        for outlet, ports in zip(start.outlets, results, strict=True):
            address, records = _address(start, outlet), sum(map(len, ports))
            size = records * attempt.program.record_bytes
            finished.parts.append(m.Part(outlet.transport, address, records, size, hash(ports) % (1 << 63)))
            if outlet.transport == FILE:
                self.held[address], self._finished[address] = ports, _claim(start, finished)
            else:
                self.world.pipes[address].ports = ports
                self._wake_pipe_readers()
        self.send(finished)

    def fail(self, attempt: Attempt, failure: m.Failure) -> None:
        start = attempt.start
        if self.attempts.pop(start.attempt, None):
            for outlet in start.outlets:
                if outlet.transport != FILE:
                    self.world.pipes[_address(start, outlet)].broken = True
                    self._wake_pipe_readers()
            self.send(m.Failed(start.attempt, failure))

    def _wake_pipe_readers(self) -> None:
        for daemon in self.world.daemons.values():
            for attempt in daemon.attempts.values():
                if attempt.awaits_pipes:
                    attempt.awaits_pipes = False
                    daemon._later(0.001, daemon._run, attempt)


def _address(start: m.Start, outlet: m.Outlet) -> str:
    return f"{start.attempt}-{outlet.bundle}"


def _claim(start: m.Start, finished: m.Finished | None = None) -> m.Claim:
    return m.Claim(start.job, start.attempt, start.vertex, start.basis, finished)
