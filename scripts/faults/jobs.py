"""The script that is submitted: `jobs.py JOB FOLDER`. It exits with 0 only if plain Python agrees.

A random step has no one answer. There, plain Python is given the keys that were drawn, so a record that is
lost or doubled by mixing two attempts' draws still shows.
"""

import random
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import adryad as ad

Row = tuple[int, int, str]  # A key, the row's number, and bulk.

ROWS, KEYS, PARTITIONS = 36_000, 5_000, 12
SECONDS_PER_ROW = 1e-4  # In each of two stages, so that faults find work under way.
ROWS_PER_SLEEP = 100


def row(number: int, key: int) -> Row:
    return key, number, f"{number:040}"


def fixed_key(number: int) -> int:
    return number * 7919 % KEYS


def random_key(number: int) -> int:
    return random.randrange(KEYS)


def slowly[T](record: T, number: int) -> T:
    if not number % ROWS_PER_SLEEP:
        time.sleep(SECONDS_PER_ROW * ROWS_PER_SLEEP)
    return record


def label(key: int) -> tuple[int, str]:
    return key, f"key {key}"


def sort(rows: ad.Dataset[Row], plain: Callable[[list[Row]], list[Row]]) -> tuple[list[Any], list[Any]]:
    found = rows.sort(0).map(lambda each: slowly(each, each[1])).collect()
    return found, sorted(plain(found), key=lambda each: each[0])


def join(rows: ad.Dataset[Row], plain: Callable[[list[Row]], list[Row]]) -> tuple[list[Any], list[Any]]:
    labels = ad.range(KEYS, partitions=3).map(label)
    found = rows.join(labels, 0, broadcast=False).map(lambda pair: slowly(pair, pair[0][1])).collect()
    return sorted(found), sorted((each, label(each[0])) for each in plain([left for left, _ in found]))


def main(job: str, folder: Path) -> int:
    is_random, began = job.startswith("random-"), folder / "began"

    def make(number: int) -> Row:
        if not number % (ROWS // PARTITIONS):
            began.touch()
        return slowly(row(number, (random_key if is_random else fixed_key)(number)), number)

    def plain(found: list[Row]) -> list[Row]:
        (folder / "ended").touch()
        drawn = {number: key for key, number, _ in found}
        return [row(n, drawn.get(n, 0) if is_random else fixed_key(n)) for n in range(ROWS)]

    rows = ad.range(ROWS, partitions=PARTITIONS).map(make).hint(expensive=True)
    found, expected = (sort if job.endswith("sort") else join)(rows, plain)
    ad.range(1).count()  # A manager that was away at the job's end would keep its files for the script.
    if found != expected:
        print(f"WRONG: {len(found)} records, of which {len(set(found) & set(expected))} are expected")
    return found != expected


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2])))
