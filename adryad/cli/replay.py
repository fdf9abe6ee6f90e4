"""`adryad replay`: one saved vertex, run again in this process."""

import asyncio
import cProfile
import pstats
import sys
import tempfile
from typing import Any

import uvloop

from adryad.client import evidence, terminal
from adryad.manager.scheduling.limits import Limits
from adryad.pool import in_process
from adryad.runtime import process, resources
from adryad.runtime.diagnostics import failure
from adryad.settings import resolve
from adryad.vertex.worker import Worker
from adryad.wire import messages as m

MOST_PROFILE_ROWS = 25


def replay(options: dict[str, Any]) -> int:
    process.hash_as_workers_do()
    failure.on_error = in_process.post_mortem if options["pdb"] else None
    profile = cProfile.Profile()
    with tempfile.TemporaryDirectory(prefix="adryad-replay-") as folder:
        load, start = evidence.unpack(options["file"], folder)
        process.data, process.replays_in = resolve({}).data, folder
        work = _run(load, start, folder)
        outcome = profile.runcall(uvloop.run, work) if options["profile"] else uvloop.run(work)
    if options["profile"]:
        figures = pstats.Stats(profile, stream=sys.stderr).strip_dirs()
        figures.sort_stats("tottime").print_stats(MOST_PROFILE_ROWS)
    if isinstance(outcome, m.Failed):
        if outcome.failure.summary != failure.QUIT:
            terminal.say(f"{outcome.failure.step or 'the vertex'} failed again:\n{outcome.failure.in_full()}")
        return 1
    terminal.say(f"the vertex finished this time, in {outcome.seconds:.2f} s. What it wrote was not kept")
    return 0


async def _run(load: m.Load, start: m.Start, scratch: str) -> m.Finished | m.Failed:
    loop, limits = asyncio.get_running_loop(), Limits()
    outcome: asyncio.Future[m.Finished | m.Failed] = loop.create_future()

    def hear(message: m.Message) -> None:
        match message:
            case m.Failed(failure=m.Failure(kind="stopped")):  # It asks to be run with checks.
                start.attempt += 1
                worker.receive(start)
            case m.Finished() | m.Failed():
                outcome.set_result(message)
            case m.WantSlots():
                worker.receive(m.Slots(message.attempt, message.step, message.limit, message.limit, 1e9))
            case m.WantPause():
                worker.receive(m.Pause(message.attempt, message.step, message.seconds))
            case m.Remark():
                terminal.say(message.text)
            case m.WantTickets():
                worker.receive(limits.tickets(message, loop.time()))

    def report(message: m.Message) -> None:
        loop.call_soon_threadsafe(hear, message)

    worker = Worker(report, scratch, resolve({}).memory_per_worker)
    serving = asyncio.create_task(worker.serve())
    worker.receive(load)
    worker.receive(start)
    try:
        return await outcome
    finally:
        serving.cancel()
        await resources.clean_up()
