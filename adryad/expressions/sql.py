"""Terms as DuckDB's SQL, with Python's answers.

What no values allow raises `Inexact` here. What only some allow, such as a sum past 64 bits, makes the query
fail as it runs, and Python then takes over.
"""

import datetime
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal, getcontext
from typing import Any

from adryad.errors import UsageError
from adryad.expressions import datatypes
from adryad.expressions.datatypes import BOOL, FLOAT, INT, NONE, STR, DataType, Many, Row, Scalar
from adryad.expressions.terms import MIRRORED, Term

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
_SPACES = [*range(9, 14), *range(28, 33), 0x85, 0xA0, 0x1680, *range(0x2000, 0x200B)]
_SPACES += [0x2028, 0x2029, 0x202F, 0x205F, 0x3000]
_OTHER_SPACES = "'[" + "".join(f"\\x{{{code:x}}}" for code in _SPACES if code != 32) + "]'"


class Inexact(Exception):
    """SQL cannot give Python's answer."""


@dataclass(frozen=True)
class Value:
    """A row's `sql` says whether it is there at all."""

    dtype: DataType
    sql: str = "true"
    parts: dict[Any, Value] = field(default_factory=dict)
    superset: str = ""  # Of a list: a quicker one that also has empty texts.
    unsigned: str = ""  # Of a Decimal: a quicker one that gives 0 also for -0.

    @property
    def equal(self) -> Value:
        """Will do where it is only compared or added up."""
        return Value(self.dtype, self.unsigned) if self.unsigned else self

    def leaves(self) -> Iterator[Value]:
        """One for each column that holds it."""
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
    if isinstance(dtype, Many):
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
    return f"'{value:f}'::{_narrow(dtype)}" if type(value) is Decimal else f"'{value}'::{name}"


def has_more_than_a_column_holds(value: Any) -> bool:
    if type(value) is Decimal:
        return value.is_zero() and value.is_signed()
    return type(value) is datetime.datetime and bool(value.tzinfo or value.fold)


def _narrow(dtype: Any) -> str:
    """DuckDB computes with 18 digits in one machine word."""
    return f"DECIMAL(18, {dtype.scale or 0})"


def only_if(condition: str, result: str) -> str:
    return f"(CASE WHEN NOT ({condition}) THEN {FAIL} ELSE {result} END)"


def _shaped(pattern: str, to: str) -> str:
    return only_if(f"regexp_full_match({{0}}, '{pattern}')", f"{{0}}::{to}")


_SIGNS_DIFFER = "{0} % {1} <> 0 AND ({0} < 0) <> ({1} < 0)"
_ALL_SPACES = " || ".join(f"chr({code})" for code in _SPACES)
_TRIMS = {"strip": "trim", "lstrip": "ltrim", "rstrip": "rtrim"}
_CONDITIONS = ("&", "|", "is_in", "unless_it_fails", *MIRRORED)
_TIMES = ("date", "datetime")
_ITEM = only_if("len({0}) >= {needed}", "({0})[{index}]")

# By the operator, then the type of each argument.
_TEMPLATES = {
    **{f"{op} int int": f"(({{0}})::BIGINT {op} {{1}})" for op in "+-*"},  # A literal has only 32 bits.
    **{f"{op} float float": f"({{0}} {op} {{1}})" for op in "+-*"},
    "/ float float": only_if("{1} <> 0", "{0} / {1}"),
    "// int int": only_if("{1} <> 0", f"{{0}} // {{1}} - ({_SIGNS_DIFFER})::BIGINT"),
    "% int int": only_if("{1} <> 0", f"{{0}} % {{1}} + ({_SIGNS_DIFFER})::BIGINT * {{1}}"),
    **{f"abs {each}": "abs({0})" for each in ("int", "float", "Decimal")},
    **{f"negative {each}": "(-{0})" for each in ("int", "float", "Decimal")},
    "+ str str": "({0} || {1})",
    "len str": "length({0})",
    "len list": "len({0})",
    "contains str str": "contains({0}, {1})",
    "startswith str str": "starts_with({0}, {1})",
    "endswith str str": "ends_with({0}, {1})",
    "find str str": "(strpos({0}, {1}) - 1)",
    "replace str str str": only_if("{1} <> ''", "replace({0}, {1}, {2})"),
    "split str str": only_if("{1} <> ''", "CASE WHEN {1} IS NOT NULL THEN string_split({0}, {1}) END"),
    # Outside ASCII, DuckDB changes the case of some letters in its own way.
    **{f"{op} str": only_if("strlen({0}) = length({0})", f"{op}({{0}})") for op in ("lower", "upper")},
    **{f"{op} str": f"{name}({{0}}, {_ALL_SPACES})" for op, name in _TRIMS.items()},
    **{f"{op} str str": f"{name}({{0}}, {{1}})" for op, name in _TRIMS.items()},
    **{f"{op} {each}": f"{op}({{0}})" for op in ("year", "month", "day") for each in _TIMES},
    **{f"{op} datetime": f"{op}({{0}})" for op in ("hour", "minute", "second")},
    **{f"weekday {each}": "(isodow({0}) - 1)" for each in _TIMES},
    **{f"as_{each} {each}": "{0}" for each in ("int", "float", "str", "bool", *_TIMES)},
    **{f"as_int {each}": "trunc({0})::BIGINT" for each in ("float", "Decimal")},
    **{f"as_float {each}": "{0}::DOUBLE" for each in ("int", "bool")},
    **{f"as_str {each}": "{0}::VARCHAR" for each in ("int", "date")},
    "as_int bool": "{0}::BIGINT",
    "as_int str": _shaped("-?[0-9]+", "BIGINT"),
    "as_float str": _shaped("-?[0-9]+([.][0-9]+)?", "DOUBLE"),
    "as_float Decimal": "{0}::VARCHAR::DOUBLE",  # Straight to a float, it is rounded twice.
    "as_date str": _shaped("[1-9][0-9]{{3}}-[0-9][0-9]-[0-9][0-9]", "DATE"),
    "as_date datetime": "{0}::DATE",
    "as_datetime date": "{0}::TIMESTAMP",
}


def value_of(term: Term | None, record: Value) -> Value:
    if term is None:
        raise Inexact
    if term.op == "record":
        return record
    if term.op in _CONDITIONS:
        return _unless_too_long(Value(BOOL, f"coalesce({condition_of(term, record)}, false)"))
    tests = term.op in ("~", "when")
    args = [Value(BOOL, condition_of(each, record)) for each in term.args[:tests]]
    args += [value_of(each, record) for each in term.args[tests:]]
    try:
        dtype = datatypes.result_of(term, [each.dtype for each in args])
    except UsageError:
        raise Inexact from None
    if term.op in ("dict", "tuple"):
        return row(term.op, dict(zip(term.parts, args, strict=True)))
    if term.op == "item" and args[0].parts:
        name = term.value
        found = args[0].parts[name % len(args[0].parts) if name not in args[0].parts else name]
        if isinstance(found.dtype, Row) and args[0].sql != "true":
            present = f"({args[0].sql} AND {found.sql})"
            return replace(found, dtype=replace(found.dtype, optional=True), sql=present)
        return found
    if term.op == "split" and [each.dtype for each in args] == [STR, NONE]:
        pieces = f"string_split(regexp_replace({args[0].sql}, {_OTHER_SPACES}, ' ', 'g'), ' ')"
        return Value(dtype, f"list_filter({pieces}, lambda piece: piece <> '')", superset=pieces)
    if dtype != NONE:
        type_name(dtype)
    if term.op in ("+", "-", "*") and isinstance(dtype, Scalar) and dtype.type is Decimal:
        return _unless_too_long(_decimal(term.op, args, dtype))
    return _unless_too_long(Value(dtype, _scalar(term, args, dtype)))


def _unless_too_long(value: Value) -> Value:
    """Guards repeat their operands, so nested ones grow fast."""
    if len(value.sql) > LONGEST:
        raise Inexact
    return value


def _decimal(op: str, args: list[Value], dtype: DataType) -> Value:
    def computed(sides: list[Value]) -> str:
        left, right = (f"({each.sql})::{_narrow(each.dtype)}" for each in sides)
        return f"({left} {op} {right})::{_narrow(dtype)}"

    if any(each.dtype == BOOL for each in args):
        raise Inexact
    left, right = (each.equal for each in args)
    sql, unsigned = computed(args), computed([left, right])
    if op == "*":
        sql = only_if(f"{unsigned} <> 0 OR ({left.sql} >= 0 AND {right.sql} >= 0)", sql)
    return Value(dtype, sql, unsigned=unsigned)


def _scalar(term: Term, args: list[Value], dtype: DataType) -> str:
    op, texts = term.op, [each.sql for each in args]
    match op:
        case "constant":
            return literal(term.value)
        case "is_none":
            return f"(NOT coalesce({texts[0]}, false))" if args[0].parts else f"({texts[0]} IS NULL)"
        case "~":
            return f"(NOT coalesce({texts[0]}, false))"
        case "when":
            return f"CASE WHEN {texts[0]} THEN {texts[1]} ELSE {texts[2]} END"
        case "fill_none":
            return f"coalesce({texts[0]}, {texts[1]})"
        case "item" if isinstance(term.value, int) and abs(term.value) < 1 << 31:
            index = term.value + (term.value >= 0)
            return _ITEM.format(texts[0], needed=abs(index), index=index)
        case "slice":
            return _slice(texts[0], *term.args[1:])
    names = [getattr(getattr(each.dtype, "type", None), "__name__", "") for each in args]
    if op in ("+", "-", "*", "/") and dtype == FLOAT and set(names) <= {"float", "int"}:
        texts, names = list(map(_as_float, args)), ["float", "float"]
    if not (template := _TEMPLATES.get(" ".join([op, *names]))):
        raise Inexact
    return template.format(*texts)


def _as_float(number: Value) -> str:
    """Python compares and divides integers exactly, however large."""
    if number.dtype == FLOAT:
        return number.sql
    return only_if(f"abs({number.sql}) <= {1 << 53}", f"({number.sql})::DOUBLE")


def _slice(whole: str, start: Term, stop: Term) -> str:
    bounds = [each.value for each in (start, stop) if each.op == "constant"]
    if len(bounds) < 2 or not all(
        each is None or (type(each) is int and abs(each) < 1 << 31) for each in bounds
    ):
        raise Inexact
    first, last = (
        usual if bound is None else bound if bound >= 0 else f"greatest(len({whole}) - {-bound}, 0)"
        for bound, usual in zip(bounds, (0, f"len({whole})"), strict=True)
    )
    return f"({whole})[{first} + 1 : {last}]"


def condition_of(term: Term, record: Value) -> str:
    """True where Python finds the term true; else false or NULL, which lets DuckDB skip row groups."""
    if term.op in ("&", "|"):
        return f"({(' AND ' if term.op == '&' else ' OR ').join(condition_of(x, record) for x in term.args)})"
    if term.op == "unless_it_fails":
        return condition_of(term.args[0], record)
    if term.op in MIRRORED:
        left, right = (value_of(each, record).equal for each in term.args)
        nullable = not any(each.op == "constant" and each.value is not None for each in term.args)
        return _compared(term.op, left, right, nullable)
    if term.op == "is_in":
        value = value_of(term.args[0], record)
        members = [each for each in term.value if each is not None]
        if not (term.value and isinstance(value.dtype, Scalar)):
            raise Inexact
        if any(type(each) is not value.dtype.type for each in members):
            raise Inexact
        listed = f"{value.sql} IN ({', '.join(map(literal, members))})" if members else "false"
        return f"({listed} OR {value.sql} IS NULL)" if None in term.value else f"({listed})"
    value = value_of(term, record)
    if value.dtype == STR or isinstance(value.dtype, Many):
        return f"(len({value.sql}) > 0)"
    if datatypes.family(value.dtype) is not float:
        raise Inexact
    return value.sql if value.dtype == BOOL else f"({value.sql} <> 0)"


def _compared(op: str, left: Value, right: Value, nullable: bool) -> str:
    if not (isinstance(left.dtype, Scalar) and isinstance(right.dtype, Scalar)):
        raise Inexact
    types = {left.dtype.type, right.dtype.type} - {type(None)}
    if len(types) > 1 and types not in ({int, float}, {int, Decimal}):
        raise Inexact
    if op in (">", ">="):
        op, left, right = MIRRORED[op], right, left
    first, second = (
        _as_float(each) if len(types) > 1 and float in types else each.sql for each in (left, right)
    )
    same = "IS NOT DISTINCT FROM" if nullable or op == "!=" else "="
    test = f"{first} {same if op in ('==', '!=') else op} {second}"
    if right.dtype == FLOAT:  # To DuckDB, a NaN equals itself and is above every number.
        test += f" AND NOT coalesce(isnan({second}), false)"
    return f"(NOT ({test}))" if op == "!=" else f"({test})"
