"""Dynamic work rebalancing: while workers idle, a slow vertex hands back the rest of its split."""

from collections.abc import Iterator
from itertools import pairwise

from msgspec.structs import replace

from adryad.manager.model.state import State
from adryad.manager.model.tasks import Attempt, Vertex
from adryad.wire.messages import WHOLE_ITEM, Share

LONG_SECONDS = 0.2
MOST_PIECES = 16


def to_shorten(state: State) -> Iterator[Attempt]:
    free = sum(machine.free for machine in state.pool.idle if not machine.slow)
    for attempt in state.attempts.values() if free else ():  # The oldest come first.
        vertex, division = attempt.vertex, attempt.vertex.task.division
        if state.now - attempt.within.began < LONG_SECONDS or not free:
            return
        if division and division.by_item and vertex.gang.won_on is None and not vertex.gang.job.ready.count:
            free -= 1
            if not attempt.shortened:
                attempt.shortened = True
                yield attempt


def shares(vertex: Vertex, reached: int, workers: int) -> list[Share]:
    """What it did, then the rest in pieces."""
    done = vertex.share or Share(0, WHOLE_ITEM, WHOLE_ITEM)
    count = min(MOST_PIECES, max(2, workers), done.stop - reached)
    cuts = [reached + (done.stop - reached) * piece // count for piece in range(count + 1)]
    return [replace(done, stop=reached), *(Share(low, high, high) for low, high in pairwise(cuts))]
