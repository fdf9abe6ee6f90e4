"""Submitting materialized plans as one job, and again if the job shows that they were planned wrongly."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from adryad.client.cluster import Cluster
from adryad.client.job import Job
from adryad.errors import BadKeyError, JobFailed
from adryad.query.dag import walk
from adryad.query.logical import stateful
from adryad.query.logical.plan import Node
from adryad.query.optimizer.pipeline import optimize
from adryad.query.physical import kernels
from adryad.query.physical.plan import Held, Physical, kernel_of


def _is_informed_join(plan: Physical) -> bool:
    """Whether it is a join whose method was chosen from the real size of a side."""

    def changes_size(each: Physical) -> bool:
        return not isinstance(kernel_of(each), kernels.Relay | kernels.PartitionByHash | kernels.Pick)

    is_join = isinstance(kernel_of(plan), kernels.BroadcastJoin | kernels.HashJoin)
    return is_join and any(isinstance(each, Held) for each in walk(plan.inputs, changes_size))


async def run_plans[T](
    roots: Sequence[Node],
    cluster: Cluster,
    follow: Callable[[Job, list[Physical]], Awaitable[T]],
    window: int | None = None,
    keep: bool = False,
) -> T:
    """Return what `follow` makes of the job. If that raises or is cancelled, so is the job."""
    await cluster.staffed()
    settings = cluster.settings
    while True:
        for function in stateful.check(walk(roots)):
            cluster.say_once(stateful.notice(function))
        lowered = optimize(roots, settings, kept=keep or window is not None, held=keep)
        plans, job = list(lowered.plans), Job(cluster, lowered.graph, window, keep=keep, plan=lowered.fused)
        del lowered  # It holds a copy of the script's records.
        job.refinements = {
            each.name + ": chosen from a real size": 1 for each in walk(plans) if _is_informed_join(each)
        }
        try:
            return await follow(job, plans)
        except BaseException as error:
            job.release()
            cause = error.__cause__ if isinstance(error, JobFailed) else None
            # Merging compares keys across a join's sides, which the query as written never does.
            merges = any(isinstance(kernel_of(each), kernels.MergeJoin) for each in walk(plans))
            if merges and isinstance(cause, BadKeyError):
                settings = replace(settings, optimize=False)
                why = "without the optimizer, which compared the keys of a join's two sorted sides"
            elif stateful.note_change(walk(roots), cause):
                why = "since a function has changed a value that it captured"
            else:
                raise
        cluster.say(f"the job starts again {why}")
