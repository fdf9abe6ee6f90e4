"""Where records come from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from adryad.graph.language import Graph
from adryad.operators.interpreted import partitioning, sources
from adryad.query.physical.plan import Embedded, Held, Operator, Physical, operator
from adryad.query.physical.planner import Planner
from adryad.query.physical.properties import Properties
from adryad.udf.capture import Captured
from adryad.udf.ordering import Order
from adryad.udf.selectors import Selector

RANGE_PARTITION_RECORDS = 4 << 20
UNKNOWN_RECORDS_PER_PARTITION = 1_000_000


def even_slices[S: Sequence[Any]](whole: S, length: int, count: int) -> list[S]:
    cuts = [length * part // count for part in range(count + 1)]
    return [whole[start:stop] for start, stop in pairwise(cuts)]  # type: ignore[misc]


def source(
    name: str, function: Callable[..., Any], properties: Properties, items: Sequence[Any], **arguments: Any
) -> Operator:
    return replace(operator(name, function, properties, **arguments), items=items)


def numbers(planner: Planner, *, span: range, partitions: int | None) -> Physical:
    length = max(0, -((span.start - span.stop) // span.step))  # len() overflows on a huge range.
    by_size = planner.whole_rounds(length / RANGE_PARTITION_RECORDS)
    count = partitions or max(1, min(length, max(planner.splits_for(length), by_size)))
    properties = Properties(count, length, 0, int, order=Order(Selector(), reverse=span.step < 0))
    made = source(repr(span), sources.count_through, properties, even_slices(span, length, count))
    return _unless_asked_for(planner, made, partitions)


def _unless_asked_for(planner: Planner, made: Operator, partitions: int | None) -> Operator:
    """Leaves the manager free to make more partitions."""
    if partitions or planner.repeats:
        return made
    is_few = made.properties.partitions == planner.splits_for(made.properties.records) < planner.splits
    return replace(made, divisible=True, origin=planner.at if is_few else None)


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


def from_iterable(planner: Planner, *, packed: Packed, partitions: int | None) -> Physical:
    pieces = packed.pieces
    size = sum(len(encoded) for piece in pieces for _, encoded in piece)
    by_size = planner.whole_rounds(size / (16 << 20))
    count = partitions or min(len(pieces), max(planner.splits_for(packed.records), by_size))
    items = [
        [encoded for piece in each for encoded in piece] for each in even_slices(pieces, len(pieces), count)
    ]
    properties = Properties(count, packed.records, size, packed.record_type)
    made = replace(source("from_iterable", sources.unpack, properties, items), needs=packed.classes)
    return _unless_asked_for(planner, made, partitions)


def from_graph(planner: Planner, *, graph: Graph) -> Physical:
    count = len(graph.outputs)
    properties = Properties(
        count, count * UNKNOWN_RECORDS_PER_PARTITION, 0, may_be_larger=True, may_be_smaller=True
    )
    # The relay is fused. It leaves the graph's last vertices one output each, however many read them.
    return operator(
        "from_graph", partitioning.relay, properties, Embedded(repr(graph), properties, graph=graph.twin())
    )


def held(planner: Planner, *, records: Held) -> Physical:
    if records.properties.hashed:
        planner.accustomed = max(planner.accustomed, records.properties.partitions)
    return records
