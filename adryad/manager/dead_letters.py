"""Tracking dead-letter files, from when a vertex writes them until the script has collected them.

Until then each is a product like any other: a drain hands it over, and if it is lost its vertex runs again.
"""

from adryad.manager.model.entries import Delivered
from adryad.manager.model.job import Job
from adryad.manager.model.pool import Machine
from adryad.manager.model.state import State
from adryad.manager.model.tasks import Gang, Product, Vertex
from adryad.wire.messages import Collect, DeadLetters, files_of


def record(state: State, vertex: Vertex, letters: list[DeadLetters]) -> None:
    """For a win, whose files take the place of those of the vertex's last."""
    job, losses = vertex.gang.job, 0
    for part in files_of(vertex.won.dead_letters) if vertex.won else ():
        if earlier := job.uncollected.get(part.address):
            losses = max(losses, earlier.losses)
            forget(state, job, part.address)
    enter(state, vertex, letters, losses)


def enter(state: State, vertex: Vertex, letters: list[DeadLetters], losses: int = 0) -> None:
    job = vertex.gang.job
    for part in files_of(letters):
        if not job.released and part.address not in state.products:
            product = Product(vertex, [job.quarantine], (0, 0, 0), part=part, losses=losses)
            job.uncollected[part.address] = state.products[part.address] = product


def hand_over(state: State, job: Job, letters: list[DeadLetters], holder: Machine) -> None:
    for part in files_of(letters):
        if not (product := job.uncollected.get(part.address)):
            state.discard(holder, [part.address])
        elif holder not in product.holders:
            state.hold(product, holder)
            state.tell(job, Collect(job.number, product.located()))


def remind(state: State, job: Job) -> None:
    for product in job.uncollected.values():
        if product.holders:
            state.tell(job, Collect(job.number, product.located()))


def collected(state: State, job: Job, address: str) -> None:
    if product := job.uncollected.get(address):
        state.entries.append(Delivered(job.number, address))
        # Its vertex need not run again after all, or the job was waiting only for this.
        if not product.holders or not (job.unfinished or len(job.uncollected) > 1):
            state.to_replan[job] = None
        forget(state, job, address)


def to_make_again(state: State, job: Job) -> list[Gang]:
    gangs = []
    for address, product in list(job.uncollected.items()):
        if not product.holders:
            won = product.vertex.won
            if job.is_live and not job.is_cut_off and won and product.part in files_of(won.dead_letters):
                gangs.append(product.vertex.gang)
            else:
                forget(state, job, address)
    return gangs


def forget(state: State, job: Job, *addresses: str) -> None:
    for address in addresses:
        if product := job.uncollected.pop(address, None):
            state.drop(product)
            del state.products[address]
