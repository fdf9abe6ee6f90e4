"""A filter goes ahead of sorts and repartitions, so that they move fewer records."""

from adryad.query.operations import layout, positional
from adryad.query.operations.recordwise import steps
from adryad.query.plan import Node, Scope

_MOVERS = (layout.sort, layout.hash_partition, layout.range_partition, positional.repartition)


def rewrite(current: Node, scope: Scope) -> Node:
    # An expensive filter may be the very reason for the repartition.
    if (
        current.operation is not steps
        or scope.expensive
        or {step.kind for step in current["run"]} != {"filter"}
    ):
        return current
    mover = scope.sole_input(current, *_MOVERS)
    return mover.on(rewrite(current.on(*mover.inputs), scope)) if mover else current
