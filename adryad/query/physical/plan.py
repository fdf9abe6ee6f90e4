"""A query as it will run: operators, each with a vertex for each partition, and how they read each other."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from adryad.client.job import Job
from adryad.expressions.datatypes import DataType
from adryad.graph.language import Graph
from adryad.graph.model import Merge, Placing, Sized
from adryad.query.physical.properties import Properties

# How a vertex reads an input: its own partition; all of them; a span of all; or its own port of all.
Reading = Literal["own", "all", "span", "dealt"]
OWN: Reading = "own"
ALL: Reading = "all"
SPAN: Reading = "span"


@dataclass(frozen=True, eq=False, repr=False)
class Physical:
    name: str
    properties: Properties
    inputs: tuple[Physical, ...] = ()
    columns: DataType = field(default=None, kw_only=True)  # The type of its batches, unless plain rows.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Operator(Physical):
    function: Callable[..., Any]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    readings: tuple[Reading, ...] = ()
    items: Sequence[Any] | None = None  # A source's argument for each partition.
    placings: Sequence[Placing] | None = None
    divisible: bool = False  # A source whose partitions nobody has asked for, or a step that says so itself.
    sized: Sized | None = None
    origin: Any = None  # Of a source or shuffle that has few partitions, for the manager to divide.
    merge: Merge | None = None
    needs: tuple[Any, ...] = ()
    branches: int = 0  # If it yields (branch, records) for `Branch`es to read.
    enough: int | None = None  # The records of its input after which the rest do not matter.
    stands_for: Operator | None = None  # Of a columnar one: the first of those that it replaces.
    skewed: bool = False  # A source with most of its records in too few partitions.
    why: str = ""  # Why records move to reach it.
    sampler: Callable[[int], Operator] | None = None  # A source's cheap way to about this many records.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Branch(Physical):
    number: int


@dataclass(frozen=True, eq=False, repr=False)
class Concatenation(Physical):
    """The partitions of its inputs, one after another. No vertex runs for it."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Held(Physical):
    """The outputs of an earlier job."""

    job: Job


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Embedded(Physical):
    graph: Graph


def operator(
    name: str, function: Callable[..., Any], properties: Properties, /, *inputs: Physical, **arguments: Any
) -> Operator:
    """An operator that reads its own partition of each input."""
    return Operator(
        name, properties, inputs, function=function, arguments=arguments, readings=(OWN,) * len(inputs)
    )


def reading(made: Operator, *readings: Reading, **fields: Any) -> Operator:
    return replace(made, readings=readings, **fields)


def branches(made: Operator, *properties: Properties) -> list[Physical]:
    parent = replace(made, branches=len(properties))
    return [
        Branch(f"branch {number}", each, (parent,), number=number) for number, each in enumerate(properties)
    ]
