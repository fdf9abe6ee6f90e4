"""Each partition is aggregated before the shuffle, with all of the aggregators in one pass."""

from adryad.query.operations.keyed import aggregate
from adryad.query.plan import Node, Scope


def rewrite(current: Node, scope: Scope) -> Node:
    return current.but(eager=True) if current.operation is aggregate else current
