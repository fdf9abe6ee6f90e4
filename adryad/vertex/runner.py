"""Runs one attempt: opens its channels, drives its programs, and reports how it went."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from typing import Any

from adryad.errors import ChannelLost, ScratchFull
from adryad.graph.model import Member
from adryad.operators.calls.tracking import CallTracking
from adryad.runtime import attempt as attempts
from adryad.runtime import channels, event_loop, memory, process
from adryad.runtime.attempt import Attempt, local
from adryad.runtime.channels import Channel, Intake, PipeChannel, StoredChannel, cut_iterators
from adryad.runtime.context import Programs
from adryad.runtime.counters import Counters
from adryad.runtime.diagnostics import failure
from adryad.runtime.diagnostics.culprits import Clues
from adryad.runtime.gathering import Routed
from adryad.runtime.link import Link
from adryad.runtime.process import attempt_path
from adryad.runtime.shares import Split
from adryad.runtime.side_outputs import SideOutputs
from adryad.transports import Reader, transport
from adryad.vertex.fusion import FusionOptions, start_programs
from adryad.vertex.handoff import NeedsChecks, watch_markers
from adryad.vertex.job_code import JobCode
from adryad.vertex.outputs import Outputs
from adryad.wire.messages import (
    Failed,
    Failure,
    Fetch,
    Finished,
    Inlet,
    Message,
    Part,
    PipeOpened,
    Start,
)

PipeAddress = Callable[[int, int], Awaitable[PipeOpened]]  # From a bundle and a position in it.


async def run(
    start: Start,
    code: JobCode,
    scratch: str,
    budget: int,
    report: Callable[[Message], None],
    find: PipeAddress,
) -> Finished | Failed:
    began = time.perf_counter()
    link = Link(start.attempt, report)
    attempt = attempts.running = Attempt(link, attempt_path(scratch, start.attempt), code.cache)
    split, fusion, side_outputs = local(Split), local(FusionOptions), local(SideOutputs)
    split.share, split.buckets = start.share, start.buckets
    fusion.number, fusion.may_hand_over = start.failures + 1, start.stage not in code.stages_with_markers
    local(CallTracking).suspects = start.suspects
    local(Clues).are_wanted = start.failures > 0 or process.is_in_script
    watch_markers()
    try:
        async with attempt.cleanup:
            members = code.enter(start.stage)
            entry = (
                event_loop.call_hidden(code.checkpoint_entry, start, attempt)
                if code.checkpoint and not process.replays_in
                else None
            )
            if entry and (restored := entry.restore()):
                return restored
            attempt.memory = memory.share_of(budget, members, sum(size for _, size in code.cache.values()))
            sampler = code.start_sampler(attempt)
            outputs = Outputs()
            inlets = await _connect(start, attempt, outputs, find)
            fusion.feeds_pipe = outputs.feeds_pipe
            event_loop.start_attempt()
            merges = start.inlets and start.inlets[0].reading == "port by port"
            await outputs.write_all(
                (_port_by_port if merges else start_programs)(
                    members, start.argument, inlets, len(outputs.ports)
                )
            )
            if attempt.fault:
                raise attempt.fault
            code.verify_captures()
            counters = local(Counters).packed()
            parts = await outputs.finish()
        finished = Finished(
            start.attempt,
            parts,
            time.perf_counter() - began,
            attempt.scratch.spilled_bytes,
            counters,
            attempt.metrics.remote_bytes,
            split.reached,
            [each.finish() for each in side_outputs.dead_letters],
        )
        finished.records_read = attempt.metrics.records_read
        if sampler:
            finished.phases, finished.lines = sampler.phases(), sampler.lines()
        return entry.keep(finished, side_outputs.drafts) if entry else finished
    except BaseException as error:
        task = asyncio.current_task()
        if isinstance(attempt.fault, NeedsChecks):
            code.stages_with_markers.add(start.stage)
        if isinstance(attempt.fault, NeedsChecks) or process.must_retire or (task and task.cancelling()):
            outcome = Failure("stopped")
        else:
            outcome = failure.describe(attempt.fault or error)
        if outcome.kind == "hopeless":
            with suppress(OSError, ScratchFull):
                outcome.dead_letters = [
                    each.finish() for each in side_outputs.dead_letters if each.is_over_limit
                ]
        code.forget_loaded()
        return Failed(start.attempt, outcome)
    finally:
        watch_markers(None)
        local(Programs).clear()
        attempts.running = None
        attempt.locals.clear()  # Frames and batches, which cycles would keep until garbage is collected.
        for each in side_outputs.dead_letters:
            each.close()


async def _port_by_port(
    members: Sequence[Member], argument: bytes, inlets: Sequence[Sequence[Channel]], ports: int
) -> AsyncIterator[Routed]:
    """Run a merge once for each reader of the channels that it merges."""
    for port in range(ports):
        async with aclosing(start_programs(members, argument, [inlets[0][port::ports]], 1)) as batches:
            async for batch in cut_iterators(batches):
                yield {port: batch.get(0, []) if type(batch) is dict else batch}


async def _connect(
    start: Start, attempt: Attempt, outputs: Outputs, find: PipeAddress
) -> Sequence[Sequence[Channel]]:
    """Join all pipes before any user code runs, since that may keep the event loop from doing it later."""
    for outlet in start.outlets:
        writer = await outputs.add(outlet, attempt.scratch.prefix)
        if writer and transport(outlet.transport).streams:
            outputs.feeds_pipe = True
            attempt.link.report(PipeOpened(start.attempt, outlet.bundle, 0, writer.address))
    intake = Intake(attempt)

    def count_fetched(reader: Any) -> None:
        attempt.metrics.remote_bytes += reader.bytes

    async def open_pipe(inlet: Inlet, position: int, part: Part) -> Channel:
        reader: Reader
        try:
            pipe = await find(inlet.bundle, position)
            if pipe.place:
                reader = await channels.own_fetcher().ask(
                    pipe.place, Fetch([(pipe.address, inlet.port)]), pipe=True
                )
                attempt.cleanup.callback(count_fetched, reader)
            else:
                reader = await transport(part.transport).open(pipe.address, inlet.port)
        except OSError as error:
            raise ChannelLost(f"a pipe's writer cannot be reached: {error}") from None
        return PipeChannel(reader, intake)

    inlets = [
        [
            StoredChannel(part, part.port or 0) if part.address else await open_pipe(inlet, position, part)
            for position, part in enumerate(inlet.channels())
        ]
        for inlet in start.inlets
    ]
    for sink in outputs.sinks:
        if sink.writer:
            await sink.writer.connect()
    return inlets
