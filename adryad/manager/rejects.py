"""Files of quarantined records, from when a vertex writes them until the script has collected them.

Until then each is a product like any other: a drain hands it over, and if it is lost its vertex runs again.
"""

from adryad.manager.books import Books
from adryad.manager.facts import Delivered
from adryad.manager.job import Job
from adryad.manager.pool import Machine
from adryad.manager.state import Gang, Product, Vertex
from adryad.wire.messages import Collect, Rejects, files_of


def record(books: Books, vertex: Vertex, piles: list[Rejects]) -> None:
    """For a win, whose files take the place of those of the vertex's last."""
    job, losses = vertex.gang.job, 0
    for part in files_of(vertex.won.rejects) if vertex.won else ():
        if earlier := job.uncollected.get(part.address):
            losses = max(losses, earlier.losses)
            forget(books, job, part.address)
    enter(books, vertex, piles, losses)


def enter(books: Books, vertex: Vertex, piles: list[Rejects], losses: int = 0) -> None:
    job = vertex.gang.job
    for part in files_of(piles):
        if not job.released and part.address not in books.products:
            product = Product(vertex, [job.quarantine], (0, 0, 0), part=part, losses=losses)
            job.uncollected[part.address] = books.products[part.address] = product


def hand_over(books: Books, job: Job, piles: list[Rejects], holder: Machine) -> None:
    for part in files_of(piles):
        if not (product := job.uncollected.get(part.address)):
            books.discard(holder, [part.address])
        elif holder not in product.holders:
            books.hold(product, holder)
            books.tell(job, Collect(job.number, product.located()))


def remind(books: Books, job: Job) -> None:
    for product in job.uncollected.values():
        if product.holders:
            books.tell(job, Collect(job.number, product.located()))


def collected(books: Books, job: Job, address: str) -> None:
    if product := job.uncollected.get(address):
        books.facts.append(Delivered(job.number, address))
        # Its vertex need not run again after all, or the job was waiting only for this.
        if not product.holders or not (job.unfinished or len(job.uncollected) > 1):
            books.unsettled[job] = None
        forget(books, job, address)


def to_make_again(books: Books, job: Job) -> list[Gang]:
    gangs = []
    for address, product in list(job.uncollected.items()):
        if not product.holders:
            won = product.vertex.won
            if job.is_live and not job.is_cut_off and won and product.part in files_of(won.rejects):
                gangs.append(product.vertex.gang)
            else:
                forget(books, job, address)
    return gangs


def forget(books: Books, job: Job, *addresses: str) -> None:
    for address in addresses:
        if product := job.uncollected.pop(address, None):
            books.drop(product)
            del books.products[address]
