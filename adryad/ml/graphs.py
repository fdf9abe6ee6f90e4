"""PageRank and connected components, on a dataset of (source, target) edges."""

from collections.abc import Iterable, Iterator
from operator import add
from typing import Any

import adryad as ad
from adryad.ml.batches import at_least_one


def pagerank[N](
    edges: ad.Dataset[tuple[N, N]], alpha: float = 0.85, *, max_iter: int = 1000, tol: float = 1e-6
) -> ad.Dataset[tuple[N, float]]:
    """(node, rank), where the ranks add up to 1. A repeated edge counts once.

    A node with no links shares its rank among all. It ends once a round moves less than `tol` of the total,
    and fails if `max_iter` rounds do not get there. Each node's targets must fit in memory. The first
    action computes the ranks, and later ones read them from scratch.

    >>> from adryad import ml
    >>> round(ml.pagerank(ad.from_iterable([("a", "b"), ("b", "a")])).max(1), 3)
    0.5
    """
    if not 0 <= alpha < 1:
        raise ad.UsageError(f"`alpha` must be at least 0 and below 1, not {alpha!r}")
    if not tol > 0:
        raise ad.UsageError(f"`tol` must be above 0, not {tol!r}")
    rounds_left = at_least_one(max_iter, "max_iter")
    ends = _checked(edges).flat_map(lambda edge: ((edge[0], (edge[1],)), (edge[1], ())))
    links = (
        ends.group_by(0, value=1)
        .map_groups(lambda found: [*{end: 0 for each in found for end in each}])
        .persist()
    )

    def shares(match: Any) -> list[tuple[Any, float]]:
        (node, targets), (_, rank) = match
        share = alpha * rank / len(targets) if targets else 0
        return [(node, 0.0), *[(target, share) for target in targets]]

    def step(ranks: ad.Dataset[Any]) -> ad.Dataset[Any]:
        passed_on = links.join(ranks, 0).flat_map(shares).group_by(0, value=1).reduce(add).persist()
        totals = passed_on.aggregate(rank=ad.Sum(1), nodes=ad.Count())
        return passed_on.map_values(((1 - totals["rank"]) / max(totals["nodes"], 1)).__add__)

    def has_settled(before: ad.Dataset[Any], after: ad.Dataset[Any]) -> bool:
        nonlocal rounds_left
        moved = before.join(after, 0).sum(lambda match: abs(match[0][1] - match[1][1]))
        if (rounds_left := rounds_left - 1) < 0 and moved >= tol:
            raise ad.JobFailed(
                f"the ranks had not settled after {max_iter} rounds; raise `max_iter` or `tol`"
            )
        return bool(moved < tol)

    # Ranks of nothing become even ones in a round that does not count.
    return ad.iterate(links.map_values(lambda _: 0.0), step, until=has_settled).persist()


def connected_components(edges: ad.Dataset[Any]) -> ad.Dataset[tuple[Any, Any]]:
    """(node, the least node that it is connected to), whichever way the edges point.

    It uses the large-star and small-star steps of Kiveris and others (2014), so a long chain takes few
    rounds. Nothing needs to fit in memory. Give a lone node as an edge to itself. The first action
    computes the components, and later ones read them from scratch.

    >>> from adryad import ml
    >>> ml.connected_components(ad.from_iterable([(3, 2), (2, 1), (4, 4)])).sort().collect()
    [(1, 1), (2, 1), (3, 1), (4, 4)]
    """

    def step(pairs: ad.Dataset[Any]) -> ad.Dataset[Any]:
        both_ways = pairs.flat_map(lambda pair: (pair, pair[::-1]))
        downward = both_ways.group_by(0, value=1).flat_map_groups(_large_star)
        return downward.group_by(0, value=1).flat_map_groups(_small_star).distinct()

    def is_unchanged(before: ad.Dataset[Any], after: ad.Dataset[Any]) -> bool:
        return not before.concat(after).count_by().any(lambda counted: counted[1] == 1)

    downward = _checked(edges).map(lambda edge: (max(edge), min(edge))).distinct()
    return ad.iterate(downward, step, until=is_unchanged).persist()


def _checked(edges: ad.Dataset[Any]) -> ad.Dataset[tuple[Any, Any]]:
    if not isinstance(edges, ad.Dataset):
        raise ad.UsageError(
            f"edges must be a dataset, not {type(edges).__name__}; `ad.from_iterable` makes one"
        )
    return edges.map(_as_edge)


def _as_edge(record: Any) -> tuple[Any, Any]:
    ends = record.tolist() if hasattr(record, "tolist") else record
    if not isinstance(ends, (tuple, list)) or len(ends) != 2:
        raise ad.DataError(f"an edge must be (source, target), with no weight, not {record!r:.60}")
    if ends[0] != ends[0] or ends[1] != ends[1]:
        raise ad.DataError(f"the edge {record!r:.60} has NaN for an end; drop such edges first")
    return ends[0], ends[1]


def _large_star(node: Any, neighbours: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    least = min(node, min(neighbours))
    yield from ((each, least) for each in neighbours if each > node)
    if least == node:
        yield node, node


def _small_star(node: Any, lesser: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    yield node, (least := min(lesser))
    yield from ((each, least) for each in lesser if each != least)
