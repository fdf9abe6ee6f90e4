"""python kmeans_jobs.py ENGINE FOLDER CLUSTERS ROUNDS prints the rounds that ran, and the inertia."""

import json
import sys
from pathlib import Path

ENGINE, FOLDER = sys.argv[1:3]
CLUSTERS, ROUNDS = map(int, sys.argv[3:])


def adryad() -> tuple[int, float]:
    import numpy as np
    import pyarrow.parquet as pq

    import adryad as ad
    from adryad import ml

    points = ad.from_iterable(sorted(Path(FOLDER).iterdir())).map(
        lambda path: np.column_stack(pq.read_table(path).columns)
    )
    model = ml.KMeans(CLUSTERS, max_iter=ROUNDS, tol=0, random_state=1).fit(points)
    return model.n_iter_, model.inertia_


def spark() -> tuple[int, float]:
    import spark_session
    from pyspark.ml.clustering import KMeans
    from pyspark.ml.feature import VectorAssembler

    frame = spark_session.start().read.parquet(FOLDER)
    points = (
        VectorAssembler(inputCols=frame.columns, outputCol="features").transform(frame).select("features")
    )
    # A random start is Spark's quickest. It caches the points by itself.
    summary = KMeans(k=CLUSTERS, maxIter=ROUNDS, tol=0, seed=1, initMode="random").fit(points).summary
    return summary.numIter, summary.trainingCost


if __name__ == "__main__":
    print(json.dumps(globals()[ENGINE]()))
