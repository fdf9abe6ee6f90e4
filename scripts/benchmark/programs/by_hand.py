"""The limit for opaque Python functions: each workload tuned by hand for two forked processes.

Like an engine, it shuffles through files. Unlike one, it knows its data and has no scheduler,
memory budget or recovery. In each function, `me` is the number of the process: 0 or 1.
"""

import gc
import json
import marshal
import multiprocessing
import sys
import tempfile
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from common import PAGERANK_ROUNDS, SIMILAR_COLOUR, count_visits, int_pair, query_of, top_counts

WORKLOAD, DATA, OUT = sys.argv[1:]
MARSHAL_VERSION = 2  # Later versions track shared objects, which is slower.

# Only forked processes agree on the hashes of strings.
forking = multiprocessing.get_context("fork")
barrier = forking.Barrier(2)
scratch = tempfile.TemporaryDirectory()


def batches(name: str, me: int | None = None) -> Iterator[list[str]]:
    """Read this process's half of the files, or all of them, in blocks that stay in the CPU's cache."""
    paths = sorted(Path(DATA, name).iterdir())
    for path in paths if me is None else paths[me::2]:
        with path.open() as file:
            while block := file.read(1 << 16):
                yield (block + file.readline()).splitlines()


def lines(name: str, me: int | None = None) -> Iterator[str]:
    return chain.from_iterable(batches(name, me))


def store(tag: object, side: int, value: Any) -> None:
    Path(scratch.name, f"{tag}-{side}").write_bytes(marshal.dumps(value, MARSHAL_VERSION))


def fetch(tag: object, side: int) -> Any:
    return marshal.loads(Path(scratch.name, f"{tag}-{side}").read_bytes())


def exchange(tag: object, me: int, value: Any) -> Any:
    """Give a value to the other process, and return the one that it gave."""
    store(tag, me, value)
    barrier.wait()
    return fetch(tag, 1 - me)


def merge_totals(tag: object, me: int, totals: dict[Any, Any]) -> None:
    """Leave each process with the complete totals of the keys that hash to it."""
    foreign = [key for key in totals if hash(key) & 1 != me]
    get = totals.get
    for key, value in zip(*exchange(tag, me, (foreign, list(map(totals.pop, foreign)))), strict=True):
        totals[key] = get(key, 0) + value


def most_common(me: int, keys: Iterable[str]) -> object:
    counts = Counter(keys)
    merge_totals("counts", me, counts)
    top = counts.most_common(20)
    return top_counts(top + exchange("top", me, top))


def wordcount(me: int) -> object:
    return most_common(me, chain.from_iterable(map(str.split, lines("prose", me))))


def histogram(me: int) -> object:
    return most_common(me, map(query_of, lines("queries", me)))


def terasort(me: int) -> object:
    def key(record: str) -> str:
        return record[:10]

    parts = 32
    # Keys are uniform over the 94 printable characters, so the bounds need no sample.
    bounds = [chr(33 + 94 * part // parts) for part in range(1, parts)]
    buckets: list[list[str]] = [[] for _ in range(parts)]
    for record in lines("records", me):
        buckets[bisect_left(bounds, key(record))].append(record)
    for part in range(parts):
        store(part, me, buckets[part])
        buckets[part] = []
    Path(OUT).mkdir(exist_ok=True)
    barrier.wait()
    for part in range(me, parts, 2):
        records = [record for side in (0, 1) for record in fetch(part, side)]
        records.sort(key=key)
        if records:
            Path(OUT, f"part-{part:02}").write_text("\n".join(records) + "\n")
    return "written"


def skyserver(me: int) -> object:
    colour = dict(map(int_pair, lines("stars")))
    pairs = map(int_pair, lines("neighbours", me))
    similar = {other for star, other in pairs if abs(colour[star] - colour[other]) < SIMILAR_COLOUR}
    return len(similar | set(exchange("similar", me, list(similar))))


def pagerank(me: int) -> object:
    by_owner: list[list[tuple[int, int]]] = [[], []]
    for link in map(int_pair, lines("links", me)):
        by_owner[link[0] & 1].append(link)
    links = defaultdict(list)
    for page, target in chain(by_owner[me], exchange("links", me, by_owner[1 - me])):
        links[page].append(target)
    ranks = dict.fromkeys(links, 1.0)
    for step in range(PAGERANK_ROUNDS):
        totals: dict[int, float] = {}
        get = totals.get
        for page, rank in ranks.items():
            targets = links.get(page, ())
            # This list is the user's function, which no engine could optimise away.
            for target, share in [(each, rank / len(targets)) for each in targets]:
                totals[target] = get(target, 0) + share
        merge_totals(step, me, totals)
        ranks = {page: 0.15 + 0.85 * total for page, total in totals.items()}
    best = max(ranks.values(), default=0.0)
    return round(max(best, exchange("best", me, best)), 3)


def visits(me: int) -> object:
    parts = 16
    buckets: list[list[dict[str, Any]]] = [[] for _ in range(parts)]
    packed: list[list[bytes]] = [[] for _ in range(parts)]

    def pack() -> None:
        for chunks, bucket in zip(packed, buckets, strict=True):
            chunks.append(marshal.dumps(bucket, MARSHAL_VERSION))
            bucket.clear()

    for batch in batches("events", me):
        for event in map(json.loads, batch):
            buckets[hash(event["user"]) % parts].append(event)
        if len(buckets[0]) > 500:  # Pack the events while they are still in the CPU's cache.
            pack()
    pack()
    for part in range(parts):
        store(part, me, packed[part])
    barrier.wait()
    total = 0
    for part in range(me, parts, 2):
        groups = defaultdict(list)
        for side in (0, 1):
            for chunk in fetch(part, side):
                for event in marshal.loads(chunk):
                    groups[event["user"]].append(event)
        total += sum(map(count_visits, groups.values()))
    return total + exchange("total", me, total)


def work(me: int) -> object:
    try:
        return globals()[WORKLOAD](me)
    except BaseException:
        barrier.abort()  # Otherwise the other process would wait for ever.
        raise


if __name__ == "__main__":
    gc.disable()
    partner = forking.Process(target=work, args=(1,))
    partner.start()
    answer = work(0)
    partner.join()
    if partner.exitcode:
        sys.exit(f"the second process exited with status {partner.exitcode}")
    print(answer)
