"""A database does the filters, aggregates and limits above its reader, where it gives Python's answer."""

from contextlib import suppress
from typing import Any

from adryad.expressions import terms
from adryad.expressions.terms import Term, TooLarge
from adryad.query.logical import databases, keyed, layout, positional
from adryad.query.logical.plan import Node, Scope
from adryad.query.logical.recordwise import steps
from adryad.udf.selectors import Selector

FURTHEST = 32  # How many nodes back it looks.
LARGEST_LIMIT = 2**63 - 1


def rewrite(current: Node, scope: Scope) -> Node:
    with suppress(TooLarge):
        if _kind(current) == "filter":
            return _filter(current, scope)
        if current.operation in (keyed.aggregate, keyed.fold_all):
            return _aggregate(current, scope)
        if current.operation is positional.limit:
            return _limit(current, scope)
    return current


def _kind(current: Node) -> str | None:
    """Of its one step, if that is an expression."""
    if current.operation is layout.sort:
        return "sort"
    is_lone = current.operation is steps and len(current["run"]) == 1 and "limit" not in current.arguments
    return current["run"][0].kind if is_lone and current["run"][0].term else None


def _down_to_reader(current: Node, scope: Scope, *passed: str) -> list[Node]:
    """The nodes below it, ending with a reader that only they read. Empty if there is no such."""
    chain: list[Node] = []
    while len(chain) < FURTHEST and (current := current.inputs[0]) not in scope.shared:
        chain.append(current)
        if current.operation is databases.read:
            return [] if current["format"].summary else chain
        if _kind(current) not in passed:
            break
    return []


def _of_row(term: Term, chain: list[Node]) -> Term:
    for each in chain:
        term = term.after(each["run"][0].term) if _kind(each) == "map" else term
    return term


def _reading(chain: list[Node], selection: Any) -> Node:
    plan = chain[-1].but(format=selection)
    for each in reversed(chain[:-1]):
        plan = each.on(plan)
    return plan


def _filter(current: Node, scope: Scope) -> Node:
    from adryad.storage.databases.translation import MOST_VALUES, Translator, Untranslatable, size_of

    if not (chain := _down_to_reader(current, scope, "map", "filter", "sort")):
        return current
    selection, (step,), staying = chain[-1]["format"].but(), current["run"], []
    translator, pushed = Translator(selection.relation), dict(selection.conditions)
    for condition in step.term.conditions:
        term, is_done = _of_row(condition, chain), False
        if sum(map(size_of, [term, *pushed])) <= MOST_VALUES:
            with suppress(Untranslatable):
                pushed[term], is_done = translator.condition(term)
        staying += [] if is_done else [condition]
    below = _reading(chain, selection.but(conditions=pushed))
    if not staying:
        return below
    rest = terms.joined("&", staying) if staying[1:] else staying[0]
    return current.on(below).but(run=(step._replace(function=rest),))


def _aggregate(current: Node, scope: Scope) -> Node:
    from adryad.storage.databases.partials import Summary
    from adryad.storage.databases.translation import Untranslatable

    key = current.arguments.get("key")
    if not (chain := _down_to_reader(current, scope, "map")) or (key and not key.term):
        return current
    selection = chain[-1]["format"].but()
    specs = [
        (x.picking(Selector()), x.selector.term and _of_row(x.selector.term, chain)) for x in current["folds"]
    ]
    try:
        summary = Summary(selection.relation, key and _of_row(key.term, chain), specs)
    except Untranslatable:
        return current
    folds = tuple(each.of_partial_results(Selector(n)) for n, each in enumerate(current["folds"], 1))
    merging = current.on(chain[-1].but(format=selection.but(summary=summary))).but(folds=folds)
    return merging.but(key=Selector(0)) if key else merging


def _limit(current: Node, scope: Scope) -> Node:
    if not (chain := _down_to_reader(current, scope, "map")) or current["count"] > LARGEST_LIMIT:
        return current
    return current.on(_reading(chain, chain[-1]["format"].but(limit=current["count"])))
