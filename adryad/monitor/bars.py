"""Progress bars in a terminal. They go before anything is printed, and come back beneath it.

The cursor never stays among them, so erasing them cannot take with it what another process has printed.
"""

import io
import os
import sys
from contextlib import suppress
from typing import Any

from adryad.monitor.display import Display, Row, rows_of
from adryad.monitor.history import JobHistory

MOST_ROWS = 12
MOST_COLUMNS = 150
BAR_COLUMNS, LEAST_TITLE_COLUMNS = 12, 24
_FIRST_TO_GO = (2, 1, 3, 4, 0)  # Of a row's cells, in a narrow terminal.
_ERASE_BELOW = b"\x1b[J"


def _is_terminal(stream: Any) -> bool:
    with suppress(AttributeError, OSError, ValueError):
        return os.tcgetpgrp(stream.fileno()) == os.getpgrp()  # A job in the background must keep off it.
    return False


def _terminal_files() -> list[io.FileIO]:
    """What lies beneath the standard streams, and so beneath every log handler that holds one."""
    buffers: list[Any] = [
        getattr(each, "buffer", None) for each in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
    ]
    files = [getattr(each, "raw", each) for each in buffers]
    return [each for each in files if type(each) is io.FileIO and _is_terminal(each)]


def _erase_before_writes(file: io.FileIO) -> None:
    def write(data: Any) -> int | None:
        # The bars are drawn in one write too, so neither can come inside the other.
        count = io.FileIO.write(file, _ERASE_BELOW + bytes(data))
        return count and max(0, count - len(_ERASE_BELOW))

    vars(file).setdefault("write", write)


def _cells_that_fit(rows: list[Row], columns: int) -> list[int]:
    widths = {place: max(len(row.cells[place]) for row in rows) for place in _FIRST_TO_GO}
    kept = [place for place in _FIRST_TO_GO if widths[place]]
    while kept[1:] and sum(widths[place] + 1 for place in kept) + BAR_COLUMNS + LEAST_TITLE_COLUMNS > columns:
        del kept[0]
    return sorted(kept)


def _shortened(title: str, columns: int) -> str:
    """The user's named functions are the last to go."""
    steps = title.split(" | ")
    while len(steps) > 1 and len(" | ".join(steps)) > columns:
        steps.remove(min(steps, key=lambda each: (" at " in each, "<lambda>" not in each)))
    return " | ".join(steps)


class Bars(Display):
    @staticmethod
    def can_show() -> bool:
        return _is_terminal(sys.stderr) and os.environ.get("TERM") != "dumb"

    def __init__(self) -> None:
        from rich.console import Console

        self._terminal = sys.stderr
        self._console = Console(file=self._terminal, highlight=False)
        self._jobs: dict[int, JobHistory] = {}
        self._files: set[io.FileIO] = set()

    def _picture(self, columns: int, height: int) -> list[str]:
        from rich.progress_bar import ProgressBar
        from rich.table import Column, Table
        from rich.text import Text

        rows = [row for job in self._jobs.values() for row in rows_of(job)]
        room = max(0, min(MOST_ROWS, height - 2))
        first = min(
            next((place for place, row in enumerate(rows) if row.is_running), 0), max(0, len(rows) - room)
        )
        if not (rows := rows[first : first + room]):
            return []
        places = _cells_that_fit(rows, columns)
        bar = max(1, min(BAR_COLUMNS, columns // 5))
        for_title = columns - bar - 1 - sum(1 + max(len(row.cells[each]) for row in rows) for each in places)
        table = Table.grid(
            Column(no_wrap=True, ratio=1),
            Column(width=bar),
            *[
                Column(justify="right", no_wrap=True, style="yellow" if each == 4 else "dim")
                for each in places
            ],
            padding=(0, 1),
            expand=True,
        )
        for row in rows:
            table.add_row(
                Text(_shortened(row.title, for_title), "" if row.is_running else "dim"),
                ProgressBar(1, row.share_done, complete_style="cyan", finished_style="green"),
                *[row.cells[place] for place in places],
            )
        self._console.size = columns, height
        with self._console.capture() as drawn:
            self._console.print(table)
        return drawn.get().splitlines()

    def _draw(self) -> None:
        if not _is_terminal(self._terminal):
            return
        with suppress(OSError, ValueError):
            columns, height = os.get_terminal_size(descriptor := self._terminal.fileno())
            lines = self._picture(min(MOST_COLUMNS, (columns or 80) - 1), height or 24) if self._jobs else []
            make_room = "\x1bD" * len(lines) + f"\x1b[{len(lines)}A"  # Scrolls, and keeps the column.
            picture = "\r\n".join([f"{make_room}\x1b7", *lines]) + "\x1b8" if lines else ""
            os.write(descriptor, _ERASE_BELOW + picture.encode(self._console.encoding, "replace"))

    def show(self, job: JobHistory) -> None:
        self._jobs[job.number] = job
        self._files.update(_terminal_files())
        for file in self._files:
            _erase_before_writes(file)
        self._draw()

    def end(self, job: JobHistory) -> None:
        self._jobs.pop(job.number, None)
        self._draw()
        while self._files and not self._jobs:
            vars(self._files.pop()).pop("write", None)
