"""No shuffle or sort where the data already lies that way."""

from typing import Any

from adryad.query.facts import Facts
from adryad.records.ordering import Order
from adryad.records.selectors import Selector


def is_grouped(facts: Facts, key: Selector) -> bool:
    """Whether equal keys share a partition. They do if they are laid out by any one of their parts."""
    parts = [
        each for each in ((key, *key.part) if isinstance(key.part, tuple) else (key,)) if not each.may_vary
    ]
    return facts.hashed in parts or (facts.ranges is not None and facts.ranges.order.selector in parts)


def is_hashed(facts: Facts, key: Selector, partitions: int) -> bool:
    return facts.hashed == key and facts.partitions == partitions and not key.may_vary


def is_ranged(facts: Facts, order: Order, partitions: int | None, bounds: Any) -> bool:
    if facts.ranges is None or facts.ranges.order != order or partitions not in (None, facts.partitions):
        return False
    return (bounds is None or bounds == facts.ranges.bounds) and not order.selector.may_vary


def is_sorted(facts: Facts, order: Order) -> bool:
    """Records sorted by a tuple are sorted by its first part too."""
    known = None if order.selector.may_vary else facts.order
    if known and isinstance(known.selector.part, tuple) and not known.turned:
        return order in (known, Order(known.selector.part[0], known.reverse))
    return known == order
