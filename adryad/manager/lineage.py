"""Lineage between jobs: those whose outputs others read are remembered, to make lost ones again."""

from adryad.manager.model.entries import CutOff, Forgotten
from adryad.manager.model.job import Job
from adryad.manager.model.state import State
from adryad.manager.model.tasks import Bundle, Product
from adryad.wire.messages import Unknown

# A loop would be remembered without end. Past these, a job's own outputs are where recovery starts.
MOST_JOBS = 16
MOST_BYTES = 64 << 20


def attach(job: Job) -> None:
    """Call this again if the outputs that it reads have gained products."""
    earlier = {each.number: each for each in job.needs}
    for each in job.needs:
        each.needed_by[job] = None
    for bundle in job.bundles if job.needs else ():
        _give_back(bundle)
        for number, output in bundle.link.kept:
            for product in earlier[number].outputs[output].products:
                bundle.products.append(product)
                product.bundles.append(bundle)


def _give_back(bundle: Bundle) -> None:
    if bundle.link.kept:
        for product in bundle.products:
            product.bundles.remove(bundle)
        bundle.products.clear()


def ancestors(job: Job) -> list[Job]:
    found, known = list(job.needs), set(job.needs)
    for each in found:
        for earlier in each.needs:
            if earlier not in known:
                found.append(earlier)
                known.add(earlier)
    return found


def family(job: Job) -> list[Job]:
    """The jobs whose counts may depend on this one's, itself included."""
    borrowed = [product for bundle in job.bundles if bundle.link.kept for product in bundle.products]
    quiet = not any(each.unfinished for each in ancestors(job))
    if not job.needed_by and quiet and all(product.holders for product in borrowed):
        return [job]
    found, known = [job], {job}
    for each in found:
        found += (fresh := [other for other in (*each.needs, *each.needed_by) if other not in known])
        known.update(fresh)
    return found


def mark_seen(job: Job) -> None:
    for earlier in ancestors(job):
        earlier.seen = True


def bound(state: State, job: Job) -> None:
    released = [each for each in ancestors(job) if each.released]
    if len(released) >= MOST_JOBS or sum(each.weight for each in released) > MOST_BYTES:
        state.entries.append(CutOff(job.number))
        state.tally["cut off"] += 1
        cut_off(state, job)


def cut_off(state: State, job: Job) -> None:
    mark_seen(job)  # It could no longer follow them, if they changed.
    job.is_cut_off = True
    for earlier in _detach(job):
        forget(state, earlier)


def forget(state: State, job: Job) -> None:
    """Forget a released job that nothing needs, and the earlier ones that only it needed."""
    forgotten = [job]
    for each in forgotten:
        forgotten += _detach(each)
        state.entries.append(Forgotten(each.number))
        del state.jobs[each.number]
        if each.submit.keep and each.client.peer is not None:  # The script has held on to its code.
            state.outbox.append((each.client.peer, Unknown(each.number)))
        state.to_replan.pop(each, None)
        if each in state.active:  # It was running again, for the sake of a job that is now gone.
            state.to_replan[each] = None
        own: list[Product] = [product for bundle in each.bundles for product in bundle.products]
        for product in own:
            if product.part:
                state.drop(product)
                del state.products[product.part.address]
                product.part = None


def _detach(job: Job) -> list[Job]:
    """Returns the earlier jobs that nothing needs now."""
    for bundle in job.bundles if job.needs else ():
        _give_back(bundle)
    earlier, job.needs = job.needs, []
    for each in earlier:
        del each.needed_by[job]
    return [each for each in earlier if each.released and not each.needed_by]
