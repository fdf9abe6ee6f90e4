"""Sorting and partitioning, and what users may assume of them."""

from typing import Any

from adryad.operators.interpreted import layout_checks, partitioning, sorting
from adryad.query.optimizer import keep_layout
from adryad.query.physical.plan import Physical, branches, operator, reading
from adryad.query.physical.planner import Cut, Planner
from adryad.query.physical.properties import Properties, Ranges
from adryad.udf.ordering import Order
from adryad.udf.selectors import Selector


def sort(planner: Planner, source: Physical, *, order: Order) -> Physical:
    if planner.optimize and keep_layout.is_sorted(source.properties, order):
        return source
    ranged = range_partition(planner, source, order=order, sorts=True)
    properties = ranged.properties.but(order=order)
    return operator(f"sort({order})", sorting.sort_partition, properties, ranged, order=order)


def best(planner: Planner, source: Physical, *, order: Order, count: int) -> Physical:
    """A sorted dataset that starts with the first `count` records by `order`."""
    known = source.properties
    properties = known.scaled(min(1, count / max(known.records, 1)))
    if properties.weight * 4 > planner.memory or (planner.optimize and keep_layout.is_sorted(known, order)):
        return sort(planner, source, order=order)
    name = f"top {count} by {order}"
    each = operator(
        f"{name} of each partition", sorting.keep_best, properties.opaque(), source, order=order, count=count
    )
    properties = properties.resliced(1).but(order=order)
    return reading(operator(name, sorting.keep_best, properties, each, order=order, count=count), "all")


def range_partition(
    planner: Planner,
    source: Physical,
    *,
    order: Order,
    partitions: int | None = None,
    bounds: Any = None,
    sorts: bool = False,
) -> Physical:
    why = "sort needs each partition to hold a range of keys" if sorts else "range_partition asks for it"
    if planner.optimize and keep_layout.is_ranged(source.properties, order, partitions, bounds):
        return _with_fixed_count(source) if partitions else source
    cut = Cut(partitions or planner.partitions_for(source.properties.weight, least=planner.spread))
    return planner.by_range(
        source, order, planner.cut_for(source.properties, planner.spread) if sorts else cut, why, bounds
    )


def hash_partition(planner: Planner, source: Physical, *, key: Selector, partitions: int | None) -> Physical:
    known = source.properties
    count = partitions or (known.partitions if known.hashed == key else planner.partitions_for(known.weight))
    hashed = planner.by_hash(source, key, Cut(count), "hash_partition asks for it")
    return _with_fixed_count(hashed) if partitions else hashed


def _with_fixed_count(source: Physical) -> Physical:
    """The records already lie as the user asks, but the manager could yet make more partitions of them."""
    if not source.properties.buckets:
        return source
    return operator("keep partitions whole", partitioning.keep_whole, source.properties, source)


def assume_hash_partitioned(planner: Planner, source: Physical, *, key: Selector) -> Physical:
    properties = source.properties.but(hashed=key)
    return operator(
        f"assume_hash_partitioned({key})", layout_checks.check_hashed, properties, source, key=key
    )


def assume_ordered(planner: Planner, source: Physical, *, order: Order, is_sorted: bool) -> Physical:
    name = f"assume_{'sorted' if is_sorted else 'range_partitioned'}({order})"
    few = Properties(source.properties.partitions, 0, 0)
    noting = operator(
        name, layout_checks.note_extremes, source.properties, source, order=order, is_sorted=is_sorted
    )
    records, extremes = branches(noting, source.properties, few)
    check = operator(
        name,
        layout_checks.check_extremes,
        Properties(1, 0, 0),
        extremes,
        reverse=order.reverse,
        is_sorted=is_sorted,
    )
    properties = (
        source.properties.but(order=order) if is_sorted else source.properties.but(ranges=Ranges(order))
    )
    # Reading the check's empty output holds the records back until it has passed.
    return reading(
        operator("once checked", partitioning.relay, properties, records, reading(check, "all")), "own", "all"
    )
