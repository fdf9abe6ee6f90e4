"""The JSON that the dashboard and the report show. It stays small for any job."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from msgspec.structs import asdict

from adryad.monitor import analysis, units
from adryad.monitor.analysis import seconds_of
from adryad.monitor.history import JobHistory, StageHistory
from adryad.wire.messages import AttemptEvent, DaemonStatus

MOST_SPANS = 3000
MOST_LANES = 200
SKEW_BARS = 48
MOST_ERRORS = 30
LONGEST_ERROR = 20_000
MOST_COUNTERS = 200
_BOTTOM_TO_TOP = "won", "running", "stopped", "lost", "failed"
_USER_STEP = re.compile(r" at [^ ]+:\d")
_GROUP_MARGIN = re.compile(r"^  [+|] (Exception Group )?", re.MULTILINE)
_UNINDENTED = re.compile(r"^\S.*", re.MULTILINE)

View = dict[str, Any]


def summary(job: JobHistory) -> View:
    stages = [each for each in job.stages if each.vertices]
    vertices = sum(each.vertices for each in stages)
    done = (
        1
        if job.state in ("finished", "persisted")
        else sum(each.share_done * each.vertices for each in stages) / max(1, vertices)
    )
    telling = [each for each in stages if _USER_STEP.search(each.name)] or stages
    title = units.title(telling[0].name) if telling else ""
    return {
        "name": job.name,
        "client": job.client,
        "title": title,
        "state": job.state,
        "seconds": job.now,
        "vertices": vertices,
        "done": done,
    }


def daemon(status: DaemonStatus) -> View:
    return asdict(status.offer) | asdict(status.gauges) | {"state": status.state, "running": status.running}


def detail(job: JobHistory, *, profile: bool = False) -> View:
    attempts = list(job.attempts.values())
    lanes = _lanes(attempts, job)
    # Unsampled, the failed attempts alone would seem to be all of the time.
    is_sampled = any(each.phases for each in attempts) or not any(each.won for each in job.stages)
    path = analysis.critical_path(job) if job.has_ended else []
    return summary(job) | {
        "waiting_for": job.waiting_for,
        "error": _shortened(job.error),
        "stats": {"remote_bytes": job.stats.remote_bytes, "refinements": job.stats.refinements},
        "stages": [_stage(number, each, job.now) for number, each in enumerate(job.stages) if each.vertices],
        "edges": [asdict(each) for each in job.edges],
        "lanes": lanes[:MOST_LANES],
        "workers": len(lanes),
        "path": [
            {"stage": each.stage, "daemon": each.daemon, "began": each.began, "ended": each.ended}
            for each in path
        ],
        "phases": analysis.phases_of(attempts).most_common() if is_sampled else [],
        "hottest": analysis.hottest_lines(attempts) if profile else [],
        "advice": analysis.advice(job) if job.has_ended else [],
        "errors": _errors(attempts),
        "lines": [asdict(each) for each in job.lines],
        # As text, since JSON has no infinity and JavaScript rounds large integers.
        "counters": [
            (name, f"{Decimal(value):,}" if isinstance(value, int) else f"{value:,.10g}")
            for name, value in sorted(job.counters.items())[:MOST_COUNTERS]
        ],
    }


def _shortened(text: str) -> str:
    half = LONGEST_ERROR // 2
    return text if len(text) <= LONGEST_ERROR else f"{text[:half]}\n...\n{text[-half:]}"


def _errors(attempts: Sequence[AttemptEvent]) -> list[View]:
    """Those of one stage, place and type are one, shown by the first."""
    alike: dict[tuple[int, str], View] = {}
    for each in [each for each in attempts if each.error]:
        last = f"\n{_GROUP_MARGIN.sub('', each.error)}".rpartition("\nTraceback (most recent call last):")[2]
        raised = _UNINDENTED.search(last)
        frames, headline = (last[: raised.start()], raised[0]) if raised else ("", last)
        kind = each.stage, frames + headline.partition(":")[0]
        if kind in alike:
            alike[kind]["count"] += 1
        else:
            alike[kind] = {
                "number": str(each.number),
                "stage": each.stage,
                "daemon": each.daemon,
                "at": each.ended,
                "headline": headline[:200],
                "text": _shortened(each.error),
                "count": 1,
            }
    return list(alike.values())[-MOST_ERRORS:]


def _stage(number: int, stage: StageHistory, now: float) -> View:
    won = sorted(stage.won.values(), key=seconds_of)
    picked = (
        won
        if len(won) <= SKEW_BARS
        else [won[(len(won) - 1) * place // (SKEW_BARS - 1)] for place in range(SKEW_BARS)]
    )
    return {
        "number": number,
        "name": stage.name,
        "title": units.title(stage.name),
        "vertices": stage.vertices,
        "won": len(won),
        "running": len(stage.running),
        "done": stage.share_done,
        "retries": stage.retries,
        "records": stage.records,
        "written": sum(each.written for each in won),
        "spilled": stage.spilled,
        "seconds": stage.seconds(now),
        "skew": [(seconds_of(each), each.records) for each in picked],
        "phases": analysis.phases_of(won).most_common(),
    }


def _placed(
    attempts: Sequence[AttemptEvent], job: JobHistory
) -> Iterator[tuple[AttemptEvent, int, float, float]]:
    """Each with its worker, start and end. One whose worker is unknown goes to the first that is free."""
    free_at: defaultdict[str, dict[int, float]] = defaultdict(dict)
    for each in attempts:
        if each.worker >= 0:
            free_at[each.daemon][each.worker] = 0
    for each in sorted(attempts, key=lambda each: (each.began, each.worker < 0)):
        workers, worker, began = free_at[each.daemon], each.worker, each.began
        ended = job.now if each.state == "running" else each.ended
        if worker < 0:
            worker = min(workers, key=workers.__getitem__, default=0)
            began = min(ended, max(began, workers.get(worker, 0)))
            if began == ended and each.state in ("running", "stopped"):  # It is only queued.
                continue
        workers[worker] = max(ended, workers.get(worker, 0))
        yield each, worker, began, ended


def _lanes(attempts: Sequence[AttemptEvent], job: JobHistory) -> list[View]:
    """Each span is [stage, began, ended, state, attempts]. Neighbours too short to tell apart are one."""
    placed = list(_placed(attempts, job))
    workers = len({(each.daemon, worker) for each, worker, _, _ in placed})
    finest = job.now * min(workers, MOST_LANES) / MOST_SPANS if len(placed) > MOST_SPANS else 0
    lanes: defaultdict[tuple[str, int], dict[str, list[list[Any]]]] = defaultdict(lambda: defaultdict(list))
    for each, worker, began, ended in placed:
        state = "stopped" if each.state == "running" and job.has_ended else each.state
        spans = lanes[each.daemon, worker][state]
        # Failures are kept finer while they are few, lest they paint a whole lane red.
        reach = finest if state == "won" or len(spans) * workers > MOST_SPANS / 3 else finest / 8
        if spans and ended - spans[-1][1] < reach:
            spans[-1][2], spans[-1][4] = max(spans[-1][2], round(ended, 4)), spans[-1][4] + 1
        else:
            spans.append([each.stage, round(began, 4), round(ended, 4), state, 1])
    return [
        {
            "daemon": daemon,
            "worker": worker,
            "spans": [span for state in _BOTTOM_TO_TOP for span in lanes[daemon, worker][state]],
        }
        for daemon, worker in sorted(lanes)
    ]
