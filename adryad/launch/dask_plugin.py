"""What runs inside Dask's workers. A daemon dies with its worker, and drains if that is retired."""

import asyncio
import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from typing import Any

from distributed import WorkerPlugin

from adryad.settings import MEMORY_SHARE
from adryad.vertex import process
from adryad.wire.security import TOKEN_VARIABLE

DRAIN_SECONDS = 20


class Daemon(WorkerPlugin):  # type: ignore[misc]
    def __init__(self, words: list[str], token: str) -> None:
        self._words, self._token = words, token

    def setup(self, worker: Any) -> None:
        words = [*self._words, f"--workers={worker.state.nthreads}", f"--scratch={worker.local_directory}"]
        if limit := worker.memory_manager.memory_limit:
            words.append(f"--memory={int(limit * MEMORY_SHARE)}")
        self.log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.process, self._lifeline = process.spawn_command(words, {TOKEN_VARIABLE: self._token}, self.log)

    async def teardown(self, worker: Any) -> None:
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            await asyncio.to_thread(self.process.wait, DRAIN_SECONDS)
        process.cut(self._lifeline)
        self.process.wait()
        self.log.close()


def failure(name: str, dask_worker: Any) -> str:
    daemon = dask_worker.plugins[name]
    if daemon.process.poll() is None:
        return ""
    end = os.fstat(log := daemon.log.fileno()).st_size
    said = os.pread(log, 2000, max(0, end - 2000)).decode(errors="replace")
    return f"the daemon ended with status {daemon.process.returncode}:\n{said}"


def interrupt(name: str, dask_worker: Any) -> None:
    dask_worker.plugins[name].process.send_signal(signal.SIGINT)
