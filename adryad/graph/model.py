"""The data model of graphs: programs, stages, vertices and bundles of channels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple


class Divides(NamedTuple):
    """Where a program's input may be cut, for several vertices to take a share each."""

    by: Literal["item", "key", "anywhere"]
    sides: tuple[int, ...] = ()  # Inputs that may be cut even within a key, while the others are read whole.
    sorts: bool = False  # That holds only where all the keys are equal.


class Sized(NamedTuple):
    """A vertex whose writers deal it `buckets` ports, and which is copied until each copy's input fits."""

    buckets: int
    fit: int


class Merge(NamedTuple):
    """A task that may be put between some writers and their reader."""

    members: tuple[Member, ...]
    argument: bytes
    commutative: bool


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
    divides: Divides | None = None
    sized: Sized | None = None
    merge: Merge | None = None  # For what it writes.
    counts_channels: bool = True  # Whether it can tell several channels from one that holds their records.

    def accepts(self, keyword: str) -> bool:
        return self.keywords is None or keyword in self.keywords


class Member(NamedTuple):
    """One program in a task. Members come after those that feed them, and the last writes the outputs."""

    program: Program
    copies: int
    # For each bundle that it reads: n for the task's nth inlet, or ~n for what the nth member yields.
    feeds: tuple[int, ...]


class Placing(NamedTuple):
    """What the manager should know of a vertex, beyond its channels."""

    size: int = 0  # The bytes of its input files.
    disks: tuple[str, ...] = ()  # The daemons' disks that hold those.
    only_there: bool = False
    hosts: str = ""  # Of those disks, for messages.
    apart: int | None = None  # Vertices with the same number run on different disks.
    once: bool = False  # It gets no backup.
    gpus: int = 0
    seat: str = ""  # Names a step that at most `seats` worker processes may run.
    seats: int = 0

    def fused_with(self, other: Placing) -> Placing:
        reader = max(self, other, key=lambda each: (each.only_there, each.size))
        seated = min(self, other, key=lambda each: (not each.seats, each.seats))
        apart = other.apart if self.apart is None else self.apart
        return Placing(
            *reader[:4], apart, self.once or other.once, max(self.gpus, other.gpus), seated.seat, seated.seats
        )


@dataclass(frozen=True, eq=False)
class Stage:
    """Copies of one program. With `items`, each copy gets its own as the argument `item`."""

    program: Program
    count: int
    items: Sequence[Any] | None = None
    placings: Sequence[Placing] | None = None

    def vertices(self) -> tuple[Vertex, ...]:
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


def pointwise[T, U](sources: Sequence[T], targets: Sequence[U]) -> Iterator[tuple[Sequence[T], Sequence[U]]]:
    """Edge i joins source i mod m to target i mod n. That makes min(m, n) separate bundles."""
    groups = min(len(sources), len(targets))
    for first in range(groups):
        yield sources[first::groups], targets[first::groups]


class Packages(tuple[str, ...]):
    """The packages that a program will import, so that only daemons which have them run it."""
