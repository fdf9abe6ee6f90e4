"""A sort and then a limit keep only the best few of each partition, and shuffle nothing."""

from adryad.query.logical.layout import best, sort
from adryad.query.logical.plan import Node, Scope, node
from adryad.query.logical.positional import limit


def rewrite(current: Node, scope: Scope) -> Node:
    ordered = scope.sole_input(current, sort) if current.operation is limit else None
    if ordered is None:
        return current
    return current.on(node(best, *ordered.inputs, order=ordered["order"], count=current["count"]))
