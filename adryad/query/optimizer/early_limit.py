"""A limit stops each partition once it has enough, and calls off later ones once the first have.

Operations that go by position wait for their whole input, so the limit is also put ahead of them.
"""

from adryad.query.logical import positional, recordwise
from adryad.query.logical.plan import Node, Scope, node
from adryad.query.logical.positional import limit
from adryad.query.logical.recordwise import steps

FURTHEST = 32  # How many nodes back it looks.
_WAITING = (
    positional.skip,
    positional.sliding_window,
    positional.number,
    positional.repartition,
    positional.pair_up,
)
_RECORDWISE = (steps, recordwise.calls, recordwise.map_batches, recordwise.select, recordwise.concat)


def rewrite(current: Node, scope: Scope) -> Node:
    return _early(current, scope, FURTHEST) if current.operation is limit else current


def _early(current: Node, scope: Scope, reach: int) -> Node:
    source = _limited(current.inputs[0], current["count"], scope, reach)
    return current.on(node(steps, source, run=(), limit=current["count"])).but(early=True)


def _limited(current: Node, count: int, scope: Scope, reach: int) -> Node:
    """A plan with the same first `count` records."""
    operation = current.operation
    if current in scope.shared or not reach:
        return current
    if operation in _WAITING:
        needed = count + current.arguments.get("count", 0) + current.arguments.get("size", 1) - 1
        return current.on(
            *[_early(node(limit, each, count=needed), scope, reach - 1) for each in current.inputs]
        )
    one_for_one = operation is steps and all(step.kind in ("map", "map_values") for step in current["run"])
    if (
        operation is recordwise.calls
        and current["step"].kind in ("map", "map_values")
        and not current["policy"].bin
    ):
        # Its calls may cost money, so only the records that are wanted reach it.
        return current.on(_early(node(limit, current.inputs[0], count=count), scope, reach - 1))
    if one_for_one or operation in (recordwise.concat, recordwise.select):
        return current.on(*[_limited(each, count, scope, reach - 1) for each in current.inputs])
    return _sparing(current, count, scope, reach)


def _sparing(current: Node, count: int, scope: Scope, reach: int) -> Node:
    """Where it is not known how many records give that many, calls start few and grow."""
    if current in scope.shared or not reach or current.operation not in _RECORDWISE:
        return current
    spared = current.on(*[_sparing(each, count, scope, reach - 1) for each in current.inputs])
    return spared.but(demand=max(1, count)) if current.operation is recordwise.calls else spared
