"""Stateful functions, which carry state from one record to the next. Each runs as one vertex, in order."""

from collections.abc import Iterable, Sequence
from copy import replace
from typing import TYPE_CHECKING

from adryad.errors import StateChanged, UsageError
from adryad.query.dag import fold
from adryad.query.logical.applying import Apply
from adryad.query.logical.plan import Node
from adryad.query.physical import kernels
from adryad.query.physical.plan import Operator, Physical, operator, reading
from adryad.query.physical.planner import Planner
from adryad.udf.capture import Captured

if TYPE_CHECKING:
    from adryad.udf.analysis.values import State

PARALLEL_WAYS = (
    "To use every core, take `distinct` in place of a set of what was seen, `enumerate` for a counter, "
    "`group_by` for totals by key, and `functools.cache` or `ad.per_worker` for a cache"
)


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
    found = [(current, each) for current in nodes for each in current.stateful_functions]
    for current, function in found:
        if (isolated := current.isolate_state()).stateful_functions and not isolated.calls_in_order:
            raise UsageError(
                f"{changes(function)} and reads that again, but here it is not called once for each record, "
                "in order. Call it in an earlier `map`, or give the whole dataset to `apply`"
            )
    owners: dict[State, Captured] = {
        state: function for _, function in found for state in function.checks.carried
    }
    users: dict[State, Captured] = {}
    for function in [each for current in nodes for each in current.functions] if owners else ():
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


def note_change(nodes: Iterable[Node], error: BaseException | None) -> bool:
    """Whether the error tells of a stateful function that was not known to be one."""
    functions = [each for current in nodes for each in current.functions]
    return isinstance(error, StateChanged) and any(
        [each.checks.note_change(error.args[1]) for each in functions if each.name == error.args[0]]  # noqa: C419
    )


def rewrite_all(roots: Sequence[Node]) -> list[Node]:
    return fold(roots, lambda current, inputs: current.on(*inputs).isolate_state())


def planned(current: Node, inputs: list[Physical], planner: Planner) -> Physical:
    """The node's physical plan. A stateful one reads all of its input as one partition."""
    if isinstance(current, Apply) or not (functions := current.stateful_functions):
        return current.plan(planner, *inputs)
    gathered = operator("in order", kernels.Relay(), inputs[0].properties.resliced(1), inputs[0])
    made = current.plan(
        planner, reading(gathered, "all", why=f"{changes(functions[0])} and reads that again"), *inputs[1:]
    )
    # Later functions are spread over the cores again.
    return replace(made, skewed=True) if isinstance(made, Operator) and current.is_recordwise else made
