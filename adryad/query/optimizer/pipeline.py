"""The optimizer's entry point: it runs the rewrite rules in order, and then plans each node."""

from collections.abc import Sequence

from adryad.query.dag import fold, walk
from adryad.query.logical import databases, stateful
from adryad.query.logical.files import ReadFiles
from adryad.query.logical.hints import Hint
from adryad.query.logical.joins import Join
from adryad.query.logical.plan import Node
from adryad.query.logical.recordwise import Calls
from adryad.query.optimizer import (
    batch_types,
    database_pushdown,
    eager_aggregation,
    filter_ahead,
    filter_pushdown,
    flat_concat,
    limit_pushdown,
    pipelining,
    projection_pushdown,
    provenance,
    top_n,
)
from adryad.query.optimizer.scope import Rule, apply_rule
from adryad.query.physical.lowering import Lowered, lower
from adryad.query.physical.plan import Physical
from adryad.query.physical.planner import Planner
from adryad.query.physical.sql import threshold
from adryad.settings import Settings

REWRITES: tuple[Rule, ...] = tuple(
    rule.rewrite for rule in (filter_ahead, top_n, limit_pushdown, eager_aggregation, pipelining)
)


def _is_expensive(roots: Sequence[Node]) -> bool:
    return any(isinstance(each, Hint) and each.expensive for each in walk(roots))


def push_down(roots: Sequence[Node], settings: Settings) -> Sequence[Node]:
    """The plans after pushdown, which must reach a join's sides even if those run in jobs of their own."""
    roots = flat_concat.rewrite_all(stateful.rewrite_all(roots))
    if any(map(batch_types.applies_to, walk(roots))):
        roots = apply_rule(batch_types.rewrite, roots)
    if not settings.optimize:
        return roots
    roots = apply_rule(filter_pushdown.rewrite, roots)
    classes = set(map(type, walk(roots)))
    if databases.ReadSql in classes:
        roots = apply_rule(database_pushdown.rewrite, roots)
    return projection_pushdown.rewrite_all(roots) if classes & {ReadFiles, databases.ReadSql} else roots


def optimize(roots: Sequence[Node], settings: Settings, *, kept: bool = False, held: bool = False) -> Lowered:
    """The physical plans and their graph. With `kept`, the partitions of the result matter too.

    With `held`, only later jobs will read it.
    """
    roots, expensive = push_down(roots, settings), _is_expensive(roots)
    policies = [each.policy for each in walk(roots) if isinstance(each, Calls)]
    waits = any(each.overlaps_calls for each in policies)
    for rule in REWRITES if settings.optimize else ():
        roots = apply_rule(rule, roots, expensive)
    roots = apply_rule(provenance.rewrite, roots, expensive) if policies else roots
    rigid: set[Node] = set()
    while True:
        plans = _plan(roots, Planner(settings, expensive, rigid, waits=waits))
        if threshold.applies(plans, settings):
            from adryad.query.physical.sql.provider import provide

            plans = provide(plans, held=held)
        lowered = lower(plans)
        if not (found := lowered.rigid_origins(kept=kept)):
            return lowered
        rigid |= found  # They are planned again, with all the partitions that they may need.


def first_to_measure(roots: Sequence[Node], settings: Settings) -> Node | None:
    """A join's side whose real size would decide the join's method."""
    if not settings.optimize or not any(isinstance(each, Join) for each in walk(roots)):
        return None
    _plan(roots, planner := Planner(settings, _is_expensive(roots)))
    return next(iter(planner.to_measure), None)


def _plan(roots: Sequence[Node], planner: Planner) -> list[Physical]:
    def visit(current: Node, inputs: list[Physical]) -> Physical:
        planner.at = current
        planned = stateful.planned(current, inputs, planner)
        planner.note(planned)
        return planned

    return fold(roots, visit)
