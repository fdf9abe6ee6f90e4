"""A simulated daemon: the real core, with invented workers, disk and network in place of `adryad.daemon`."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, assert_never

import msgspec
from msgspec.structs import replace

from adryad.daemon_core import protocol as p
from adryad.daemon_core.core import DaemonCore
from adryad.graph.layout import FILE
from adryad.wire import messages as m
from simulation.computing import Ports, Program, Raised, Records, compute, stopping_places, uniform_ports
from simulation.network import Connection, Server

ASK_SECONDS = 0.5
DISK_SECONDS = 0.002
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
    ports: list[int]  # Of each inlet.
    seconds: float
    scratch: int  # The folder that it started in.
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
        self.core = DaemonCore(offer, self.name)
        self.files: dict[str, Ports | None] = {}  # By path. None for one that is corrupt.
        self.downloads: set[str] = set()
        self.code: dict[int, list[Program]] = {}
        self.attempts: dict[int, Attempt] = {}  # Those that its workers have.
        self.broken = self.lacks_packages = False
        self.slowness = 1.0
        self.paused_until = self.apart_until = 0.0
        self._scratch, self._has_scratch = 0, True  # How often the folder was deleted; whether it is there.
        self._ports: dict[int, list[int]] = {}  # By attempt, before the core spells out its inlets.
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
        self.handle(p.Connected())

    def disconnected(self) -> None:
        self.connection = None
        self._unless_paused(self.handle, p.Disconnected())
        self._later(0.01 + self.world.chance.random() * 0.3, self._connect)

    def send(self, message: m.Message) -> None:
        if self.connection:
            self.connection.send(message)

    def receive(self, message: m.Message) -> None:
        self._unless_paused(self._receive, message, self.connection)

    def _receive(self, message: m.Message, connection: Connection) -> None:
        if connection is self.connection:
            if isinstance(message, m.Start):
                self._ports[message.attempt] = [inlet.ports for inlet in message.inlets]
                if not self._has_scratch:
                    self.handle(p.ScratchMissing())
            self.handle(message)

    def handle(self, event: p.Event) -> None:
        for instruction in self.core.handle(event):
            self._carry_out(instruction)

    def _report(self, message: m.Message) -> None:
        self.handle(p.FromWorker(message))

    def _carry_out(self, order: p.Instruction) -> None:
        match order:
            case p.ToManager():
                self.send(order.message)
            case p.ToWorkers():
                self._command(order.message)
            case p.Delete():
                for _, path in order.channels:
                    self.files.pop(path, None)
            case p.PrepareScratch():
                assert all(each == name.encode() for name, each in order.archives.items()), "no archive"
                self._later(DISK_SECONDS, self._prepare_scratch, order.number)
            case p.StartDownload():
                self.downloads.add(order.path)
                self._later(self.world.chance.random() * 0.1, self._download, order)
            case p.CancelDownload():
                self.downloads.remove(order.path)
            case p.SetTimer():
                self._later(order.seconds, self.handle, order.event)
            case p.Exit():
                if not order.dismissed:
                    self.world.causes.add("last drain")  # It may not have handed over its files.
                self.exit()
            case m.Check():
                found = [(each, None if self.lacks_packages else each.version) for each in order.packages]
                self._later(0.01, self.send, m.Checked(order.job, found))
            case m.AskStack() | m.DropTable():
                raise AssertionError("no simulated script asks for this")
            case _:
                assert_never(order)

    def delete_scratch(self) -> None:
        self.files.clear()
        self._scratch, self._has_scratch = self._scratch + 1, False

    def _prepare_scratch(self, number: int) -> None:
        was_deleted, self._has_scratch = not self._has_scratch, True
        self.world.tally["scratch made again"] += was_deleted
        self.handle(p.ScratchPrepared(number, was_deleted))

    def serve(self, request: m.Fetch) -> list[Records | None]:
        """Each channel, or None if it is lost."""
        return [
            part and self._read_file(part, port if part.port is None else part.port)
            for part, (_, port) in zip(self.core.to_serve(request), request.channels, strict=True)
        ]

    def _read_file(self, part: m.Part, port: int) -> Records | None:
        ports = self.files.get(part.copy or part.address)
        return ports[port] if ports else None

    def _download(self, order: p.StartDownload) -> None:
        if order.path not in self.downloads:
            return
        request, peer = order.request, self.world.reach(self.name, order.place)
        if peer and request.relay_of and peer.core.store.awaited_by(request):
            return self._later(0.1, self._download, order)
        channels = peer.serve(request) if peer else [None] * len(request.channels)
        result = p.Downloaded(order.path, why="they could not be read")
        for (address, _), records in zip(request.channels, channels, strict=True):
            result.losses += [m.Loss(address, order.place, unreachable=not peer)] * (records is None)
        if request.relay_of:
            self.world.tally["relay passed over" if result.losses else "broadcast relayed"] += 1
        if self._has_scratch:
            self.files[order.path] = tuple([each or () for each in channels])
        else:
            result.error = "there is no scratch folder"
        self.downloads.remove(order.path)
        self.handle(result)

    def _command(self, message: m.WorkerCommand) -> None:
        match message:
            case m.Start():
                self._start(message)
            case m.Load():
                self.code[message.job] = _programs.decode(message.code)
            case m.Release():
                self.code.pop(message.job, None)
            case m.Shorten():
                self.attempts[message.attempt].shortened = True
            case m.Slots():
                self._take_slots(self.attempts[message.attempt], message)
            case m.Tickets():
                self.world.tally["ticket"] += 1
                self._later(message.delay, setattr, self.attempts[message.attempt], "admitted", True)
            case m.Stop():
                (attempt := self.attempts[message.attempt]).stopped = True
                self._later(self.world.chance.random() * 0.1, self.fail, attempt, m.Failure("stopped"))
            case m.PipeOpened():
                attempt = self.attempts[message.attempt]
                attempt.announced[message.bundle, message.position] = message.address
                if attempt.awaits_pipes:
                    self._later(0, self._run, attempt)
                    attempt.awaits_pipes = False

    def _start(self, start: m.Start) -> None:
        program = self.code[start.job][start.stage]
        seconds = program.seconds * (0.7 + 0.6 * self.world.chance.random()) * self.slowness
        if start.share and start.share.stop:
            seconds *= (start.share.stop - start.share.low) / m.WHOLE_ITEM
        scratch = self._scratch if self._has_scratch else -1
        attempt = Attempt(start, program, self._ports.pop(start.attempt), seconds, scratch)
        self.attempts[start.attempt] = attempt
        self._check_room(start)
        self._ask(attempt)
        for outlet in start.outlets:
            if outlet.transport != FILE:
                self.world.pipes[address := _address(start, outlet)] = Pipe(self.name)
                self._report(m.PipeOpened(start.attempt, outlet.bundle, 0, address))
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
            # One that has waited for its input may be overtaken by one that knows of more seats.
            seats = [each.seats for each in running if (each.job, each.seat) == (start.job, start.seat)]
            assert len(seats) <= max(seats), "more attempts run than there are seats"

    def _ask(self, attempt: Attempt) -> None:
        number, program = attempt.start.attempt, attempt.program
        if number not in self.attempts or not (program.concurrency or program.rate):
            return
        if program.concurrency:
            attempt.asked_at = attempt.asked_at or self.world.now
            self._report(
                m.WantSlots(number, attempt.step, program.concurrency, attempt.calls, attempt.calls, 2)
            )
        elif not attempt.admitted:
            self._report(m.WantTickets(number, attempt.step, program.rate, 1))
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
        for inlet, ports in zip(start.inlets, attempt.ports, strict=True):
            channels: list[Records] = []  # Each part's ports in turn.
            for place, part in enumerate(inlet.channels()):
                assert part.port is not None
                if part.address:
                    if isinstance(records := self._read(part, part.port), m.Loss):
                        losses.append(records)
                    else:
                        channels.append(records)
                    continue
                pipe = self.world.pipes.get(attempt.announced.get((inlet.bundle, place // ports), ""))
                if pipe and (pipe.broken or not self.world.reach(self.name, pipe.place)):
                    return self.fail(attempt, m.Failure("lost", summary="a pipe could not be read"))
                if pipe and pipe.ports:
                    channels.append(pipe.ports[part.port])
                else:
                    attempt.awaits_pipes = True
            inputs.append(tuple([sum(channels[port::ports], ()) for port in range(ports)]))
        if losses:
            self.fail(attempt, m.Failure("lost", summary="channels could not be read", losses=losses))
        elif not attempt.awaits_pipes:
            self._later(attempt.seconds / 2, self._finish, attempt, inputs)

    def _read(self, part: m.Part, port: int) -> Records | m.Loss:
        if part.places or not part.records:
            return self.world.fetch(self.name, part, port)
        records = self._read_file(part, port)
        return m.Loss(part.address) if records is None else records

    def _finish(self, attempt: Attempt, inputs: list[Ports]) -> None:
        start, program, reached = attempt.start, attempt.program, None
        if start.attempt not in self.attempts:
            return
        if (program.concurrency or program.rate) and not attempt.admitted:
            return self._later(ASK_SECONDS / 2, self._finish, attempt, inputs)
        if attempt.scratch != self._scratch:  # Nothing excuses this, so the core must not pass it on.
            return self.fail(attempt, m.Failure("hopeless", summary="there is no scratch folder"))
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
            if outlet.transport != FILE:
                self.world.pipes[address].ports = ports
                self._wake_pipe_readers()
            elif records:
                self.files[address] = ports
        if (start.job + start.stage + start.vertex) % 5 == 0:
            part = m.Part(FILE, f"{start.attempt}-dead_letters", 1)
            finished.dead_letters, self.files[part.address] = (
                [m.DeadLetters("bad", "step", None, 1, "", part)],
                ((0,),),
            )
        self._report(finished)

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
            self._report(m.Failed(start.attempt, failure))

    def _wake_pipe_readers(self) -> None:
        for daemon in self.world.daemons.values():
            for attempt in daemon.attempts.values():
                if attempt.awaits_pipes:
                    attempt.awaits_pipes = False
                    daemon._later(0.001, daemon._run, attempt)


def _address(start: m.Start, outlet: m.Outlet) -> str:
    return f"{start.attempt}-{outlet.bundle}"
