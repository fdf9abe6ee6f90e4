"""`for` and `async for` over a dataset. Leaving the loop cancels the job."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from adryad.client.choice import current_cluster
from adryad.query.driver.committing import note_seen
from adryad.query.driver.execution import stream
from adryad.query.logical.plan import Node
from adryad.records.batches import Records


class _Reading:
    def __init__(self, root: Node) -> None:
        self.cluster = current_cluster()
        note_seen([root], self.cluster)
        self._batches = stream(root, self.cluster)

    async def more(self) -> Records | None:
        return await anext(self._batches, None)

    async def _close(self) -> None:
        # A read that is in progress has been cancelled, which closes it.
        if not self._batches.ag_running:  # type: ignore[attr-defined]
            await self._batches.aclose()

    def close(self) -> None:
        self.cluster.start(self._close())


def batches(root: Node) -> Iterator[Records]:
    reading = _Reading(root)
    try:
        while batch := reading.cluster.wait(reading.more()):
            yield batch
    finally:
        reading.close()


async def records(root: Node) -> AsyncIterator[Any]:
    reading = _Reading(root)
    try:
        while batch := await reading.cluster.call(reading.more()):
            for record in batch:
                yield record
    finally:
        reading.close()
