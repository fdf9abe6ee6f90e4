"""The aggregators that keep some of their values: `First`, `Last`, `Min`, `Max` and `Top`; and `Reduce`."""

from collections import deque
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import compress, repeat, starmap
from operator import gt, itemgetter, lt
from typing import TYPE_CHECKING, Any

from adryad.operators.aggregators.base import ABSENT, BuiltIn, States
from adryad.records.batches import Records
from adryad.records.keys import originals
from adryad.udf.ordering import Order, SortKey, comparing, orderable, sort_by
from adryad.udf.second_keys import one_key
from adryad.udf.selectors import Selector

if TYPE_CHECKING:
    from adryad.operators.aggregators.sql import Column


class Reduce(BuiltIn[Any]):
    """The aggregator behind `reduce(f)`. Its argument is `f`, and a state is a value."""

    @property
    def merge(self) -> Callable[[Any, Any], Any]:
        return self.arguments[0]  # type: ignore[no-any-return]

    def lift(self, values: Records) -> Records:
        return values


class First(Reduce):
    """The first value. Holds one for each group.

    >>> ad.from_iterable(["to", "be", "not"]).group_by(len).aggregate(ad.First()).sort().collect()
    [(2, 'to'), (3, 'not')]
    """

    returns_a_value = True
    merge = staticmethod(lambda earlier, later: earlier)

    def merge_by_key(self, states: States, pairs: Iterable[tuple[Any, Any]]) -> None:
        deque(starmap(states.setdefault, pairs), 0)

    def sql_state(self, values: Column) -> Column:
        return values.each_leaf("arg_min_null({}, place)")


class Last(Reduce):
    """The last value. Holds one for each group.

    >>> ad.from_iterable(["to", "be", "not"]).group_by(len).aggregate(ad.Last()).sort().collect()
    [(2, 'be'), (3, 'not')]
    """

    returns_a_value = True
    merge = staticmethod(lambda earlier, later: later)

    def merge_by_key(self, states: States, pairs: Iterable[tuple[Any, Any]]) -> None:
        states.update(pairs)

    def sql_state(self, values: Column) -> Column:
        return values.each_leaf("arg_max_null({}, place)")


class _Extreme(BuiltIn[Any]):
    """The base of `Min` and `Max`, which keep the first of equals. A NaN is larger than any number."""

    returns_a_value = sql_ignores_order = True
    merge: Callable[..., Any]

    def lift(self, values: Records) -> Records:
        return orderable(values)

    def merge_by_key(self, states: States, pairs: Iterable[tuple[Any, Any]]) -> None:
        pairs = list(pairs)
        try:
            super().merge_by_key(states, pairs)
        except TypeError:
            for key, value in pairs:
                with comparing([states.get(key, value), value]):
                    self.merge(states.get(key, value), value)
            raise

    def merge_all(self, state: Any, later: Records) -> Any:
        candidates = later if state is ABSENT else [state, *later]
        with comparing(candidates):
            return self.merge(candidates)

    def finish(self, states: Records) -> Records:
        return originals(states)

    def sql_state(self, values: Column) -> Column:
        return values.aggregated(self.merge.__name__).unless_nan()


class Min(_Extreme):
    """The least value. Holds one for each group.

    >>> ad.from_iterable([{"price": 3}, {"price": 5}]).aggregate(ad.Min("price"))
    3
    """

    database_function = "min"
    merge = staticmethod(min)


class Max(_Extreme):
    """The greatest value. Holds one for each group.

    >>> ad.from_iterable([{"price": 3}, {"price": 5}]).aggregate(ad.Max("price"))
    5
    """

    database_function = "max"
    merge = staticmethod(max)


class Top(BuiltIn[list[Any]]):
    """A list of the `n` records with the largest keys, largest first. Holds about `2 * n` for each group.

    >>> ad.range(9).group_by(lambda n: n % 2).aggregate(ad.Top(2)).sort().collect()
    [(0, [8, 6]), (1, [7, 5])]
    """

    arguments: tuple[int, Order]

    @one_key
    def __init__(self, n: int, key: SortKey = None) -> None:
        from adryad.settings import whole_number  # Workers do without that module.

        super().__init__()
        self.arguments = whole_number(n, "Top's `n`", 0), Order.of(key, reverse=True)

    @property
    def selectors(self) -> list[Selector]:
        return [self.selector, self.arguments[1].selector.after(self.selector)]

    def start(self) -> Any:
        """A state holds the best (key, record) pairs as last sorted, then those that came since."""
        return []

    @cached_property
    def _most_pairs(self) -> int:
        return 2 * self.arguments[0] + 8

    def _trim(self, state: Records) -> Records:
        count, order = self.arguments
        sort_by(state, list(map(itemgetter(0), state)), order.reverse)
        del state[count:]
        return state

    def merge(self, earlier: Any, later: Any) -> Any:
        earlier += later
        return self._trim(earlier) if len(earlier) > self._most_pairs else earlier

    def lift(self, values: Records) -> Records:
        return [[pair] for pair in zip(self.arguments[1](values), values, strict=True)]

    def add_all(self, state: Any, values: Records) -> Any:
        count, order = self.arguments
        keys = order(values)
        pairs: Iterable[Any] = zip(keys, values, strict=True)
        if len(state) < count or not state:
            state += pairs
            return self._trim(state) if len(state) >= count else state
        worst = state[count - 1][0]
        with comparing(keys, [worst]):
            better = list(map(lt if order.reverse else gt, repeat(worst), keys))
        return self.merge(state, compress(pairs, better))

    def finish(self, states: Records) -> Records:
        return [[record for _, record in self._trim(state)] for state in states]
