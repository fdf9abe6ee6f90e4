"""PySpark reads what adryad writes, and the other way round."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys

import pytest

import adryad as ad

ROWS = [{"n": n, "s": f'a, "{n}"', "k": [None, "x/y", "é z"][n % 3]} for n in range(12)]
EMPTY = {"n": 12, "s": "x", "k": ""}
FORMATS = {"parquet": "parquet", "csv": "csv", "jsonl": "json"}

SPARK_JOB = """
import json
from pyspark.sql import SparkSession

settings = {"spark.ui.enabled": "false"}
settings |= {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
standard = {"header": True, "escape": '"'}
for format in ("parquet", "csv", "json"):
    frame = spark.read.options(inferSchema=True, **standard).format(format).load(f"ours-{format}")
    with open(f"{format}.seen", "w") as file:
        json.dump([row.asDict() for row in frame.collect()], file)
    frame.write.options(**standard).partitionBy("k").format(format).save(f"theirs-{format}")
"""


def test_spark_reads_our_folders_and_we_read_its(tmp_path):
    if not (importlib.util.find_spec("pyspark") and shutil.which("java")):
        assert not os.environ.get("CI"), "CI must install PySpark and Java"
        pytest.skip("this needs PySpark and Java")
    for ours, theirs in FORMATS.items():
        getattr(ad.from_iterable([*ROWS, EMPTY], partitions=2), f"write_{ours}")(
            tmp_path / f"ours-{theirs}", partition_by="k"
        )
    environment = os.environ | {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
        "LC_ALL": "C.UTF-8",
    }
    subprocess.run([sys.executable, "-c", SPARK_JOB], cwd=tmp_path, env=environment, check=True)
    rows = [*ROWS, EMPTY | {"k": None}]  # As Spark writes it too.
    for ours, theirs in FORMATS.items():
        assert sorted(json.loads((tmp_path / f"{theirs}.seen").read_text()), key=lambda row: row["n"]) == rows
        options = {} if ours == "parquet" else {"schema": {"n": int, "s": str, "k": str | None}}
        assert (
            getattr(ad, f"read_{ours}")(tmp_path / f"theirs-{theirs}", **options).sort("n").collect() == rows
        )
