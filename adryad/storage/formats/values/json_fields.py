"""Converts the fields of JSON records to a schema's types."""

import datetime
import json
from decimal import Decimal, InvalidOperation
from functools import cache, lru_cache
from typing import Any

import msgspec
from msgspec import inspect as types

from adryad.storage.formats.schemas import Field, Schema
from adryad.storage.formats.values import numerals, times
from adryad.storage.formats.values.conventions import Conventions
from adryad.storage.formats.values.parsing import Spelling, is_structured

_decode_exactly = lru_cache(1)(json.JSONDecoder(parse_float=Decimal).decode)
_MOMENTS: dict[type, type] = {types.DateType: datetime.date, types.DateTimeType: datetime.datetime}
_SCALARS = {int: types.IntType, float: types.FloatType, str: types.StrType}


class JsonFields:
    """Converts one file's records. Text is read as in CSV, and a number must mean just one value."""

    def __init__(self, schema: Schema, spelling: Spelling, file: Conventions | None = None) -> None:
        self._fields, self._date_order = schema.fields, spelling.date_order
        self._readers = {
            name: spelling.reader(kind, file, name)
            for name, (kind, *_) in schema.fields.items()
            if isinstance(kind, type) and kind not in (Any, object) and not is_structured(kind)
        }
        self._type_of = cache(self._inspect)

    def typed(self, row: dict[str, Any], text: str = "{}") -> dict[str, Any]:
        """A record's fields in their types. `text` is the record as it was written. Raises ValueError."""
        typed, readers = {}, self._readers
        for name, field in self._fields.items():
            value = row.get(name)
            if type(value) is field.annotation:
                typed[name] = value
            elif name in row or not field.has_default:
                try:
                    if type(value) is str and name in readers:
                        typed[name] = None if field.optional and not value.strip() else readers[name](value)
                    else:
                        typed[name] = self._converted(name, value, field, text)
                except (ValueError, TypeError, ArithmeticError) as error:
                    raise ValueError(f"the field {name!r} cannot be {value!r:.60}: {error}") from None
        return typed

    def _inspect(self, name: str) -> tuple[types.Type, bool]:
        """A field's type as a tree, and whether any part of that is a Decimal."""
        tree = types.type_info(self._fields[name].annotation)
        return tree, "DecimalType" in repr(tree)

    def _converted(self, name: str, value: Any, field: Field, text: str) -> Any:
        kind = field.annotation
        if kind in (Any, object) or (value is None and field.optional):
            return value
        if value is None:
            raise ValueError("it is null or missing; add `| None` to its type")
        if not (isinstance(kind, type) or is_structured(kind)):
            return kind(value)
        tree, has_decimals = self._type_of(name)
        if not (has_decimals or kind is int or type(tree) in _MOMENTS):
            try:
                return msgspec.convert(value, kind)  # Strict conversion guesses at nothing.
            except msgspec.ValidationError:
                pass
        if not (kind is int and type(value) is float and _has_all_digits(value)):
            exact = value if type(value) is int else _decode_exactly(text).get(name, value)
            value = self._checked(value, exact, tree)
        try:
            return msgspec.convert(value, kind, strict=False)
        except msgspec.ValidationError as error:
            raise ValueError(f"{error}; correct it, or change the field's type") from None

    def _checked(self, value: Any, exact: Any, tree: Any) -> Any:
        """Converts the numbers that msgspec would round or take for Unix times. `exact` has their digits."""
        if isinstance(tree, types.Metadata):
            return self._checked(value, exact, tree.type)
        if isinstance(tree, types.UnionType):
            if any(type(each) is _SCALARS.get(type(value)) for each in tree.types):
                return value
            for each in tree.types:
                value = self._checked(value, exact, each)
            return value
        if type(value) is list:
            parts = _item_types(tree, len(value))
            return list(map(self._checked, value, exact, parts)) if len(parts) == len(value) else value
        if type(value) is dict:
            named = {each.encode_name: each.type for each in getattr(tree, "fields", ())}
            rest = getattr(tree, "value_type", None)
            return {key: self._checked(each, exact[key], named.get(key, rest)) for key, each in value.items()}
        is_number = type(value) in (int, float, str)
        if not (is_number and type(tree) in (types.IntType, types.DecimalType, *_MOMENTS)):
            return value
        try:
            number = Decimal(str(exact))
        except InvalidOperation:
            return value
        if type(tree) in _MOMENTS:
            return times.of_number(
                value if type(value) is not str else float(number), _MOMENTS[type(tree)], self._date_order
            )
        return numerals.exact_int(number) if type(tree) is types.IntType else number


def _has_all_digits(value: float) -> bool:
    """Whether no digits can have been lost, by a float or to an exponent."""
    return abs(value) < 1 << 53 and bool(value % 10)


def _item_types(tree: Any, count: int) -> list[Any]:
    """The type of each item of an array: of a tuple's, a named tuple's or a collection's."""
    if hasattr(tree, "item_type"):
        return [tree.item_type] * count
    return list(
        getattr(tree, "item_types", ()) or [each.type for each in getattr(tree, "fields", ())][:count]
    )
