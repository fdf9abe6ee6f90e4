"""Column expressions against DuckDB alone and PySpark's DataFrames. Whole-process times."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import inputs
from programs.common import TPCH, TPCH_TABLES
from racing import CACHE, process, race, seconds, table, times

WORKLOADS = ("wordcount", "histogram", "skyserver", *TPCH, "mixed")
ENGINES = {"duckdb": "on_duckdb.py", "adryad": "on_expressions.py", "spark": "on_spark_frames.py"}


def tpch_data(scale: float) -> Path:
    """Scale 1 is TPC-H's scale factor 1."""
    data = inputs.prepare(CACHE, "tiny", scale, 1)
    if not (data / "tpch").exists():
        with tempfile.TemporaryDirectory(dir=data) as staging:
            options = [
                f"--scale-factor={scale}",
                f"--tables={','.join(TPCH_TABLES)}",
                f"--output-dir={staging}/tpch",
            ]
            subprocess.run([Path(sys.executable).with_name("tpchgen-cli"), "parquet", *options], check=True)
            Path(staging, "tpch").rename(data / "tpch")
    for path in (data / "tpch").iterdir():
        inputs.warm_file(path)
    return data


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench expressions", description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--scale", type=float, default=4)
    parser.add_argument("--repeat", type=int, default=1)
    parser.add_argument("--no-spark", action="store_true")
    args = parser.parse_args()
    rows = []
    for name in (each for each in args.workloads if each != "mixed"):
        data = tpch_data(args.scale) if name in TPCH else inputs.prepare(CACHE, name, args.scale, 1)
        if name not in TPCH:
            inputs.warm(data, name)
        chosen = {key: process(program, name, data, "") for key, program in ENGINES.items()}
        took = race(
            name,
            {key: run for key, run in chosen.items() if key != "spark" or not args.no_spark},
            args.repeat,
        )
        ours, duckdb, spark = map(took.get, ("adryad", "duckdb", "spark"))
        rows.append([name, *map(seconds, (ours, duckdb, spark)), times(ours, duckdb), times(spark, ours)])
    table(["Workload", "adryad", "DuckDB", "PySpark", "Time / DuckDB's", "Speed-up over PySpark"], rows)
    if "mixed" in args.workloads:
        data = tpch_data(args.scale)
        forms = {name: process(ENGINES["adryad"], name, data, "") for name in ("mixed", "mixed_in_python")}
        mixed, plain = race("mixed", forms, args.repeat).values()
        header = ["Expressions, a function, then a grouping", "All in Python", "Speed-up"]
        table(header, [[seconds(mixed), seconds(plain), times(plain, mixed)]])


if __name__ == "__main__":
    main()
