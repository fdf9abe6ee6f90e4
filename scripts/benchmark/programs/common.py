"""User code that all engines share, so that a difference in time is a difference between engines.

Each program in this folder takes `WORKLOAD DATA OUT` and prints its answer. `OUT` must not exist.
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

PAGERANK_ROUNDS = 10
SIMILAR_COLOUR = 50
VISIT_GAP_S = 1800


def query_of(line: str) -> str:
    return line.split("\t")[2]


def int_pair(line: str) -> tuple[int, int]:
    first, second = line.split(",")
    return int(first), int(second)


def count_visits(events: Iterable[dict[str, Any]]) -> int:
    """Count one user's visits: a long enough pause starts a new one."""
    times = sorted(event["ts"] for event in events)
    return 1 + sum(later - earlier > VISIT_GAP_S for earlier, later in pairwise(times))


def top_counts(counts: Iterable[tuple[str, int]]) -> list[tuple[str, int]]:
    """Cut an engine's top 20 down to five, breaking ties alike for all engines."""
    return sorted(((key, count) for key, count in counts), key=lambda pair: (-pair[1], pair[0]))[:5]
