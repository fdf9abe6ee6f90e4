"""Lossless conversion of Python values to Arrow arrays. `like` is the type that they had or should have."""

import dataclasses
import datetime
from collections.abc import Mapping
from contextlib import suppress
from itertools import accumulate, chain
from operator import countOf
from types import NoneType
from typing import Any

import pyarrow as pa

from adryad import nanoseconds
from adryad.records.arrow_casts import cast
from adryad.records.arrow_datatypes import ARROW_TYPES
from adryad.records.arrow_types import NULL, is_list, parts_of, underlying
from adryad.records.batches import Records
from adryad.records.fields import columns_of, dict_columns

UNFIT = (pa.ArrowException, TypeError, OverflowError)
_PLAIN: dict[type, Any] = {each: ARROW_TYPES[each] for each in (str, int, float, bool)}
_TIMES = (datetime.datetime, datetime.time, datetime.timedelta)
_is = pa.types
_FAMILIES = (_is.is_integer, _is.is_floating, _is.is_timestamp, _is.is_time, _is.is_duration)


def column_of(name: str, values: Records, like: Any) -> tuple[Any, Any]:
    """A column's field and array. `like` is a field, or None. Raises one of `UNFIT`."""
    array = array_of(values, NULL if like is None else like.type)
    may_lack = like is None or like.nullable or bool(array.null_count) or array.type == NULL
    return pa.field(name, array.type, may_lack), array


def array_of(values: Records, like: Any = NULL) -> Any:
    """An array of the plainest type that holds the values. `stored_as` then picks the type to store."""
    classes, like = set(map(type, values)) - {NoneType}, underlying(like)
    if not classes:
        return pa.nulls(len(values))
    if len(classes) == 1 and (plain := _PLAIN.get(next(iter(classes)))):
        try:
            return _narrowed(pa.array(values, plain), like)  # Naming the type saves a pass.
        except OverflowError:
            return pa.array(values, pa.uint64())
    if _is.is_map(like) and (maps := _maps(values, like)) is not None:
        return maps
    if any(map(_has_fields, classes)):
        return _structs(values, classes, like)
    if all(issubclass(cls, (list, tuple)) for cls in classes):
        return _lists(values, like)
    if all(issubclass(cls, _TIMES) for cls in classes):
        return _narrowed(_times(values, classes), like)
    # pyarrow would bend these to fit the first value, such as a datetime to a date.
    is_odd = [issubclass(cls, (str, bool, list, tuple, *_TIMES)) for cls in classes]
    if len(classes) > 1 and any(is_odd) and len(set(map(_family, classes))) > 1:
        raise _mixed(classes)
    return _narrowed(pa.array(values), like)


def _family(cls: type) -> Any:
    if issubclass(cls, (list, tuple, set)) or cls.__name__ == "ndarray":
        return list
    return str if issubclass(cls, str) else cls.__name__


def _mixed(classes: set[type]) -> TypeError:
    return TypeError(f"it mixes {' and '.join(sorted(cls.__name__ for cls in classes))}")


def _narrowed(array: Any, like: Any) -> Any:
    """The array cast to `like`, if that is of the same family and holds every value exactly."""
    own = array.type
    if like is NULL or own == like:
        return array
    is_bytes = _is.is_binary(own) and _is.is_fixed_size_binary(like)
    if not is_bytes and not any(is_one(own) and is_one(like) for is_one in _FAMILIES):
        return array
    if _is.is_timestamp(own) and (own.tz, like.tz) != ("UTC", "+00:00"):
        like = pa.timestamp(like.unit, own.tz)
    with suppress(pa.ArrowInvalid):
        narrow = array.cast(like)
        if not _is.is_floating(own):
            return narrow
        bits = pa.binary(own.byte_width)  # So that a NaN equals itself.
        if narrow.cast(own).view(bits).equals(array.view(bits)):
            return narrow
    return array


def _times(values: Records, classes: set[type]) -> Any:
    rest: Records = []
    if not classes <= set(_TIMES):
        # pandas' missing time is a datetime that does not equal itself.
        parts = [
            (None, 0) if x is None or type(x).__name__ == "NaTType" else nanoseconds.split(x) for x in values
        ]
        values, rest = [plain for plain, _ in parts], [count for _, count in parts]
        classes = set(map(type, values)) - {NoneType}
    if len(classes) > 1:
        raise _mixed(classes)
    zones = [] if datetime.timedelta in classes else [each.tzinfo for each in values if each is not None]
    naive = countOf(zones, None)
    if naive < len(zones) and datetime.time in classes:
        raise TypeError("a column cannot keep the zone of a time of day, as it can a datetime's")
    if 0 < naive < len(zones):
        raise TypeError("it mixes times with and without a time zone")
    is_spread = zones and countOf(zones, zones[0]) < len(zones)
    is_spread = is_spread and len(set(map(pa.lib.tzinfo_to_string, zones))) > 1
    array = pa.array(values, pa.timestamp("us", "UTC") if is_spread else None)
    if not any(rest):
        return array
    fine = {datetime.time: pa.time64("ns"), datetime.timedelta: pa.duration("ns")}.get(classes.pop())
    counts = zip(array.view(pa.int64()).to_pylist(), rest, strict=True)
    try:
        whole = pa.array(
            [None if count is None else count * 1000 + more for count, more in counts], pa.int64()
        )
    except OverflowError:
        raise TypeError("it has nanoseconds, which a column keeps only within 292 years of 1970") from None
    return whole.view(fine or pa.timestamp("ns", array.type.tz))


def _has_fields(cls: type) -> bool:
    is_named_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
    return is_named_tuple or issubclass(cls, Mapping) or dataclasses.is_dataclass(cls)


def _missing(values: Records) -> Any:
    missing = [each is None for each in values]
    return pa.array(missing, pa.bool_()) if any(missing) else None


def _as_dict(value: Any) -> dict[Any, Any]:
    return {name: each for name, (each,) in (columns_of([value]) or {}).items()}


def _structs(values: Records, classes: set[type], like: Any) -> Any:
    if not all(map(_has_fields, classes)):
        raise _mixed(classes)
    there = [each for each in values if each is not None]
    columns = (columns_of(there) or {}) if len(classes) == 1 else dict_columns(list(map(_as_dict, there)))
    if odd := [name for name in columns if not isinstance(name, str)]:
        raise TypeError(f"it has the key {odd[0]!r}, which is not text; only a declared map can hold that")
    if not columns:
        return pa.array([None if each is None else {} for each in values], pa.struct([]))
    known = parts_of(like) if _is.is_struct(like) else {}
    fields, arrays = zip(*[column_of(name, x, known.get(name)) for name, x in columns.items()], strict=True)
    structs = pa.StructArray.from_arrays(arrays, fields=fields)
    if len(there) == len(values):
        return structs
    places = iter(range(len(there)))
    return structs.take(pa.array([None if each is None else next(places) for each in values], pa.int32()))


def _flattened(lists: Records) -> tuple[Any, Records]:
    ends = pa.array([0, *accumulate([len(each) if each else 0 for each in lists])], pa.int32())
    return ends, list(chain.from_iterable(filter(None, lists)))


def _lists(values: Records, like: Any) -> Any:
    ends, items = _flattened(values)
    try:
        field, inner = column_of("item", items, like.value_field if is_list(like) else None)
    except UNFIT:
        # A map is read as pairs, whose two sides need not be of one type.
        if set(map(type, items)) != {tuple} or (maps := _maps(values, pa.map_(pa.string(), NULL))) is None:
            raise
        return maps
    lists = pa.ListArray.from_arrays(ends, _whole(inner), pa.list_(field), mask=_missing(values))
    if _is.is_fixed_size_list(like) and {len(x) for x in values if x is not None} == {like.list_size}:
        return cast(lists, pa.list_(field, like.list_size))
    return lists


def _whole(array: Any) -> Any:
    """The array, which must be in one piece: pyarrow gives over 2 GiB of text in chunks."""
    if isinstance(array, pa.ChunkedArray):
        raise TypeError("the lists of one batch hold over 2 GiB of text")
    return array


def _maps(values: Records, like: Any) -> Any:
    """An array of maps, or None unless each value is a mapping or a list of pairs."""
    values = [list(each.items()) if isinstance(each, Mapping) else each for each in values]
    if not set(map(type, values)) <= {list, NoneType}:
        return None
    ends, pairs = _flattened(values)
    if not set(map(type, pairs)) <= {tuple, list} or not set(map(len, pairs)) <= {2}:
        return None
    keys = array_of([key for key, _ in pairs], like.key_type) if pairs else pa.array([], like.key_type)
    if keys.null_count:
        return None
    field, items = column_of("value", [item for _, item in pairs], like.item_field)
    map_type = pa.map_(keys.type, field)
    return pa.MapArray.from_arrays(ends, _whole(keys), _whole(items), map_type, mask=_missing(values))
