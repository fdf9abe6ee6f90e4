"""The functions that start a dataset."""

import builtins
from collections.abc import Iterable
from typing import Any, Literal, TypeVar, overload

from adryad.errors import UsageError
from adryad.graph.language import Graph, as_graph
from adryad.query.arguments import partition_count
from adryad.query.dataset import Dataset
from adryad.query.operations import sources
from adryad.query.plan import node
from adryad.records import codec
from adryad.records.batches import cut
from adryad.records.capture import Captured
from adryad.settings import in_force, parse_size
from adryad.storage.paths import Location, Paths
from adryad.storage.text import TextFormat

T = TypeVar("T")

PIECES_PER_WORKER = 16


def from_iterable(items: Iterable[T], partitions: int | None = None) -> Dataset[T]:
    """A dataset of `items`, which are consumed and copied at once, and held in the script's memory.

    >>> ad.from_iterable(["a", "b"]).count()
    2
    """
    partitions = partition_count(partitions)
    if not isinstance(items, Iterable) and not hasattr(items, "__getitem__"):
        raise UsageError(f"`from_iterable` takes a list or another iterable, not {type(items).__name__}")
    records = list(items)
    count = partitions or max(1, min(len(records), PIECES_PER_WORKER * in_force().workers))
    shipped: set[type] = set()
    pieces = [
        [b"".join(codec.encode(batch, shipped)) for batch in cut(piece)]
        for piece in sources.even_slices(records, len(records), count)
    ]
    types = set(map(type, records))
    classes = tuple(Captured(cls, f"the class {cls.__qualname__}") for cls in shipped)
    packed = sources.Packed(pieces, len(records), types.pop() if len(types) == 1 else None, classes)
    return Dataset(node(sources.from_iterable, packed=packed, partitions=partitions))


def range(
    start: int, stop: int | None = None, step: int = 1, /, *, partitions: int | None = None
) -> Dataset[int]:
    """The numbers that Python's `range` gives. They are made in the workers.

    >>> ad.range(1, 10, 4).collect()
    [1, 5, 9]
    """
    try:
        span = builtins.range(0, start, step) if stop is None else builtins.range(start, stop, step)
    except (TypeError, ValueError) as error:
        raise UsageError(f"`ad.range` takes whole numbers, and a step other than 0: {error}") from None
    return Dataset(node(sources.numbers, span=span, partitions=partition_count(partitions)))


@overload
def read_text(
    path: Paths, *, encoding: str = ..., errors: str = ..., split_size: int | str | None = ...,
    with_path: Literal[False] = ...,
) -> Dataset[str]: ...  # fmt: skip
@overload
def read_text(
    path: Paths, *, encoding: str = ..., errors: str = ..., split_size: int | str | None = ...,
    with_path: Literal[True],
) -> Dataset[tuple[str, str]]: ...  # fmt: skip
def read_text(
    path: Paths,
    *,
    encoding: str = "utf-8",
    errors: str = "strict",
    split_size: int | str | None = None,
    with_path: bool = False,
) -> Dataset[Any]:
    """The lines of a file, a folder, a pattern or a list of these, without their ends.

    Each action lists and reads the files afresh, in sorted order. `with_path` gives (path, line).

    >>> ad.read_text("logs/**/*.log.gz", errors="replace").count()
    """
    size = None if split_size is None else parse_size(split_size, "`split_size`")
    location, format = Location.of(path), TextFormat(encoding, errors)
    return Dataset(
        node(sources.read_text, location=location, format=format, split_size=size, with_path=with_path)
    )


def from_graph(graph: Graph) -> Dataset[Any]:
    """What a graph's output vertices yield, with a partition for each.

    >>> ad.from_graph(numbers * 4).filter(is_prime).count()
    """
    return Dataset(node(sources.from_graph, graph=as_graph(graph).pinned()))
