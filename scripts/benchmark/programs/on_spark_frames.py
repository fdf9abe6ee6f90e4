"""PySpark's DataFrames, for three workloads that it can run with no Python function."""

import os
import sys

from common import SIMILAR_COLOUR, top_counts
from pyspark.sql import DataFrame, SparkSession, functions

WORKLOAD, DATA, _ = sys.argv[1:]
SETTINGS = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.memory": "6g",
    "spark.sql.shuffle.partitions": "4",
    "spark.ui.enabled": "false",
}

os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
spark = SparkSession.builder.master("local[*]").config(map=SETTINGS).getOrCreate()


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


if __name__ == "__main__":
    print(globals()[WORKLOAD]())
