"""Every reader and writer on a warm cluster, against one plain Python loop, worst first."""

import argparse
import csv
import gzip
import json
import pickle
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from racing import call, race, seconds, table, times

import adryad as ad

Row = dict[str, Any]
SCHEMA = {"id": int, "user": str, "note": str, "ms": float}
BATCH = 10_000
number = itemgetter("id")


def row(n: int) -> Row:
    return {"id": n, "user": f"u{n * 7919 % 100_003}", "note": f"seen {n % 977}, twice", "ms": n % 8191 / 8}


def line(n: int) -> str:
    return f"{n} u{n * 7919 % 100_003} seen {n % 977}"


def first_word(text: str) -> int:
    return int(text.partition(" ")[0])


def batched(rows: Iterator[Row]) -> Iterable[list[Row]]:
    return iter(lambda: list(islice(rows, BATCH)), [])


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with gzip.open(path, "wt", 6) if "gzip" in path.name else path.open("w") as file:
        file.writelines(f"{each}\n" for each in lines)


def read_lines(path: Path) -> Iterator[str]:
    with gzip.open(path, "rt") if "gzip" in path.name else path.open() as file:
        yield from file


def write_csv(path: Path, rows: Iterator[Row]) -> None:
    with path.open("w", newline="") as file:
        (writer := csv.DictWriter(file, SCHEMA)).writeheader()
        writer.writerows(rows)


def read_csv(path: Path) -> Iterator[Row]:
    with path.open(newline="") as file:
        for each in csv.DictReader(file):
            yield each | {"id": int(each["id"]), "ms": float(each["ms"])}


def write_parquet(path: Path, rows: Iterator[Row]) -> None:
    with pq.ParquetWriter(path, pa.Table.from_pylist([row(0)]).schema, compression="zstd") as writer:
        for batch in batched(rows):
            writer.write_table(pa.Table.from_pylist(batch))


def write_pickles(path: Path, rows: Iterator[Row]) -> None:
    with path.open("wb") as file:
        file.writelines(map(pickle.dumps, batched(rows)))


def read_pickles(path: Path) -> Iterator[Row]:
    with path.open("rb") as file:
        while file.peek(1):
            yield from pickle.load(file)


def write_sqlite(path: Path, rows: Iterator[Row]) -> None:
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("create table t (id integer, user text, note text, ms real)")
        database.executemany("insert into t values (:id, :user, :note, :ms)", rows)


def read_sqlite(path: Path) -> Iterator[Row]:
    with closing(sqlite3.connect(path)) as database:
        yield from (dict(zip(SCHEMA, each, strict=False)) for each in database.execute("select * from t"))


# What makes a record and gets its number back; then adryad's writer and reader, and plain Python's.
FORMATS: dict[str, tuple[Callable[..., Any], ...]] = {
    "text": (line, first_word, ad.Dataset.write_text, ad.read_text, write_lines, read_lines),
    "gzip": (
        line,
        first_word,
        lambda ds, to: ds.write_text(to, compression="gzip"),
        ad.read_text,
        write_lines,
        read_lines,
    ),
    "jsonl": (
        *(row, number, ad.Dataset.write_jsonl, ad.read_jsonl),
        lambda path, rows: write_lines(path, map(json.dumps, rows)),
        lambda path: map(json.loads, read_lines(path)),
    ),
    "jsonl with a schema": (
        *(row, number, ad.Dataset.write_jsonl, lambda path: ad.read_jsonl(path, schema=SCHEMA)),
        lambda path, rows: write_lines(path, map(json.dumps, rows)),
        lambda path: map(json.loads, read_lines(path)),
    ),
    "csv": (
        row,
        number,
        ad.Dataset.write_csv,
        lambda path: ad.read_csv(path, schema=SCHEMA),
        write_csv,
        read_csv,
    ),
    "parquet": (
        *(row, number, ad.Dataset.write_parquet, ad.read_parquet, write_parquet),
        lambda path: (
            each for batch in pq.ParquetFile(path).iter_batches(BATCH) for each in batch.to_pylist()
        ),
    ),
    "table": (row, number, ad.Dataset.write_table, ad.read_table, write_pickles, read_pickles),
    "sqlite": (
        row,
        number,
        lambda ds, path: ds.write_sql(f"sqlite:///{path}", "t"),
        lambda path: ad.read_sql(f"sqlite:///{path}", "t"),
        write_sqlite,
        read_sqlite,
    ),
}


def both_ways(name: str, count: int) -> dict[str, dict[str, float]]:
    make, get, write, read, write_plainly, read_plainly = FORMATS[name]
    with tempfile.TemporaryDirectory(prefix="adryad-bench-") as folder:
        ours, theirs = Path(folder, "ours"), Path(folder, name)
        writers = {
            "python": call(write_plainly, theirs, map(make, range(count))),
            "adryad": call(write, ad.range(count).map(make), ours),
        }
        readers = {
            "python": call(lambda: sum(map(get, read_plainly(theirs)))),
            "adryad": call(lambda: read(ours).sum(get)),
        }
        return {
            title: race(title, runners, 1)
            for title, runners in ((f"write {name}", writers), (f"read {name}", readers))
        }


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench formats", description=__doc__)
    parser.add_argument("formats", nargs="*", default=FORMATS, help=f"any of {', '.join(FORMATS)}")
    parser.add_argument("--records", type=int, default=4_000_000)
    args = parser.parse_args()
    found: dict[str, dict[str, float]] = {}
    with ad.local(quiet=True):
        for name in args.formats:
            both_ways(name, 100)
            found |= both_ways(name, args.records)
    ranked = sorted(found.items(), key=lambda item: item[1]["python"] / item[1]["adryad"])
    rows = [
        [job, seconds(x["adryad"]), seconds(x["python"]), times(x["python"], x["adryad"])]
        for job, x in ranked
    ]
    table(["Job", "adryad", "Plain Python", "Speed-up"], rows)


if __name__ == "__main__":
    main()
