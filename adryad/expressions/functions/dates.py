"""Date and time functions of expressions."""

import datetime
from functools import partial
from typing import Any, Self

from adryad.expressions.datatypes import DATETIME
from adryad.expressions.functions.definition import define, function, passing_none
from adryad.expressions.inference import sampled
from adryad.expressions.operand import Operand

_DAYS = ("date", "datetime")


def _attribute(name: str, *types: str) -> Any:
    """Define an attribute that DuckDB has for these types, and give its property."""
    define(name, f"{{0}}.{name}", shown=f"{{0}}.{name}", duckdb=dict.fromkeys(types, f"{name}({{0}})"))
    doc = f"""A date's or time's `{name}`. It holds no records.

    >>> ad.col().strptime("%Y-%m-%d %H:%M:%S").{name}("2024-02-29 13:45:30")
    {getattr(datetime.datetime(2024, 2, 29, 13, 45, 30), name)}
    """
    return property(lambda self: self._apply(name), doc=doc)


class Dates(Operand):
    year: Self = _attribute("year", *_DAYS)
    month: Self = _attribute("month", *_DAYS)
    day: Self = _attribute("day", *_DAYS)
    hour: Self = _attribute("hour", "datetime")
    minute: Self = _attribute("minute", "datetime")
    second: Self = _attribute("second", "datetime")

    @function("{0}.weekday()", duckdb=dict.fromkeys(_DAYS, "(isodow({0}) - 1)"))
    def weekday(self) -> Self:
        """A date's day of the week, from 0 for Monday. It holds no records.

        >>> ad.col().strptime("%Y-%m-%d").weekday()("2024-02-29")
        3
        """
        return self._apply("weekday")

    @function("{0}.strftime({1})")
    def strftime(self, format: str) -> Self:
        """A date or time as text in this format. It holds no records.

        >>> ad.col().strptime("%Y-%m-%d").strftime("%m/%y")("2024-02-29")
        '02/24'
        """
        return self._apply("strftime", format)

    @function(
        passing_none("{f}({0}, {1})", datetime.datetime.strptime), returns=partial(sampled, gives=DATETIME)
    )
    def strptime(self, format: str) -> Self:
        """The `datetime` that the text spells in this format. It holds no records.

        >>> ad.col().strptime("%d.%m.%Y")("29.02.2024")
        datetime.datetime(2024, 2, 29, 0, 0)
        """
        return self._apply("strptime", format)
