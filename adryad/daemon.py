"""The daemon's shell: feeds its core with real events, and does the I/O that the core orders."""

import asyncio
import os
import shutil
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any, assert_never

from adryad.daemon_core import protocol as p
from adryad.daemon_core.core import DaemonCore
from adryad.errors import UsageError, reason
from adryad.graph.layout import FILE
from adryad.pool.supervisor import Supervisor
from adryad.runtime import process
from adryad.settings import Settings
from adryad.storage.filesystems import disks
from adryad.transports import transport
from adryad.transports.disk_thread import DiskThread
from adryad.transports.scratch import LockedFolder, remove_files
from adryad.wire import messages as m

if TYPE_CHECKING:
    from adryad.pool.in_process import OwnThread
    from adryad.transports.fetching import Fetcher

GAUGE_SECONDS = 1.0
DELETE_SECONDS = 0.05  # Files are deleted in batches: waking a thread costs more than deleting a small one.
MOST_DOWNLOADS = 16  # At once.


class Daemon:
    """Offers this machine's cores to a manager, and its channels to the rest of the cluster."""

    def __init__(self, settings: Settings, on_exit: Callable[[p.Exit], None] = lambda order: None) -> None:
        try:
            self._scratch = LockedFolder(settings.scratch, "adryad-scratch-")
        except OSError as error:
            raise UsageError(
                f"cannot use {settings.scratch} for scratch ({error.strerror}); choose another with --scratch"
            ) from None
        self._settings, self._on_exit = settings, on_exit
        self._send: Callable[[m.Message], None] = lambda message: None
        self._deleter = DiskThread("adryad-delete")  # Apart, since a large file is slow to delete.
        self._doomed: list[str] = []
        self._disk = DiskThread("adryad-disk")
        self._workers: Supervisor | OwnThread
        if settings.debug:
            from adryad.pool import in_process

            self._workers = in_process.OwnThread(settings, self._scratch.path, self._from_worker)
        else:
            self._workers = Supervisor(settings, self._scratch.path, self._from_worker, self._disk)
        offer = m.Offer(
            os.urandom(8).hex(),
            host := os.uname().nodename,
            settings.workers,
            settings.memory,
            rack=settings.rack or host,
            disk=disks.name_of(settings.data),
            python=process.PYTHON,
            gpus=len(settings.devices),
        )
        self.core = DaemonCore(offer, self._scratch.path)
        self._fetcher: Fetcher | None = None
        self._downloads: dict[str, asyncio.Task[None]] = {}  # By path.
        self._turns = asyncio.Semaphore(MOST_DOWNLOADS)
        self._tasks: set[asyncio.Task[None]] = set()
        self._closing = False

    def trust(self, trust: m.Trust) -> None:
        from adryad.transports.fetching import Fetcher

        if trust != self._workers.trust:
            self._workers.trust, self._fetcher = trust, Fetcher(trust)

    def connect(self, send: Callable[[m.Message], None]) -> None:
        self._send = send
        self.handle(p.Connected())

    def handle(self, event: p.Event) -> None:
        # The loop's only look at the disk. A thread's answer would cost more than a small vertex does.
        if isinstance(event, m.Start) and not self._scratch.is_intact():
            self.handle(p.ScratchMissing())
        for instruction in self.core.handle(event) if not self._closing else ():
            self._carry_out(instruction)

    def _from_worker(self, message: m.Message) -> None:
        if self._closing:  # Workers may print as they clean up.
            self._send(message)
        else:
            self.handle(p.FromWorker(message))

    def _carry_out(self, order: p.Instruction) -> None:
        match order:
            case p.ToManager():
                self._send(order.message)
            case p.ToWorkers():
                self._workers.receive(order.message)
            case p.Delete():
                for name, address in order.channels:
                    self._delete(name, address)
            case p.PrepareScratch():
                prepared = self._disk.run(self._prepare_scratch, order)
                prepared.add_done_callback(lambda done: self.handle(done.result()))
            case p.StartDownload():
                self._downloads[order.path] = self._background(self._download(order))
            case p.CancelDownload():
                self._downloads.pop(order.path).cancel()
                self._disk.submit(os.remove, order.path)
            case p.SetTimer():
                asyncio.get_running_loop().call_later(order.seconds, self.handle, order.event)
            case p.Exit():
                self._on_exit(order)
            case m.AskStack():
                self._background(self._send_stack(order))
            case m.Check():
                self._background(self._check(order))
            case m.DropTable():
                self._background(asyncio.to_thread(disks.drop, self._settings.data, order.table, order.keep))
            case _:
                assert_never(order)

    def _delete(self, name: str, address: str) -> None:
        if name != FILE:
            self._background(_discard(name, address))
            return
        if not self._doomed:
            asyncio.get_running_loop().call_later(DELETE_SECONDS, self._delete_files)
        self._doomed.append(address)

    def _delete_files(self) -> None:
        paths, self._doomed = self._doomed, []
        self._deleter.submit(remove_files, paths)

    def _prepare_scratch(self, order: p.PrepareScratch) -> p.ScratchPrepared:
        """On the disk's thread."""
        prepared = p.ScratchPrepared(order.number)
        try:
            prepared.was_deleted = self._scratch.make_again()
        except OSError as error:
            prepared.error = reason(error)
        for digest, archive in order.archives.items() if not prepared.error else ():
            from adryad.runtime import modules

            with suppress(Exception):  # The job's vertices then fail here, and run elsewhere.
                modules.unpack(order.folder, digest, archive, set(order.archives))
        return prepared

    async def _download(self, order: p.StartDownload) -> None:
        from adryad.transports.downloading import download

        assert self._fetcher
        try:
            async with self._turns:
                found = await download(self._fetcher, order.place, order.request, order.path, self._disk)
            result = p.Downloaded(order.path, *found)
        except Exception as error:
            result = p.Downloaded(order.path, error=str(error) or repr(error))
        del self._downloads[order.path]
        self.handle(result)

    async def to_serve(self, request: m.Fetch) -> list[m.Part | None]:
        """Where a peer's channels are. As a relay, this daemon first waits for its own copies."""
        while request.relay_of and not self._closing and (path := self.core.store.awaited_by(request)):
            await asyncio.wait([self._downloads[path]])
        return self.core.to_serve(request)

    async def _send_stack(self, ask: m.AskStack) -> None:
        self._send(m.Stack(ask.asker, ask.attempt, await self._workers.stack_of(ask.attempt)))

    async def _check(self, check: m.Check) -> None:
        from adryad.runtime import modules

        versions = await asyncio.to_thread(
            lambda: [modules.version_of(each.module) for each in check.packages]
        )
        self._send(m.Checked(check.job, list(zip(check.packages, versions, strict=True))))

    def send_gauges(self) -> None:
        """Now, and from now on."""
        if not self._closing:
            self._background(self._send_gauges())

    async def _send_gauges(self) -> None:
        gauges = await self._disk.run(_measure, self._scratch.path, self._workers.process_ids())
        gauges.scratch_used = sum([part.size for part in self.core.store.held.values()])
        self._send(gauges)
        asyncio.get_running_loop().call_later(GAUGE_SECONDS, self.send_gauges)

    def _background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self) -> None:
        self._closing = True
        for download in self._downloads.values():
            download.cancel()
        await self._workers.stop_workers()
        if self._fetcher:
            for task in self._tasks:
                task.cancel()
            self._fetcher.close()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._disk.run(self._scratch.remove)
        self._disk.stop()
        self._deleter.stop()
        self._workers.dismiss_janitor()


async def _discard(name: str, address: str) -> None:
    # Python refuses an executor's work as it exits; the whole scratch folder is about to go then.
    with suppress(OSError, RuntimeError):
        await transport(name).discard(address)


def _measure(scratch: str, process_ids: list[int]) -> m.Gauges:
    import psutil

    gauges = m.Gauges()
    with suppress(OSError, psutil.Error):
        gauges.scratch_free = shutil.disk_usage(scratch).free
        gauges.memory_used = sum(psutil.Process(each).memory_info().rss for each in process_ids)
    return gauges
