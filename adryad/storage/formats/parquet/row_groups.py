"""Row group pruning: which Parquet statistics can be believed, and what they rule out."""

import datetime
import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any

from adryad.storage.formats.parquet import thrift
from adryad.storage.formats.parquet.files import ParquetFile

_COMPARABLE = (bool, int, float, str, Decimal, datetime.date, datetime.datetime)
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 12}
_DATA_PAGE_OFFSET, _STATISTICS = 9, 12  # Fields of Thrift's ColumnMetaData.
# The first version of each writer to order text, decimals and unsigned numbers by value, not by signed bytes.
_ORDERS_BY_VALUE = {
    "parquet-mr": (1, 10),
    "parquet-java": (1, 10),
    "parquet-cpp-arrow": (4,),
    "parquet-rs": (53,),
    "duckdb": (),
    "polars": (),
}


@lru_cache
def _orders_by_value(writer: str | None) -> bool:
    name, _, rest = (writer or "").lower().partition(" ")
    version = tuple(map(int, re.findall(r"\d+", rest)[:2]))
    return name in _ORDERS_BY_VALUE and version >= _ORDERS_BY_VALUE[name]


def _has_plain_order(column: Any) -> bool:
    return not column.physical_type.endswith("BYTE_ARRAY") and not column.converted_type.startswith("UINT")


def _can_decode(parquet: ParquetFile, column: Any, chunk: Any) -> bool:
    """Whether a chunk's bounds have their type's length. pyarrow aborts the process on short ones."""
    if column.physical_type == "BYTE_ARRAY" or not chunk.is_stats_set:
        return True
    # The chunk is found by its size and offset, since Python would be slow to parse the whole footer.
    mark = thrift.long_field(1, chunk.total_compressed_size) + thrift.long_field(2, chunk.data_page_offset)
    try:
        start = parquet.raw_footer.index(mark) + len(mark)
        known = thrift.read_struct(parquet.raw_footer, start, _DATA_PAGE_OFFSET, _STATISTICS)[0][_STATISTICS]
    except ValueError, LookupError:
        return False
    width = _WIDTHS.get(column.physical_type, column.length)
    return all(len(bound) == width for bound in known.values() if type(bound) is bytes)


def _statistics(parquet: ParquetFile, number: int, name: str) -> Any:
    """A column's statistics in a row group. None if it is nested or has none; False if they are malformed."""
    leaves = parquet.leaves.get(name, ())
    if len(leaves) != 1 or parquet.schema.field(name).type.num_fields:
        return None
    (chunk,) = parquet.chunks(number, [name])
    column = parquet.metadata.schema.column(leaves[0])
    if chunk.physical_type != column.physical_type:  # pyarrow would abort the process.
        return None
    return _can_decode(parquet, column, chunk) and chunk.statistics


def _are_sound(parquet: ParquetFile, number: int, name: str, known: Any) -> bool:
    if known.has_null_count and not 0 <= known.null_count <= parquet.sizes[number]:
        return False
    column = parquet.metadata.schema.column(parquet.leaves[name][0])
    if known.has_null_count and known.null_count and not column.max_definition_level:
        return False
    # pyarrow itself hides the bounds of text from writers that ordered it wrongly.
    is_ordered = _has_plain_order(column) or column.logical_type.type == "STRING"
    if not (is_ordered or _orders_by_value(parquet.metadata.created_by)):
        return False
    try:
        return not known.has_min_max or bool(known.min <= known.max)  # Not so of a NaN.
    except TypeError, ValueError, ArithmeticError:  # Such as a date past the year 9999.
        return False


def others_may_trust(parquet: ParquetFile, number: int, name: str) -> bool:
    """Whether the column's statistics mislead no reader, and show only values that Python can hold."""
    column = parquet.metadata.schema.column(parquet.leaves[name][0])
    if not (_has_plain_order(column) or _orders_by_value(parquet.metadata.created_by)):
        return False
    known = _statistics(parquet, number, name)
    if column.logical_type.type in ("DATE", "TIMESTAMP") and not (
        known and (known.has_min_max or _only_none(known))
    ):
        return False
    return known is None or (known and _are_sound(parquet, number, name, known))


def has_no_none(parquet: ParquetFile, number: int, name: str) -> bool:
    known = _statistics(parquet, number, name)
    return not parquet.schema.field(name).nullable or bool(
        known and known.has_null_count and not known.null_count
    )


def may_match(parquet: ParquetFile, number: int, tests: Sequence[tuple[str, str, Any]]) -> bool:
    """Whether a row of the group may meet all the tests. Each is a column, an operator and a constant."""
    for name, op, value in tests:
        with suppress(TypeError, ValueError, ArithmeticError, KeyError):
            known = _statistics(parquet, number, name)
            if known and _are_sound(parquet, number, name, known) and not _may_meet(known, op, value):
                return False
    return True


def _only_none(known: Any) -> bool:
    return bool(known.has_null_count and known.null_count and not known.num_values)


def _may_meet(known: Any, op: str, value: Any) -> bool:
    if op in ("is_none", "==", "is_in"):
        members = value if op == "is_in" else (value,)
        if None in members and not (known.has_null_count and known.null_count == 0):
            return True
        return any(_may_meet(known, "<=", each) and _may_meet(known, ">=", each) for each in members)
    if value is None and op != "!=":
        return False
    if _only_none(known):
        return op == "!=" and value is not None
    if op == "!=" or not known.has_min_max or type(low := known.min) not in _COMPARABLE:
        return True
    high = known.max
    # Times in one zone compare by the clock, which the statistics' UTC does not follow.
    if getattr(low, "tzinfo", None):
        return True
    return bool({"<": low < value, "<=": low <= value, ">": high > value, ">=": high >= value}[op])
