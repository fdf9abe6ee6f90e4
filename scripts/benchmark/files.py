"""File formats: read, filter with a Python function, and write; and many small files. Whole-process times."""

import argparse
import csv
import json
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import racing
from catalogue import PROGRAMS
from measure import measure
from programs.file_jobs import is_wanted

FORMATS = ("jsonl", "csv", "parquet")
FILES = 8
SMALL_FILES = 20_000


def make_rows(part: int, count: int) -> list[dict[str, Any]]:
    numbers = np.random.default_rng(part).integers(0, 10**6, (count, 3)).tolist()
    return [
        {
            "id": part * count + n,
            "user": f"u{a}",
            "page": f"/shop/{b:x}",
            "note": f"seen {c}, twice",
            "ms": c / 8,
        }
        for n, (a, b, c) in enumerate(numbers)
    ]


def make_inputs(data: Path, records: int) -> tuple[int, int]:
    """Returns the number of wanted records, and the sum of their ids."""
    wanted = []
    for name in (*FORMATS, "small"):
        (data / name).mkdir()
    for part in range(FILES):
        rows = make_rows(part, records // FILES)
        wanted += [row["id"] for row in rows if is_wanted(row)]
        (data / "jsonl" / f"{part}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        with (data / "csv" / f"{part}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([list(rows[0]), *map(dict.values, rows)])
        pq.write_table(pa.Table.from_pylist(rows), data / "parquet" / f"{part}.parquet")
    for number in range(SMALL_FILES):
        (data / "small" / f"{number:05}.txt").write_text(f"{number:05} some words on a line of 32\n" * 32)
    return len(wanted), sum(wanted)


def ids_in(folder: Path, format: str) -> Iterator[int]:
    for path in (each for each in folder.iterdir() if not each.name.startswith(("_", "."))):
        if format == "parquet":
            yield from pq.read_table(path, columns=["id"])["id"].to_pylist()
            continue
        with path.open(newline="") as file:
            rows = map(json.loads, file) if format == "jsonl" else csv.DictReader(file)
            yield from (int(row["id"]) for row in rows)


def seconds(engine: str, job: str, data: Path, expected: object) -> float:
    with tempfile.TemporaryDirectory(dir=data) as folder:
        out = Path(folder, "out")
        run = measure(
            [sys.executable, str(PROGRAMS / "file_jobs.py"), engine, job, str(data / job), str(out)],
            Path(folder),
        )
        if run.status:
            sys.exit(f"bench: {engine} failed on {job}:\n{run.stderr[-3000:]}")
        ids = list(ids_in(out, job)) if job in FORMATS else None
        answer = int(run.stdout) if ids is None else (len(ids), sum(ids))
    if answer != expected:
        sys.exit(f"bench: {engine} answered {answer} on {job}, but plain Python {expected}")
    return run.seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench files", description=__doc__)
    parser.add_argument("--records", type=int, default=2_000_000)
    parser.add_argument("--peers", default="dask,spark", help="which of dask and spark to run")
    options = parser.parse_args()
    peers = list(filter(None, options.peers.split(",")))
    with tempfile.TemporaryDirectory(prefix="adryad-bench-") as folder:
        data = Path(folder)
        expected = make_inputs(data, options.records)
        rows = []
        for format in FORMATS:
            ours, *theirs = took = [seconds(engine, format, data, expected) for engine in ("adryad", *peers)]
            rows.append([format, *map(racing.seconds, took), racing.times(min(theirs, default=None), ours)])
        racing.table(["Format", "adryad", *peers, "Speed-up over the faster"], rows)
        words = SMALL_FILES * 32 * 8
        runs = [[seconds(engine, "small", data, words) for engine in ("adryad", "python")] for _ in range(5)]
        ours, plain = map(statistics.median, zip(*runs, strict=True))
        print(f"Words in {SMALL_FILES:,} files of 1 KB, median of 5: adryad {ours:.2f} s, ", end="")
        print(f"one plain loop {plain:.2f} s, {ours / plain:.2f}x the time")


if __name__ == "__main__":
    main()
