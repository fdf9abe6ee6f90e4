"""Shuffle prefetching: while the last writers run, daemons start fetching for the first readers."""

from itertools import cycle

from adryad.manager.model.job import Job
from adryad.manager.model.pool import Machine
from adryad.manager.model.state import State
from adryad.manager.model.tasks import Bundle
from adryad.manager.scheduling import dispatch
from adryad.wire.messages import Prefetch, listing_of

ROUNDS = 4  # At most, for each shuffle.
WAVES = 2  # Readers promised to each worker.
LEAST_BYTES = 1 << 20


def advise(state: State, job: Job) -> None:
    for bundle in job.shuffles if job.has_code else ():
        written = len(bundle.sources) - bundle.unwritten
        waits = bundle.unread and bundle.unwritten and not bundle.link.merge
        if waits and (written - bundle.prefetched) * ROUNDS >= len(bundle.sources):
            bundle.prefetched = written
            _advise(state, bundle)


def _advise(state: State, bundle: Bundle) -> None:
    job = bundle.job
    parts = [product.located() for product in bundle.products if product.holders]
    machines = [each for each in state.pool.usable if each not in job.barred and not each.slow]
    if sum(part.size for part in parts) < LEAST_BYTES or len(machines) < 2:
        return
    most = max(each.offer.workers for each in machines)
    slots = [each for slot in range(most) for each in machines if slot < each.offer.workers]
    ports: dict[Machine, list[int]] = {}
    planned = bundle.targets[: min(len(bundle.link.targets), WAVES * len(slots))]
    for place, (target, machine) in enumerate(zip(planned, cycle(slots))):
        gang = target.gang
        if (
            gang.wanted
            and not gang.tries
            and all(each.link.kind != "direct" for each in gang.stored_inputs())
        ):
            gang.promised = gang.promised if gang.promised in state.pool.usable else machine
            ports.setdefault(gang.promised or machine, []).extend(bundle.ports_read(place, None))
    listing = listing_of(parts)
    for machine, promised in ports.items():
        dispatch.load(state, job, machine)
        state.order(machine, Prefetch(job.number, listing, promised))
        state.tally["prefetch"] += 1
