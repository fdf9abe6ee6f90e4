"""A daemon's worker processes: starting them, giving them attempts, and replacing those that die."""

import asyncio
import glob
import os
import signal
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from adryad import platform
from adryad.operators.calls import flight
from adryad.pool import devices
from adryad.runtime import process
from adryad.runtime.diagnostics import stacks
from adryad.runtime.process import attempt_path
from adryad.settings import Settings
from adryad.transports.disk_thread import DiskThread
from adryad.transports.scratch import remove_files
from adryad.wire import encoding
from adryad.wire.messages import (
    Advanced,
    Failed,
    Failure,
    Finished,
    Furnished,
    Load,
    Message,
    Printed,
    Release,
    Retire,
    Retiring,
    Start,
    Stop,
    Trust,
    Watched,
    WorkerCommand,
)

STOP_GRACE_SECONDS = 0.5  # An attempt that does not stop by then is deep in user code, and is killed.
CLEAN_UP_SECONDS = 5.0
WATCH_SECONDS = 0.25
_READ_BYTES = 1 << 16

Stream = Literal["stdout", "stderr"]


class Supervisor:
    def __init__(
        self, settings: Settings, scratch: str, send: Callable[[Message], None], disk: DiskThread
    ) -> None:
        self.settings, self.scratch, self.send, self.disk = settings, scratch, send, disk
        self._code: dict[int, Load] = {}
        self.trust: Trust | None = None
        self._janitor, self._janitor_line = _start_janitor(scratch)
        self._workers: dict[_Worker, asyncio.Task[None]] = {}
        self._devices = settings.devices
        self._closing = False
        platform.allow_open_files(process.LEAST_OPEN_FILES)
        for _ in range(settings.workers):
            self._spawn()

    def receive(self, message: WorkerCommand) -> None:
        match message:
            case Start():
                self._start(message)
            case Load():
                self._code[message.job] = message
            case Release():
                self._code.pop(message.job, None)
                for worker in self._workers:
                    if message.job in worker.jobs:
                        worker.tell(message)
            case _:
                for worker in self._workers:
                    if message.attempt in worker.attempts:
                        worker.tell(message)

    def _start(self, start: Start) -> None:
        usable = [worker for worker in self._workers if not worker.leaving]
        worker = devices.best_for(start, usable)
        is_seated = worker and start.seat in worker.seats
        if worker is None or (worker.attempts and len(usable) < self.settings.workers and not is_seated):
            try:
                worker = self._spawn(self._free_gpus(start.gpus, usable))
            except OSError as error:
                self.send(Failed(start.attempt, Failure("died", summary=f"no worker could start: {error}")))
                return
        if self.trust and worker.trust is not self.trust:
            worker.tell(self.trust)
            worker.trust = self.trust
        if start.job not in worker.jobs:
            worker.tell(self._code[start.job])
        worker.seats.update(filter(None, [start.seat]))
        worker.tell(start)

    def _free_gpus(self, count: int, usable: list[_Worker]) -> tuple[str, ...]:
        """CUDA reads its variable once, so GPUs go to a new process, for which idle ones make way."""
        for idle in sorted(
            [each for each in usable if not each.attempts], key=lambda each: (len(each.gpus), len(each.seats))
        ):
            free = len(self._devices) - sum(len(each.gpus) for each in usable if not each.leaving)
            is_full = sum(not each.leaving for each in usable) >= self.settings.workers
            if (is_full and free >= count) or (idle.gpus and free < count):
                idle.retire()
        taken = {gpu for each in usable if not each.leaving for gpu in each.gpus}
        if len(free_ones := [gpu for gpu in self._devices if gpu not in taken]) < count:
            raise OSError("its GPUs are in use")
        return tuple(free_ones[:count])

    def _spawn(self, gpus: tuple[str, ...] = ()) -> _Worker:
        worker = _Worker(self, gpus)
        self._workers[worker] = asyncio.create_task(self._supervise(worker))
        return worker

    async def _supervise(self, worker: _Worker) -> None:
        await worker.run()
        del self._workers[worker]
        # One that died by itself is replaced only when there is work, lest a broken Python restart forever.
        wanted = self.settings.workers > sum(not each.leaving for each in self._workers)
        if worker.sent_away and wanted and not self._closing:
            with suppress(OSError, RuntimeError):
                self._spawn()

    def process_ids(self) -> list[int]:
        return [each.child.process.pid for each in self._workers if not each.leaving]

    async def stack_of(self, attempt: int) -> str:
        worker = next((each for each in self._workers if attempt == each.running), None)
        return (
            await stacks.read(worker.child)
            if worker and not worker.leaving
            else "It is waiting for a worker."
        )

    def free_number(self) -> int:
        return min(
            set(range(len(self._workers) + 1)) - {each.number for each in self._workers if not each.leaving}
        )

    async def stop_workers(self) -> None:
        self._closing = True
        for worker in self._workers:
            worker.retire()
        await asyncio.gather(*self._workers.values(), return_exceptions=True)

    def dismiss_janitor(self) -> None:
        self._janitor.kill()
        self._janitor.wait()
        process.cut(self._janitor_line)


def _start_janitor(scratch: str) -> tuple[subprocess.Popen[bytes], int]:
    """A shell that removes the scratch folder if this process ends without doing so itself."""
    theirs, ours = process.lifeline()
    command = ["/bin/sh", "-c", 'read _; rm -rf -- "$0" || rm -rf -- "$0"', scratch]
    quiet = subprocess.DEVNULL
    janitor = subprocess.Popen(command, stdin=theirs, stdout=quiet, stderr=quiet, start_new_session=True)
    os.close(theirs)
    return janitor, ours


class _Worker:
    """One worker process, as its daemon sees it."""

    def __init__(self, supervisor: Supervisor, gpus: tuple[str, ...]) -> None:
        self.gpus, self.number = gpus, supervisor.free_number()
        self.seats: set[str] = set()
        self._is_furnished = self._timed_out = False
        self._watch: asyncio.Task[None] | None = None
        self.attempts: dict[int, int] = {}  # Each one's job. The first is running, and the rest are queued.
        self.jobs: set[int] = set()
        self.leaving = self.sent_away = False
        self.trust: Trust | None = None
        self._supervisor = supervisor
        self._loop = asyncio.get_running_loop()
        self.child = process.spawn(
            supervisor.scratch,
            supervisor.settings.memory_per_worker,
            supervisor.settings.data,
            devices.variables_for(supervisor.settings, gpus),
        )
        self._commands: asyncio.WriteTransport | None = None
        self._unsent: list[bytes] = []
        self._parser = encoding.Parser()
        self._printed: dict[Stream, bytes] = {"stdout": b"", "stderr": b""}
        self._last_job = 0
        self._exited = asyncio.Event()
        threading.Thread(target=self._wait_for_exit, name="adryad-reaper", daemon=True).start()

    @property
    def running(self) -> int | None:
        return next(iter(self.attempts), None)

    def _wait_for_exit(self) -> None:
        # It stays a zombie for now, so that its process group's number is not reused before `kill`.
        with suppress(ChildProcessError):
            os.waitid(os.P_PID, self.child.process.pid, os.WEXITED | os.WNOWAIT)
        self._loop.call_soon_threadsafe(self._exited.set)

    def tell(self, message: Message) -> None:
        match message:
            case Load():
                self.jobs.add(message.job)
            case Release():
                self.jobs.remove(message.job)
            case Start():
                self.attempts[message.attempt] = message.job
            case Stop():
                self._loop.call_later(STOP_GRACE_SECONDS, self._enforce_stop, message.attempt)
        if self._commands is None:
            self._unsent.append(encoding.encode(message))
        elif not self._commands.is_closing():
            self._commands.write(encoding.encode(message))

    def _enforce_stop(self, attempt: int) -> None:
        if attempt == self.running:
            self.kill()
        elif attempt in self.attempts:
            self._loop.call_later(STOP_GRACE_SECONDS, self._enforce_stop, attempt)

    def retire(self) -> None:
        if self._is_furnished and not self.leaving:
            self.leaving = self.sent_away = True
            for attempt in self.attempts:
                self.tell(Stop(attempt))
            self.tell(Retire())
            self._loop.call_later(CLEAN_UP_SECONDS, self.kill)
        elif not self._is_furnished:
            self.kill()

    def _files_of(self, attempt: int, kind: str = "") -> list[str]:
        return glob.glob(f"{glob.escape(attempt_path(self._supervisor.scratch, attempt))}{kind}*")

    def _remove_files_of(self, attempt: int) -> None:
        remove_files(self._files_of(attempt))

    async def _watch_deadlines(self, attempt: int) -> None:
        """A call that is stuck in native code can be ended only with its process."""
        disk = self._supervisor.disk
        paths = await disk.run(self._files_of, attempt, "flight-")
        while attempt in self.attempts:
            if (await disk.run(flight.read, paths))[1] and attempt in self.attempts:
                self._timed_out = self.leaving = True
                return self._kill_group()
            await asyncio.sleep(WATCH_SECONDS)

    def kill(self) -> None:
        self.leaving = self.sent_away = True
        self._kill_group()

    def _kill_group(self) -> None:
        if self.child.process.returncode is None:
            platform.kill_group(self.child.process.pid)

    async def run(self) -> None:
        child = self.child
        readers: dict[int, Callable[[], object]] = {
            child.reports: self._read_reports,
            child.stdout: lambda: self._read_prints("stdout"),
            child.stderr: lambda: self._read_prints("stderr"),
        }
        for descriptor, read in readers.items():
            os.set_blocking(descriptor, False)
            self._loop.add_reader(descriptor, read)
        pipe = open(child.commands, "wb", buffering=0)  # noqa: SIM115
        self._commands, _ = await self._loop.connect_write_pipe(asyncio.Protocol, pipe)
        if not self._commands.is_closing():
            self._commands.write(b"".join(self._unsent))
        self._unsent.clear()

        await self._exited.wait()
        self.leaving = True
        self._kill_group()
        while self._read_reports():
            pass
        self._read_prints("stdout", unfinished_line=True)
        self._read_prints("stderr", unfinished_line=True)
        await self._fail_attempts(child.process.wait())
        if self._watch:
            self._watch.cancel()
        self._commands.abort()
        process.cut(child.lifeline)
        child.stacks.close()
        for descriptor in readers:
            self._loop.remove_reader(descriptor)
            os.close(descriptor)

    def _read(self, descriptor: int) -> bytes:
        try:
            data = os.read(descriptor, _READ_BYTES)
        except BlockingIOError:
            return b""
        if not data:
            self._loop.remove_reader(descriptor)
        return data

    def _read_reports(self) -> bool:
        data = self._read(self.child.reports)
        for message in self._parser.feed(data):
            match message:
                case Finished() | Failed():
                    self._end_attempt(message)
                case Advanced():
                    message.worker = self.number
                    self._supervisor.send(message)
                case Retiring():
                    self.leaving = self.sent_away = True
                case Furnished():
                    self._is_furnished = True
                case Watched():
                    if self._watch:
                        self._watch.cancel()
                    self._watch = asyncio.create_task(self._watch_deadlines(next(iter(self.attempts))))
                case _:
                    self._supervisor.send(message)
        return bool(data)

    def _read_prints(self, stream: Stream, *, unfinished_line: bool = False) -> None:
        text = self._printed[stream] + self._read(getattr(self.child, stream))
        end = len(text) if unfinished_line or len(text) > 16 * _READ_BYTES else text.rfind(b"\n") + 1
        self._printed[stream] = text[end:]
        if end:
            self._supervisor.send(
                Printed(next(iter(self.attempts.values()), self._last_job), stream, text[:end])
            )

    def _end_attempt(self, outcome: Finished | Failed) -> None:
        # What an attempt printed reaches the script before its results do.
        self._read_prints("stdout", unfinished_line=True)
        self._read_prints("stderr", unfinished_line=True)
        self._last_job = self.attempts.pop(outcome.attempt)
        if isinstance(outcome, Failed):
            self._supervisor.disk.submit(self._remove_files_of, outcome.attempt)
        outcome.worker = self.number
        self._supervisor.send(outcome)

    async def _fail_attempts(self, status: int) -> None:
        failure = Failure("stopped") if self.sent_away else Failure("died", summary=_cause_of_death(status))
        if failure.kind == "died" and self.attempts:
            failure.summary = (
                "a call outlasted its timeout in native code" if self._timed_out else failure.summary
            )
            disk = self._supervisor.disk
            paths = await disk.run(self._files_of, next(iter(self.attempts)), "flight-")
            failure.suspects = (await disk.run(flight.read, paths))[0]
            for suspect in failure.suspects:
                suspect.timed_out, suspect.cause = self._timed_out, failure.summary
        for attempt in list(self.attempts):
            self._end_attempt(Failed(attempt, failure))
            failure = Failure("stopped")  # Those queued behind it had not started.


def _cause_of_death(status: int) -> str:
    if status >= 0:
        return f"its worker process exited with status {status}"
    hint = ", as the system does when memory runs out" if -status == signal.SIGKILL else ""
    name = next((each.name for each in signal.Signals if each == -status), f"signal {-status}")
    return f"its worker process was killed by {name}{hint}"
