"""Nodes that take jobs of their own. An action settles them first; only `explain` plans through them."""

import asyncio
from typing import Any

from adryad.client.cluster import Cluster
from adryad.query.logical.plan import Node, node
from adryad.query.physical.plan import Concatenation, Physical
from adryad.query.physical.planner import Planner


class Keep:
    """The state of one `persist()`: its records on each cluster where they have been computed."""

    def __init__(self) -> None:
        self.wanted = True
        self.held: dict[Cluster, Node] = {}
        self.locks: dict[Cluster, asyncio.Lock] = {}

    def __repr__(self) -> str:
        return "computed" if self.held else "not computed yet"


def persisted(plan: Node) -> Node:
    return node(persist, plan, keep=Keep())


def persist(planner: Planner, source: Physical, *, keep: Keep) -> Physical:
    return Concatenation("persist, in a job of its own", source.properties, (source,))


def iterate(planner: Planner, start: Physical, *, loop: Any) -> Physical:
    return Concatenation("iterate, planned round by round", start.properties.opaque(), (start,))


def round_input(planner: Planner, source: Physical) -> Physical:
    """Marks what a loop's step was given."""
    return source
