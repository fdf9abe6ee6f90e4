"""The end of a job: announcing its outputs to the client, and finishing, failing or releasing it."""

from msgspec.structs import replace

from adryad.manager import copies, dead_letters, lineage, status
from adryad.manager.model.entries import Concluded, Released
from adryad.manager.model.job import Job
from adryad.manager.model.state import State
from adryad.manager.model.tasks import Bundle, Vertex
from adryad.manager.scheduling import dispatch
from adryad.wire.messages import Ended, Failure, Produced, Release, Start


def is_rolling_back(job: Job) -> bool:
    """While it is, outputs made before the fault and outputs made since may not agree."""
    return any(each.stale for each in (job, *lineage.ancestors(job)))


def announce(state: State, output: Bundle) -> None:
    job = output.job
    if not (output.announced or output.consumed or output.unwritten or is_rolling_back(job)):
        assert output.output is not None
        output.announced = True
        parts = [product.located() for product in output.products]
        state.tell(job, Produced(job.number, output.output, output.digest, parts))
        if not job.submit.keep:
            lineage.mark_seen(job)


def rest(state: State, job: Job) -> None:
    """Nothing of the job has to run, at least for now."""
    if is_rolling_back(job) or (job.is_live and job.uncollected):
        return
    _clear(state, job)
    if job.is_live:
        first = not job.outcome
        job.outcome = Ended(job.number, job.stats())
        status.publish(state, job, last=True)
        state.tell(job, replace(job.outcome, dead_letters=job.dead_letters()))
        if first:
            state.entries.append(Concluded(job.number, job.outcome))
        if job.submit.keep:
            copies.safeguard(state, job)
            lineage.bound(state, job)


def fail(state: State, job: Job, failure: Failure, tries: int = 0, culprit: Vertex | None = None) -> None:
    evidence = _keep_evidence(culprit) if culprit and job.submit.wants_evidence and not job.failed else None
    failing = [job]
    for each in failing:
        if not each.failed:
            each.outcome = Ended(each.number, each.stats(), failure, tries)
            state.entries.append(Concluded(each.number, each.outcome))
            _halt(state, each)
            status.publish(state, each, last=True)
            state.tell(
                each,
                replace(
                    each.outcome, dead_letters=each.dead_letters(), evidence=evidence if each is job else None
                ),
            )
        # Also if it had failed before: a journal may end between a failure and those that follow from it.
        _halt(state, each)
        failing += [later for later in each.needed_by if later not in failing]


def _keep_evidence(vertex: Vertex) -> Start | None:
    bundles = [bundle for bundle, _ in vertex.inputs]
    if any(bundle.unwritten for bundle in bundles) or not vertex.gang.job.has_code:
        return None
    for bundle in bundles:
        bundle.is_evidence = True
    return dispatch.order_for(vertex, 1, None, {})


def release(state: State, job: Job) -> None:
    state.entries.append(Released(job.number))
    job.released = True
    dead_letters.forget(state, job, *job.uncollected)
    del job.client.jobs[job.number]
    if job.needed_by and not job.is_cut_off:
        if is_rolling_back(job) or job in state.active:  # Perhaps for the script's sake alone.
            state.to_replan[job] = None
        for output in job.outputs:
            output.unread = 0
            for product in output.products:
                if not product.is_needed and job not in state.to_replan:
                    state.drop(product)
    elif not job.needed_by:
        _halt(state, job)
        if not job.outcome:
            status.publish(state, job, last=True)
        lineage.forget(state, job)


def _halt(state: State, job: Job) -> None:
    if job in state.active or job.running:
        for gang in job.gangs:
            state.abandon(*gang.tries)
            job.ready.remove(gang)
            gang.wanted = gang.stale = False
        job.unfinished = job.stale = 0
        for bundle in job.bundles:
            bundle.unread *= bundle.output is not None
        state.to_replan |= dict.fromkeys(job.needs)  # Some may be running again for this job's sake.
    _clear(state, job)


def _clear(state: State, job: Job) -> None:
    """Keep nothing on the daemons but the job's outputs."""
    state.active.pop(job, None)
    job.spent.clear()
    job.spent_bytes = 0
    for bundle in job.bundles:
        if bundle.targets and bundle.sources and not bundle.is_evidence:
            bundle.moved()
            for product in bundle.products:
                if product.holders:
                    state.drop(product)
    for machine in job.loaded_on:
        state.order(machine, Release(job.number))
    job.loaded_on.clear()
