"""`Inputs`: the channels that a vertex reads, and the orders in which it can read them."""

import sys
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any, NoReturn

from adryad.errors import GraphError
from adryad.records.batches import Records
from adryad.runtime import event_loop
from adryad.runtime.channels import Channel, PipeChannel, ShieldedChannel
from adryad.runtime.merging import merge_sorted
from adryad.udf.ordering import Order, SortKey
from adryad.udf.second_keys import one_key


class Inputs:
    """A vertex's input channels. Each is read once; a loop that breaks off leaves the rest for the next.

    `async for` reads them in port order, holding a batch. `len` counts them; `[i]` and slices pick some.

    >>> @ad.program
    ... async def sides(inputs):
    ...     yield [n async for n in inputs[0]], [n async for n in inputs[1:]]
    >>> ad.from_graph(ad.range(3, partitions=3).to_graph() >> sides).collect()
    [([0], [1, 2])]
    """

    def __init__(self, *bundles: Sequence[Channel]) -> None:
        self._bundles = bundles
        self.channels = [channel for bundle in bundles for channel in bundle]
        self._port = 0  # The channels before it have ended.

    def sides(self) -> list[Inputs]:
        """The channels of each bundle."""
        return [Inputs(bundle) for bundle in self._bundles]

    def __len__(self) -> int:
        return len(self.channels)

    def __getitem__(self, ports: int | slice) -> Inputs:
        if isinstance(ports, slice):
            return Inputs(self.channels[ports])
        if not hasattr(ports, "__index__") or not -len(self) <= ports < len(self):
            raise GraphError(f"there is no input {ports!r}: this vertex has {len(self)}, counted from 0")
        return Inputs([self.channels[ports]])

    def __iter__(self) -> Any:
        """The channels, one by one. Records need `async for`."""
        return (Inputs([channel]) for channel in self.channels)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a plain `for` over `inputs` gives its channels; read records with `async for`")

    def __aiter__(self) -> AsyncIterator[Any]:
        return (len(self.channels) == 1 and self.channels[0].direct(sys._getframe(1))) or self._records()

    async def __anext__(self) -> Any:
        if channel := await self._next_channel():
            return next(channel.unread)
        raise StopAsyncIteration

    async def _next_channel(self) -> Channel | None:
        """The channel whose turn it is, with records in its `unread`."""
        while (port := self._port) < len(self.channels):
            if await self.channels[port].refill():
                return self.channels[port]
            self._port = max(self._port, port + 1)
        return None

    async def _records(self) -> AsyncIterator[Any]:
        while channel := await self._next_channel():
            for record in channel.unread:
                yield record

    async def batches(self) -> AsyncIterator[Records]:
        """The same records in lists, which is much faster. Holds one list at a time.

        >>> @ad.program
        ... async def total(inputs):
        ...     yield sum([sum(batch) async for batch in inputs.batches()])
        >>> ad.from_graph(ad.range(100).to_graph() >> total).collect()
        [4950]
        """
        for channel in self.channels:
            while batch := await channel.pull():
                yield batch

    async def streams(self) -> AsyncIterator[Iterable[Any]]:
        """For stock programs: see `Channel.streams`."""
        for channel in self.channels:
            async for records in channel.streams():
                yield records

    def merged(self) -> Inputs:
        """The records in the order that they arrive. Each channel keeps its own order. Holds a batch of each.

        >>> @ad.program
        ... async def total(inputs):
        ...     yield sum([n async for n in inputs.merged()])
        >>> ad.from_graph(ad.range(100).to_graph() >> total).collect()
        [4950]
        """
        return _AsTheyArrive(self.channels)

    @one_key
    def sorted(self, key: SortKey = None, *, reverse: bool = False) -> Inputs:
        """Merge channels that are each sorted by `key`. Equal keys keep port order. Holds a batch of each.

        The result reads ahead: to go on after breaking off, loop over that same object again.

        >>> @ad.program
        ... async def in_order(inputs):
        ...     yield [n async for n in inputs.sorted()]
        >>> ad.from_graph(ad.from_iterable([1, 4, 2, 3], partitions=2).to_graph() >> in_order).collect()
        [[1, 2, 3, 4]]
        """
        runs = [channel.batches() for channel in self]
        merged = merge_sorted(runs, Order.of(key, reverse, capture=False), check=True)
        return Inputs([ShieldedChannel(merged)])


class _AsTheyArrive(Inputs):
    def __init__(self, channels: Sequence[Channel]) -> None:
        super().__init__(channels)
        self._stored = Inputs([each for each in channels if not isinstance(each, PipeChannel)])
        self._pipes = [each for each in channels if isinstance(each, PipeChannel)]

    async def _next_channel(self) -> Channel | None:
        if stored := await self._stored._next_channel():
            return stored
        while pipes := self._pipes:
            await event_loop.shown(pipes[0].intake.wait_for_any([*pipes]))
            pipe = next(each for each in pipes if each.ready())
            filled = await pipe.refill()
            # It goes to the back, so that a fast writer starves no other.
            self._pipes = [each for each in self._pipes if each is not pipe] + [pipe] * filled
            if filled:
                return pipe
        return None

    async def batches(self) -> AsyncIterator[Records]:
        while channel := await self._next_channel():
            yield list(channel.unread)

    def streams(self) -> AsyncIterator[Iterable[Any]]:
        return self.batches()
