"""A query as it was written: a DAG of nodes, each an operation with its inputs and arguments."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

serials = itertools.count()


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """`operation(planner, *inputs, **arguments)` gives the physical plan, from those of the inputs."""

    operation: Callable[..., Any]
    inputs: tuple[Node, ...]
    arguments: Mapping[str, Any]
    serial: int = field(default_factory=lambda: next(serials))  # Tells what was written before a loop began.

    def on(self, *inputs: Node) -> Node:
        return self if inputs == self.inputs else replace(self, inputs=inputs)

    def but(self, **arguments: Any) -> Node:
        return replace(self, arguments={**self.arguments, **arguments})

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]


def node(operation: Callable[..., Any], /, *inputs: Node, **arguments: Any) -> Node:
    return Node(operation, inputs, arguments)


class HasInputs(Protocol):
    @property
    def inputs(self) -> Sequence[Self]: ...


def walk[N: HasInputs](roots: Iterable[N], stop_at: Callable[[N], bool] = lambda _: False) -> Iterator[N]:
    """Each node once, after its inputs. It does not recurse, since a chain may be thousands long."""
    seen: set[N] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        current, inputs_done = stack.pop()
        if inputs_done:
            yield current
        elif current not in seen:
            seen.add(current)
            stack.append((current, True))
            if not stop_at(current):
                stack += [(each, False) for each in reversed(current.inputs)]


def fold[T](roots: Sequence[Node], visit: Callable[[Node, list[T]], T]) -> list[T]:
    """Visit each node once, with the results of its inputs. A node that several read stays one."""
    results: dict[Node, T] = {}
    for current in walk(roots):
        results[current] = visit(current, [results[each] for each in current.inputs])
    return [results[root] for root in roots]


def substitute(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    results = dict(replacements)
    for current in walk(roots, replacements.__contains__):
        if current not in results:
            results[current] = current.on(*[results[each] for each in current.inputs])
    return [results[root] for root in roots]


class Scope:
    """What a rule may know of the plan around a node."""

    def __init__(self, roots: Sequence[Node], expensive: bool) -> None:
        self.expensive = expensive
        self.operations = {each.operation for each in walk(roots)}
        self.shared: set[Node] = set()

    def sole_input(self, current: Node, *operations: Callable[..., Any]) -> Node | None:
        """The node's input, if it is one of these operations and nothing else reads it."""
        (source,) = current.inputs
        return source if source.operation in operations and source not in self.shared else None
