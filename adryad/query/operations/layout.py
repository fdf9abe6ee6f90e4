"""Sorting and partitioning, and what users may assume of them."""

from typing import Any

from adryad.query.facts import Facts, Ranges
from adryad.query.physical import Physical, branches, operator, reading
from adryad.query.planner import Cut, Planner
from adryad.query.rules import keep_layout
from adryad.records.ordering import Order
from adryad.records.selectors import Selector
from adryad.vertex.operators import checking, dealing, sorting


def sort(planner: Planner, source: Physical, *, order: Order) -> Physical:
    if planner.optimize and keep_layout.is_sorted(source.facts, order):
        return source
    ranged = range_partition(planner, source, order=order, sorts=True)
    facts = ranged.facts.but(order=order)
    return operator(f"sort({order})", sorting.sort_partition, facts, ranged, order=order)


def best(planner: Planner, source: Physical, *, order: Order, count: int) -> Physical:
    """A sorted dataset that starts with the first `count` records by `order`."""
    known = source.facts
    facts = known.scaled(min(1, count / max(known.records, 1)))
    if facts.weight * 4 > planner.memory or (planner.optimize and keep_layout.is_sorted(known, order)):
        return sort(planner, source, order=order)
    name = f"top {count} by {order}"
    each = operator(
        f"{name} of each partition", sorting.keep_best, facts.opaque(), source, order=order, count=count
    )
    facts = facts.resliced(1).but(order=order)
    return reading(operator(name, sorting.keep_best, facts, each, order=order, count=count), "all")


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
    if planner.optimize and keep_layout.is_ranged(source.facts, order, partitions, bounds):
        return _with_fixed_count(source) if partitions else source
    cut = Cut(partitions or planner.partitions_for(source.facts.weight, least=planner.spread))
    return planner.by_range(
        source, order, planner.cut_for(source.facts, planner.spread) if sorts else cut, why, bounds
    )


def hash_partition(planner: Planner, source: Physical, *, key: Selector, partitions: int | None) -> Physical:
    known = source.facts
    count = partitions or (known.partitions if known.hashed == key else planner.partitions_for(known.weight))
    hashed = planner.by_hash(source, key, Cut(count), "hash_partition asks for it")
    return _with_fixed_count(hashed) if partitions else hashed


def _with_fixed_count(source: Physical) -> Physical:
    """The records already lie as the user asks, but the manager could yet make more partitions of them."""
    if not source.facts.buckets:
        return source
    return operator("keep partitions whole", dealing.keep_whole, source.facts, source)


def assume_hash_partitioned(planner: Planner, source: Physical, *, key: Selector) -> Physical:
    facts = source.facts.but(hashed=key)
    return operator(f"assume_hash_partitioned({key})", checking.check_hashed, facts, source, key=key)


def assume_ordered(planner: Planner, source: Physical, *, order: Order, is_sorted: bool) -> Physical:
    name = f"assume_{'sorted' if is_sorted else 'range_partitioned'}({order})"
    few = Facts(source.facts.partitions, 0, 0)
    noting = operator(name, checking.note_extremes, source.facts, source, order=order, is_sorted=is_sorted)
    records, extremes = branches(noting, source.facts, few)
    check = operator(
        name, checking.check_extremes, Facts(1, 0, 0), extremes, reverse=order.reverse, is_sorted=is_sorted
    )
    facts = source.facts.but(order=order) if is_sorted else source.facts.but(ranges=Ranges(order))
    # Reading the check's empty output holds the records back until it has passed.
    return reading(
        operator("once checked", dealing.relay, facts, records, reading(check, "all")), "own", "all"
    )
