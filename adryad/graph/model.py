"""What graphs are made of."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True, eq=False)
class Program:
    """An async generator function and its keyword arguments.

    A user's program yields records. A `stock` one is part of adryad, and yields whole batches.
    """

    name: str
    function: Any
    arguments: Mapping[str, Any] = field(default_factory=dict)
    stock: bool = False
    needs: tuple[Any, ...] = ()  # What must travel or stay alive with it: classes, and earlier jobs' outputs.
    keywords: set[str] | None = None  # Those that the function takes, if it does not take all.
    required: tuple[str, ...] = ()  # Those that `bind` must give.

    def accepts(self, keyword: str) -> bool:
        return self.keywords is None or keyword in self.keywords


class Placing(NamedTuple):
    """What the manager should know of a vertex, beyond its channels."""

    size: int = 0  # The bytes of its input files.
    disks: tuple[str, ...] = ()  # The daemons' disks that hold those.
    only_there: bool = False
    hosts: str = ""  # Of those disks, for messages.
    apart: int | None = None  # Vertices with the same number run on different disks.
    once: bool = False  # It gets no backup.


@dataclass(frozen=True, eq=False)
class Stage:
    """Copies of one program. With `items`, each copy gets its own as the argument `item`."""

    program: Program
    count: int
    items: Sequence[Any] | None = None
    placings: Sequence[Placing] | None = None

    def vertices(self) -> tuple["Vertex", ...]:
        return tuple([(self, index) for index in range(self.count)])


Vertex = tuple[Stage, int]
Kind = Literal["direct", "shuffle", "broadcast"]


class Kept(NamedTuple):
    """An output of an earlier job, which the manager still holds."""

    job: int
    output: int


class Bundle(NamedTuple):
    """A channel from each source to each target, as one object whatever their numbers.

    In a broadcast, a source writes one port that all targets read; otherwise it has a port for each.
    """

    sources: tuple[Vertex, ...]
    targets: tuple[Vertex, ...]
    transport: str | None = None
    kind: Kind = "direct"
    kept: tuple[Kept, ...] = ()  # Read in place of sources.
    enough: int | None = None  # Once the first sources have written this many records, the rest need not run.
    fuse: bool = False  # Fuse the two ends even though the target has other inputs.
    spans: bool = False  # Each target of the broadcast reads only a span of it.


def pointwise(sources: Sequence[T], targets: Sequence[U]) -> Iterator[tuple[Sequence[T], Sequence[U]]]:
    """Edge i joins source i mod m to target i mod n. That makes min(m, n) separate bundles."""
    groups = min(len(sources), len(targets))
    for first in range(groups):
        yield sources[first::groups], targets[first::groups]
