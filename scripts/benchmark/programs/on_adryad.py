"""adryad as a user would first write it: ordinary functions, no hints, default settings."""

import json
import sys
from operator import add

from common import PAGERANK_ROUNDS, SIMILAR_COLOUR, count_visits, int_pair, query_of, top_counts
from everyday import clean_listing, is_page, is_prose, order_total, parse_hit

import adryad as ad

WORKLOAD, DATA, OUT = sys.argv[1:]


def lines(name: str) -> ad.Dataset[str]:
    return ad.read_text(f"{DATA}/{name}")


def tiny() -> object:
    return ad.range(1000).map(lambda n: n * n).sum()


def wordcount() -> object:
    counts = lines("prose").flat_map(str.split).count_by()
    return top_counts(counts.top(20, key=1))


def histogram() -> object:
    counts = lines("queries").count_by(query_of)
    return top_counts(counts.top(20, key=1))


def terasort() -> object:
    lines("records").sort(lambda record: record[:10]).write_text(OUT)
    return "written"


def skyserver() -> object:
    stars = lines("stars").map(int_pair)
    return (
        lines("neighbours")
        .map(int_pair)
        .join(stars, 0)
        .map(lambda match: (match[0][1], match[1][1]))  # (the neighbour, this star's colour)
        .join(stars, 0)
        .filter(lambda match: abs(match[0][1] - match[1][1]) < SIMILAR_COLOUR)
        .map(lambda match: match[0][0])
        .distinct()
        .count()
    )


def pagerank() -> object:
    links = lines("links").map(int_pair).group_by(0, value=1).map_groups(list)

    def step(ranks: ad.Dataset[tuple[int, float]]) -> ad.Dataset[tuple[int, float]]:
        return (
            links.join(ranks, 0)  # ((page, targets), (page, rank))
            .flat_map(lambda match: [(target, match[1][1] / len(match[0][1])) for target in match[0][1]])
            .group_by(0, value=1)
            .reduce(add)
            .map_values(lambda total: 0.15 + 0.85 * total)
        )

    ranks = ad.iterate(links.map_values(lambda _: 1.0), step, rounds=PAGERANK_ROUNDS)
    return round(ranks.max(1), 3)


def visits() -> object:
    events = lines("events").map(json.loads)
    return events.group_by("user").map_groups(count_visits).sum(1)


def weblog() -> object:
    pages = lines("weblog").map(parse_hit).filter(is_page)
    sizes = pages.group_by(lambda hit: (hit.day, hit.path), value=lambda hit: hit.size).reduce(add)
    return top_counts(sizes.top(20, key=1))


def listings() -> object:
    rows = ad.read_csv(f"{DATA}/listings")
    homes = rows.map(clean_listing).filter(lambda home: home and home["rooms"] >= 2)
    return top_counts(homes.group_by(lambda home: (home["city"], home["kind"]), value="per_area").reduce(add))


def documents() -> object:
    kept = ad.read_jsonl(f"{DATA}/documents").filter(is_prose)
    return top_counts(kept.count_by(lambda document: document["url"].split("/")[2]))


def orders() -> object:
    totals = ad.read_jsonl(f"{DATA}/orders").map(order_total)
    return top_counts(totals.group_by(0, value=1).reduce(add))


if __name__ == "__main__":
    print(globals()[WORKLOAD]())
