"""A job's layout, which the manager schedules: numbered tasks and links, with no code in them."""

from graphlib import CycleError, TopologicalSorter

import msgspec
from msgspec import Struct

from adryad.graph.model import Kept, Kind, Placing

FILE = "file"


class Division(Struct, array_like=True):
    """How a task may be divided: along its input split, between its buckets, or by some inlets' sources."""

    by_item: bool = False
    by_key: bool = False
    sides: list[int] = []
    sorts: bool = False


class Task(Struct, array_like=True, gc=False):
    """One vertex, after fusion."""

    stage: int
    argument: bytes
    placing: Placing | None = None
    division: Division | None = None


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
    buckets: int = 1  # The ports that each target reads.
    fit: int = 0  # If the targets are sized by their input: the memory that each one's records may take.
    merge: Task | None = None
    commutative: bool = False

    @property
    def ports(self) -> int:
        """How many ports each source writes."""
        return len(self.targets) * self.buckets if self.targets and self.kind != "broadcast" else 1


class Layout(Struct, array_like=True):
    """A job's stages, tasks and links. A task's ports are numbered in the order of `links`."""

    stages: list[str]
    tasks: list[Task]
    links: list[Link]

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    def all_tasks(self) -> list[Task]:
        """The tasks, with the merges that may be added."""
        return self.tasks + [link.merge for link in self.links if link.merge]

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
                or min(link.enough or 0, link.fit, link.buckets - 1) < 0
                or (link.merge and not 0 <= link.merge.stage < len(self.stages))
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
    def decode(data: bytes) -> Layout:
        return msgspec.msgpack.decode(data, type=Layout)
