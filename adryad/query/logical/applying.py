"""Logical operators whose functions take whole partitions or datasets: apply and fork."""

from copy import replace

from adryad.errors import UsageError
from adryad.query.logical.concat import concatenated
from adryad.query.logical.plan import Node
from adryad.query.physical import kernels
from adryad.query.physical.plan import (
    ALL,
    OWN,
    Branch,
    Held,
    Physical,
    operator,
    reading,
)
from adryad.query.physical.planner import Planner
from adryad.udf.capture import Captured


class Apply(Node, frozen=True):
    """Calls a function once, with an iterator over each whole input."""

    function: Captured

    calls_in_order = True

    def plan(self, planner: Planner, *sources: Physical) -> Physical:
        properties = concatenated(sources).properties.opaque().unsure(larger=True).but(partitions=1)
        made = operator(
            f"apply({self.function})", kernels.Apply(function=self.function, lists=0), properties, *sources
        )
        return reading(made, *[ALL] * len(sources), why="its function takes whole datasets")


class ApplyPartitions(Node, frozen=True):
    """Calls a function for each partition. The last `lists` inputs are broadcast to it, as lists."""

    function: Captured
    lists: int

    def plan(self, planner: Planner, *sources: Physical) -> Physical:
        own = sources[: len(sources) - self.lists]
        if len(counts := [source.properties.partitions for source in own]) > 1 and len(set(counts)) > 1:
            raise UsageError(
                f"apply_partitions needs inputs with equally many partitions, not {counts}. "
                "Give each the same `n` in `hash_partition` or `repartition`"
            )
        name, properties = (
            f"apply_partitions({self.function})",
            own[0].properties.opaque().unsure(larger=True),
        )
        made = operator(name, kernels.Apply(function=self.function, lists=self.lists), properties, *sources)
        return reading(made, *[OWN] * len(own), *[ALL] * self.lists)


class Fork(Node, frozen=True):
    """Calls a function that yields (branch, record) for each partition. `ForkBranch` nodes read it."""

    function: Captured
    count: int

    def plan(self, planner: Planner, source: Physical) -> Physical:
        properties = source.properties.opaque().unsure(larger=True)
        made = operator(
            f"fork({self.function})",
            kernels.Fork(function=self.function, count=self.count),
            properties,
            source,
        )
        return replace(made, branches=self.count)


class ForkBranch(Node, frozen=True):
    """The records of one branch of a fork."""

    number: int

    def plan(self, planner: Planner, forked: Physical) -> Physical:
        name = f"branch {self.number}"
        if isinstance(forked, Held):  # Several jobs read the fork.
            return operator(name, kernels.PickBranch(number=self.number), forked.properties.opaque(), forked)
        return Branch(name, forked.properties, (forked,), number=self.number)
