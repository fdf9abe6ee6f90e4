"""Performance analysis of a job: its critical path, where its time went, and advice."""

from collections import Counter
from collections.abc import Iterable, Iterator
from statistics import median

from adryad.monitor import units
from adryad.monitor.history import JobHistory, StageHistory
from adryad.wire.messages import AttemptEvent, Edge

MATTERS = 0.2  # The share of the workers' time from which a stage is worth advice.
LEAST_SECONDS = 0.5
SKEWED = 3  # Times the median vertex's seconds.
CROWDED = 2.5  # Times its records.
CORE = "waiting for a core"


def seconds_of(attempt: AttemptEvent) -> float:
    return attempt.ended - attempt.began


def phases_of(attempts: Iterable[AttemptEvent]) -> Counter[str]:
    """An attempt that did not finish has no samples, so it is counted whole."""
    total: Counter[str] = Counter()
    for attempt in attempts:
        if attempt.phases:
            total.update(attempt.phases)
        elif attempt.state in ("failed", "lost", "stopped"):
            total.update({"failed or stopped": seconds_of(attempt)})
    return +total


def hottest_lines(attempts: Iterable[AttemptEvent], count: int = 15) -> list[tuple[str, float]]:
    total: Counter[str] = Counter()
    for attempt in attempts:
        total.update(attempt.lines)
    return [(place, float(seconds)) for place, seconds in total.most_common(count)]


def critical_path(job: JobHistory) -> list[AttemptEvent]:
    """The vertex that finished last, the last to finish of the stages that it read, and so on back."""
    last = {
        number: max(stage.won.values(), key=lambda each: each.ended)
        for number, stage in enumerate(job.stages)
        if stage.won
    }
    path: list[AttemptEvent] = []
    candidates = list(last.values())
    while candidates:
        path.append(latest := max(candidates, key=lambda each: each.ended))
        del last[latest.stage]
        candidates = [
            last[edge.source] for edge in job.edges if edge.target == latest.stage and edge.source in last
        ]
    return path[::-1]


def advice(job: JobHistory) -> list[str]:
    """Each begins with a heading and a colon. Backticks mark code."""
    won = [each for stage in job.stages for each in stage.won.values()]
    total = sum(map(seconds_of, won))
    found = []
    for number, stage in enumerate(job.stages):
        name = f"`{units.title(stage.name).replace('`', chr(39))}`"
        seconds = sum(map(seconds_of, stage.won.values()))
        if stage.spilled:
            found.append(
                f"Too little memory: {name} spilled {units.size(stage.spilled)} to scratch. "
                "Raise `--memory`, or drop the fields that it does not need before this step."
            )
        if seconds >= max(LEAST_SECONDS, MATTERS * total):
            inputs = [each for each in job.edges if each.target == number]
            # At either end of a pipe, a vertex waits for the other end.
            is_piped = any(
                each.transport != "file" for each in job.edges if number in (each.source, each.target)
            )
            found += _about_skew(stage, name, inputs)
            found += _about_time(stage, name, seconds / total, is_piped=is_piped)
    phases = phases_of(won)
    if phases[CORE] > max(LEAST_SECONDS, phases.total() / 3):
        found.append(
            f"Too few cores: workers waited for one for {phases[CORE] / phases.total():.0%} of their time. "
            "Lower `--workers`, or stop the machine's other work."
        )
    return found


def _about_skew(stage: StageHistory, name: str, inputs: list[Edge]) -> Iterator[str]:
    won = list(stage.won.values())
    if len(won) < 2:
        return
    *others, largest = sorted(won, key=lambda each: each.records)
    if (
        any(each.pattern == "all-to-all" for each in inputs)
        and largest.records > CROWDED * max(1, median(each.records for each in others))
        and _own_seconds(largest) > max(LEAST_SECONDS / 2, median(map(_own_seconds, others)))
    ):
        remedy = (
            "Filter that key out, and join it apart."
            if "join" in stage.name
            else "Use `reduce` or `aggregate`, which combine before the shuffle, or filter that key out "
            "and treat it apart."
        )
        yield (
            f"A hot key: one of the {len(won):,} vertices of {name} read "
            f"{largest.records / stage.records:.0%} of its records, and took "
            f"{units.duration(seconds_of(largest))}. {remedy}"
        )
        return
    *others, slowest = sorted(won, key=_own_seconds)
    if _own_seconds(slowest) > SKEWED * median(map(_own_seconds, others)) + LEAST_SECONDS / 2:
        yield (
            f"Uneven work: one vertex of {name} took {units.duration(seconds_of(slowest))} on "
            f"{slowest.daemon}, far longer than the others. Look for a costly record, or a busy machine."
        )


def _own_seconds(attempt: AttemptEvent) -> float:
    return seconds_of(attempt) - attempt.phases.get(CORE, 0)


def _about_time(stage: StageHistory, name: str, share: float, *, is_piped: bool) -> Iterator[str]:
    phases = phases_of(stage.won.values())
    del phases[CORE]  # That says how busy the machine was, and nothing of this stage.
    whole = phases.total() or 1
    if phases["user code"] > whole / 2:
        functions = _functions(stage.won.values()).most_common(1)
        yield (
            f"A slow function: your own code is {phases['user code'] / whole:.0%} of {name}, which is "
            f"{share:.0%} of the job.{''.join(f' The costliest is `{place}`.' for place, _ in functions)}"
        )
    elif phases["waiting"] > whole / 2 and not is_piped:
        yield (
            f"Waiting: {name} was idle for {phases['waiting'] / whole:.0%} of its time. If it calls a "
            "service, make the function async or raise `concurrency=`; otherwise look at the disk and "
            "the network."
        )
    elif phases["serializing"] > whole / 2:
        yield (
            f"Large records: {name} spent {phases['serializing'] / whole:.0%} of its time moving "
            "records. Keep only the fields that later steps use."
        )


def _functions(attempts: Iterable[AttemptEvent]) -> Counter[str]:
    total: Counter[str] = Counter()
    for place, seconds in hottest_lines(attempts, 100):
        total.update({place.partition(":")[0].replace(" at ", " in ", 1): seconds})
    return total
