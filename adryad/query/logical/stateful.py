"""Steps whose functions carry state from one record to the next. Each runs as one vertex, in order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from adryad.errors import StateChanged, UsageError
from adryad.expressions import terms
from adryad.operators.aggregators.base import Aggregator
from adryad.operators.interpreted import partitioning
from adryad.query.logical import keyed, layout, positional, recordwise
from adryad.query.logical.plan import Node, fold, node
from adryad.query.physical.plan import Operator, Physical, operator, reading
from adryad.udf.analysis import Answer
from adryad.udf.capture import Captured
from adryad.udf.ordering import Order
from adryad.udf.selectors import Selector

if TYPE_CHECKING:
    from adryad.udf.analysis.values import State

_KEY, _RECORD = Selector(0), Selector(1)
_RECORDWISE = (recordwise.steps, recordwise.calls, recordwise.map_batches, recordwise.select)
_IN_ORDER = (*_RECORDWISE, recordwise.pair_with_key, recordwise.apply, positional.cut_while)
_BY_KEY = (keyed.aggregate, keyed.aggregate_in_order, keyed.map_groups, keyed.distinct, layout.sort)
PARALLEL_WAYS = (
    "To use every core, take `distinct` in place of a set of what was seen, `enumerate` for a counter, "
    "`group_by` for totals by key, and `functools.cache` or `ad.per_worker` for a cache"
)


def functions_of(current: Node) -> list[Captured]:
    return [each for each in _captures(tuple(current.arguments.values())) if each.analysis]


def _captures(value: Any) -> Iterator[Captured]:
    if isinstance(value, Captured):
        yield value
    elif isinstance(value, tuple | Selector | Order | Aggregator):
        for part in value if isinstance(value, tuple) else vars(value).values():
            yield from _captures(part)


def may_be_passed(current: Node) -> bool:
    """Whether a filter that ran ahead of this node, and not after it, would see and leave the same."""
    analyses = [each.analysis for each in functions_of(current) if each.analysis]
    return not stateful_in(current) and all(each.changes_argument is Answer.NO for each in analyses)


def stateful_in(value: Any) -> list[Captured]:
    arguments = tuple(value.arguments.values()) if isinstance(value, Node) else value
    return [each for each in _captures(arguments) if each.checks.carried]


def changes(function: Captured) -> str:
    return f"{function} changes {' and '.join(dict.fromkeys(f'`{x.name}`' for x in function.checks.carried))}"


def notice(function: Captured) -> str:
    return (
        f"{changes(function)} and reads that again, so it runs as one vertex, in order. Each action starts "
        f"from the value that was captured, and the script's own stays as it is. {PARALLEL_WAYS}"
    )


def check(nodes: Iterable[Node]) -> list[Captured]:
    """Returns the stateful functions, unless running each by itself would not give Python's answer."""
    nodes = list(nodes)
    found = [(current, each) for current in nodes for each in stateful_in(current)]
    for current, function in found:
        if stateful_in(rewritten := _rewrite(current)) and rewritten.operation not in _IN_ORDER:
            raise UsageError(
                f"{changes(function)} and reads that again, but here it is not called once for each record, "
                "in order. Call it in an earlier `map`, or give the whole dataset to `apply`"
            )
    owners: dict[State, Captured] = {
        state: function for _, function in found for state in function.checks.carried
    }
    users: dict[State, Captured] = {}
    for function in [each for current in nodes for each in functions_of(current)] if owners else ():
        assert function.analysis
        for state in owners.keys() & function.analysis.reached.keys():
            if other := users.get(state):
                raise UsageError(
                    f"two steps, {other} and {function}, share `{state.name}`, and {owners[state]} changes "
                    "it. Each step would have a copy of its own: do both in one function, after a `concat` "
                    "if they read different datasets"
                )
            users[state] = function
    return [function for _, function in found]


def _rewrite(current: Node) -> Node:
    if current.operation is keyed.map_groups and (function := current["function"]).checks.is_stateful:
        groups = _rewrite(current.but(function=Captured(list), flat=False))
        if not current["flat"]:
            return node(recordwise.steps, groups, run=(recordwise.Step("map_values", function),))
        return node(recordwise.steps, groups, run=(recordwise.Step("flat_map_pairs", function),))
    return (
        with_key_first(current) if current.operation in _BY_KEY and stateful_in(_key_of(current)) else current
    )


def _key_of(current: Node) -> Selector:
    key: Selector = current["order"].selector if current.operation is layout.sort else current["key"]
    return key


def with_key_first(current: Node) -> Node:
    """The same operation, after a step that picks each record's key just once."""
    arguments, key = dict(current.arguments), _key_of(current)
    order = arguments.get("order")
    if current.operation is layout.sort:
        parts = tuple(Selector(place).after(_KEY) for place in range(len(current["order"].turned)))
        arguments["order"] = replace(current["order"], selector=Selector(parts) if parts else _KEY)
    else:
        arguments["key"] = _KEY
        if order:
            arguments["order"] = replace(order, selector=order.selector.after(_RECORD))
        if "value" in arguments:
            arguments["value"] = current["value"].after(_RECORD)
        if "folds" in arguments:
            arguments["folds"] = tuple(
                each.picking(each.selector.after(_RECORD)) for each in current["folds"]
            )
    moved = node(current.operation, node(recordwise.pair_with_key, *current.inputs, key=key), **arguments)
    if current.operation not in (layout.sort, keyed.distinct):
        return moved
    return node(recordwise.steps, moved, run=(recordwise.Step("map", terms.at((1,))),))


def note_change(nodes: Iterable[Node], error: BaseException | None) -> bool:
    """Whether the error tells of a stateful function that was not known to be one."""
    functions = [each for current in nodes for each in functions_of(current)]
    return isinstance(error, StateChanged) and any(
        [each.checks.note_change(error.args[1]) for each in functions if each.name == error.args[0]]  # noqa: C419
    )


def rewrite_all(roots: Sequence[Node]) -> list[Node]:
    return fold(roots, lambda current, inputs: _rewrite(current.on(*inputs)))


def planned(current: Node, inputs: list[Physical], plan: Callable[..., Physical]) -> Physical:
    """What `plan` makes of the inputs; for a stateful step, of all their records in one partition."""
    if current.operation is recordwise.apply or not (functions := stateful_in(current)):
        return plan(*inputs)
    gathered = operator("in order", partitioning.relay, inputs[0].properties.resliced(1), inputs[0])
    made = plan(reading(gathered, "all", why=f"{changes(functions[0])} and reads that again"), *inputs[1:])
    # Later functions are spread over the cores again.
    return (
        replace(made, skewed=True)
        if isinstance(made, Operator) and current.operation in _RECORDWISE
        else made
    )
