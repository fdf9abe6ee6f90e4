"""A model of a script, with `adryad.client.cluster` and `adryad.client.job`."""

from collections import Counter

from msgspec.structs import replace

from adryad.manager.core import CLIENT_RETURN_SECONDS
from adryad.wire import messages as m
from simulation import oracle
from simulation.computing import Records
from simulation.graphs import Plan
from simulation.network import Connection, Server

CLOSED_SECONDS = 3.0
_CHANGED = m.Failure("hopeless", "the job", "records that the script was given came out different")


class Job:
    def __init__(self, client: Client, plan: Plan) -> None:
        self.client, self.plan, self.number = client, plan, plan.submit.job
        self.outputs: list[m.Produced | None] = [None] * len(plan.answer)
        self.found: list[Records] = [()] * len(plan.answer)
        self.ended = self._reading = False
        self.failure: m.Failure | None = None
        self._submit: m.Submit | None = plan.submit
        self._read: dict[int, int] = {}
        self._given: dict[int, int] = {}
        self._collected: set[str] = set()

    def collect(self, part: m.Part) -> None:
        world, lost = self.client.world, None
        if self.client.has_exited:
            return
        if part.address not in self._collected and isinstance(
            found := world.fetch(self.client.name, part), m.Loss
        ):
            world.tally["quarantined records lost"] += 1
            lost = m.Failure("lost", summary="quarantined records could not be read", losses=[found])
        else:
            self._collected.add(part.address)
        self.client.send(m.Collected(self.number, part.address, lost))

    def receive(self, message: m.Produced | m.Ended) -> None:
        if self.failure:
            return
        # A real script holds them until this job ends, so that it can be submitted again.
        self.client.release([number for number in self.plan.unpersists if number in self.client.jobs])
        if isinstance(message, m.Ended):
            if self._submit and not message.failure:
                files = {part.address for part in m.files_of(message.dead_letters)}
                assert files <= self._collected, "quarantined records are missing"
            self.ended, self.failure = True, message.failure
            if self.plan.action == "keep":
                self._submit = None
        else:
            if message.parts or self.plan.action != "keep":
                self.outputs[message.output] = message
            if message.parts and self._given.get(message.output, message.digest) != message.digest:
                self.failure = _CHANGED
            elif message.parts and self._read.get(message.output) == message.digest:
                self.client.send(m.Consumed(self.number, message.output, message.digest))
        self._advance()

    def reconnected(self, known: bool) -> None:
        if self._submit and not self.failure:
            self.ended = False
            if not known:
                self.client.submit(self._submit)
            for output, digest in self._read.items():
                self.client.send(m.Consumed(self.number, output, digest))

    def _unread(self) -> list[int]:
        if self.plan.action == "stream":
            return [place for place in range(len(self.outputs)) if place not in self._read]
        return [
            place
            for place, each in enumerate(self.outputs if self.plan.action == "collect" else ())
            if not each or each.digest != self._read.get(place)
        ]

    def _advance(self) -> None:
        if self._reading or self not in self.client.running:
            return
        unread = self._unread()
        if self.failure or (self.ended and not unread):
            self.client.conclude(self)
        elif unread and (produced := self.outputs[unread[0]]) and produced.parts:
            world, self._reading = self.client.world, True
            world.after(world.chance.random() * self.client.reading_seconds, self._fetch, produced)

    def _fetch(self, produced: m.Produced) -> None:
        if self not in self.client.running:
            return
        world, output, self._reading = self.client.world, produced.output, False
        fetched = [world.fetch(self.client.name, part) for part in produced.parts]
        losses = [each for each in fetched if isinstance(each, m.Loss)]
        if not losses:
            self.found[output] = sum([each for each in fetched if not isinstance(each, m.Loss)], ())
            self._read[output] = produced.digest
            world.tally[f"divided output read by {self.plan.action}"] += len(fetched) > 1
            self.client.send(m.Consumed(self.number, output, produced.digest))
            self._give(produced)
        else:
            if world.chance.random() < 0.3:  # It broke off halfway.
                self._give(produced)
            if self.outputs[output] is produced:
                self.outputs[output], self.ended = replace(produced, parts=[]), False
                lost = m.Failure("lost", summary="the result could not be read", losses=losses[:1])
                self.client.send(m.Unreadable(self.number, output, lost))
        self._advance()

    def _give(self, produced: m.Produced) -> None:
        if self.plan.action == "stream":
            self._given[produced.output] = produced.digest
            latest = self.outputs[produced.output]
            if latest and latest.parts and latest.digest != produced.digest:
                self.failure = self.failure or _CHANGED


class Client:
    def __init__(self, server: Server, name: str, script: list[Plan], outcomes: Counter[str]) -> None:
        self.server, self.world, self.name = server, server.world, name
        self.connection: Connection | None = None
        self.jobs: dict[int, Job] = {}
        self.running: list[Job] = []
        self._kept: dict[int, m.Submit] = {}
        self.reading_seconds = self.world.chance.choice([0.02, 0.3, 1.5])
        self.apart_until = 0.0
        self.has_exited = self._has_begun = False
        self._script, self._outcomes, self._modules = iter(script), outcomes, ""
        self.world.after(self.world.chance.random() * 0.1, self._connect)

    def _connect(self) -> None:
        if self.has_exited:
            return
        if not self.server.core or self.world.now < self.apart_until:
            return self.world.after(0.2 + self.world.chance.random(), self._connect)
        self.connection, self._modules = Connection(self.server, self), ""
        self.send(m.Hello(self.name, list(self.jobs), sorted(self._kept.keys() - self.jobs.keys())))
        for job in self.jobs.values():
            job.reconnected(known=True)

    def disconnected(self) -> None:
        self.connection = None
        self.world.after(0.01 + self.world.chance.random() * 0.3, self._connect)

    def send(self, message: m.Message) -> None:
        if self.connection:
            self.connection.send(message)

    def submit(self, submit: m.Submit) -> None:
        if submit.keep:
            self._kept[submit.job] = submit
        sent, self._modules = self._modules, submit.modules
        self.send(replace(submit, archive=b"") if sent == submit.modules else submit)

    def receive(self, message: m.Message) -> None:
        match message:
            case m.Produced() | m.Ended() if job := self.jobs.get(message.job):
                job.receive(message)
            case m.Collect() if job := self.jobs.get(message.job):
                self.world.after(self.world.chance.random() * self.reading_seconds, job.collect, message.part)
            case m.Unknown():
                self._kept.pop(message.job, None)
                if job := self.jobs.get(message.job):
                    job.reconnected(known=False)
            case m.WantCode() if message.job in self._kept:
                self.submit(self._kept[message.job])
            case m.WantCode() if job := self.jobs.get(message.job):
                self.submit(job.plan.submit)
            case m.Capacity() if message.workers and not self._has_begun:
                self._has_begun = True
                self._next()

    def _next(self) -> None:
        if self.has_exited or not (plan := next(self._script, None)):
            return None if self.running else self.exit()
        self.jobs[plan.submit.job] = job = Job(self, plan)
        self.running.append(job)
        self.submit(plan.submit)
        if plan.overlaps_next:
            self.world.after(self.world.chance.random(), self._next)

    def conclude(self, job: Job) -> None:
        plan = job.plan
        self.running.remove(job)
        if job.failure:
            assert oracle.is_excused(job.failure, self.world.causes), f"no excuse: {job.failure.summary}"
            self._outcomes[f"failed: {job.failure.summary[:60]}"] += 1
            return self.exit()
        assert None not in plan.answer, "a job whose code raises has succeeded"
        if plan.action != "keep":
            assert oracle.agrees(job.found, plan.answer, plan.random, plan.is_sorted), (
                f"wrong answer: job {job.number}"
            )
        self._outcomes["kept" if plan.action == "keep" else "right answer"] += 1
        self.release(plan.releases if plan.action == "keep" else [job.number])
        self.world.after(self.world.chance.random() * 0.2, self._next)

    def release(self, numbers: list[int]) -> None:
        for number in numbers:
            del self.jobs[number]
            self.send(m.Release(number))

    def interrupt(self) -> None:
        """The script gives up its action, as after Ctrl-C in a notebook, and goes on to the next."""
        if self.running and (job := self.running[0]).plan.action != "keep":
            self._outcomes["interrupted"] += 1
            self.running.remove(job)
            self.release([job.number])
            self._next()

    def disconnect(self, seconds: float) -> None:
        if self.connection:
            self.apart_until = self.world.now + seconds
            self.connection.close(self.world.chance.random() * 3, CLIENT_RETURN_SECONDS)

    def exit(self, *, killed: bool = False) -> None:
        self._outcomes["client killed"] += killed and bool(self.running)
        self.has_exited, self.running = True, []
        if not killed:
            self.release(list(self.jobs))
        if self.connection:
            self.connection.close(returns_within=CLOSED_SECONDS)
