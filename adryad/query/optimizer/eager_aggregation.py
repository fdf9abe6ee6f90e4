"""Eager aggregation: each partition is combined, or drops its duplicates, before the shuffle."""

from adryad.query.logical.keyed import Aggregate, Distinct
from adryad.query.logical.plan import Node
from adryad.query.optimizer.scope import Scope


def rewrite(current: Node, scope: Scope) -> Node:
    return current.but(eager=True) if isinstance(current, Aggregate | Distinct) else current
