"""Recovery: works out afresh what has to run, from the winning attempts and the holders of their files."""

from adryad.manager import dead_letters, ending, lineage, progress
from adryad.manager.model.job import Job
from adryad.manager.model.ready import Ready
from adryad.manager.model.state import State
from adryad.manager.model.tasks import Bundle, Gang
from adryad.wire.messages import Failure


def replan(state: State) -> None:
    while state.to_replan:
        jobs = lineage.family(next(iter(state.to_replan)))
        for job in jobs:
            state.to_replan.pop(job, None)
        _recount(state, jobs)


def _recount(state: State, jobs: list[Job]) -> None:
    for job in jobs:
        job.unfinished = job.stale = 0
        for gang in job.gangs:
            gang.wanted = gang.stale = gang.queued = False
        for bundle in job.bundles:
            bundle.recount()
    stale = _stale_gangs(state, jobs)
    awaited = []
    for job in jobs:
        job.ready = Ready(job.gangs)
        job.spent.clear()
        job.spent_bytes = 0
        for bundle in job.bundles:
            bundle.unread = bundle.output is not None and job.holds(bundle)
            # Persisted records that are lost are made again only when a job reads them.
            if bundle.unread and job.is_live and not (job.submit.keep and job.outcome):
                awaited.append(bundle)
    _want(stale + [gang for job in jobs for gang in dead_letters.to_make_again(state, job)], awaited)
    for job in jobs:
        if job.unfinished:
            state.active[job] = None
    for job in jobs:
        if job.unfinished and (job.is_cut_off or job.failed):
            why = (
                "they were lost with the daemons that held them, and cannot be made again; "
                "run the script again"
            )
            state.tally["beyond recovery"] += 1
            ending.fail(state, job, Failure("hopeless", "reading persisted records", why))
    for job in jobs:
        _resume(state, job)


def _stale_gangs(state: State, jobs: list[Job]) -> list[Gang]:
    """Those that read records which have since changed, and that some live output was made from."""
    changed = {
        gang: None
        for job in jobs
        for gang in job.gangs
        if gang.won_on is not None and not job.is_cut_off and gang.won_on != gang.basis()
    }
    if not changed:
        return []
    for gang in changed:
        for product in gang.products():
            if product.holders:
                state.drop(product)
                for bundle in product.bundles:
                    bundle.unwritten += bundle.cut_at is None or product in bundle.in_use()
    upstream = [bundle for job in jobs if job.is_live for bundle in job.outputs]
    visited: set[Bundle | Gang] = set()
    for bundle in upstream:
        for gang in [product.vertex.gang for product in bundle.in_use()]:
            if gang not in visited:
                upstream += (fresh := [each for each in gang.stored_inputs() if each not in visited])
                visited.update(fresh, [gang])
    stale = [gang for gang in changed if gang in visited]
    for gang in stale:
        gang.stale = True
        gang.job.stale += 1
    state.tally["rolled back"] += len(stale)
    return stale


def _want(gangs: list[Gang], bundles: list[Bundle]) -> None:
    """Want these gangs, and the makers of what these bundles lack; and so on upstream."""
    while gangs or bundles:
        for bundle in bundles:
            gangs += [product.vertex.gang for product in bundle.in_use() if not product.holders]
        bundles = []
        for gang in gangs:
            if not gang.wanted:
                gang.wanted, gang.waiting_for = True, 0
                gang.job.unfinished += 1
                for bundle in gang.stored_inputs():
                    gang.waiting_for += bundle.unwritten > 0
                    bundle.unread += 1
                    if bundle.unread == 1 and bundle.unwritten:
                        bundles.append(bundle)
        gangs = []


def _resume(state: State, job: Job) -> None:
    for ahead in range(job.read + (job.submit.window or len(job.outputs)), len(job.outputs)):
        for gang in job.paced(ahead):
            gang.waiting_for += 1
    for gang in job.gangs:
        if gang.tries:
            state.abandon(*[each for each in gang.tries if not gang.wanted or each.basis != gang.basis()])
        if gang.wanted:
            state.tally["made again"] += gang.won_on is not None
            progress.offer(state, gang)
    for bundle in job.bundles:
        if bundle.link.enough:
            progress.check_limit(state, bundle)
        if not bundle.unread:
            for product in bundle.products:
                progress.spend(state, product)
    dead_letters.remind(state, job)
    for output in job.outputs if job.is_live else ():
        output.announced &= not output.unwritten
        ending.announce(state, output)
    if not job.unfinished and (job in state.active or (job.is_live and not job.outcome)):
        ending.rest(state, job)
