"""The physical plan: operators, each with a kernel and a vertex for each partition, and their inputs."""

from collections.abc import Callable, Sequence
from copy import replace
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

from adryad.expressions.datatypes import DataType
from adryad.graph.model import Divides, Merge, Placing, Sized
from adryad.query.physical.properties import Properties

if TYPE_CHECKING:
    from adryad.client.job import Job
    from adryad.graph.language import Graph

# How a vertex reads an input: its own partition; all of them; a span of all; or its own port of all.
Reading = Literal["own", "all", "span", "shuffled"]
OWN: Reading = "own"
ALL: Reading = "all"
SPAN: Reading = "span"

ANYWHERE, BETWEEN_KEYS = Divides("anywhere"), Divides("key")


class Kernel(Struct, frozen=True, eq=False):
    """What each vertex of an operator runs. A subclass's fields are the keyword arguments of its `run`."""

    @property
    def run(self) -> Callable[..., Any]:
        """An async generator of batches, which takes the vertex's `Inputs` first."""
        raise NotImplementedError

    @property
    def arguments(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def divides(self) -> Divides | None:
        """Where the manager may cut a partition, for several vertices to take a share each.

        It may wherever the shares' outputs, one after another, are as good as the output of the whole.
        """
        return None


class Source(Kernel, frozen=True, kw_only=True):
    """A kernel with no inputs. Each vertex gets one of the operator's `items` as the argument `item`."""

    can_split: bool = False  # Nobody has asked for these very partitions.

    @property
    def arguments(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "can_split"}

    @property
    def divides(self) -> Divides | None:
        return Divides("item") if self.can_split else None


class Physical(Struct, frozen=True, eq=False):
    """A node of the physical plan, and so a dataset with known partitions."""

    name: str
    properties: Properties
    inputs: tuple[Physical, ...] = ()
    columns: DataType = None  # The type of its batches, unless plain rows.

    def __repr__(self) -> str:
        return f"<{self.name}>"  # Not its inputs, which may go back a long way.


class Operator(Physical, frozen=True, kw_only=True):
    """A stage of vertices that run one kernel."""

    kernel: Kernel
    readings: tuple[Reading, ...] = ()
    items: Sequence[Any] | None = None  # A source's argument for each partition.
    placings: Sequence[Placing] | None = None
    sized: Sized | None = None
    origin: Any = None  # The logical node, if it was given few partitions for the manager to divide.
    merge: Merge | None = None
    needs: tuple[Any, ...] = ()
    branches: int = 0  # If it yields (branch, records) for `Branch`es to read.
    enough: int | None = None  # The records of its input after which the rest do not matter.
    skewed: bool = False  # A source with most of its records in too few partitions.
    why: str = ""  # Why records move to reach it.
    sampler: Callable[[int], Operator] | None = None  # A source's cheap way to about this many records.


class Branch(Physical, frozen=True, kw_only=True):
    """One output of an operator that has several."""

    number: int


class Concatenation(Physical, frozen=True):
    """The partitions of its inputs, one after another. No vertex runs for it."""


class Held(Physical, frozen=True, kw_only=True):
    """The outputs of an earlier job."""

    job: Job


class Embedded(Physical, frozen=True, kw_only=True):
    """A hand-built graph, whose outputs are the partitions."""

    graph: Graph


def operator(name: str, kernel: Kernel, properties: Properties, *inputs: Physical) -> Operator:
    """An operator that reads its own partition of each input."""
    return Operator(name, properties, inputs, kernel=kernel, readings=(OWN,) * len(inputs))


def kernel_of(plan: Physical | None) -> Kernel | None:
    return plan.kernel if isinstance(plan, Operator) else None


def reading(made: Operator, *readings: Reading, **fields: Any) -> Operator:
    return replace(made, readings=readings, **fields)


def branches(made: Operator, *properties: Properties) -> list[Physical]:
    parent = replace(made, branches=len(properties))
    return [
        Branch(f"branch {number}", each, (parent,), number=number) for number, each in enumerate(properties)
    ]
