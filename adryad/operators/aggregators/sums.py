"""The aggregators that add up: `Count`, `Sum` and `Mean`."""

from collections.abc import Iterable
from itertools import repeat
from numbers import Number
from operator import add, itemgetter, mul
from typing import TYPE_CHECKING, Any

from adryad.operators.aggregators import totals
from adryad.operators.aggregators.base import Aggregator, BuiltIn, States
from adryad.records.batches import Records
from adryad.udf.selectors import Selector

if TYPE_CHECKING:
    from adryad.operators.aggregators.sql import Column


class Count(BuiltIn[int]):
    """The number of records. Holds a number for each group.

    >>> ad.from_iterable("aba").group_by(None).aggregate(ad.Count()).sort().collect()
    [('a', 2), ('b', 1)]
    """

    fixed_size = commutative = sql_ignores_order = True
    reads_values = False
    result_type = int
    database_function = "count"
    merge = staticmethod(add)

    def __init__(self) -> None:
        super().__init__()

    def lift(self, values: Records) -> Records:
        return [1] * len(values)

    def add_by_key(self, states: States, keys: Records, values: Records) -> None:
        _add_by_key(states, zip(keys, repeat(1)))

    def merge_by_key(self, states: States, pairs: Iterable[tuple[Any, Any]]) -> None:
        _add_by_key(states, pairs)

    def start(self) -> Any:
        return 0

    def add_all(self, state: Any, values: Records) -> Any:
        return state + len(values)

    def sql_state(self, values: Column) -> Column:
        return values.count()

    def sql_merge(self, states: Column) -> Column:
        return states.integer(f"sum({states.sql})")

    def of_partial_results(self, selector: Selector) -> Aggregator[int]:
        return Sum.of(selector)


def _add_by_key(states: States, pairs: Iterable[tuple[Any, Any]]) -> None:
    get = states.get
    for key, value in pairs:
        states[key] = get(key, 0) + value


class Sum(BuiltIn[Any]):
    """The sum of the values. Floats are added exactly, and rounded once. Holds a total for each group.

    >>> ad.from_iterable([{"price": 3}, {"price": 5}]).aggregate(ad.Sum("price"))
    8
    """

    fixed_size = True  # Until it meets a float.
    commutative = sql_ignores_order = True
    value_use = "added up"
    database_function = "sum"
    merge = staticmethod(totals.plus)  # A state is a total, as `totals` has them.

    def _has_floats(self, kinds: set[type]) -> bool:
        """Whether any state may be a list of terms, once values or states of these types have gone in."""
        if list in kinds or totals.has_inexact(kinds):
            self.fixed_size = False
        return not self.fixed_size

    def lift(self, values: Records) -> Records:
        if values and type(values[0]) is float and set(map(type, values)) == {float}:
            return [[value] for value in values]
        return _as_numbers(values)

    def add_by_key(self, states: States, keys: Records, values: Records) -> None:
        kinds: set[type] = {int} if totals.are_integers(values) else set(map(type, values))
        if not kinds <= {int, float} and (list in kinds or self._has_floats(kinds)):
            values = _as_numbers(values)
        if not self._has_floats(kinds):
            return _add_by_key(states, zip(keys, values, strict=True))
        get, most = states.get, totals.MOST_TERMS
        for key, value in zip(keys, values, strict=True):
            if type(terms := get(key)) is not list:
                states[key] = [value] if terms is None else [terms, value]
            elif len(terms) < most:
                terms.append(value)
            else:
                states[key] = totals.condensed([*terms, value])

    def merge_by_key(self, states: States, pairs: Iterable[tuple[Any, Any]]) -> None:
        pairs = list(pairs)
        later = list(map(itemgetter(1), pairs))
        if self._has_floats(set() if totals.are_integers(later) else set(map(type, later))):
            super().merge_by_key(states, pairs)
        else:
            _add_by_key(states, pairs)

    def start(self) -> Any:
        return 0

    def add_all(self, state: Any, values: Records) -> Any:
        return _total_of(values, state)

    def shrink(self, states: Records) -> Records:
        return states if self.fixed_size else list(map(totals.shortened, states))

    def finish(self, states: Records) -> Records:
        return totals.values_of(states)

    def sql_input(self, values: Column) -> Column:
        return values.without_negative_zero()

    def sql_state(self, values: Column) -> Column:
        return values.scalar().total()

    def sql_merge(self, states: Column) -> Column:
        return states.total()

    def sql_finish(self, state: Column) -> Column:
        return state.rounded()


def _as_numbers(values: Records) -> Records:
    return list(map(add, repeat(0), values))  # As in sum(): True counts as 1, and text is refused.


def _total_of(values: Records, start: Any) -> Any:
    if type(start) is not list and not totals.is_inexact(type(total := sum(values, start))):
        return total
    return totals.plus(start, totals.condensed(values)) if values else totals.plus(0, start)


class Mean(BuiltIn[Any]):
    """The sum of the values over their number. Holds those two for each group.

    >>> ad.from_iterable([{"price": 3}, {"price": 5}]).aggregate(ad.Mean("price"))
    4.0
    """

    fixed_size = True  # Until it meets a float.
    commutative = sql_ignores_order = True
    value_use = "added up"
    database_function = "sum"

    def merge(self, earlier: Any, later: Any) -> Any:
        """A state is a total and a count."""
        return totals.plus(earlier[0], later[0]), earlier[1] + later[1]

    def lift(self, values: Records) -> Records:
        kinds = set(map(type, values))
        if kinds == {float}:
            return [([value], 1) for value in values]
        if list in kinds:
            _as_numbers(values)  # Refuses it, or it would pass for a total.
        # NumPy's booleans add up only as numbers.
        return list(zip(values if kinds == {int} else map(mul, values, repeat(1)), repeat(1)))

    def merge_by_key(self, states: States, pairs: Iterable[tuple[Any, Any]]) -> None:
        get, plus, total = states.get, totals.plus, None
        for key, state in pairs:
            if (earlier := get(key)) is None:
                states[key] = state
            else:
                states[key] = (total := plus(earlier[0], state[0])), earlier[1] + state[1]
        self.fixed_size = self.fixed_size and type(total) is not list

    def add_all(self, state: Any, values: Records) -> Any:
        total, _ = self.lift(values[:1])[0]  # Durations cannot be added to 0.
        return self.merge_all(state, [(_total_of(values[1:], total), len(values))])

    def shrink(self, states: Records) -> Records:
        return states if self.fixed_size else [(totals.shortened(total), count) for total, count in states]

    def finish(self, states: Records) -> Records:
        pairs = zip(totals.values_of(list(map(itemgetter(0), states))), states, strict=True)
        # As in sum(), a total of -0.0 is 0.0.
        return [
            (add(0, total) if isinstance(total, Number) else total) / count for total, (_, count) in pairs
        ]

    def sql_state(self, values: Column) -> Column:
        return values.scalar().total().paired_with(values.count())

    def sql_merge(self, states: Column) -> Column:
        total, count = states.parts
        return total.total().paired_with(count.total())

    def sql_finish(self, state: Column) -> Column:
        total, count = state.parts
        return total.rounded() / count

    def partial_result(self, result: Any, rows: int) -> Any:
        return result, rows

    def of_partial_results(self, selector: Selector) -> Aggregator[Any]:
        return _MeanOfStates.of(selector)


class _MeanOfStates(Mean):
    """`Mean` of values that are already totals, each with its count."""

    def lift(self, values: Records) -> Records:
        return values

    def add_all(self, state: Any, values: Records) -> Any:
        return self.merge_all(state, values)
