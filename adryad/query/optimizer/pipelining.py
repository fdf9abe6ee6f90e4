"""Record-wise steps in a row become one loop."""

from adryad.operators.interpreted.steps import MOST_STEPS
from adryad.query.logical.plan import Node, Scope
from adryad.query.logical.recordwise import steps
from adryad.query.logical.stateful import stateful_in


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
