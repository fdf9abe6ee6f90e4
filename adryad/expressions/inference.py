"""Type inference for terms, and the type rules that several functions share."""

import datetime
from contextlib import suppress
from decimal import Decimal
from functools import reduce
from itertools import product
from typing import Any

from adryad.errors import UsageError
from adryad.expressions.datatypes import (
    BOOL,
    DECIMAL,
    NONE,
    SAMPLES,
    DataType,
    Many,
    Scalar,
    common,
    name_of,
    of_value,
    options,
)
from adryad.expressions.terms import Term, at, constant

CONVERT = "convert with `.cast()`, or give the reader a `schema=`"
_UNFIT = {
    "added up": SAMPLES.keys() - {bool, int, float, Decimal, datetime.timedelta},
    "iterated": SAMPLES.keys() - {str, bytes},
}


def type_of(term: Term, record: DataType) -> DataType:
    """The type of a term's value, for records of this type. Raises UsageError if it cannot work on them."""
    if term.op == "record":
        return record
    return term.definition.returns(term, [type_of(each, record) for each in term.args])


def check_use(term: Term, record: DataType, use: str) -> None:
    """Raise UsageError if the term cannot work, or if its value cannot be "added up" or "iterated"."""
    if isinstance(dtype := type_of(term, record), Scalar) and dtype.type in _UNFIT.get(use, ()):
        raise UsageError(f"`{term}` gives {name_of(dtype)}, which cannot be {use}; {CONVERT}")


def cannot_fail(term: Term, record: DataType) -> bool:
    """Whether the term is sure to raise for no record of this type. It may raise as `type_of` does."""
    return all(
        (rule := each.definition.cannot_fail)
        and type_of(each, record) is not None
        and rule([type_of(arg, record) for arg in each.args])
        for each in term.walk()
    )


def always(args: list[DataType]) -> bool:
    return True


def on_scalars(args: list[DataType]) -> bool:
    return all(isinstance(each, Scalar) for each in args)


def boolean(term: Term, args: list[DataType]) -> DataType:
    return BOOL


def sampled(term: Term, args: list[DataType], gives: DataType = None, keeps_scale: bool = False) -> DataType:
    """The usual type rule: the function is run on a sample of each type. Any one option of a union may fail.

    `gives` is the type where the samples would not show it. With `keeps_scale`, the scale of a Decimal
    result follows from those of the arguments.
    """
    choices = list(map(options, args))
    if not all(_has_sample(each) for choice in choices for each in choice):
        return None
    results = []
    for dtypes in product(*choices):
        with suppress(TypeError, AttributeError):
            result = _tried(term, dtypes)
            is_decimal = isinstance(result, Scalar) and result.type is Decimal
            results.append(DECIMAL if is_decimal and (DECIMAL in dtypes or not keeps_scale) else result)
    if not results:
        raise UsageError(f"`{term}` does not work on {' and '.join(map(name_of, args))}; {CONVERT}")
    return gives or reduce(common, results)


def _has_sample(dtype: DataType) -> bool:
    return isinstance(dtype.of if isinstance(dtype, Many) else dtype, Scalar)


def _sample(dtype: Any) -> Any:
    if isinstance(dtype, Many):
        return dtype.type([_sample(dtype.of)])
    return SAMPLES.get(dtype.type) if dtype.scale is None else Decimal((0, (1,), -dtype.scale))


def _tried(term: Term, dtypes: tuple[DataType, ...]) -> DataType:
    args = tuple(constant(None) if each == NONE else at((place,)) for place, each in enumerate(dtypes))
    try:
        result = Term(term.op, args)(tuple(map(_sample, dtypes)))
    except ValueError, ArithmeticError, LookupError:  # Other values of these types may work.
        return None
    return None if result is None else of_value(result)


def nearest(name: Any, names: list[Any]) -> str:
    """The part of a message that suggests the most similar of `names`."""
    from difflib import get_close_matches

    folded = {str(each).casefold(): each for each in names}
    closest = get_close_matches(str(name).casefold(), folded, 1, 0)
    return f"the nearest is {folded[closest[0]]!r}, of {names!r:.300}" if closest else "there are none"
