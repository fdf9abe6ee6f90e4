"""Logical operators that take jobs of their own. The driver runs those first; only `explain` plans them."""

import asyncio
from typing import TYPE_CHECKING, Protocol

from adryad.client.cluster import Cluster
from adryad.expressions.datatypes import DataType
from adryad.query.logical.plan import Infer, Node
from adryad.query.physical.plan import Concatenation, Physical
from adryad.query.physical.planner import Planner

if TYPE_CHECKING:
    from adryad.query.logical.outline import Outline


class PersistState:
    """The state of one `persist()`: its records on each cluster where they have been computed."""

    def __init__(self) -> None:
        self.wanted = True
        self.held: dict[Cluster, Node] = {}
        self.locks: dict[Cluster, asyncio.Lock] = {}

    def __repr__(self) -> str:
        return "computed" if self.held else "not computed yet"


def persisted(plan: Node) -> Persist:
    return Persist(keep=PersistState()).on(plan)


class Persist(Node, frozen=True):
    """`persist()`: its input is computed by a job of its own, and later actions read that back."""

    keep: PersistState

    def plan(self, planner: Planner, source: Physical) -> Physical:
        return Concatenation("persist, in a job of its own", source.properties, (source,))

    def dtype(self, source: DataType) -> DataType:
        return source

    def outline(self, given: Outline, infer: Infer) -> Outline:
        return given


class Loop(Protocol):
    async def run(self, start: Node, cluster: Cluster) -> Node:
        """Run every round, and return a node that reads the last one's records."""


class Iterate(Node, frozen=True):
    """`ad.iterate`: the driver plans and runs it a round at a time."""

    loop: Loop

    def plan(self, planner: Planner, start: Physical) -> Physical:
        return Concatenation("iterate, planned round by round", start.properties.opaque(), (start,))

    def __str__(self) -> str:
        return "iterate()"


class RoundInput(Node, frozen=True):
    """Marks the dataset that a loop's step was given."""

    def plan(self, planner: Planner, source: Physical) -> Physical:
        return source
