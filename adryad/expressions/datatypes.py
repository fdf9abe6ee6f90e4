"""Data types: what is known of a record or a value, for readers, expressions, the optimizer and writers.

`None` stands for an unknown type. A value of any type may also be None, as in SQL and Arrow.
"""

import datetime
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import reduce
from types import NoneType
from typing import Any, Literal
from uuid import UUID


@dataclass(frozen=True)
class Scalar:
    """The type of a single value, of one of the classes in `SAMPLES`."""

    type: type
    scale: int | None = None  # Of Decimals that all have the same number of places.

    def __str__(self) -> str:
        return self.type.__name__


@dataclass(frozen=True)
class Row:
    """The type of a record with fixed fields, by name or by position."""

    form: Literal["dict", "tuple", "list", "object"]
    fields: tuple[tuple[Any, DataType], ...]
    optional: bool = False  # Whether the whole of it is ever None.
    cls: type | None = None  # The dataclass of an "object".

    def __str__(self) -> str:
        if self.form in ("tuple", "list"):
            text = f"{self.form}[{', '.join(str(each or 'Any') for _, each in self.fields)}]"
        else:
            text = "{" + ", ".join(f"{name}: {each or 'Any'}" for name, each in self.fields) + "}"
        return text + " | None" * self.optional


@dataclass(frozen=True)
class Many:
    """The type of a list, set or tuple of any length."""

    type: type
    of: DataType

    def __str__(self) -> str:
        return f"{self.type.__name__}[{self.of}]"


@dataclass(frozen=True)
class Union:
    """The type of a value that is one of several scalars, such as `int | float`."""

    options: frozenset[Scalar]


@dataclass(frozen=True)
class Opaque:
    """A declared type that adryad cannot see into, such as an enum, a plain `dict` or a pyarrow type."""

    annotation: Any


DataType = Scalar | Row | Many | Union | Opaque | None

BOOL, INT, FLOAT, STR, NONE = Scalar(bool), Scalar(int), Scalar(float), Scalar(str), Scalar(NoneType)
BYTES, DECIMAL = Scalar(bytes), Scalar(Decimal)
DATE, DATETIME, TIME = Scalar(datetime.date), Scalar(datetime.datetime), Scalar(datetime.time)

# Each scalar class, with a value on which type inference tries functions.
SAMPLES: dict[type, Any] = {
    **{each: each(1) for each in (bool, int, float, str, Decimal, datetime.time, datetime.timedelta)},
    bytes: b"1",
    UUID: UUID(int=1),
    datetime.date: datetime.date(2000, 1, 1),
    datetime.datetime: datetime.datetime(2000, 1, 1),
}


def of_value(value: Any) -> DataType:
    """The type of a scalar, or of a list of scalars."""
    own = type(value)
    if own is Decimal and isinstance(exponent := value.as_tuple().exponent, int):
        return Scalar(Decimal, -exponent)
    if own is list and value:
        return Many(list, reduce(common, map(of_value, value)))
    return Scalar(own) if own in SAMPLES or value is None else None


def tuple_of(*dtypes: DataType) -> Row:
    return Row("tuple", tuple(enumerate(dtypes)))


def options(dtype: DataType) -> list[DataType]:
    """The alternatives of a union, in a fixed order, or else just the type."""
    return sorted(dtype.options, key=repr) if isinstance(dtype, Union) else [dtype]


def common(one: DataType, other: DataType) -> DataType:
    """The narrowest type that has the values of both."""
    if other in (one, NONE) or one == NONE:
        return other if one == NONE else one
    if isinstance(one, Row) and isinstance(other, Row):
        theirs = dict(other.fields)
        if (one.form, one.cls, dict(one.fields).keys()) != (other.form, other.cls, theirs.keys()):
            return None
        fields = tuple((name, common(each, theirs[name])) for name, each in one.fields)
        return replace(one, fields=fields, optional=one.optional or other.optional)
    if isinstance(one, Many) and isinstance(other, Many) and one.type is other.type:
        return Many(one.type, common(one.of, other.of))
    both = options(one) + options(other)
    scalars = [each for each in both if isinstance(each, Scalar)]
    return Union(frozenset(scalars)) if scalars == both else None


def family(dtype: DataType) -> type | None:
    """The class of values that a scalar may equal: `float` for any number, and otherwise its own."""
    if not isinstance(dtype, Scalar) or dtype == NONE:
        return None
    return float if dtype.type in (bool, int, Decimal) else dtype.type


def name_of(dtype: DataType) -> str:
    """A type's name, for messages."""
    if isinstance(dtype, Union):
        return " | ".join(dict.fromkeys(map(name_of, options(dtype))))
    if isinstance(dtype, (Scalar, Many)):
        return dtype.type.__name__
    return dtype.form if isinstance(dtype, Row) else "anything"
