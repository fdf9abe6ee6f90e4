"""Skew handling: a bucket that one key overfills is cut by its sources, where that is safe.

That holds for the side of a join whose other side each piece reads whole, and for a sort's run of equal keys.
"""

from bisect import bisect_left
from itertools import accumulate, pairwise

from adryad.manager.model.tasks import Bundle, Vertex
from adryad.wire.messages import Share

HOT = 1.5  # Times what a vertex should read.


def pieces(vertex: Vertex, whole: Share, target: int) -> list[Share]:
    division = vertex.task.division
    assert division
    weights = [_weight(bundle, place, whole) for bundle, place in vertex.inputs]
    sides = [side for side in division.sides if may_cut(vertex, side, whole)]
    side = max(sides, key=weights.__getitem__, default=None)
    if side is None:
        return [whole]
    # Each piece reads the other inputs again.
    room = max(target, 2 * (sum(weights) - weights[side]))
    if weights[side] < HOT * room:
        return [whole]
    bundle, place = vertex.inputs[side]
    ports = bundle.ports_read(place, whole)
    below = [0, *accumulate(product.load(ports) for product in bundle.products)]
    count = -(-weights[side] // room)
    inner = {_nearest(below, below[-1] * piece // count) for piece in range(1, count)}
    cuts = sorted(inner | {0, len(bundle.products)})
    spans = [(first, last) for first, last in pairwise(cuts)]
    return [
        Share(whole.low, whole.high, side=side, first=first, last=last, piece=piece)
        for piece, (first, last) in enumerate(spans)
    ]


def may_cut(vertex: Vertex, side: int, share: Share) -> bool:
    """This is asked again as each piece starts: a sort's ranges may have been chosen again since."""
    bundle, place = vertex.inputs[side]
    if not vertex.task.division or not vertex.task.division.sorts:
        return True
    ports = bundle.ports_read(place, share)
    return len(ports) == 1 and all(each.part and ports[0] in each.part.uniform for each in bundle.products)


def _weight(bundle: Bundle, place: int, share: Share) -> int:
    if bundle.link.fit:
        ports = bundle.ports_read(place, share)
        return sum(bundle.loads()[ports.start : ports.stop])
    return 0 if bundle.link.kind == "broadcast" else bundle.weight


def _nearest(ascending: list[int], value: int) -> int:
    place = bisect_left(ascending, value)
    return place - 1 if place and value - ascending[place - 1] < ascending[place] - value else place
