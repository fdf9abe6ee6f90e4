"""User code that all engines share, so that a difference in time is a difference between engines.

Each program in this folder takes `WORKLOAD DATA OUT` and prints its answer. `OUT` must not exist.
"""

from collections.abc import Iterable
from decimal import Decimal
from itertools import pairwise
from typing import Any

PAGERANK_ROUNDS = 10
SIMILAR_COLOUR = 50
VISIT_GAP_S = 1800

# TPC-H's queries 1, 3 and 6, with the parameters that its specification validates with.
TPCH = {
    "tpch1": """
        select l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice),
            sum(l_extendedprice * (1 - l_discount)), sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)),
            avg(l_quantity), avg(l_extendedprice), avg(l_discount), count(*)
        from lineitem where l_shipdate <= date '1998-09-02' group by 1, 2 order by 1, 2""",
    "tpch3": """
        select l_orderkey, o_orderdate, o_shippriority, sum(l_extendedprice * (1 - l_discount))
        from customer join orders on c_custkey = o_custkey join lineitem on l_orderkey = o_orderkey
        where c_mktsegment = 'BUILDING' and o_orderdate < date '1995-03-15' and l_shipdate > date '1995-03-15'
        group by 1, 2, 3 order by 4 desc, 2 limit 10""",
    "tpch6": """
        select sum(l_extendedprice * l_discount) from lineitem
        where l_shipdate >= date '1994-01-01' and l_shipdate < date '1995-01-01'
            and l_discount between 0.05 and 0.07 and l_quantity < 24""",
}
TPCH_TABLES = ("customer", "orders", "lineitem")


def query_of(line: str) -> str:
    return line.split("\t")[2]


def int_pair(line: str) -> tuple[int, int]:
    first, second = line.split(",")
    return int(first), int(second)


def count_visits(events: Iterable[dict[str, Any]]) -> int:
    """Count one user's visits: a long enough pause starts a new one."""
    times = sorted(event["ts"] for event in events)
    return 1 + sum(later - earlier > VISIT_GAP_S for earlier, later in pairwise(times))


def rounded(rows: Iterable[Iterable[Any]]) -> list[list[str]]:
    """Engines differ in the types and the last digits of their means."""
    return [
        [f"{float(each):.4f}"[:12] if isinstance(each, (float, Decimal)) else str(each) for each in row]
        for row in rows
    ]


def price_band(mode: str, price: Decimal) -> str:
    """A function that no expression can say."""
    return f"{mode.title()}, {len(f'{price:,.0f}')} characters"


def top_counts[Key](counts: Iterable[tuple[Key, int]]) -> list[tuple[Key, int]]:
    """Cut an engine's largest totals down to five, breaking ties alike for all engines."""
    return sorted(((key, count) for key, count in counts), key=lambda pair: (-pair[1], pair[0]))[:5]
