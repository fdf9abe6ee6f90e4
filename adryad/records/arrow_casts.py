"""Casts of Arrow arrays. pyarrow's own fail where a nested part has only None."""

from itertools import pairwise
from typing import Any

import pyarrow as pa

from adryad.records.arrow_values import spread


def as_field(array: Any, field: Any, excused: int = 0) -> Any:
    """Cast an array to a field. So many nulls are `excused`, since they stand for a missing parent."""
    if array.null_count > excused and not field.nullable:
        raise TypeError(f"{field.name} is None or missing, which the schema does not allow")
    return cast(array, field.type)


def cast(array: Any, arrow_type: Any) -> Any:
    if array.type == arrow_type:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), arrow_type)
    if isinstance(array, pa.ExtensionArray):
        return cast(array.storage, arrow_type)
    if isinstance(arrow_type, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(arrow_type, cast(array, arrow_type.storage_type))
    if pa.types.is_dictionary(arrow_type):
        array = cast(array, arrow_type.value_type).dictionary_encode()
    elif pa.types.is_integer(array.type) and pa.types.is_decimal(arrow_type):
        array = array.cast(pa.decimal128(20))  # pyarrow would ask for room for the largest integer.
    return _nested(array, arrow_type) if arrow_type.num_fields else array.cast(arrow_type)


def _nested(array: Any, arrow_type: Any) -> Any:
    mask = array.is_null() if array.null_count else None
    if pa.types.is_struct(arrow_type):
        own = dict(zip(array.type.names, array.flatten(), strict=True))
        parts = [as_field(own.get(x.name, pa.nulls(len(array))), x, array.null_count) for x in arrow_type]
        return pa.StructArray.from_arrays(parts, fields=list(arrow_type), mask=mask)
    ends, items = spread(array)
    if pa.types.is_fixed_size_list(arrow_type):
        return pa.FixedSizeListArray.from_arrays(
            _evenly(array, ends, items, arrow_type), type=arrow_type, mask=mask
        )
    items = as_field(items, arrow_type.field(0))
    if pa.types.is_map(arrow_type):
        return pa.MapArray.from_arrays(ends, *items.flatten(), arrow_type, mask=mask)
    made = pa.LargeListArray if pa.types.is_large_list(arrow_type) else pa.ListArray
    return made.from_arrays(ends, items, arrow_type, mask=mask)


def _evenly(lists: Any, ends: list[int], items: Any, arrow_type: Any) -> Any:
    """The items for lists of one size, where a missing list takes as much room as any."""
    size = arrow_type.list_size
    if set(lists.value_lengths().unique().to_pylist()) - {None, size}:
        raise TypeError(f"a list does not have {size} items")
    if lists.null_count:
        places = [place for span in pairwise(ends) for place in range(*span) or [None] * size]
        items = items.take(pa.array(places, pa.int64()))
    return as_field(items, arrow_type.value_field, size * lists.null_count)
