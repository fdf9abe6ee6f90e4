"""A model of `adryad.daemon` and its workers."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from adryad.graph.layout import FILE
from adryad.wire import messages as m
from simulation.computing import Ports, Program, Raised, compute, stopping_places, uniform_ports
from simulation.network import Connection, Server

ASK_SECONDS = 0.5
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
    shortened: bool = False
    stopped: bool = False
    admitted: bool = False  # It has had a slot or a ticket.
    asked_at: float | None = None
    calls: int = 0
    calls_until: float = 0.0

    @property
    def step(self) -> str:
        return f"{self.start.job}.{self.start.stage}"


class Daemon:
    def __init__(self, server: Server, offer: m.Offer) -> None:
        self.server, self.world, self.offer, self.name = server, server.world, offer, offer.place
        self.connection: Connection | None = None
        self.held: dict[str, Ports | None] = {}  # None for a file that is corrupt or deleted.
        self.code: dict[int, list[Program]] = {}
        self.prefetched: dict[tuple[int, str, int], Ports] = {}  # By job, address and port.
        self.broadcasts: dict[tuple[int, str], Ports] = {}  # By job and address.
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
                self.broadcasts = {
                    key: each for key, each in self.broadcasts.items() if key[0] != message.job
                }
                self.prefetched = {
                    key: each for key, each in self.prefetched.items() if key[0] != message.job
                }
            case m.Shorten() if attempt := self.attempts.get(message.attempt):
                attempt.shortened = True
            case m.Slots() if attempt := self.attempts.get(message.attempt):
                self._take_slots(attempt, message)
            case m.Tickets() if attempt := self.attempts.get(message.attempt):
                self.world.tally["ticket"] += 1
                self._later(message.delay, setattr, attempt, "admitted", True)
            case m.Stop() if attempt := self.attempts.get(message.attempt):
                attempt.stopped = True
                self._later(self.world.chance.random() * 0.1, self.fail, attempt, m.Failure("stopped"))
            case m.PipeOpened() if attempt := self.attempts.get(message.attempt):
                attempt.announced[message.bundle, message.position] = message.address
                if attempt.awaits_pipes:
                    self._run(attempt)
            case m.Prefetch():
                for part in m.parts_in(message.listing):
                    for port in message.ports if part.address not in self.held else ():
                        if not isinstance(ports := self.world.fetch(self.name, part), m.Loss):
                            self.prefetched[message.job, part.address, port] = ports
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
        if start.share and start.share.stop:
            seconds *= (start.share.stop - start.share.low) / m.WHOLE_ITEM
        self.attempts[start.attempt] = attempt = Attempt(start, program, listings, seconds)
        self._check_room(start)
        self._ask(attempt)
        for outlet in start.outlets:
            if outlet.transport != FILE:
                self.world.pipes[address := _address(start, outlet)] = Pipe(self.name)
                self.send(m.PipeOpened(start.attempt, outlet.bundle, 0, address))
        self._later(seconds * self.world.chance.random(), self._run, attempt)

    def _check_room(self, start: m.Start) -> None:
        running = [each.start for each in self.attempts.values() if not each.stopped]
        if start.gpus:
            self.world.tally["GPU taken"] += 1
            assert sum(each.gpus for each in running) <= self.offer.gpus, (
                "more GPUs are in use than there are"
            )
        if start.seat:
            self.world.tally["seat taken"] += 1
            seated = sum((each.job, each.seat) == (start.job, start.seat) for each in running)
            assert seated <= start.seats, "more attempts run than there are seats"

    def _ask(self, attempt: Attempt) -> None:
        number, program = attempt.start.attempt, attempt.program
        if number not in self.attempts or not (program.concurrency or program.rate):
            return
        if program.concurrency:
            attempt.asked_at = attempt.asked_at or self.world.now
            self.send(m.WantSlots(number, attempt.step, program.concurrency, attempt.calls, attempt.calls, 2))
        elif not attempt.admitted:
            self.send(m.WantTickets(number, attempt.step, program.rate, 1))
        self._later(ASK_SECONDS, self._ask, attempt)

    def _take_slots(self, attempt: Attempt, slots: m.Slots) -> None:
        """Calls take no time, and fill all slots until the lease ends. That runs from the question."""
        world = self.world
        if attempt.asked_at is None:
            return
        attempt.calls, attempt.calls_until = slots.count, attempt.asked_at + slots.seconds
        attempt.asked_at = None
        attempt.admitted |= slots.count > 0
        world.tally["slot taken"] += slots.count
        in_flight = sum(
            each.calls
            for daemon in world.daemons.values()
            for each in daemon.attempts.values()
            if each.step == attempt.step and each.calls_until > world.now
        )
        # A manager that knows of no job cannot know of the leases that it should wait out.
        forgotten = world.causes & {"torn journal", "no journal"}
        assert forgotten or in_flight <= attempt.program.concurrency, (
            "more calls are in flight than the limit"
        )

    def _run(self, attempt: Attempt) -> None:
        start, attempt.awaits_pipes = attempt.start, False
        if start.attempt not in self.attempts:
            return
        if self.broken:
            return self.fail(attempt, m.Failure("died", summary="this daemon is broken"))
        inputs: list[Ports] = []
        losses: list[m.Loss] = []
        for inlet, parts in zip(start.inlets, attempt.listings, strict=True):
            channels: list[Ports] = []
            for position, part in enumerate(parts):
                if part.address:
                    if isinstance(ports := self._read(start.job, part, inlet), m.Loss):
                        losses.append(ports)
                    else:
                        channels.append(ports)
                    continue
                pipe = self.world.pipes.get(attempt.announced.get((inlet.bundle, position), ""))
                if pipe and (pipe.broken or not self.world.reach(self.name, pipe.place)):
                    return self.fail(attempt, m.Failure("lost", summary="a pipe could not be read"))
                if pipe and pipe.ports:
                    channels.append(pipe.ports)
                else:
                    attempt.awaits_pipes = True
            numbers = range(inlet.port, inlet.port + inlet.ports)
            inputs.append(tuple([sum([each[port] for each in channels], ()) for port in numbers]))
        if losses:
            self.fail(attempt, m.Failure("lost", summary="channels could not be read", losses=losses))
        elif not attempt.awaits_pipes:
            self._later(attempt.seconds / 2, self._finish, attempt, inputs)

    def _read(self, job: int, part: m.Part, inlet: m.Inlet) -> Ports | m.Loss:
        prefetched = self.prefetched.pop((job, part.address, inlet.port), None)
        if part.address in self.held:
            return self.held[part.address] or m.Loss(part.address)
        ports = prefetched or self._relayed(job, part, inlet.relay) or self.world.fetch(self.name, part)
        if inlet.reading == "broadcast" and job in self.code and not isinstance(ports, m.Loss):
            self.broadcasts[job, part.address] = ports
        return ports

    def _relayed(self, job: int, part: m.Part, place: str) -> Ports | None:
        if not place:
            return None
        relay = self.world.reach(self.name, place)
        ports = (relay.broadcasts.get((job, part.address)) or relay.held.get(part.address)) if relay else None
        self.world.tally["broadcast relayed" if ports else "relay passed over"] += 1
        return ports

    def _finish(self, attempt: Attempt, inputs: list[Ports]) -> None:
        start, program, reached = attempt.start, attempt.program, None
        if start.attempt not in self.attempts:
            return
        if (program.concurrency or program.rate) and not attempt.admitted:
            return self._later(ASK_SECONDS / 2, self._finish, attempt, inputs)
        if attempt.shortened and start.share and (places := stopping_places(program, start.share)):
            reached = self.world.chance.choice(places)
            start = replace(start, share=replace(start.share, stop=reached))
        try:
            results = compute(program, start, inputs, self.world.chance)
        except Raised:
            return self.fail(attempt, m.Failure("raised", summary="user code raised"))
        del self.attempts[start.attempt]
        finished = m.Finished(start.attempt, [], attempt.seconds, reached=reached)
        self._count_rewrites(start, program)
        for outlet, ports in zip(start.outlets, results, strict=True):
            address, records = _address(start, outlet), sum(map(len, ports))
            uniform = uniform_ports(program, inputs, outlet.ports)
            loads = array("Q", [len(each) * program.record_bytes for each in ports if outlet.weighed])
            size, digest = records * program.record_bytes, hash((ports, uniform)) % (1 << 63)
            finished.parts.append(
                m.Part(
                    outlet.transport, address, records, size, digest, loads=loads.tobytes(), uniform=uniform
                )
            )
            if outlet.transport == FILE:
                self.held[address], self._finished[address] = ports, _claim(start, finished)
            else:
                self.world.pipes[address].ports = ports
                self._wake_pipe_readers()
        if (start.job + start.stage + start.vertex) % 5 == 0:
            part = m.Part(FILE, f"{start.attempt}-dead_letters", 1)
            finished.dead_letters, self.held[part.address] = (
                [m.DeadLetters("bad", "step", None, 1, "", part)],
                ((0,),),
            )
        self.send(finished)

    def _count_rewrites(self, start: m.Start, program: Program) -> None:
        if start.share and start.share.piece:
            emptied = start.inlets[start.share.side].listing == m.listing_of([])
            self.world.tally[f"piece of a {program.role}{' whose ranges changed' * emptied}"] += 1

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
