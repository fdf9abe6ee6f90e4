"""What the statistics of a Parquet row group rule out."""

import datetime
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

_COMPARABLE = (bool, int, float, str, Decimal, datetime.date, datetime.datetime)


def that_may_match(parquet: Any, numbers: list[int], tests: Sequence[tuple[str, str, Any]]) -> list[int]:
    """The row groups where a row may meet all the tests. Each is a column, an operator and a constant."""
    names, paths = parquet.schema_arrow.names, [column.path for column in parquet.schema]
    for name, op, value in tests:
        if name in names and paths.count(name) == 1:  # A struct `a` with a field `b` also has the path "a.b".
            place = paths.index(name)
            numbers = [n for n in numbers if _may_hold(parquet.metadata.row_group(n), place, op, value)]
    return numbers


def _may_hold(group: Any, place: int, op: str, value: Any) -> bool:
    with suppress(TypeError, ValueError, ArithmeticError):
        known = group.column(place).statistics
        return not known or _may_meet(known, op, value)
    return True


def _may_meet(known: Any, op: str, value: Any) -> bool:
    if op in ("is_none", "==", "is_in"):
        members = value if op == "is_in" else (value,)
        if None in members and not (known.has_null_count and known.null_count == 0):
            return True
        return any(_may_meet(known, "<=", each) and _may_meet(known, ">=", each) for each in members)
    if value is None and op != "!=":
        return False
    if known.has_null_count and not known.num_values and known.null_count:
        return op == "!=" and value is not None
    if op == "!=" or not known.has_min_max or type(low := known.min) not in _COMPARABLE:
        return True
    high = known.max
    # Times in one zone compare by the clock, which the statistics' UTC does not follow.
    if low != low or high != high or getattr(low, "tzinfo", None):
        return True
    return bool({"<": low < value, "<=": low <= value, ">": high > value, ">=": high >= value}[op])
