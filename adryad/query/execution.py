"""Running plans as jobs. All of this runs on the cluster's loop."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from adryad.client.cluster import Cluster
from adryad.client.job import Job
from adryad.graph.language import Graph
from adryad.query.lowering import lower
from adryad.query.operations import deferred
from adryad.query.operations.sources import held
from adryad.query.optimizer import optimize
from adryad.query.physical import Held, Physical
from adryad.query.plan import Node, node, substitute, walk
from adryad.records.batches import Records

READ_AHEAD_PARTITIONS = 4  # For each worker, while the script iterates.


def already_held(root: Node, cluster: Cluster | None) -> Node:
    """The plan, reading whatever is persisted by now."""
    keeps = {each: each["keep"].held for each in walk([root]) if each.operation is deferred.persist}
    return substitute([root], {each: found[cluster] for each, found in keeps.items() if cluster in found})[0]


async def settle(roots: Sequence[Node], cluster: Cluster) -> list[Node]:
    """Run the loops and compute the persisted datasets that the plans need, and read those instead."""

    def is_held(current: Node) -> bool:
        return current.operation is deferred.persist and cluster in current["keep"].held

    def stops(current: Node) -> bool:
        return current.operation is deferred.iterate or is_held(current)

    settled: dict[Node, Node] = {}
    for current in list(walk(roots, stops)):
        if current.operation is deferred.iterate:
            settled[current] = await current["loop"].run(substitute(current.inputs, settled)[0], cluster)
        elif current.operation is deferred.persist:
            settled[current] = await _persisted(current, settled, cluster)
    return substitute(roots, settled) if settled else list(roots)


async def _persisted(current: Node, settled: dict[Node, Node], cluster: Cluster) -> Node:
    keep: deferred.Keep = current["keep"]
    async with keep.locks.setdefault(cluster, asyncio.Lock()):
        if cluster in keep.held:
            return keep.held[cluster]
        (source,) = await settle(substitute(current.inputs, settled), cluster)
        if not keep.wanted:
            return source
        found = await hold(source, cluster)
        if keep.wanted:
            keep.held[cluster] = found
        return found


async def hold(root: Node, cluster: Cluster) -> Node:
    """Compute a settled plan. The manager keeps its records for as long as the returned node lives."""
    (plan,) = optimize([root], cluster.settings)
    if not isinstance(plan, Held):
        job = Job(cluster, lower([plan]))
        try:
            await job.end()
        except BaseException:
            job.release()
            raise
        parts, ranges = [part for part in job.parts if part], plan.facts.ranges
        if ranges and isinstance(ranges.bounds, Physical):
            ranges = replace(ranges, bounds=None)
        sizes = {"records": sum(part.records for part in parts), "bytes": sum(part.size for part in parts)}
        plan = Held("persisted records", plan.facts.but(ranges=ranges, **sizes), job=job)
    return node(held, records=plan)


async def graph_of(root: Node, cluster: Cluster) -> Graph:
    return lower(optimize(await settle([root], cluster), cluster.settings))


async def collect(roots: Sequence[Node], cluster: Cluster) -> list[Records]:
    """The records of each plan, from one job."""
    plans = optimize(await settle(roots, cluster), cluster.settings)
    job = Job(cluster, lower(plans))
    try:
        ends = accumulate((plan.facts.partitions for plan in plans), initial=0)
        found = [await job.records(range(start, stop)) for start, stop in pairwise(ends)]
        await job.end()
        return found
    finally:
        job.release()


async def stream(root: Node, cluster: Cluster) -> AsyncGenerator[Records, None]:
    job = Job(cluster, await graph_of(root, cluster), READ_AHEAD_PARTITIONS * cluster.settings.workers)
    try:
        async for batch in job.batches(range(len(job.parts))):
            yield batch
        await job.end()
    finally:
        job.release()
