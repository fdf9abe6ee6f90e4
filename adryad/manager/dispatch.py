"""Starting a gang: what its daemons must be told."""

from adryad.manager.books import Books
from adryad.manager.job import Job
from adryad.manager.pool import Machine
from adryad.manager.state import Attempt, Bundle, Gang, Try
from adryad.wire.messages import Inlet, Load, Outlet, Part, PipeOpened, Start, listing_of

SPARE_ARCHIVES = 8  # That a daemon keeps beyond those in use, for scripts that are run again.


def start(books: Books, gang: Gang, machines: list[Machine]) -> None:
    job = gang.job
    job.ready.remove(gang)
    gang.tries += (within := Try(gang, gang.basis(), books.now),)
    for vertex, machine in zip(gang.members, machines, strict=True):
        books.enter(attempt := Attempt(next(books.attempt_numbers), vertex, machine, within))
        if vertex.task.placing and vertex.task.placing.apart is not None:
            job.replicas_on[vertex] = machine
        listings = load(books, job, machine)
        inlets = [_inlet(bundle, place, listings) for bundle, place in vertex.inputs]
        outlets = [Outlet(each.number, each.transport, each.link.ports) for each, _ in vertex.outputs]
        task = vertex.task
        books.order(
            machine,
            Start(
                job.number,
                attempt.number,
                task.stage,
                task.argument,
                gang.failures,
                inlets,
                outlets,
                vertex.number,
                within.basis,
            ),
        )


def load(books: Books, job: Job, machine: Machine) -> dict[int, bytes]:
    """See that the daemon has the job's code. Returns the listings that it has."""
    if machine not in job.loaded_on:
        job.loaded_on[machine] = {}
        message = Load(job.number, job.submit.code, modules := job.submit.modules)
        if modules:
            message.archive = b"" if modules in machine.modules else job.submit.archive
            in_use = {each.submit.modules for each in books.active if machine in each.loaded_on}
            others = [each for each in machine.modules if each != modules]
            kept = [each for each in others if each in in_use or each in others[-SPARE_ARCHIVES:]]
            machine.modules = message.keep_modules = [*kept, modules]
        books.order(machine, message)
    return job.loaded_on[machine]


def _inlet(bundle: Bundle, place: int, sent: dict[int, bytes]) -> Inlet:
    link = bundle.link
    if bundle.listing is None:
        pipes = [Part(bundle.transport, "")] * len(bundle.sources) if link.streams else []
        bundle.listing = listing_of(pipes or [product.located() for product in bundle.in_use()])
    inlet = Inlet(bundle.number, 0 if link.kind == "broadcast" else place, bundle.listing)
    if link.kind == "broadcast":
        inlet.reading = "spans" if link.spans else "broadcast"
    if len(bundle.targets) > 1:
        inlet.shared = True
        if sent.get(bundle.number) is bundle.listing:
            inlet.listing = b""
        sent[bundle.number] = bundle.listing
    return inlet


def pass_on_pipe(books: Books, writer: Attempt, opened: PipeOpened) -> None:
    bundle = writer.vertex.gang.job.bundles[opened.bundle]
    position = bundle.sources.index(writer.vertex)
    for reader in [writer.within.attempts[target] for target in bundle.targets]:
        place = "" if reader.machine is writer.machine else writer.machine.offer.place
        books.order(reader.machine, PipeOpened(reader.number, bundle.number, position, opened.address, place))
