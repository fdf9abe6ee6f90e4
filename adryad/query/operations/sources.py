"""Where records come from."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeVar

from adryad.graph.language import Graph
from adryad.query.facts import Facts
from adryad.query.physical import Embedded, Held, Operator, Physical, operator
from adryad.query.planner import Planner
from adryad.records.capture import Captured
from adryad.records.ordering import Order
from adryad.records.selectors import Selector
from adryad.storage import splits, text
from adryad.storage.paths import Location
from adryad.vertex.operators import dealing, sources

S = TypeVar("S", bound=Sequence[Any])

SPLIT_BYTES = 192 << 20
SPREAD_BYTES = (
    64 << 20
)  # Up to this much for each worker, time is likelier to go on functions than on volume.
RANGE_PARTITION_RECORDS = 4 << 20
UNKNOWN_RECORDS_PER_PARTITION = 1_000_000
WORTH_SAMPLING_BYTES = 1 << 20
LINES_PER_WINDOW = 8


def even_slices(whole: S, length: int, count: int) -> list[S]:
    cuts = [length * part // count for part in range(count + 1)]
    return [whole[start:stop] for start, stop in pairwise(cuts)]  # type: ignore[misc]


def _source(
    name: str, function: Callable[..., Any], facts: Facts, items: Sequence[Any], **arguments: Any
) -> Operator:
    return replace(operator(name, function, facts, **arguments), items=items)


def numbers(planner: Planner, *, span: range, partitions: int | None) -> Physical:
    length = max(0, -((span.start - span.stop) // span.step))  # len() overflows on a huge range.
    by_size = planner.whole_rounds(length / RANGE_PARTITION_RECORDS)
    count = partitions or max(1, min(length, max(planner.spread, by_size)))
    facts = Facts(count, length, 0, int, order=Order(Selector(), reverse=span.step < 0))
    return _source(repr(span), sources.count_through, facts, even_slices(span, length, count))


@dataclass(frozen=True, eq=False)
class Packed:
    """Records from the script, encoded in pieces that partitions can be made of."""

    pieces: list[list[bytes]]
    records: int
    record_type: type | None
    classes: tuple[Captured, ...]

    def __repr__(self) -> str:
        return f"{self.records} records"


def from_iterable(planner: Planner, *, packed: Packed, partitions: int | None) -> Physical:
    pieces = packed.pieces
    size = sum(len(encoded) for piece in pieces for encoded in piece)
    count = partitions or min(len(pieces), max(planner.spread, planner.whole_rounds(size / (16 << 20))))
    items = [
        [encoded for piece in each for encoded in piece] for each in even_slices(pieces, len(pieces), count)
    ]
    facts = Facts(count, packed.records, size, packed.record_type)
    return replace(_source("from_iterable", sources.unpack, facts, items), needs=packed.classes)


def read_text(
    planner: Planner, *, location: Location, format: text.TextFormat, split_size: int | None, with_path: bool
) -> Physical:
    files = location.files()
    cost = splits.total_cost(files)
    # Large inputs get few splits, since each has a cost of its own in whatever aggregates it.
    few = cost > SPREAD_BYTES * planner.workers and not planner.expensive
    count = max(planner.whole_rounds(cost / SPLIT_BYTES), 0 if few else planner.spread)
    items = splits.divide(files, split_size or max(1, math.ceil(cost / count)), format.can_split)
    line_bytes = format.typical_line_bytes(files)
    size = sum(file.size * (1 if format.can_split(file.path) else 4) for file in files)

    def reader(name: str, pieces: list[list[splits.Piece]], facts: Facts) -> Operator:
        return _source(name, text.read_lines, facts, pieces, text=format, with_path=with_path)

    def sampler(lines: int) -> Operator:
        windows = splits.windows(files, lines // LINES_PER_WINDOW, line_bytes * LINES_PER_WINDOW)
        shares = even_slices(windows, len(windows), planner.workers)
        return reader(f"read samples of {location}", shares, Facts(len(shares), lines, 0))

    made = reader(
        f"read_text({location})",
        items,
        Facts(len(items), size / line_bytes, size, tuple if with_path else str),
    )
    can_sample = size >= WORTH_SAMPLING_BYTES and all(format.can_split(file.path) for file in files)
    return replace(made, sampler=sampler if can_sample else None)


def from_graph(planner: Planner, *, graph: Graph) -> Physical:
    count = len(graph.outputs)
    facts = Facts(count, count * UNKNOWN_RECORDS_PER_PARTITION, 0)
    # The relay is fused. It leaves the graph's last vertices one output each, however many read them.
    return operator("from_graph", dealing.relay, facts, Embedded(repr(graph), facts, graph=graph.twin()))


def held(planner: Planner, *, records: Held) -> Physical:
    if records.facts.hashed:
        planner.accustomed = max(planner.accustomed, records.facts.partitions)
    return records
