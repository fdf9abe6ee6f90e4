"""The channels that a vertex reads, and the orders in which it can read them."""

from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any

from adryad.errors import GraphError
from adryad.records.batches import Records
from adryad.records.ordering import Order, SortKey
from adryad.vertex.channels import BatchChannel, Channel, PipeChannel
from adryad.vertex.merging import merge_sorted


class Inputs:
    """A vertex's input channels. Each is read once; a loop that breaks off leaves the rest for the next.

    >>> settings = [record async for record in inputs[0]]
    >>> async for record in inputs[1:].merged(): ...
    """

    def __init__(self, *bundles: Sequence[Channel]) -> None:
        self._bundles = bundles
        self.channels = [channel for bundle in bundles for channel in bundle]

    def sides(self) -> list["Inputs"]:
        """The channels of each bundle."""
        return [Inputs(bundle) for bundle in self._bundles]

    def __len__(self) -> int:
        return len(self.channels)

    def __getitem__(self, ports: int | slice) -> "Inputs":
        if isinstance(ports, slice):
            return Inputs(self.channels[ports])
        if not -len(self) <= ports < len(self):
            raise GraphError(f"there is no input {ports}: this vertex has {len(self)}, counted from 0")
        return Inputs([self.channels[ports]])

    def __iter__(self) -> Any:
        """The channels, one by one. Records need `async for`."""
        return (Inputs([channel]) for channel in self.channels)

    def __aiter__(self) -> AsyncIterator[Any]:
        return (len(self.channels) == 1 and self.channels[0].direct()) or self._records()

    async def __anext__(self) -> Any:
        return await anext(aiter(self))

    async def _records(self) -> AsyncIterator[Any]:
        for channel in self.channels:
            while True:
                for record in channel.unread:
                    yield record
                if (batch := await channel.pull()) is None:
                    break
                channel.unread = iter(batch)

    async def batches(self) -> AsyncIterator[Records]:
        """The same records in lists, which is much faster."""
        for channel in self.channels:
            while batch := await channel.pull():
                yield batch

    async def streams(self) -> AsyncIterator[Iterable[Any]]:
        """For stock programs: see `Channel.streams`."""
        for channel in self.channels:
            async for records in channel.streams():
                yield records

    def merged(self) -> "Inputs":
        """The records in the order that they arrive. Each channel keeps its own order."""
        return Inputs([BatchChannel(self._as_they_arrive())])

    async def _as_they_arrive(self) -> AsyncIterator[Records]:
        pipes = [channel for channel in self.channels if isinstance(channel, PipeChannel)]
        async for stored in Inputs([each for each in self.channels if each not in pipes]).batches():
            yield stored
        while pipes:
            await pipes[0].intake.wait_for_any([*pipes])
            for pipe in [pipe for pipe in pipes if pipe.ready()]:
                if batch := await pipe.pull():
                    yield batch
                else:
                    pipes.remove(pipe)

    def sorted(self, key: SortKey = None, *, reverse: bool = False) -> "Inputs":
        """Merge channels that are each sorted by `key`. Equal keys keep port order."""
        runs = [channel.batches() for channel in self]
        return Inputs([BatchChannel(merge_sorted(runs, Order.of(key, reverse, capture=False), check=True))])
