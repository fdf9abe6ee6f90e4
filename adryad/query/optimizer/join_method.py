"""Joins use the layout that is there; else they broadcast a small side; else they hash both."""

from typing import Literal, NamedTuple

from adryad.query.physical.properties import Properties
from adryad.udf.selectors import Selector

Method = Literal["broadcast", "hash", "merge"]

TRIFLING_WEIGHT = 4 << 20
SHUFFLE_COST = 2  # Of a record, to that of entering it in a table.


class Question(NamedTuple):
    left: Properties
    key: Selector
    right: Properties
    other_key: Selector
    how: str
    broadcast: bool | None


def choose(join: Question, workers: int, memory: int, optimize: bool) -> tuple[Method, bool]:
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


def _sorted_alike(join: Question) -> bool:
    left, right = join.left.order, join.right.order
    if not left or not right or left.turned or right.turned or left.reverse != right.reverse:
        return False
    keys = join.key, join.other_key
    return (left.selector, right.selector) == keys and not any(key.may_vary for key in keys)
