"""The runs of one engine on one workload, and their medians."""

from dataclasses import dataclass, field
from statistics import median
from typing import Literal

type Status = Literal["ok", "WRONG", "CRASHED", "n/a", "skipped"]
type Figure = Literal["seconds", "peak_mib", "workers_peak_mib"]
FIGURES: tuple[Figure, ...] = ("seconds", "peak_mib", "workers_peak_mib")


@dataclass
class Result:
    status: Status = "ok"
    runs: list[dict[Figure, float]] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return self.status in ("WRONG", "CRASHED")

    def median(self, figure: Figure) -> float | None:
        """Return None unless every run was right: the time of a wrong answer means nothing."""
        return median(run[figure] for run in self.runs) if self.status == "ok" else None


# By scale, then workload, then engine name.
type Row = dict[str, Result]
type Results = dict[float, dict[str, Row]]
