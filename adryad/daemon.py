"""The daemon: offers this machine's cores to a manager, and its channels to the rest of the cluster."""

import asyncio
import os
import shutil
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from adryad.errors import ChannelLost, UsageError, reason
from adryad.pool.supervisor import Supervisor
from adryad.runtime import process
from adryad.settings import Settings
from adryad.storage.filesystems import disks
from adryad.transports import transport
from adryad.transports.holdings import Gathered, Holdings
from adryad.transports.scratch import LockedFolder
from adryad.wire import messages as m

if TYPE_CHECKING:
    from adryad.pool.in_process import OwnThread

GAUGE_SECONDS = 1.0


@dataclass
class _Attempt:
    start: m.Start
    gathering: asyncio.Task[None] | None = None
    held_back: list[m.PipeOpened] = field(default_factory=list)  # Until its worker has it.
    inputs: set[Gathered] = field(default_factory=set)
    pipes: list[str] = field(default_factory=list)
    lost_scratch: bool = False  # The folder was deleted while it ran.


class Daemon:
    """Set `send`, and start each connection with `joining()`. Work goes on between connections."""

    def __init__(self, settings: Settings) -> None:
        try:
            self.scratch = LockedFolder(settings.scratch, "adryad-scratch-")
        except OSError as error:
            raise UsageError(
                f"cannot use {settings.scratch} for scratch ({error.strerror}); choose another with --scratch"
            ) from None
        self.send: Callable[[m.Message], None] = lambda message: None
        self.draining = False
        self._settings = settings
        self._workers: Supervisor | OwnThread
        if settings.debug:
            from adryad.pool import in_process

            self._workers = in_process.OwnThread(settings, self.scratch.path, self._from_worker)
        else:
            self._workers = Supervisor(settings, self.scratch.path, self._from_worker)
        self.holdings = Holdings(self.scratch.path)
        self.offer = m.Offer(
            os.urandom(8).hex(),
            host := os.uname().nodename,
            settings.workers,
            settings.memory,
            rack=settings.rack or host,
            disk=disks.name_of(settings.data),
            python=process.PYTHON,
            gpus=len(settings.devices),
        )
        self._attempts: dict[int, _Attempt] = {}
        self._finished: dict[str, m.Claim] = {}  # By each address that it wrote.
        self._pipes: dict[str, m.Part] = {}
        self._listings: dict[int, dict[int, bytes]] = {}  # By job and bundle.
        self._archives: dict[str, bytes] = {}  # By digest. The manager sends each only once.
        self._tasks: set[asyncio.Task[None]] = set()
        self._closing = False

    def trust(self, trust: m.Trust) -> None:
        from adryad.transports.fetching import Fetcher

        if trust != self._workers.trust:
            self._workers.trust, self.holdings.fetcher = trust, Fetcher(trust)

    def send_gauges(self) -> None:
        """Now, and from now on."""
        import psutil

        if self._closing:
            return
        gauges = m.Gauges(scratch_used=sum([part.size for part in self.holdings.held.values()]))
        with suppress(OSError, psutil.Error):
            gauges.scratch_free = shutil.disk_usage(self.scratch.path).free
            gauges.memory_used = sum(
                psutil.Process(each).memory_info().rss for each in self._workers.process_ids()
            )
        self.send(gauges)
        asyncio.get_running_loop().call_later(GAUGE_SECONDS, self.send_gauges)

    async def _send_stack(self, ask: m.AskStack) -> None:
        attempt = self._attempts.get(ask.attempt)
        text = (
            "It is fetching its input."
            if attempt and attempt.gathering
            else await self._workers.stack_of(ask.attempt)
        )
        self.send(m.Stack(ask.asker, ask.attempt, text))

    def channel(self, address: str) -> m.Part | None:
        return self.holdings.held.get(address) or self._pipes.get(address)

    @property
    def is_empty(self) -> bool:
        return not self._attempts and not self.holdings.held

    def joining(self) -> m.Joined:
        claims = {claim.attempt: claim for claim in self._finished.values()}
        claims |= {number: _claim(each.start) for number, each in self._attempts.items()}
        in_order = [claims[number] for number in sorted(claims)]
        return m.Joined(
            self.offer, list(self._workers.code), in_order, list(self.holdings.held), self.draining
        )

    def receive(self, message: m.Message) -> None:
        if self._closing:
            return
        match message:
            case m.Start() if message.job in self._listings:
                self._start(message)
            case m.Start():  # Its `Load` was garbled.
                self.send(m.Failed(message.attempt, m.Failure("stopped")))
            case m.Garbled():
                self.send(message)
                if message.kind == "Start":
                    self.send(m.Failed(message.attempt, m.Failure("stopped")))
            case m.Discard():
                for address in message.addresses:
                    self._unclaim(address)
                parts = [self.holdings.held.pop(address, None) for address in message.addresses]
                self._background(self.holdings.discard([part for part in parts if part]))
            case m.Load():
                self._load(message)
            case m.Stop() | m.PipeOpened() if message.attempt in self._attempts:
                self._tell_attempt(self._attempts[message.attempt], message)
            case m.Shorten() | m.Slots() | m.Tickets() | m.Pause():
                self._workers.tell_attempt(message)
            case m.Release():
                self._workers.release(message)
                self.holdings.release(message.job)
                self._listings.pop(message.job, None)
            case m.Prefetch():
                for port in message.ports:
                    self.holdings.gather(message.job, m.Inlet(0, port, message.listing).channels())
            case m.Copy():
                self._background(self._copy(message))
            case m.AskStack():
                self._background(self._send_stack(message))
            case m.Check():
                self._background(self._check(message))
            case m.DropTable():
                self._background(
                    asyncio.to_thread(disks.drop, self._settings.data, message.table, message.keep)
                )

    def _unclaim(self, address: str) -> None:
        """An attempt is of use to a later manager only with all that it wrote."""
        if (claim := self._finished.get(address)) and claim.finished:
            for part in claim.finished.parts:
                self._finished.pop(part.address, None)

    def _load(self, load: m.Load) -> None:
        self._listings[load.job] = {}
        folder = ""
        if load.modules:
            keep = {
                *load.keep_modules,
                *(os.path.basename(each.modules) for each in self._workers.code.values()),
            }
            self._mend_scratch()
            self._archives = {digest: each for digest, each in self._archives.items() if digest in keep}
            self._archives[load.modules] = load.archive or self._archives.get(load.modules, b"")
            folder = self._unpack(load.modules)
        self._workers.code[load.job] = m.Load(load.job, load.code, folder)

    def _unpack(self, digest: str) -> str:
        from adryad.runtime import modules

        parent = f"{self.scratch.path}/modules"
        return modules.unpack(parent, digest, self._archives[digest], set(self._archives))

    def _mend_scratch(self) -> m.Failure | None:
        """A cleaner of temporary files may delete it. If it stays gone, returns why attempts fail."""
        try:
            if not self.scratch.make_again():
                return None
        except OSError as error:
            return m.Failure(
                "misplaced",
                summary=f"the scratch folder {self.scratch.path} was deleted, and cannot be made again "
                f"({reason(error)}); restart the daemon, or choose another folder with --scratch",
            )
        for attempt in self._attempts.values():
            attempt.lost_scratch = True
        for digest in self._archives:
            self._unpack(digest)
        return None

    def _start(self, start: m.Start) -> None:
        unusable = self._mend_scratch()
        self._attempts[start.attempt] = attempt = _Attempt(start)
        listings = self._listings[start.job]
        for inlet in start.inlets:
            if inlet.shared:
                inlet.listing = listings[inlet.bundle] = inlet.listing or listings[inlet.bundle]
        if unusable:
            self._from_worker(m.Failed(start.attempt, unusable))
        elif self.offer.place and start.inlets:
            attempt.gathering = self._background(self._gather_and_start(attempt))
        else:
            self._workers.start(start)

    async def _gather_and_start(self, attempt: _Attempt) -> None:
        start = attempt.start
        listed = [inlet.channels() for inlet in start.inlets]
        for inlet, parts in zip(start.inlets, listed, strict=True):
            # The worker itself streams a span, or a lone channel, and so starts at once.
            if inlet.reading == "broadcast" or (inlet.reading != "spans" and len(parts) > 1):
                self.holdings.gather(start.job, parts, shared=inlet.reading == "broadcast", relay=inlet.relay)
        copies = [self.holdings.reserve(start.job, parts, attempt.inputs) for parts in listed]
        try:
            for inlet, parts, found in zip(start.inlets, listed, copies, strict=True):
                inlet.listing, inlet.ports = m.listing_of(await self.holdings.localize(parts, found)), 0
        except ChannelLost as error:
            self._from_worker(
                m.Failed(start.attempt, m.Failure("lost", summary=str(error), losses=error.losses))
            )
        except asyncio.CancelledError:
            if attempt.gathering:  # It was not this attempt that was stopped, but a fetch that it shares.
                self._from_worker(m.Failed(start.attempt, m.Failure("stopped")))
        except Exception as error:
            self._from_worker(m.Failed(start.attempt, m.Failure("misplaced", summary=str(error))))
        else:
            attempt.gathering = None
            self._workers.start(start)
            for event in attempt.held_back:
                self._workers.tell_attempt(event)

    def _tell_attempt(self, attempt: _Attempt, message: m.Stop | m.PipeOpened) -> None:
        if not attempt.gathering:
            self._workers.tell_attempt(message)
        elif isinstance(message, m.PipeOpened):
            attempt.held_back.append(message)
        else:
            attempt.gathering.cancel()
            attempt.gathering = None
            self._from_worker(m.Failed(message.attempt, m.Failure("stopped")))

    def _from_worker(self, message: m.Message) -> None:
        if isinstance(message, m.Failed) and message.failure.kind != "lost" and not self._closing:
            if unusable := self._mend_scratch():
                message.failure = unusable
            elif self._attempts[message.attempt].lost_scratch:
                message.failure = m.Failure("stopped")
        match message:
            case m.Finished() | m.Failed():
                self._attempt_ended(self._attempts.pop(message.attempt), message)
            case m.PipeOpened():
                attempt = self._attempts[message.attempt]
                outlet = next(each for each in attempt.start.outlets if each.bundle == message.bundle)
                self._pipes[message.address] = m.Part(outlet.transport, message.address)
                attempt.pipes.append(message.address)
        self.send(message)

    def _attempt_ended(self, attempt: _Attempt, outcome: m.Finished | m.Failed) -> None:
        for address in attempt.pipes:
            del self._pipes[address]
        lost = isinstance(outcome, m.Failed) and outcome.failure.kind in ("lost", "misplaced")
        for gathered in attempt.inputs:
            if isinstance(outcome, m.Finished):
                outcome.remote_bytes, gathered.bytes = outcome.remote_bytes + gathered.bytes, 0
            self.holdings.give_back(gathered, suspect=lost, wanted=gathered.shared)
        letters = outcome.dead_letters if isinstance(outcome, m.Finished) else outcome.failure.dead_letters
        self.holdings.held |= {part.address: part for part in m.files_of(letters)}
        if isinstance(outcome, m.Finished):
            claim = _claim(attempt.start, outcome)
            for part in outcome.parts:
                if not transport(part.transport).streams:
                    self.holdings.held[part.address], self._finished[part.address] = part, claim

    async def _copy(self, order: m.Copy) -> None:
        whole = await self.holdings.copy(order.part, order.ports)
        self.send(m.Copied(order.part.address, whole))

    async def _check(self, check: m.Check) -> None:
        from adryad.runtime import modules

        versions = await asyncio.to_thread(
            lambda: [modules.version_of(each.module) for each in check.packages]
        )
        self.send(m.Checked(check.job, list(zip(check.packages, versions, strict=True))))

    def _background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self) -> None:
        self._closing = True
        self.holdings.release()
        await self._workers.stop_workers()
        if self.holdings.fetcher:
            for task in self._tasks:
                task.cancel()
            self.holdings.fetcher.close()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self.scratch.remove()
        self._workers.dismiss_janitor()


def _claim(start: m.Start, finished: m.Finished | None = None) -> m.Claim:
    return m.Claim(start.job, start.attempt, start.vertex, start.basis, finished)
