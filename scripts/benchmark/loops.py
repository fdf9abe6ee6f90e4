"""What a round of `ad.iterate` costs on a tiny dataset, early and late in a long loop."""

import statistics
import time
from collections.abc import Callable
from itertools import pairwise
from operator import add
from typing import Any

from racing import table

import adryad as ad

ROUNDS = 1000
PAGES = 20

type Step = Callable[[ad.Dataset[Any]], ad.Dataset[Any]]


def milliseconds_per_round(start: ad.Dataset[Any], step: Step) -> list[float]:
    began = []

    def timed(dataset: ad.Dataset[Any]) -> ad.Dataset[Any]:
        began.append(time.perf_counter())
        return step(dataset)

    ad.iterate(start, timed, rounds=ROUNDS + 1).count()
    return [(later - earlier) * 1000 for earlier, later in pairwise(began)]


def main() -> None:
    pairs = ad.range(PAGES).flat_map(lambda page: [(page, (page + 1) % PAGES), (page, page * 7 % PAGES)])
    links = pairs.group_by(0, value=1).map_groups(list)

    def pagerank(ranks: ad.Dataset[Any]) -> ad.Dataset[Any]:
        shares = links.join(ranks, 0).flat_map(lambda r: [(t, r[1][1] / len(r[0][1])) for t in r[0][1]])
        return shares.group_by(0, value=1).reduce(add).map_values(lambda total: 0.15 + 0.85 * total)

    cases: dict[str, tuple[ad.Dataset[Any], Step]] = {
        "map": (ad.range(PAGES), lambda numbers: numbers.map(lambda n: n + 1)),
        "join, shuffle and reduce": (links.map_values(lambda _: 1.0), pagerank),
    }
    rounds = {name: milliseconds_per_round(*case) for name, case in cases.items()}
    rows = [
        [name, *(f"{statistics.median(x):.1f} ms" for x in (ms[:100], ms[-100:]))]
        for name, ms in rounds.items()
    ]
    table(["Step", "Rounds 1 to 100", "Rounds 901 to 1,000"], rows)


if __name__ == "__main__":
    main()
