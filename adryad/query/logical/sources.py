"""Logical operators that read what the script, a graph or an earlier job holds."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from adryad.expressions.datatypes import INT, DataType
from adryad.graph.language import Graph
from adryad.query.logical.plan import Infer, Node
from adryad.query.physical import kernels
from adryad.query.physical.plan import Embedded, Held, Operator, Physical, Source, operator
from adryad.query.physical.planner import Planner
from adryad.query.physical.properties import Properties
from adryad.udf.capture import Captured
from adryad.udf.ordering import Order
from adryad.udf.selectors import Selector

if TYPE_CHECKING:
    from adryad.query.logical.outline import Outline

RANGE_PARTITION_RECORDS = 4 << 20
UNKNOWN_RECORDS_PER_PARTITION = 1_000_000


def even_slices[S: Sequence[Any]](whole: S, length: int, count: int) -> list[S]:
    cuts = [length * part // count for part in range(count + 1)]
    return [whole[start:stop] for start, stop in pairwise(cuts)]  # type: ignore[misc]


def source(name: str, kernel: Source, properties: Properties, items: Sequence[Any]) -> Operator:
    return replace(operator(name, kernel, properties), items=items)


class Range(Node, frozen=True):
    """`ad.range`."""

    span: range
    partitions: int | None

    def plan(self, planner: Planner) -> Physical:
        length = max(
            0, -((self.span.start - self.span.stop) // self.span.step)
        )  # len() overflows on a huge range.
        by_size = planner.whole_rounds(length / RANGE_PARTITION_RECORDS)
        count = self.partitions or max(1, min(length, max(planner.splits_for(length), by_size)))
        properties = Properties(count, length, 0, int, order=Order(Selector(), reverse=self.span.step < 0))
        made = source(
            repr(self.span),
            kernels.CountThrough(can_split=_may_split(planner, self.partitions)),
            properties,
            even_slices(self.span, length, count),
        )
        return _noting_if_few(planner, made)

    def dtype(self) -> DataType:
        return INT

    def __str__(self) -> str:
        return repr(self.span)


def _may_split(planner: Planner, partitions: int | None) -> bool:
    return not (partitions or planner.repeats)


def _noting_if_few(planner: Planner, made: Operator) -> Operator:
    """Marks a short source that counts on the manager to make more partitions."""
    is_few = made.properties.partitions == planner.splits_for(made.properties.records) < planner.splits
    return replace(made, origin=planner.at) if is_few and made.kernel.divides else made


@dataclass(frozen=True, eq=False)
class Packed:
    """Records from the script, encoded in pieces that partitions can be made of."""

    pieces: list[list[tuple[int, bytes]]]
    records: int
    record_type: type | None
    classes: tuple[Captured, ...]
    columns: Any = None  # The schema of the Arrow table that they came from.

    def __repr__(self) -> str:
        return f"{self.records} records"


class FromIterable(Node, frozen=True):
    """Records that the script holds."""

    packed: Packed
    partitions: int | None

    def plan(self, planner: Planner) -> Physical:
        pieces = self.packed.pieces
        size = sum(len(encoded) for piece in pieces for _, encoded in piece)
        by_size = planner.whole_rounds(size / (16 << 20))
        count = self.partitions or min(len(pieces), max(planner.splits_for(self.packed.records), by_size))
        items = [
            [encoded for piece in each for encoded in piece]
            for each in even_slices(pieces, len(pieces), count)
        ]
        properties = Properties(count, self.packed.records, size, self.packed.record_type)
        made = replace(
            source(
                "from_iterable",
                kernels.Unpack(can_split=_may_split(planner, self.partitions)),
                properties,
                items,
            ),
            needs=self.packed.classes,
        )
        return _noting_if_few(planner, made)

    def outline(self, given: Outline, infer: Infer) -> Outline:
        return given.of_schema(self.packed.columns) if self.packed.columns else given.partial()


class FromGraph(Node, frozen=True):
    """The output of a hand-built graph."""

    graph: Graph

    is_repeatable = False

    def plan(self, planner: Planner) -> Physical:
        count = len(self.graph.outputs)
        properties = Properties(
            count, count * UNKNOWN_RECORDS_PER_PARTITION, 0, may_be_larger=True, may_be_smaller=True
        )
        # The relay is fused. It leaves the graph's last vertices one output each, however many read them.
        return operator(
            "from_graph",
            kernels.Relay(),
            properties,
            Embedded(repr(self.graph), properties, graph=self.graph.twin()),
        )


class ReadHeld(Node, frozen=True):
    """The output of an earlier job, which the manager keeps."""

    records: Held

    def plan(self, planner: Planner) -> Physical:
        if self.records.properties.hashed:
            planner.held_partitions = max(planner.held_partitions, self.records.properties.partitions)
        return self.records

    def dtype(self) -> DataType:
        return self.records.columns

    def __str__(self) -> str:
        return self.records.name
