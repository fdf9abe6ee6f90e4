"""k-means against Spark MLlib, on the same Parquet files and for the same rounds. Whole-process times."""

import argparse
import json
import sys
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from racing import process, seconds, table, times

DIMENSIONS, CLUSTERS, FILES = 20, 10, 8


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench kmeans", description=__doc__)
    parser.add_argument("--points", type=int, default=5_000_000)
    parser.add_argument("--rounds", type=int, default=10)
    args = parser.parse_args()
    chance = np.random.default_rng(1)
    # More than are sought, so that no engine ends early.
    centres = chance.normal(size=(10 * CLUSTERS, DIMENSIONS))
    with tempfile.TemporaryDirectory(prefix="adryad-bench-") as folder:
        for part in range(FILES):
            points = chance.normal(chance.choice(centres, args.points // FILES))
            pq.write_table(
                pa.table({f"x{n}": column for n, column in enumerate(points.T)}), f"{folder}/{part}.parquet"
            )
        runs = {
            name: process("kmeans_jobs.py", name, folder, CLUSTERS, args.rounds)()
            for name in ("adryad", "spark")
        }
    rows = []
    for name, (took, printed) in runs.items():
        rounds, inertia = json.loads(str(printed))
        if rounds != args.rounds:
            sys.exit(f"bench: {name} ran {rounds} rounds, not {args.rounds}")
        rows.append([name, seconds(took), f"{inertia / args.points:.3f}", times(took, runs["adryad"][0])])
    table(["Engine", "Time", "Mean squared distance", "Time / adryad's"], rows)


if __name__ == "__main__":
    main()
