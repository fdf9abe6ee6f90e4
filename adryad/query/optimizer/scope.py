"""Applying one rewrite rule to each node of a logical plan, from the sources up."""

from collections import Counter
from collections.abc import Callable, Sequence

from adryad.query.dag import fold, walk
from adryad.query.logical.plan import Node

type Rule = Callable[[Node, Scope], Node]


class Scope:
    """What a rule may know of the plan around a node."""

    def __init__(self, nodes: Sequence[Node], expensive: bool) -> None:
        self.expensive = expensive
        self.classes = set(map(type, nodes))
        self.shared: set[Node] = set()  # Nodes with several readers, which no rule may change for one.

    def sole_input(self, current: Node) -> Node | None:
        """The node's one input, if nothing else reads it."""
        (source,) = current.inputs
        return None if source in self.shared else source


def apply_rule(rule: Rule, roots: Sequence[Node], expensive: bool = False) -> list[Node]:
    nodes = list(walk(roots))
    readers = Counter([*roots, *(source for each in nodes for source in each.inputs)])
    scope = Scope(nodes, expensive)

    def visit(current: Node, inputs: list[Node]) -> Node:
        rewritten = rule(current.on(*inputs), scope)
        if readers[current] > 1:
            scope.shared.add(rewritten)
        return rewritten

    return fold(roots, visit)
