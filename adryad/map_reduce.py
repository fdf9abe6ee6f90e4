"""`ad.mapreduce`: the classic mapper, combiner, partitioner and reducer, built as a query."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from inspect import isasyncgenfunction, iscoroutinefunction
from numbers import Integral
from typing import Any

import adryad as ad

USUAL_PARTITIONS = 16  # For a partitioner. It is fixed, so that the output does not depend on the cluster.
LEAST_TO_COMBINE = 16
SORTABLE_NONE = (None, "as a key")  # `None < None` fails, but a tuple compares with itself.


def mapreduce[T, K, V, R](
    dataset: ad.Dataset[T],
    mapper: Callable[[T], Iterable[tuple[K, V]]],
    reducer: Callable[[K, Any], Iterable[R]],
    combiner: Callable[[K, list[V]], Iterable[V]] | None = None,
    partitioner: Callable[[K, int], int] | None = None,
    partitions: int | None = None,
) -> ad.Dataset[R]:
    """What `reducer(key, values)` yields for each key that `mapper(record)` yields with a value.

    Values keep their input order, are sized, can be read many times, and need not fit in memory. Keys come
    sorted within each partition, and without a `partitioner(key, n)` through all of them.
    `combiner(key, values)` yields fewer values that stand for those. It runs any number of times, mostly
    before the shuffle, and what it leaves of one key must fit in memory.

    >>> words = lambda line: ((word, 1) for word in line.split())
    >>> ad.mapreduce(ad.from_iterable(["b a b"]), words, lambda word, ones: [(word, sum(ones))]).collect()
    [('a', 1), ('b', 2)]
    """
    if not isinstance(dataset, ad.Dataset):
        raise ad.UsageError(
            f"`mapreduce` takes a dataset, not {type(dataset).__name__}; `ad.from_iterable` makes one"
        )
    if not callable(mapper):
        raise ad.UsageError(f"the mapper must be a function, not {mapper!r:.60}")
    for name, function in {"reducer": reducer, "combiner": combiner, "partitioner": partitioner}.items():
        is_async = iscoroutinefunction(function) or isasyncgenfunction(function)
        if (function is not None or name == "reducer") and (is_async or not callable(function)):
            raise ad.UsageError(f"the {name} must be a function, and not an async one; got {function!r:.60}")
    if partitions is not None and not (isinstance(partitions, Integral) and partitions >= 1):
        raise ad.UsageError(f"`partitions` must be a whole number of at least 1, not {partitions!r:.60}")

    pairs: ad.Dataset[Any] = dataset.flat_map(mapper).map(_as_pair)
    if combiner is not None:
        pairs = pairs.group_by(0).aggregate(_combining(combiner)).flat_map(_pairs_of)
    if partitioner is not None:
        count = partitions or USUAL_PARTITIONS
        placed = pairs.map(partial(_placed, partitioner, count))
        pairs = placed.range_partition(0, count, bounds=[(part,) for part in range(1, count)])
    else:
        pairs = pairs.map(lambda pair: (SORTABLE_NONE, pair[1]) if pair[0] is None else pair)
        pairs = pairs if partitions is None else pairs.range_partition(0, partitions)

    def reduce(key: Any, values: Any) -> Iterator[R]:
        if partitioner is not None:
            key = key[1]
        elif isinstance(key, tuple) and key == SORTABLE_NONE:
            key = None
        return _results("reducer", reducer(key, values))

    return pairs.sort(0).group_by(0, value=1).flat_map_groups(reduce)


def _results[R](name: str, returned: Iterable[R]) -> Iterator[R]:
    # Text and dicts can be iterated, but whoever returns one means it as a single result.
    if isinstance(returned, (str, bytes, dict)) or not hasattr(returned, "__iter__"):
        raise ad.UsageError(f"the {name} must yield its results or return a list, not {returned!r:.60}")
    return iter(returned)


def _as_pair(record: Any) -> Any:
    if isinstance(record, (tuple, list)) and len(record) == 2:
        return record
    raise ad.UsageError(f"the mapper must yield (key, value) pairs, not {record!r:.60}")


def _placed(partitioner: Callable[[Any, int], int], count: int, pair: Any) -> Any:
    part: Any = partitioner(pair[0], count)
    if not (isinstance(part, (int, Integral)) and 0 <= int(part) < count):
        raise ad.UsageError(
            f"the partitioner gave {part!r:.60} for {pair[0]!r:.60}; it must give 0 to {count - 1}"
        )
    return (int(part), pair[0]), pair[1]


def _pairs_of(group: Any) -> Iterator[Any]:
    return ((group[0], value) for value in group[1])


def _combining(combiner: Callable[[Any, list[Any]], Iterable[Any]]) -> ad.Aggregator[list[Any]]:
    """The aggregator that applies a combiner.

    A state is the key, the values, and how many of those call for combining.
    """

    def combined(key: Any, values: list[Any]) -> list[Any]:
        values = list(_results("combiner", combiner(key, values))) if values else []
        return [key, values, 2 * len(values) + LEAST_TO_COMBINE]

    def add(state: list[Any], pair: Any) -> list[Any]:
        state[0], value = pair
        (values := state[1]).append(value)
        return state if len(values) < state[2] else combined(state[0], values)

    return ad.Aggregator(
        start=lambda: [None, [], LEAST_TO_COMBINE],
        add=add,
        merge=lambda earlier, later: combined((earlier if earlier[1] else later)[0], earlier[1] + later[1]),
        finish=lambda state: combined(state[0], state[1])[1],
    )
