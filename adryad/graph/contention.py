"""Capture conflicts: programs that cannot be fused, as they captured one class or module differently.

Fused functions take turns to put their own view in force. One that runs on a thread cannot wait for its turn.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator

from adryad.graph.model import Program
from adryad.udf.capture import Captured


def captures_in(value: object) -> Iterator[Captured]:
    """The captures in a program's arguments, through tuples, keys, orders, aggregators and sources."""
    if isinstance(value, Captured):
        yield value
    elif isinstance(value, tuple):
        for each in value:
            yield from captures_in(each)
    else:
        for name in ("part", "selector", "first", "scope", "classes", "arguments"):
            if (inner := getattr(value, "__dict__", {}).get(name)) is not None:
                yield from captures_in(inner)


def _seen_by(program: Program) -> list[tuple[object, object]]:
    """Each class and each value of a module that its functions use, and what they saw of it."""
    seen: list[tuple[object, object]] = []
    for captured in captures_in((program.function, *program.arguments.values())):
        seen += [(kind, view) for kind, view in captured.views.items() if kind in view.tokens]
        seen += [item for each in (captured, *captured.views.values()) for item in each.module_state.items()]
    return seen


def loners(programs: Collection[Program]) -> set[int]:
    """The addresses of the programs that must be fused with no other."""
    threaded = [each for each in programs if each.stock and hasattr(each.function, "uses_the_loop")]
    if not threaded:
        return set()
    versions: defaultdict[object, set[object]] = defaultdict(set)
    for program in programs:
        for name, version in _seen_by(program):
            versions[name].add(version)
    return {id(each) for each in threaded if any(len(versions[name]) > 1 for name, _ in _seen_by(each))}
