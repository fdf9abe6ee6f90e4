"""Which gang runs next, and on which machines. Pure functions of the manager's state."""

from collections.abc import Iterable, Sequence

from adryad.manager.state import Gang, Job, Machine

QUICK_SECONDS = 0.01
QUEUE_DEPTH = 4


def next_job(jobs: Iterable[Job]) -> Job | None:
    """Share fairly: the job with the fewest attempts running goes first, and then the oldest."""
    return min((job for job in jobs if job.next_ready()), key=lambda job: job.running, default=None)


def place(gang: Gang, backlog: int, machines: Sequence[Machine]) -> list[Machine] | None:
    """A machine for each member, or None if the gang must wait."""
    by_load = sorted(machines, key=lambda machine: machine.busy / machine.workers)
    size = len(gang.members)
    idle = [machine for machine in by_load for _ in range(min(size, machine.workers - machine.busy))]
    if len(idle) >= size:
        return idle[:size]
    # Queueing ahead saves quick vertices a round trip. Anything else could get stuck behind a slow one.
    if size == 1 and gang.members[0].stage.quick and by_load:
        plenty = backlog > QUEUE_DEPTH * sum(machine.workers for machine in machines)
        if plenty and by_load[0].busy < QUEUE_DEPTH * by_load[0].workers:
            return by_load[:1]
    return None
