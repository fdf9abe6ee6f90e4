"""Predicate pushdown: a filter that is an expression moves below joins, and tells the reader what to skip.

Where it might raise for a record that it would never have met, it stays, and a copy goes that lets such
records pass.
"""

from adryad.errors import UsageError
from adryad.expressions import terms
from adryad.expressions.inference import cannot_fail
from adryad.expressions.terms import Term, TooLarge
from adryad.query.logical import files, joins
from adryad.query.logical.plan import Node
from adryad.query.logical.record_types import RecordTypes
from adryad.query.logical.recordwise import Step, Steps
from adryad.query.optimizer.scope import Scope

FURTHEST = 32  # How many nodes back it looks.
MOST_FILES = 64  # To open, to be sure of a source's types.
_SIDES = {"inner": (0, 1), "left": (0,), "group": (0,), "right": (1,)}

Moved = tuple[Node, bool]  # A plan that drops some of what fails a condition, and whether it drops all.


def rewrite(current: Node, scope: Scope) -> Node:
    step = _lone_step(current)
    if not step or not step.term or step.kind != "filter" or step.has_moved:
        return current
    (source,), staying, mover = current.inputs, [], _Mover(scope)
    for condition in step.term.conditions:
        try:
            source, is_done = mover.below(source, condition, FURTHEST) or (source, False)
        except TooLarge:
            is_done = False
        staying += [] if is_done else [condition]
    return _filtered(source, *staying) if staying else source


def _lone_step(current: Node) -> Step | None:
    return current.lone_step if isinstance(current, Steps) else None


def _filtered(source: Node, *conditions: Term) -> Node:
    term = terms.joined("&", conditions) if conditions[1:] else conditions[0]
    return Steps((Step("filter", term, has_moved=True),)).on(source)


class _Mover:
    def __init__(self, scope: Scope) -> None:
        self._shared, self._dtypes = scope.shared, RecordTypes(MOST_FILES)

    def below(self, current: Node, condition: Term, reach: int) -> Moved | None:
        """None if nothing gains."""
        if current in self._shared or not reach or not current.may_be_reordered:
            return None
        if isinstance(current, files.ReadFiles):
            if current.with_path or current.dead_letter_queue:
                return None
            return current.but(conditions=(*current.conditions, condition)), False
        if isinstance(current, joins.Join | joins.Cross):
            return self._below_join(current, condition, reach - 1)
        step = _lone_step(current)
        if step and step.term and step.kind == "map":
            condition = condition.after(step.term)
        elif not (step and step.term and step.kind == "filter") and not current.lets_filters_pass:
            return None
        found = [self.below(each, condition, reach - 1) for each in current.inputs]
        inputs, done = zip(
            *[x or (y, False) for x, y in zip(found, current.inputs, strict=True)], strict=True
        )
        return (current.on(*inputs), all(done)) if any(found) else None

    def _below_join(self, join: joins.Join | joins.Cross, condition: Term, reach: int) -> Moved | None:
        side, how = 0, join.how if isinstance(join, joins.Join) else "inner"
        if how not in ("semi", "anti"):
            used = {path[:1] for path in condition.paths()}
            if not (sides := [each for each in _SIDES.get(how, ()) if used == {(each,)}]):
                return None
            side, condition = sides[0], condition.after(Term("tuple", (terms.RECORD, terms.RECORD)))
        inputs = list(join.inputs)
        plan, is_done = self.below(inputs[side], condition, reach) or (inputs[side], False)
        is_exact = is_done or self._cannot_fail(condition, inputs[side])
        inputs[side] = (
            plan if is_done else _filtered(plan, condition if is_exact else terms.unless_it_fails(condition))
        )
        return join.on(*inputs), is_exact

    def _cannot_fail(self, condition: Term, source: Node) -> bool:
        try:
            return cannot_fail(condition, self._dtypes.of(source))
        except UsageError:
            return False
