"""One submitted graph, as the script sees it. All of this runs on the cluster's loop."""

import asyncio
import os
import time
import weakref
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict

from adryad.client import terminal
from adryad.errors import ChannelLost, JobFailed
from adryad.graph.language import Graph
from adryad.records.batches import Records
from adryad.vertex import failure, job_code
from adryad.vertex.channels import read_frames
from adryad.wire.messages import Consumed, Ended, Part, Produced, Release, Submit

if TYPE_CHECKING:
    from adryad.client.cluster import Cluster


class Job:
    """The manager holds the job's outputs until `release`, or until this object is gone."""

    def __init__(self, cluster: "Cluster", graph: Graph, window: int | None = None) -> None:
        self.cluster = cluster
        self.number = int.from_bytes(os.urandom(7))
        self.parts: list[Part | None] = [None] * len(graph.outputs)
        self.stats: dict[str, Any] = {}
        self._began = time.perf_counter()
        self._ended: Ended | None = None
        self._news = asyncio.Event()
        self._graph: Graph | None = graph  # Keeps alive the earlier jobs whose outputs it reads.
        if any(earlier.cluster is not cluster for earlier in _jobs_read_by(graph)):
            raise JobFailed(
                "this job reads records that are held by another cluster; build it again in this one"
            )
        plan = graph.plan()
        code, self.classes = job_code.pack(plan.stages)
        cluster.running[self.number] = self
        cluster.send(Submit(self.number, plan.layout.encode(), code, window))
        self._release = weakref.finalize(self, cluster.send, Release(self.number))

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()  # A program `needs` an earlier job only to keep it alive here.

    def release(self) -> None:
        """Cancel the job if it still runs. Any thread may call this."""
        self.cluster.running.pop(self.number, None)
        self._release()

    def receive(self, message: Produced | Ended) -> None:
        self._news.set()
        if isinstance(message, Produced):
            self.parts[message.output] = message.part
            return
        self._ended, self._graph = message, None
        self.cluster.running.pop(self.number, None)
        self.stats = asdict(message.stats) | {"seconds": round(time.perf_counter() - self._began, 6)}
        if self.cluster.stats:
            try:
                self.cluster.stats.add(self.stats)
            except (OSError, ValueError) as error:
                terminal.say(f"the job's stats were not written: {error}")

    async def _wait(self) -> None:
        if self._ended and (stopped := self._ended.failure):
            tries = f" after {self._ended.tries} attempts" if self._ended.tries > 1 else ""
            details = stopped.traceback.rstrip() if "Traceback" in stopped.traceback else stopped.summary
            gap = "\n" if "\n" in details else " "
            raise JobFailed(f"{stopped.step} failed{tries}:{gap}{details}") from failure.cause_of(stopped)
        self._news.clear()
        await self._news.wait()

    async def end(self) -> None:
        while not self._ended or self._ended.failure:
            await self._wait()

    async def batches(self, outputs: range) -> AsyncIterator[Records]:
        """The records of these outputs, in order, each output as soon as it is whole."""
        for output in outputs:
            while not (part := self.parts[output]):
                await self._wait()
            try:
                async for position, frame in read_frames(part, 0):
                    yield frame.decode()
                    if position:
                        await asyncio.sleep(0)  # The manager shares this loop.
            except ChannelLost as error:
                raise JobFailed(f"the job's result cannot be read: {error}") from error
            self.cluster.send(Consumed(self.number, output))

    async def records(self, outputs: range) -> Records:
        found: Records = []
        async for batch in self.batches(outputs):
            found += batch
        return found


def _jobs_read_by(graph: Graph) -> list[Job]:
    return [need for program in graph.programs().values() for need in program.needs if isinstance(need, Job)]
