"""What the statistics of a Parquet row group rule out."""

import datetime
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

# Times may be rounded in the statistics.
_EXACT = (int, float, str, Decimal, datetime.date)


def may_hold(parquet: Any, number: int, tests: Sequence[tuple[str, str, Any]]) -> bool:
    """Whether any row may meet all the tests, each of which is a column, an operator and a constant."""
    group = parquet.metadata.row_group(number)
    for column in map(group.column, range(group.num_columns)):
        for name, op, value in tests:
            if name == column.path_in_schema and name in parquet.schema_arrow.names and column.statistics:
                with suppress(TypeError, ValueError, ArithmeticError):
                    if not _may_meet(column.statistics, op, value):
                        return False
    return True


def _may_meet(known: Any, op: str, value: Any) -> bool:
    if op in ("is_none", "==", "is_in"):
        members = value if op == "is_in" else (value,)
        if None in members and not (known.has_null_count and known.null_count == 0):
            return True
        return any(_may_meet(known, "<=", each) and _may_meet(known, ">=", each) for each in members)
    if value is None and op != "!=":
        return False
    if op == "!=" or not known.has_min_max or type(low := known.min) not in _EXACT:
        return True
    high = known.max
    if low != low or high != high:
        return True
    return bool({"<": low < value, "<=": low <= value, ">": high > value, ">=": high >= value}[op])
