"""Replicating vertices' outputs between daemons: to survive a loss, and to drain a daemon."""

from adryad.graph.layout import FILE
from adryad.manager.model.job import Job
from adryad.manager.model.pool import Machine
from adryad.manager.model.state import State
from adryad.manager.model.tasks import Product
from adryad.wire.messages import Copied, Copy, Dismissed


def _copy_elsewhere(state: State, product: Product) -> bool:
    """Says whether a copy is on its way."""
    own = product.bundles[0]
    if not product.part or own.transport != FILE:
        return False
    others = [each for each in state.pool.usable if each not in product.holders]
    if any(product.part.address in each.incoming for each in others):
        return True
    if others and product.holders:
        target = min(others, key=lambda each: (each.slow, len(each.products) + len(each.incoming)))
        target.incoming.add(product.part.address)
        state.order(target, Copy(product.located(), own.link.ports))
    return bool(others and product.holders)


def safeguard(state: State, job: Job) -> None:
    """Outputs made from those of other jobs, as in a loop, would be costly to make again."""
    if (job.needs or job.is_cut_off) and len(state.pool.usable) > 1:
        for output in job.outputs:
            for product in output.products:
                if len(product.holders) == 1:
                    _copy_elsewhere(state, product)


def arrived(state: State, machine: Machine, copied: Copied) -> None:
    machine.incoming.discard(copied.address)
    product = state.products.get(copied.address)
    if copied.address in machine.products:
        return
    if copied.whole and product and product.holders:
        state.hold(product, machine)
        state.tally["copied"] += 1
    elif copied.whole:
        state.discard(machine, [copied.address])
    elif product:
        state.tally["copy failed"] += 1
        product.losses += 1


def _may_be_read(state: State, machine: Machine) -> bool:
    """Whether an attempt runs that was told to read from this daemon. It may not have got there yet."""
    held = {bundle for product in machine.products.values() for bundle in product.bundles}
    return any(
        attempt.within.began <= (machine.handed_over_at or 0)
        and any(bundle in held for bundle, _ in attempt.vertex.inputs)
        for attempt in state.attempts.values()
    )


def drain(state: State, machine: Machine) -> None:
    """Dismiss the daemon once it runs nothing, and nothing needs its files from there."""
    if machine.busy:
        return
    waiting = False
    for product in machine.products.values():
        if product.is_needed and all(holder.draining for holder in product.holders):
            own = product.bundles[0]
            for_script = own.announced and not own.job.submit.keep and own.job not in state.active
            for_script |= own is own.job.quarantine and own.job.client.peer is not None
            waiting |= (not product.losses and _copy_elsewhere(state, product)) or for_script
        elif product.holders[-1] is machine and not all(holder.draining for holder in product.holders):
            # Readers turn to the last holder.
            product.holders = tuple(sorted(product.holders, key=lambda holder: not holder.draining))
            machine.handed_over_at = None
            for bundle in product.bundles:
                bundle.moved()
    if waiting or machine.handed_over_at is None:
        machine.handed_over_at = None if waiting else state.now
    if not waiting and not _may_be_read(state, machine):
        state.tally["drained"] += 1
        state.order(machine, Dismissed())
