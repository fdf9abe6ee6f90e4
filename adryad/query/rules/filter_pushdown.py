"""A filter that is an expression moves below joins, and tells the reader what it need not read.

Where it might raise for a record that it would never have met, it stays, and a copy goes that lets such
records pass.
"""

from adryad.expressions import kinds, terms
from adryad.expressions.terms import Term, TooLarge
from adryad.query.operations import files, joins, layout
from adryad.query.operations.recordwise import Step, steps
from adryad.query.plan import Node, Scope, node
from adryad.query.record_kinds import Kinds

FURTHEST = 32  # How many nodes back it looks.
_SIDES = {"inner": (0, 1), "left": (0,), "group": (0,), "right": (1,)}


def rewrite(current: Node, scope: Scope) -> Node:
    step = _lone_step(current)
    if not step or not step.term or step.kind != "filter" or step.has_moved:
        return current
    (source,), staying, known = current.inputs, [], Kinds()
    for condition in step.term.conditions:
        found = _below(source, terms.unless_it_fails(condition), scope, FURTHEST)
        if found and found[1] and kinds.cannot_fail(condition, known.of(current.inputs[0])):
            found = _below(source, condition, scope, FURTHEST) or found
        else:
            staying.append(condition)
        source = found[0] if found else source
    return _filtered(source, *staying) if staying else source


def _lone_step(current: Node) -> Step | None:
    is_lone = current.operation is steps and len(current["run"]) == 1 and "limit" not in current.arguments
    return current["run"][0] if is_lone else None


def _filtered(source: Node, *conditions: Term) -> Node:
    term = terms.joined("&", conditions) if conditions[1:] else conditions[0]
    return node(steps, source, run=(Step("filter", term, only_drops=True, has_moved=True),))


def _below(current: Node, condition: Term, scope: Scope, reach: int) -> tuple[Node, bool] | None:
    """A plan that drops some of what fails the condition, and whether it drops all. None if none gains."""
    if current in scope.shared or not reach:
        return None
    if current.operation is files.read:
        if current["with_path"] or current["bin"]:
            return None
        return current.but(conditions=(*current.arguments.get("conditions", ()), condition)), False
    if current.operation is joins.join:
        return _below_join(current, condition, scope, reach - 1)
    step = _lone_step(current)
    if step and step.term and step.kind == "map":
        try:
            condition = condition.after(step.term)
        except TooLarge:
            return None
    elif not (step and step.term and step.kind == "filter") and current.operation is not layout.sort:
        return None
    found = _below(current.inputs[0], condition, scope, reach - 1)
    return found and (current.on(found[0]), found[1])


def _below_join(join: Node, condition: Term, scope: Scope, reach: int) -> tuple[Node, bool] | None:
    side = 0
    if join["how"] not in ("semi", "anti"):
        used = {path[:1] for path in condition.paths()}
        if not (sides := [each for each in _SIDES.get(join["how"], ()) if used == {(each,)}]):
            return None
        side, condition = sides[0], condition.after(Term("tuple", (terms.RECORD, terms.RECORD)))
    inputs = list(join.inputs)
    plan, is_done = _below(inputs[side], condition, scope, reach) or (inputs[side], False)
    inputs[side] = plan if is_done else _filtered(plan, condition)
    return join.on(*inputs), True
