"""Projection pushdown: columns that nothing uses are not read, nor fields computed.

Each node says what it needs in `prune`. A function may use any part of its record.
"""

from collections import defaultdict
from collections.abc import Sequence

from adryad.expressions.terms import Path
from adryad.query.dag import fold, walk
from adryad.query.logical.field_paths import WHOLE
from adryad.query.logical.plan import Node


def rewrite_all(roots: Sequence[Node]) -> list[Node]:
    used: defaultdict[Node, set[Path]] = defaultdict(set, {root: {WHOLE} for root in roots})
    pruned: dict[Node, Node] = {}
    for current in reversed(list(walk(roots))):
        pruned[current], needs = current.prune(used[current])
        for source, paths in zip(current.inputs, needs, strict=True):
            used[source] |= paths
        for side, selector in current.selectors():
            used[current.inputs[side]].update(selector.term.paths() if selector.term else [WHOLE])
    return fold(roots, lambda current, inputs: pruned[current].on(*inputs))
