"""MapReduce, as a query."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import index
from typing import Any, TypeVar

import adryad as ad

T = TypeVar("T")
K = TypeVar("K")
V = TypeVar("V")
R = TypeVar("R")

USUAL_PARTITIONS = 16  # For a partitioner. It is fixed, so that the output does not depend on the cluster.
LEAST_TO_COMBINE = 16


def mapreduce(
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
    for name, function in {"combiner": combiner, "partitioner": partitioner}.items():
        if function is not None and not callable(function):
            raise ad.UsageError(f"the {name} must be a function, not {function!r:.60}")
    pairs: ad.Dataset[Any] = dataset.flat_map(mapper).map(_as_pair)
    if combiner:
        pairs = pairs.group_by(0).aggregate(_combining(combiner)).flat_map(_pairs_of)
    if not partitioner:
        ranged = pairs if partitions is None else pairs.range_partition(0, partitions)
        return ranged.sort(0).group_by(0, value=1).flat_map_groups(reducer)
    count = USUAL_PARTITIONS if partitions is None else partitions
    placed = pairs.map(partial(_placed, partitioner, count))
    ranged = placed.range_partition(0, count, bounds=[(part,) for part in range(1, count)])
    return (
        ranged.sort(0).group_by(0, value=1).flat_map_groups(lambda place, values: reducer(place[1], values))
    )


def _as_pair(record: Any) -> Any:
    if isinstance(record, (tuple, list)) and len(record) == 2:
        return record
    raise ad.UsageError(f"the mapper must yield (key, value) pairs, not {record!r:.60}")


def _placed(partitioner: Callable[[Any, int], int], count: int, pair: Any) -> Any:
    if not 0 <= (part := index(partitioner(pair[0], count))) < count:
        raise ad.UsageError(f"the partitioner gave {part} for {pair[0]!r:.60}; it must give 0 to {count - 1}")
    return (part, pair[0]), pair[1]


def _pairs_of(group: Any) -> Iterator[Any]:
    return ((group[0], value) for value in group[1])


def _combining(combiner: Callable[[Any, list[Any]], Iterable[Any]]) -> ad.Aggregator[list[Any]]:
    """A state is the key, the values, and how many of those call for combining."""

    def combined(key: Any, values: list[Any]) -> list[Any]:
        values = list(combiner(key, values))
        return [key, values, 2 * len(values) + LEAST_TO_COMBINE]

    def add(state: list[Any], pair: Any) -> list[Any]:
        state[0], value = pair
        (values := state[1]).append(value)
        return state if len(values) < state[2] else combined(state[0], values)

    return ad.Aggregator(
        start=lambda: [None, [], LEAST_TO_COMBINE],
        add=add,
        merge=lambda earlier, later: combined(earlier[0], earlier[1] + later[1]),
        finish=lambda state: combined(state[0], state[1])[1] if state[1] else [],
    )
