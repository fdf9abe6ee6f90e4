"""Conversion of Arrow arrays to Python values, which are the same whether or not pandas is installed."""

from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

import pyarrow as pa

from adryad import nanoseconds
from adryad.errors import DataError
from adryad.records.batches import Records
from adryad.records.builders import builder

UNREADABLE = (ValueError, OverflowError, LookupError, pa.ArrowException)


def records_of(table: Any) -> Records:
    """The records of a table, a record batch or an array."""
    if not hasattr(table, "column_names"):
        return values_of(table)
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        try:
            columns.append(values_of(column))
        except UNREADABLE as error:
            raise DataError(
                f"the column {name!r} has a value that Python cannot hold ({error}); cast it, or drop it"
            ) from None
    if not columns:
        return [{} for _ in range(len(table))]
    return builder(dict, tuple(table.column_names))(zip(*columns, strict=True))


def has_part(arrow_type: Any, test: Callable[[Any], bool]) -> bool:
    """Whether the type, or any inside it, passes the test."""
    if pa.types.is_dictionary(arrow_type):
        return test(arrow_type) or has_part(arrow_type.value_type, test)
    return test(arrow_type) or any(
        has_part(arrow_type.field(place).type, test) for place in range(arrow_type.num_fields)
    )


def counts_nanoseconds(arrow_type: Any) -> bool:
    return getattr(arrow_type, "unit", None) == "ns"


def values_of(array: Any, wrapped: Any = None) -> Records:
    """An array's values. `wrapped` is the same array in nanoseconds, which may have overflowed."""
    arrow_type = array.type
    if wrapped is None and not has_part(arrow_type, counts_nanoseconds):
        values: Records = array.to_pylist()
        return values
    if isinstance(array, pa.ChunkedArray):
        return [value for chunk in array.chunks for value in values_of(chunk)]
    if pa.types.is_dictionary(arrow_type):
        return values_of(array.dictionary_decode())
    if pa.types.is_struct(arrow_type):
        rows = builder(dict, tuple(arrow_type.names))(_rows(array, wrapped))
    elif arrow_type.num_fields:
        rows = _lists(array, wrapped)
    elif counts_nanoseconds(arrow_type):
        return _times(array)
    else:
        return _times_beside(array, wrapped) if pa.types.is_timestamp(arrow_type) else values_of(array)
    if not array.null_count:
        return rows
    return [row if there else None for row, there in zip(rows, array.is_valid().to_pylist(), strict=True)]


def _rows(structs: Any, wrapped: Any) -> Records:
    others = [None] * structs.type.num_fields if wrapped is None else wrapped.flatten()
    return list(zip(*map(values_of, structs.flatten(), others), strict=True))


def spread(lists: Any) -> tuple[list[int], Any]:
    """Where each list or map starts and the last ends, and all their items. A missing one has none."""
    if pa.types.is_map(lists.type):
        ends = lists.offsets.to_pylist()
        return [end - ends[0] for end in ends], lists.values[ends[0] : ends[-1]]
    return [0, *accumulate(lists.value_lengths().fill_null(0).to_pylist())], lists.flatten()


def _lists(array: Any, wrapped: Any) -> Records:
    (ends, inner), others = spread(array), None if wrapped is None else spread(wrapped)[1]
    items = (_rows if pa.types.is_map(array.type) else values_of)(inner, others)
    return [items[start:stop] for start, stop in pairwise(ends)]


@lru_cache
def _in_microseconds(arrow_type: Any) -> Any:
    if pa.types.is_timestamp(arrow_type):
        return pa.timestamp("us", arrow_type.tz)
    return pa.duration("us") if pa.types.is_duration(arrow_type) else pa.time64("us")


def _times(array: Any) -> Records:
    """Times with nanoseconds. pyarrow would give pandas' types or, without pandas, lose the nanoseconds."""
    coarse = _in_microseconds(array.type)
    try:
        return values_of(array.cast(coarse))
    except pa.ArrowInvalid:
        counts = array.view(pa.int64()).to_pylist()
        times = pa.array([count and count // 1000 for count in counts], pa.int64()).view(coarse).to_pylist()
        return list(map(nanoseconds.joined, times, [count and count % 1000 for count in counts]))


def _times_beside(array: Any, wrapped: Any) -> Records:
    import pyarrow.compute as pc  # Slow to import, and seldom needed.

    # The product overflows just as `wrapped` did, so the difference is exact.
    rest = pc.subtract(wrapped.view(pa.int64()), pc.multiply(array.view(pa.int64()), 1000))
    if not pc.max(rest).as_py():
        return values_of(array)
    return list(map(nanoseconds.joined, array.to_pylist(), rest.to_pylist()))
