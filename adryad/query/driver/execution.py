"""Executing logical plans, to collect or stream their records. All of this runs on the cluster's loop."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import closing
from itertools import accumulate, pairwise

from adryad.client.cluster import Cluster
from adryad.client.job import Job, joined
from adryad.graph.language import Graph
from adryad.query.driver.database_snapshots import ActionSnapshots
from adryad.query.driver.materializing import materialize
from adryad.query.driver.recovering import finish_interrupted
from adryad.query.driver.running import run_plans
from adryad.query.logical.plan import Node
from adryad.query.optimizer.pipeline import optimize
from adryad.query.physical.plan import Physical
from adryad.records.batches import Records

READ_AHEAD_PARTITIONS = 4  # For each worker, while the script iterates.


async def graph_of(root: Node, cluster: Cluster) -> Graph:
    await cluster.staffed()
    with ActionSnapshots([root], shares=False).planning():  # Nothing would hold one while the graph runs.
        return optimize(await materialize([root], cluster), cluster.settings, kept=True).graph


async def collect(roots: Sequence[Node], cluster: Cluster) -> list[Records]:
    """The records of each plan, from one job."""

    async def read_all(job: Job, plans: list[Physical]) -> list[Records]:
        ends = accumulate((plan.properties.partitions for plan in plans), initial=0)
        outputs = await job.results()
        job.release()
        return [joined(outputs[start:stop]) for start, stop in pairwise(ends)]

    with closing(ActionSnapshots(roots)) as snapshots, snapshots.planning():
        found = await run_plans(await materialize(roots, cluster), cluster, read_all)
        snapshots.check()
        return found


async def stream(root: Node, cluster: Cluster) -> AsyncGenerator[Records]:
    async def read_first(job: Job, _: list[Physical]) -> tuple[Job, Records | None, AsyncIterator[Records]]:
        batches = job.batches()
        return job, await anext(batches, None), batches

    await cluster.staffed()
    await finish_interrupted([root], (), cluster)
    window = READ_AHEAD_PARTITIONS * cluster.settings.workers
    with closing(ActionSnapshots([root], streams=True)) as snapshots:
        with snapshots.planning():
            job, batch, batches = await run_plans(
                await materialize([root], cluster), cluster, read_first, window
            )
        # The script may replace a table while it still iterates over the last of its rows.
        snapshots.is_needed = lambda: not job.stats
        try:
            while batch:
                yield batch
                batch = await anext(batches, None)
        finally:
            job.release()
