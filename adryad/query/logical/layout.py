"""Logical operators that sort and partition, and those by which a user asserts a layout."""

from dataclasses import replace
from typing import Any

from adryad.query.logical.plan import Node, stateful_in
from adryad.query.logical.recordwise import on_pairs, unpaired
from adryad.query.physical import keep_layout, kernels
from adryad.query.physical.plan import Physical, branches, operator, reading
from adryad.query.physical.planner import Cut, Planner
from adryad.query.physical.properties import Properties, Ranges
from adryad.udf.ordering import Order
from adryad.udf.selectors import Selector


class Sort(Node, frozen=True):
    """A stable sort: a range partitioning, and then a sort of each partition."""

    order: Order

    keeps_records = True
    lets_filters_pass = True
    shuffles = "by key"

    def plan(self, planner: Planner, source: Physical) -> Physical:
        if planner.optimize and keep_layout.is_sorted(source.properties, self.order):
            return source
        ranged = RangePartition(order=self.order, sorts=True).plan(planner, source)
        properties = ranged.properties.but(order=self.order)
        return operator(f"sort({self.order})", kernels.SortPartition(order=self.order), properties, ranged)

    def with_key_first(self) -> Node:
        """The same sort, after a step that picks each record's key just once."""
        parts = tuple(Selector(place).after(Selector(0)) for place in range(len(self.order.turned)))
        order = replace(self.order, selector=Selector(parts or 0))
        return unpaired(on_pairs(self.but(order=order), self.order.selector))

    def isolate_state(self) -> Node:
        return self.with_key_first() if stateful_in(self.order) else self


class TopN(Node, frozen=True):
    """A sorted dataset that starts with the first `count` records by `order`."""

    order: Order
    count: int

    keeps_records = True

    def plan(self, planner: Planner, source: Physical) -> Physical:
        known = source.properties
        properties = known.scaled(min(1, self.count / max(known.records, 1)))
        if properties.weight * 4 > planner.memory or (
            planner.optimize and keep_layout.is_sorted(known, self.order)
        ):
            return Sort(order=self.order).plan(planner, source)
        name = f"top {self.count} by {self.order}"
        each = operator(
            f"{name} of each partition",
            kernels.KeepBest(order=self.order, count=self.count),
            properties.opaque(),
            source,
        )
        properties = properties.resliced(1).but(order=self.order)
        return reading(
            operator(name, kernels.KeepBest(order=self.order, count=self.count), properties, each), "all"
        )


class RangePartition(Node, frozen=True):
    """Gives each partition a range of keys. `sorts` says that it is the first half of a sort."""

    order: Order
    partitions: int | None = None
    bounds: Any = None
    sorts: bool = False

    keeps_records = True
    shuffles = "evenly"

    def plan(self, planner: Planner, source: Physical) -> Physical:
        why = (
            "sort needs each partition to hold a range of keys"
            if self.sorts
            else "range_partition asks for it"
        )
        if planner.optimize and keep_layout.is_ranged(
            source.properties, self.order, self.partitions, self.bounds
        ):
            return _with_fixed_count(source) if self.partitions else source
        cut = Cut(self.partitions or planner.partitions_for(source.properties.weight, least=planner.spread))
        return planner.by_range(
            source,
            self.order,
            planner.cut_for(source.properties, planner.spread) if self.sorts else cut,
            why,
            self.bounds,
        )


class HashPartition(Node, frozen=True):
    """Puts equal keys in one partition."""

    key: Selector
    partitions: int | None

    keeps_records = True
    lets_filters_pass = True
    shuffles = "by key"

    def plan(self, planner: Planner, source: Physical) -> Physical:
        known = source.properties
        count = self.partitions or (
            known.partitions if known.hashed == self.key else planner.partitions_for(known.weight)
        )
        hashed = planner.by_hash(source, self.key, Cut(count), "hash_partition asks for it")
        return _with_fixed_count(hashed) if self.partitions else hashed


def _with_fixed_count(source: Physical) -> Physical:
    """The records already lie as the user asks, but the manager could yet make more partitions of them."""
    if not source.properties.buckets:
        return source
    return operator("keep partitions whole", kernels.KeepWhole(), source.properties, source)


class AssumeHashPartitioned(Node, frozen=True):
    """The user's claim that the records are hash partitioned, which is checked as they pass."""

    key: Selector

    keeps_records = True

    def plan(self, planner: Planner, source: Physical) -> Physical:
        properties = source.properties.but(hashed=self.key)
        return operator(
            f"assume_hash_partitioned({self.key})", kernels.CheckHashed(key=self.key), properties, source
        )


class AssumeOrdered(Node, frozen=True):
    """The user's claim that the records are range partitioned, or sorted. They wait until it is checked."""

    order: Order
    is_sorted: bool

    keeps_records = True

    def plan(self, planner: Planner, source: Physical) -> Physical:
        name = f"assume_{'sorted' if self.is_sorted else 'range_partitioned'}({self.order})"
        few = Properties(source.properties.partitions, 0, 0)
        noting = operator(
            name, kernels.NoteExtremes(order=self.order, is_sorted=self.is_sorted), source.properties, source
        )
        records, extremes = branches(noting, source.properties, few)
        check = operator(
            name,
            kernels.CheckExtremes(reverse=self.order.reverse, is_sorted=self.is_sorted),
            Properties(1, 0, 0),
            extremes,
        )
        properties = (
            source.properties.but(order=self.order)
            if self.is_sorted
            else source.properties.but(ranges=Ranges(self.order))
        )
        # Reading the check's empty output holds the records back until it has passed.
        return reading(
            operator("once checked", kernels.Relay(), properties, records, reading(check, "all")),
            "own",
            "all",
        )
