"""Flattening `concat`: a chain of them becomes one, or each link would list all the partitions before it."""

from collections import Counter
from collections.abc import Sequence

from adryad.query.dag import walk
from adryad.query.logical.concat import Concat
from adryad.query.logical.plan import Node


def rewrite_all(roots: Sequence[Node]) -> Sequence[Node]:
    nodes = list(walk(roots))
    readers = Counter([*roots, *(source for each in nodes for source in each.inputs)])
    inner = {
        source
        for each in nodes
        if isinstance(each, Concat)
        for source in each.inputs
        if isinstance(source, Concat) and readers[source] == 1
    }
    if not inner:
        return roots
    rewritten: dict[Node, Node] = {}
    for current in nodes:
        if current not in inner:
            inputs, pending = [], list(reversed(current.inputs))
            while pending:
                if (source := pending.pop()) in inner:
                    pending += reversed(source.inputs)
                else:
                    inputs.append(rewritten[source])
            rewritten[current] = current.on(*inputs)
    return [rewritten[root] for root in roots]
