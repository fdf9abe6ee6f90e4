"""Each partition drops its own duplicates before the shuffle."""

from adryad.query.logical.keyed import distinct
from adryad.query.logical.plan import Node, Scope


def rewrite(current: Node, scope: Scope) -> Node:
    return current.but(eager=True) if current.operation is distinct else current
