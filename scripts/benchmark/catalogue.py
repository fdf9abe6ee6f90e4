"""The workloads, the engines, and the command that runs one on the other."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

PROGRAMS = Path(__file__).resolve().parent / "programs"

# Each workload, with the inputs that it reads.
WORKLOADS: dict[str, tuple[str, ...]] = {
    "tiny": (),
    "wordcount": ("prose",),
    "histogram": ("queries",),
    "terasort": ("records",),
    "skyserver": ("stars", "neighbours"),
    "pagerank": ("links",),
    "visits": ("events",),
    "weblog": ("weblog",),
    "listings": ("listings",),
    "documents": ("documents",),
    "orders": ("orders",),
}
# Those whose functions are in programs/everyday.py.
EVERYDAY = ("weblog", "listings", "documents", "orders")


@dataclass(frozen=True)
class Engine:
    name: str
    title: str
    program: str
    lacks: tuple[str, ...] = ()
    needs_java: bool = False
    memory: str | None = None
    daemons: int = 0  # With any, the job is submitted to a cluster of so many, with a worker each.

    @property
    def is_adryad(self) -> bool:
        return self.program == "on_adryad.py"

    def command(self, workload: str, data: Path, out: Path) -> list[str]:
        launcher = [sys.executable]
        if self.is_adryad:
            launcher = [str(Path(sys.executable).with_name("adryad")), "submit" if self.daemons else "local"]
            if self.memory:
                launcher += ["--memory", self.memory]
        return [*launcher, str(PROGRAMS / self.program), workload, str(data), str(out)]


ENGINES = {
    engine.name: engine
    for engine in (
        Engine("adryad", "adryad", "on_adryad.py"),
        Engine("adryad-cluster", "adryad on two daemons", "on_adryad.py", daemons=2),
        Engine("python", "Plain Python", "on_python.py"),
        Engine("spark", "PySpark", "on_spark.py", needs_java=True),
        Engine("dask", "Dask", "on_dask.py", lacks=("terasort", "skyserver", "pagerank")),
        Engine("polars", "Polars", "on_polars.py"),
        Engine("hand", "Hand-tuned", "by_hand.py", lacks=("tiny", *EVERYDAY)),
        Engine("duckdb", "DuckDB", "on_duckdb.py", lacks=("pagerank", *EVERYDAY)),
        Engine(
            "spark-frames",
            "Spark DataFrames",
            "on_spark_frames.py",
            lacks=("tiny", "terasort", "pagerank", "visits", *EVERYDAY),
            needs_java=True,
        ),
    )
}


def engine_named(name: str) -> Engine:
    """Look an engine up; `adryad@256MiB` is adryad with that memory budget."""
    if name in ENGINES:
        return ENGINES[name]
    if budget := re.fullmatch(r"adryad@(\d[\d.]*[A-Za-z]*)", name):
        return Engine(name, name, "on_adryad.py", memory=budget[1])
    raise ValueError(f"unknown engine {name!r}: choose from {', '.join(ENGINES)} or adryad@SIZE")
