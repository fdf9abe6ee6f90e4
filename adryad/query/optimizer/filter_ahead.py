"""Filter reordering: any filter goes ahead of sorts and repartitions, so that those move fewer records."""

from adryad.query.logical.applying import ApplyPartitions
from adryad.query.logical.plan import Node
from adryad.query.logical.recordwise import Steps
from adryad.query.optimizer.scope import Scope


def rewrite(current: Node, scope: Scope) -> Node:
    if not isinstance(current, Steps) or not all(step.only_drops for step in current.run):
        return current
    mover = scope.sole_input(current)
    if not (mover and mover.shuffles and mover.may_be_reordered and current.may_be_reordered):
        return current
    # An even spread may be the very point: for an expensive filter, or to line up with another input.
    if mover.shuffles == "evenly" and (scope.expensive or ApplyPartitions in scope.classes):
        return current
    return mover.on(rewrite(current.on(*mover.inputs), scope))
