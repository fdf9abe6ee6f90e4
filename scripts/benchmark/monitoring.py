"""What progress and the manager's news cost: each workload with bars in a terminal, against `--quiet`.

Whole runs differ by more than the cost. So this also takes the CPU time of the script's own process, where
the news is made and the bars are drawn, and gives its growth as a share of all the quiet run's CPU time.
"""

import argparse
import os
import pty
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import inputs
import options
import psutil
from catalogue import ENGINES, WORKLOADS
from racing import table


class Cost(NamedTuple):
    seconds: float
    script_cpu: float
    all_cpu: float


def in_a_terminal(workload: str, data: Path, quiet: bool) -> Cost:
    with tempfile.TemporaryDirectory(prefix=".running-", dir=data) as folder:
        command = ENGINES["adryad"].command(workload, data, Path(folder, "out"))
        began = time.perf_counter()
        child, terminal = pty.fork()
        if not child:
            os.execve(command[0], command, os.environ | {"TERM": "xterm", "ADRYAD_QUIET": str(quiet)})
        with suppress(OSError):  # How a terminal says that its program has ended.
            while os.read(terminal, 1 << 16):
                pass
        os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
        seconds, own = time.perf_counter() - began, psutil.Process(child).cpu_times()
        _, status, usage = os.wait4(child, 0)
        os.close(terminal)
    if status:
        sys.exit(f"bench: {workload} failed; `scripts/bench {workload}` shows why")
    return Cost(seconds, own.user + own.system, usage.ru_utime + usage.ru_stime)


def main() -> None:
    cache, words = options.split_cache_folder(sys.argv[1:])
    parser = argparse.ArgumentParser(prog="scripts/bench monitoring", description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", choices=WORKLOADS, metavar="WORKLOAD", help="any of %(choices)s"
    )
    parser.add_argument("--repeat", type=int, default=1, metavar="N", help="report the median of N runs")
    args = parser.parse_intermixed_args(words)
    if args.repeat < 1:
        parser.error("--repeat must be positive")
    rows = []
    for workload in args.workloads or WORKLOADS:
        inputs.warm(data := inputs.prepare(cache, workload, 1, seed=1), workload)
        repeat = args.repeat * (1 if WORKLOADS[workload] else 15)
        runs = [[in_a_terminal(workload, data, quiet) for quiet in (True, False)] for _ in range(repeat)]
        quiet, shown = (
            Cost(*map(statistics.median, zip(*each, strict=True))) for each in zip(*runs, strict=True)
        )
        added = (shown.script_cpu - quiet.script_cpu) / quiet.all_cpu
        rows.append([workload, f"{quiet.seconds:.2f} s", f"{shown.seconds:.2f} s", f"{added:+.1%}"])
    table(["Workload", "Quiet", "With bars", "The script's added CPU time"], rows)


if __name__ == "__main__":
    main()
