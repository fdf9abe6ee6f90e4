"""Choosing a join's method: use the layout that is there; else broadcast a small side; else hash both."""

from typing import Literal, NamedTuple

from adryad.query.physical.properties import Properties
from adryad.udf.selectors import Selector

Method = Literal["broadcast", "hash", "merge"]

TRIFLING_WEIGHT = 4 << 20
SHUFFLE_COST = 2  # Of a record, to that of entering it in a table.


class JoinInputs(NamedTuple):
    left: Properties
    key: Selector
    right: Properties
    other_key: Selector
    how: str
    broadcast: bool | None


def choose(join: JoinInputs, workers: int, memory: int, optimize: bool) -> tuple[Method, bool]:
    """The method, and whether the table is built of the left side."""
    left, right = join.left, join.right
    left_is_smaller = left.weight < right.weight and join.how in ("inner", "left", "right", "outer")
    # A side whose unmatched records are kept cannot be broadcast: no vertex sees all its matches.
    spread_left = join.how == "right" or (join.how == "inner" and left_is_smaller and not join.broadcast)
    may_broadcast = join.how != "outer" and join.broadcast is not False
    if may_broadcast and join.broadcast:
        return "broadcast", spread_left
    if not optimize:
        return "hash", False
    if _sorted_alike(join):
        return "merge", False
    small, large, large_key = (left, right, join.other_key) if spread_left else (right, left, join.key)
    cheap = (
        small.weight * workers <= SHUFFLE_COST * (small.weight + large.weight)
        or small.weight < TRIFLING_WEIGHT
    )
    if may_broadcast and cheap and small.weight <= memory / 4 and large.hashed != large_key:
        return "broadcast", spread_left
    return "hash", left_is_smaller


def _sorted_alike(join: JoinInputs) -> bool:
    left, right = join.left.order, join.right.order
    if not left or not right or left.turned or right.turned or left.reverse != right.reverse:
        return False
    keys = join.key, join.other_key
    return (left.selector, right.selector) == keys and not any(key.may_vary for key in keys)


def side_to_measure(join: JoinInputs, method: Method, build_is_left: bool) -> int | None:
    """The side whose estimate may be far out while the method hangs on it: 0 for left, 1 for right."""
    sides = join.left, join.right
    if join.broadcast is not None or join.how == "outer" or method == "merge":
        return None
    if method == "broadcast":
        return int(not build_is_left) if sides[not build_is_left].may_be_larger else None
    keys = join.key, join.other_key
    spreadable = (0, 1) if join.how == "inner" else (0,) if join.how == "right" else (1,)
    worth_it = [
        side
        for side in spreadable
        if sides[side].may_be_smaller
        and sides[1 - side].weight > TRIFLING_WEIGHT
        and sides[1 - side].hashed != keys[1 - side]
    ]
    return min(worth_it, key=lambda side: sides[side].weight, default=None)
