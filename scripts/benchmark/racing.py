"""What the suites share: timing programs against each other, and printing tables."""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from catalogue import PROGRAMS
from measure import measure

CACHE = Path(os.environ["BENCH_DIR"])


def process(program: str, *arguments: object) -> Callable[[], tuple[float, object]]:
    """A whole process's time, and the last line that it prints."""

    def run() -> tuple[float, object]:
        with tempfile.TemporaryDirectory() as folder:
            done = measure([sys.executable, str(PROGRAMS / program), *map(str, arguments)], Path(folder))
        if done.status:
            sys.exit(f"bench: {program} failed:\n{done.stderr[-3000:]}")
        return done.seconds, done.stdout.strip().rpartition("\n")[2]

    return run


def call(function: Callable[..., Any], *arguments: Any) -> Callable[[], tuple[float, object]]:
    def run() -> tuple[float, object]:
        began = time.perf_counter()
        answer = function(*arguments)
        return time.perf_counter() - began, answer

    return run


def race(
    name: str, runners: Mapping[str, Callable[[], tuple[float, object]]], repeat: int
) -> dict[str, float]:
    """Each one's median time. They take turns, and must all give the same answer."""
    rounds = [{title: run() for title, run in runners.items()} for _ in range(repeat)]
    answers = [(title, answer) for each in rounds for title, (_, answer) in each.items()]
    for title, answer in answers:
        if answer != answers[0][1]:
            sys.exit(f"bench: on {name}, the answers differ: {answers[0]!r:.300}, {(title, answer)!r:.300}")
    times = {title: statistics.median(each[title][0] for each in rounds) for title in runners}
    print(f"bench: {name}: {', '.join(f'{k} {seconds(v)}' for k, v in times.items())}", file=sys.stderr)
    return times


def seconds(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.2f} s" if value >= 0.1 else f"{value * 1000:.1f} ms"


def times(top: float | None, bottom: float | None) -> str:
    return f"{top / bottom:.2f}x" if top and bottom else "n/a"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print("".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows)), flush=True)
