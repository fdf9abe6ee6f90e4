"""Dask Bag on its process pool, which opens no port. Bag can neither sort nor join two bags."""

import json
import sys
from operator import itemgetter

import dask.bag as db
from common import count_visits, query_of, top_counts

WORKLOAD, DATA, _ = sys.argv[1:]


def lines(name: str) -> db.Bag:
    return db.read_text(f"{DATA}/{name}/*")


def most_common(keys: db.Bag) -> list[tuple[str, int]]:
    return top_counts(keys.frequencies().topk(20, key=itemgetter(1)).compute())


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


if __name__ == "__main__":
    print(globals()[WORKLOAD]())
