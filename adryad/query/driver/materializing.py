"""Materializing the parts of a plan that take jobs of their own: persists, loops, and join sides."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from copy import replace

from adryad.client.cluster import Cluster
from adryad.client.job import Job
from adryad.query.dag import walk
from adryad.query.driver.database_snapshots import (
    must_be_read_once,
    outliving_the_action,
    with_copies_for_loops,
)
from adryad.query.driver.running import run_plans
from adryad.query.logical import deferred, joins, sources, stateful
from adryad.query.logical.plan import Node, substitute
from adryad.query.logical.record_types import check
from adryad.query.optimizer.pipeline import first_to_measure, push_down
from adryad.query.physical.plan import Held, Physical


def already_held(root: Node, cluster: Cluster | None) -> Node:
    """The plan, reading whatever is persisted by now."""
    return substitute([root], _all_held([root], cluster))[0]


def _all_held(roots: Sequence[Node], cluster: Cluster | None) -> dict[Node, Node]:
    """What lies behind these is not looked at, or a chain of persists would cost more with each."""
    reached = walk(roots, lambda each: bool(_held(each, cluster)))
    return {each: found for each in reached if (found := _held(each, cluster))}


def _held(current: Node, cluster: Cluster | None) -> Node | None:
    return current.keep.held.get(cluster) if isinstance(current, deferred.Persist) and cluster else None


def _takes_a_job(current: Node) -> bool:
    persisted = isinstance(current, deferred.Persist) and current.keep.wanted
    return persisted or isinstance(current, deferred.Iterate)


def _read_by_several_jobs(order: list[Node], roots: Sequence[Node]) -> set[Node]:
    """These must be held too, or each job would compute them, and random ones would not agree."""
    jobs: defaultdict[Node, set[Node | None]] = defaultdict(set, {root: {None} for root in roots})
    shared = set()
    for current in reversed(order):
        runs_user_code = bool(current.inputs) or isinstance(current, sources.FromGraph)
        if (
            len(jobs[current]) > 1
            and (runs_user_code or must_be_read_once(current))
            and not _takes_a_job(current)
        ):
            shared.add(current)
        for source in current.inputs:
            jobs[source] |= {current} if current in shared or _takes_a_job(current) else jobs[current]
    return shared


async def materialize(roots: Sequence[Node], cluster: Cluster) -> list[Node]:
    """The same plans, reading the records of their loops and persisted datasets, which now are computed."""
    roots = with_copies_for_loops(roots)
    materialized = _all_held(roots, cluster)
    order = [each for each in walk(roots, materialized.__contains__) if each not in materialized]
    check(order)
    stateful.check(order)
    shared = _read_by_several_jobs(order, roots)
    for current in order:
        plan = current.on(*[materialized[source] for source in current.inputs])
        if isinstance(current, deferred.Iterate):
            plan = await current.loop.run(plan.inputs[0], cluster)
        elif isinstance(current, deferred.Persist):
            plan = await _persisted(plan.inputs[0], current.keep, cluster)
        materialized[current] = await hold(plan, cluster) if current in shared else plan
    roots = [materialized[root] for root in roots]
    await cluster.staffed()
    if any(isinstance(each, joins.Join) for each in walk(roots)):
        roots = push_down(roots, cluster.settings)
    if doubtful := first_to_measure(roots, cluster.settings):
        # Planning the join afterwards lets it fuse with its neighbours, whichever method wins.
        return await materialize(substitute(roots, {doubtful: deferred.persisted(doubtful)}), cluster)
    return list(roots)


async def _persisted(source: Node, keep: deferred.PersistState, cluster: Cluster) -> Node:
    async with keep.locks.setdefault(cluster, asyncio.Lock()):
        if not keep.wanted:
            return source
        found = keep.held.get(cluster) or await hold((await materialize([source], cluster))[0], cluster)
        if keep.wanted:
            keep.held[cluster] = found
        return found


async def hold(root: Node, cluster: Cluster) -> Node:
    """Compute a materialized plan. The manager keeps its records for as long as the returned node lives."""
    while isinstance(root, deferred.RoundInput):
        (root,) = root.inputs
    if isinstance(root, sources.ReadHeld):
        return root

    async def finish(job: Job, plans: list[Physical]) -> Node:
        parts, properties = (
            [part for output in await job.whole_outputs() for part in output.parts],
            plans[0].properties,
        )
        if properties.ranges and isinstance(properties.ranges.bounds, Physical):
            properties = properties.but(ranges=replace(properties.ranges, bounds=None))
        properties = properties.but(
            records=sum(part.records for part in parts), bytes=sum(part.size for part in parts)
        )
        properties = properties.but(may_be_larger=False, may_be_smaller=False)
        return sources.ReadHeld(
            records=Held("persisted records", properties, job=job, columns=plans[0].columns)
        )

    with outliving_the_action():
        return await run_plans([root], cluster, finish, keep=True)
