"""Logical operators that go by position. Each stores its input, and shares the positions out evenly."""

from typing import Any

from adryad.expressions.datatypes import INT, DataType, tuple_of
from adryad.expressions.terms import Path
from adryad.query.logical.field_paths import within
from adryad.query.logical.plan import Node, Pruned
from adryad.query.physical import kernels
from adryad.query.physical.plan import SPAN, Kernel, Operator, Physical, branches, operator, reading
from adryad.query.physical.planner import Planner
from adryad.query.physical.properties import Properties
from adryad.udf.capture import Captured


def _by_position(name: str, kernel: Kernel, properties: Properties, *sources: Physical) -> Operator:
    made = operator(name, kernel, properties, *sources)
    return reading(made, *[SPAN] * len(sources), why="it needs each record's position")


def _spread(planner: Planner, source: Physical) -> Properties:
    return source.properties.resliced(
        min(max(source.properties.partitions, planner.spread), 16 * planner.spread)
    )


class Repartition(Node, frozen=True):
    """The same records in the same order, in partitions of equal length."""

    partitions: int

    keeps_records = True
    shuffles = "evenly"

    def plan(self, planner: Planner, source: Physical) -> Physical:
        properties = source.properties.resliced(self.partitions)
        return _by_position(
            f"repartition({self.partitions})", kernels.Slice(start=0, stop=None), properties, source
        )

    def prefix_needed(self, count: int) -> int:
        return count


class Coalesce(Node, frozen=True):
    """Fewer partitions, if there are far too many. A loop that concatenates would multiply them."""

    def plan(self, planner: Planner, source: Physical) -> Physical:
        properties, enough = (
            source.properties,
            planner.partitions_for(source.properties.weight, planner.spread),
        )
        if properties.hashed or properties.ranges or properties.partitions <= 4 * max(enough, planner.spread):
            return source
        return Repartition(partitions=enough).plan(planner, source)


class Limit(Node, frozen=True):
    """The first `count` records.

    `last` says that no step follows, so one partition will do. With `early`, later partitions are called off.
    """

    count: int
    last: bool = False
    early: bool = False

    keeps_records = True

    def plan(self, planner: Planner, source: Physical) -> Physical:
        share = min(1, self.count / max(source.properties.records, 1))
        properties = source.properties.scaled(share).resliced(
            1 if self.last else max(1, min(self.count, planner.spread))
        )
        made = _by_position(
            f"limit({self.count})", kernels.Slice(start=0, stop=self.count), properties, source
        )
        return reading(made, SPAN, enough=max(self.count, 1) if self.early else None)


class Skip(Node, frozen=True):
    """All but the first `count` records."""

    count: int

    keeps_records = True

    def plan(self, planner: Planner, source: Physical) -> Physical:
        return _by_position(
            f"skip({self.count})",
            kernels.Slice(start=self.count, stop=None),
            _spread(planner, source),
            source,
        )

    def prefix_needed(self, count: int) -> int:
        return self.count + count


class Enumerate(Node, frozen=True):
    """(position, record) for each record."""

    start: int

    def plan(self, planner: Planner, source: Physical) -> Physical:
        return _by_position(
            "enumerate", kernels.Enumerate(start=self.start), _spread(planner, source).opaque(tuple), source
        )

    def dtype(self, source: DataType) -> DataType:
        return tuple_of(INT, source)

    def prune(self, used: set[Path]) -> Pruned:
        return self, [within(used, 1)]

    def prefix_needed(self, count: int) -> int:
        return count


class Reverse(Node, frozen=True):
    """The records, last first."""

    keeps_records = True

    def plan(self, planner: Planner, source: Physical) -> Physical:
        return _by_position("reverse", kernels.Reverse(), _spread(planner, source).but(order=None), source)


class SlidingWindow(Node, frozen=True):
    """A tuple of each `size` records in a row."""

    size: int

    def plan(self, planner: Planner, source: Physical) -> Physical:
        properties = _spread(planner, source).opaque(tuple).but(bytes=source.properties.bytes * self.size)
        return _by_position(
            f"sliding_window({self.size})", kernels.SlidingWindow(size=self.size), properties, source
        )

    def prefix_needed(self, count: int) -> int:
        return count + self.size - 1


class Zip(Node, frozen=True):
    """Pairs of the records at each position of two inputs."""

    def plan(self, planner: Planner, left: Physical, right: Physical) -> Physical:
        properties = (
            _spread(planner, left).opaque(tuple).but(bytes=left.properties.bytes + right.properties.bytes)
        )
        return _by_position("zip", kernels.Zip(), properties, left, right)

    def dtype(self, left: DataType, right: DataType) -> DataType:
        return tuple_of(left, right)

    def prune(self, used: set[Path]) -> Pruned:
        return self, [within(used, 0), within(used, 1)]

    def prefix_needed(self, count: int) -> int:
        return count


class SeededSample(Node, frozen=True):
    """A sample that is drawn by position, and so is the same whatever the partitions."""

    fraction: float
    seed: Any

    keeps_records = True

    def plan(self, planner: Planner, source: Physical) -> Physical:
        properties = _spread(planner, source).scaled(self.fraction)
        return _by_position(
            "sample", kernels.SeededSample(fraction=self.fraction, seed=self.seed), properties, source
        )


class CutWhile(Node, frozen=True):
    """`take_while`, or with `keep_rest`, `skip_while`."""

    test: Captured
    keep_rest: bool

    calls_in_order = True

    def plan(self, planner: Planner, source: Physical) -> Physical:
        name = f"{'skip' if self.keep_rest else 'take'}_while({self.test})"
        scan = operator(
            name,
            kernels.ScanWhile(
                test=self.test, keep_rest=self.keep_rest, is_only=source.properties.partitions == 1
            ),
            source.properties,
            source,
        )
        sides = branches(scan, source.properties, Properties(source.properties.partitions, 0, 0))
        return _by_position(
            name,
            kernels.CutWhereScanStopped(test=self.test, keep_rest=self.keep_rest),
            _spread(planner, source),
            *sides,
        )
