"""A job as the manager sees it: numbered vertices and bundles, with no code in them."""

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

    @staticmethod
    def decode(data: bytes) -> "Layout":
        return msgspec.msgpack.decode(data, type=Layout)
