"""Status reporting: the cluster's status, workers' stacks, and publishing each job's events."""

from adryad.manager import events
from adryad.manager.model.job import MOST_LINES, Job
from adryad.manager.model.pool import Machine, Peer
from adryad.manager.model.state import State
from adryad.wire.messages import AskStack, DaemonStatus, JobStatus, Logged, Printed, Stack, Status

MOST_STACKS = 8


def status(state: State) -> Status:
    return Status(daemons(state), [_of_job(state, job) for job in state.jobs.values() if not job.released])


def daemons(state: State, *, with_lost: bool = False) -> list[DaemonStatus]:
    present = list(state.pool.machines.values())
    back = {each.offer.identity for each in present}
    lost = {each.offer.identity: each for each in state.lost if with_lost and each.offer.identity not in back}
    return [
        DaemonStatus(each.offer, _condition(each), len(each.busy) * (not each.has_left), each.gauges)
        for each in (*present, *lost.values())
    ]


def publish(state: State, job: Job, *, last: bool = False) -> None:
    """Send the job's event to those who want it, if it is time to."""
    age, wish = state.now - job.began, job.submit.events
    if state.events is None and (wish == "none" or (wish == "if long" and age < events.FIRST_SECONDS)):
        return
    if last or state.now >= job.unreported.reported_at + events.EVERY_SECONDS:
        message = events.take(job, state.now, len(state.pool.machines))
        message.daemons = daemons(state, with_lost=True) if last and wish == "all" else []
        if state.events is not None:
            state.events.append(message)
        if wish != "none" and job.client.peer is not None:
            state.outbox.append((job.client.peer, message))


def log(state: State, job: Job, message: Printed | Logged) -> None:
    if state.events is not None or job.submit.events == "all":
        text = message.text.decode(errors="replace") if isinstance(message, Printed) else message.text
        for line in text.splitlines()[-MOST_LINES:]:
            job.unreported.add_line(state.now - job.began, line)


def ask_for_stacks(state: State, job: int, asker: Peer) -> None:
    for attempt in [each for each in state.attempts.values() if each.vertex.gang.job.number == job][
        :MOST_STACKS
    ]:
        state.order(attempt.machine, AskStack(job, attempt.number, asker))


def pass_on_stack(state: State, stack: Stack) -> None:
    heading = "A vertex that has just ended"
    if attempt := state.attempts.get(stack.attempt):
        heading = (
            f"{attempt.vertex.stage.name}, on {attempt.machine} for {state.now - attempt.within.began:.0f} s"
        )
    state.outbox.append((stack.asker, Stack(0, stack.attempt, f"{heading}:\n{stack.text}")))


def _condition(machine: Machine) -> str:
    if machine.has_left:
        return "lost"
    if not machine.is_usable:
        return "draining" if machine.draining else "set aside"
    return "slow" if machine.slow else "ready"


def _of_job(state: State, job: Job) -> JobStatus:
    running = [each.vertex for each in state.attempts.values() if each.vertex.gang.job is job]
    finished = sum(vertex.won is not None and not vertex.gang.wanted for vertex in job.vertices)
    steps = list(dict.fromkeys([vertex.stage.name for vertex in running]))
    return JobStatus(
        job.number,
        job.client.name,
        events.state_of(job),
        state.now - job.began,
        len(job.vertices),
        finished,
        job.running,
        steps,
        events.waiting_for(job, len(state.pool.machines)),
    )
