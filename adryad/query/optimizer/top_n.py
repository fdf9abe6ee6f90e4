"""Top-N: a sort and then a limit keep only the best few of each partition, and shuffle nothing."""

from adryad.query.logical.layout import Sort, TopN
from adryad.query.logical.plan import Node
from adryad.query.logical.positional import Limit
from adryad.query.optimizer.scope import Scope


def rewrite(current: Node, scope: Scope) -> Node:
    if isinstance(current, Limit) and isinstance(ordered := scope.sole_input(current), Sort):
        return current.on(TopN(ordered.order, current.count).on(*ordered.inputs))
    return current
