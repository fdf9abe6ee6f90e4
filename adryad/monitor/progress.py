"""Progress while jobs run: bars in a terminal, a table in a notebook, and otherwise a line now and then."""

import html
import sys
from collections.abc import Callable
from typing import Any

from adryad.monitor import units
from adryad.monitor.display import Display, rows_of
from adryad.monitor.history import JobHistory

QUIET_SECONDS = 1.0
FIRST_LINE_SECONDS, MOST_LINE_SECONDS = 10.0, 300.0
STALL_SECONDS = 15.0


class _Lines(Display):
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._due: dict[int, float] = {}

    def show(self, job: JobHistory) -> None:
        if job.now >= self._due.get(job.number, FIRST_LINE_SECONDS):
            self._due[job.number] = job.now + min(job.now, MOST_LINE_SECONDS)
            for row in [each for each in rows_of(job) if each.is_running][:3]:
                self._say(f"after {units.duration(job.now)}, {row.as_line}")

    def end(self, job: JobHistory) -> None:
        self._due.pop(job.number, None)


class _Notebook(Display):
    def __init__(self) -> None:
        self._handles: dict[int, Any] = {}

    def show(self, job: JobHistory) -> None:
        rows = rows_of(job)
        table = "".join(
            f'<tr><td style="text-align:left">{html.escape(row.title)}</td>'
            f'<td><progress value="{row.share_done:.3f}"></progress></td>'
            f"{''.join(f'<td>{cell}</td>' for cell in row.cells)}</tr>"
            for row in rows
        )
        plain = "\n".join(row.as_line for row in rows)
        shown = {"text/html": f"<table>{table}</table>", "text/plain": plain}
        if job.number in self._handles:
            self._handles[job.number].update(shown, raw=True)
        else:
            self._handles[job.number] = sys.modules["IPython.display"].display(
                shown, raw=True, display_id=True
            )

    def end(self, job: JobHistory) -> None:
        if job.number in self._handles:
            self.show(job)
            del self._handles[job.number]


def _display(say: Callable[[str], None]) -> Display:
    shell = "IPython.display" in sys.modules and sys.modules["IPython"].get_ipython()
    if hasattr(shell, "kernel"):
        return _Notebook()
    from adryad.monitor.bars import Bars

    return Bars() if Bars.can_show() else _Lines(say)


class Progress:
    def __init__(self, say: Callable[[str], None], stack_command: str = "") -> None:
        self._say, self._stack_command = say, stack_command
        self._display: Display | None = None
        self._shown: dict[int, JobHistory] = {}
        self._stalls: dict[int, float] = {}

    def update(self, job: JobHistory) -> None:
        if job.has_ended:
            self.end(job.number)
        elif job.now >= QUIET_SECONDS:
            self._display = self._display if self._display and self._shown else _display(self._say)
            self._shown[job.number] = job
            self._display.show(job)
            self._explain_stall(job)

    def _explain_stall(self, job: JobHistory) -> None:
        stalled = job.now - job.progressed_at
        if stalled >= self._stalls.get(job.number, STALL_SECONDS) and job.waiting_for != "the script":
            self._stalls[job.number] = 4 * stalled
            running = [each for stage in job.stages for each in stage.running.values()]
            cause = job.waiting_for
            if oldest := min(running, key=lambda each: each.began, default=None):
                hint = self._stack_command and f"; `{self._stack_command} {job.name}` shows where it is"
                cause = (
                    f"{units.title(job.stages[oldest.stage].name)}, running on {oldest.daemon} for "
                    f"{units.duration(job.now - oldest.began)}{hint}"
                )
            self._say(
                f"no progress for {units.duration(stalled)}: the job is waiting for {units.inert(cause)}"
            )

    def end(self, number: int | None = None) -> None:
        """Of one job, or of all."""
        for each in list(self._shown) if number is None else [number]:
            self._stalls.pop(each, None)
            if (job := self._shown.pop(each, None)) and self._display:
                self._display.end(job)
