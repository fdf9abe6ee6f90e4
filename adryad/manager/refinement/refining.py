"""Applying run-time refinements: asks the policies, journals their rewrites, and queues new vertices."""

from adryad.manager.model.entries import Divided, Merged
from adryad.manager.model.state import State
from adryad.manager.model.tasks import Bundle, Gang, Product, Vertex
from adryad.manager.refinement import rewrites, sizing, tails, trees
from adryad.wire.messages import Share


def before_start(state: State, gang: Gang) -> list[Gang]:
    """Divide a vertex that is about to start, if that pays. Returns the new gangs, which are ready."""
    vertex = gang.members[0]
    division = vertex.task.division
    if not division or division.by_item or vertex.share or gang.won_on is not None or gang.sized:
        return []
    gang.sized = True
    shares = sizing.shares(vertex, max(1, state.pool.workers))
    why = "added for a hot key" if any(each.piece for each in shares) else "added for the size of the input"
    return _divide(state, vertex, shares, why) if len(shares) > 1 else []


def after_stopping_short(state: State, vertex: Vertex, reached: int) -> list[Gang]:
    if vertex.gang.waiting_for:  # It was adopted ahead of the client's window, for which the rest must wait.
        state.to_replan[vertex.gang.job] = None
    free = 1 + sum(machine.free for machine in state.pool.idle)
    return _divide(state, vertex, tails.shares(vertex, reached, free), "added for costly records")


def _divide(state: State, vertex: Vertex, shares: list[Share], why: str) -> list[Gang]:
    job = vertex.gang.job
    state.entries.append(Divided(job.number, vertex.number, shares, why))
    state.tally[why] += 1
    state.to_replan |= dict.fromkeys(job.needed_by)
    if any(bundle.cut_at for bundle, _ in vertex.outputs):  # The new products may come before the cut.
        state.to_replan[job] = None
    return [_count_in(gang) for gang in rewrites.divide(job, vertex, shares, why)]


def after_writing(state: State, bundle: Bundle, product: Product) -> list[Gang]:
    added = []
    for members, level in trees.groups(bundle, product, state.pool) if bundle.unread else ():
        job = bundle.job
        state.entries.append(
            Merged(job.number, bundle.number, [each.vertex.number for each in members], level)
        )
        state.tally[f"merged within a {trees.LEVELS[level]}"] += 1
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
