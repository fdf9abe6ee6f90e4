"""The markers `To` and `Batch`, which a program yields to route a record or to give many at once."""

from collections.abc import Callable, Iterable
from typing import Any

# Set while a vertex hands records to the next one unchecked; see vertex/handoff.py.
on_creation: Callable[[], None] | None = None


class To:
    """`yield To(port, record)` sends a record, or a `Batch`, to one output channel in place of all.

    The vertex holds a buffer for each output.

    >>> @ad.program
    ... async def deal(inputs):
    ...     for n in range(5):
    ...         yield ad.To(n % ad.context().outputs, n)
    >>> @ad.program
    ... async def gather(inputs):
    ...     yield [n async for n in inputs]
    >>> ad.from_graph(deal >> gather * 2).collect()
    [[0, 2, 4], [1, 3]]
    """

    __slots__ = ("port", "record")

    def __init__(self, port: int, record: Any) -> None:
        if on_creation:
            on_creation()
        self.port = port
        self.record = record

    def __reduce__(self) -> tuple[Any, ...]:
        return To, (self.port, self.record)


class Batch:
    """`yield Batch(records)` is the fast form of yielding each record in turn. It holds what it is given.

    >>> @ad.program
    ... async def shout(inputs):
    ...     async for lines in inputs.batches():
    ...         yield ad.Batch([line.upper() for line in lines])
    >>> ad.from_graph(ad.from_iterable(["to", "be"]).to_graph() | shout).collect()
    ['TO', 'BE']
    """

    __slots__ = ("records",)

    def __init__(self, records: Iterable[Any]) -> None:
        if on_creation:
            on_creation()
        self.records = records

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, (self.records,)
