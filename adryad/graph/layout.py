"""A job as the manager sees it: numbered vertices and bundles, with no code in them."""

from graphlib import CycleError, TopologicalSorter

import msgspec
from msgspec import Struct

from adryad.graph.model import Kept, Kind, Placing

FILE = "file"


class Task(Struct, array_like=True):
    """One vertex, after fusion."""

    stage: int
    argument: bytes
    placing: Placing | None = None


class Link(Struct, array_like=True):
    """A bundle between tasks. One without targets is an output of the job."""

    sources: list[int]
    targets: list[int]
    transport: str | None = FILE  # None leaves the choice to `gangs.arrange`.
    streams: bool = False
    kind: Kind = "direct"
    kept: tuple[Kept, ...] = ()
    enough: int | None = None
    spans: bool = False

    @property
    def ports(self) -> int:
        """How many ports each source writes."""
        return len(self.targets) if self.targets and self.kind != "broadcast" else 1


class Layout(Struct, array_like=True):
    """A task's ports are numbered in the order of `links`."""

    stages: list[str]
    tasks: list[Task]
    links: list[Link]

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    def is_sound(self) -> bool:
        """Whether its numbers name tasks and stages that it has, and its links form no cycle."""
        order: TopologicalSorter[int] = TopologicalSorter()
        for number, link in enumerate(self.links):
            ends = link.sources + link.targets
            may_stream = link.sources and link.targets and not link.kept
            if (
                not all(0 <= task < len(self.tasks) for task in ends)
                or len(set(ends)) < len(ends)
                or ((link.streams or link.transport is None) and not may_stream)
                or (link.kind == "shuffle" and not (link.sources and link.targets))
                or (link.enough or 0) < 0
            ):
                return False
            order.add(~number, *link.sources)
            for target in link.targets:
                order.add(target, ~number)
        try:
            order.prepare()
        except CycleError:
            return False
        return all(0 <= task.stage < len(self.stages) for task in self.tasks)

    @staticmethod
    def decode(data: bytes) -> "Layout":
        return msgspec.msgpack.decode(data, type=Layout)
