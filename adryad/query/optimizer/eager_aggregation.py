"""Each partition is aggregated before the shuffle, with all of the aggregators in one pass."""

from adryad.query.logical.keyed import aggregate
from adryad.query.logical.plan import Node, Scope


def rewrite(current: Node, scope: Scope) -> Node:
    return current.but(eager=True) if current.operation is aggregate else current
