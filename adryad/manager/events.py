"""Job events, which progress, the dashboard and the report are made from. They are built on demand."""

from adryad.manager.model.job import Job, Unreported
from adryad.manager.model.tasks import Attempt, Bundle
from adryad.wire.messages import AttemptEvent, Edge, JobEvent, Stats

EVERY_SECONDS = 0.25
FIRST_SECONDS = 0.75  # A script that only shows progress hears nothing of a shorter job.
_PATTERNS = {"direct": "pointwise", "shuffle": "all-to-all", "broadcast": "broadcast"}


def state_of(job: Job) -> str:
    if job.failed:
        return "failed"
    if job.unfinished or not job.outcome:
        return "cancelled" if job.released else "running" if job.running else "waiting"
    return "persisted" if job.submit.keep else "finished"


def waiting_for(job: Job, daemons: int) -> str:
    if state_of(job) != "waiting":
        return ""
    if not daemons:
        return "a daemon to join"
    if not job.has_code or (job.uncollected and not job.unfinished):
        return "the script"
    if job.ready.count:
        return "a daemon that can run it" if job.stranded_at else "a free worker"
    return "the script" if job.submit.window else "lost records to be made again"


def take(job: Job, now: float, daemons: int) -> JobEvent:
    unreported = job.unreported
    for vertex in job.vertices[unreported.vertices :]:
        vertex.stage.vertices += 1
    edges = {
        edge: None
        for bundle in job.bundles[unreported.bundles :]
        if bundle.targets
        for edge in _edges(bundle)
    }
    attempts = [_of_attempt(each, job.began) for each in unreported.attempts]
    event = JobEvent(
        job.number,
        job.client.name,
        state_of(job),
        now - job.began,
        [(each.name, each.vertices) for each in job.stages],
        list(edges),
        attempts,
        unreported.lines,
    )
    event.waiting_for = waiting_for(job, daemons)
    event.stats = job.outcome.stats if job.outcome else Stats(refinements=dict(job.refinements))
    if job.outcome and job.outcome.failure:
        event.error = f"{job.outcome.failure.step} failed:\n{job.outcome.failure.in_full()}"
    job.unreported = Unreported(reported_at=now, vertices=len(job.vertices), bundles=len(job.bundles))
    return event


def _edges(bundle: Bundle) -> list[Edge]:
    sources, targets = (
        dict.fromkeys([each.task.stage for each in end]) for end in (bundle.sources, bundle.targets)
    )
    pattern = "gather" if len(bundle.targets) == 1 < len(bundle.sources) else _PATTERNS[bundle.link.kind]
    if len(bundle.sources) == len(bundle.targets) == 1:
        pattern = "pointwise"
    edges = [Edge(source, target, pattern, bundle.transport) for source in sources for target in targets]
    if bundle.feeds_merge:  # The merge writes where its sources did.
        merger = bundle.targets[0]
        reader = merger.outputs[0][0].targets[0]
        edges.append(
            Edge(merger.task.stage, reader.task.stage, _PATTERNS[bundle.link.kind], bundle.transport)
        )
    return edges


def _of_attempt(attempt: Attempt, zero: float) -> AttemptEvent:
    vertex, report, failure = attempt.vertex, attempt.finished, attempt.failure
    began, ended = attempt.within.began - zero, (attempt.ended or zero) - zero
    event = AttemptEvent(
        attempt.number,
        vertex.number,
        vertex.task.stage,
        str(attempt.machine),
        attempt.worker,
        "running",
        began,
        ended,
    )
    if attempt.advanced:
        event.records, event.share_done, event.spilled = (
            attempt.advanced.records,
            attempt.advanced.share_done,
            attempt.advanced.spilled,
        )
    if report:
        # It may have been queued behind others, and a gang's members win only together.
        event.began = max(began, ended - report.seconds) if attempt.was_queued else began
        event.state = "won" if vertex.won is report or attempt.within in vertex.gang.tries else "stopped"
        event.records, event.spilled = (
            max(report.records_read, *[part.records for part in report.parts if not report.records_read], 0),
            report.spilled_bytes,
        )
        event.written = sum([part.size for part in report.parts])
        event.phases, event.lines, event.counters = report.phases, report.lines, report.counters
    elif failure and failure.kind != "stopped":
        event.state, event.error = "failed", failure.in_full()
    elif attempt.ended is not None:
        event.state = "lost" if attempt.machine.has_left else "stopped"
    return event
