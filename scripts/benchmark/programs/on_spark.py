"""PySpark's RDD API on all cores, with enough memory that it need not spill."""

import csv
import json
import os
import sys
from operator import add, itemgetter

import common
import everyday
from common import PAGERANK_ROUNDS, SIMILAR_COLOUR, count_visits, int_pair, query_of, top_counts
from everyday import clean_listing, is_page, is_prose, order_total, parse_hit
from pyspark import RDD, SparkConf, SparkContext

WORKLOAD, DATA, OUT = sys.argv[1:]
SETTINGS = [
    ("spark.driver.bindAddress", "127.0.0.1"),
    ("spark.driver.host", "127.0.0.1"),
    ("spark.driver.memory", "6g"),
    ("spark.python.worker.memory", "4g"),
    ("spark.ui.enabled", "false"),
]

os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
spark = SparkContext("local[*]", WORKLOAD, conf=SparkConf().setAll(SETTINGS))
spark.addPyFile(common.__file__)
spark.addPyFile(everyday.__file__)
PARTS = 2 * spark.defaultParallelism


def lines(name: str) -> RDD[str]:
    return spark.textFile(f"{DATA}/{name}")


def most_common(keys: RDD[str]) -> object:
    counts = keys.map(lambda key: (key, 1)).reduceByKey(add, PARTS)
    return top_counts(counts.top(20, key=itemgetter(1)))


def tiny() -> object:
    return spark.parallelize(range(1000)).map(lambda n: n * n).sum()


def wordcount() -> object:
    return most_common(lines("prose").flatMap(str.split))


def histogram() -> object:
    return most_common(lines("queries").map(query_of))


def terasort() -> object:
    lines("records").sortBy(lambda record: record[:10], numPartitions=PARTS).saveAsTextFile(OUT)
    return "written"


def skyserver() -> object:
    stars = lines("stars").map(int_pair).partitionBy(PARTS).cache()
    pairs = lines("neighbours").map(int_pair)
    by_neighbour = stars.join(pairs, PARTS).map(lambda match: (match[1][1], match[1][0]))
    return (
        stars.join(by_neighbour, PARTS)
        .filter(lambda match: abs(match[1][0] - match[1][1]) < SIMILAR_COLOUR)
        .keys()
        .distinct(PARTS)
        .count()
    )


def pagerank() -> object:
    links = lines("links").map(int_pair).groupByKey(PARTS).mapValues(list).cache()
    ranks = links.mapValues(lambda _: 1.0)
    for _ in range(PAGERANK_ROUNDS):
        ranks = (
            links.join(ranks, PARTS)
            .values()  # (targets, rank)
            .flatMap(lambda match: [(target, match[1] / len(match[0])) for target in match[0]])
            .reduceByKey(add, PARTS)
            .mapValues(lambda total: 0.15 + 0.85 * total)
        )
    return round(ranks.values().max(), 3)


def visits() -> object:
    groups = lines("events").map(json.loads).groupBy(itemgetter("user"), PARTS)
    return groups.values().map(count_visits).sum()


def weblog() -> object:
    pages = lines("weblog").map(parse_hit).filter(is_page)
    sizes = pages.map(lambda hit: ((hit.day, hit.path), hit.size)).reduceByKey(add, PARTS)
    return top_counts(sizes.top(20, key=itemgetter(1)))


def listings() -> object:
    # A partition may begin in the middle of a file, where there is no header to read.
    names = ["id", "title", "city", "price", "facts", "url"]
    return top_counts(
        lines("listings")
        .filter(lambda line: line[:3] != "id,")
        .mapPartitions(lambda part: csv.DictReader(part, names))
        .map(clean_listing)
        .filter(lambda home: home and home["rooms"] >= 2)
        .map(lambda home: ((home["city"], home["kind"]), home["per_area"]))
        .reduceByKey(add, PARTS)
        .collect()
    )


def documents() -> object:
    kept = lines("documents").map(json.loads).filter(is_prose)
    return top_counts(kept.map(lambda document: document["url"].split("/")[2]).countByValue().items())


def orders() -> object:
    return top_counts(lines("orders").map(json.loads).map(order_total).reduceByKey(add, PARTS).collect())


if __name__ == "__main__":
    print(globals()[WORKLOAD]())
