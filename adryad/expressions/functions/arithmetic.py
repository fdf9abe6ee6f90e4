"""Arithmetic operators of expressions, with `abs` and `round`."""

from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from adryad.expressions.datatypes import BOOL, BYTES, FLOAT, INT, STR, DataType, Scalar
from adryad.expressions.functions.definition import function
from adryad.expressions.inference import sampled
from adryad.expressions.operand import Operand
from adryad.expressions.sql import Inexact, Rule, Value, as_float, by_types, narrow_decimal, only_if
from adryad.expressions.terms import Term

if TYPE_CHECKING:
    from adryad.expressions.functions.definition import Translator

_SIGNS_DIFFER = "({0} % {1} <> 0 AND ({0} < 0) <> ({1} < 0))::BIGINT"
_NUMBERS = ("int", "float", "Decimal")
_exact = partial(sampled, keeps_scale=True)


def _in_duckdb(op: str, **others: str) -> Rule:
    """The rule for `+`, `-` or `*`. `others` are templates for two values of a type that is no number."""
    templates = {f"{name} {name}": template for name, template in others.items()}
    plain = by_types({"int int": f"(({{0}})::BIGINT {op} {{1}})", **templates})  # A literal has only 32 bits.

    def rule(term: Term, args: list[Value], dtype: DataType) -> Value | str:
        if isinstance(dtype, Scalar) and dtype.type is Decimal:
            return _of_decimals(op, args, dtype)
        return "({} {op} {})".format(*_floats(args), op=op) if dtype == FLOAT else plain(term, args, dtype)

    return rule


def _floats(args: list[Value]) -> list[str]:
    if not {each.dtype for each in args} <= {INT, FLOAT}:
        raise Inexact
    return list(map(as_float, args))


def _of_decimals(op: str, args: list[Value], dtype: DataType) -> Value:
    def computed(sides: list[Value]) -> str:
        left, right = (f"({each.sql})::{narrow_decimal(each.dtype)}" for each in sides)
        return f"({left} {op} {right})::{narrow_decimal(dtype)}"

    if any(each.dtype == BOOL for each in args):
        raise Inexact
    left, right = (each.equal for each in args)
    sql, unsigned = computed(args), computed([left, right])
    if op == "*":
        sql = only_if(f"{unsigned} <> 0 OR ({left.sql} >= 0 AND {right.sql} >= 0)", sql)
    return Value(dtype, sql, unsigned=unsigned)


def _quotient_in_duckdb(term: Term, args: list[Value], dtype: DataType) -> str:
    return only_if("{1} <> 0", "{0} / {1}").format(*_floats(args))


def _remainder_type(term: Term, args: list[DataType]) -> DataType:
    # On text it formats, and only the real format can tell what it takes.
    return args[0] if args[0] in (STR, BYTES) else sampled(term, args)


def _remainder_in_database(database: Translator, term: Term) -> Any:
    whole, divisor = term.args[0], term.args[1].value
    if term.args[1].op != "constant" or type(divisor) is not int or not 0 < divisor < 2**62:
        return None
    rest = database.operand(whole, INT) % database.bound(divisor)  # SQL's may be negative.
    return (rest + database.bound(divisor)) % database.bound(divisor)


class Arithmetic(Operand):
    @function("{0} + {1}", "+", returns=_exact, duckdb=_in_duckdb("+", str="({0} || {1})"))
    def __add__(self, other: Any) -> Self:
        return self._apply("+", other)

    def __radd__(self, other: Any) -> Self:
        return self._reflect("+", other)

    @function("{0} - {1}", "-", returns=_exact, duckdb=_in_duckdb("-"))
    def __sub__(self, other: Any) -> Self:
        return self._apply("-", other)

    def __rsub__(self, other: Any) -> Self:
        return self._reflect("-", other)

    @function("{0} * {1}", "*", returns=_exact, duckdb=_in_duckdb("*"))
    def __mul__(self, other: Any) -> Self:
        return self._apply("*", other)

    def __rmul__(self, other: Any) -> Self:
        return self._reflect("*", other)

    @function("{0} / {1}", "/", duckdb=_quotient_in_duckdb)
    def __truediv__(self, other: Any) -> Self:
        return self._apply("/", other)

    def __rtruediv__(self, other: Any) -> Self:
        return self._reflect("/", other)

    @function("{0} // {1}", "//", duckdb={"int int": only_if("{1} <> 0", "{0} // {1} - " + _SIGNS_DIFFER)})
    def __floordiv__(self, other: Any) -> Self:
        return self._apply("//", other)

    def __rfloordiv__(self, other: Any) -> Self:
        return self._reflect("//", other)

    @function(
        "{0} % {1}",
        "%",
        returns=_remainder_type,
        duckdb={"int int": only_if("{1} <> 0", "{0} % {1} + " + _SIGNS_DIFFER + " * {1}")},
        database=_remainder_in_database,
    )
    def __mod__(self, other: Any) -> Self:
        return self._apply("%", other)

    def __rmod__(self, other: Any) -> Self:
        return self._reflect("%", other)

    @function("{0} ** {1}", "**")
    def __pow__(self, other: Any) -> Self:
        return self._apply("**", other)

    def __rpow__(self, other: Any) -> Self:
        return self._reflect("**", other)

    @function("-{0}", "negative", returns=_exact, shown="-{0}", duckdb=dict.fromkeys(_NUMBERS, "(-{0})"))
    def __neg__(self) -> Self:
        return self._apply("negative")

    @function(
        "abs({0})", "abs", returns=_exact, shown="abs({all})", duckdb=dict.fromkeys(_NUMBERS, "abs({0})")
    )
    def __abs__(self) -> Self:
        return self._apply("abs")

    @function("round({0}, {rest})", "round", shown="round({all})")
    def __round__(self, digits: int | None = None) -> Self:
        return self._apply("round", *[digits] * (digits is not None))
