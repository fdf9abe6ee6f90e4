"""The worker process: runs the attempts that its daemon sends, one at a time."""

import asyncio
import os
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import BinaryIO

import uvloop

from adryad import platform
from adryad.runtime import attempt as attempts
from adryad.runtime import channels, environment, log_relay, memory, process, resources
from adryad.runtime.shares import Split
from adryad.vertex import runner
from adryad.vertex.job_code import JobCode
from adryad.wire import encoding
from adryad.wire.messages import (
    Failed,
    Failure,
    Furnished,
    Garbled,
    Load,
    Logged,
    Message,
    Pause,
    PipeOpened,
    Release,
    Retire,
    Retiring,
    Shorten,
    Slots,
    Start,
    Stop,
    Tickets,
    Trust,
)

IDLE_SECONDS = 300


class Worker:
    """Only with a `watcher` does it have a process to itself."""

    def __init__(
        self,
        report: Callable[[Message], None],
        scratch: str,
        budget: int,
        watcher: memory.Watcher | None = None,
    ) -> None:
        self._report, self._scratch, self._budget, self._watcher = report, scratch, budget, watcher
        self._jobs: dict[int, JobCode] = {}
        self._queue: deque[tuple[Start, JobCode]] = deque()
        self._running: tuple[Start, asyncio.Task[Message]] | None = None
        self.job = 0
        self._retiring = False
        self._addresses: defaultdict[int, dict[tuple[int, int], PipeOpened]] = defaultdict(dict)
        self._changed = asyncio.Event()

    def receive(self, message: Message) -> None:
        match message:
            case Load():
                self._jobs[message.job] = JobCode(message.code, message.modules)
            case Release():
                self._jobs.pop(message.job, None)
            case Start():
                self._queue.append((message, self._jobs[message.job]))
            case PipeOpened():
                self._addresses[message.attempt][message.bundle, message.position] = message
            case Trust():
                channels.trust = message
            case Shorten() if (
                attempts.running and self._running and self._running[0].attempt == message.attempt
            ):
                attempts.local(Split).asked_to_stop_short = True
            case Slots() | Tickets() | Pause() if attempts.running:
                attempts.running.link.receive(message)
            case Garbled():
                self._report(message)
            case Retire():
                self._retiring = True
            case Stop():
                self._stop(message.attempt)
        self._changed.set()

    def _stop(self, attempt: int) -> None:
        if self._running and self._running[0].attempt == attempt:
            self._running[1].cancel()
        for waiting in [each for each in self._queue if each[0].attempt == attempt]:
            self._queue.remove(waiting)
            self._report(Failed(attempt, Failure("stopped")))

    async def _pipe_address(self, attempt: int, bundle: int, position: int) -> PipeOpened:
        while (bundle, position) not in self._addresses[attempt]:
            self._changed.clear()
            await self._changed.wait()
        return self._addresses[attempt][bundle, position]

    async def serve(self) -> None:
        while True:
            while not self._queue:
                if self._retiring:
                    await self._exit()
                self._changed.clear()
                try:
                    async with asyncio.timeout(IDLE_SECONDS if resources.is_in_use() else None):
                        await self._changed.wait()
                except TimeoutError:
                    await resources.clean_up()
            outcome = await self._run(*self._queue.popleft())
            if retiring := self._is_spoilt(outcome):
                self._report(Retiring())
            self._report(outcome)
            if retiring:
                await self._exit()

    def _is_spoilt(self, outcome: Message) -> bool:
        if not self._watcher:
            return False
        if process.must_retire:
            return True
        # An attempt that asked to start again with checks would ask the same of each new worker.
        stopped = isinstance(outcome, Failed) and outcome.failure.kind == "stopped"
        stuck = process.abandoned_threads[:] = [each for each in process.abandoned_threads if each.is_alive()]
        # What `per_worker` has made, such as a model, may be any size, and would only be made again.
        return bool(stuck) or (not stopped and not resources.is_in_use() and self._watcher.bloated())

    async def _exit(self) -> None:
        await resources.clean_up()
        _flush()
        os._exit(0)

    async def _run(self, start: Start, code: JobCode) -> Message:
        self.job = start.job
        modules = len(sys.modules)
        find = partial(self._pipe_address, start.attempt)
        task = asyncio.create_task(runner.run(start, code, self._scratch, self._budget, self._report, find))
        self._running = start, task
        if self._watcher:
            self._watcher.busy.set()
        try:
            return await task
        except asyncio.CancelledError:  # Stopped before its first step.
            return Failed(start.attempt, Failure("stopped"))
        finally:
            self._running = None
            if self._watcher:
                self._watcher.busy.clear()
            self._addresses.pop(start.attempt, None)
            if len(sys.modules) != modules:
                environment.note_imports()
            _flush()


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()


async def _serve_daemon(commands: int, reports: BinaryIO, scratch: str, budget: int) -> None:
    parser, lock = encoding.Parser(), threading.Lock()

    def report(message: Message) -> None:
        with lock:  # User threads log.
            reports.write(encoding.encode(message))
            reports.flush()

    def receive() -> None:
        if not (data := os.read(commands, 1 << 18)):
            os._exit(0)
        for message in parser.feed(data):
            worker.receive(message)

    def report_progress() -> None:
        if attempt := attempts.running:
            report(attempt.progress())

    worker = Worker(report, scratch, budget, memory.Watcher(budget, report_progress))
    log_relay.install(lambda record, text: report(Logged(worker.job, record, text)))
    resources.on_first = lambda: report(Furnished())
    asyncio.get_running_loop().add_reader(commands, receive)
    await worker.serve()


def main() -> None:
    commands, reports, scratch, budget = process.become_worker()
    platform.fork_child_processes()
    with open(reports, "wb") as file:
        uvloop.run(_serve_daemon(commands, file, scratch, budget))
