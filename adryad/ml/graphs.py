"""Algorithms on a dataset of (source, target) edges."""

from collections.abc import Iterable, Iterator
from operator import add
from typing import Any, TypeVar

import adryad as ad

N = TypeVar("N")


def pagerank(
    edges: ad.Dataset[tuple[N, N]], alpha: float = 0.85, *, max_iter: int = 100, tol: float = 1e-6
) -> ad.Dataset[tuple[N, float]]:
    """(node, rank), where the ranks add up to 1. A repeated edge counts once.

    A node with no links shares its rank among all. It ends once a round moves less than `tol` of the total,
    and fails if `max_iter` rounds do not get there. Each node's targets must fit in memory.

    >>> round(ml.pagerank(ad.from_iterable([("a", "b"), ("b", "a")])).max(1), 3)
    0.5
    """
    if not 0 <= alpha < 1:
        raise ad.UsageError(f"`alpha` must be at least 0 and below 1, not {alpha!r}")
    ends = edges.flat_map(lambda edge: ((edge[0], (edge[1],)), (edge[1], ())))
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
        return bool(before.join(after, 0).sum(lambda match: abs(match[0][1] - match[1][1])) < tol)

    # Ranks of nothing become even ones in the first round.
    return ad.iterate(links.map_values(lambda _: 0.0), step, rounds=max_iter + 1, until=has_settled)


def connected_components(edges: ad.Dataset[Any]) -> ad.Dataset[tuple[Any, Any]]:
    """(node, the least node that it is connected to), whichever way the edges point.

    It uses the large-star and small-star steps of Kiveris and others (2014), so a long chain takes few
    rounds. Nothing needs to fit in memory. Give a lone node as an edge to itself.

    >>> ml.connected_components(ad.from_iterable([(3, 2), (2, 1), (4, 4)])).sort().collect()
    [(1, 1), (2, 1), (3, 1), (4, 4)]
    """

    def step(pairs: ad.Dataset[Any]) -> ad.Dataset[Any]:
        both_ways = pairs.flat_map(lambda pair: (pair, pair[::-1]))
        downward = both_ways.group_by(0, value=1).flat_map_groups(_large_star)
        return downward.group_by(0, value=1).flat_map_groups(_small_star).distinct()

    def is_unchanged(before: ad.Dataset[Any], after: ad.Dataset[Any]) -> bool:
        return not before.concat(after).count_by().any(lambda counted: counted[1] == 1)

    return ad.iterate(
        edges.map(lambda edge: (max(edge[:2]), min(edge[:2]))).distinct(), step, until=is_unchanged
    )


def _large_star(node: Any, neighbours: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    least = min(node, min(neighbours))
    yield from ((each, least) for each in neighbours if each > node)
    if least == node:
        yield node, node


def _small_star(node: Any, lesser: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    yield node, (least := min(lesser))
    yield from ((each, least) for each in lesser if each != least)
