"""Record-wise steps in a row become one loop."""

from adryad.query.operations.recordwise import steps
from adryad.query.plan import Node, Scope
from adryad.query.stateful import stateful_in
from adryad.vertex.operators.steps import MOST_STEPS


def rewrite(current: Node, scope: Scope) -> Node:
    before = scope.sole_input(current, steps) if current.operation is steps else None
    if (
        before
        and "limit" not in before.arguments
        and not (stateful_in(before) or stateful_in(current))
        and len(run := before["run"] + current["run"]) <= MOST_STEPS
    ):
        return current.on(*before.inputs).but(run=run)
    return current
