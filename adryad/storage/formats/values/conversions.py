"""Casts values that already have types, such as Parquet's, to the types of a schema."""

import datetime
import typing
from decimal import Decimal
from types import NoneType
from typing import Any

import msgspec

from adryad.records.batches import Records
from adryad.storage.formats.schemas import Field
from adryad.storage.formats.values.conventions import Conventions
from adryad.storage.formats.values.parsing import Spelling, is_structured

_NUMBERS = (int, float, Decimal)


def converted(
    name: str, values: Records, field: Field, spelling: Spelling, file: Conventions | None = None
) -> Records:
    """A column's values in the field's type. Raises ValueError for one that does not fit."""
    if field.annotation in (Any, object) or set(map(type, values)) <= {
        field.annotation,
        *[NoneType] * field.optional,
    }:
        return values
    read, results = spelling.reader(field.annotation, file, name), []
    for value in values:
        try:
            if isinstance(value, str) and field.annotation is not str:
                results.append(None if field.optional and not value.strip() else read(value))
            else:
                results.append(_converted(value, field))
        except (ValueError, TypeError, ArithmeticError) as error:
            raise ValueError(f"the field {name!r} cannot be {value!r:.60}: {error}") from None
    return results


def _converted(value: Any, field: Field) -> Any:
    kind, own = field.annotation, type(value)
    if value is None and not field.optional:
        raise ValueError("it is null; add `| None` to its type")
    if value is None or own is kind:
        return value
    if own in _NUMBERS and kind in _NUMBERS:
        if kind is int and value != int(value):
            raise ValueError("it is not a whole number; make the field a float")
        if kind is int and own is float and abs(value) > 1 << 53:
            raise ValueError("its last digits were rounded away; make the field a float")
        return kind(repr(value) if own is float and kind is Decimal else value)
    if kind is str and not isinstance(value, (list, dict)):
        return value.decode() if own is bytes else str(value)
    if kind is datetime.date and isinstance(value, datetime.datetime):
        if value.time() != datetime.time():
            raise ValueError("it has a time of day; make the field a datetime")
        return value.date()
    if kind is datetime.datetime and own is datetime.date:
        return datetime.datetime.combine(value, datetime.time())
    if kind in (datetime.datetime, datetime.time, datetime.timedelta):
        if not isinstance(value, kind):  # A number could count seconds, or any part of them.
            raise ValueError(f"it is no {kind.__name__}; read it as it is, and convert it with `map`")
        return value
    if not isinstance(kind, type) and not is_structured(kind):
        return kind(value)
    is_map = own is list and (typing.get_origin(kind) or kind) is dict
    try:
        return msgspec.convert(dict(value) if is_map else value, kind, strict=kind is not bool)
    except msgspec.ValidationError as error:
        raise ValueError(f"{error}; correct it, or change the field's type") from None
