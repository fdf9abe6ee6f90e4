"""Database pushdown: the filters, aggregates and limits above a reader, where SQL gives Python's answer."""

from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from adryad.expressions import terms
from adryad.expressions.terms import Term, TooLarge
from adryad.query.logical.databases import ReadSql
from adryad.query.logical.keyed import Aggregate, AggregateAll
from adryad.query.logical.layout import Sort
from adryad.query.logical.plan import Node
from adryad.query.logical.positional import Limit
from adryad.query.logical.recordwise import Steps
from adryad.query.optimizer.scope import Scope
from adryad.udf.selectors import Selector

if TYPE_CHECKING:
    from adryad.storage.databases.selection import Selection

FURTHEST = 32  # How many nodes back it looks.
LARGEST_LIMIT = 2**63 - 1


def rewrite(current: Node, scope: Scope) -> Node:
    with suppress(TooLarge):
        match current:
            case Steps() if condition := _expression(current, "filter"):
                return _filter(current, condition, scope)
            case Aggregate():
                return _aggregate(current, current.key, scope)
            case AggregateAll():
                return _aggregate(current, None, scope)
            case Limit():
                return _limit(current, scope)
    return current


def _expression(current: Node, kind: str) -> Term | None:
    """That of its one step, if the step is of this kind."""
    step = current.lone_step if isinstance(current, Steps) else None
    return step.term if step and step.kind == kind else None


class _Chain(NamedTuple):
    """A reader, and the nodes between it and the one that is pushed down."""

    between: list[Node]  # The last of them reads the reader.
    reader: ReadSql

    def of_row(self, term: Term) -> Term:
        for each in self.between:
            term = term.after(mapping) if (mapping := _expression(each, "map")) else term
        return term

    def reading(self, selection: Selection) -> Node:
        plan: Node = self.reader.but(format=selection)
        for each in reversed(self.between):
            plan = each.on(plan)
        return plan


def _down_to_reader(current: Node, scope: Scope, *, is_filter: bool = False) -> _Chain | None:
    """Through maps that are expressions; a filter also passes sorts and other filters. None may be shared."""
    between: list[Node] = []
    while len(between) < FURTHEST and (current := current.inputs[0]) not in scope.shared:
        if isinstance(current, ReadSql):
            return None if current.format.summary else _Chain(between, current)
        keeps_rows = isinstance(current, Sort) or _expression(current, "filter")
        if not (_expression(current, "map") or (is_filter and keeps_rows)):
            break
        between.append(current)
    return None


def _filter(current: Steps, whole: Term, scope: Scope) -> Node:
    from adryad.storage.databases.translation import MOST_VALUES, Translator, Untranslatable, size_of

    if not (chain := _down_to_reader(current, scope, is_filter=True)):
        return current
    selection, staying = chain.reader.format.but(), []
    translator, pushed = Translator(selection.described), dict(selection.conditions)
    for condition in whole.conditions:
        term, is_done = chain.of_row(condition), False
        if sum(map(size_of, [term, *pushed])) <= MOST_VALUES:
            with suppress(Untranslatable):
                pushed[term], is_done = translator.condition(term)
        staying += [] if is_done else [condition]
    below = chain.reading(selection.but(conditions=pushed))
    if not staying:
        return below
    rest = terms.joined("&", staying) if staying[1:] else staying[0]
    return current.on(below).but(run=(current.run[0]._replace(function=rest),))


def _aggregate(current: Aggregate | AggregateAll, key: Selector | None, scope: Scope) -> Node:
    from adryad.storage.databases.partials import Summary
    from adryad.storage.databases.translation import Untranslatable

    by = key.term if key else None
    if not (chain := _down_to_reader(current, scope)) or (key and not by):
        return current
    selection = chain.reader.format.but()
    specs = [(x.picking(Selector()), (term := x.selector.term) and chain.of_row(term)) for x in current.folds]
    try:
        summary = Summary(selection.described, by and chain.of_row(by), specs)
    except Untranslatable:
        return current
    folds = tuple(each.of_partial_results(Selector(n)) for n, each in enumerate(current.folds, 1))
    merging = current.on(chain.reader.but(format=selection.but(summary=summary))).but(folds=folds)
    return merging.but(key=Selector(0)) if key else merging


def _limit(current: Limit, scope: Scope) -> Node:
    if not (chain := _down_to_reader(current, scope)) or current.count > LARGEST_LIMIT:
        return current
    return current.on(chain.reading(chain.reader.format.but(limit=current.count)))
