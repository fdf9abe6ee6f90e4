"""A shuffle whose records each cost a sleep in both stages, times the daemon's own BENCH_SLOWNESS."""

import os
import sys
import time
from pathlib import Path

import adryad as ad

SECONDS_PER_RECORD = 0.001
RECORDS_PER_SLEEP = 10


def slowly(number: int) -> int:
    if not number % RECORDS_PER_SLEEP:
        time.sleep(RECORDS_PER_SLEEP * SECONDS_PER_RECORD * float(os.environ["BENCH_SLOWNESS"]))
    return number


def keyed(number: int) -> tuple[int, int]:
    return number // RECORDS_PER_SLEEP, slowly(number)


def total(numbers: list[int]) -> int:
    return sum(map(slowly, numbers))


if __name__ == "__main__":
    records = int(sys.argv[1])
    expected: dict[int, int] = {}
    for number in range(records):
        key = number // RECORDS_PER_SLEEP
        expected[key] = expected.get(key, 0) + number
    ad.range(1).count()  # Connects.
    Path("began").touch()
    found = ad.range(records).map(keyed).group_by(0, value=1).map_groups(total).hint(expensive=True).collect()
    if sorted(found) != sorted(expected.items()):
        sys.exit("the answer differs from plain Python's")
