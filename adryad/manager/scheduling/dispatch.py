"""Dispatching a gang: the `Load` and `Start` messages for its daemons."""

from adryad.manager.model.job import Job
from adryad.manager.model.pool import Machine
from adryad.manager.model.state import State
from adryad.manager.model.tasks import Attempt, Gang, Try, Vertex
from adryad.manager.refinement import hot_keys, spreading
from adryad.manager.scheduling import seats
from adryad.wire.messages import WHOLE_ITEM, Inlet, Load, Outlet, Part, PipeOpened, Share, Start, listing_of

SPARE_ARCHIVES = 8  # That a daemon keeps beyond those in use, for scripts that are run again.


def start(state: State, gang: Gang, machines: list[Machine]) -> None:
    job = gang.job
    job.ready.remove(gang)
    gang.tries += (within := Try(gang, gang.basis(), state.now),)
    for vertex, machine in zip(gang.members, machines, strict=True):
        state.enter(attempt := Attempt(next(state.attempt_numbers), vertex, machine, within))
        if vertex.task.placing and vertex.task.placing.apart is not None:
            job.replicas_on[vertex] = machine
        order = order_for(vertex, attempt.number, machine, load(state, job, machine))
        order.basis = within.basis
        seats.take(gang, machine, order)
        state.order(machine, order)


def order_for(vertex: Vertex, attempt: int, machine: Machine | None, listings: dict[int, bytes]) -> Start:
    gang, job = vertex.gang, vertex.gang.job
    inlets = [_inlet(vertex, side, machine, listings) for side in range(len(vertex.inputs))]
    outlets = [
        Outlet(each.number, each.transport, each.link.ports, bool(product and each.weighs(product)))
        for each, product in vertex.outputs
    ]
    task = vertex.task
    order = Start(job.number, attempt, task.stage, task.argument, gang.failures, inlets, outlets)
    order.vertex, order.share = vertex.number, vertex.share
    if task.division and task.division.by_item:
        order.share = vertex.share or Share(0, WHOLE_ITEM, WHOLE_ITEM)
    elif task.division and task.division.by_key:
        order.buckets = max(bundle.link.buckets for bundle, _ in vertex.inputs)
    if gang.suspects is not None:
        order.suspects = list(gang.suspects.values())
    return order


def load(state: State, job: Job, machine: Machine) -> dict[int, bytes]:
    """See that the daemon has the job's code. Returns the listings that it has."""
    if machine not in job.loaded_on:
        job.loaded_on[machine] = {}
        message = Load(job.number, job.submit.code, modules := job.submit.modules)
        if modules:
            message.archive = b"" if modules in machine.modules else job.submit.archive
            in_use = {each.submit.modules for each in state.active if machine in each.loaded_on}
            others = [each for each in machine.modules if each != modules]
            kept = [each for each in others if each in in_use or each in others[-SPARE_ARCHIVES:]]
            machine.modules = message.keep_modules = [*kept, modules]
        state.order(machine, message)
    return job.loaded_on[machine]


def _inlet(vertex: Vertex, side: int, machine: Machine | None, sent: dict[int, bytes]) -> Inlet:
    (bundle, place), share = vertex.inputs[side], vertex.share
    link, ports = bundle.link, bundle.ports_read(place, share)
    if share and share.side == side:
        products = bundle.products[share.first : share.last]
        if not hot_keys.may_cut(vertex, side, share):
            products = [] if share.piece else bundle.products
        return Inlet(
            bundle.number, ports.start, listing_of([each.located() for each in products]), ports=len(ports)
        )
    if bundle.listing is None:
        pipes = [Part(bundle.transport, "")] * len(bundle.sources) if link.streams else []
        bundle.listing = listing_of(pipes or [product.located() for product in bundle.in_use()])
    inlet = Inlet(bundle.number, ports.start, bundle.listing, ports=len(ports))
    if bundle.feeds_merge:
        inlet.reading = "port by port"
    elif link.kind == "broadcast":
        inlet.reading = "spans" if link.spans else "broadcast"
        inlet.relay = spreading.relay_for(bundle, machine) if machine else ""
    if len(bundle.targets) > 1:
        inlet.shared = True
        if sent.get(bundle.number) is bundle.listing:
            inlet.listing = b""
        sent[bundle.number] = bundle.listing
    return inlet


def pass_on_pipe(state: State, writer: Attempt, opened: PipeOpened) -> None:
    bundle = writer.vertex.gang.job.bundles[opened.bundle]
    position = bundle.sources.index(writer.vertex)
    for reader in [writer.within.attempts[target] for target in bundle.targets]:
        place = "" if reader.machine is writer.machine else writer.machine.offer.place
        state.order(reader.machine, PipeOpened(reader.number, bundle.number, position, opened.address, place))
