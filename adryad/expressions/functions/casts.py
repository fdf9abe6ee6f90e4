"""Casts in expressions. Each target type is a function of its own, named as in `as_int`."""

import datetime
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any, Self

from adryad.errors import UsageError
from adryad.expressions.datatypes import DATE, DATETIME, DataType
from adryad.expressions.functions.definition import define, passing_none
from adryad.expressions.inference import sampled
from adryad.expressions.operand import Operand
from adryad.expressions.sql import only_if

_TARGETS: list[type] = []


def _cast(to: type, convert: Callable[[Any], Any], gives: DataType = None, /, **duckdb: str) -> None:
    """Define the cast to a type. `duckdb` has its SQL, by the type that it starts from."""
    _TARGETS.append(to)
    define(
        f"as_{to.__name__}",
        passing_none("{f}({0})", convert),
        returns=partial(sampled, gives=gives),
        shown=f"{{0}}.cast({to.__name__})",
        duckdb={to.__name__: "{0}", **duckdb},
    )


def _parsed(pattern: str, to: str) -> str:
    return only_if(f"regexp_full_match({{0}}, '{pattern}')", f"{{0}}::{to}")


def _as_datetime(value: Any) -> datetime.datetime:
    if isinstance(value, datetime.datetime):
        return value
    if isinstance(value, datetime.date):
        return datetime.datetime.combine(value, datetime.time())
    return datetime.datetime.fromisoformat(value)


_WHOLE = "trunc({0})::BIGINT"
_cast(int, int, float=_WHOLE, Decimal=_WHOLE, bool="{0}::BIGINT", str=_parsed("-?[0-9]+", "BIGINT"))
_cast(
    float,
    float,
    int="{0}::DOUBLE",
    bool="{0}::DOUBLE",
    str=_parsed("-?[0-9]+([.][0-9]+)?", "DOUBLE"),
    Decimal="{0}::VARCHAR::DOUBLE",  # Straight to a float, it is rounded twice.
)
_cast(str, str, int="{0}::VARCHAR", date="{0}::VARCHAR")
_cast(bool, bool)
_cast(Decimal, Decimal)
_cast(
    datetime.date,
    lambda value: _as_datetime(value).date(),
    DATE,
    str=_parsed("[1-9][0-9]{{3}}-[0-9][0-9]-[0-9][0-9]", "DATE"),
    datetime="{0}::DATE",
)
_cast(datetime.datetime, _as_datetime, DATETIME, date="{0}::TIMESTAMP")


class Casts(Operand):
    def cast(self, to: type) -> Self:
        """As `int(value)` and the like. A `date` or `datetime` is made from ISO text, or from the other.

        It holds no records.

        >>> ad.col().cast(float)("2.5")
        2.5
        """
        if to not in _TARGETS:
            raise UsageError(
                f"`cast` takes one of {', '.join(each.__name__ for each in _TARGETS)}, not {to!r}"
            )
        return self._apply(f"as_{to.__name__}")
