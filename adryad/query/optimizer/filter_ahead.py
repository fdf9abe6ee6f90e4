"""A filter goes ahead of sorts and repartitions, so that they move fewer records."""

from adryad.query.logical import layout, positional, stateful
from adryad.query.logical.plan import Node, Scope
from adryad.query.logical.recordwise import apply_partitions, steps

_BY_KEY = (layout.sort, layout.hash_partition)
_EVENING = (layout.range_partition, positional.repartition)


def rewrite(current: Node, scope: Scope) -> Node:
    if current.operation is not steps or not all(step.only_drops for step in current["run"]):
        return current
    if not stateful.may_be_passed(current):
        return current
    # An even spread may be the very point: for an expensive filter, or to line up with another input.
    spread_matters = scope.expensive or apply_partitions in scope.operations
    mover = scope.sole_input(current, *_BY_KEY, *() if spread_matters else _EVENING)
    return (
        mover.on(rewrite(current.on(*mover.inputs), scope))
        if mover and stateful.may_be_passed(mover)
        else current
    )
