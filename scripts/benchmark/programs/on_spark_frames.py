"""PySpark's DataFrames, for the workloads that it can run with no Python function."""

import sys

import spark_session
from common import SIMILAR_COLOUR, TPCH, TPCH_TABLES, rounded, top_counts
from pyspark.sql import DataFrame, functions

WORKLOAD, DATA, _ = sys.argv[1:]
spark = spark_session.start()


def most_common(frame: DataFrame) -> object:
    return top_counts(frame.groupBy("key").count().orderBy(functions.desc("count")).take(20))


def wordcount() -> object:
    words = functions.explode(functions.split("value", " "))
    return most_common(spark.read.text(f"{DATA}/prose").select(words.alias("key")))


def histogram() -> object:
    return most_common(spark.read.csv(f"{DATA}/queries", "ts long, uid int, key string", sep="\t"))


def skyserver() -> object:
    stars = spark.read.csv(f"{DATA}/stars", "id int, colour int")
    return (
        spark.read.csv(f"{DATA}/neighbours", "star int, other int")
        .join(stars.toDF("star", "star_colour"), "star")
        .join(stars.toDF("other", "other_colour"), "other")
        .where(f"abs(star_colour - other_colour) < {SIMILAR_COLOUR}")
        .select("other")
        .distinct()
        .count()
    )


def tpch(query: str) -> object:
    for name in (each for each in TPCH_TABLES if each in query):
        spark.read.parquet(f"{DATA}/tpch/{name}.parquet").createTempView(name)
    return rounded(spark.sql(query).collect())


if __name__ == "__main__":
    print(tpch(TPCH[WORKLOAD]) if WORKLOAD in TPCH else globals()[WORKLOAD]())
