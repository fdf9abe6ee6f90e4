"""Pipelining: record-wise steps in a row become one loop."""

from adryad.operators.interpreted.steps import MOST_STEPS
from adryad.query.logical.plan import Node
from adryad.query.logical.recordwise import Steps
from adryad.query.optimizer.scope import Scope


def rewrite(current: Node, scope: Scope) -> Node:
    if (
        isinstance(current, Steps)
        and isinstance(before := scope.sole_input(current), Steps)
        and before.limit is None
        and not (before.stateful_functions or current.stateful_functions)
        and len(run := before.run + current.run) <= MOST_STEPS
    ):
        return current.on(*before.inputs).but(run=run)
    return current
