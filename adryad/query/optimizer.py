"""From plans as they were written to the physical plans that run."""

from collections import Counter
from collections.abc import Callable, Sequence

from adryad.query.operations.recordwise import hint
from adryad.query.physical import Physical
from adryad.query.plan import Node, Scope, fold, walk
from adryad.query.planner import Planner
from adryad.query.rules import eager_aggregation, early_distinct, early_limit, filter_ahead, pipelining, top_n
from adryad.settings import Settings

Rule = Callable[[Node, Scope], Node]

REWRITES: tuple[Rule, ...] = tuple(
    rule.rewrite for rule in (filter_ahead, top_n, early_limit, eager_aggregation, early_distinct, pipelining)
)


def optimize(roots: Sequence[Node], settings: Settings) -> list[Physical]:
    expensive = any(each.operation is hint and each["expensive"] for each in walk(roots))
    for rule in REWRITES if settings.optimize else ():
        roots = _rewrite(roots, rule, Scope(roots, expensive))
    planner = Planner(settings, expensive)
    return fold(roots, lambda current, inputs: current.operation(planner, *inputs, **current.arguments))


def _rewrite(roots: Sequence[Node], rule: Rule, scope: Scope) -> list[Node]:
    readers = Counter([*roots, *(source for each in walk(roots) for source in each.inputs)])

    def visit(current: Node, inputs: list[Node]) -> Node:
        rewritten = rule(current.on(*inputs), scope)
        if readers[current] > 1:
            scope.shared.add(rewritten)
        return rewritten

    return fold(roots, visit)
