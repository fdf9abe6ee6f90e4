"""Many small jobs and some large ones on one cluster, whose memory, files and journal must stay flat."""

import argparse
import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from daemons import running_cluster
from racing import table

import adryad as ad

LOOKS = 5
SETTLING_SECONDS = 1


def small_job(n: int) -> bool:
    """Each has a function of its own. Some fail, and some are broken off."""
    numbers = ad.range(200).map(lambda x: x + n)
    match n % 100:
        case 0:
            with suppress(ad.JobFailed):
                return not numbers.map(lambda x: x // 0).count()
            return True
        case 1:
            return next(iter(numbers)) == n
        case 2:
            return numbers.persist().sort(reverse=True).first() == n + 199
    return bool(numbers.count_by(lambda x: x % 5).sum(1) == 200 if n % 2 else numbers.max() == n + 199)


def large_job(n: int, records: int) -> bool:
    pairs = ad.range(records).map(lambda x: ((x * 7919 + n) % (records // 4), str(x)))
    query = pairs.group_by(0).map_groups(len) if n % 2 else pairs.sort(0).map(lambda pair: (pair, 1))
    return bool(query.sum(1) == records)


def bytes_in(*folders: Path) -> int:
    return sum(path.stat().st_size for folder in folders for path in folder.rglob("*") if path.is_file())


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench soak", description=__doc__)
    parser.add_argument("--small", type=int, default=10_000)
    parser.add_argument("--large", type=int, default=50)
    parser.add_argument("--records", type=int, default=2_000_000, help="in each large job")
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(prefix="adryad-bench-") as name,
        running_cluster(folder := Path(name), {"a": {}, "b": {}}, state=True) as cluster,
    ):
        os.environ.update(cluster.variables, XDG_STATE_HOME=str(folder / "failures"))
        manager, *daemons = (psutil.Process(each.pid) for each in cluster.processes.values())
        rows = []
        with ad.connect(cluster.address, quiet=True):
            for look in range(1, LOOKS + 1):
                small, large = (
                    range(count * (look - 1) // LOOKS, count * look // LOOKS)
                    for count in (args.small, args.large)
                )
                if not all(large_job(n, args.records) for n in large) or not all(map(small_job, small)):
                    sys.exit("bench: a job gave the wrong answer")
                time.sleep(SETTLING_SECONDS)
                groups = (
                    [psutil.Process()],
                    [manager],
                    daemons,
                    [x for each in daemons for x in each.children()],
                )
                rows.append([
                    f"{small.stop:,} and {large.stop}",
                    *(f"{sum(x.memory_info().rss for x in group) >> 20} MiB" for group in groups),
                    str(sum(each.num_fds() for group in groups for each in group)),
                    f"{bytes_in(*map(cluster.scratch, 'ab')) >> 10} KiB",
                    f"{bytes_in(folder / 'state') >> 10} KiB",
                ])  # fmt: skip
    table(["Jobs", "Script", "Manager", "Daemons", "Workers", "Open files", "Scratch", "Journal"], rows)


if __name__ == "__main__":
    main()
