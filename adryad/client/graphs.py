"""Running a hand-built graph."""

from dataclasses import dataclass
from typing import Any

from adryad.client.choice import current_cluster
from adryad.client.cluster import Cluster
from adryad.client.job import Job, joined
from adryad.graph.language import Graph, as_graph


@dataclass(frozen=True)
class GraphResult:
    """What `run_graph` gives, all in the script's memory.

    `records` are what the output vertices yielded, in their order. `counters` are the sums of
    `ad.context().counter`, and `stats` the job's figures, as `--stats` writes them.

    >>> import asyncio
    >>> result = asyncio.run(ad.run_graph(ad.range(3).to_graph()))
    >>> result.records, result.counters, result.stats["shuffles"]
    ([0, 1, 2], {}, 0)
    """

    records: list[Any]
    counters: dict[str, int | float]
    stats: dict[str, Any]


async def run_graph(graph: Graph) -> GraphResult:
    """Run a graph, and hold all its output in the script's memory. Cancelling the await cancels the job.

    >>> import asyncio
    >>> @ad.program
    ... async def place(inputs):
    ...     yield ad.context().index
    >>> asyncio.run(ad.run_graph(place * 3)).records
    [0, 1, 2]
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
