"""Spark on all cores and on loopback, with enough memory that it need not spill."""

import os
import sys
from pathlib import Path

from pyspark.sql import SparkSession

SETTINGS = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.memory": "6g",
    "spark.python.worker.memory": "4g",
    "spark.sql.shuffle.partitions": "4",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}


def start() -> SparkSession:
    """Its workers can import the benchmark's programs."""
    folders = os.pathsep.join(map(str, Path(__file__).parents[:2]))
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1", PYTHONPATH=folders)
    return SparkSession.builder.master("local[*]").config(map=SETTINGS).getOrCreate()
