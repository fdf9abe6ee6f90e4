"""Casts of Arrow arrays. pyarrow's own fail where a nested part has only None."""

from itertools import pairwise
from typing import Any

import pyarrow as pa

from adryad.records.arrow_values import spread


def as_field(array: Any, field: Any, excused: int = 0) -> Any:
    """So many None are `excused`, as they stand for a missing whole."""
    if array.null_count > excused and not field.nullable:
        raise TypeError(f"{field.name} is None or missing, which the schema does not allow")
    return cast(array, field.type)


def cast(array: Any, kind: Any) -> Any:
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if isinstance(array, pa.ExtensionArray):
        return cast(array.storage, kind)
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, cast(array, kind.storage_type))
    if pa.types.is_dictionary(kind):
        array = cast(array, kind.value_type).dictionary_encode()
    elif pa.types.is_integer(array.type) and pa.types.is_decimal(kind):
        array = array.cast(pa.decimal128(20))  # pyarrow would ask for room for the largest integer.
    return _nested(array, kind) if kind.num_fields else array.cast(kind)


def _nested(array: Any, kind: Any) -> Any:
    mask = array.is_null() if array.null_count else None
    if pa.types.is_struct(kind):
        own = dict(zip(array.type.names, array.flatten(), strict=True))
        parts = [as_field(own.get(x.name, pa.nulls(len(array))), x, array.null_count) for x in kind]
        return pa.StructArray.from_arrays(parts, fields=list(kind), mask=mask)
    ends, items = spread(array)
    if pa.types.is_fixed_size_list(kind):
        return pa.FixedSizeListArray.from_arrays(_evenly(array, ends, items, kind), type=kind, mask=mask)
    items = as_field(items, kind.field(0))
    if pa.types.is_map(kind):
        return pa.MapArray.from_arrays(ends, *items.flatten(), kind, mask=mask)
    made = pa.LargeListArray if pa.types.is_large_list(kind) else pa.ListArray
    return made.from_arrays(ends, items, kind, mask=mask)


def _evenly(lists: Any, ends: list[int], items: Any, kind: Any) -> Any:
    """The items for lists of one size, where a missing list takes as much room as any."""
    size = kind.list_size
    if set(lists.value_lengths().unique().to_pylist()) - {None, size}:
        raise TypeError(f"a list does not have {size} items")
    if lists.null_count:
        places = [place for span in pairwise(ends) for place in range(*span) or [None] * size]
        items = items.take(pa.array(places, pa.int64()))
    return as_field(items, kind.value_field, size * lists.null_count)
