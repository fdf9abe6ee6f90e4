"""What `aggregate` computes, for each group or for a whole dataset."""

from collections.abc import Callable
from typing import Any

from adryad.errors import UsageError
from adryad.operators.interpreted.aggregation import folds
from adryad.operators.interpreted.aggregation.folds import FoldSpecs
from adryad.query.api.arguments import captured
from adryad.settings import whole_number
from adryad.udf.ordering import Order, SortKey
from adryad.udf.second_keys import one_key
from adryad.udf.selectors import Key, Selector


class Aggregator[R]:
    """An aggregator of your own. `start()` makes a fresh state; `add` and `merge` return the state.

    Values are added, and states merged, in input order; if it is `commutative`, a cluster may merge states
    in any order, which saves more of its network, and any of equal keys such as 1 and 1.0 may name the group.
    Aggregators of one call share each record, so `add` must not change it. A worker holds a table with a
    state for each key, which spills; one state must fit in memory.

    >>> longest = ad.Aggregator(start=int, add=lambda n, word: max(n, len(word)), merge=max)
    >>> ad.from_iterable(["to", "be", "not"]).aggregate(longest)
    3
    """

    def __init__(
        self,
        *,
        start: Callable[[], Any],
        add: Callable[[Any, Any], Any],
        merge: Callable[[Any, Any], Any],
        finish: Callable[[Any], R] | None = None,
        commutative: bool = False,
    ) -> None:
        given = {"start": start, "add": add, "merge": merge} | ({"finish": finish} if finish else {})
        functions = {name: captured(function, f"Aggregator's `{name}=`") for name, function in given.items()}
        self._define(
            None,
            folds.CommutativeCustom if commutative else folds.Custom,
            *map(functions.get, ("start", "add", "merge", "finish")),
        )

    def _define(self, value: Key, fold: Callable[..., folds.Fold], *arguments: Any) -> None:
        self.value, self.fold, self.arguments = Selector.of(value), fold, arguments

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'' if self.value.part is None else self.value})"


class _OfValue[R](Aggregator[R]):
    _fold: tuple[Any, ...]

    @one_key
    def __init__(self, value: Key = None) -> None:
        self._define(value, *self._fold)


class Count(Aggregator[int]):
    """The number of records. Holds a number for each group.

    >>> ad.from_iterable("aba").group_by(None).aggregate(ad.Count()).sort().collect()
    [('a', 2), ('b', 1)]
    """

    def __init__(self) -> None:
        self._define(None, folds.Count)


class Sum(_OfValue[Any]):
    """The sum of the values. Floats are added exactly, and rounded once. Holds a total for each group.

    >>> ad.from_iterable([{"price": 3}, {"price": 5}]).aggregate(ad.Sum("price"))
    8
    """

    _fold = (folds.Sum,)


class Min(_OfValue[Any]):
    """The least value. Holds one for each group.

    >>> ad.from_iterable([{"price": 3}, {"price": 5}]).aggregate(ad.Min("price"))
    3
    """

    _fold = (folds.Extreme, min)


class Max(_OfValue[Any]):
    """The greatest value. Holds one for each group.

    >>> ad.from_iterable([{"price": 3}, {"price": 5}]).aggregate(ad.Max("price"))
    5
    """

    _fold = (folds.Extreme, max)


class Mean(_OfValue[Any]):
    """The sum of the values over their number. Holds those two for each group.

    >>> ad.from_iterable([{"price": 3}, {"price": 5}]).aggregate(ad.Mean("price"))
    4.0
    """

    _fold = (folds.Mean,)


class First(_OfValue[Any]):
    """The first value. Holds one for each group.

    >>> ad.from_iterable(["to", "be", "not"]).group_by(len).aggregate(ad.First()).sort().collect()
    [(2, 'to'), (3, 'not')]
    """

    _fold = (folds.Reduce, folds.keep_first)


class Last(_OfValue[Any]):
    """The last value. Holds one for each group.

    >>> ad.from_iterable(["to", "be", "not"]).group_by(len).aggregate(ad.Last()).sort().collect()
    [(2, 'be'), (3, 'not')]
    """

    _fold = (folds.Reduce, folds.keep_last)


class Collect(_OfValue[list[Any]]):
    """A list of the values, in order. They spill until the list is made, which must fit in memory.

    >>> ad.from_iterable(["to", "be", "not"]).group_by(len).aggregate(ad.Collect()).sort().collect()
    [(2, ['to', 'be']), (3, ['not'])]
    """

    _fold = (folds.Collect,)


class CountDistinct(_OfValue[int]):
    """The exact number of different values. Holds a set of them for each group, which spills.

    >>> ad.from_iterable(["to", "be", "not"]).aggregate(ad.CountDistinct(len))
    2
    """

    _fold = (folds.CountDistinct,)


class Top(Aggregator[list[Any]]):
    """A list of the `n` records with the largest keys, largest first. Holds about `2 * n` for each group.

    >>> ad.range(9).group_by(lambda n: n % 2).aggregate(ad.Top(2)).sort().collect()
    [(0, [8, 6]), (1, [7, 5])]
    """

    @one_key
    def __init__(self, n: int, key: SortKey = None) -> None:
        order = Order.of(key, reverse=True)
        self._define(None, folds.Top, whole_number(n, "Top's `n`", 0), order, order.reverse)


def specs_of(
    aggregator: Aggregator[Any] | None, named: dict[str, Aggregator[Any]], value: Selector
) -> tuple[str, FoldSpecs]:
    """A name for the step, and its folds, which pick from what `value` picks."""
    if (aggregator is None) == (not named):
        raise UsageError("`aggregate` takes one aggregator, or several by name: aggregate(n=ad.Count(), ...)")
    chosen = [aggregator] if aggregator is not None else list(named.values())
    for each in chosen:
        if not isinstance(each, Aggregator):
            raise UsageError(
                f"expected an aggregator such as `ad.Count()` or `ad.Sum('price')`, not {each!r}"
            )
    name = f"aggregate({', '.join(map(repr, chosen))})"
    return name, tuple((each.value.after(value), each.fold, each.arguments) for each in chosen)
