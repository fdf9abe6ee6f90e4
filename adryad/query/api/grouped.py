"""`Grouped`: what `group_by` returns, with the methods that aggregate or map each group."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Protocol, overload

from adryad.errors import UsageError
from adryad.operators.aggregators.base import Aggregator, Folds
from adryad.operators.aggregators.selecting import Reduce
from adryad.operators.interpreted.aggregation.by_key import Shape
from adryad.query.api.arguments import aggregation
from adryad.query.api.foreign_names import refuse_unknown
from adryad.query.logical import keyed
from adryad.udf.capture import captured
from adryad.udf.ordering import Order
from adryad.udf.selectors import Selector

if TYPE_CHECKING:
    from adryad.query.api.dataset import Dataset


class Values[V_co](Protocol):
    """A group's values. They can be counted and read many times, and are a list if they fit in memory."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[V_co]: ...


class Grouped[K, V]:
    """What `group_by` returns. Groups come in no particular order; their values keep theirs.

    It holds only a plan. With `order_by`, every method first gathers whole groups, which spill.

    >>> by_length = ad.from_iterable(["to", "be", "not"]).group_by(len)
    >>> by_length.map_groups(" ".join).sort().collect()
    [(2, 'to be'), (3, 'not')]
    """

    def __init__(self, source: Dataset[Any], key: Selector, value: Selector, order: Order | None) -> None:
        self._source, self._key, self._value, self._order = source, key, value, order

    def _fold(self, name: str, folds: Folds, shape: Shape) -> Dataset[Any]:
        name = f"group_by({self._key}).{name}"
        if self._order:
            return self._source._then(keyed.AggregateInOrder(name, folds, self._key, self._order, shape))
        return self._source._then(keyed.Aggregate(name, folds, self._key, shape))

    def reduce(self, f: Callable[[V, V], V]) -> Dataset[tuple[K, V]]:
        """(key, result) for each group. `f` need only be associative. Holds a table of results, which spills.

        >>> sales = ad.from_iterable([("Oslo", 3), ("Oslo", 5)])
        >>> sales.group_by(0, value=1).reduce(lambda a, b: a + b).collect()
        [('Oslo', 8)]
        """
        function = captured(f, "reduce")
        return self._fold(f"reduce({function})", (Reduce.of(self._value, function),), Shape())

    @overload
    def aggregate[R](self, aggregator: Aggregator[R], /) -> Dataset[tuple[K, R]]: ...
    @overload
    def aggregate(self, /, **named: Aggregator[Any]) -> Dataset[dict[str, Any]]: ...
    def aggregate(
        self, aggregator: Aggregator[Any] | None = None, /, **named: Aggregator[Any]
    ) -> Dataset[Any]:
        """(key, result) for one aggregator; for named ones, a dict of the key's fields and those names.

        Holds a table of each key's states, which spills.

        >>> sales = ad.from_iterable([{"shop": "Oslo", "price": 3}, {"shop": "Oslo", "price": 5}])
        >>> sales.group_by("shop").aggregate(n=ad.Count(), total=ad.Sum("price")).collect()
        [{'shop': 'Oslo', 'n': 2, 'total': 8}]
        """
        fields = _key_fields(self._key)
        if clash := named.keys() & ({fields} if isinstance(fields, str) else set(fields)):
            raise UsageError(f"`{clash.pop()}` names both the key and an aggregator; rename the aggregator")
        return self._fold(*aggregation(aggregator, named, self._value), Shape(True, fields, tuple(named)))

    def _map(self, f: Callable[..., Any], flat: bool) -> Dataset[Any]:
        function = captured(f, "map_groups")
        return self._source._then(keyed.MapGroups(self._key, self._value, self._order, function, flat))

    def map_groups[R](self, f: Callable[[Values[V]], R]) -> Dataset[tuple[K, R]]:
        """(key, f(values)) for each group. The values are sized, and can be read many times.

        Holds a partition's groups, which spill. One that is too large for memory reaches `f` from scratch.

        >>> from statistics import median
        >>> ad.range(6).group_by(lambda n: n % 2).map_groups(median).sort().collect()
        [(0, 2), (1, 3)]
        """
        return self._map(f, flat=False)

    def flat_map_groups[R](self, f: Callable[[K, Values[V]], Iterable[R]]) -> Dataset[R]:
        """All that `f(key, values)` yields for each group. Holds what `map_groups` does.

        >>> visits = ad.from_iterable([("ann", 9), ("ann", 2)]).group_by(0, value=1, order_by=1)
        >>> visits.flat_map_groups(lambda user, times: enumerate(times)).collect()
        [(0, 2), (1, 9)]
        """
        return self._map(f, flat=True)

    if not TYPE_CHECKING:

        def __iter__(self):
            raise UsageError("to get the groups as records, follow `group_by` with `map_groups(list)`")

        def __getattr__(self, name):
            refuse_unknown(
                self, name, "follow `group_by` with reduce, aggregate, map_groups or flat_map_groups"
            )


def _field_name(key: Selector) -> str | None:
    """Of a path, its last name."""
    path = key.term and key.term.path
    return path[-1] if path and isinstance(path[-1], str) else None


def _key_fields(key: Selector) -> str | tuple[str, ...]:
    if not isinstance(key.part, tuple):
        return _field_name(key) or "key"
    names = list(map(_field_name, key.part))
    names = [None if names.count(name) > 1 else name for name in names]
    if not any(names):
        return "key"
    return tuple(
        name or ("key" if names.count(None) == 1 else f"key_{place}") for place, name in enumerate(names)
    )
