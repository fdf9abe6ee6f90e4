"""`ad.col`, and what can be written with it."""

import datetime
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NoReturn

from adryad import nanoseconds
from adryad.errors import UsageError
from adryad.expressions import terms
from adryad.expressions.terms import Term

_CASTS = (int, float, str, bool, Decimal, datetime.date, datetime.datetime)
_CONSTANTS = {*_CASTS, bytes, type(None), datetime.time, datetime.timedelta, *nanoseconds.TYPES}


def _plain(value: Any) -> Any:
    if type(value).__module__ == "numpy" and not value.ndim and value.dtype.kind in "biufUS":
        return value.item()
    if type(value) is tuple:
        return tuple(map(_plain, value))
    if type(value) not in _CONSTANTS:
        raise UsageError(
            f"an expression's constants are numbers, text, bytes, dates, times and None, not {value!r:.60}; "
            "for anything else, write a function"
        )
    return value


def term_of(value: Any) -> Term:
    if isinstance(value, Expression):
        return value._term
    return (
        Term("tuple", tuple(map(term_of, value))) if type(value) is tuple else terms.constant(_plain(value))
    )


def _made(op: str, *args: Any) -> Expression:
    return Expression(Term(op, tuple(map(term_of, args))))


def _operator(op: str, *, reflected: bool = False) -> Callable[[Expression, Any], Expression]:
    def apply(self: Expression, other: Any) -> Expression:
        sides = (other, self) if reflected else (self, other)
        return Expression(terms.joined(op, map(term_of, sides))) if op in "&|" else _made(op, *sides)

    return apply


def _attribute(name: str) -> Any:
    doc = f"""A date's or time's `{name}`. It holds no records.

    >>> ad.col().strptime("%Y-%m-%d %H:%M:%S").{name}("2024-02-29 13:45:30")
    {getattr(datetime.datetime(2024, 2, 29, 13, 45, 30), name)}
    """
    return property(lambda self: _made(name, self), doc=doc)


def _pattern(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, TypeError) as error:
        raise UsageError(f"{pattern!r} is not a regular expression: {error}") from None


class Expression:
    """A function of a record that adryad can see into. Its operators and methods mean what Python's do.

    None gives None, except that `==`, `!=` and `is_in` treat it as a value, and `<`, `<=`, `>` and `>=` are
    False. `&`, `|` and `~` stand for `and`, `or` and `not`, and give booleans. It holds no records.

    >>> dear = (ad.col("price") > 10) & ad.col("shop").startswith("O")
    >>> dear({"shop": "Oslo", "price": 12}), dear({"shop": "Oslo", "price": None})
    (True, False)
    """

    __array_ufunc__ = None  # So that a NumPy number on the left leaves the operator to this.

    def __init__(self, term: Term) -> None:
        self._term = term

    def __call__(self, record: Any) -> Any:
        return self._term(record)

    def __repr__(self) -> str:
        return repr(self._term)

    if not TYPE_CHECKING:  # Type checkers would take any name for valid.

        def __getattr__(self, name):
            """Where it is called as any function is, messages name it by its `__qualname__`."""
            return repr(self) if name == "__qualname__" else object.__getattribute__(self, name)

    def __bool__(self) -> NoReturn:
        raise UsageError(
            f"`{self}` is not true or false until it meets a record. For and, or and not, write &, | and ~ "
            "with brackets round each side, as in (a < x) & (x < b); for `in`, `.is_in`; for `if`, `ad.when`"
        )

    def __iter__(self) -> NoReturn:
        raise UsageError(f"`{self}` cannot be iterated; use `.contains()` to search it, or `flat_map`")

    def __contains__(self, part: object) -> NoReturn:
        raise UsageError(f"`in` can give only True or False; use `.contains()` to search `{self}`")

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", reflected=True)
    __mod__, __rmod__ = _operator("%"), _operator("%", reflected=True)
    __pow__, __rpow__ = _operator("**"), _operator("**", reflected=True)
    __and__, __rand__ = _operator("&"), _operator("&", reflected=True)
    __or__, __ror__ = _operator("|"), _operator("|", reflected=True)
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> Expression:  # type: ignore[override]
        return _made("==", self, other)

    def __ne__(self, other: object) -> Expression:  # type: ignore[override]
        return _made("!=", self, other)

    def __invert__(self) -> Expression:
        return _made("~", self)

    def __neg__(self) -> Expression:
        return _made("negative", self)

    def __abs__(self) -> Expression:
        return _made("abs", self)

    def __round__(self, digits: int | None = None) -> Expression:
        return _made("round", self, *[digits] * (digits is not None))

    def __getitem__(self, place: str | int | slice) -> Expression:
        if isinstance(place, slice) and place.step is None:
            return _made("slice", self, place.start, place.stop)
        if type(name := place if isinstance(place, slice) else _plain(place)) not in (str, int):
            raise UsageError(f"an expression picks by name, position or a slice with no step, not {place!r}")
        return Expression(terms.item(self._term, name))  # type: ignore[arg-type]

    def is_none(self) -> Expression:
        """Whether the value is None. It holds no records.

        >>> ad.col("x").is_none()({"x": None})
        True
        """
        return _made("is_none", self)

    def fill_none(self, value: Any) -> Expression:
        """`value` in place of None. It holds no records.

        >>> ad.col("x").fill_none(0)({"x": None})
        0
        """
        return _made("fill_none", self, value)

    def is_in(self, values: Iterable[Any]) -> Expression:
        """Whether the value equals one of these constants. Each worker holds them all in memory.

        >>> ad.range(9).filter(ad.col().is_in([2, 3, 50])).collect()
        [2, 3]
        """
        if isinstance(values, (str, bytes, Expression)) or not isinstance(values, Iterable):
            raise UsageError("`is_in` takes a list or set of constants; to search text, use `.contains()`")
        members = sorted({each for each in map(_plain, values) if each == each}, key=repr)
        return Expression(Term("is_in", (self._term,), tuple(members)))

    def cast(self, to: type) -> Expression:
        """As `int(value)` and the like. A `date` or `datetime` is made from ISO text, or from the other.

        It holds no records.

        >>> ad.col().cast(float)("2.5")
        2.5
        """
        if to not in _CASTS:
            raise UsageError(f"`cast` takes one of {', '.join(each.__name__ for each in _CASTS)}, not {to!r}")
        return _made(f"as_{to.__name__}", self)

    def len(self) -> Expression:
        """The number of characters or items. It holds no records.

        >>> ad.col().len()("Oslo")
        4
        """
        return _made("len", self)

    def contains(self, part: Any) -> Expression:
        """`part in value`. It holds no records.

        >>> ad.col().contains("sl")("Oslo")
        True
        """
        return _made("contains", self, part)

    def lower(self) -> Expression:
        """The text in small letters. It holds no records.

        >>> ad.col().lower()("Oslo")
        'oslo'
        """
        return _made("lower", self)

    def upper(self) -> Expression:
        """The text in capitals. It holds no records.

        >>> ad.col().upper()("Oslo")
        'OSLO'
        """
        return _made("upper", self)

    def strip(self, characters: Any = None) -> Expression:
        """The text without white space, or these characters, at either end. It holds no records.

        >>> ad.col().strip()(" Oslo ")
        'Oslo'
        """
        return _made("strip", self, *[characters] * (characters is not None))

    def lstrip(self, characters: Any = None) -> Expression:
        """The text without white space, or these characters, at its start. It holds no records.

        >>> ad.col().lstrip("0")("0070")
        '70'
        """
        return _made("lstrip", self, *[characters] * (characters is not None))

    def rstrip(self, characters: Any = None) -> Expression:
        """The text without white space, or these characters, at its end. It holds no records.

        >>> ad.col().rstrip("0")("0070")
        '007'
        """
        return _made("rstrip", self, *[characters] * (characters is not None))

    def startswith(self, prefix: Any) -> Expression:
        """Whether the text starts with this, or with one of a tuple. It holds no records.

        >>> ad.col().startswith(("O", "R"))("Oslo")
        True
        """
        return _made("startswith", self, prefix)

    def endswith(self, suffix: Any) -> Expression:
        """Whether the text ends with this, or with one of a tuple. It holds no records.

        >>> ad.col().endswith(".gz")("log.txt")
        False
        """
        return _made("endswith", self, suffix)

    def replace(self, old: Any, new: Any) -> Expression:
        """The text with `new` in place of each `old`. It holds no records.

        >>> ad.col().replace(",", "")("1,000,000")
        '1000000'
        """
        return _made("replace", self, old, new)

    def find(self, part: Any) -> Expression:
        """Where `part` first starts in the text, or -1. It holds no records.

        >>> ad.col().find("l")("Oslo")
        2
        """
        return _made("find", self, part)

    def split(self, separator: Any = None, maxsplit: int = -1) -> Expression:
        """A list of the text's parts, by default between runs of white space. It holds no records.

        >>> ad.from_iterable(["to be", "or"]).flat_map(ad.col().split()).collect()
        ['to', 'be', 'or']
        """
        return _made("split", self, separator, *[maxsplit] * (maxsplit != -1))

    def matches(self, pattern: str) -> Expression:
        """Whether `re.search` finds the pattern. It holds no records.

        >>> ad.col().matches("[0-9]+")("room 12")
        True
        """
        _pattern(pattern)
        return _made("matches", self, pattern)

    def extract(self, pattern: str, group: int | str = 1) -> Expression:
        """That group of what `re.search` finds, or None. It holds no records.

        >>> ad.col().extract("room ([0-9]+)")("in room 12")
        '12'
        """
        compiled = _pattern(pattern)
        if group not in (*range(compiled.groups + 1), *compiled.groupindex):
            raise UsageError(
                f"{pattern!r} has no group {group!r}; add brackets, or pass group=0 for all of it"
            )
        return _made("extract", self, pattern, group)

    year: Expression = _attribute("year")
    month: Expression = _attribute("month")
    day: Expression = _attribute("day")
    hour: Expression = _attribute("hour")
    minute: Expression = _attribute("minute")
    second: Expression = _attribute("second")

    def weekday(self) -> Expression:
        """A date's day of the week, from 0 for Monday. It holds no records.

        >>> ad.col().strptime("%Y-%m-%d").weekday()("2024-02-29")
        3
        """
        return _made("weekday", self)

    def strftime(self, format: str) -> Expression:
        """A date or time as text in this format. It holds no records.

        >>> ad.col().strptime("%Y-%m-%d").strftime("%m/%y")("2024-02-29")
        '02/24'
        """
        return _made("strftime", self, format)

    def strptime(self, format: str) -> Expression:
        """The `datetime` that the text spells in this format. It holds no records.

        >>> ad.col().strptime("%d.%m.%Y")("29.02.2024")
        datetime.datetime(2024, 2, 29, 0, 0)
        """
        return _made("strptime", self, format)


def col(*path: str | int) -> Expression:
    """A field of each record, a path into it, or with no arguments the record itself. It holds no records.

    >>> orders = ad.from_iterable([{"price": 3, "shop": {"city": "Oslo"}}, {"price": 5, "shop": None}])
    >>> orders.filter(ad.col("shop", "city") == "Oslo").sum(ad.col("price") * 2)
    6
    """
    found = Expression(terms.RECORD)
    for name in path:
        found = found[name]
    return found


def constant(value: Any) -> Expression:
    """The same value for each record, where text or a number would name a field. It holds only that value.

    >>> ad.from_iterable([{"price": 3}]).select("price", currency=ad.constant("EUR")).collect()
    [{'price': 3, 'currency': 'EUR'}]
    """
    return Expression(term_of(value))


def when(condition: Any, then: Any, otherwise: Any = None) -> Expression:
    """`then if condition else otherwise`. Each is an expression or a constant. It holds no records.

    >>> ad.range(3).map(ad.when(ad.col() > 1, "dear", "cheap")).collect()
    ['cheap', 'cheap', 'dear']
    """
    return _made("when", condition, then, otherwise)
