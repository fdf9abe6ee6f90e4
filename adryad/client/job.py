"""`Job`: submits one graph, and reads its results. All of this runs on the cluster's loop."""

import asyncio
import os
import time
import weakref
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict, replace

from adryad.client import terminal
from adryad.client.background import Quit
from adryad.client.cluster import Cluster
from adryad.errors import ChannelLost, JobFailed, UsageError
from adryad.graph.fusion import Plan
from adryad.graph.language import Graph
from adryad.introspection import printable
from adryad.operators.calls.policy import dead_letter_queue_in
from adryad.records.batches import Records, weigh_batch
from adryad.runtime.channels import read_frames
from adryad.runtime.diagnostics import failure
from adryad.vertex import job_code
from adryad.wire import counters
from adryad.wire.encoding import MOST_MESSAGE_BYTES
from adryad.wire.messages import (
    Collect,
    Consumed,
    Ended,
    Failure,
    Loss,
    Produced,
    Release,
    Stats,
    Submit,
    Unreadable,
)

if TYPE_CHECKING:
    from adryad.client.collecting import Collection

HANDOVER_BYTES = 1 << 20  # Of records for the script's thread at a time: waking it costs as much as 500.
_ENVELOPE_BYTES = 1 << 20  # Room for the rest of a `Submit`.
_CHANGED = (
    "records that the script has already been given were lost, and came out different when they were made "
    "again. Run it again; `collect` and the writers are not affected, as they wait for the whole result"
)


class Job:
    """The manager holds the job's outputs until `release`, or until this object is gone."""

    def __init__(
        self,
        cluster: Cluster,
        graph: Graph,
        window: int | None = None,
        *,
        keep: bool = False,
        plan: Plan | None = None,
    ) -> None:
        self.cluster = cluster
        self.number = int.from_bytes(os.urandom(7)) or 1
        self.outputs: list[Produced | None] = [None] * len(graph.outputs)
        self.stats: dict[str, Any] = {}
        self.refinements: dict[str, int] = {}  # Those that the script made, to go with the manager's.
        self._keep = keep
        self._began = time.perf_counter()
        self._ended: Ended | None = None
        self._changed = asyncio.Event()
        self._saving, self._how_to_replay = asyncio.Lock(), ""
        self._read: dict[int, int] = {}  # The digest of each output that has been read.
        self._given: dict[int, int] = {}  # The same, for those that have gone, even in part, to user code.
        self._graph: Graph | None = graph  # Keeps alive the earlier jobs whose outputs it reads.
        if any(earlier.cluster is not cluster for earlier in _jobs_read_by(graph)):
            raise JobFailed(
                "this job reads records that are held by another cluster; build it again in this one"
            )
        plan = plan or graph.plan()
        self._stages = plan.layout.stages
        submit = Submit(
            self.number, plan.layout.encode(), b"", window, keep, wants_evidence=not cluster.settings.debug
        )
        label = partial(cluster.checkpoint.for_job, plan.layout.stages) if cluster.checkpoint else None
        self.classes = job_code.pack(
            plan.stages,
            submit,
            travels=bool(cluster.fetcher),
            label=label,
            samples=bool(cluster.settings.report or cluster.settings.profile),
        )
        arguments = [
            member.program.arguments for members in plan.stages for member in members if member.program.stock
        ]
        queues = [(dead_letter_queue_in(each), each.get("title", "")) for each in arguments]
        self._dead_letters: Collection | None = None
        self._writes_dead_letters = False
        if steps := {(queue.path, printable(title)): queue.step for queue, title in queues if queue}:
            from adryad.client import collecting

            self._dead_letters = collecting.Collection(cluster, self.number, steps)
        size = len(submit.layout) + len(submit.code) + len(submit.archive)
        if size > MOST_MESSAGE_BYTES - _ENVELOPE_BYTES:
            raise UsageError(
                f"the job's functions and `from_iterable` records come to {size >> 20:,} MiB, and the "
                f"limit is {MOST_MESSAGE_BYTES >> 20:,}; put the data in files, and read those"
            )
        self._submit: Submit | None = submit  # For a manager that turns out not to have it.
        cluster.jobs[self.number] = self
        cluster.submit(submit)
        self._release = weakref.finalize(self, cluster.send, Release(self.number))

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()  # A program `needs` an earlier job only to keep it alive here.

    def release(self) -> None:
        """Cancel the job if it still runs. Any thread may call this."""
        self.cluster.jobs.pop(self.number, None)
        self._release()

    def collect(self, order: Collect) -> None:
        if self._dead_letters:
            self._dead_letters.collect(order.part, self.fail)

    def receive(self, message: Produced | Ended) -> None:
        self._changed.set()
        if self._ended and self._ended.failure:
            return
        if isinstance(message, Produced):
            if message.parts or not self._keep:
                self.outputs[message.output] = message
            if message.parts and self._given.get(message.output, message.digest) != message.digest:
                self.fail(_CHANGED)
            elif message.parts and self._read.get(message.output) == message.digest:
                self.cluster.send(Consumed(self.number, message.output, message.digest))
            return
        self._ended = message
        if not self.stats:
            self.stats = asdict(message.stats) | {"seconds": round(time.perf_counter() - self._began, 6)}
            self.stats["refinements"] = self.refinements | message.stats.refinements
            self.stats["counters"] = counters.totals([message.stats.counters])
            self._sum_up(message)
            if self.cluster.stats:
                try:
                    self.cluster.stats.add(self.stats)
                except (OSError, ValueError, UsageError) as error:
                    terminal.say(f"the job's stats were not written: {error}")
        if self._keep and not message.failure:
            self._submit = self._graph = None

    def _sum_up(self, ended: Ended) -> None:
        if ended.stats.reused:
            self.cluster.say(
                f"{ended.stats.reused:,} of the job's {ended.stats.vertices:,} vertices came from the "
                "checkpoint"
            )
        if self._dead_letters:
            self._writes_dead_letters = True
            self.cluster.start(self._write_dead_letters(self._dead_letters, ended))

    async def _write_dead_letters(self, collection: Collection, ended: Ended) -> None:
        try:
            await collection.write(ended.dead_letters + (ended.failure.dead_letters if ended.failure else []))
        except Exception as error:
            self._ended = replace(
                ended, failure=Failure("hopeless", "writing the quarantine file", str(error))
            )
        finally:
            self._writes_dead_letters = False
            self._changed.set()

    @property
    def _has_succeeded(self) -> bool:
        return bool(self._ended and not self._ended.failure and not self._writes_dead_letters)

    def fail(self, why: str) -> None:
        self.receive(Ended(self.number, Stats(), Failure("hopeless", "the job", why)))

    def send_code(self) -> None:
        if self._submit:
            self.cluster.submit(self._submit)

    def reconnected(self, known: bool) -> None:
        """What was sent either way since the last connection began may not have arrived."""
        if self._submit and not (self._ended and self._ended.failure):
            self._ended = None
            if not known:
                self.send_code()
            for output, digest in self._read.items():
                self.cluster.send(Consumed(self.number, output, digest))

    async def _wait(self) -> None:
        if self._ended and (stopped := self._ended.failure) and not self._writes_dead_letters:
            if stopped.summary == failure.QUIT:
                raise Quit(stopped.summary)
            tries = f" after {self._ended.tries} attempts" if self._ended.tries > 1 else ""
            tries += stopped.host and f"{', the last' * bool(tries)} on {stopped.host}"
            gap = "\n" if "\n" in (details := stopped.in_brief()) else " "
            if (start := self._ended.evidence) and self._submit:
                from adryad.client import evidence

                async with self._saving:
                    self._how_to_replay = self._how_to_replay or await evidence.save(
                        start, [self._stages[start.stage]], self._submit, self.cluster.fetcher
                    )
                details += f"\n{self._how_to_replay}"
            raise JobFailed(f"{stopped.step} failed{tries}:{gap}{details}") from failure.cause_of(stopped)
        self._changed.clear()
        await self._changed.wait()

    async def end(self) -> None:
        while not self._has_succeeded:
            await self._wait()

    async def whole_outputs(self) -> list[Produced]:
        await self.end()
        return [each for each in self.outputs if each]

    async def _located(self, output: int) -> Produced:
        while not ((produced := self.outputs[output]) and produced.parts):
            await self._wait()
        return produced

    async def _batches(self, produced: Produced, start: int = 0) -> AsyncIterator[Records]:
        """From record `start`. If it cannot be read, the manager is asked for it again."""
        held: Records = []
        try:
            for part in produced.parts:
                weight = 0
                async for position, frame in read_frames(part, 0, max(start, 0), self.cluster.fetcher):
                    if position + frame.records > start:
                        batch = frame.decode()
                        held += batch if position >= start else batch[start - position :]
                        weight += max(weigh_batch(batch), frame.size)  # A sample can miss a huge record.
                    if weight > HANDOVER_BYTES:
                        yield held
                        held, weight = [], 0
                        await asyncio.sleep(0)  # The manager may share this loop.
                if held:
                    yield held
                    held = []
                start -= part.records
        except ChannelLost as error:
            if self.outputs[produced.output] is produced:
                self._report_loss(produced, error)
            raise
        self._read[produced.output] = produced.digest
        self.cluster.send(Consumed(self.number, produced.output, produced.digest))

    def _report_loss(self, produced: Produced, error: ChannelLost) -> None:
        """All that waits on an unreachable daemon is lost at once, or each would cost a wait and a re-run."""
        cut_off = {loss.place for loss in error.losses if loss.unreachable}
        for each in filter(None, self.outputs):
            losses = [
                Loss(part.address, part.places[0], True)
                for part in each.parts
                if cut_off.intersection(part.places[:1]) and self._read.get(each.output) != each.digest
            ]
            if losses or each is produced:
                self.outputs[each.output] = Produced(self.number, each.output, each.digest, [])
                lost = Failure("lost", "reading the job's result", str(error), losses=losses or error.losses)
                self.cluster.send(Unreadable(self.number, each.output, lost))

    async def batches(self) -> AsyncIterator[Records]:
        """The records of all outputs, in order, each output as soon as it is whole."""
        for output in range(len(self.outputs)):
            given = 0
            while output not in self._read:
                produced = await self._located(output)
                with suppress(ChannelLost):
                    async for batch in self._batches(produced, given):
                        self._give(produced)
                        given += len(batch)
                        yield batch
                    self._give(produced)
        await self.end()

    def _give(self, produced: Produced) -> None:
        self._given[produced.output] = produced.digest
        latest = self.outputs[produced.output]
        if latest and latest.parts and latest.digest != produced.digest:
            self.fail(_CHANGED)
        if self._ended and self._ended.failure and self._ended.failure.summary is _CHANGED:
            raise JobFailed(f"the job failed: {_CHANGED}")

    async def results(self) -> list[Records]:
        """The records of each output, once the job has ended. One that changes meanwhile is read again."""
        found: list[Records] = [[] for _ in self.outputs]
        while True:
            unread = [
                place
                for place, each in enumerate(self.outputs)
                if not each or each.digest != self._read.get(place)
            ]
            if not unread and self._has_succeeded:
                return found
            for output in unread:
                with suppress(ChannelLost):
                    records: Records = []
                    async for batch in self._batches(await self._located(output)):
                        records += batch
                    found[output] = records
            if not unread:
                await self._wait()


def _jobs_read_by(graph: Graph) -> list[Job]:
    return [need for program in graph.programs().values() for need in program.needs if isinstance(need, Job)]


def joined(outputs: list[Records]) -> Records:
    """It takes the lists apart as it goes, so that no record is listed twice."""
    records: Records = []
    for output in outputs:
        records += output
        output.clear()
    return records
