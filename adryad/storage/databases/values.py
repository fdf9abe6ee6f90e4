"""The types of database columns, and checks that the values to write fit them exactly."""

import builtins
import datetime
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any
from uuid import UUID

from adryad.errors import DataError, UsageError
from adryad.expressions.datatypes import DATETIME, SAMPLES, DataType, Many, Opaque, Scalar
from adryad.records.batches import Records
from adryad.storage.formats.schemas import Field

FLOAT_DIGITS = 15
MICROSECOND = datetime.timedelta(microseconds=1)
_NONE = type(None)


class Instant:
    """Stands for the type of datetimes that have a time zone."""


class Json:
    """Stands for the type of lists and dicts."""


_TYPES: dict[type, type] = {**{each: each for each in SAMPLES}, dict: Json, list: Json}
_SUPPORTED = "bool, int, float, Decimal, str, bytes, UUID, date, time, datetime, timedelta, list and dict"


@dataclass(frozen=True)
class Column:
    """What a database says of a column. A `type` of None is one that adryad knows nothing of."""

    type: builtins.type | None = None
    digits: int | None = None
    places: int | None = None
    is_sure: bool = True  # Whether the database itself keeps other types out.

    @property
    def declared(self) -> DataType:
        """The type that its values should have."""
        return DATETIME if self.type is Instant else Scalar(self.type) if self.type in SAMPLES else None

    @property
    def dtype(self) -> DataType:
        """The type that its values surely have. A column of text turns numbers into text."""
        return self.declared if self.is_sure or self.type is str else None


@dataclass(frozen=True)
class FieldStats:
    """Statistics of the values that some records hold in one field."""

    types: frozenset[type] = frozenset()
    bits: int = 0  # Of the widest integer, without its sign.
    digits: int = 0
    places: int = 0
    # The rest is `measured` only for a table that may exist already.
    grain: int = 0  # The most microseconds that all its times are multiples of.
    finest: int = -1000  # The places of its most precise number.
    float_digits: int = 0
    spaced: int = 0  # The length of the longest text that ends in a space.
    sizes: frozenset[int] = frozenset()  # Of its shortest and longest text or bytes.
    has_numeral: bool = False  # Text that spells a number.

    def __or__(self, other: FieldStats) -> FieldStats:
        names = "bits", "digits", "places", "finest", "float_digits", "spaced"
        largest: dict[str, Any] = {name: max(getattr(self, name), getattr(other, name)) for name in names}
        sizes = sorted(self.sizes | other.sizes)
        return FieldStats(
            self.types | other.types,
            grain=math.gcd(self.grain, other.grain),
            sizes=frozenset(sizes[:1] + sizes[-1:]),
            has_numeral=self.has_numeral or other.has_numeral,
            **largest,
        )


def name_of(cls: type) -> str:
    names: dict[type, str] = {Instant: "datetime with a time zone", Json: "list or dict"}
    return names.get(cls, cls.__name__)


def declared(name: str, field: Field) -> type:
    """The type of a new column for a schema's field."""
    if isinstance(dtype := field.dtype, Scalar):
        return dtype.type
    if dtype in (Opaque(list), Opaque(dict)) or (isinstance(dtype, Many) and dtype.type is list):
        return Json
    raise UsageError(f"no column can hold {name!r} as {field.annotation!r}; the types are {_SUPPORTED}")


def _plain(name: str, value: Any) -> Any:
    library = type(value).__module__.partition(".")[0]
    if library == "numpy" and value.ndim == 0 and value.dtype.kind in "biufSU":
        value = value.item()
    elif library == "pandas" and getattr(value, "nanosecond", None) == 0:
        value = value.to_pydatetime()
    if value is not None and type(value) not in _TYPES:
        raise DataError(
            f"the field {name!r} holds {value!r:.60}, and no column holds a {type(value).__name__}; "
            f"convert it to one of {_SUPPORTED}"
        )
    return value


def surveyed(name: str, values: Records) -> tuple[Records, FieldStats]:
    """A field's values as Python's own types, and their statistics."""
    if not (present := set(map(type, values)) - {_NONE}) <= _TYPES.keys():
        return surveyed(name, [_plain(name, each) for each in values])

    def those(cls: type) -> Records:
        return [each for each in values if type(each) is cls] if cls in present else []

    types = {_TYPES[each] for each in present - {datetime.datetime}}
    types |= {Instant if each.utcoffset() is not None else type(each) for each in those(datetime.datetime)}
    if any(each.tzinfo for each in those(datetime.time)):
        raise DataError(f"the field {name!r} holds a time of day with a zone; make it a datetime, or text")
    found = FieldStats(frozenset(types))
    if whole := those(int):
        bits = max(max(whole), ~min(whole)).bit_length()
        found = replace(found, bits=bits, digits=bits * 3 // 10 + 1)
    if exact := [each.as_tuple() for each in those(Decimal) if each.is_finite()]:
        places = max(map(_places, exact))
        found |= FieldStats(digits=max(len(each.digits) for each in exact), places=places)
    return values, found


def _places(number: Any) -> int:
    """A number's digits after the point, without the zeros at the end."""
    significant = len(bytes(number.digits).rstrip(b"\0"))
    return int(significant and significant - len(number.digits) - number.exponent)


def type_for(name: str, found: FieldStats) -> type:
    """The type of a new column for such values."""
    others = found.types - {int}
    if len(others) > 1 or (int in found.types and not others <= {float, Decimal}):
        raise DataError(f"the field {name!r} holds {listed(found.types)}; convert them to one type")
    return next(iter(others or found.types), str)


def listed(types: Iterable[type]) -> str:
    return " and ".join(sorted(map(name_of, types)))


def check_fits(name: str, found: FieldStats, column: Column) -> None:
    """Raise DataError for values that the column would silently convert or round."""
    if (cls := column.type) is None:
        return
    # Text is how one gives a value of these types as it is.
    also: set[type] = {int} if cls in (float, Decimal) else {str} if cls in (UUID, Json) else set()
    if not column.is_sure and cls is datetime.datetime:
        also = {Instant}
    if strays := found.types - {cls} - also:
        problem = f"holds {listed(strays)}, but its column is of {name_of(cls)}"
    elif cls is float and found.bits > 53:
        problem = "holds an integer that its column of floats would round"
    elif cls is Decimal and column.places is not None and found.places > max(column.places, 0):
        problem = (
            f"holds a number with {found.places} places, which its column would round to {column.places}"
        )
    elif cls is Decimal and not column.is_sure and column.digits and found.digits > column.digits:
        problem = f"holds a number of {found.digits} digits, of which its column would keep {column.digits}"
    else:
        return
    raise DataError(f"the field {name!r} {problem}; convert the values first")


def as_json(value: Any) -> str:
    try:
        if json.loads(text := json.dumps(value, allow_nan=False)) == value:
            return text
    except TypeError, ValueError:
        pass
    raise ValueError(f"JSON would not give {value!r:.60} back as it is")
