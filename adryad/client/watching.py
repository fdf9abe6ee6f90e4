"""Shows the script's jobs: progress as they run, and the report and profile at the end."""

import os
from collections.abc import Callable

from adryad.client.own_files import check_replaceable
from adryad.errors import UsageError
from adryad.monitor import analysis, units
from adryad.monitor.history import History
from adryad.monitor.progress import Progress
from adryad.settings import Settings
from adryad.wire.messages import DaemonStatus, JobEvent

_histories: dict[str, History] = {}  # All of a process's clusters that name one report add to it.


class Watching:
    def __init__(self, settings: Settings, say: Callable[[str], None]) -> None:
        self._settings, self._say = settings, say
        self._history = _histories.setdefault(settings.report, History()) if settings.report else History()
        command = f"adryad status --manager {settings.manager} --stack" if settings.manager else ""
        self._progress = None if settings.quiet or settings.debug else Progress(say, command)
        self._daemons: list[DaemonStatus] = []
        if settings.report:
            try:
                os.close(os.open(settings.report, os.O_WRONLY | os.O_CREAT, 0o600))  # It may show records.
            except OSError as error:
                raise UsageError(f"cannot write the report to {settings.report}: {error.strerror}") from None

    def add(self, event: JobEvent, *, is_awaited: bool) -> None:
        job = self._history.add(event)
        self._daemons = event.daemons or self._daemons
        if self._progress and (is_awaited or job.has_ended):
            self._progress.update(job)
        if job.has_ended and not (self._settings.report or self._settings.profile):
            del self._history.jobs[job.number]

    def end(self, job: int) -> None:
        if self._progress:
            self._progress.end(job)

    def close(self, say: Callable[[str], None]) -> None:
        if self._progress:
            self._progress.end()
        if path := self._settings.report:
            from adryad.monitor import pages

            try:
                check_replaceable("report", path)  # The script may have put something there since.
                with open(path, "w", encoding="utf-8") as file:
                    file.write(pages.report(self._history, self._daemons, profile=self._settings.profile))
            except UsageError as error:
                say(f"the report was not written: {error}")
            except OSError as error:
                say(f"the report was not written to {path}: {error.strerror}")
        elif self._settings.profile:
            say(_profile_of(self._history))


def _profile_of(history: History) -> str:
    lines = analysis.hottest_lines(each for job in history.jobs.values() for each in job.attempts.values())
    rows = [f"{units.duration(seconds):>9}  {units.inert(place)}" for place, seconds in lines]
    if not rows:
        return "no time was seen in your own code"
    return "\n".join(["the hottest lines of your code, in CPU time over all workers:", *rows])
