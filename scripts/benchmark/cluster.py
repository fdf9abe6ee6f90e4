"""What a slow daemon and a lost daemon cost a job."""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from catalogue import PROGRAMS
from daemons import running_cluster
from racing import table, times

SLOWDOWN = 10
TARGETS = 1.5, 1.6


def seconds(slowness: dict[str, int], records: int, kill_after: float | None = None) -> float:
    """The job's own time, on a new cluster with a daemon of each slowness. Exits if the answer is wrong."""
    variables = {name: {"BENCH_SLOWNESS": str(factor)} for name, factor in slowness.items()}
    with tempfile.TemporaryDirectory() as name, running_cluster(folder := Path(name), variables) as cluster:
        client = cluster.submit("--stats", folder / "stats.json", PROGRAMS / "sleepy_shuffle.py", records)
        if kill_after is not None:
            while not (folder / "began").exists() and client.poll() is None:
                time.sleep(0.005)
            time.sleep(kill_after)
            cluster.kill("c")
        if client.wait():
            sys.exit(f"bench: the job failed:\n{cluster.log('client')}")
        job = json.loads((folder / "stats.json").read_text())[-1]
    counts = ", ".join(f"{job[each]} {each}" for each in ("vertices", "attempts", "backups"))
    print(f"bench: {slowness}: {job['seconds']:.2f} s, {counts}", file=sys.stderr)
    return float(job["seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench cluster", description=__doc__)
    parser.add_argument("--scale", type=float, default=1, metavar="X", help="1 is 30 s of work (default: 1)")
    parser.add_argument("--repeat", type=int, default=1, metavar="N", help="report the median of N runs")
    args = parser.parse_args()
    if not args.scale > 0 or args.repeat < 1:
        parser.error("--scale and --repeat must be positive")

    def median(slowness: dict[str, int], kill_after: float | None = None) -> float:
        records = max(1, round(15_000 * args.scale))
        return statistics.median(seconds(slowness, records, kill_after) for _ in range(args.repeat))

    two, three = dict.fromkeys("ab", 1), dict.fromkeys("abc", 1)
    on_two, on_three = median(two), median(three)
    rows = [
        (
            f"One of three is {SLOWDOWN}x slower",
            median(two | {"c": SLOWDOWN}),
            "the two healthy ones",
            on_two,
        ),
        ("One of three is killed halfway", median(three, on_three / 2), "three, with no fault", on_three),
    ]
    table(
        ["Fault", "Time", "Compared with", "Its time", "Ratio", "Target"],
        [
            [fault, f"{took:.2f} s", other, f"{base:.2f} s", times(took, base), f"{target}x"]
            for (fault, took, other, base), target in zip(rows, TARGETS, strict=True)
        ],
    )
    print(
        "A two-stage shuffle on one-worker daemons on this machine; every answer was checked. A record costs "
        "a sleep and not CPU time, so three daemons give three times the throughput on any number of cores."
    )


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
