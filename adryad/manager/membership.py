"""Cluster membership: daemons and clients join, leave and rejoin, each time saying what they hold."""

from adryad.manager import ending, fitness, progress
from adryad.manager.faults import failures, resupply
from adryad.manager.model.entries import Present
from adryad.manager.model.job import Client
from adryad.manager.model.pool import Machine, Peer
from adryad.manager.model.state import State
from adryad.manager.model.tasks import Attempt, Try
from adryad.manager.scheduling import seats
from adryad.wire.messages import Capacity, Claim, Hello, Joined, Produced, Release, Start, Stop, Unknown


def daemon_joined(state: State, peer: Peer, joined: Joined) -> None:
    for earlier in [
        each
        for each in state.pool.by_disk.get(joined.offer.disk, ())
        if each.offer.identity == joined.offer.identity
    ]:
        state.tally["daemon replaced its connection"] += 1
        daemon_left(state, earlier)
    state.pool.add(machine := Machine(peer, joined.offer, draining=joined.draining))
    state.entries.append(Present(0, joined.offer.identity, True))
    for job in state.jobs.values():
        fitness.consider(state, job, machine)
    for address in joined.addresses:
        if product := state.products.get(address):
            state.hold(product, machine)
            state.to_replan[product.vertex.gang.job] = None
            state.tally["found again"] += 1
    for claim in joined.claims:
        if not _adopt(state, machine, claim) and not claim.finished:
            machine.busy.add(claim.attempt)
            state.tally["claim refused"] += 1
            state.order(machine, Stop(claim.attempt))
    state.discard(machine, [address for address in joined.addresses if address not in machine.products])
    for number in joined.jobs:
        if (known := state.jobs.get(number)) and known.is_live and not known.outcome:
            known.loaded_on[machine] = {}
            state.active[known] = None
        else:
            state.order(machine, Release(number))
    state.outbox += [(peer, each) for each in state.dropped_tables]
    state.pool.refresh(machine)
    tell_capacity(state)


def _adopt(state: State, machine: Machine, claim: Claim) -> bool:
    """Take up an attempt that went on while the daemon and the manager were apart."""
    job = state.jobs.get(claim.job)
    if not job or not job.is_live or job.outcome or claim.vertex >= len(job.vertices):
        return False
    vertex = job.vertices[claim.vertex]
    gang = vertex.gang
    piped = claim.vertex in job.once_piped
    if claim.finished and not vertex.could_report(claim.finished):
        return False
    if piped or gang.won_on is not None or claim.basis != gang.basis() or len(gang.tries) > 1:
        return False
    state.tally["adopted"] += 1
    state.to_replan[job] = None
    gang.tries += (within := Try(gang, claim.basis, state.now),)
    attempt = Attempt(claim.attempt, vertex, machine, within, claim.finished)
    if claim.finished:
        within.attempts[vertex] = attempt
        job.attempts += 1
        progress.won(state, within)
    else:
        state.enter(attempt)
        seats.take(gang, machine, Start(job.number, claim.attempt, 0, b"", 0, [], [], claim.vertex))
    return True


def daemon_left(state: State, machine: Machine) -> None:
    """A lost machine is nobody's failure."""
    state.lost += [machine] * (not machine.draining)
    state.pool.remove(machine)
    state.entries.append(Present(0, machine.offer.identity, False))
    state.tally["daemon left"] += 1
    for job in state.jobs.values():
        job.barred.pop(machine, None)
        if job.loaded_on.pop(machine, None) is not None:
            state.to_replan[job] = None
            state.say_once(job, f"the daemon on {machine} has left; the job goes on without it")
    for within in dict.fromkeys([attempt.within for attempt in state.attempts.values()]):
        if any(attempt.machine is machine for attempt in within.attempts.values()):
            failures.restart(state, within)
    for product in list(machine.products.values()):
        state.drop(product, machine)
        state.to_replan[product.vertex.gang.job] = None
    tell_capacity(state)


def tell_capacity(state: State, *only: Client) -> None:
    if clients := [each for each in only or state.clients.values() if each.peer is not None]:
        offers = [each.offer for each in state.pool.machines.values() if not each.draining]
        least = min((each.memory // each.workers for each in offers), default=0)
        capacity = Capacity(sum(each.workers for each in offers), least)
        state.outbox += [(each.peer, capacity) for each in clients if each.peer is not None]


def client_arrived(state: State, peer: Peer, hello: Hello) -> Client:
    client = state.clients.setdefault(hello.client, Client(hello.client))
    client.peer, client.given_up_at = peer, None
    tell_capacity(state, client)
    held = set(hello.jobs)
    for job in list(client.jobs.values()):
        if job.number not in held:
            ending.release(state, job)
            continue
        state.tally["client returned"] += 1
        for place, output in enumerate(job.outputs):
            output.announced = False
            if all(product.part for product in output.products):
                state.tell(job, Produced(job.number, place, output.digest, []))
        if job.failed:
            state.tell(job, job.outcome)  # type: ignore[arg-type]
        else:
            state.active[job] = state.to_replan[job] = None
    state.outbox += [(peer, Unknown(number)) for number in hello.jobs if number not in client.jobs]
    resupply.ask(state, client, hello)
    return client


def give_up_on(state: State, client: Client) -> None:
    state.tally["client given up"] += bool(client.jobs)
    for job in list(client.jobs.values()):
        ending.release(state, job)
    del state.clients[client.name]
