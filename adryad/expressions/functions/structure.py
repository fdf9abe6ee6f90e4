"""The record, constants, and the expressions that build dicts and tuples or pick from them."""

import reprlib
from dataclasses import replace
from typing import Any, Self

from adryad.errors import UsageError
from adryad.expressions import terms
from adryad.expressions.datatypes import NONE, STR, DataType, Many, Row, Scalar, name_of, of_value, tuple_of
from adryad.expressions.functions.definition import bracketed, define, passing_none
from adryad.expressions.inference import always, nearest, sampled
from adryad.expressions.operand import Operand, checked_constant
from adryad.expressions.sql import Inexact, Value, literal, only_if, row
from adryad.expressions.terms import Compiler, Term, has_items

_ITEM = only_if("len({0}) >= {needed}", "({0})[{index}]")


def _field(record: Any, name: str | int) -> Any:
    if record is None:
        return None
    return record[name] if isinstance(name, int) or has_items(type(record)) else getattr(record, name)  # type: ignore[arg-type]


def _item_in_python(compiler: Compiler, term: Term, args: list[str]) -> str:
    (first, whole), name = compiler.once(args[0]), compiler.named(term.value)
    usual = "dict" if isinstance(term.value, str) else "tuple"
    return f"({whole}[{name}] if type({first}) is {usual} else {compiler.named(_field)}({whole}, {name}))"


def _item_type(term: Term, args: list[DataType]) -> DataType:
    name, whole = term.value, args[0]
    if isinstance(whole, Row):
        return _field_type(term, whole)
    if isinstance(name, int):
        return whole.of if isinstance(whole, Many) else STR if whole == STR else None
    # Only the subclasses of times that have nanoseconds have that attribute.
    if isinstance(whole, Scalar) and whole != NONE and not hasattr(whole.type, name) and name != "nanosecond":
        raise UsageError(
            f"`{term}` picks a column from a plain {name_of(whole)}; `ad.col()` is the record itself"
        )
    return None


def _field_type(term: Term, whole: Row) -> DataType:
    name, fields = term.value, dict(whole.fields)
    place = name + len(fields) if isinstance(name, int) and name < 0 and whole.form == "tuple" else name
    if place in fields:
        return fields[place]
    if whole.form == "tuple":
        raise UsageError(
            f"`{term}` picks from a tuple of {len(fields)}; give a position first, as in col(0, 'x')"
        )
    if whole.cls and name in (*dir(whole.cls), *getattr(whole.cls, "__dataclass_fields__", ())):
        return None
    raise UsageError(f"there is no column {name!r} for `{term}`; {nearest(name, list(fields))}")


def _item_shown(term: Term) -> str:
    if (path := term.path) is not None:
        return f"col({', '.join(map(repr, path))})"
    return f"{bracketed(term.args[0])}[{term.value!r}]"


def _item_in_duckdb(term: Term, args: list[Value], dtype: DataType) -> Value | str:
    name, (whole,) = term.value, args
    if whole.parts:
        found = whole.parts[name if name in whole.parts else name % len(whole.parts)]
        if not isinstance(found.dtype, Row) or whole.sql == "true":
            return found
        return replace(found, dtype=replace(found.dtype, optional=True), sql=f"({whole.sql} AND {found.sql})")
    if not isinstance(name, int) or abs(name) >= 1 << 31:
        raise Inexact
    index = name + (name >= 0)
    return _ITEM.format(whole.sql, needed=abs(index), index=index)


def _slice_type(term: Term, args: list[DataType]) -> DataType:
    return sampled(term, args, gives=None if args[0] == NONE else args[0])


def _slice_shown(term: Term) -> str:
    start, stop = ("" if (text := repr(each)) == "None" else text for each in term.args[1:])
    return f"{bracketed(term.args[0])}[{start}:{stop}]"


def _slice_in_duckdb(term: Term, args: list[Value], dtype: DataType) -> str:
    whole, bounds = args[0].sql, [each.value for each in term.args[1:] if each.op == "constant"]
    if len(bounds) < 2 or not all(x is None or (type(x) is int and abs(x) < 1 << 31) for x in bounds):
        raise Inexact
    first, last = (
        usual if bound is None else bound if bound >= 0 else f"greatest(len({whole}) - {-bound}, 0)"
        for bound, usual in zip(bounds, (0, f"len({whole})"), strict=True)
    )
    return f"({whole})[{first} + 1 : {last}]"


def _dict_in_python(compiler: Compiler, term: Term, args: list[str]) -> str:
    return "{" + ", ".join(map("{}: {}".format, map(compiler.named, term.value), args)) + "}"


def _row_in_duckdb(term: Term, args: list[Value], dtype: DataType) -> Value:
    return row(term.op, dict(zip(term.parts, args, strict=True)))


# Its type and its SQL are given by whoever asks for a term's.
define("record", lambda compiler, term, args: compiler.record, cannot_fail=always, shown="col()")
define(
    "constant",
    lambda compiler, term, args: compiler.named(term.value),
    returns=lambda term, args: of_value(term.value),
    cannot_fail=always,
    shown=lambda term: term.spelling if len(term.spelling) < 40 else reprlib.repr(term.value),
    duckdb=lambda term, args, dtype: literal(term.value),
)
define(
    "dict",
    _dict_in_python,
    returns=lambda term, args: Row("dict", tuple(zip(term.value, args, strict=True))),
    shown=lambda term: repr(term.parts),
    duckdb=_row_in_duckdb,
)
define(
    "tuple",
    lambda compiler, term, args: f"({''.join(f'{each}, ' for each in args)})",
    returns=lambda term, args: tuple_of(*args),
    shown="({all})",
    duckdb=_row_in_duckdb,
)
define(
    "item",
    _item_in_python,
    returns=_item_type,
    cannot_fail=lambda args: isinstance(args[0], Row),
    shown=_item_shown,
    duckdb=_item_in_duckdb,
)
define(
    "slice",
    passing_none("{0}[{1}:{2}]", optional=True),
    returns=_slice_type,
    shown=_slice_shown,
    duckdb=_slice_in_duckdb,
)


class Picking(Operand):
    def __getitem__(self, place: str | int | slice) -> Self:
        if isinstance(place, slice) and place.step is None:
            return self._apply("slice", place.start, place.stop)
        if type(name := place if isinstance(place, slice) else checked_constant(place)) not in (str, int):
            raise UsageError(f"an expression picks by name, position or a slice with no step, not {place!r}")
        return type(self)(terms.item(self._term, name))  # type: ignore[arg-type]
