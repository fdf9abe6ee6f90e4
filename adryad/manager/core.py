"""The manager's decisions: a message in, messages out. No sockets, no clock, no randomness, no pickles."""

import heapq
import itertools

from adryad.manager import placement
from adryad.manager.progress import Mail, Progress
from adryad.manager.state import Attempt, Bundle, Gang, Job, Machine, Peer
from adryad.wire.messages import (
    Consumed,
    Discard,
    Ended,
    Failed,
    Failure,
    Finished,
    Inlet,
    Joined,
    Load,
    Logged,
    Message,
    Notice,
    Outlet,
    Part,
    PipeOpened,
    Printed,
    Release,
    Start,
    Stats,
    Submit,
)


class Manager:
    def __init__(self) -> None:
        self.machines: list[Machine] = []
        self.jobs: dict[int, Job] = {}  # Until released: an ended job still holds its outputs.
        self.attempts: dict[int, Attempt] = {}  # Until reported on.
        self._running: list[Job] = []
        self._attempt_numbers = itertools.count(1)
        self._mail: Mail = []

    def handle(self, sender: Peer, message: Message) -> Mail:
        self._mail = []
        match message:
            case Joined():
                self.machines.append(Machine(sender, message.host, message.workers))
            case Submit():
                self._submit(sender, message)
            case Consumed() if message.job in self.jobs:
                Progress(self.jobs[message.job], self._mail).consumed(message.output)
            case Release() if message.job in self.jobs:
                self._release(self.jobs.pop(message.job))
            case Finished() | Failed() if message.attempt in self.attempts:
                self._attempt_ended(self.attempts.pop(message.attempt), message)
            case PipeOpened() if message.attempt in self.attempts:
                self._pipe_opened(self.attempts[message.attempt], message)
            case Printed() | Logged() if message.job in self.jobs:
                self._mail.append((self.jobs[message.job].client, message))
        self._schedule()
        return self._mail

    def _submit(self, client: Peer, submit: Submit) -> None:
        workers = sum(machine.workers for machine in self.machines)
        job = Job(client, submit, workers)
        if any(kept.job not in self.jobs for bundle in job.bundles for kept in bundle.link.kept):
            failure = Failure("hopeless", "reading persisted records", "they have been released")
            self._mail.append((client, Ended(job.number, Stats(), failure)))
            return
        self.jobs[job.number] = job
        for bundle in job.bundles:
            bundle.parts += [
                self.jobs[earlier].outputs[output].parts[0] for earlier, output in bundle.link.kept
            ]
        self._running.append(job)
        self._mail += [(client, Notice(job.number, text)) for text in job.notices]

    def _release(self, job: Job) -> None:
        progress = Progress(job, self._mail)
        progress.end()
        for bundle in job.outputs:
            progress.discard(bundle)

    def _attempt_ended(self, attempt: Attempt, outcome: Finished | Failed) -> None:
        attempt.machine.busy -= 1
        attempt.job.running -= 1
        progress = Progress(attempt.job, self._mail)
        if isinstance(outcome, Failed):
            attempt.failure = outcome.failure
            if attempt.is_current:
                progress.failed(attempt)
        elif attempt.is_current:
            attempt.finished = outcome
            attempt.vertex.stage.quick = outcome.seconds < placement.QUICK_SECONDS
            progress.finished(attempt)
        else:
            self._mail.append((attempt.machine.peer, Discard(outcome.parts)))

    def _pipe_opened(self, writer: Attempt, opened: PipeOpened) -> None:
        if writer.is_current:
            bundle, place = next(each for each in writer.vertex.outputs if each[0].number == opened.bundle)
            for reader in [writer.vertex.gang.attempts[target] for target in bundle.targets]:
                news = PipeOpened(reader.number, bundle.number, place, opened.address)
                self._mail.append((reader.machine.peer, news))

    def _schedule(self) -> None:
        self._running = [job for job in self._running if not job.ended]
        # A gang that must wait holds up the rest, so that a stream of single vertices cannot starve it.
        while (job := placement.next_job(self._running)) and (gang := job.next_ready()):
            machines = placement.place(gang, len(job.ready), self.machines)
            if machines is None:
                return
            heapq.heappop(job.ready)
            self._start(job, gang, machines)

    def _start(self, job: Job, gang: Gang, machines: list[Machine]) -> None:
        for vertex, machine in zip(gang.members, machines, strict=True):
            attempt = Attempt(next(self._attempt_numbers), job, vertex, machine)
            self.attempts[attempt.number] = gang.attempts[vertex] = attempt
            machine.busy += 1
            job.running += 1
            job.stats.attempts += 1
            if machine not in job.machines:
                job.machines.append(machine)
                self._mail.append((machine.peer, Load(job.number, job.code)))
            inlets = [_inlet(bundle, place) for bundle, place in vertex.inputs]
            outlets = [Outlet(each.number, each.transport, each.link.ports) for each, _ in vertex.outputs]
            start = Start(
                job.number,
                attempt.number,
                vertex.stage_number,
                vertex.argument,
                gang.failures,
                inlets,
                outlets,
            )
            self._mail.append((machine.peer, start))


def _inlet(bundle: Bundle, place: int) -> Inlet:
    if bundle.link.streams:
        parts = [Part(bundle.transport, "")] * len(bundle.sources)
    else:
        parts = [held[0] for held in bundle.parts if held]
    return Inlet(bundle.number, 0 if bundle.link.kind == "broadcast" else place, parts)
