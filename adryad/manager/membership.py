"""Daemons and clients come, go and come back. Each new connection starts from what they hold."""

from adryad.manager import ending, failures, fitness, progress, resupply, seats
from adryad.manager.books import Books
from adryad.manager.facts import Present
from adryad.manager.job import Client
from adryad.manager.pool import Machine, Peer
from adryad.manager.state import Attempt, Try
from adryad.wire.messages import Capacity, Claim, Hello, Joined, Produced, Release, Start, Stop, Unknown


def daemon_joined(books: Books, peer: Peer, joined: Joined) -> None:
    for earlier in [
        each
        for each in books.pool.by_disk.get(joined.offer.disk, ())
        if each.offer.identity == joined.offer.identity
    ]:
        books.tally["daemon replaced its connection"] += 1
        daemon_left(books, earlier)
    books.pool.add(machine := Machine(peer, joined.offer, draining=joined.draining))
    books.facts.append(Present(0, joined.offer.identity, True))
    for job in books.jobs.values():
        fitness.consider(books, job, machine)
    for address in joined.addresses:
        if product := books.products.get(address):
            books.hold(product, machine)
            books.unsettled[product.vertex.gang.job] = None
            books.tally["found again"] += 1
    for claim in joined.claims:
        if not _adopt(books, machine, claim) and not claim.finished:
            machine.busy.add(claim.attempt)
            books.tally["claim refused"] += 1
            books.order(machine, Stop(claim.attempt))
    books.discard(machine, [address for address in joined.addresses if address not in machine.products])
    for number in joined.jobs:
        if (known := books.jobs.get(number)) and known.is_live and not known.outcome:
            known.loaded_on[machine] = {}
            books.active[known] = None
        else:
            books.order(machine, Release(number))
    books.mail += [(peer, each) for each in books.dropped_tables]
    books.pool.refresh(machine)
    tell_capacity(books)


def _adopt(books: Books, machine: Machine, claim: Claim) -> bool:
    """Take up an attempt that went on while the daemon and the manager were apart."""
    job = books.jobs.get(claim.job)
    if not job or not job.is_live or job.outcome or claim.vertex >= len(job.vertices):
        return False
    vertex = job.vertices[claim.vertex]
    gang = vertex.gang
    piped = claim.vertex in job.once_piped
    if claim.finished and not vertex.could_report(claim.finished):
        return False
    if piped or gang.won_on is not None or claim.basis != gang.basis() or len(gang.tries) > 1:
        return False
    books.tally["adopted"] += 1
    books.unsettled[job] = None
    gang.tries += (within := Try(gang, claim.basis, books.now),)
    attempt = Attempt(claim.attempt, vertex, machine, within, claim.finished)
    if claim.finished:
        within.attempts[vertex] = attempt
        job.attempts += 1
        progress.won(books, within)
    else:
        books.enter(attempt)
        seats.take(gang, machine, Start(job.number, claim.attempt, 0, b"", 0, [], [], claim.vertex))
    return True


def daemon_left(books: Books, machine: Machine) -> None:
    """A lost machine is nobody's failure."""
    books.lost += [machine] * (not machine.draining)
    books.pool.remove(machine)
    books.facts.append(Present(0, machine.offer.identity, False))
    books.tally["daemon left"] += 1
    for job in books.jobs.values():
        job.barred.pop(machine, None)
        if job.loaded_on.pop(machine, None) is not None:
            books.unsettled[job] = None
            books.say_once(job, f"the daemon on {machine} has left; the job goes on without it")
    for within in dict.fromkeys([attempt.within for attempt in books.attempts.values()]):
        if any(attempt.machine is machine for attempt in within.attempts.values()):
            failures.restart(books, within)
    for product in list(machine.products.values()):
        books.drop(product, machine)
        books.unsettled[product.vertex.gang.job] = None
    tell_capacity(books)


def tell_capacity(books: Books, *only: Client) -> None:
    if clients := [each for each in only or books.clients.values() if each.peer is not None]:
        offers = [each.offer for each in books.pool.machines.values() if not each.draining]
        least = min((each.memory // each.workers for each in offers), default=0)
        capacity = Capacity(sum(each.workers for each in offers), least)
        books.mail += [(each.peer, capacity) for each in clients if each.peer is not None]


def client_arrived(books: Books, peer: Peer, hello: Hello) -> Client:
    client = books.clients.setdefault(hello.client, Client(hello.client))
    client.peer, client.given_up_at = peer, None
    tell_capacity(books, client)
    held = set(hello.jobs)
    for job in list(client.jobs.values()):
        if job.number not in held:
            ending.release(books, job)
            continue
        books.tally["client returned"] += 1
        for place, output in enumerate(job.outputs):
            output.announced = False
            if all(product.part for product in output.products):
                books.tell(job, Produced(job.number, place, output.digest, []))
        if job.failed:
            books.tell(job, job.outcome)  # type: ignore[arg-type]
        else:
            books.active[job] = books.unsettled[job] = None
    books.mail += [(peer, Unknown(number)) for number in hello.jobs if number not in client.jobs]
    resupply.ask(books, client, hello)
    return client


def give_up_on(books: Books, client: Client) -> None:
    books.tally["client given up"] += bool(client.jobs)
    for job in list(client.jobs.values()):
        ending.release(books, job)
    del books.clients[client.name]
