"""One plain Python process: it defines the right answers, and shows the cost of using no engine."""

import csv
import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from common import PAGERANK_ROUNDS, SIMILAR_COLOUR, count_visits, int_pair, query_of, top_counts
from everyday import clean_listing, is_page, is_prose, order_total, parse_hit

WORKLOAD, DATA, OUT = sys.argv[1:]


def files(name: str) -> Iterator[list[str]]:
    return (path.read_text("utf-8").splitlines() for path in sorted(Path(DATA, name).iterdir()))


def lines(name: str) -> Iterator[str]:
    return chain.from_iterable(files(name))


def most_common(keys: Iterable[str]) -> list[tuple[str, int]]:
    return top_counts(Counter(keys).most_common(20))


def top_sums[Key](pairs: Iterable[tuple[Key, int]]) -> list[tuple[Key, int]]:
    sums: dict[Key, int] = defaultdict(int)
    for key, value in pairs:
        sums[key] += value
    return top_counts(sums.items())


def tiny() -> int:
    return sum(n * n for n in range(1000))


def wordcount() -> list[tuple[str, int]]:
    return most_common(chain.from_iterable(map(str.split, lines("prose"))))


def histogram() -> list[tuple[str, int]]:
    return most_common(map(query_of, lines("queries")))


def terasort() -> str:
    records = sorted(lines("records"), key=lambda record: record[:10])
    Path(OUT).mkdir()
    with Path(OUT, "part-0").open("w") as file:
        file.writelines(record + "\n" for record in records)
    return "written"


def skyserver() -> int:
    colour = dict(map(int_pair, lines("stars")))
    pairs = map(int_pair, lines("neighbours"))
    return len({other for star, other in pairs if abs(colour[star] - colour[other]) < SIMILAR_COLOUR})


def pagerank() -> float:
    links = defaultdict(list)
    for page, target in map(int_pair, lines("links")):
        links[page].append(target)
    ranks = dict.fromkeys(links, 1.0)
    for _ in range(PAGERANK_ROUNDS):
        totals: dict[int, float] = defaultdict(float)
        for page, rank in ranks.items():
            targets = links.get(page, ())
            for target in targets:
                totals[target] += rank / len(targets)
        ranks = {page: 0.15 + 0.85 * total for page, total in totals.items()}
    return round(max(ranks.values()), 3)


def visits() -> int:
    groups = defaultdict(list)
    for event in map(json.loads, lines("events")):
        groups[event["user"]].append(event)
    return sum(map(count_visits, groups.values()))


def weblog() -> list[tuple[tuple[str, str], int]]:
    pages = filter(is_page, map(parse_hit, lines("weblog")))
    return top_sums(((hit.day, hit.path), hit.size) for hit in pages)


def listings() -> list[tuple[tuple[str, str], int]]:
    rows = chain.from_iterable(map(csv.DictReader, files("listings")))
    homes = (home for home in map(clean_listing, rows) if home and home["rooms"] >= 2)
    return top_sums(((home["city"], home["kind"]), home["per_area"]) for home in homes)


def documents() -> list[tuple[str, int]]:
    kept = filter(is_prose, map(json.loads, lines("documents")))
    return top_counts(Counter(document["url"].split("/")[2] for document in kept).items())


def orders() -> list[tuple[tuple[str, int], int]]:
    return top_sums(map(order_total, map(json.loads, lines("orders"))))


if __name__ == "__main__":
    print(globals()[WORKLOAD]())
