"""One job on real text, Python's own sources, through each interface; and the time of a small action."""

import argparse
import asyncio
import os
import statistics
import sysconfig
import tempfile
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from daemons import running_cluster
from programs import text_jobs
from racing import call, process, race, seconds, table, times

import adryad as ad

FILES = 4
SMALL_ACTIONS: dict[str, Callable[[], object]] = {
    "`range(1000).map(f).sum()`": lambda: ad.range(1000).map(lambda n: n * n).sum(),
    "`range(1000).take(5)`": lambda: ad.range(1000).take(5),
    "`range(1000).count_by(f).collect()`": lambda: ad.range(1000).count_by(lambda n: n % 7).collect(),
}


def write_text(folder: Path, count: int) -> str:
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    lines = cycle(line for path in sources for line in path.read_text("utf-8").splitlines(keepends=True))
    folder.mkdir()
    for part in range(FILES):
        with (folder / f"{part}.txt").open("w", encoding="utf-8") as file:
            file.writelines(islice(lines, count // FILES))
    return str(folder)


def within(block: Callable[[], Any], work: Callable[[], Any]) -> Callable[[], tuple[float, object]]:
    def run() -> tuple[float, object]:
        with block():
            ad.range(100).count_by().count()
            took, answer = call(work)()
        return took, str(answer)

    return run


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench interfaces", description=__doc__)
    parser.add_argument("--lines", type=int, nargs="+", default=[1000, 20_000_000])
    parser.add_argument("--repeat", type=int, default=1)
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(prefix="adryad-bench-") as folder,
        running_cluster(Path(folder), {"a": {}, "b": {}}) as cluster,
    ):
        os.environ.update(cluster.variables)
        blocks = {
            "local": lambda: ad.local(quiet=True),
            "cluster": lambda: ad.connect(cluster.address, quiet=True),
        }
        found = []
        for count in args.lines:
            text = write_text(Path(folder, f"text-{count}"), count)
            runners = {
                "Plain Python, whole process": process("text_jobs.py", "python", text),
                "Command, whole process": process("text_jobs.py", "blocking", text),
                "Blocking": within(blocks["local"], lambda text=text: text_jobs.blocking(text)),
                "Async": within(blocks["local"], lambda text=text: asyncio.run(text_jobs.awaited(text))),
                "Graph": within(blocks["local"], lambda text=text: asyncio.run(text_jobs.graph(text))),
                "Two daemons": within(blocks["cluster"], lambda text=text: text_jobs.blocking(text)),
            }
            found.append(race(f"{count:,} lines", runners, args.repeat))
        plain = next(iter(found[0]))
        rows = [
            [name, *(f"{seconds(x[name])}, {times(x[plain], x[name])}" for x in found)] for name in found[0]
        ]
        table(["Interface, with its speed-up", *(f"{count:,} lines" for count in args.lines)], rows)
        medians: dict[str, list[str]] = {name: [] for name in SMALL_ACTIONS}
        for block in blocks.values():
            with block():
                for name, action in SMALL_ACTIONS.items():
                    medians[name].append(seconds(statistics.median(call(action)()[0] for _ in range(300))))
        table(["Median of 300", "Local", "Two daemons"], [[name, *each] for name, each in medians.items()])


if __name__ == "__main__":
    main()
