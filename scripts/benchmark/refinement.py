"""What a vertex costs, what a hot key costs, and how the default partition counts compare with fixed ones."""

import argparse
import asyncio
import statistics
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import racing
import run
from catalogue import PROGRAMS, WORKLOADS, Engine

import adryad as ad

WORKERS = 2
VERTICES = 43_171  # As in Dryad's histogram job.
SKEW_RECORDS = 6_000_000
WORKLOAD_SCALE = 0.5
LARGE_WORKLOADS = [name for name, inputs in WORKLOADS.items() if inputs]


def table(*rows: Iterable[object], note: str) -> None:
    header, *body = [list(map(str, row)) for row in rows]
    racing.table(header, body)
    print(f"{note}\n", flush=True)


@ad.program
async def nothing(inputs: Any) -> AsyncIterator[float]:
    if not ad.context().index:
        yield time.time()


def vertices(args: argparse.Namespace) -> None:
    from distributed import Client, LocalCluster

    full = max(10, round(VERTICES * args.scale))

    def rows(engine: str, first_start: Callable[[int], float]) -> list[tuple[str, int, float, float]]:
        def once(count: int) -> tuple[float, float]:
            began = time.time()
            return first_start(count) - began, time.time() - began

        once(10 * WORKERS)  # The workers have started before the clock does.
        found = []
        for count in (full // 10, full):
            waits, times = zip(*[once(count) for _ in range(args.repeat)], strict=True)
            found.append((engine, count, statistics.median(waits), statistics.median(times)))
        return found

    with ad.local(workers=WORKERS, quiet=True):
        ours = rows("adryad", lambda count: asyncio.run(ad.run_graph(nothing * count)).records[0])
    with (
        LocalCluster(
            n_workers=WORKERS, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        theirs = rows(
            "Dask distributed",
            lambda count: min(client.gather(client.map(lambda _: time.time(), range(count), pure=False))),
        )
    table(
        ("Engine", "Vertices", "A second", "First start", "Each"),
        *[
            (engine, f"{count:,}", f"{count / took:,.0f}", f"{wait:.2f} s", f"{took / count * 1e6:.0f} µs")
            for engine, count, wait, took in ours + theirs
        ],
        note=f"No-op vertices on {WORKERS} running workers, from building the graph to having its results. "
        f"At the full number adryad's rate is {theirs[-1][-1] / ours[-1][-1]:.1f}x Dask's.",
    )


def skew(args: argparse.Namespace) -> None:
    count = max(100, round(SKEW_RECORDS * args.scale))
    keys = count // 10
    names = ad.range(keys).map(lambda key: (key, str(key)))

    def rows(hot: bool) -> ad.Dataset[tuple[int, int]]:
        return ad.range(count).map(lambda n: (keys // 2 if n % 2 and hot else n * 7919 % 1_000_003 % keys, n))

    queries: dict[str, Callable[[bool], ad.Dataset[Any]]] = {
        "Join": lambda hot: rows(hot).join(names, 0, broadcast=False).map(lambda pair: pair[0]),
        "Sort": lambda hot: rows(hot).sort(0).map(lambda row: row),
    }

    def seconds(query: ad.Dataset[Any]) -> float:
        began = time.perf_counter()
        if query.sum(1) != count * (count - 1) // 2:
            sys.exit("bench: rows were lost or repeated")
        return time.perf_counter() - began

    found = []
    with ad.local(workers=WORKERS, quiet=True):
        ad.range(100).count()
        for name, query in queries.items():
            # They take turns, so that a slow spell on the machine falls on both.
            runs = [(seconds(query(False)), seconds(query(True))) for _ in range(args.repeat)]
            even, hot = map(statistics.median, zip(*runs, strict=True))
            found.append((name, f"{even:.2f} s", f"{hot:.2f} s", f"{hot / even:.2f}x"))
    table(
        ("Query", "Even keys", "Half on one key", "Ratio"),
        *found,
        note=f"{count:,} rows on {WORKERS} workers. The join hashes both sides; the other has {keys:,} rows.",
    )


@dataclass(frozen=True)
class FixedCount(Engine):
    count: int = 0

    def command(self, workload: str, data: Path, out: Path) -> list[str]:
        *launcher, _, _, _, _ = super().command(workload, data, out)
        return [*launcher, str(PROGRAMS / "fixed_counts.py"), str(self.count), workload, str(data), str(out)]


def counts(args: argparse.Namespace) -> None:
    engines = [
        FixedCount(f"{count} partitions" if count else "defaults", "", "on_adryad.py", count=count)
        for count in (0, *args.counts)
    ]
    cache, scale = Path(sys.prefix).parent, WORKLOAD_SCALE * args.scale
    settings = argparse.Namespace(engines=engines, dir=cache, seed=1, repeat=args.repeat)
    found = []
    for workload in args.workloads:
        results = run.run_workload(workload, scale, settings, has_java=False).values()
        if any(result.failed for result in results):
            sys.exit(f"bench: {workload} failed")
        times = [result.median("seconds") or 0 for result in results]
        found.append((workload, *(f"{each:.2f} s" for each in times), f"{times[0] / min(times[1:]):.2f}x"))
    table(
        ("Workload", *(engine.name.capitalize() for engine in engines), "Defaults to best"),
        *found,
        note=f"Whole processes on the workloads at scale {scale:g}; every answer was checked. "
        "A fixed count holds for all of a job's shuffles, and leaves its input splits as they are.",
    )


def main() -> None:
    parts = {part.__name__: part for part in (vertices, skew, counts)}
    parser = argparse.ArgumentParser(prog="scripts/bench refinement", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", choices=parts, metavar="PART", help="any of %(choices)s (default: all)"
    )
    parser.add_argument("--scale", type=float, default=1, metavar="X", help="of every part (default: 1)")
    parser.add_argument("--repeat", type=int, default=1, metavar="N", help="report the median of N runs")
    parser.add_argument(
        "--counts",
        type=lambda text: list(dict.fromkeys(map(int, text.split(",")))),
        default="2,8,32",
        metavar="A,B",
        help="the partition counts to try (default: %(default)s)",
    )
    parser.add_argument(
        "--workloads",
        type=lambda text: text.split(","),
        default=",".join(LARGE_WORKLOADS),
        metavar="A,B",
        help="those to try them on (default: %(default)s)",
    )
    args = parser.parse_intermixed_args()
    if unknown := {*args.workloads} - {*LARGE_WORKLOADS}:
        parser.error(f"unknown workload {min(unknown)!r}")
    if not args.scale > 0 or min(args.repeat, *args.counts) < 1:
        parser.error("--scale, --repeat and --counts must be positive")
    for name in args.parts or parts:
        parts[name](args)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
