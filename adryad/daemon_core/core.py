"""The daemon's core: an event in, instructions out. It has no I/O, clock or randomness."""

import itertools

from adryad.daemon_core import protocol as p
from adryad.daemon_core.channels import ChannelStore, Download, Slot
from adryad.errors import ProtocolError
from adryad.transports import transport
from adryad.wire import messages as m

DRAIN_ALONE_SECONDS = 10.0
_PASSED_TO_MANAGER = (
    m.Advanced,
    m.Printed,
    m.Logged,
    m.Remark,
    m.WantSlots,
    m.WantTickets,
    m.WantPause,
    m.Garbled,
)


class _Job:
    def __init__(self, modules: str) -> None:
        self.modules = modules  # The digest of their archive.
        self.listings: dict[int, bytes] = {}  # By bundle. The manager sends a shared one only once.


class _Attempt:
    def __init__(self, start: m.Start) -> None:
        self.start = start
        self.has_worker = False
        self.preparation: int | None = None  # The `PrepareScratch` that it waits for, before all else.
        self.awaited: set[Download] = set()  # Before it gets a worker.
        self.held_back: list[m.PipeOpened] = []  # Until it has one.
        self.inputs: list[tuple[list[m.Part], list[Slot | None]]] = []  # For each inlet.
        self.downloads: dict[Download, None] = {}
        self.pipes: list[str] = []
        self.has_failed = False  # The manager is told once the scratch folder has been checked.
        self.lost_scratch = False  # The folder was deleted while it ran.


class DaemonCore:
    """Work goes on between connections to the manager. Each starts with all that the daemon has."""

    def __init__(self, offer: m.Offer, scratch: str) -> None:
        self.offer, self._scratch = offer, scratch
        self.draining = False
        self.jobs: dict[int, _Job] = {}
        self.attempts: dict[int, _Attempt] = {}
        self.claims: dict[str, m.Claim] = {}  # Of finished attempts, by each address that they wrote.
        self.pipes: dict[str, m.Part] = {}
        self._instructions: list[p.Instruction] = []
        self._order = self._instructions.append
        self.store = ChannelStore(scratch, self._order)
        self._archives: dict[str, bytes] = {}  # By digest. The manager sends each only once.
        self._preparations = itertools.count()
        self._preparing: int | None = None  # The `PrepareScratch` that new attempts must wait for.
        self._failures: dict[int, m.Failed] = {}  # By the `PrepareScratch` that each waits for.
        self._connections, self._is_connected = 0, False

    def handle(self, event: p.Event) -> list[p.Instruction]:
        match event:
            case p.FromWorker():
                self._from_worker(event.message)
            case m.Message():
                self._from_manager(event)
            case _:
                self._from_shell(event)
        instructions = self._instructions.copy()
        self._instructions.clear()
        return instructions

    def to_serve(self, request: m.Fetch) -> list[m.Part | None]:
        """Where each channel is that a peer asks for. A request never names a file."""
        return [
            self.store.to_serve(request.relay_of, address, port) or self.pipes.get(address)
            for address, port in request.channels
        ]

    def _send(self, message: m.Message) -> None:
        self._order(p.ToManager(message))

    def _from_manager(self, message: m.Message) -> None:
        match message:
            case m.Start() if message.job in self.jobs:
                self._start(message)
            case m.Start():  # Its `Load` was garbled.
                self._send(m.Failed(message.attempt, m.Failure("stopped")))
            case m.Discard():
                for address in message.addresses:
                    self._unclaim(address)
                self.store.discard(message.addresses)
            case m.Load():
                self._load(message)
            case m.Release():
                self._release(message)
            case m.Stop() | m.PipeOpened() | m.Shorten() | m.Slots() | m.Tickets() | m.Pause():
                self._tell_attempt(message)
            case m.Prefetch():
                for port in message.ports:
                    self.store.fetch(message.job, m.Inlet(0, port, message.listing).channels())
            case m.Copy():
                if self.store.replicate(message.part, message.ports):
                    self._send(m.Copied(message.part.address, True))
            case m.AskStack() if (attempt := self.attempts.get(message.attempt)) and attempt.awaited:
                self._send(m.Stack(message.asker, message.attempt, "It is fetching its input."))
            case m.AskStack() | m.Check() | m.DropTable():
                self._order(message)
            case m.Dismissed():
                self._order(p.Exit(dismissed=True))
            case m.Garbled(kind="Joined"):
                self._order(p.Exit(error=message.why))
            case m.Garbled():
                self._send(message)
                if message.kind == "Start":
                    self._send(m.Failed(message.attempt, m.Failure("stopped")))
            case _:
                raise _unhandled(message, "the manager")

    def _from_worker(self, message: m.Message) -> None:
        match message:
            case m.Finished():
                self._end(message)
            case m.Failed():
                self._fail(message)
            case m.PipeOpened():
                attempt = self.attempts[message.attempt]
                outlet = next(each for each in attempt.start.outlets if each.bundle == message.bundle)
                self.pipes[message.address] = m.Part(outlet.transport, message.address)
                attempt.pipes.append(message.address)
                self._send(message)
            case _ if isinstance(message, _PASSED_TO_MANAGER):
                self._send(message)
            case _:
                raise _unhandled(message, "a worker")

    def _from_shell(self, event: p.Event) -> None:
        match event:
            case p.Downloaded():
                if (download := self.store.downloaded(event)) and (part := download.replica_of):
                    self._send(m.Copied(part.address, part.address in self.store.held))
                elif download:
                    self._stop_awaiting(download)
            case p.ScratchMissing():
                self._preparing = self._prepare_scratch()
            case p.ScratchPrepared():
                self._scratch_prepared(event)
            case p.Connected():
                self._connections, self._is_connected = self._connections + 1, True
                self._send(self._joined())
            case p.Disconnected():
                self._is_connected = False
                self._limit_drain()
            case p.DrainRequested() if self.draining or (self._is_empty and not self._is_connected):
                self._order(p.Exit())
            case p.DrainRequested():
                self.draining = True
                self._send(m.Drain())
                self._limit_drain()
            case p.DrainTimedOut():
                if event.connections == self._connections:
                    self._order(p.Exit())
            case _:
                raise _unhandled(event, "its shell")

    @property
    def _is_empty(self) -> bool:
        return not self.attempts and not self.store.held

    def _limit_drain(self) -> None:
        """A drain outlasts a restart of the manager, but does not hold up the end of the whole cluster."""
        if self.draining and not self._is_connected:
            seconds = 0 if self._is_empty else DRAIN_ALONE_SECONDS
            self._order(p.SetTimer(seconds, p.DrainTimedOut(self._connections)))

    def _joined(self) -> m.Joined:
        claims = {claim.attempt: claim for claim in self.claims.values()}
        claims |= {number: _claim(each.start) for number, each in self.attempts.items()}
        in_order = [claims[number] for number in sorted(claims)]
        return m.Joined(self.offer, list(self.jobs), in_order, list(self.store.held), self.draining)

    def _unclaim(self, address: str) -> None:
        """An attempt is of use to a later manager only with all that it wrote."""
        if (claim := self.claims.get(address)) and claim.finished:
            for part in claim.finished.parts:
                self.claims.pop(part.address, None)

    def _load(self, load: m.Load) -> None:
        self.jobs[load.job] = _Job(load.modules)
        folder = ""
        if load.modules:
            keep = {*load.keep_modules, *(each.modules for each in self.jobs.values())}
            self._archives = {digest: each for digest, each in self._archives.items() if digest in keep}
            self._archives[load.modules] = load.archive or self._archives.get(load.modules, b"")
            self._preparing, folder = self._prepare_scratch(), f"{self._scratch}/modules/{load.modules}"
        self._order(p.ToWorkers(m.Load(load.job, load.code, folder)))

    def _release(self, release: m.Release) -> None:
        self.jobs.pop(release.job, None)
        for number, attempt in list(self.attempts.items()):
            if attempt.start.job == release.job and (attempt.awaited or attempt.preparation is not None):
                self._end(m.Failed(number, m.Failure("stopped")))
        self.store.release(release.job)
        self._order(p.ToWorkers(release))

    def _prepare_scratch(self) -> int:
        number = next(self._preparations)
        self._order(p.PrepareScratch(number, f"{self._scratch}/modules", self._archives.copy()))
        return number

    def _scratch_prepared(self, prepared: p.ScratchPrepared) -> None:
        if self._preparing == prepared.number:
            self._preparing = None
        unusable = m.Failure(
            "misplaced",
            summary=f"the scratch folder {self._scratch} was deleted, and cannot be made again "
            f"({prepared.error}); restart the daemon, or choose another folder with --scratch",
        )
        for number, attempt in list(self.attempts.items()):
            if attempt.preparation is None:
                attempt.lost_scratch |= prepared.was_deleted
            elif attempt.preparation == prepared.number and prepared.error:
                self._end(m.Failed(number, unusable))
            elif attempt.preparation == prepared.number:
                attempt.preparation = None
                self._begin(attempt)
        if failed := self._failures.pop(prepared.number, None):
            if prepared.error or self.attempts[failed.attempt].lost_scratch:
                self.store.delete(m.files_of(failed.failure.dead_letters))
                failed.failure = unusable if prepared.error else m.Failure("stopped")
            self._end(failed)

    def _start(self, start: m.Start) -> None:
        self.attempts[start.attempt] = attempt = _Attempt(start)
        job = self.jobs[start.job]
        for inlet in start.inlets:
            if inlet.shared:
                inlet.listing = job.listings[inlet.bundle] = inlet.listing or job.listings[inlet.bundle]
        attempt.preparation = self._preparing
        if attempt.preparation is None:
            self._begin(attempt)

    def _begin(self, attempt: _Attempt) -> None:
        if self.offer.place:
            self._fetch_inputs(attempt)
        if not attempt.awaited:
            self._give_to_worker(attempt)

    def _fetch_inputs(self, attempt: _Attempt) -> None:
        start = attempt.start
        listed = [inlet.channels() for inlet in start.inlets]
        for inlet, parts in zip(start.inlets, listed, strict=True):
            # The worker itself streams a span, or a lone channel, and so starts at once.
            if inlet.reading == "broadcast" or (inlet.reading != "spans" and len(parts) > 1):
                self.store.fetch(start.job, parts, shared=inlet.reading == "broadcast", relay=inlet.relay)
        attempt.inputs = [(parts, [self.store.find(start.job, each) for each in parts]) for parts in listed]
        attempt.downloads = {slot[0]: None for _, slots in attempt.inputs for slot in slots if slot}
        for download in attempt.downloads:
            download.readers += 1
            if not download.result:
                attempt.awaited.add(download)

    def _stop_awaiting(self, done: Download) -> None:
        for attempt in [each for each in self.attempts.values() if done in each.awaited]:
            attempt.awaited.remove(done)
            if not attempt.awaited:
                self._give_to_worker(attempt)

    def _give_to_worker(self, attempt: _Attempt) -> None:
        start = attempt.start
        for inlet, (parts, slots) in zip(start.inlets, attempt.inputs, strict=False):
            if isinstance(local := self.store.localize(parts, slots), m.Failure):
                return self._fail(m.Failed(start.attempt, local))
            inlet.listing, inlet.ports = m.listing_of(local), 0
        attempt.has_worker, attempt.inputs = True, []
        self._order(p.ToWorkers(start))
        for opened in attempt.held_back:
            self._order(p.ToWorkers(opened))

    def _tell_attempt(self, message: m.AttemptCommand) -> None:
        if not (attempt := self.attempts.get(message.attempt)) or attempt.has_failed:
            return
        if attempt.has_worker:
            self._order(p.ToWorkers(message))
        elif isinstance(message, m.PipeOpened):
            attempt.held_back.append(message)
        elif isinstance(message, m.Stop):
            self._end(m.Failed(message.attempt, m.Failure("stopped")))

    def _fail(self, failed: m.Failed) -> None:
        """A cleaner of temporary files may have deleted the scratch folder, which is no fault of a vertex."""
        if failed.failure.kind in ("lost", "stopped"):
            return self._end(failed)
        self.attempts[failed.attempt].has_failed = True
        self._failures[self._prepare_scratch()] = failed

    def _end(self, outcome: m.Finished | m.Failed) -> None:
        attempt, held = self.attempts.pop(outcome.attempt), self.store.held
        for address in attempt.pipes:
            del self.pipes[address]
        suspect = isinstance(outcome, m.Failed) and outcome.failure.kind in ("lost", "misplaced")
        for download in attempt.downloads:
            if isinstance(outcome, m.Finished) and download.result:  # Only one reader counts the bytes.
                outcome.remote_bytes += download.result.size
                download.result.size = 0
            self.store.give_back(download, suspect=suspect)
        report = outcome if isinstance(outcome, m.Finished) else outcome.failure
        for part in m.files_of(report.dead_letters):
            held[part.address] = part
        if isinstance(outcome, m.Finished):
            claim = _claim(attempt.start, outcome)
            for part in outcome.parts:
                if not transport(part.transport).streams:
                    held[part.address], self.claims[part.address] = part, claim
        self._send(outcome)


def _claim(start: m.Start, finished: m.Finished | None = None) -> m.Claim:
    return m.Claim(start.job, start.attempt, start.vertex, start.basis, finished)


def _unhandled(event: p.Event, sender: str) -> ProtocolError:
    return ProtocolError(f"a daemon has no handler for {type(event).__name__} from {sender}")
