"""The manager's decisions: an event in, messages and facts out. No sockets, clock, randomness or pickles."""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from adryad.manager import (
    backups,
    copies,
    dispatch,
    ending,
    failures,
    fitness,
    health,
    lineage,
    membership,
    placement,
    prefetch,
    progress,
    recovery,
    rejects,
    restoring,
    status,
)
from adryad.manager.books import Books, Mail
from adryad.manager.facts import Accepted, Fact, Present
from adryad.manager.job import Client, Job
from adryad.manager.limits import AFTER_LEASE_SECONDS, LEASE_SECONDS, Limits
from adryad.manager.pool import Machine, Peer
from adryad.manager.refinement import tails
from adryad.wire import messages as m

TICK_SECONDS = 0.05
IDLE_TICK_SECONDS = 0.5
# A new manager waits for its daemons before it does their work again: until they must have given up on the
# last one, and then this long for them to connect.
RETURN_SECONDS = 4.0
CLIENT_RETURN_SECONDS = 300.0  # A client that is busy in Python may be long in noticing.


@dataclass(frozen=True)
class Tick:
    """Time has passed."""


@dataclass(frozen=True)
class Left:
    """A connection has ended. A client's jobs wait this long for its next one."""

    seconds: float = 0.0


Event = m.Message | Tick | Left


class Manager:
    def __init__(
        self, epoch: int = 0, journal: Iterable[Fact] = (), now: float = 0.0, patience: float = 0.0
    ) -> None:
        self.books = books = Books(epoch)
        books.now = now
        self._clients: dict[Peer, Client] = {}
        self._awaited = restoring.restore(books, journal)
        self._awaited_until = now + (patience + RETURN_SECONDS if books.jobs else 0)
        self.limits = Limits(now + (LEASE_SECONDS + AFTER_LEASE_SECONDS) * bool(books.jobs))
        books.tally["restored"] += len(books.jobs)
        for client in books.clients.values():
            client.given_up_at = now + CLIENT_RETURN_SECONDS

    def handle(self, sender: Peer, event: Event, now: float | None = None) -> Mail:
        """Journal what `take_facts` then gives before sending the mail."""
        books = self.books
        books.now = books.now if now is None else now
        if isinstance(event, m.Garbled):
            self._garbled(sender, event)
        elif machine := books.pool.machines.get(sender):
            self._from_daemon(machine, event)
        elif client := self._clients.get(sender):
            self._from_client(sender, client, event)
        else:
            self._from_stranger(sender, event)
        if not self._awaited or books.now >= self._awaited_until:
            self._stop_waiting()
            self._decide(isinstance(event, Tick))
        return books.take_mail()

    @property
    def tick_seconds(self) -> float:
        """How soon the next `Tick` is wanted. Each looks at every daemon, so a large cluster has fewer."""
        if not self.books.active:
            return IDLE_TICK_SECONDS
        return max(TICK_SECONDS, len(self.books.pool.machines) / 4000)

    def take_facts(self) -> list[Fact]:
        facts, self.books.facts = self.books.facts, []
        return facts

    def _stop_waiting(self) -> None:
        while self._awaited:
            self.books.facts.append(Present(0, min(self._awaited), False))
            self._awaited.remove(min(self._awaited))

    def _garbled(self, sender: Peer, garbled: m.Garbled) -> None:
        """Without a job to fail, a script or a daemon that is joining is told, and gives up."""
        books = self.books
        attempt = books.attempts.get(garbled.attempt)
        job = attempt.vertex.gang.job if attempt else books.jobs.get(garbled.job)
        if job and (sender in books.pool.machines or sender == job.client.peer):
            ending.fail(books, job, m.Failure("hopeless", "the job", garbled.why))
        elif sender not in books.pool.machines:
            books.mail.append((sender, garbled))

    def _from_stranger(self, peer: Peer, event: Event) -> None:
        books = self.books
        match event:
            case m.Joined():
                self._awaited.discard(event.offer.identity)
                membership.daemon_joined(books, peer, event)
            case m.Hello():
                self._clients = {each: c for each, c in self._clients.items() if c.name != event.client}
                self._clients[peer] = membership.client_arrived(books, peer, event)
            case m.Cancel() | m.AskStatus() | m.AskStack():
                if isinstance(event, m.Cancel) and (job := books.jobs.get(event.job)):
                    failure = m.Failure("hopeless", "the job", "it was stopped by `adryad cancel`")
                    ending.fail(books, job, failure)
                books.mail.append((peer, status.status(books)))
                if isinstance(event, m.AskStack):
                    status.ask_for_stacks(books, event.job, peer)

    def _from_daemon(self, machine: Machine, event: Event) -> None:
        books = self.books
        match event:
            case m.Finished() | m.Failed() if event.attempt in machine.busy:
                self._attempt_ended(machine, event)
            case m.PipeOpened() if event.attempt in books.attempts:
                dispatch.pass_on_pipe(books, books.attempts[event.attempt], event)
            case m.Printed() | m.Logged() if event.job in books.jobs:
                books.tell(books.jobs[event.job], event)
                status.log(books, books.jobs[event.job], event)
            case m.Advanced() if attempt := books.attempts.get(event.attempt):
                attempt.advanced, attempt.worker = event, event.worker
                books.note(attempt)
            case m.Gauges():
                machine.gauges = event
            case m.Stack():
                status.pass_on_stack(books, event)
            case m.WantSlots() if event.attempt in books.attempts:
                expected = books.attempts[event.attempt].vertex.stage.running
                books.order(machine, self.limits.slots(event, machine, expected, books.pool, books.now))
            case m.WantTickets() if event.attempt in books.attempts:
                books.order(machine, self.limits.tickets(event, books.now))
            case m.WantPause() if event.attempt in books.attempts:
                for pause in self.limits.pauses(event, books.attempts, books.now):
                    books.order(books.attempts[pause.attempt].machine, pause)
            case m.Remark() if attempt := books.attempts.get(event.attempt):
                books.say_once(attempt.vertex.gang.job, event.text)
            case m.Checked():
                fitness.checked(books, machine, event)
            case m.Copied():
                copies.arrived(books, machine, event)
            case m.Drain():
                machine.draining = True
                books.pool.refresh(machine)
                membership.tell_capacity(books)
            case Left():
                membership.daemon_left(books, machine)

    def _attempt_ended(self, machine: Machine, outcome: m.Finished | m.Failed) -> None:
        books = self.books
        machine.busy.remove(outcome.attempt)
        books.pool.refresh(machine)
        books.pool.last_heard = machine
        if attempt := books.attempts.get(outcome.attempt):
            books.strike_off(attempt)
            attempt.worker = outcome.worker
            if isinstance(outcome, m.Failed):
                attempt.failure, piles = outcome.failure, outcome.failure.rejects
                rejects.enter(books, attempt.vertex, piles)
                rejects.hand_over(books, attempt.vertex.gang.job, piles, machine)
            else:
                attempt.finished = outcome
            failures.attempt_ended(books, attempt)
        elif isinstance(outcome, m.Finished) or outcome.failure.rejects:
            books.tally["finished too late"] += 1
            books.discard(machine, [part.address for part in m.files_left_by(outcome)])

    def _from_client(self, peer: Peer, client: Client, event: Event) -> None:
        books = self.books
        match event:
            case m.Submit():
                client.archive = event.archive or client.archive
                whole = replace(event, archive=client.archive if event.modules else b"")
                if not (known := books.jobs.get(event.job)):
                    self._submit(peer, client, whole)
                elif known.client is client and not known.has_code:
                    books.tally["code sent again"] += 1
                    known.take_code(whole)
            case m.Collected(lost=None) if event.job in client.jobs:
                rejects.collected(books, client.jobs[event.job], event.address)
            case m.Collected() if event.lost and event.job in client.jobs:
                books.unsettled[client.jobs[event.job]] = None
                failures.report_losses(books, client.jobs[event.job], event.lost, None)
            case m.Consumed() if event.job in client.jobs:
                progress.consumed(books, client.jobs[event.job], event.output, event.digest)
            case m.Unreadable() if event.job in client.jobs:
                job = client.jobs[event.job]
                failures.report_losses(books, job, event.failure, None)
                job.outputs[event.output].announced = job.outputs[event.output].consumed = False
                if job.is_live:  # The client waits to be told again that the job has ended.
                    books.active[job] = books.unsettled[job] = None
            case m.Release() if event.job in client.jobs:
                ending.release(books, client.jobs[event.job])
            case m.DropTable():
                books.dropped_tables.append(event)
                books.mail += [(each, event) for each in books.pool.machines]
            case Left():
                del self._clients[peer]
                client.peer, client.archive = None, b""
                client.given_up_at = books.now + (event.seconds if client.jobs else 0)

    def _submit(self, peer: Peer, client: Client, submit: m.Submit) -> None:
        books = self.books
        readable = {number: job for number, job in client.jobs.items() if not job.failed}
        workers = max(1, books.pool.workers)
        job = Job(client, submit, workers, readable)
        if job.reads_missing_job:
            why = "the manager no longer has them; call `unpersist()`, or run the script again"
            failure = m.Failure("hopeless", "reading persisted records", why)
            books.mail.append((peer, m.Ended(job.number, m.Stats(), failure)))
            books.mail += [(peer, m.Unknown(job.number))] * submit.keep  # It need not hold on to the code.
            return
        books.facts.append(Accepted(job.number, client.name, submit, workers))
        books.jobs[job.number] = client.jobs[job.number] = job
        books.active[job] = books.unsettled[job] = None
        job.began = books.now
        lineage.attach(job)
        for text in job.notices:
            books.say_once(job, text)
        for machine in books.pool.machines.values() if submit.python else ():
            fitness.consider(books, job, machine)
        if job.barred:
            fitness.review(books, job)

    def _decide(self, tick: bool) -> None:
        books = self.books
        recovery.settle(books)
        if tick:
            self._look_around()
            recovery.settle(books)
        while self._start_one():
            pass
        for job in books.active if tick else ():
            status.publish(books, job)
        for attempt in tails.to_shorten(books) if tick else ():
            books.order(attempt.machine, m.Shorten(attempt.number))
        if tick and len(books.pool.machines) > 1:
            for gang, machine in backups.due(books):
                dispatch.start(books, gang, [machine])
            for job in books.active:
                prefetch.advise(books, job)

    def _start_one(self) -> bool:
        books = self.books
        for job in placement.in_fair_order(books.active):
            if job.has_code and (match := placement.match(job, books.pool, books.now)):
                gang, machines = match
                if machines:
                    dispatch.start(books, gang, machines)
                    return True
                # A gang that must wait holds up the rest, lest single vertices starve it.
                if placement.could_fit(gang, books.pool):
                    return False
        return False

    def _look_around(self) -> None:
        books = self.books
        for client in list(books.clients.values()):
            if client.given_up_at is not None and books.now >= client.given_up_at:
                membership.give_up_on(books, client)
        for machine in [each for each in books.pool.machines.values() if not each.is_usable]:
            if machine.draining:
                copies.drain(books, machine)
            elif books.now >= (machine.aside_until or 0):
                health.bring_back(books, machine)
        self.limits.tidy(books.pool, books.now)
        failures.end_waits_for_causes(books)
        for job in list(books.active):
            fitness.review(books, job)
