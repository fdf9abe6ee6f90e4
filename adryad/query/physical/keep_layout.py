"""Whether a plan's properties already satisfy a grouping or an order, so that it needs no shuffle or sort."""

from typing import Any

from adryad.query.physical.properties import Properties
from adryad.udf.ordering import Order
from adryad.udf.selectors import Selector


def is_grouped(properties: Properties, key: Selector) -> bool:
    """Whether equal keys share a partition. They do if they are laid out by any one of their parts."""
    parts = [
        each for each in ((key, *key.part) if isinstance(key.part, tuple) else (key,)) if not each.may_vary
    ]
    return properties.hashed in parts or (
        properties.ranges is not None and properties.ranges.order.selector in parts
    )


def is_hashed(properties: Properties, key: Selector, partitions: int) -> bool:
    return properties.hashed == key and properties.partitions == partitions and not key.may_vary


def is_ranged(properties: Properties, order: Order, partitions: int | None, bounds: Any) -> bool:
    if (
        properties.ranges is None
        or properties.ranges.order != order
        or partitions not in (None, properties.partitions)
    ):
        return False
    return (bounds is None or bounds == properties.ranges.bounds) and not order.selector.may_vary


def is_sorted(properties: Properties, order: Order) -> bool:
    """Records sorted by a tuple are sorted by its first part too."""
    known = None if order.selector.may_vary else properties.order
    if known and isinstance(known.selector.part, tuple) and not known.turned:
        return order in (known, Order(known.selector.part[0], known.reverse))
    return known == order
