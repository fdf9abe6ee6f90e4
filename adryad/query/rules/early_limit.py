"""A limit stops each partition once it has enough, and calls off later ones once the first have."""

from adryad.query.operations.positional import limit
from adryad.query.operations.recordwise import steps
from adryad.query.plan import Node, Scope, node


def rewrite(current: Node, scope: Scope) -> Node:
    if current.operation is not limit:
        return current
    return current.on(node(steps, *current.inputs, run=(), limit=current["count"])).but(early=True)
