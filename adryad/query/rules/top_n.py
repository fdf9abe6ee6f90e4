"""A sort and then a limit keep only the best few of each partition, and shuffle nothing."""

from adryad.query.operations.layout import best, sort
from adryad.query.operations.positional import limit
from adryad.query.plan import Node, Scope, node


def rewrite(current: Node, scope: Scope) -> Node:
    ordered = scope.sole_input(current, sort) if current.operation is limit else None
    if ordered is None:
        return current
    return current.on(node(best, *ordered.inputs, order=ordered["order"], count=current["count"]))
