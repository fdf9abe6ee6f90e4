"""Speculative execution: near the end of a stage, a straggler gets a backup attempt on another daemon."""

from collections.abc import Iterator
from functools import cache
from statistics import median

from adryad.manager.model.pool import Machine
from adryad.manager.model.state import State
from adryad.manager.model.tasks import Gang, Stage, Try
from adryad.manager.scheduling import placement, seats

LATE = 1.3  # Times the usual.
SLACK_SECONDS = 0.4  # A worker's first vertex also imports the job's libraries.
SLOW = 2
OVERHEAD_BYTES = 64 << 10  # What a vertex costs whatever its input, counted as input.


def _usual_pace(stage: Stage) -> float:
    return median([seconds / (size + OVERHEAD_BYTES) for seconds, size in stage.timings])


def due(state: State) -> Iterator[tuple[Gang, Machine]]:
    """Start each before taking the next."""
    pace = cache(_usual_pace)
    for attempt in list(state.attempts.values()):
        gang, stage = attempt.vertex.gang, attempt.vertex.stage
        if not state.pool.idle:
            return
        placing = attempt.vertex.task.placing
        if len(gang.members) > 1 or len(gang.tries) > 1 or gang.waiting_for or (placing and placing.once):
            continue
        if not gang.job.has_code:
            continue
        usual = pace(stage) * (gang.size + OVERHEAD_BYTES) if stage.timings else float("inf")
        if attempt.machine.slow or state.now - attempt.within.began > LATE * usual + SLACK_SECONDS:
            unfit = (attempt.machine, *gang.avoid)
            fit = (
                each
                for each in placement.may_run(gang, state.pool.idle)
                if not each.slow and each not in unfit and seats.has_room(gang, each)
            )
            if machine := next(fit, None):
                gang.job.backups += 1
                state.tally["backup"] += 1
                yield gang, machine


def note_result(state: State, winner: Try) -> None:
    """A daemon that a backup has beaten by far is slow, until it keeps pace again."""
    gang, seconds = winner.gang, state.now - winner.began
    for loser in gang.tries:
        state.tally["backup won"] += loser.began < winner.began
        if state.now - loser.began > SLOW * seconds + SLACK_SECONDS:
            next(iter(loser.attempts.values())).machine.slow = True
    for vertex, attempt in winner.attempts.items():
        assert attempt.finished
        stage, machine = vertex.stage, attempt.machine
        stage.quick = attempt.finished.seconds < placement.QUICK_SECONDS
        if machine.slow and stage.timings and not stage.quick:
            machine.slow = seconds > SLOW * _usual_pace(stage) * (gang.size + OVERHEAD_BYTES)
        if not machine.slow:
            stage.timings.append((seconds, gang.size))
