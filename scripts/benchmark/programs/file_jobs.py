"""The jobs of `scripts/bench files`, on each engine: file_jobs.py ENGINE JOB IN OUT."""

import csv
import io
import json
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

Row = dict[str, Any]
COLUMNS = ["id", "user", "page", "note", "ms"]


def is_wanted(row: Row) -> bool:
    return row["user"][-1] in "02468"


def words_in(line: str) -> int:
    return len(line.split())


def parse_csv(lines: Iterable[str]) -> Iterator[Row]:
    """The peers have no CSV reader for records. This one is quick, since it may assume one row to a line."""
    return (dict(zip(COLUMNS, row, strict=True)) for row in csv.reader(lines) if row != COLUMNS)


def format_csv(rows: Iterable[Row]) -> list[str]:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([COLUMNS, *map(dict.values, rows)])
    return [text.getvalue().removesuffix("\n")]


def read_parquet(path: Path) -> list[Row]:
    import pyarrow.parquet as pq

    return pq.read_table(path).to_pylist()


def write_parquet(rows: Iterable[Row], out: str) -> list[None]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    Path(out).mkdir(exist_ok=True)
    return [pq.write_table(pa.Table.from_pylist(list(rows)), f"{out}/{os.urandom(8).hex()}.parquet")]


def on_adryad(job: str, source: str, out: str) -> None:
    import adryad as ad

    if job == "small":
        print(ad.read_text(source).sum(words_in))
    else:
        getattr(getattr(ad, f"read_{job}")(source).filter(is_wanted), f"write_{job}")(out)


def on_python(job: str, source: str, out: str) -> None:
    total = 0
    for name in sorted(os.listdir(source)):
        with open(f"{source}/{name}") as file:
            total += sum(map(words_in, file))
    print(total)


def on_dask(job: str, source: str, out: str) -> None:
    import dask.bag as db

    if job == "parquet":
        rows = db.from_sequence(sorted(Path(source).iterdir()), partition_size=1).map(read_parquet).flatten()
        rows.filter(is_wanted).map_partitions(write_parquet, out).compute()
    elif job == "csv":
        rows = db.read_text(f"{source}/*").map_partitions(parse_csv)
        rows.filter(is_wanted).map_partitions(format_csv).to_textfiles(f"{out}/*.csv")
    else:
        db.read_text(f"{source}/*").map(json.loads).filter(is_wanted).map(json.dumps).to_textfiles(
            f"{out}/*.jsonl"
        )


def on_spark(job: str, source: str, out: str) -> None:
    from pyspark import SparkConf, SparkContext

    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    settings = {"spark.ui.enabled": "false", "spark.driver.memory": "6g"}
    settings |= dict.fromkeys(["spark.driver.host", "spark.driver.bindAddress"], "127.0.0.1")
    spark = SparkContext("local[*]", job, conf=SparkConf().setAll(list(settings.items())))
    if job == "parquet":
        paths = sorted(Path(source).iterdir())
        rows = spark.parallelize(paths, len(paths)).flatMap(read_parquet).filter(is_wanted)
        rows.mapPartitions(lambda part: write_parquet(part, out)).collect()
    elif job == "csv":
        spark.textFile(source).mapPartitions(parse_csv).filter(is_wanted).mapPartitions(
            format_csv
        ).saveAsTextFile(out)
    else:
        spark.textFile(source).map(json.loads).filter(is_wanted).map(json.dumps).saveAsTextFile(out)


if __name__ == "__main__":
    globals()[f"on_{sys.argv[1]}"](*sys.argv[2:])
