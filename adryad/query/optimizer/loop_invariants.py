"""Loop-invariant hoisting: what a loop does not change is computed once, and partitioned once for joins."""

from collections.abc import Hashable

from adryad.query.dag import walk
from adryad.query.logical import deferred, joins, layout, sources
from adryad.query.logical.applying import Fork
from adryad.query.logical.plan import Node, substitute
from adryad.udf.analysis import Answer
from adryad.udf.capture import Captured


class Invariants:
    """Rewrites each round's plan to read persisted copies. Those last as long as this object."""

    def __init__(self, first_serial: int) -> None:
        self._first_serial = first_serial  # Nodes before this were written outside the loop.
        self._kept: dict[Hashable, Node] = {}
        self._trust_step = True
        self._materialized: set[Node] = set()
        self.repeated: list[str] = []  # Functions from outside the loop that run in each round.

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
            if each in boundary and not isinstance(each, deferred.Persist | sources.ReadHeld | Fork):
                replacements[each] = kept(signatures[each], each.on(*substitute(each.inputs, replacements)))
        for each in changing:
            if isinstance(each, joins.Join) and not each.broadcast:
                sides = substitute(each.inputs, replacements)
                for place, key in enumerate((each.key, each.other_key)):
                    if (signature := signatures.get(each.inputs[place])) is not None:
                        laid_out = layout.HashPartition(key=key, partitions=None).on(sides[place])
                        sides[place] = kept((signature, key), laid_out)
                replacements[each] = each.on(*sides)
        # If the step wrote other queries this time, keeping them is wasted.
        self._trust_step &= earlier.keys() <= self._kept.keys()
        return substitute([root], replacements)[0]

    def _is_materialized(self, current: Node) -> bool:
        """Whether it is known to be the same in each round, without a look at its inputs."""
        is_kept = isinstance(current, deferred.Persist) and current.keep.wanted
        return current in self._materialized or (is_kept and current.serial < self._first_serial)

    def _signatures(self, root: Node) -> dict[Node, Hashable]:
        """For each node that does not depend on the round, something that equals its like in other rounds."""
        signatures: dict[Node, Hashable] = {}
        for each in walk([root], lambda current: _is_round_input(current) or self._is_materialized(current)):
            is_outside = each.serial < self._first_serial
            if _is_round_input(each) or not (is_outside or self._trust_step):
                continue
            if self._is_materialized(each):
                signatures[each] = each
            elif _is_repeatable(each, is_outside) and all(source in signatures for source in each.inputs):
                inputs = tuple(signatures[source] for source in each.inputs)
                signatures[each] = each if is_outside else (type(each), tuple(each.arguments.items()), inputs)
                self._materialized.update([each] if is_outside else ())
            elif is_outside:
                self.repeated += [str(function) for function in _varying(each)]
        return signatures


def _is_round_input(current: Node) -> bool:
    return isinstance(current, deferred.RoundInput)


def _is_repeatable(current: Node, is_outside: bool) -> bool:
    """A step that may draw random numbers, or read files, does so again in each round."""
    if not current.is_repeatable:
        return False
    is_made_anew = not current.inputs or isinstance(current, deferred.Persist | deferred.Iterate)
    return (is_outside or not is_made_anew) and not _varying(current)


def _varying(current: Node) -> list[Captured]:
    return [
        each for each in current.functions if each.analysis and each.analysis.is_repeatable is not Answer.YES
    ]
