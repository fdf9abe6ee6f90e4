"""The manager's state: its jobs, daemons and attempts, and the outbox of messages to send."""

import itertools
from collections import Counter, deque

from adryad.manager.model.entries import Entry
from adryad.manager.model.job import Client, Job
from adryad.manager.model.pool import Machine, Peer, Pool
from adryad.manager.model.tasks import Attempt, Product, Try
from adryad.wire.messages import Discard, DropTable, JobEvent, Message, Notice, Stop, files_left_by

Outbox = list[tuple[Peer, Message]]


class State:
    def __init__(self, epoch: int) -> None:
        self.now = 0.0
        self.pool = Pool()
        self.clients: dict[str, Client] = {}
        self.jobs: dict[int, Job] = {}  # Until released, and no later job may need them.
        self.active: dict[Job, None] = {}
        self.to_replan: dict[Job, None] = {}  # Their counts cannot be trusted until `recovery.replan`.
        self.attempts: dict[int, Attempt] = {}  # Those that run, and whose results are wanted.
        self.products: dict[str, Product] = {}  # By address.
        self.attempt_numbers = itertools.count((epoch << 32) + 1)  # No two managers share an epoch.
        self.tally: Counter[str] = Counter()  # How often each kind of recovery has taken place.
        self.dropped_tables: deque[DropTable] = deque(maxlen=1000)  # For daemons that were away.
        self.lost: deque[Machine] = deque(maxlen=20)  # Only to be shown.
        self.events: list[JobEvent] | None = None  # For a dashboard, if there is one.
        self.outbox: Outbox = []
        self.entries: list[Entry] = []
        self._discards: dict[Machine, list[str]] = {}

    def tell(self, job: Job, message: Message) -> None:
        if job.client.peer is not None and not job.released:
            self.outbox.append((job.client.peer, message))

    def say_once(self, job: Job, text: str) -> None:
        if text not in job.said:
            job.said.add(text)
            job.unreported.add_line(self.now - job.began, text)
            self.tell(job, Notice(job.number, text))

    def note(self, attempt: Attempt) -> None:
        job = attempt.vertex.gang.job
        if self.events is not None or job.submit.events != "none":
            job.unreported.attempts[attempt] = None

    def order(self, machine: Machine, message: Message) -> None:
        if machine.peer in self.pool.machines:
            self.outbox.append((machine.peer, message))

    def discard(self, machine: Machine, addresses: list[str]) -> None:
        self._discards.setdefault(machine, []).extend(addresses)

    def take_outbox(self) -> Outbox:
        for machine, addresses in self._discards.items():
            self.order(machine, Discard(addresses))
        self._discards.clear()
        outbox, self.outbox = self.outbox, []
        return outbox

    def hold(self, product: Product, machine: Machine) -> None:
        assert product.part
        product.holders += (machine,)
        machine.products[product.part.address] = product
        for bundle in product.bundles:
            bundle.moved()

    def drop(self, product: Product, only: Machine | None = None) -> None:
        """Delete its files. If they were needed, the caller must see that the job is planned again."""
        for machine in (only,) if only else product.holders:
            assert product.part
            del machine.products[product.part.address]
            self.discard(machine, [product.part.address])
        product.holders = tuple([each for each in product.holders if each is not only]) if only else ()
        for bundle in product.bundles:
            bundle.moved()

    def enter(self, attempt: Attempt) -> None:
        job = attempt.vertex.gang.job
        self.attempts[attempt.number] = attempt.within.attempts[attempt.vertex] = attempt
        attempt.machine.busy.add(attempt.number)
        self.pool.refresh(attempt.machine)
        attempt.was_queued = attempt.machine.free < 0
        self.note(attempt)
        job.running += 1
        attempt.vertex.stage.running += 1
        job.client.running += 1
        job.attempts += 1

    def remove_attempt(self, attempt: Attempt) -> None:
        job = attempt.vertex.gang.job
        del self.attempts[attempt.number]
        attempt.ended = self.now
        self.note(attempt)
        job.running -= 1
        attempt.vertex.stage.running -= 1
        job.client.running -= 1

    def abandon(self, *tries: Try) -> None:
        """Stop what still runs of them, and discard what has finished."""
        for each in tries:
            each.gang.tries = tuple([other for other in each.gang.tries if other is not each])
            for attempt in each.attempts.values():
                if attempt.is_running:
                    self.remove_attempt(attempt)
                    self.order(attempt.machine, Stop(attempt.number))
                elif attempt.finished:
                    self.discard(attempt.machine, [part.address for part in files_left_by(attempt.finished)])
