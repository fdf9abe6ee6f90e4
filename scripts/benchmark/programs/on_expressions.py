"""The workloads that column expressions can say, written with them."""

import sys
from datetime import date
from decimal import Decimal

from common import SIMILAR_COLOUR, price_band, rounded, top_counts

import adryad as ad
from adryad import col

WORKLOAD, DATA, _ = sys.argv[1:]


def wordcount() -> object:
    counts = ad.read_text(f"{DATA}/prose").flat_map(col().split(" ")).count_by()
    return top_counts(counts.top(20, key=1))


def histogram() -> object:
    log = ad.read_csv(f"{DATA}/queries", "\t", header=False, schema={"time": int, "user": int, "query": str})
    return top_counts(log.count_by("query").top(20, key=1))


def skyserver() -> object:
    stars = ad.read_csv(f"{DATA}/stars", ",", header=False, schema={"id": int, "colour": int})
    return (
        ad.read_csv(f"{DATA}/neighbours", ",", header=False, schema={"star": int, "other": int})
        .join(stars, "star", "id")
        .select(other=col(0, "other"), colour=col(1, "colour"))
        .join(stars, "other", "id")
        .filter(abs(col(0, "colour") - col(1, "colour")) < SIMILAR_COLOUR)
        .map(col(0, "other"))
        .distinct()
        .count()
    )


def table(name: str) -> ad.Dataset[dict[str, object]]:
    return ad.read_parquet(f"{DATA}/tpch/{name}.parquet")


def tpch1() -> object:
    discounted = col("l_extendedprice") * (1 - col("l_discount"))
    rows = (
        table("lineitem")
        .filter(col("l_shipdate") <= date(1998, 9, 2))
        .group_by(("l_returnflag", "l_linestatus"))
        .aggregate(
            quantity=ad.Sum("l_quantity"),
            price=ad.Sum("l_extendedprice"),
            discounted=ad.Sum(discounted),
            charge=ad.Sum(discounted * (1 + col("l_tax"))),
            mean_quantity=ad.Mean("l_quantity"),
            mean_price=ad.Mean("l_extendedprice"),
            mean_discount=ad.Mean("l_discount"),
            orders=ad.Count(),
        )
        .sort(("l_returnflag", "l_linestatus"))
    )
    return rounded(row.values() for row in rows.collect())


def tpch3() -> object:
    day = date(1995, 3, 15)
    customers = table("customer").filter(col("c_mktsegment") == "BUILDING")
    orders = table("orders").filter(col("o_orderdate") < day).join(customers, "o_custkey", "c_custkey")
    best = (
        table("lineitem")
        .filter(col("l_shipdate") > day)
        .join(orders.map(col(0)), "l_orderkey", "o_orderkey")
        .group_by((col(0, "l_orderkey"), col(1, "o_orderdate"), col(1, "o_shippriority")))
        .aggregate(ad.Sum(col(0, "l_extendedprice") * (1 - col(0, "l_discount"))))
        .sort((ad.desc(1), col(0, 1)))
        .take(10)
    )
    return rounded((*key, revenue) for key, revenue in best)


def tpch6() -> object:
    shipped, discount = col("l_shipdate"), col("l_discount")
    revenue = (
        table("lineitem")
        .filter((shipped >= date(1994, 1, 1)) & (shipped < date(1995, 1, 1)))
        .filter((discount >= Decimal("0.05")) & (discount <= Decimal("0.07")) & (col("l_quantity") < 24))
        .sum(col("l_extendedprice") * discount)
    )
    return rounded([[revenue]])


def mixed() -> object:
    lines = table("lineitem").filter((col("l_shipdate").year == 1994) & (col("l_quantity") < 24))
    priced = lines.map((col("l_shipmode"), col("l_extendedprice") * (1 - col("l_discount"))))
    return priced.map(lambda pair: price_band(*pair)).count_by().sort().collect()


def mixed_in_python() -> object:
    names = ["l_shipdate", "l_quantity", "l_shipmode", "l_extendedprice", "l_discount"]
    lines = ad.read_parquet(f"{DATA}/tpch/lineitem.parquet", columns=names)
    lines = lines.filter(lambda row: row["l_shipdate"].year == 1994 and row["l_quantity"] < 24)
    priced = lines.map(lambda row: (row["l_shipmode"], row["l_extendedprice"] * (1 - row["l_discount"])))
    return priced.map(lambda pair: price_band(*pair)).count_by().sort().collect()


if __name__ == "__main__":
    print(globals()[WORKLOAD]())
