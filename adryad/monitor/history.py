"""Job history: each job's stages and attempts, put together from the manager's events."""

from collections import deque
from dataclasses import dataclass, field

from adryad.wire.counters import Counters, totals
from adryad.wire.messages import AttemptEvent, Edge, JobEvent, Line, Stats

MOST_JOBS = 200
MOST_ATTEMPTS = 500_000  # Of jobs that have ended.
MOST_LINES = 500


@dataclass
class StageHistory:
    name: str
    vertices: int = 0
    won: dict[int, AttemptEvent] = field(default_factory=dict)  # By vertex.
    running: dict[int, AttemptEvent] = field(default_factory=dict)  # By attempt.
    retries: int = 0
    began: float | None = None
    ended: float = 0.0
    _records: int = 0
    _spilled: int = 0

    def add(self, attempt: AttemptEvent) -> None:
        self.began = attempt.began if self.began is None else min(self.began, attempt.began)
        if attempt.state == "running":
            self.running[attempt.number] = attempt
            return
        self.running.pop(attempt.number, None)
        self.ended = max(self.ended, attempt.ended)
        made_again = attempt.state == "won" and attempt.vertex in self.won
        self.retries += made_again or attempt.state in ("failed", "lost")
        if attempt.state == "won":
            earlier = self.won.get(attempt.vertex)
            self._records += attempt.records - (earlier.records if earlier else 0)
            self._spilled += attempt.spilled - (earlier.spilled if earlier else 0)
            self.won[attempt.vertex] = attempt

    @property
    def records(self) -> int:
        return self._records + sum(each.records for each in self.running.values())

    @property
    def spilled(self) -> int:
        return self._spilled + sum(each.spilled for each in self.running.values())

    @property
    def share_done(self) -> float:
        done = len(self.won) + sum(
            each.share_done for each in self.running.values() if each.vertex not in self.won
        )
        return min(1, done / max(1, self.vertices))

    def seconds(self, now: float) -> float:
        return 0 if self.began is None else (now if self.running else self.ended) - self.began

    def seconds_left(self, now: float) -> float | None:
        done = self.share_done
        return self.seconds(now) * (1 - done) / done if self.running and done else None


@dataclass
class JobHistory:
    """Times are seconds since the job began."""

    number: int
    client: str = ""
    state: str = "running"
    now: float = 0.0
    waiting_for: str = ""
    progressed_at: float = 0.0
    stats: Stats = field(default_factory=Stats)
    error: str = ""
    stages: list[StageHistory] = field(default_factory=list)
    edges: dict[Edge, None] = field(default_factory=dict)
    attempts: dict[int, AttemptEvent] = field(default_factory=dict)
    lines: deque[Line] = field(default_factory=lambda: deque(maxlen=MOST_LINES))
    version: int = 0

    @property
    def name(self) -> str:
        return f"{self.number:014x}"

    @property
    def has_ended(self) -> bool:
        return self.state not in ("running", "waiting")

    @property
    def counters(self) -> Counters:
        so_far = (each.counters for stage in self.stages for each in stage.won.values())
        return totals([self.stats.counters] if self.stats.counters else so_far)

    def add(self, event: JobEvent) -> None:
        self.version += 1
        self.now = max(self.now, event.seconds)
        self.client, self.state = event.client.rpartition("#")[0], event.state
        self.waiting_for, self.error = event.waiting_for, event.error or self.error
        self.stats = event.stats or self.stats
        self.stages += [StageHistory(name) for name, _ in event.stages[len(self.stages) :]]
        for stage, (_, vertices) in zip(self.stages, event.stages, strict=False):
            stage.vertices = vertices
        self.edges |= dict.fromkeys(event.edges)
        self.lines += event.lines
        for attempt in event.attempts:
            earlier = self.attempts.get(attempt.number)
            if attempt.state != "running" or not earlier or earlier.records != attempt.records:
                self.progressed_at = self.now
            self.attempts[attempt.number] = attempt
            self.stages[attempt.stage].add(attempt)
        if self.has_ended:  # A manager that has died cannot say how its attempts ended.
            for stage in self.stages:
                stage.running.clear()


class History:
    def __init__(self) -> None:
        self.jobs: dict[int, JobHistory] = {}

    def add(self, event: JobEvent) -> JobHistory:
        job = self.jobs[event.job] = self.jobs.get(event.job) or JobHistory(event.job)
        job.add(event)
        if job.has_ended:
            self._forget_oldest(job)
        return job

    def _forget_oldest(self, latest: JobHistory) -> None:
        """Short jobs that went well go first."""
        ended = [each for each in self.jobs.values() if each.has_ended]
        attempts = sum(len(each.attempts) for each in ended)
        for job in sorted(ended, key=lambda each: each.state == "failed" or each.now >= 1):
            if len(self.jobs) <= MOST_JOBS and attempts <= MOST_ATTEMPTS:
                return
            if job is not latest:
                attempts -= len(self.jobs.pop(job.number).attempts)
