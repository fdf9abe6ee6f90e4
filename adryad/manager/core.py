"""The manager's core: an event in, messages and journal entries out. It has no I/O, clock or randomness."""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from adryad.manager import copies, dead_letters, ending, fitness, lineage, membership, progress, status
from adryad.manager.faults import failures, recovery, restoring
from adryad.manager.model.entries import Accepted, Entry, Present
from adryad.manager.model.job import Client, Job
from adryad.manager.model.pool import Machine, Peer
from adryad.manager.model.state import Outbox, State
from adryad.manager.refinement import tails
from adryad.manager.scheduling import backups, dispatch, health, placement, prefetch
from adryad.manager.scheduling.limits import AFTER_LEASE_SECONDS, LEASE_SECONDS, Limits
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
        self, epoch: int = 0, journal: Iterable[Entry] = (), now: float = 0.0, patience: float = 0.0
    ) -> None:
        self.state = state = State(epoch)
        state.now = now
        self._clients: dict[Peer, Client] = {}
        self._awaited = restoring.restore(state, journal)
        self._awaited_until = now + (patience + RETURN_SECONDS if state.jobs else 0)
        self.limits = Limits(now + (LEASE_SECONDS + AFTER_LEASE_SECONDS) * bool(state.jobs))
        state.tally["restored"] += len(state.jobs)
        for client in state.clients.values():
            client.given_up_at = now + CLIENT_RETURN_SECONDS

    def handle(self, sender: Peer, event: Event, now: float | None = None) -> Outbox:
        """Returns the messages to send. Before they go, journal what `take_entries` gives."""
        state = self.state
        state.now = state.now if now is None else now
        if isinstance(event, m.Garbled):
            self._garbled(sender, event)
        elif machine := state.pool.machines.get(sender):
            self._from_daemon(machine, event)
        elif client := self._clients.get(sender):
            self._from_client(sender, client, event)
        else:
            self._from_stranger(sender, event)
        if not self._awaited or state.now >= self._awaited_until:
            self._stop_waiting()
            self._decide(isinstance(event, Tick))
        return state.take_outbox()

    @property
    def tick_seconds(self) -> float:
        """How soon the next `Tick` is wanted. Each looks at every daemon, so a large cluster has fewer."""
        if not self.state.active:
            return IDLE_TICK_SECONDS
        return max(TICK_SECONDS, len(self.state.pool.machines) / 4000)

    def take_entries(self) -> list[Entry]:
        entries, self.state.entries = self.state.entries, []
        return entries

    def _stop_waiting(self) -> None:
        while self._awaited:
            self.state.entries.append(Present(0, min(self._awaited), False))
            self._awaited.remove(min(self._awaited))

    def _garbled(self, sender: Peer, garbled: m.Garbled) -> None:
        """Without a job to fail, a script or a daemon that is joining is told, and gives up."""
        state = self.state
        attempt = state.attempts.get(garbled.attempt)
        job = attempt.vertex.gang.job if attempt else state.jobs.get(garbled.job)
        if job and (sender in state.pool.machines or sender == job.client.peer):
            ending.fail(state, job, m.Failure("hopeless", "the job", garbled.why))
        elif sender not in state.pool.machines:
            state.outbox.append((sender, garbled))

    def _from_stranger(self, peer: Peer, event: Event) -> None:
        state = self.state
        match event:
            case m.Joined():
                self._awaited.discard(event.offer.identity)
                membership.daemon_joined(state, peer, event)
            case m.Hello():
                self._clients = {each: c for each, c in self._clients.items() if c.name != event.client}
                self._clients[peer] = membership.client_arrived(state, peer, event)
            case m.Cancel() | m.AskStatus() | m.AskStack():
                if isinstance(event, m.Cancel) and (job := state.jobs.get(event.job)):
                    failure = m.Failure("hopeless", "the job", "it was stopped by `adryad cancel`")
                    ending.fail(state, job, failure)
                state.outbox.append((peer, status.status(state)))
                if isinstance(event, m.AskStack):
                    status.ask_for_stacks(state, event.job, peer)

    def _from_daemon(self, machine: Machine, event: Event) -> None:
        state = self.state
        match event:
            case m.Finished() | m.Failed() if event.attempt in machine.busy:
                self._attempt_ended(machine, event)
            case m.PipeOpened() if event.attempt in state.attempts:
                dispatch.pass_on_pipe(state, state.attempts[event.attempt], event)
            case m.Printed() | m.Logged() if event.job in state.jobs:
                state.tell(state.jobs[event.job], event)
                status.log(state, state.jobs[event.job], event)
            case m.Advanced() if attempt := state.attempts.get(event.attempt):
                attempt.advanced, attempt.worker = event, event.worker
                state.note(attempt)
            case m.Gauges():
                machine.gauges = event
            case m.Stack():
                status.pass_on_stack(state, event)
            case m.WantSlots() if event.attempt in state.attempts:
                expected = state.attempts[event.attempt].vertex.stage.running
                state.order(machine, self.limits.slots(event, machine, expected, state.pool, state.now))
            case m.WantTickets() if event.attempt in state.attempts:
                state.order(machine, self.limits.tickets(event, state.now))
            case m.WantPause() if event.attempt in state.attempts:
                for pause in self.limits.pauses(event, state.attempts, state.now):
                    state.order(state.attempts[pause.attempt].machine, pause)
            case m.Remark() if attempt := state.attempts.get(event.attempt):
                state.say_once(attempt.vertex.gang.job, event.text)
            case m.Checked():
                fitness.checked(state, machine, event)
            case m.Copied():
                copies.arrived(state, machine, event)
            case m.Drain():
                machine.draining = True
                state.pool.refresh(machine)
                membership.tell_capacity(state)
            case Left():
                membership.daemon_left(state, machine)

    def _attempt_ended(self, machine: Machine, outcome: m.Finished | m.Failed) -> None:
        state = self.state
        machine.busy.remove(outcome.attempt)
        state.pool.refresh(machine)
        state.pool.last_heard = machine
        if attempt := state.attempts.get(outcome.attempt):
            state.remove_attempt(attempt)
            attempt.worker = outcome.worker
            if isinstance(outcome, m.Failed):
                attempt.failure, letters = outcome.failure, outcome.failure.dead_letters
                dead_letters.enter(state, attempt.vertex, letters)
                dead_letters.hand_over(state, attempt.vertex.gang.job, letters, machine)
            else:
                attempt.finished = outcome
            failures.attempt_ended(state, attempt)
        elif isinstance(outcome, m.Finished) or outcome.failure.dead_letters:
            state.tally["finished too late"] += 1
            state.discard(machine, [part.address for part in m.files_left_by(outcome)])

    def _from_client(self, peer: Peer, client: Client, event: Event) -> None:
        state = self.state
        match event:
            case m.Submit():
                client.archive = event.archive or client.archive
                whole = replace(event, archive=client.archive if event.modules else b"")
                if not (known := state.jobs.get(event.job)):
                    self._submit(peer, client, whole)
                elif known.client is client and not known.has_code:
                    state.tally["code sent again"] += 1
                    known.take_code(whole)
            case m.Collected(lost=None) if event.job in client.jobs:
                dead_letters.collected(state, client.jobs[event.job], event.address)
            case m.Collected() if event.lost and event.job in client.jobs:
                state.to_replan[client.jobs[event.job]] = None
                failures.report_losses(state, client.jobs[event.job], event.lost, None)
            case m.Consumed() if event.job in client.jobs:
                progress.consumed(state, client.jobs[event.job], event.output, event.digest)
            case m.Unreadable() if event.job in client.jobs:
                job = client.jobs[event.job]
                failures.report_losses(state, job, event.failure, None)
                job.outputs[event.output].announced = job.outputs[event.output].consumed = False
                if job.is_live:  # The client waits to be told again that the job has ended.
                    state.active[job] = state.to_replan[job] = None
            case m.Release() if event.job in client.jobs:
                ending.release(state, client.jobs[event.job])
            case m.DropTable():
                state.dropped_tables.append(event)
                state.outbox += [(each, event) for each in state.pool.machines]
            case Left():
                del self._clients[peer]
                client.peer, client.archive = None, b""
                client.given_up_at = state.now + (event.seconds if client.jobs else 0)

    def _submit(self, peer: Peer, client: Client, submit: m.Submit) -> None:
        state = self.state
        readable = {number: job for number, job in client.jobs.items() if not job.failed}
        workers = max(1, state.pool.workers)
        job = Job(client, submit, workers, readable)
        if job.reads_missing_job:
            why = "the manager no longer has them; call `unpersist()`, or run the script again"
            failure = m.Failure("hopeless", "reading persisted records", why)
            state.outbox.append((peer, m.Ended(job.number, m.Stats(), failure)))
            state.outbox += [(peer, m.Unknown(job.number))] * submit.keep  # It need not hold on to the code.
            return
        state.entries.append(Accepted(job.number, client.name, submit, workers))
        state.jobs[job.number] = client.jobs[job.number] = job
        state.active[job] = state.to_replan[job] = None
        job.began = state.now
        lineage.attach(job)
        for text in job.notices:
            state.say_once(job, text)
        for machine in state.pool.machines.values() if submit.python else ():
            fitness.consider(state, job, machine)
        if job.barred:
            fitness.review(state, job)

    def _decide(self, tick: bool) -> None:
        state = self.state
        recovery.replan(state)
        if tick:
            self._on_tick()
            recovery.replan(state)
        while self._start_one():
            pass
        for job in state.active if tick else ():
            status.publish(state, job)
        for attempt in tails.to_shorten(state) if tick else ():
            state.order(attempt.machine, m.Shorten(attempt.number))
        if tick and len(state.pool.machines) > 1:
            for gang, machine in backups.due(state):
                dispatch.start(state, gang, [machine])
            for job in state.active:
                prefetch.advise(state, job)

    def _start_one(self) -> bool:
        state = self.state
        for job in placement.in_fair_order(state.active):
            if job.has_code and (match := placement.match(job, state.pool, state.now)):
                gang, machines = match
                if machines:
                    dispatch.start(state, gang, machines)
                    return True
                # A gang that must wait holds up the rest, lest single vertices starve it.
                if placement.could_fit(gang, state.pool):
                    return False
        return False

    def _on_tick(self) -> None:
        state = self.state
        for client in list(state.clients.values()):
            if client.given_up_at is not None and state.now >= client.given_up_at:
                membership.give_up_on(state, client)
        for machine in [each for each in state.pool.machines.values() if not each.is_usable]:
            if machine.draining:
                copies.drain(state, machine)
            elif state.now >= (machine.aside_until or 0):
                health.bring_back(state, machine)
        self.limits.tidy(state.pool, state.now)
        failures.end_waits_for_causes(state)
        for job in list(state.active):
            fitness.review(state, job)
