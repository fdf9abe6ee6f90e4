"""Dask Bag on its process pool, which opens no port. Bag can neither sort nor join two bags."""

import csv
import json
import sys
from operator import add, itemgetter

import dask.bag as db
from common import count_visits, query_of, top_counts
from everyday import clean_listing, is_page, is_prose, order_total, parse_hit

WORKLOAD, DATA, _ = sys.argv[1:]


def lines(name: str) -> db.Bag:
    return db.read_text(f"{DATA}/{name}/*")


def most_common(keys: db.Bag) -> list[tuple[str, int]]:
    return top_counts(keys.frequencies().topk(20, key=itemgetter(1)).compute())


def top_sums(pairs: db.Bag) -> object:
    return top_counts(pairs.foldby(itemgetter(0), lambda total, pair: total + pair[1], 0, add, 0).compute())


def tiny() -> object:
    return db.from_sequence(range(1000), npartitions=2).map(lambda n: n * n).sum().compute()


def wordcount() -> object:
    return most_common(lines("prose").map(str.split).flatten())


def histogram() -> object:
    # Bag keeps line ends. Stripping only the winners spares it a step for each record.
    winners = most_common(lines("queries").map(query_of))
    return [(query.rstrip(), count) for query, count in winners]


def visits() -> object:
    groups = lines("events").map(json.loads).groupby(itemgetter("user"), shuffle="tasks")
    return groups.map(lambda group: count_visits(group[1])).sum().compute()


def weblog() -> object:
    pages = lines("weblog").map(parse_hit).filter(is_page)
    return top_sums(pages.map(lambda hit: ((hit.day, hit.path), hit.size)))


def listings() -> object:
    # A partition is a whole file, so each begins with the header.
    rows = lines("listings").map_partitions(lambda part: list(csv.DictReader(part)))
    homes = rows.map(clean_listing).filter(lambda home: home and home["rooms"] >= 2)
    return top_sums(homes.map(lambda home: ((home["city"], home["kind"]), home["per_area"])))


def documents() -> object:
    kept = lines("documents").map(json.loads).filter(is_prose)
    return top_counts(kept.map(lambda document: document["url"].split("/")[2]).frequencies().compute())


def orders() -> object:
    return top_sums(lines("orders").map(json.loads).map(order_total))


if __name__ == "__main__":
    print(globals()[WORKLOAD]())
