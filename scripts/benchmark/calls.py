"""How closely slow calls fill `concurrency=` and `rate=`, and what `on_error=` costs a cheap function."""

import asyncio
import socket
import tempfile
import threading
import time
from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import racing

import adryad as ad

CALLS, CALL_SECONDS, CONCURRENCY = 100_000, 0.05, 1000
RATE, RATED_CALLS, DAEMONS = 200, 3000, 3
CHEAP_RECORDS = 2_000_000


def seconds_of(action: Callable[[], Any]) -> float:
    return racing.call(action)()[0]


def times_the_ideal() -> float:
    async def wait(number: int) -> int:
        await asyncio.sleep(CALL_SECONDS)
        return number

    with ad.local():
        ad.range(100).map(wait).count()
        seconds = seconds_of(ad.range(CALLS).map(wait, concurrency=CONCURRENCY).sum)
    return seconds / (CALLS * CALL_SECONDS / CONCURRENCY)


def arrivals_at_a_server() -> list[float]:
    arrivals = []

    def serve() -> None:
        for _ in range(RATED_CALLS):
            with listener.accept()[0]:
                arrivals.append(time.monotonic())

    async def call(number: int) -> int:
        reader, writer = await asyncio.open_connection(*address)
        await reader.read()
        writer.close()
        return number

    with socket.create_server(("127.0.0.1", 0)) as listener, ad.local(daemons=DAEMONS, workers=DAEMONS):
        address = listener.getsockname()
        threading.Thread(target=serve, daemon=True).start()
        ad.range(RATED_CALLS, partitions=4 * DAEMONS).map(call, rate=RATE).sum()
    return arrivals


def microseconds_per_record(folder: str) -> dict[str, float]:
    """On one worker, less the same job without the keyword."""
    (path := Path(folder, "numbers.txt")).write_text("1\n" * CHEAP_RECORDS)
    quarantine, costs = ad.Quarantine(Path(folder, "bad.jsonl")), {}
    with ad.local(workers=1):
        for name, source in {"range": ad.range(CHEAP_RECORDS), "read_text": ad.read_text(path)}.items():
            mapped = partial(source.map, int)
            bare, guarded = (
                min(seconds_of(each.sum) for _ in range(3))
                for each in (mapped(), mapped(on_error=quarantine))
            )
            costs[name] = (guarded - bare) / CHEAP_RECORDS * 1e6
    return costs


def main() -> None:
    calls = f"{CALLS:,} calls of {CALL_SECONDS * 1000:g} ms at `concurrency={CONCURRENCY}`"
    rows = [[f"{calls}, over the ideal", f"{times_the_ideal():.2f}x", "At most 1.25x"]]
    times, rated = arrivals_at_a_server(), f"`rate={RATE}` over {DAEMONS} daemons"
    most = max(bisect_left(times, when + 1) - place for place, when in enumerate(times))
    rows.append([f"{rated}, most calls in any second", str(most), "At most 210"])
    rows.append(
        [f"{rated}, calls a second", f"{(len(times) - 1) / (times[-1] - times[0]):.1f}", "At least 190"]
    )
    with tempfile.TemporaryDirectory() as folder:
        for name, cost in microseconds_per_record(folder).items():
            rows.append([f"`on_error=` after `{name}`, for each record", f"{cost:.2f} µs", ""])
    racing.table(["Measure", "Result", "Target"], rows)


if __name__ == "__main__":
    main()
