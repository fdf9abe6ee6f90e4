"""Comparisons in expressions: `==`, the orderings, and `is_in`."""

import reprlib
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any, Self

from adryad.errors import UsageError
from adryad.expressions.datatypes import (
    BOOL,
    DATETIME,
    DECIMAL,
    FLOAT,
    TIME,
    DataType,
    Scalar,
    family,
    name_of,
    of_value,
)
from adryad.expressions.functions.definition import bracketed, function, passing_none
from adryad.expressions.inference import CONVERT, always, on_scalars, sampled
from adryad.expressions.operand import Operand, checked_constant
from adryad.expressions.sql import Inexact, Value, as_float, literal, value_of
from adryad.expressions.terms import MIRRORED, Term


def _equality_type(term: Term, args: list[DataType]) -> DataType:
    others = args[1:] or list(map(of_value, term.value))
    families = {family(each) for each in others}
    if family(args[0]) and families and not families & {None, family(args[0])}:
        raise UsageError(
            f"`{term}` compares {name_of(args[0])} with {name_of(others[0])}, which are never equal; "
            + CONVERT
        )
    return BOOL


def _ordering_type(term: Term, args: list[DataType]) -> DataType:
    sampled(term, args)
    return BOOL


def _are_ordered(args: list[DataType]) -> bool:
    # A Decimal with no fixed scale may be NaN, and times with and without a zone have no order.
    return on_scalars(args) and {DECIMAL, DATETIME, TIME}.isdisjoint(args)


def _compared_in_duckdb(term: Term, record: Value) -> str:
    op, (left, right) = term.op, (value_of(each, record).equal for each in term.args)
    if not (isinstance(left.dtype, Scalar) and isinstance(right.dtype, Scalar)):
        raise Inexact
    types = {left.dtype.type, right.dtype.type} - {type(None)}
    if len(types) > 1 and types not in ({int, float}, {int, Decimal}):
        raise Inexact
    if op in (">", ">="):
        op, left, right = MIRRORED[op], right, left
    first, second = (as_float(x) if len(types) > 1 and float in types else x.sql for x in (left, right))
    nullable = not any(each.op == "constant" and each.value is not None for each in term.args)
    same = "IS NOT DISTINCT FROM" if nullable or op == "!=" else "="
    test = f"{first} {same if op in ('==', '!=') else op} {second}"
    if right.dtype == FLOAT:  # To DuckDB, a NaN equals itself and is above every number.
        test += f" AND NOT coalesce(isnan({second}), false)"
    return f"(NOT ({test}))" if op == "!=" else f"({test})"


def _among_in_duckdb(term: Term, record: Value) -> str:
    value = value_of(term.args[0], record)
    members = [each for each in term.value if each is not None]
    if not (term.value and isinstance(value.dtype, Scalar)):
        raise Inexact
    if any(type(each) is not value.dtype.type for each in members):
        raise Inexact
    listed = f"{value.sql} IN ({', '.join(map(literal, members))})" if members else "false"
    return f"({listed} OR {value.sql} IS NULL)" if None in term.value else f"({listed})"


def _comparison[F: Callable[..., Any]](op: str) -> Callable[[F], F]:
    is_equality = op in ("==", "!=")
    return function(
        (lambda compiler, term, args: f"({args[0]} {op} {args[1]})")
        if is_equality
        else passing_none(f"{{0}} {op} {{1}}", gives=False),
        op,
        returns=_equality_type if is_equality else _ordering_type,
        cannot_fail=always if is_equality else _are_ordered,
        duckdb_test=_compared_in_duckdb,
        database=lambda database, term: database.compared(term),
    )


class Comparisons(Operand):
    @_comparison("==")
    def __eq__(self, other: object) -> Self:  # type: ignore[override]
        return self._apply("==", other)

    @_comparison("!=")
    def __ne__(self, other: object) -> Self:  # type: ignore[override]
        return self._apply("!=", other)

    @_comparison("<")
    def __lt__(self, other: Any) -> Self:
        return self._apply("<", other)

    @_comparison("<=")
    def __le__(self, other: Any) -> Self:
        return self._apply("<=", other)

    @_comparison(">")
    def __gt__(self, other: Any) -> Self:
        return self._apply(">", other)

    @_comparison(">=")
    def __ge__(self, other: Any) -> Self:
        return self._apply(">=", other)

    @function(
        lambda compiler, term, args: f"({args[0]} in {compiler.named(frozenset(term.value))})",
        returns=_equality_type,
        cannot_fail=on_scalars,
        shown=lambda term: f"{bracketed(term.args[0])}.is_in({reprlib.repr(term.value)})",
        duckdb_test=_among_in_duckdb,
        database=lambda database, term: database.among(term.args[0], list(term.value)),
    )
    def is_in(self, values: Iterable[Any]) -> Self:
        """Whether the value equals one of these constants. Each worker holds them all in memory.

        >>> ad.range(9).filter(ad.col().is_in([2, 3, 50])).collect()
        [2, 3]
        """
        if isinstance(values, (str, bytes, Operand)) or not isinstance(values, Iterable):
            raise UsageError("`is_in` takes a list or set of constants; to search text, use `.contains()`")
        members = sorted({each for each in map(checked_constant, values) if each == each}, key=repr)
        return type(self)(Term("is_in", (self._term,), tuple(members)))
