"""`ad.from_iterable`, `ad.range` and the other functions that start a dataset from what the script holds."""

import builtins
from collections.abc import Iterable
from typing import Any

from adryad.errors import UsageError
from adryad.graph.language import Graph, as_graph
from adryad.query.api.arguments import partition_count
from adryad.query.api.dataset import Dataset
from adryad.query.logical import sources
from adryad.records import codec, tabular
from adryad.records.batches import cut
from adryad.settings import in_force
from adryad.udf.capture import Captured

PIECES_PER_WORKER = 16


def from_iterable[T](items: Iterable[T], partitions: int | None = None) -> Dataset[T]:
    """A dataset of `items`, which are consumed and copied at once, and held in the script's memory.

    A frame of pandas, Polars or Arrow gives a dict for each row.

    >>> ad.from_iterable(["a", "b"]).count()
    2
    """
    partitions = partition_count(partitions)
    if not isinstance(items, Iterable) and not hasattr(items, "__getitem__"):
        raise UsageError(f"`from_iterable` takes a list or another iterable, not {type(items).__name__}")
    records = list(tabular.from_table(items) if tabular.is_table(items) else items)
    count = partitions or max(1, min(len(records), PIECES_PER_WORKER * in_force().workers))
    shipped: set[type] = set()
    pieces = [
        [(len(batch), b"".join(codec.encode(batch, shipped))) for batch in cut(piece)]
        for piece in sources.even_slices(records, len(records), count)
    ]
    types = set(map(type, records))
    classes = tuple(Captured(cls, f"the class {cls.__qualname__}") for cls in shipped)
    packed = sources.Packed(
        pieces, len(records), types.pop() if len(types) == 1 else None, classes, tabular.arrow_schema(items)
    )
    return Dataset(sources.FromIterable(packed=packed, partitions=partitions))


def range(
    start: int, stop: int | None = None, step: int = 1, /, *, partitions: int | None = None
) -> Dataset[int]:
    """The numbers that Python's `range` gives. Workers make them, and hold a batch at a time.

    >>> ad.range(1, 10, 4).collect()
    [1, 5, 9]
    """
    try:
        span = builtins.range(0, start, step) if stop is None else builtins.range(start, stop, step)
    except (TypeError, ValueError) as error:
        raise UsageError(f"`ad.range` takes whole numbers, and a step other than 0: {error}") from None
    return Dataset(sources.Range(span=span, partitions=partition_count(partitions)))


def from_pandas(frame: Any, partitions: int | None = None) -> Dataset[dict[Any, Any]]:
    """A dict for each row of a DataFrame, with its index if that is named. The script holds a copy of them.

    What is missing is `None`, but for NaN in a column of floats.

    >>> import pandas as pd
    >>> ad.from_pandas(pd.DataFrame({"a": [1, 2]})).collect()
    [{'a': 1}, {'a': 2}]
    """
    return _from_table(frame, "pandas", "DataFrame", partitions)


def from_arrow(table: Any, partitions: int | None = None) -> Dataset[dict[Any, Any]]:
    """A dict for each row of an Arrow table. The script holds a copy of them.

    >>> import pyarrow as pa
    >>> ad.from_arrow(pa.table({"a": [1, 2]})).collect()
    [{'a': 1}, {'a': 2}]
    """
    return _from_table(table, "arrow", "Table", partitions)


def _from_table(table: Any, format: str, kind: str, partitions: int | None) -> Dataset[Any]:
    if not isinstance(table, getattr(tabular.library(format), kind)):
        raise UsageError(f"`from_{format}` takes a {kind}, not {type(table).__name__}")
    return from_iterable(table, partitions)


def from_graph(graph: Graph) -> Dataset[Any]:
    """What a graph's output vertices yield, with a partition for each. Holds a batch, unlike `run_graph`.

    >>> @ad.program
    ... async def place(inputs):
    ...     yield ad.context().index
    >>> ad.from_graph(place * 4).filter(lambda n: n % 2).collect()
    [1, 3]
    """
    return Dataset(sources.FromGraph(graph=as_graph(graph).pinned()))
