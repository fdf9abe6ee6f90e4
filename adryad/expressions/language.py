"""The public expression API: `Expression`, `ad.col`, `ad.constant` and `ad.when`."""

from typing import TYPE_CHECKING, Any, NoReturn

from adryad.errors import UsageError
from adryad.expressions import terms
from adryad.expressions.functions.arithmetic import Arithmetic
from adryad.expressions.functions.casts import Casts
from adryad.expressions.functions.comparisons import Comparisons
from adryad.expressions.functions.dates import Dates
from adryad.expressions.functions.logic import Logic
from adryad.expressions.functions.structure import Picking
from adryad.expressions.functions.text import Text
from adryad.expressions.operand import term_of
from adryad.expressions.terms import Term


class Expression(Arithmetic, Comparisons, Logic, Picking, Casts, Text, Dates):
    """A function of a record that adryad can see into. Its operators and methods mean what Python's do.

    None gives None, except that `==`, `!=` and `is_in` treat it as a value, and `<`, `<=`, `>` and `>=` are
    False. `&`, `|` and `~` stand for `and`, `or` and `not`, and give booleans. It holds no records.

    >>> dear = (ad.col("price") > 10) & ad.col("shop").startswith("O")
    >>> dear({"shop": "Oslo", "price": 12}), dear({"shop": "Oslo", "price": None})
    (True, False)
    """

    __array_ufunc__ = None  # So that a NumPy number on the left leaves the operator to this.
    __hash__ = object.__hash__

    def __call__(self, record: Any) -> Any:
        return self._term(record)

    def __repr__(self) -> str:
        return repr(self._term)

    if not TYPE_CHECKING:  # Type checkers would take any name for valid.

        def __getattr__(self, name):
            """Give its text as `__qualname__`, by which messages name any function."""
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
    return Expression(Term("when", tuple(map(term_of, (condition, then, otherwise)))))
