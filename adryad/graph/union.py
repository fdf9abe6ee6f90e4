"""The union of graphs that share vertices, with each edge once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter

from adryad.errors import GraphError
from adryad.graph.model import Bundle, Vertex


def distinct_edges(bundles: Iterable[Bundle]) -> list[Bundle]:
    """Keep each edge once, where it was first written."""
    kept: list[Bundle] = []
    leaving: defaultdict[Vertex, set[int]] = defaultdict(set)
    entering: defaultdict[Vertex, set[int]] = defaultdict(set)
    for bundle in bundles:
        overlaps = _touching(leaving, bundle.sources) & _touching(entering, bundle.targets)
        for number in overlaps:
            kept[number] = _agree(kept[number], bundle)
        for piece in _without(bundle, [kept[number] for number in overlaps]):
            for source in piece.sources:
                leaving[source].add(len(kept))
            for target in piece.targets:
                entering[target].add(len(kept))
            kept.append(piece)
    return kept


def _touching(index: defaultdict[Vertex, set[int]], vertices: Sequence[Vertex]) -> set[int]:
    return index[vertices[0]] if len(vertices) == 1 else set().union(*(index[each] for each in vertices))


def _agree(first: Bundle, second: Bundle) -> Bundle:
    if second.transport in (None, first.transport):
        return first
    if first.transport is None and _covers(second, first):
        return first._replace(transport=second.transport)
    raise GraphError(
        f"an edge from {_name(first.sources[0])} to {_name(first.targets[0])} is written twice, via "
        f"{first.transport or 'no transport'} and via {second.transport}. Give both the same transport"
    )


def _covers(outer: Bundle, inner: Bundle) -> bool:
    return set(inner.sources) <= set(outer.sources) and set(inner.targets) <= set(outer.targets)


def _without(bundle: Bundle, others: list[Bundle]) -> list[Bundle]:
    if not others:
        return [bundle]
    if any(_covers(other, bundle) for other in others):
        return []
    sets = [(set(other.sources), set(other.targets)) for other in others]
    rows = []
    for source in bundle.sources:
        taken = [targets for sources, targets in sets if source in sources]
        if left := tuple(each for each in bundle.targets if not any(each in targets for targets in taken)):
            rows.append(bundle._replace(sources=(source,), targets=left))
    return rows


def refuse_cycle(bundles: Sequence[Bundle]) -> None:
    order: TopologicalSorter[Vertex | int] = TopologicalSorter()
    for number, bundle in enumerate(bundles):
        order.add(number, *bundle.sources)
        for target in bundle.targets:
            order.add(target, number)
    try:
        order.prepare()
    except CycleError as error:
        names = [_name(node) for node in error.args[1][:-1] if not isinstance(node, int)]
        raise GraphError(
            f"this makes a cycle: {' -> '.join([*names, names[0]])}. A graph that is named twice is the "
            "same vertices; to run a program again, make a fresh copy with `f * 1` or `f.bind()`"
        ) from None


def _name(vertex: Vertex) -> str:
    stage, index = vertex
    return stage.program.name if stage.count == 1 else f"{stage.program.name} [{index}]"
