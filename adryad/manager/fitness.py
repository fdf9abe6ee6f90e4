"""Checking that a daemon has the Python and packages that a job needs, and reporting when none has."""

from adryad.manager import ending
from adryad.manager.faults import failures
from adryad.manager.model.job import Job
from adryad.manager.model.pool import Machine
from adryad.manager.model.state import State
from adryad.manager.scheduling import health, placement
from adryad.wire.messages import Check, Checked, Failure

STRANDED_SECONDS = 10.0  # For daemons that are starting or restarting.
NO_DAEMON = "the job is waiting for a daemon"  # Only the script knows who should start one.


def consider(state: State, job: Job, machine: Machine) -> None:
    ours, theirs = job.submit.python, machine.offer.python
    if ours and ours != theirs:
        _bar(state, job, machine, f"{machine} has Python {theirs}, and the script has {ours}")
    elif unknown := [each for each in job.submit.packages if each not in machine.packages]:
        job.barred[machine] = ""
        state.order(machine, Check(job.number, unknown))
    else:
        job.barred.pop(machine, None)
        for package in job.submit.packages:
            if (version := machine.packages[package]) != package.version:
                state.say_once(
                    job, f"{machine} has {package.module} {version}, and the script has {package.version}"
                )


def checked(state: State, machine: Machine, answer: Checked) -> None:
    machine.packages |= {package: version for package, version in answer.found if version is not None}
    if job := state.jobs.get(answer.job):
        if lacking := [
            f"{each.module} {each.version}".strip() for each, version in answer.found if version is None
        ]:
            _bar(state, job, machine, f"{machine} lacks {', '.join(lacking)}, which the script has")
            review(state, job)
        else:
            consider(state, job, machine)


def _bar(state: State, job: Job, machine: Machine, why: str) -> None:
    job.barred[machine] = why
    state.tally["barred"] += 1


def review(state: State, job: Job) -> None:
    """See that a job which cannot go on as things stand says so, changes, or fails."""
    pool = state.pool
    reasons = [why for why in job.barred.values() if why]
    if job not in state.active or len(reasons) < len(job.barred):
        return
    if not pool.machines:
        state.say_once(job, NO_DAEMON)
        return
    if len(reasons) == len(pool.machines):
        job.stranded_at = job.stranded_at or state.now
        # The daemons that it has run on may be about to connect again.
        if not job.attempts or state.now > job.stranded_at + STRANDED_SECONDS:
            why = "; ".join(reasons[:3]) + ". Install the same there"
            ending.fail(state, job, Failure("hopeless", "finding a daemon that can run the job", why))
        return
    for why in reasons[:3]:
        state.say_once(job, f"a daemon is left out: {why}")
    if job.ready.count and not job.running:
        _unstick(state, job)
    else:
        job.stranded_at = None


def _unstick(state: State, job: Job) -> None:
    pool, ready = state.pool, job.ready
    firsts = [ready.first(heap) for heap in (ready.anywhere, *ready.near[0].values())]
    stranded = None
    for gang in [*filter(None, firsts), *ready.restricted]:
        if placement.could_fit(gang, pool):
            continue
        able = list(placement.may_run(gang, pool.machines.values()))
        if aside := [each for each in able if each.aside_until is not None]:
            health.bring_back(state, aside[0])
        elif len(gang.members) > 1:
            failures.give_up_pipes(
                state, gang, f"{len(gang.members)} vertices no longer fit the cluster at once"
            )
            return
        elif not able:
            stranded = gang.members[0]
    job.stranded_at = (job.stranded_at or state.now) if stranded else None
    if not stranded or not (placing := stranded.task.placing):
        return
    why = f"its records are on the disk of {placing.hosts}; start a daemon there, with the same --data"
    if placing.gpus > max(each.offer.gpus for each in pool.machines.values()) or not placing.only_there:
        why = f"it needs {placing.gpus} GPU(s), and no daemon offers that many; name them with --gpus"
    others_may_join = any(each.offer.place for each in pool.machines.values())
    if state.now > (job.stranded_at or 0) + STRANDED_SECONDS or not others_may_join:
        state.tally["stranded"] += 1
        ending.fail(state, job, Failure("hopeless", stranded.stage.name, why))
