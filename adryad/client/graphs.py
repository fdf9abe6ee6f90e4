"""Running a hand-built graph."""

from dataclasses import dataclass
from typing import Any

from adryad.client.choice import current_cluster
from adryad.client.cluster import Cluster
from adryad.client.job import Job, joined
from adryad.graph.language import Graph, as_graph


@dataclass(frozen=True)
class GraphResult:
    records: list[Any]  # All that the output vertices yielded, in their order.
    counters: dict[str, int | float]
    stats: dict[str, Any]  # As `--stats` writes them.


async def run_graph(graph: Graph) -> GraphResult:
    """Run a graph, and hold all its output in memory. Cancelling the await cancels the job.

    >>> (await ad.run_graph(numbers * 4 >> total)).records
    [499500]
    """
    graph = as_graph(graph).pinned()
    cluster = current_cluster()
    return await cluster.call(_run(cluster, graph))


async def _run(cluster: Cluster, graph: Graph) -> GraphResult:
    await cluster.staffed()
    job = Job(cluster, graph)
    try:
        records = joined(await job.results())
        return GraphResult(records, job.stats["counters"], job.stats)
    finally:
        job.release()
