"""The types of records and of terms, where they are known. None stands for an unknown one.

Any value may also be None.
"""

import datetime
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from adryad.errors import UsageError
from adryad.expressions.python import HELPERS, ORDERINGS, applied
from adryad.expressions.terms import Term


@dataclass(frozen=True)
class Scalar:
    type: type
    scale: int | None = None  # Of Decimals that all have the same number of places.

    def __str__(self) -> str:
        return self.type.__name__


@dataclass(frozen=True)
class Row:
    form: Literal["dict", "tuple", "list", "object"]
    fields: tuple[tuple[Any, DataType], ...]
    optional: bool = False  # Whether the whole of it is ever None.

    def __str__(self) -> str:
        if self.form in ("tuple", "list"):
            text = f"{self.form}[{', '.join(str(each) for _, each in self.fields)}]"
        else:
            text = "{" + ", ".join(f"{name}: {each}" for name, each in self.fields) + "}"
        return text + " | None" * self.optional


@dataclass(frozen=True)
class Many:
    type: type  # A list or a set.
    of: Scalar

    def __str__(self) -> str:
        return f"{self.type.__name__}[{self.of}]"


DataType = Scalar | Row | Many | None

BOOL, INT, FLOAT, STR, NONE = Scalar(bool), Scalar(int), Scalar(float), Scalar(str), Scalar(type(None))
DATE, DATETIME = Scalar(datetime.date), Scalar(datetime.datetime)
_SAMPLES: dict[type, Any] = {
    **{each: each(1) for each in (bool, int, float, str, Decimal, datetime.timedelta)},
    bytes: b"1",
    datetime.date: datetime.date(2000, 1, 1),
    datetime.datetime: datetime.datetime(2000, 1, 1),
}
_UNFIT = {
    "added up": {str, bytes, datetime.date, datetime.datetime},
    "iterated": _SAMPLES.keys() - {str, bytes},
}
_TESTS = ("&", "|", "~", "==", "!=", "is_none", "is_in", "unless_it_fails")
_WHATEVER_THE_SAMPLE = {"as_date": DATE, "as_datetime": DATETIME, "strptime": DATETIME, "extract": STR}
_NEVER_RAISING = {*_TESTS, *ORDERINGS, "record", "constant", "item", "startswith", "endswith", "contains"}


def declared(annotation: Any) -> DataType:
    return Scalar(annotation) if isinstance(annotation, type) and annotation in _SAMPLES else None


def of_value(value: Any) -> DataType:
    if type(value) is Decimal and isinstance(exponent := value.as_tuple().exponent, int):
        return Scalar(Decimal, -exponent)
    if type(value) is list and value and isinstance(first := of_value(value[0]), Scalar):
        return Many(list, first)
    return NONE if value is None else declared(type(value))


def tuple_of(*dtypes: DataType) -> Row:
    return Row("tuple", tuple(enumerate(dtypes)))


def _sample(dtype: Scalar | Many) -> Any:
    if isinstance(dtype, Many):
        return dtype.type([_sample(dtype.of)])
    return _SAMPLES[dtype.type] if dtype.scale is None else Decimal((0, (1,), -dtype.scale))


def _name(dtype: DataType) -> str:
    return dtype.form if isinstance(dtype, Row) else dtype.type.__name__ if dtype else "anything"


def type_of(term: Term, record: DataType) -> DataType:
    """Raises UsageError if the term cannot work on such records."""
    return record if term.op == "record" else result_of(term, [type_of(each, record) for each in term.args])


def result_of(term: Term, args: list[DataType]) -> DataType:
    match term.op:
        case "constant":
            return of_value(term.value)
        case "item":
            return _item(term, args[0])
        case "dict" | "tuple":
            return Row("dict" if term.op == "dict" else "tuple", tuple(zip(term.parts, args, strict=True)))
        case "when" | "fill_none":
            choices = set(args[-2:]) - {NONE} or {NONE}
            return choices.pop() if len(choices) == 1 else None
    if term.op in _TESTS:
        _check_may_equal(term, args)
        return BOOL
    known = [each for each in args if isinstance(each, (Scalar, Many))]
    if len(known) < len(args) or (NONE in args and term.op not in ("slice", "split")) or args[0] == NONE:
        return BOOL if term.op in ORDERINGS else None
    return _tried(term, known)


def _tried(term: Term, args: list[Scalar | Many]) -> DataType:
    """Python itself says what an operation gives, from a sample of each type."""
    samples = {f"sample{n}": None if each == NONE else _sample(each) for n, each in enumerate(args)}
    try:
        result = of_value(eval(applied(term.op, tuple(samples)), HELPERS | samples))
    except TypeError, AttributeError:
        if term.op == "%" and args[0] == STR:  # Only the real format can tell.
            return STR
        raise UsageError(
            f"`{term}` does not work on {' and '.join(map(_name, args))}; convert with `.cast()`, "
            "or give the reader a `schema=`"
        ) from None
    except ValueError, ArithmeticError, LookupError:
        result = None
    if isinstance(result, Scalar) and result.type is Decimal:
        exact = term.op in ("+", "-", "*", "abs", "negative") and Scalar(Decimal) not in args
        return result if exact else Scalar(Decimal)
    return _WHATEVER_THE_SAMPLE.get(term.op) or (args[0] if term.op == "slice" else result)


def family(dtype: DataType) -> type | None:
    """Values of different families are never equal."""
    if not isinstance(dtype, Scalar) or dtype == NONE:
        return None
    return float if dtype.type in (bool, int, Decimal) else dtype.type


def _check_may_equal(term: Term, args: list[DataType]) -> None:
    if term.op in ("==", "!=", "is_in"):
        others = args[1:] or list(map(of_value, term.value))
        families = {family(each) for each in others}
        if family(args[0]) and families and not families & {None, family(args[0])}:
            raise UsageError(
                f"`{term}` compares {_name(args[0])} with {_name(others[0])}, which are never equal; "
                "convert with `.cast()`, or give the reader a `schema=`"
            )


def check_use(term: Term, record: DataType, use: str) -> None:
    """`use` is what is then done with the term's value, if that is in `_UNFIT`."""
    if isinstance(dtype := type_of(term, record), Scalar) and dtype.type in _UNFIT.get(use, ()):
        raise UsageError(
            f"`{term}` gives {_name(dtype)}, which cannot be {use}; convert with `.cast()`, "
            "or give the reader a `schema=`"
        )


def _item(term: Term, whole: DataType) -> DataType:
    name = term.value
    if isinstance(whole, Row):
        fields = dict(whole.fields)
        place = name + len(fields) if isinstance(name, int) and name < 0 and whole.form == "tuple" else name
        if place in fields:
            return fields[place]
        if whole.form == "tuple":
            raise UsageError(
                f"`{term}` picks from a tuple of {len(fields)}; give a position first, as in col(0, 'x')"
            )
        raise UsageError(f"there is no column {name!r} for `{term}`; {nearest(name, list(fields))}")
    if isinstance(name, int) and (isinstance(whole, Many) or whole == STR):
        return whole.of if isinstance(whole, Many) else STR
    if (
        isinstance(whole, Scalar)
        and whole != NONE
        and isinstance(name, str)
        and not hasattr(whole.type, name)
    ):
        raise UsageError(
            f"`{term}` picks a column from a plain {_name(whole)}; `ad.col()` is the record itself"
        )
    return None


def nearest(name: Any, names: list[Any]) -> str:
    from difflib import get_close_matches

    folded = {str(each).casefold(): each for each in names}
    closest = get_close_matches(str(name).casefold(), folded, 1, 0)
    return f"the nearest is {folded[closest[0]]!r}, of {names!r:.300}" if closest else "there are none"


def cannot_fail(term: Term, record: DataType) -> bool:
    return all(
        each.op in _NEVER_RAISING
        and type_of(each, record) is not None
        and (each.op != "item" or isinstance(type_of(each.args[0], record), Row))
        and (each.op not in ORDERINGS or all(isinstance(type_of(arg, record), Scalar) for arg in each.args))
        for each in term.walk()
    )
