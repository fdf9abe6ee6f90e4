"""A cluster as the script sees it: a link to its manager, on a background event loop."""

import asyncio
import contextvars
import dataclasses
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakValueDictionary

from msgspec.structs import replace

from adryad.client import own_files, terminal
from adryad.client.background import BackgroundLoop, fill_standard_descriptors
from adryad.client.links import Link
from adryad.client.stats import StatsFile, stats_file
from adryad.errors import JobFailed
from adryad.manager.fitness import NO_DAEMON
from adryad.settings import Settings
from adryad.wire.messages import (
    Capacity,
    Collect,
    Ended,
    Garbled,
    Hello,
    JobEvent,
    Logged,
    Message,
    Notice,
    Printed,
    Produced,
    Release,
    Submit,
    Unknown,
    WantCode,
)

if TYPE_CHECKING:  # Loaded later, while the workers start.
    from adryad.client.checkpoint import CheckpointFolder
    from adryad.client.watching import Watching
    from adryad.monitor.dashboard import Dashboard
    from adryad.transports.fetching import Fetcher

NOTICE_SECONDS = 0.5


class OpenJob(Protocol):
    """A job that is not yet released, to which the cluster passes the manager's messages."""

    number: int

    def receive(self, message: Produced | Ended) -> None: ...

    def collect(self, order: Collect) -> None: ...

    def send_code(self) -> None: ...

    def reconnected(self, known: bool) -> None: ...

    def fail(self, why: str) -> None: ...


def _in_no_context(show: Callable[..., None], *arguments: Any, **named: Any) -> None:
    """A notebook would put it under the cell that opened the link, and not the one that is running."""
    contextvars.Context().run(show, *arguments, **named)


class Cluster(BackgroundLoop):
    def __init__(self, link: Link) -> None:
        fill_standard_descriptors()
        self._link = link
        self.settings: Settings = (settings := link.settings)
        own_files.check_options(settings.stats, settings.report)
        self.stats: StatsFile | None = stats_file(settings.stats) if settings.stats else None
        self._watching: Watching | None = None
        self._dashboard: Dashboard | None = None
        if settings.report or settings.profile:
            self._watch()
        self.checkpoint: CheckpointFolder | None = None
        if settings.checkpoint:
            from adryad.client import checkpoint

            self.checkpoint = checkpoint.use(settings.checkpoint)
        if not link.size_varies:
            self._plan_for(settings)
        self.jobs: WeakValueDictionary[int, OpenJob] = WeakValueDictionary()  # Until released.
        # Jobs with kept outputs, until the manager has forgotten them. Its successor may want their code.
        self._kept: dict[int, Submit] = {}
        script = os.path.basename(sys.argv[0] if sys.argv else "") or "python"
        self._name = f"{script!a} on {os.uname().nodename}#{os.urandom(8).hex()}".replace("'", "")
        self._modules = ""  # The digest of the archive that this connection sent last.
        self._said: set[str] = set()
        self.has_workers = asyncio.Event()
        self._given_up, self._why_given_up = asyncio.Event(), ""
        super().__init__()  # Last, so that a refused option leaves no thread.

    def open(self) -> Cluster:
        try:
            self.wait(self._open())
        except BaseException:
            self.close()
            raise
        return self

    async def open_async(self) -> Cluster:
        """A scheduler may take hours, so the wait must be one that can be cancelled."""
        try:
            await self.call(self._open())
        except BaseException:
            await asyncio.to_thread(self.close)
            raise
        return self

    @property
    def manager(self) -> str | None:
        return self._link.settings.manager

    @property
    def fetcher(self) -> Fetcher | None:
        return self._link.fetcher

    async def _open(self) -> None:
        await self._link.open(self)
        if self._link.server and self.settings.dashboard is not None:
            from adryad.monitor.dashboard import Dashboard

            self._dashboard = Dashboard(self._link.server)
            terminal.say(f"the dashboard is at {await self._dashboard.start(self.settings.dashboard)}")

    def _watch(self) -> Watching:
        """A short job never needs this, nor pays for importing it."""
        from adryad.client.watching import Watching

        self._watching = self._watching or Watching(self.settings, self.say)
        return self._watching

    def _plan_for(self, settings: Settings) -> None:
        self.settings = self.checkpoint.as_first_planned(settings) if self.checkpoint else settings

    def connected(self) -> None:
        self._modules = ""
        jobs = list(self.jobs.values())
        held = [job.number for job in jobs]
        self._link.send(Hello(self._name, held, sorted(self._kept.keys() - held)))
        for job in jobs:
            job.reconnected(known=True)

    async def staffed(self) -> None:
        """Plans depend on the number of workers, so they wait for the first."""
        if self._link.size_varies and not self.has_workers.is_set():
            notice = self._loop.call_later(NOTICE_SECONDS, self._notify, NO_DAEMON)
            ends = [asyncio.create_task(each) for each in (self.has_workers.wait(), self.until_given_up())]
            try:
                await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            finally:
                notice.cancel()
                for each in ends:
                    each.cancel()
            if not self.has_workers.is_set() and self._why_given_up:
                raise JobFailed(self._why_given_up)

    async def until_given_up(self) -> str:
        await self._given_up.wait()
        return self._why_given_up

    def say(self, text: str) -> None:
        if not self.settings.quiet:
            terminal.say(text)

    def say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.say(text)

    def _notify(self, notice: str) -> None:
        if self.checkpoint and self.checkpoint.has_said(notice):
            return
        advice = notice == NO_DAEMON and self._link.how_to_add_a_daemon()
        self.say(f"{notice}; {advice}" if advice else notice)

    def give_up(self, why: str) -> None:
        self._why_given_up = why
        self._given_up.set()
        self._given_up.clear()
        for job in list(self.jobs.values()):
            job.fail(why)

    def submit(self, submit: Submit) -> None:
        settings = self.settings
        submit.events = (
            "all" if settings.report or settings.profile else "none" if settings.quiet else "if long"
        )
        if submit.keep and not self._link.server:
            self._kept[submit.job] = submit
        sent, self._modules = self._modules, submit.modules
        self._link.send(replace(submit, archive=b"") if sent == submit.modules else submit)

    def _send_now(self, message: Message) -> None:
        if self._watching and isinstance(message, Release):
            self._watching.end(message.job)
        self._link.send(message)

    def send(self, message: Message) -> None:
        """Send to the manager, from any thread, or from a finalizer."""
        if self._owner == os.getpid():
            with suppress(RuntimeError):  # Closed meanwhile.
                self._loop.call_soon_threadsafe(self._send_now, message)

    def receive(self, message: Message) -> None:
        match message:
            case Printed() | Logged():
                _in_no_context(terminal.relay, message)
            case JobEvent():
                _in_no_context(self._watch().add, message, is_awaited=message.job in self.jobs)
            case Notice():
                _in_no_context(self._notify, message.text)
            case Produced() | Ended() if job := self.jobs.get(message.job):
                job.receive(message)
            case Garbled() if job := self.jobs.get(message.job):
                job.fail(message.why)
            case Garbled() if not message.job:
                self.give_up(message.why)
            case Collect() if job := self.jobs.get(message.job):
                job.collect(message)
            case Unknown():
                self._kept.pop(message.job, None)
                if job := self.jobs.get(message.job):
                    job.reconnected(known=False)
            case WantCode() if message.job in self._kept:
                self.submit(self._kept[message.job])
            case WantCode() if job := self.jobs.get(message.job):
                job.send_code()
            case Capacity() if self._link.size_varies and message.workers:
                memory = message.workers * message.memory_per_worker
                self._plan_for(dataclasses.replace(self.settings, workers=message.workers, memory=memory))
                self._why_given_up = ""
                self.has_workers.set()
            case Capacity():
                self.has_workers.clear()

    def close(self) -> None:
        if self.is_open:
            self._stop_after(self._shut_down())
            if self._watching:
                self._watching.close(terminal.say)
            if self.checkpoint:
                self.checkpoint.give_up()

    async def _shut_down(self) -> None:
        if self._dashboard:
            await self._dashboard.close()
        # A manager that outlives the script must hold nothing for it. A report shows what was cut short.
        if self._link.size_varies or self.settings.report:
            await asyncio.gather(*self._actions, return_exceptions=True)
            await asyncio.sleep(0)
            with suppress(AttributeError):
                for number in list(self.jobs):
                    self._link.send(Release(number))
        await asyncio.gather(self._link.close(), *self._actions, return_exceptions=True)
