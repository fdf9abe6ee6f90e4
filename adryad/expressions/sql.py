"""Translation of terms and data types to DuckDB's SQL, with Python's answers.

What no values allow raises `Inexact` here. What only some allow, such as a sum past 64 bits, makes the query
fail as it runs, and Python then takes over.
"""

import datetime
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal, getcontext
from typing import Any

from adryad.errors import UsageError
from adryad.expressions import datatypes
from adryad.expressions.datatypes import BOOL, FLOAT, INT, NONE, STR, DataType, Many, Row, Scalar
from adryad.expressions.terms import Term

FOR_PYTHON = "a value that SQL treats differently"
FAIL = f"error('{FOR_PYTHON}')"
LONGEST = 1 << 17
DIGITS = 28  # Up to here, Python's Decimals are exact.
MOST_PLACES = 10
_TYPES: dict[type, str] = {
    bool: "BOOLEAN",
    int: "BIGINT",
    float: "DOUBLE",
    str: "VARCHAR",
    datetime.date: "DATE",
    datetime.datetime: "TIMESTAMP",
}


class Inexact(Exception):
    """SQL cannot give Python's answer."""


@dataclass(frozen=True)
class Value:
    """A typed SQL expression. A row has one for each of its `parts`; its own says whether it is there."""

    dtype: DataType
    sql: str = "true"
    parts: dict[Any, Value] = field(default_factory=dict)
    superset: str = ""  # Of a list: a quicker one that also has empty texts.
    unsigned: str = ""  # Of a Decimal: a quicker one that gives 0 also for -0.

    @property
    def equal(self) -> Value:
        """A quicker form of the value, for where it is only compared or added up."""
        return Value(self.dtype, self.unsigned) if self.unsigned else self

    def leaves(self) -> Iterator[Value]:
        """The values of the columns that hold it."""
        if not isinstance(self.dtype, Row):
            yield self
        elif self.dtype.optional:
            yield Value(BOOL, f"coalesce({self.sql}, false)")
        for each in self.parts.values():
            yield from each.leaves()


def row(form: Any, parts: dict[Any, Value]) -> Value:
    return Value(Row(form, tuple((name, each.dtype) for name, each in parts.items())), parts=parts)


def tuple_of(*parts: Value) -> Value:
    return row("tuple", dict(enumerate(parts)))


def column_names(table: str = "") -> Iterator[str]:
    return (f"{table}c{place}" for place in itertools.count())


def in_columns(dtype: DataType, names: Iterator[str]) -> Value:
    """A record of this data type, whose leaves are the next of these columns."""
    if not isinstance(dtype, Row):
        type_name(dtype)
        return Value(dtype, next(names))
    if dtype.form == "object" or not dtype.fields:
        raise Inexact
    present = next(names) if dtype.optional else "true"
    return Value(dtype, present, {name: in_columns(each, names) for name, each in dtype.fields})


def type_name(dtype: DataType) -> str:
    """DuckDB's name for the type of a column."""
    if isinstance(dtype, Many) and dtype.type in (list, set) and isinstance(dtype.of, Scalar):
        return f"{type_name(dtype.of)}[]"
    if isinstance(dtype, Scalar) and dtype.type in _TYPES:
        return _TYPES[dtype.type]
    if isinstance(dtype, Scalar) and dtype.scale in range(MOST_PLACES + 1) and getcontext().prec >= DIGITS:
        return f"DECIMAL({DIGITS}, {dtype.scale})"
    raise Inexact


def literal(value: Any) -> str:
    dtype = datatypes.of_value(value)
    if value is None or dtype == BOOL or (dtype == INT and abs(value) < 1 << 63):
        return "NULL" if value is None else f"({value})" if value < 0 else str(value)
    if dtype == STR and not any(0xD800 <= ord(each) < 0xE000 for each in value):
        quoted = "'" + value.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"
        return f"({quoted})" if "\0" in value else quoted
    name = type_name(dtype)
    if dtype in (INT, STR) or has_more_than_a_column_holds(value):
        raise Inexact
    return f"'{value:f}'::{narrow_decimal(dtype)}" if type(value) is Decimal else f"'{value}'::{name}"


def has_more_than_a_column_holds(value: Any) -> bool:
    if type(value) is Decimal:
        return value.is_zero() and value.is_signed()
    return type(value) is datetime.datetime and bool(value.tzinfo or value.fold)


def narrow_decimal(dtype: Any) -> str:
    """The type in which to compute a Decimal: DuckDB keeps 18 digits in one machine word."""
    return f"DECIMAL(18, {dtype.scale or 0})"


def only_if(condition: str, result: str) -> str:
    """SQL that gives `result`, but makes the query fail, for Python to take over, if `condition` is false."""
    return f"(CASE WHEN NOT ({condition}) THEN {FAIL} ELSE {result} END)"


def as_float(number: Value) -> str:
    """A number as a DOUBLE, unless that would round it: Python compares and divides integers exactly."""
    if number.dtype == FLOAT:
        return number.sql
    return only_if(f"abs({number.sql}) <= {1 << 53}", f"({number.sql})::DOUBLE")


# A function's SQL, from its term, its arguments and the type of its result.
Rule = Callable[[Term, list[Value], DataType], Value | str]


def by_types(templates: Mapping[str, str]) -> Rule:
    """A rule from templates by the types of the arguments, which are written as in "str int"."""

    def rule(term: Term, args: list[Value], dtype: DataType) -> str:
        if not (template := templates.get(" ".join(datatypes.name_of(each.dtype) for each in args))):
            raise Inexact
        return template.format(*[each.sql for each in args])

    return rule


def value_of(term: Term | None, record: Value) -> Value:
    """The SQL for a term's value. None stands for a Python function, which has none."""
    if term is None:
        raise Inexact
    if term.op == "record":
        return record
    function = term.definition
    if function.duckdb_test:
        return _unless_too_long(Value(BOOL, f"coalesce({function.duckdb_test(term, record)}, false)"))
    if not function.duckdb:
        raise Inexact
    args = [Value(BOOL, condition_of(each, record)) for each in term.args[: function.conditions]]
    args += [value_of(each, record) for each in term.args[function.conditions :]]
    try:
        dtype = function.returns(term, [each.dtype for each in args])
    except UsageError:
        raise Inexact from None
    made: Value | str = function.duckdb(term, args, dtype)
    if isinstance(made, str):
        made = Value(dtype, made)
    elif isinstance(made.dtype, Row):
        return made
    if made.dtype != NONE:
        type_name(made.dtype)
    return _unless_too_long(made)


def _unless_too_long(value: Value) -> Value:
    """Refuse very long SQL. Guards repeat their operands, so nested ones grow fast."""
    if len(value.sql) > LONGEST:
        raise Inexact
    return value


def condition_of(term: Term, record: Value) -> str:
    """SQL that is true where Python finds the term true; else false or NULL, which skips row groups."""
    if test := term.definition.duckdb_test:
        return test(term, record)
    value = value_of(term, record)
    if value.dtype == STR or isinstance(value.dtype, Many):
        return f"(len({value.sql}) > 0)"
    if datatypes.family(value.dtype) is not float:
        raise Inexact
    return value.sql if value.dtype == BOOL else f"({value.sql} <> 0)"
