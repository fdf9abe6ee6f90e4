"""The base class of `Expression`, and the values that may stand beside one. It loads no function."""

import datetime
from decimal import Decimal
from typing import Any, Self

from adryad import nanoseconds
from adryad.errors import UsageError
from adryad.expressions import terms
from adryad.expressions.terms import Term

_CONSTANTS = {int, float, str, bool, bytes, Decimal, type(None), *nanoseconds.TYPES}
_CONSTANTS |= {datetime.date, datetime.datetime, datetime.time, datetime.timedelta}


class Operand:
    """A holder of a term. Each subclass in `functions/` gives `Expression` the methods of one subject."""

    def __init__(self, term: Term) -> None:
        self._term = term

    def _apply(self, name: str, *others: Any) -> Self:
        return type(self)(Term(name, (self._term, *map(term_of, others))))

    def _reflect(self, name: str, left: Any) -> Self:
        return type(self)(Term(name, (term_of(left), self._term)))


def checked_constant(value: Any) -> Any:
    if type(value).__module__ == "numpy" and not value.ndim and value.dtype.kind in "biufUS":
        return value.item()
    if type(value) is tuple:
        return tuple(map(checked_constant, value))
    if type(value) not in _CONSTANTS:
        raise UsageError(
            f"an expression's constants are numbers, text, bytes, dates, times and None, not {value!r:.60}; "
            "for anything else, write a function"
        )
    return value


def term_of(value: Any) -> Term:
    """The term for an expression, a constant, or a tuple of these."""
    if isinstance(value, Operand):
        return value._term
    if type(value) is tuple:
        return Term("tuple", tuple(map(term_of, value)))
    return terms.constant(checked_constant(value))
