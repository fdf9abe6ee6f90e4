"""What a program yields in place of a bare record, to route it or to give many at once."""

from collections.abc import Callable, Iterable
from typing import Any

# Set while a vertex hands records to the next one unchecked; see vertex/handoff.py.
on_creation: Callable[[], None] | None = None


class To:
    """`yield To(port, record)` sends a record, or a `Batch`, to one output channel in place of all.

    >>> yield ad.To(n % ad.context().outputs, n)
    """

    __slots__ = ("port", "record")

    def __init__(self, port: int, record: Any) -> None:
        if on_creation:
            on_creation()
        self.port = port
        self.record = record


class Batch:
    """`yield Batch(records)` is the fast form of yielding each record in turn.

    >>> async for lines in inputs.batches():
    ...     yield ad.Batch([line.lower() for line in lines])
    """

    __slots__ = ("records",)

    def __init__(self, records: Iterable[Any]) -> None:
        if on_creation:
            on_creation()
        self.records = records
