"""What `--checkpoint` costs each large workload, and how soon one that was killed near its end resumes."""

import argparse
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import answers
import inputs
import options
import psutil
from catalogue import ENGINES, WORKLOADS
from measure import measure
from racing import seconds, table
from run import run_once, say

LARGE = [name for name, needs in WORKLOADS.items() if needs]
KILLED_AT = 0.9
MOST_COST, MOST_TO_RESUME = 0.15, 0.25
TRIES_TO_KILL = 5


def expected_answer(workload: str, data: Path) -> str:
    if (answer := answers.load(data, workload)) is None:
        say(f"finding plain Python's answer to {workload}")
        if (answer := run_once(ENGINES["python"], workload, data)[1]) is None:
            sys.exit(f"bench: cannot check {workload} without plain Python's answer")
        answers.save(data, workload, answer)
    return answer


class Trial:
    def __init__(self, workload: str, data: Path, folder: Path) -> None:
        self._workload, self._data, self._folder = workload, data, folder
        self._expected = expected_answer(workload, data)
        self._command = ENGINES["adryad"].command(workload, data, folder / "out")
        # A checkpoint holds its own scratch, so without one that goes on the same disk.
        self._plain = os.environ | {"ADRYAD_SCRATCH": str(folder)}
        self._keeping = os.environ | {"ADRYAD_CHECKPOINT": str(folder / "checkpoint")}

    def _start_afresh(self) -> None:
        shutil.rmtree(self._folder)
        self._folder.mkdir()
        os.sync()
        inputs.warm(self._data, self._workload)

    def _seconds(self, variables: dict[str, str]) -> float:
        run = measure(self._command, self._folder, variables)
        if run.status:
            sys.exit(f"bench: {self._workload} exited with status {run.status}:\n{run.stderr}")
        answer = answers.read(self._workload, run.stdout, self._folder / "out")
        if not answers.agree(answer, self._expected):
            sys.exit(f"bench: {self._workload} answered {answer!r}, but plain Python {self._expected!r}")
        return run.seconds

    def _is_killed_after(self, delay: float) -> bool:
        with subprocess.Popen(
            self._command,
            cwd=self._folder,
            env=self._keeping,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        ) as process:
            try:
                process.wait(delay)
            except subprocess.TimeoutExpired:
                family = [psutil.Process(process.pid)]
                for member in family + family[0].children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
        return process.returncode == -signal.SIGKILL

    def run(self) -> tuple[float, float, float]:
        """The seconds without a checkpoint, with a fresh one, and to resume."""
        self._start_afresh()
        without = self._seconds(self._plain)
        self._start_afresh()
        full = self._seconds(self._keeping)
        for tries in range(1, TRIES_TO_KILL + 1):
            self._start_afresh()
            if self._is_killed_after(full * KILLED_AT**tries):
                return without, full, self._seconds(self._keeping)
            say(f"{self._workload} ended before it could be killed; killing it sooner")
        sys.exit(f"bench: the time of {self._workload} varies too much; use an idle machine")


def main() -> None:
    cache, words = options.split_cache_folder(sys.argv[1:])
    parser = argparse.ArgumentParser(prog="scripts/bench checkpoint", description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", choices=LARGE, metavar="WORKLOAD", help="any of %(choices)s (default: all)"
    )
    parser.add_argument("--scale", type=float, default=1, metavar="X", help="input size (default: 1)")
    parser.add_argument("--repeat", type=int, default=1, metavar="N", help="report the median of N runs")
    args = parser.parse_intermixed_args(words)
    if not args.scale > 0 or args.repeat < 1:
        parser.error("--scale and --repeat must be positive")

    rows = []
    for workload in args.workloads or LARGE:
        data = inputs.prepare(cache, workload, args.scale, seed=1)
        with tempfile.TemporaryDirectory(prefix=".running-", dir=data) as folder:
            trial = Trial(workload, data, Path(folder))
            without, full, resumed = map(
                statistics.median, zip(*[trial.run() for _ in range(args.repeat)], strict=True)
            )
        cost, share = f"{full / without - 1:+.0%}", f"{resumed / full:.0%}"
        rows.append([workload, seconds(without), seconds(full), cost, seconds(resumed), share])
    table(["Workload", "Without", "With a checkpoint", "Cost", "Resumed", "Of the full time"], rows)
    print(
        f"Targets: a cost of at most {MOST_COST:.0%}, and at most {MOST_TO_RESUME:.0%} to resume after every "
        f"process got SIGKILL at {KILLED_AT:.0%} of the full time. Every answer was checked."
    )


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
