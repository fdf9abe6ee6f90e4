"""Run a command, taking its wall time and the peak resident memory of its whole process tree."""

import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

MIB = 1 << 20
SAMPLE_EVERY_S = 0.1
RESCAN_EVERY_S = 1.0
EXIT_GRACE_S = 10.0


@dataclass(frozen=True)
class Measurement:
    status: int
    stdout: str
    stderr: str
    seconds: float
    peak_mib: float
    workers_peak_mib: float


def measure(
    command: list[str], cwd: Path, variables: dict[str, str] | None = None, services: Iterable[int] = ()
) -> Measurement:
    """`services` work for the command and outlive it. Their memory counts as its workers'."""
    # Files rather than pipes: a descendant that outlives the command would hold a pipe open.
    with (
        tempfile.TemporaryFile("w+", errors="replace") as stdout,
        tempfile.TemporaryFile("w+", errors="replace") as stderr,
    ):
        start = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=cwd, env=variables, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
        )
        tree = _Tree(process.pid, services)
        tree.start()
        try:
            status = process.wait()
            seconds = time.perf_counter() - start
        finally:
            tree.end()
        stdout.seek(0)
        stderr.seek(0)
        return Measurement(
            status, stdout.read(), stderr.read(), seconds, tree.peak / MIB, tree.workers_peak / MIB
        )


class _Tree(threading.Thread):
    """Samples a process and its descendants. A page that several share counts once for each."""

    def __init__(self, pid: int, services: Iterable[int]) -> None:
        super().__init__(daemon=True)
        self.peak = 0
        self.workers_peak = 0
        self._main = psutil.Process(pid)
        self._descendants: set[psutil.Process] = set()
        self._services = list(map(psutil.Process, services))
        self._serving: list[psutil.Process] = []
        self._ended = threading.Event()

    def run(self) -> None:
        start = time.monotonic()
        age = next_scan = 0.0
        # Both intervals start short and grow with age, so that a brief run is seen too.
        while not self._ended.wait(min(SAMPLE_EVERY_S, 0.005 + age / 4)):
            age = time.monotonic() - start
            if age >= next_scan:
                self._scan()
                next_scan = age + min(RESCAN_EVERY_S, age / 3)
            workers = sum(map(_resident, [*self._descendants, *self._serving]))
            self.workers_peak = max(self.workers_peak, workers)
            self.peak = max(self.peak, workers + _resident(self._main))

    def end(self) -> None:
        """Stop sampling, and leave nothing, such as Spark's JVM, to slow the next run."""
        self._ended.set()
        self.join()
        self._scan()
        processes = [self._main, *self._descendants]
        deadline = time.monotonic() + EXIT_GRACE_S
        try:
            while any(map(_alive, processes)) and time.monotonic() < deadline:
                time.sleep(0.02)
        finally:
            for process in filter(_alive, processes):
                with suppress(psutil.Error):
                    process.kill()

    def _scan(self) -> None:
        # This reads the machine's whole process table, so it is done rarely. Orphans stay in the set.
        self._descendants = set(filter(_alive, self._descendants))
        with suppress(psutil.Error):
            self._descendants.update(self._main.children(recursive=True))
        with suppress(psutil.Error):
            self._serving = [each for root in self._services for each in (root, *root.children(True))]


def _resident(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.Error:
        return 0


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
