"""Limit pushdown: each partition stops once it has enough, and later ones are called off once the first have.

Operators that go by position wait for their whole input, so the limit is also put ahead of them.
"""

from adryad.query.logical.plan import Node
from adryad.query.logical.positional import Limit
from adryad.query.logical.recordwise import Calls, Steps
from adryad.query.optimizer.scope import Scope

FURTHEST = 32  # How many nodes back it looks.


def rewrite(current: Node, scope: Scope) -> Node:
    return _early(current, scope, FURTHEST) if isinstance(current, Limit) else current


def _early(current: Limit, scope: Scope, reach: int) -> Node:
    source = _limited(current.inputs[0], current.count, scope, reach)
    return current.on(Steps((), limit=current.count).on(source)).but(early=True)


def _limited(current: Node, count: int, scope: Scope, reach: int) -> Node:
    """A plan with the same first `count` records."""
    if current in scope.shared or not reach:
        return current
    if (needed := current.prefix_needed(count)) is not None:
        return current.on(*[_early(Limit(needed).on(each), scope, reach - 1) for each in current.inputs])
    if current.is_one_for_one:
        return current.on(*[_limited(each, count, scope, reach - 1) for each in current.inputs])
    return _sparing(current, count, scope, reach)


def _sparing(current: Node, count: int, scope: Scope, reach: int) -> Node:
    """Where it is not known how many records give that many, calls start few and grow."""
    if current in scope.shared or not reach or not current.is_recordwise:
        return current
    spared = current.on(*[_sparing(each, count, scope, reach - 1) for each in current.inputs])
    return spared.but(demand=max(1, count)) if isinstance(current, Calls) else spared
