"""Dask plugins that run the daemons. A daemon dies with its worker, and drains if that is retired."""

import asyncio
import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from typing import Any

from distributed import SchedulerPlugin, WorkerPlugin

from adryad.launch import status_file
from adryad.launch.link import log_tail
from adryad.runtime import process
from adryad.settings import MEMORY_SHARE
from adryad.transports.scratch import remove_files
from adryad.wire.security import TOKEN_VARIABLE

DRAIN_SECONDS = 20


class Daemon(WorkerPlugin):  # type: ignore[misc]
    def __init__(self, words: list[str], token: str) -> None:
        self._words, self._token = words, token

    def setup(self, worker: Any) -> None:
        words = [*self._words, f"--workers={worker.state.nthreads}", f"--scratch={worker.local_directory}"]
        self.status_path = os.path.join(worker.local_directory, f"adryad-status-{os.urandom(4).hex()}.json")
        words.append(f"--status-file={self.status_path}")
        if limit := worker.memory_manager.memory_limit:
            words.append(f"--memory={int(limit * MEMORY_SHARE)}")
        self.log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.process, self._lifeline = process.spawn_command(words, {TOKEN_VARIABLE: self._token}, self.log)

    async def teardown(self, worker: Any) -> None:
        # Unless the worker is leaving, the launch is over, and there is nobody to hand files to.
        is_leaving = worker.status.name.startswith("closing")
        self.process.send_signal(signal.SIGTERM if is_leaving else signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            await asyncio.to_thread(self.process.wait, DRAIN_SECONDS)
        process.cut(self._lifeline)
        self.process.wait()
        self.log.close()
        remove_files([self.status_path, f"{self.status_path}.new"])


class Janitor(SchedulerPlugin):  # type: ignore[misc]
    """Takes the daemons' plugin away, and itself, once their script has gone, even if that was killed."""

    def __init__(self, name: str, client: str) -> None:
        self.name, self._client = name, client

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self._client:
            scheduler.remove_plugin(self.name)
            if self.name in scheduler.worker_plugins:
                self._removal = asyncio.create_task(scheduler.unregister_worker_plugin(None, self.name))


def condition(name: str, dask_worker: Any) -> tuple[int | None, str]:
    """The daemon's exit status and the end of its log; or None, and why it waits for the manager."""
    if not (daemon := dask_worker.plugins.get(name)):
        return 0, ""  # The worker is closing.
    if (status := daemon.process.poll()) is None:
        return None, status_file.read(daemon.status_path).waiting
    return status, log_tail(daemon.log)
