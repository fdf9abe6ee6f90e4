"""The interface of a progress display, and the row that it shows for each stage."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from adryad.monitor import units
from adryad.monitor.history import JobHistory


class Row(NamedTuple):
    title: str
    share_done: float
    cells: tuple[str, ...]  # Vertices, records, rate, time left, and retries and spill.
    is_running: bool

    @property
    def as_line(self) -> str:
        return f"{self.title}: {', '.join(filter(None, self.cells))}"


def rows_of(job: JobHistory) -> list[Row]:
    rows = []
    for stage in [each for each in job.stages if each.vertices]:
        seconds, left = stage.seconds(job.now), stage.seconds_left(job.now)
        retried = f"{stage.retries} retried" if stage.retries else ""
        spilled = f"{units.size(stage.spilled)} spilled" if stage.spilled else ""
        cells = (
            f"{len(stage.won):,}/{stage.vertices:,}",
            f"{units.amount(stage.records)} records" if seconds else "",
            f"{units.amount(stage.records / seconds)}/s" if seconds else "",
            "" if left is None else f"{units.duration(left)} left",
            ", ".join(filter(None, (retried, spilled))),
        )
        rows.append(Row(units.inert(units.title(stage.name)), stage.share_done, cells, bool(stage.running)))
    return rows


class Display(ABC):
    @abstractmethod
    def show(self, job: JobHistory) -> None: ...

    @abstractmethod
    def end(self, job: JobHistory) -> None: ...
