"""`Action`, a job that has not run yet, and `ad.run` and `ad.together`, which run several as one."""

import os
import traceback
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack
from itertools import pairwise
from typing import Any, Generic, NamedTuple, TypeVar, overload

from adryad.client.choice import current_cluster
from adryad.client.cluster import Cluster
from adryad.errors import UsageError
from adryad.query.dag import walk
from adryad.query.driver import execution
from adryad.query.driver.committing import Writes, note_seen
from adryad.query.driver.outputs import Output
from adryad.query.driver.recovering import finish_interrupted
from adryad.query.logical.plan import Node
from adryad.records.batches import Records

T = TypeVar("T", covariant=True)  # Declared, since type checkers would infer that it is invariant.


class Reading[A](NamedTuple):
    plan: Node
    finish: Callable[[Records], A]


class Action(Generic[T]):  # noqa: UP046
    """What `ds.later.<action>(...)` returns. Await it, or give it to `ad.run` or `ad.together`.

    It holds a plan and no result, so it runs afresh each time.

    >>> counting = ad.range(3).later.count()
    >>> ad.run(counting)
    (3,)
    """

    def __init__(self, work: Reading[T] | Output) -> None:
        self.work = work

    def __bool__(self) -> bool:
        raise UsageError("this action has not run; await it, or call it without `.later`")

    def __await__(self) -> Generator[Any, None, T]:
        (result,) = yield from together(self).__await__()
        return result


def action[A](plan: Node, finish: Callable[[Records], A]) -> Action[A]:
    return Action(Reading(plan, finish))


def _is_reloading_script() -> bool:
    places = (
        (frame.f_globals.get("__name__"), frame.f_code.co_name) for frame, _ in traceback.walk_stack(None)
    )
    return ("__mp_main__", "<module>") in places


def _checked(actions: Sequence[Any]) -> Sequence[Action[Any]]:
    for each in actions:
        if not isinstance(each, Action):
            raise UsageError(f"expected an action such as `ds.later.count()`, not {type(each).__name__}")
    outputs = _outputs(actions)
    if outputs and _is_reloading_script():
        raise UsageError(
            "`multiprocessing` imports the script in each process that it starts, so the script would write "
            'its output again. Move this under `if __name__ == "__main__":`'
        )
    for outer, inner in pairwise(sorted(f"{each.name}/" for each in outputs if each.location)):
        if inner.startswith(outer):
            raise UsageError(f"two actions would write in {outer}; give each a folder of its own")
    for table, other in pairwise(sorted(each.name for each in outputs if each.database)):
        if table == other:
            raise UsageError(f"two actions would write the table {table}; `concat` their datasets instead")
    return actions


def _outputs(actions: Sequence[Action[Any]]) -> list[Output]:
    return [each.work for each in actions if isinstance(each.work, Output)]


def _keep_quarantines_out(plans: Sequence[Node], targets: Sequence[str]) -> None:
    for queue in filter(None, (each.quarantine for each in walk(plans))) if targets else ():
        for target in targets:
            if f"{os.path.realpath(queue.path)}/".startswith(f"{os.path.realpath(target)}/"):
                raise UsageError(
                    f"{queue.path} is inside the job's output, which appears whole; choose a file beside it"
                )


async def _run(actions: Sequence[Action[Any]], cluster: Cluster) -> tuple[Any, ...]:
    if not actions:
        return ()
    readings, outputs = [each.work for each in actions if isinstance(each.work, Reading)], _outputs(actions)
    plans = [each.plan for each in readings]
    await finish_interrupted(plans, outputs, cluster)
    with ExitStack() as stack:
        writes = Writes(outputs, cluster, stack)
        note_seen(plans, cluster)
        plans += writes.plans
        _keep_quarantines_out(plans, [each.name for each in outputs if each.location])
        found = await execution.collect(plans, cluster) if plans else []
        # Writers commit last, so that an action that fails here leaves no output.
        results = iter([each.finish(records) for each, records in zip(readings, found, strict=False)])
        await writes.commit(found[len(readings) :])
        return tuple(next(results) if isinstance(each.work, Reading) else None for each in actions)


@overload
def run[A](a: Action[A], /) -> tuple[A]: ...
@overload
def run[A, B](a: Action[A], b: Action[B], /) -> tuple[A, B]: ...
@overload
def run[A, B, C](a: Action[A], b: Action[B], c: Action[C], /) -> tuple[A, B, C]: ...
@overload
def run(*actions: Action[Any]) -> tuple[Any, ...]: ...
def run(*actions: Action[Any]) -> tuple[Any, ...]:
    """Run several actions as one job that does their common work once, and return their results.

    Their outputs are committed together. The script holds all the results at once.

    >>> squares = ad.range(4).map(lambda n: n * n)
    >>> ad.run(squares.later.sum(), squares.later.write_text("squares"))
    (14, None)
    """
    checked, cluster = _checked(actions), current_cluster()
    return cluster.wait(_run(checked, cluster))


@overload
async def together[A](a: Action[A], /) -> tuple[A]: ...
@overload
async def together[A, B](a: Action[A], b: Action[B], /) -> tuple[A, B]: ...
@overload
async def together[A, B, C](a: Action[A], b: Action[B], c: Action[C], /) -> tuple[A, B, C]: ...
@overload
async def together(*actions: Action[Any]) -> tuple[Any, ...]: ...
async def together(*actions: Action[Any]) -> tuple[Any, ...]:
    """The async form of `ad.run`. Cancelling the await cancels the job. The script holds all the results.

    >>> import asyncio
    >>> sizes = ad.from_iterable([3, 1, 2])
    >>> asyncio.run(ad.together(sizes.later.min(), sizes.later.max()))
    (1, 3)
    """
    checked, cluster = _checked(actions), current_cluster()
    return await cluster.call(_run(checked, cluster))
