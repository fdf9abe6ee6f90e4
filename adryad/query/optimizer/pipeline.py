"""From plans as they were written to the physical plans that run."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from adryad.query.logical import databases, stateful
from adryad.query.logical.files import read
from adryad.query.logical.joins import join
from adryad.query.logical.plan import Node, Scope, fold, walk
from adryad.query.logical.recordwise import calls, hint
from adryad.query.optimizer import (
    batch_types,
    columnar,
    database_pushdown,
    division,
    eager_aggregation,
    early_distinct,
    early_limit,
    filter_ahead,
    filter_pushdown,
    flat_concat,
    pipelining,
    top_n,
    tracing,
    unused_columns,
)
from adryad.query.physical.plan import Physical
from adryad.query.physical.planner import Planner
from adryad.settings import Settings

Rule = Callable[[Node, Scope], Node]

REWRITES: tuple[Rule, ...] = tuple(
    rule.rewrite for rule in (filter_ahead, top_n, early_limit, eager_aggregation, early_distinct, pipelining)
)


def _is_expensive(roots: Sequence[Node]) -> bool:
    return any(each.operation is hint and each["expensive"] for each in walk(roots))


def seen_through(roots: Sequence[Node], settings: Settings) -> Sequence[Node]:
    """After the rules that must reach a join's sides even if those then run in jobs of their own."""
    roots = flat_concat.rewrite_all(stateful.rewrite_all(roots))
    if any(map(batch_types.applies_to, walk(roots))):
        roots = _rewrite(roots, batch_types.rewrite, Scope(roots, False))
    if not settings.optimize:
        return roots
    roots = _rewrite(roots, filter_pushdown.rewrite, scope := Scope(roots, False))
    if databases.read in scope.operations:
        roots = _rewrite(roots, database_pushdown.rewrite, Scope(roots, False))
    return unused_columns.rewrite_all(roots) if scope.operations & {read, databases.read} else roots


def optimize(
    roots: Sequence[Node], settings: Settings, *, kept: bool = False, held: bool = False
) -> list[Physical]:
    """With `kept`, the partitions of the result matter, and not just its records.

    With `held`, only later jobs will read it.
    """
    roots, expensive = seen_through(roots, settings), _is_expensive(roots)
    policies = [each["policy"] for each in walk(roots) if each.operation is calls]
    waits = any(each.overlaps_calls for each in policies)
    for rule in REWRITES if settings.optimize else ():
        roots = _rewrite(roots, rule, Scope(roots, expensive))
    roots = _rewrite(roots, tracing.rewrite, Scope(roots, expensive)) if policies else roots
    rigid: set[Node] = set()
    while True:
        plans = _plan(roots, Planner(settings, expensive, rigid, waits=waits))
        if not (found := division.rigid_origins(plans, kept=kept)):
            break
        rigid |= found
    if not columnar.applies(plans, settings):
        return plans
    from adryad.query.physical.sql.provider import provide

    return provide(plans, held=held)


def first_to_measure(roots: Sequence[Node], settings: Settings) -> Node | None:
    """A join's side whose real size would materialize the join's method."""
    if not settings.optimize or not any(each.operation is join for each in walk(roots)):
        return None
    _plan(roots, planner := Planner(settings, _is_expensive(roots)))
    return next(iter(planner.to_measure), None)


def _plan(roots: Sequence[Node], planner: Planner) -> list[Physical]:
    def visit(current: Node, inputs: list[Physical]) -> Physical:
        planner.at = current
        planned = stateful.planned(current, inputs, partial(current.operation, planner, **current.arguments))
        planner.note(planned)
        return planned

    return fold(roots, visit)


def _rewrite(roots: Sequence[Node], rule: Rule, scope: Scope) -> list[Node]:
    readers = Counter([*roots, *(source for each in walk(roots) for source in each.inputs)])

    def visit(current: Node, inputs: list[Node]) -> Node:
        rewritten = rule(current.on(*inputs), scope)
        if readers[current] > 1:
            scope.shared.add(rewritten)
        return rewritten

    return fold(roots, visit)
