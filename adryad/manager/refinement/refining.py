"""Asks the policies at the right moments, journals what they decide, and counts the new vertices in."""

from adryad.manager.books import Books
from adryad.manager.facts import Divided, Merged
from adryad.manager.refinement import rewrites, sizing, tails, trees
from adryad.manager.state import Bundle, Gang, Product, Vertex
from adryad.wire.messages import Share


def before_start(books: Books, gang: Gang) -> list[Gang]:
    """Each of these returns the gangs that it has added, which are ready."""
    vertex = gang.members[0]
    division = vertex.task.division
    if not division or division.by_item or vertex.share or gang.won_on is not None or gang.sized:
        return []
    gang.sized = True
    shares = sizing.shares(vertex, max(1, books.pool.workers))
    why = "added for a hot key" if any(each.piece for each in shares) else "added for the size of the input"
    return _divide(books, vertex, shares, why) if len(shares) > 1 else []


def after_stopping_short(books: Books, vertex: Vertex, reached: int) -> list[Gang]:
    if vertex.gang.waiting_for:  # It was adopted ahead of the client's window, for which the rest must wait.
        books.unsettled[vertex.gang.job] = None
    free = 1 + sum(machine.free for machine in books.pool.idle)
    return _divide(books, vertex, tails.shares(vertex, reached, free), "added for costly records")


def _divide(books: Books, vertex: Vertex, shares: list[Share], why: str) -> list[Gang]:
    job = vertex.gang.job
    books.facts.append(Divided(job.number, vertex.number, shares, why))
    books.tally[why] += 1
    books.unsettled |= dict.fromkeys(job.needed_by)
    if any(bundle.cut_at for bundle, _ in vertex.outputs):  # The new products may come before the cut.
        books.unsettled[job] = None
    return [_count_in(gang) for gang in rewrites.divide(job, vertex, shares, why)]


def after_writing(books: Books, bundle: Bundle, product: Product) -> list[Gang]:
    added = []
    for members, level in trees.groups(bundle, product, books.pool) if bundle.unread else ():
        job = bundle.job
        books.facts.append(Merged(job.number, bundle.number, [each.vertex.number for each in members], level))
        books.tally[f"merged within a {trees.LEVELS[level]}"] += 1
        added.append(_count_in(rewrites.insert_merge(job, bundle, members, level)))
    return added


def _count_in(gang: Gang) -> Gang:
    gang.wanted = True
    gang.job.unfinished += 1
    for bundle in gang.stored_inputs():
        bundle.unread += 1
        gang.waiting_for += bundle.unwritten > 0
    for product in gang.products():
        product.bundles[0].unwritten += 1
    return gang
