"""A join's method waits for a real size, where the estimate may be far out and the method hangs on it."""

from adryad.query.optimizer.join_method import TRIFLING_WEIGHT, Method, Question


def side_to_measure(join: Question, method: Method, build_is_left: bool) -> int | None:
    """0 for the left side, 1 for the right."""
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
