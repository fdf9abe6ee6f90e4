"""The mapping between adryad's data types and Arrow's, in both directions."""

import datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any
from uuid import UUID

import pyarrow as pa

from adryad.expressions.datatypes import DATETIME, DataType, Many, Opaque, Row, Scalar
from adryad.records.arrow_types import DIGITS, NULL

ARROW_TYPES = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    bytes: pa.binary(),
    UUID: pa.uuid(),
    datetime.date: pa.date32(),
    datetime.datetime: pa.timestamp("us"),
    datetime.time: pa.time64("us"),
    datetime.timedelta: pa.duration("us"),
}
_is = pa.types
_READ_AS = {
    bool: (_is.is_boolean,),
    int: (_is.is_integer,),
    float: (_is.is_float32, _is.is_float64),
    str: (_is.is_string, _is.is_large_string, _is.is_string_view),
    datetime.date: (_is.is_date,),
}


def to_arrow(dtype: DataType, *, digits: int = DIGITS, is_declared: bool = False) -> Any:
    """The usual Arrow type, or the null type where only the values can tell. Decimals get so many `digits`.

    A declared `datetime` leaves its zone and unit to the values. A declared type that Arrow has nothing for
    raises TypeError.
    """

    def inner(part: DataType) -> Any:
        return to_arrow(part, digits=digits, is_declared=is_declared)

    match dtype:
        case Scalar(scale=int(scale)) if scale in range(digits):
            return pa.decimal128(digits, scale)
        case Scalar():
            return NULL if is_declared and dtype == DATETIME else ARROW_TYPES.get(dtype.type, NULL)
        case Many() if dtype.type is list or not is_declared:
            return pa.list_(inner(dtype.of))
        case Row(form="dict" | "object") if dtype.fields:
            return pa.struct({str(name): inner(each) for name, each in dtype.fields})
        case Opaque(pa.DataType()):
            return dtype.annotation
    if is_declared and dtype not in (None, Opaque(list), Opaque(dict)):
        raise TypeError(dtype)
    return NULL


@lru_cache
def from_arrow(stored: Any) -> DataType:
    """The type of the values that such a column gives, if SQL can hold them; otherwise unknown."""
    if _is.is_dictionary(stored):
        return from_arrow(stored.value_type)
    if _is.is_decimal(stored):
        return Scalar(Decimal, stored.scale)
    if _is.is_timestamp(stored):
        return None if stored.tz or stored.unit == "ns" else DATETIME
    return next((Scalar(cls) for cls, tests in _READ_AS.items() if any(x(stored) for x in tests)), None)
