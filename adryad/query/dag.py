"""Walking a plan, logical or physical, as a DAG. Nothing here recurses: a chain may be thousands long."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, Self


class HasInputs(Protocol):
    @property
    def inputs(self) -> Sequence[Self]: ...


def walk[N: HasInputs](roots: Iterable[N], stop_at: Callable[[N], bool] = lambda _: False) -> Iterator[N]:
    """Each node once, after its inputs. The inputs of a node that passes `stop_at` are not followed."""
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


def fold[N: HasInputs, T](roots: Sequence[N], visit: Callable[[N, list[T]], T]) -> list[T]:
    """Visit each node once, with the results of its inputs. A node that several read stays one."""
    results: dict[N, T] = {}
    for current in walk(roots):
        results[current] = visit(current, [results[each] for each in current.inputs])
    return [results[root] for root in roots]
