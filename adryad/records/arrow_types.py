"""Unification of Arrow types: a column's, from what its values need and what it had or was given.

The null type stands for one that is not yet known. Each function raises TypeError for types that clash.
"""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

NULL = pa.null()
DIGITS, MOST_DIGITS = 38, 76
_is = pa.types


def is_list(arrow_type: Any) -> bool:
    return hasattr(arrow_type, "value_field") and not _is.is_map(arrow_type)


def _is_text(arrow_type: Any) -> bool:
    return bool(
        _is.is_string(arrow_type) or _is.is_large_string(arrow_type) or _is.is_string_view(arrow_type)
    )


def _is_bytes(arrow_type: Any) -> bool:
    return bool(
        _is.is_binary(arrow_type) or _is.is_large_binary(arrow_type) or _is.is_binary_view(arrow_type)
    )


def _is_any_bytes(arrow_type: Any) -> bool:
    return _is_bytes(arrow_type) or _is.is_fixed_size_binary(arrow_type)


_SAME = (_is_text, _is_any_bytes, _is.is_floating, _is.is_decimal, _is.is_date, _is.is_time, _is.is_duration)


def underlying(arrow_type: Any) -> Any:
    """The type of the values behind an extension type or a dictionary."""
    if isinstance(arrow_type, pa.BaseExtensionType):
        return underlying(arrow_type.storage_type)
    return arrow_type.value_type if _is.is_dictionary(arrow_type) else arrow_type


def parts_of(fields: Iterable[Any]) -> dict[str, Any]:
    return {field.name: field for field in fields}


def _check_widens(arrow_type: Any, wider: Any, name: str) -> None:
    """Refuse a lossy cast. pyarrow would cast text to numbers and times to dates, and drop a time zone."""
    if _is.is_timestamp(arrow_type):
        widens = _is.is_timestamp(wider) and (wider.tz or not arrow_type.tz)
    elif _is.is_integer(arrow_type):
        widens = _is.is_integer(wider) or _is.is_floating(wider) or _is.is_decimal(wider)
    else:
        widens = arrow_type == wider or any(is_one(arrow_type) and is_one(wider) for is_one in _SAME)
    if not widens:
        raise TypeError(f"{name} is both {arrow_type} and {wider}")


def common_fields(ours: Iterable[Any], theirs: Iterable[Any], like: Iterable[Any]) -> list[Any]:
    """Fields that hold the values of both."""
    one, other, known = parts_of(ours), parts_of(theirs), parts_of(like)
    return [
        _common_field(one[name], other[name], known.get(name))
        if name in one and name in other
        else field.with_nullable(True)
        for name, field in (one | other).items()
    ]


def _common_field(one: Any, other: Any, like: Any) -> Any:
    arrow_type = _common(one.type, other.type, NULL if like is None else underlying(like.type), one.name)
    return pa.field(one.name, arrow_type, one.nullable or other.nullable)


def _common(one: Any, other: Any, like: Any, name: str) -> Any:
    if other in (one, NULL) or one == NULL:
        return other if one == NULL else one
    if _is.is_struct(one) and _is.is_struct(other):
        return pa.struct(common_fields(one, other, like if _is.is_struct(like) else ()))
    if _is.is_map(one) and _is.is_map(other):
        known = (like.key_field, like.item_field) if _is.is_map(like) else (None, None)
        return pa.map_(*map(_common_field, _sides(one), _sides(other), known))
    if is_list(one) and is_list(other):
        items = _common_field(one.value_field.with_name(name), other.value_field, _items(like))
        size = getattr(one, "list_size", -1)
        return pa.list_(items.with_name("item"), size if size == getattr(other, "list_size", -1) else -1)
    if _is.is_timestamp(one) and _is.is_timestamp(other) and bool(one.tz) == bool(other.tz):
        # Nanoseconds reach the fewest years, so a unit that some values forced outranks the one they had.
        units = {one.unit, other.unit} - {getattr(like, "unit", None)} or {one.unit}
        return pa.timestamp(
            max(units, key=["s", "ms", "us", "ns"].index), one.tz if one.tz == other.tz else "UTC"
        )
    if {one, other} == {pa.int64(), pa.uint64()}:  # Likewise.
        return pa.int64() if like == pa.uint64() else pa.uint64()
    try:
        both = [pa.schema({name: each}) for each in (one, other)]
        wider = pa.unify_schemas(both, promote_options="permissive").field(0).type
    except pa.ArrowException:
        raise TypeError(f"{name} is both {one} and {other}") from None
    _check_widens(one, wider, name)
    _check_widens(other, wider, name)
    return wider


def _sides(arrow_type: Any) -> tuple[Any, Any]:
    return arrow_type.key_field, arrow_type.item_field


def _items(arrow_type: Any) -> Any:
    return arrow_type.value_field if is_list(arrow_type) else None


def stored_fields(found: Iterable[Any], like: Iterable[Any], is_declared: bool, above: str = "") -> list[Any]:
    """The fields to store, for values that need these. What is not declared gives way to the values."""
    own, known = parts_of(found), parts_of(like)
    if not is_declared:
        return [_stored_field(field, known.get(name), False, above + name) for name, field in own.items()]
    if others := own.keys() - known.keys():
        raise TypeError(f"{above}{min(others)} is not in the schema")
    return [
        _stored_field(own.get(name, pa.field(name, NULL)), x, True, above + name) for name, x in known.items()
    ]


def _stored_field(found: Any, like: Any, is_declared: bool, name: str) -> Any:
    arrow_type = stored_as(found.type, NULL if like is None else like.type, is_declared, name)
    if like is None:
        return found.with_type(arrow_type)
    if is_declared:
        return like.with_type(arrow_type)
    return pa.field(found.name, arrow_type, found.nullable)


def stored_as(found: Any, like: Any, is_declared: bool, name: str) -> Any:
    """The type to store, for values that need the type `found` and had, or were declared, `like`."""
    is_declared = is_declared and like != NULL
    if _is.is_dictionary(like):
        inner = stored_as(found, like.value_type, is_declared, name)
        if is_declared or not (_is_text(inner) or _is_bytes(inner)):
            return like if is_declared else inner
        return pa.dictionary(pa.int32(), inner)  # Several files may have more values than any one's index.
    if isinstance(like, pa.BaseExtensionType) and found != like:
        inner = stored_as(found, like.storage_type, is_declared, name)
        return like if inner == like.storage_type else inner
    if found == NULL:
        return like
    if _is.is_struct(found) and (_is.is_struct(like) or not is_declared):
        return pa.struct(stored_fields(found, like if _is.is_struct(like) else (), is_declared, f"{name}."))
    if _is.is_map(found) and (_is.is_map(like) or not is_declared):
        known = _sides(like) if _is.is_map(like) else (None, None)
        return pa.map_(
            *[_stored_field(*each, is_declared, name) for each in zip(_sides(found), known, strict=True)]
        )
    if is_list(found) and (is_list(like) or not is_declared):
        items = _stored_field(found.value_field, _items(like), is_declared, name)
        size = getattr(like if is_declared else found, "list_size", -1)
        return pa.large_list(items) if _is.is_large_list(like) else pa.list_(items, size)
    if is_declared:
        _check_widens(found, like, name)
        return like
    if _is.is_decimal(found):
        return _decimal(found, like)
    is_alike = (_is_text(found) and _is_text(like)) or (_is_bytes(found) and _is_bytes(like))
    return like if is_alike else found


def _decimal(found: Any, like: Any) -> Any:
    """The decimal type to store. It has spare digits, so that later outputs get the same type."""
    whole, scale = found.precision - found.scale, max(0, found.scale)
    if _is.is_decimal(like):
        if scale <= like.scale and whole <= like.precision - like.scale:
            return like
        scale = max(scale, like.scale)
    return pa.decimal128(DIGITS, scale) if whole + scale <= DIGITS else pa.decimal256(MOST_DIGITS, scale)
