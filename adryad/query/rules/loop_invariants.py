"""What a loop does not change is computed once, and partitioned once for the joins that read it."""

import re
from collections.abc import Hashable, Iterator
from typing import Any

from adryad.query.operations import deferred, joins, layout, recordwise, sources
from adryad.query.plan import Node, node, substitute, walk
from adryad.records.capture import Captured
from adryad.records.ordering import Order
from adryad.records.selectors import Selector

_READING = re.compile(r"open|load|read.*|urlopen|requests")


class Invariants:
    """Rewrites each round's plan to read persisted copies. Those last as long as this object."""

    def __init__(self, first_serial: int) -> None:
        self._first_serial = first_serial  # Nodes before this were written outside the loop.
        self._kept: dict[Hashable, Node] = {}
        self._trust_step = True

    def rewrite(self, root: Node) -> Node:
        signatures = self._signatures(root)
        earlier, self._kept = self._kept, {}

        def kept(signature: Hashable, plan: Node) -> Node:
            if signature not in self._kept:
                self._kept[signature] = earlier.get(signature) or deferred.persisted(plan)
            return self._kept[signature]

        reached = walk([root], lambda each: _is_round_input(each) or each in signatures)
        changing = [each for each in reached if each not in signatures]
        boundary = [source for each in changing if not _is_round_input(each) for source in each.inputs]
        replacements: dict[Node, Node] = {}
        for each in walk(source for source in boundary if source in signatures):
            if each in boundary and each.operation not in (deferred.persist, sources.held, recordwise.fork):
                replacements[each] = kept(signatures[each], each.on(*substitute(each.inputs, replacements)))
        for each in changing:
            if each.operation is joins.join and not each["broadcast"]:
                sides = substitute(each.inputs, replacements)
                for place, key in enumerate((each["key"], each["other_key"])):
                    if (signature := signatures.get(each.inputs[place])) is not None:
                        laid_out = node(layout.hash_partition, sides[place], key=key, partitions=None)
                        sides[place] = kept((signature, key), laid_out)
                replacements[each] = each.on(*sides)
        # If the step wrote other queries this time, keeping them is wasted.
        self._trust_step &= earlier.keys() <= self._kept.keys()
        return substitute([root], replacements)[0]

    def _signatures(self, root: Node) -> dict[Node, Hashable]:
        """For each node that does not depend on the round, something that equals its like in other rounds."""
        signatures: dict[Node, Hashable] = {}
        for each in walk([root], lambda n: _is_round_input(n) or n.serial < self._first_serial):
            if _is_round_input(each):
                continue
            if each.serial < self._first_serial:
                signatures[each] = each
            elif self._trust_step and _is_repeatable(each) and all(s in signatures for s in each.inputs):
                inputs = tuple(signatures[source] for source in each.inputs)
                signatures[each] = each.operation, tuple(each.arguments.items()), inputs
        return signatures


def _is_round_input(current: Node) -> bool:
    return current.operation is deferred.round_input


def _is_repeatable(current: Node) -> bool:
    """A step that draws random numbers, or reads files, means to do so again in each round."""
    if not current.inputs or current.operation in (
        recordwise.sample_afresh,
        deferred.persist,
        deferred.iterate,
    ):
        return False
    return not any(
        each.looks_random or any(map(_READING.fullmatch, each.names))
        for each in _captures(tuple(current.arguments.values()))
    )


def _captures(value: Any) -> Iterator[Captured]:
    if isinstance(value, Captured):
        yield value
    elif isinstance(value, (tuple, Selector, Order)):
        for part in value if isinstance(value, tuple) else vars(value).values():
            yield from _captures(part)
