"""Logic and choices in expressions: `&`, `|`, `~`, `when`, and the handling of None."""

from collections.abc import Callable
from typing import Any, Self

from adryad.expressions import terms
from adryad.expressions.datatypes import DataType, common
from adryad.expressions.functions.definition import define, function
from adryad.expressions.inference import always, boolean
from adryad.expressions.operand import Operand, term_of
from adryad.expressions.sql import Value, condition_of
from adryad.expressions.terms import Compiler, Term


def _connective[F: Callable[..., Any]](op: str, word: str) -> Callable[[F], F]:
    def in_duckdb(term: Term, record: Value) -> str:
        return f"({f' {word.upper()} '.join(condition_of(each, record) for each in term.args)})"

    return function(
        lambda compiler, term, args: f"(True if {f' {word} '.join(args)} else False)",
        op,
        returns=boolean,
        cannot_fail=always,
        duckdb_test=in_duckdb,
        database=lambda database, term: database.joined(term),
    )


def _choice_type(term: Term, args: list[DataType]) -> DataType:
    return common(*args[-2:])


def _is_none_in_duckdb(term: Term, args: list[Value], dtype: DataType) -> str:
    return f"(NOT coalesce({args[0].sql}, false))" if args[0].parts else f"({args[0].sql} IS NULL)"


def _fill_none_in_python(compiler: Compiler, term: Term, args: list[str]) -> str:
    first, value = compiler.once(args[0])
    return f"({args[1]} if {first} is None else {value})"


class Logic(Operand):
    @_connective("&", "and")
    def __and__(self, other: Any) -> Self:
        return self._join("&", self, other)

    def __rand__(self, other: Any) -> Self:
        return self._join("&", other, self)

    @_connective("|", "or")
    def __or__(self, other: Any) -> Self:
        return self._join("|", self, other)

    def __ror__(self, other: Any) -> Self:
        return self._join("|", other, self)

    def _join(self, op: str, *sides: Any) -> Self:
        return type(self)(terms.joined(op, map(term_of, sides)))

    @function(
        lambda compiler, term, args: f"(not {args[0]})",
        "~",
        returns=boolean,
        cannot_fail=always,
        shown="~{0}",
        duckdb={"bool": "(NOT coalesce({0}, false))"},
        conditions=1,
        database=lambda database, term: database.negated(term.args[0]),
    )
    def __invert__(self) -> Self:
        return self._apply("~")

    @function(
        lambda compiler, term, args: f"({compiler.once(args[0])[0]} is None)",
        returns=boolean,
        cannot_fail=always,
        duckdb=_is_none_in_duckdb,
        database=lambda database, term: database.among(term.args[0], [None]),
    )
    def is_none(self) -> Self:
        """Whether the value is None. It holds no records.

        >>> ad.col("x").is_none()({"x": None})
        True
        """
        return self._apply("is_none")

    @function(
        _fill_none_in_python,
        returns=_choice_type,
        duckdb=lambda term, args, dtype: f"coalesce({args[0].sql}, {args[1].sql})",
    )
    def fill_none(self, value: Any) -> Self:
        """`value` in place of None. It holds no records.

        >>> ad.col("x").fill_none(0)({"x": None})
        0
        """
        return self._apply("fill_none", value)


define(
    "when",
    lambda compiler, term, args: f"({args[1]} if {args[0]} else {args[2]})",
    returns=_choice_type,
    shown="when({all})",
    duckdb=lambda term, args, dtype: "CASE WHEN {} THEN {} ELSE {} END".format(*[x.sql for x in args]),
    conditions=1,
)


def _unless_it_fails(condition: Callable[[Any], Any], record: Any) -> Any:
    try:
        return condition(record)
    except Exception:
        return True


# Only the optimizer writes this. In SQL, a row on which the condition could fail passes, or goes to Python.
define(
    "unless_it_fails",
    lambda compiler, term, args: (
        f"{compiler.named(_unless_it_fails)}({compiler.named(term.args[0].function)}, {compiler.record})"
    ),
    returns=boolean,
    cannot_fail=always,
    shown="unless_it_fails({all})",
    duckdb_test=lambda term, record: condition_of(term.args[0], record),
    database=lambda database, term: database.condition(term.args[0]),
)
